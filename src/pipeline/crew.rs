//! Starts a run's threads, and ends them in an order that a hang cannot hold up.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, OnceLock};
use std::thread::JoinHandle;
use std::time::Duration;

use crossbeam_channel::{Receiver, Sender};

use super::frame_loop::FrameLoop;
use super::messenger::Messenger;
use super::recorder::{self, Recorder};
use super::set_up::{SetUp, set_up};
use super::watchdog::{self, Hang, Watched};
use super::{Driver, Failure, Pipeline};
use crate::backend::Wait;
use crate::error::{Error, ErrorKind, Result};
use crate::ledger::{Record, RunInfo};
use crate::memory::{Layout, Slots};
use crate::report::Report;
use crate::source::{Feed, Frames, Pace};
use crate::sys::bell::Bell;
use crate::sys::cuda::activity_names;
use crate::sys::sched;
use crate::time::{self, Nanos};

/// A feeder that is stuck on a dead disk is left behind after this long.
const FEEDER_PATIENCE: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub(super) enum Ending {
    Finished,
    Failed(Error),
    Hung(Hang),
}

/// What all threads of a run share.
#[derive(Default)]
pub(super) struct Shared {
    pub(super) watched: Arc<Watched>,
    /// Rings for each result, and at the end.
    pub(super) consumer: Bell,
    ending: OnceLock<Ending>,
}

impl Shared {
    pub(super) fn ending(&self) -> Option<&Ending> {
        self.ending.get()
    }

    /// The first ending stands.
    fn end(&self, ending: Ending) {
        self.ending.get_or_init(|| ending);
        self.consumer.ring();
    }
}

/// Ends the run if its thread panics, so that nobody waits for that thread.
struct PanicGuard(Arc<Shared>);

impl Drop for PanicGuard {
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.0.end(Ending::Failed(thread_died()));
        }
    }
}

fn thread_died() -> Error {
    Error::new(
        ErrorKind::System,
        "a thread of the pipeline panicked: please report this, with its message",
    )
}

/// Nothing is sent: a cue is given by dropping the sender.
fn cue() -> (Sender<()>, Receiver<()>) {
    crossbeam_channel::bounded(0)
}

/// What the frame thread has set up, and the other threads use.
#[derive(Clone)]
pub(super) struct Rig {
    pub(super) info: Arc<RunInfo>,
    pub(super) slots: Arc<Slots>,
    feed: Arc<Feed>,
}

/// The fields drop in their order, which has the frame thread free the memory, under its watchdog.
pub(super) struct Crew {
    pub(super) shared: Arc<Shared>,
    pub(super) rig: Rig,
    go: Option<Sender<()>>,
    recorder: Option<JoinHandle<Result<Report, Failure>>>,
    feeder_gone: Receiver<()>,
    frame_thread: Option<FrameThreadHandle>,
}

/// Dropping it has the frame thread free everything, and waits for that or a hang.
struct FrameThreadHandle {
    dismiss: Option<Sender<()>>,
    watchdog: Option<JoinHandle<Option<Hang>>>,
}

impl FrameThreadHandle {
    fn dismiss(&mut self) -> Option<Hang> {
        self.dismiss = None;
        self.watchdog.take()?.join().ok()?
    }
}

impl Drop for FrameThreadHandle {
    fn drop(&mut self) {
        self.dismiss();
    }
}

impl Crew {
    pub(super) fn assemble(mut settings: Pipeline, driver: Driver) -> Result<Self> {
        let opened = settings.source.open()?;
        let layout = Layout::new(
            opened.format.clone(),
            &settings.branches,
            settings.tensor,
            settings.corner_threshold,
        )?;
        let pace = opened.pace(settings.unpaced);
        let period = (1e9 / opened.fps) as Nanos;
        let info = RunInfo {
            source: opened.describe(pace),
            deadline: settings.deadline.map_or(period, time::nanos),
            warnings: opened.warnings,
            activities: activity_names().into_iter().map(String::from).collect(),
            stages: layout.stage_names().into_iter().map(String::from).collect(),
            ..RunInfo::default()
        };
        // On a schedule a duration is a number of frames, and so the same in every run.
        if let Pace::Scheduled { fps } = pace
            && let Some(duration) = settings.duration
        {
            // The clock still ends a run whose disk has died.
            settings.duration = Some(duration.saturating_add(settings.hang_limit));
            let frames = ((duration.as_secs_f64() * fps).round() as u64).max(1);
            settings.frames = Some(frames.min(settings.frames.unwrap_or(u64::MAX)));
        }
        settings.kept.sort_by_key(|range| range.start);

        let (shared, stop_after) = (Arc::<Shared>::default(), settings.duration);
        let ((go, started), (producer, records)) = (cue(), recorder::ring());
        let frame_thread = FrameThread {
            settings,
            pace,
            shared: shared.clone(),
            records: producer,
            started: started.clone(),
        };
        let (frame_thread, rig) = frame_thread.spawn(driver, layout, info)?;

        let (feeder_alive, feeder_gone) = cue();
        let mut crew = Self {
            shared,
            rig,
            go: Some(go),
            recorder: None,
            feeder_gone,
            frame_thread: Some(frame_thread),
        };
        crew.spawn_feeder(opened.frames, started.clone(), feeder_alive)?;
        let Rig { info, feed, .. } = crew.rig.clone();
        info.warnings.iter().for_each(|warning| log::warn!("{warning}"));
        let (shared, messenger) = (crew.shared.clone(), Messenger::new()?);
        let recorder = Recorder { info, shared, feed, records, messenger, stop_after };
        crew.recorder = Some(crew.spawn("recorder", started, || recorder.run())?);
        Ok(crew)
    }

    fn spawn<T: Send + 'static>(
        &self,
        name: &str,
        started: Receiver<()>,
        body: impl FnOnce() -> T + Send + 'static,
    ) -> Result<JoinHandle<T>> {
        let guard = PanicGuard(self.shared.clone());
        sched::spawn(name, move || {
            let _guard = guard;
            let _ = started.recv();
            body()
        })
    }

    fn spawn_feeder(
        &self,
        mut frames: Box<dyn Frames>,
        started: Receiver<()>,
        alive: Sender<()>,
    ) -> Result<()> {
        let feed = self.rig.feed.clone();
        let fill = move || {
            feed.fill_from(frames.as_mut());
            drop((feed, frames, alive));
        };
        self.spawn("feeder", started, fill).map(drop)
    }

    pub(super) fn start(&mut self) {
        self.go = None;
    }

    /// Stops the source, and waits for the recorder, which waits for the last frame or a hang.
    fn halt(&mut self) -> Option<std::thread::Result<Result<Report, Failure>>> {
        self.rig.feed.stop();
        self.start();
        self.recorder.take().map(JoinHandle::join)
    }

    pub(super) fn finish(mut self) -> Result<Report, Failure> {
        let joined = self.halt().expect("an assembled crew has a recorder");
        let frame_thread = self.frame_thread.take();
        drop(self);
        let hang = frame_thread.and_then(|mut thread| thread.dismiss());
        match (joined.unwrap_or_else(|panic| std::panic::resume_unwind(panic)), hang) {
            // The caller must hear of any hang, as it changes how the process can exit.
            (Ok(report) | Err(Failure { report, .. }), Some(Hang { error, .. })) => {
                Err(Failure { report: report.failed_with(&error), error })
            }
            (ending, None) => ending,
        }
    }
}

impl Drop for Crew {
    fn drop(&mut self) {
        self.halt();
        let _ = self.feeder_gone.recv_timeout(FEEDER_PATIENCE);
    }
}

struct FrameThread {
    settings: Pipeline,
    pace: Pace,
    shared: Arc<Shared>,
    records: rtrb::Producer<Record>,
    started: Receiver<()>,
}

impl FrameThread {
    /// Returns when the thread has set everything up.
    fn spawn(
        self,
        driver: Driver,
        layout: Layout,
        info: RunInfo,
    ) -> Result<(FrameThreadHandle, Rig)> {
        let (shared, hang_limit) = (self.shared.clone(), self.settings.hang_limit);
        let ((dismiss, dismissed), (answer, answered)) = (cue(), crossbeam_channel::unbounded());
        let on_hang = {
            let (shared, answer) = (shared.clone(), answer.clone());
            move |hang: &Hang| {
                shared.end(Ending::Hung(hang.clone()));
                let _ = answer.send(Err(hang.error.clone()));
            }
        };
        let body = move || self.live(driver, Arc::new(layout), info, &answer, &dismissed);
        let watchdog =
            watchdog::guard("frames", shared.watched.clone(), hang_limit, body, on_hang)?;
        let handle = FrameThreadHandle { dismiss: Some(dismiss), watchdog: Some(watchdog) };
        Ok((handle, answered.recv().unwrap_or_else(|_| Err(thread_died()))?))
    }

    fn live(
        mut self,
        driver: Driver,
        layout: Arc<Layout>,
        mut info: RunInfo,
        answer: &Sender<Result<Rig>>,
        dismissed: &Receiver<()>,
    ) {
        let (_guard, watched, began_at) =
            (PanicGuard(self.shared.clone()), &self.shared.watched, time::now());
        // Declared before the engine, so that its work has ended when this memory is freed.
        let rig;
        let mut engine = match set_up(&self.settings, driver, layout, watched, &mut info) {
            Ok(SetUp { engine, slots, pool, warm_up }) => {
                warm_up.into_iter().for_each(|record| _ = self.records.push(record));
                info.warm_up.set_up_us = time::micros(time::now() - began_at);
                let feed = Arc::new(Feed::new(pool, self.pace, self.settings.frames));
                rig = Rig { info: Arc::new(info), slots, feed };
                engine
            }
            Err(error) => return drop(answer.send(Err(error))),
        };
        watched.is_set_up.store(true, SeqCst);
        if answer.send(Ok(rig.clone())).is_err() || self.shared.ending().is_some() {
            return;
        }
        let _ = self.started.recv();

        let frame_loop = FrameLoop {
            feed: &rig.feed,
            slots: &rig.slots,
            engine: engine.as_mut(),
            records: &mut self.records,
            shared_tally: &watched.tally,
            consumer: &self.shared.consumer,
            deadline: rig.info.deadline,
            spins: self.settings.wait == Wait::Spin,
            is_unpaced: self.pace == Pace::Unpaced,
            kept: &self.settings.kept,
        };
        self.shared.end(frame_loop.run().map_or_else(Ending::Failed, |()| Ending::Finished));
        let _ = dismissed.recv();
    }
}

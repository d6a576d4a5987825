//! The frame thread's life: it sets up, waits to be started, runs its loop, and frees everything,
//! all under its watchdog.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::thread::JoinHandle;

use crossbeam_channel::{Receiver, Sender};

use super::deadline_tracker::DeadlineTracker;
use super::frame_loop::FrameLoop;
use super::recorder::Settled;
use super::set_up::{SetUp, set_up};
use super::shared::{Ending, PanicGuard, Shared, cue, thread_died};
use super::{Hooks, Pipeline};
use crate::backend::Wait;
use crate::base::error::{ErrorKind, Result};
use crate::base::time;
use crate::memory::Slots;
use crate::monitor::watchdog::{self, Hang};
use crate::plan::Layout;
use crate::raw::{RawControls, RawReporter};
use crate::source::{FrameWait, Helper, Opened, Pace, SaveQueue, SourceControl, Started};
use crate::sys::sched;
use crate::sys::usage::Meter;
use crate::timing::{FrameCounters, RunInfo, Timestamp};

/// What the frame thread has set up, and the other threads use.
#[derive(Clone)]
pub(super) struct SourceResources {
    pub(super) info: Arc<RunInfo>,
    pub(super) slots: Arc<Slots>,
    pub(super) control: Arc<dyn SourceControl>,
    /// Of a Bayer source.
    pub(super) raw_controls: Option<Arc<RawControls>>,
    pub(super) raw: Option<RawReporter>,
    pub(super) deadline_tracker: Option<Arc<DeadlineTracker>>,
}

pub(super) type Answer = Result<(SourceResources, Vec<Helper>)>;

/// Dropping it has the frame thread free everything, and waits for that or a hang.
pub(super) struct FrameThreadHandle {
    dismiss: Option<Sender<()>>,
    watchdog: Option<JoinHandle<Option<Hang>>>,
}

impl FrameThreadHandle {
    pub(super) fn dismiss(&mut self) {
        self.dismiss = None;
    }

    pub(super) fn join(&mut self) -> Option<Hang> {
        self.dismiss();
        self.watchdog.take()?.join().ok()?
    }
}

impl Drop for FrameThreadHandle {
    fn drop(&mut self) {
        self.join();
    }
}

pub(super) struct FrameThread {
    pub(super) settings: Pipeline,
    pub(super) pace: Pace,
    pub(super) shared: Arc<Shared>,
    pub(super) records: rtrb::Producer<Settled>,
    pub(super) save_queue: Option<SaveQueue>,
    pub(super) started: Receiver<()>,
}

impl FrameThread {
    /// Returns when the thread has set everything up.
    pub(super) fn spawn(
        self,
        hooks: Hooks,
        layout: Layout,
        opened: Opened,
        info: RunInfo,
    ) -> Result<(FrameThreadHandle, Answer)> {
        let shared = self.shared.clone();
        let hang_limit = self.settings.hang_limit;
        let (dismiss, dismissed) = cue();
        let (answer, answered) = crossbeam_channel::unbounded();
        let on_hang = {
            let shared = shared.clone();
            let answer = answer.clone();
            move |hang: &Hang| {
                shared.end(Ending::Hung(hang.clone()));
                let _ = answer.send(Err(hang.error.clone()));
            }
        };
        let body = move || self.live(hooks, layout, opened, info, &answer, &dismissed);
        let watchdog =
            watchdog::guard("frames", shared.watched.clone(), hang_limit, body, on_hang)?;
        let handle = FrameThreadHandle { dismiss: Some(dismiss), watchdog: Some(watchdog) };
        Ok((handle, answered.recv().unwrap_or_else(|_| Err(thread_died()))))
    }

    fn live(
        mut self,
        hooks: Hooks,
        layout: Layout,
        opened: Opened,
        mut info: RunInfo,
        answer: &Sender<Answer>,
        dismissed: &Receiver<()>,
    ) {
        let _guard = PanicGuard(vec![self.shared.clone()]);
        let watched = &self.shared.watched;
        let began_at = time::now();
        self.shared.crash.frame_thread.store(sched::thread_id(), SeqCst);
        let meter = Meter::new();
        info.missing_evidence.extend((!meter.counts_run_queue()).then(|| "run_queue".into()));
        // Declared before the engine, so that its work has ended when this memory is freed.
        let (resources, mut receiver);
        let (mut engine, helpers, tuning) = match set_up(
            &self.settings,
            hooks,
            layout,
            (opened, self.pace.clone()),
            watched,
            &mut info,
        ) {
            Ok(SetUp {
                engine,
                slots,
                source: Started { receiver: ours, control, helpers },
                warm_up,
                tuning,
                raw,
            }) => {
                warm_up
                    .into_iter()
                    .for_each(|record| _ = self.records.push((record, FrameCounters::default())));
                info.warm_up.set_up_us = time::micros(time::now() - began_at);
                let raw_controls =
                    slots.layout.frame.pixels.is_bayer().then(|| tuning.raw_controls.clone());
                let keeps_a_rate = self.settings.source.keeps_a_rate()
                    && info.source.timestamp.point != Timestamp::LAST_BYTE;
                let deadline_tracker = self.settings.tells_overdue.then(|| {
                    Arc::new(DeadlineTracker::new(
                        info.deadline,
                        info.period().filter(|_| keeps_a_rate),
                    ))
                });
                resources = SourceResources {
                    info: Arc::new(info),
                    slots,
                    control,
                    raw_controls,
                    raw,
                    deadline_tracker,
                };
                receiver = ours;
                (engine, helpers, tuning)
            }
            Err(error) => return drop(answer.send(Err(error))),
        };
        watched.is_set_up.store(true, SeqCst);
        if answer.send(Ok((resources.clone(), helpers))).is_err() || self.shared.ending().is_some()
        {
            return watched.is_shutting_down.store(true, SeqCst);
        }
        let _ = self.started.recv();

        let frame_loop = FrameLoop {
            receiver: receiver.as_mut(),
            control: resources.control.as_ref(),
            slots: &resources.slots,
            engine: engine.as_mut(),
            records: &mut self.records,
            save_queue: self.save_queue.as_mut(),
            shared_counters: &watched.counters,
            consumer: &self.shared.consumer,
            deadline_tracker: resources.deadline_tracker.as_deref(),
            deadline: resources.info.deadline,
            frame_wait: match self.settings.wait {
                Wait::Hybrid => resources.info.period().map(FrameWait::early).unwrap_or_default(),
                Wait::Sleep => FrameWait::default(),
                Wait::Spin => FrameWait::ALWAYS_SPIN,
            },
            is_unpaced: self.pace == Pace::Unpaced,
            kept: &self.settings.kept,
            meter,
            tuning,
        };
        let ended = frame_loop.run();
        watched.is_shutting_down.store(true, SeqCst);
        match ended {
            Ok(()) => self.shared.end(Ending::Finished),
            // The watchdog is about to end the run, and knows more.
            Err(error) if error.kind() == ErrorKind::Hang => {}
            Err(error) => self.shared.end(Ending::Failed(error)),
        }
        let _ = dismissed.recv();
    }
}

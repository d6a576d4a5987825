//! Starts a run's threads, and ends them in an order that a hang cannot hold up.

use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Duration;

use crossbeam_channel::{Receiver, Sender};

use super::frame_thread::{FrameThread, FrameThreadHandle, Rig};
use super::messenger::Messenger;
use super::recorder::{self, Recorder};
use super::shared::{PanicGuard, Shared, cue};
use super::watchdog::Hang;
use super::{Failure, Hooks, Pipeline};
use crate::board::{self, Sensors};
use crate::error::Result;
use crate::ledger::{RunInfo, Work};
use crate::memory::Layout;
use crate::recording::Writer;
use crate::report::Report;
use crate::source::Pace;
use crate::sys::activity_names;
use crate::sys::sched;
use crate::time::{self, Nanos};

/// A feeder that is stuck on a dead disk is left behind after this long.
const FEEDER_PATIENCE: Duration = Duration::from_secs(1);

/// The fields drop in their order, which has the frame thread free the memory, under its watchdog.
pub(super) struct Crew {
    pub(super) shared: Arc<Shared>,
    pub(super) rig: Rig,
    pub(super) is_recorded: bool,
    go: Option<Sender<()>>,
    recorder: Option<JoinHandle<Result<Report, Failure>>>,
    feeder_gone: Receiver<()>,
    frame_thread: Option<FrameThreadHandle>,
}

impl Crew {
    pub(super) fn assemble(mut settings: Pipeline, hooks: Hooks) -> Result<Self> {
        let opened = settings.source.open(&hooks.open_camera, &hooks.root)?;
        let layout = Layout::new(
            opened.format.clone(),
            &settings.branches,
            settings.tensor,
            settings.corner_threshold,
        )?;
        let pace = opened.pace(settings.unpaced)?;
        let period = (1e9 / opened.fps) as Nanos;
        let sensors = Sensors::find(&hooks.root);
        let tensor = &layout.tensor;
        let info = RunInfo {
            version: env!("CARGO_PKG_VERSION").into(),
            machine: board::describe(&hooks.root),
            missing_evidence: sensors.missing().map(String::from).collect(),
            work: Work {
                branches: layout.places.iter().map(|place| place.branch.to_string()).collect(),
                tensor: format!(
                    "{}x{} {} {}",
                    tensor.width, tensor.height, tensor.element, tensor.memory
                ),
                corner_threshold: layout.corner_threshold,
                slots: 0,
            },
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
        let destination = settings.recording.clone();
        let ((go, started), (producer, records)) = (cue(), recorder::ring());
        let frame_thread = FrameThread {
            settings,
            pace,
            shared: shared.clone(),
            records: producer,
            started: started.clone(),
        };
        let (frame_thread, answer) = frame_thread.spawn(hooks, layout, opened.delivery, info)?;
        let (rig, helper) = answer?;

        let (feeder_alive, feeder_gone) = cue();
        let mut crew = Self {
            shared,
            rig,
            is_recorded: false,
            go: Some(go),
            recorder: None,
            feeder_gone,
            frame_thread: Some(frame_thread),
        };
        crew.spawn("feeder", started.clone(), move || {
            helper();
            drop(feeder_alive);
        })?;
        let Rig { info, supply, .. } = crew.rig.clone();
        info.warnings.iter().for_each(|warning| log::warn!("{warning}"));
        let (shared, messenger) = (crew.shared.clone(), Messenger::new()?);
        let recorder = Recorder { info, shared, supply, records, sensors, messenger, stop_after };
        // Last, so that a run that cannot start leaves no file.
        let writer = destination.create()?.map(Writer::new).transpose()?;
        crew.is_recorded = writer.is_some();
        crew.recorder = Some(crew.spawn("recorder", started, || recorder.run(writer))?);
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

    pub(super) fn start(&mut self) {
        self.shared.started_at.get_or_init(time::now);
        self.go = None;
    }

    /// Stops the source, and waits for the recorder, which waits for the last frame or a hang.
    fn halt(&mut self) -> Option<std::thread::Result<Result<Report, Failure>>> {
        self.rig.supply.stop();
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

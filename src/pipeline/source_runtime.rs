//! One source's part of a run: its frame thread, set up, and the source's own threads.

use std::sync::Arc;
use std::time::Duration;

use crossbeam_channel::{Receiver, Sender};

use super::frame_thread::{FrameThread, FrameThreadHandle, SourceResources};
use super::recorder::{self, Account};
use super::shared::{PanicGuard, Shared, cue};
use super::{Hooks, Pipeline};
use crate::base::error::Result;
use crate::base::time::{self, Nanos};
use crate::board;
use crate::plan::{Branch, Layout};
use crate::report::Metrics;
use crate::source::{Helper, Opened, Pace, Saver};
use crate::sys::{activity_names, sched};
use crate::timing::{LoanRecord, Mapping, RunInfo, SourceInfo, SourceKind, Work};

/// A source's thread that is stuck on a dead disk or in a driver is left behind after this long.
const HELPERS_PATIENCE: Duration = Duration::from_secs(1);

/// The fields drop in their order, which has the frame thread free the memory, under its watchdog.
pub(super) struct SourceRuntime {
    pub(super) shared: Arc<Shared>,
    pub(super) resources: SourceResources,
    pub(super) loans: Sender<LoanRecord>,
    pub(super) hang_limit: Duration,

    helpers_gone: Receiver<()>,
    pub(super) frame_thread: Option<FrameThreadHandle>,
}

impl SourceRuntime {
    /// Its threads wait until `started` is given.
    pub(super) fn assemble(
        mut settings: Pipeline,
        mut opened: Opened,
        hooks: Hooks,
        shared: Arc<Shared>,
        started: &Receiver<()>,
        metrics: &Metrics,
    ) -> Result<(Self, Vec<Helper>, Account, Option<Saver>)> {
        let layout = settings.layout_for(&opened)?;
        let pace = opened.pace(settings.unpaced)?;
        let has_stats = layout.region_of(Branch::Stats).is_some();
        opened
            .warnings
            .extend(opened.raw.as_mut().map_or(Ok(None), |raw| raw.require_stats(has_stats))?);
        let info = describe(&settings, &opened, &pace, &layout, &hooks);
        // On a schedule a duration is a number of frames, and so the same in every run.
        if let (Pace::Scheduled(timetable), Some(duration)) = (&pace, settings.duration) {
            // The clock still ends a run whose disk has died.
            settings.duration = Some(duration.saturating_add(settings.hang_limit));
            let frames = timetable.frames_within(time::nanos(duration));
            settings.frames = Some(frames.min(settings.frames.unwrap_or(u64::MAX)));
        }
        settings.kept.sort_by_key(|range| range.start);
        let saver = settings
            .saved_to
            .as_ref()
            .map(|path| Saver::new(path, settings.recording.overwrite, &opened.format, &info));
        let (save_queue, saver) = saver.unzip();
        let stop_after = settings.duration;

        let (records, recorded) = recorder::ring();
        let (loans, finished) = crossbeam_channel::unbounded();
        let hang_limit = settings.hang_limit;
        let frame_thread = FrameThread {
            settings,
            pace,
            shared: shared.clone(),
            records,
            save_queue,
            started: started.clone(),
        };
        let (frame_thread, answer) = frame_thread.spawn(hooks, layout, opened, info)?;
        let (resources, helpers) = answer?;
        resources
            .info
            .warnings
            .iter()
            .for_each(|warning| log::warn!("{}", shared.labelled(warning)));
        let account = Account::new(
            shared.clone(),
            &resources,
            (recorded, finished),
            (stop_after, hang_limit),
            metrics,
        );
        Ok((
            Self {
                shared,
                resources,
                loans,
                hang_limit,
                helpers_gone: cue().1,
                frame_thread: Some(frame_thread),
            },
            helpers,
            account,
            saver,
        ))
    }

    /// The crew must have the lane by now: only that can let its frame thread go after an error.
    pub(super) fn spawn_helpers(
        &mut self,
        helpers: Vec<Helper>,
        started: &Receiver<()>,
    ) -> Result<()> {
        #[cfg(feature = "publish")]
        let helpers =
            helpers.into_iter().chain(super::publish::helper(&self.resources, &self.shared)?);
        let alive;
        (alive, self.helpers_gone) = cue();
        IntoIterator::into_iter(helpers).try_for_each(|(name, body)| {
            let guard = PanicGuard(vec![self.shared.clone()]);
            let started = started.clone();
            let alive = alive.clone();
            sched::spawn(name, move || {
                let _held = (guard, alive);
                let _ = started.recv();
                body();
            })
            .map(drop)
        })
    }
}

impl Drop for SourceRuntime {
    fn drop(&mut self) {
        let _ = self.helpers_gone.recv_timeout(HELPERS_PATIENCE);
    }
}

/// All but what only setting up shows.
fn describe(
    settings: &Pipeline,
    opened: &Opened,
    pace: &Pace,
    layout: &Layout,
    hooks: &Hooks,
) -> RunInfo {
    let tensor = &layout.tensor;
    let (width, height) = layout.letterbox.inner;
    let view = layout.frame.view;
    let (left, top) = layout.letterbox.offset();
    let corner = view.to_sensor(0.0, 0.0);
    let sign = if view.is_turned() { -1.0 } else { 1.0 };
    let scale = (
        sign * f64::from(view.width) / f64::from(width),
        sign * f64::from(view.height) / f64::from(height),
    );
    let offset = (
        f64::from(corner.0) - scale.0 * f64::from(left),
        f64::from(corner.1) - scale.1 * f64::from(top),
    );
    let tensor_to_sensor = layout.region_of(Branch::Tensor).map(|_| Mapping { scale, offset });
    let machine = board::describe(&hooks.root);
    RunInfo {
        version: env!("CARGO_PKG_VERSION").into(),
        board: Some(board::survey(&hooks.root, &machine)),
        machine,
        work: Work {
            tensor: format!(
                "{}x{} {} {}",
                tensor.width, tensor.height, tensor.element, tensor.memory
            ),
            corner_threshold: layout.corner_threshold,
            ..Work::default()
        },
        source: SourceInfo { tensor_to_sensor, ..opened.describe(pace) },
        deadline: settings.deadline.map_or((1e9 / opened.fps) as Nanos, time::nanos),
        copied_bytes_per_frame: match opened.kind {
            SourceKind::Pipe => opened.format.frame_bytes() as u64,
            _ => 0,
        },
        allowed_cpus: sched::allowed_cpus().into_iter().map(|cpu| cpu as u32).collect(),
        warnings: opened.warnings.clone(),
        activities: activity_names().into_iter().map(String::from).collect(),
        end_to_end_deadline: settings.end_to_end_deadline.map(time::nanos),
        ..RunInfo::default()
    }
}

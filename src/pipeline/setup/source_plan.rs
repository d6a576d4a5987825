//! Opens the sources, and works out all that can be known of each without the GPU.

use super::budget::Budget;
use super::hooks::Hooks;
use super::{engine, run_info};
use crate::base::error::{Error, Result};
use crate::base::printable::printable;
use crate::base::time;
use crate::pipeline::settings::Settings;
use crate::plan::{Branch, Layout};
use crate::source::gstreamer::OpenContext;
use crate::source::{Opened, Pace, SaveQueue, Saver};
use crate::timing::RunInfo;

/// A source that is open, and whose frame format is known. None of its memory is allocated yet.
pub(super) struct SourcePlan {
    pub(super) settings: Settings,
    pub(super) hooks: Hooks,
    pub(super) opened: Opened,
    pub(super) pace: Pace,
    /// It lacks the custom branches, whose results' sizes are known only once they are compiled.
    pub(super) layout: Layout,
    /// The source's description for the report. The later steps of the set-up add to it.
    pub(super) info: RunInfo,
    /// The memory of the whole run, if this source is the one that checks it.
    pub(super) budget: Option<Budget>,
    /// The prefix of the source's messages: its name, if the run has several sources.
    pub(super) label: Option<String>,
}

/// Opens every source, and returns their plans in the same order. Sources beyond the end of `hooks`
/// get the default hooks.
pub(super) fn open_and_plan(
    sources: Vec<Settings>,
    mut hooks: Vec<Hooks>,
) -> Result<Vec<SourcePlan>> {
    hooks.resize_with(sources.len(), Hooks::default);
    let are_several = sources.len() > 1;
    let mut opened = Vec::new();
    for (settings, hooks) in sources.iter().zip(&mut hooks) {
        let label = settings.source.given_name().filter(|_| are_several);
        let Hooks { gpu, load_driver, open_camera, root, .. } = hooks;
        let open_gpu = &mut || engine::open_backend_early(settings, gpu, load_driver);
        let context = OpenContext { open_gpu, are_frames_saved: settings.saved_to.is_some() };
        let source = settings.source.open(open_camera, root, context);
        opened.push(source.map_err(|error| with_label(error, label))?);
    }
    make_names_unique(&mut opened);
    let sets = sources[0].sets;
    if sets.tolerance.is_some() {
        Opened::play_in_step(&mut opened);
    }

    let mut plans = Vec::new();
    let mut budget = Budget::EMPTY;
    for ((settings, hooks), opened) in sources.into_iter().zip(hooks).zip(opened) {
        let label = are_several.then(|| opened.name.clone());
        let plan = SourcePlan::new(settings, hooks, opened, label.clone())
            .map_err(|error| with_label(error, label.as_deref()))?;
        budget.add_source(&plan.settings, plan.opened.kind, &plan.layout);
        plans.push(plan);
    }
    sets.describe(&mut Vec::from_iter(plans.iter_mut().map(|plan| &mut plan.info)))?;
    // The first source checks the whole run's memory, before any of it is taken.
    plans[0].budget = Some(budget);
    Ok(plans)
}

/// Says in an error which of several sources it is about.
fn with_label(error: Error, label: Option<&str>) -> Error {
    match label {
        Some(label) => Error::new(error.kind(), format!("{}: {error}", printable(label))),
        None => error,
    }
}

/// Appends each source's position to a name that several have: `synthetic#0`, `synthetic#1`.
fn make_names_unique(sources: &mut [Opened]) {
    let names: Vec<_> = sources.iter().map(|source| source.name.clone()).collect();
    for (index, source) in sources.iter_mut().enumerate() {
        if names.iter().filter(|&name| *name == source.name).count() > 1 {
            source.name += &format!("#{index}");
        }
    }
}

impl SourcePlan {
    fn new(
        mut settings: Settings,
        hooks: Hooks,
        mut opened: Opened,
        label: Option<String>,
    ) -> Result<Self> {
        let layout = Layout::for_work(opened.format.clone(), &settings.work())?;
        let pace = opened.pace(settings.is_unpaced)?;
        if let Some(raw) = &mut opened.raw {
            let has_stats = layout.region_of(Branch::Stats).is_some();
            opened.warnings.extend(raw.require_stats(has_stats)?);
        }
        let info = run_info::describe(&settings, &opened, &pace, &layout, &hooks.root);
        convert_duration_to_frames(&mut settings, &pace);
        settings.kept_frames.sort_by_key(|range| range.start);
        Ok(Self { settings, hooks, opened, pace, layout, info, budget: None, label })
    }

    /// Returns both ends of the queue of frames to save, if they are saved.
    pub(super) fn saver(&self) -> Option<(SaveQueue, Saver)> {
        let path = self.settings.saved_to.as_ref()?;
        Some(Saver::new(path, self.settings.recording.overwrite, &self.opened.format, &self.info))
    }
}

/// For a source with a schedule, replaces the duration by the number of frames that are due in it,
/// so that every run has the same frames.
fn convert_duration_to_frames(settings: &mut Settings, pace: &Pace) {
    let Pace::Scheduled(timetable) = pace else { return };
    let Some(duration) = settings.duration else { return };
    let frames = timetable.frames_within(time::nanos(duration));
    settings.frames = Some(frames.min(settings.frames.unwrap_or(u64::MAX)));
    // A longer duration remains, to end a run whose file is on a disk that has stopped answering.
    settings.duration = Some(duration.saturating_add(settings.hang_limit));
}

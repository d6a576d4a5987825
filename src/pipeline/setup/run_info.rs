//! Describes a source's run for the report and the recording.

use std::path::Path;

use crate::base::time::{self, Nanos};
use crate::board::{self, Sensors};
use crate::pipeline::settings::Settings;
use crate::plan::{Layout, TensorPlan};
use crate::source::{Opened, Pace};
use crate::sys::usage::Meter;
use crate::sys::{activity_names, sched};
use crate::timing::{Mapping, RunInfo, SourceInfo, SourceKind, TensorInfo, Work};

/// Returns the description as far as it is known before the GPU is opened.
pub(super) fn describe(
    settings: &Settings,
    opened: &Opened,
    pace: &Pace,
    layout: &Layout,
    root: &Path,
) -> RunInfo {
    let first_tensor = layout.tensors.first();
    let tensor = first_tensor.map_or(&settings.tensor, |tensor| &tensor.spec);
    let routing = layout.routing;
    let planes =
        [(routing.writes_luma, "luma"), (routing.writes_rgb && !routing.is_rgb_on_request, "rgb")];
    let stored_planes = planes.into_iter().filter(|&(is_stored, _)| is_stored);
    let work = Work {
        tensor: format!("{}x{} {} {}", tensor.width, tensor.height, tensor.element, tensor.memory),
        tensors: Some(layout.tensors.iter().map(describe_tensor).collect()),
        picture: Some(stored_planes.map(|(_, name)| name.into()).collect()),
        has_pictures_on_request: settings.has_pictures_on_request,
        corner_threshold: layout.corner_threshold,
        slots: settings.slot_count() as u32,
        ..Work::default()
    };
    let tensor_to_sensor = first_tensor.and_then(|tensor| Mapping::of(&tensor.letterbox));
    let period = (1e9 / opened.fps) as Nanos;
    let deadline = settings.deadline.map_or(period, time::nanos);
    let default_loan_deadline = settings.measures_every_loan.then_some(deadline);
    let copied_bytes_per_frame = match opened.kind {
        SourceKind::Pipe => opened.format.frame_bytes() as u64,
        _ => 0,
    };
    let machine = board::describe(root);
    RunInfo {
        version: env!("CARGO_PKG_VERSION").into(),
        board: Some(board::survey(root, &machine)),
        machine,
        work,
        source: SourceInfo { tensor_to_sensor, ..opened.describe(pace) },
        deadline,
        end_to_end_deadline: settings
            .end_to_end_deadline
            .map(time::nanos)
            .or(default_loan_deadline),
        measures_only_readers: settings.measures_only_readers,
        copied_bytes_per_frame,
        allowed_cpus: sched::allowed_cpus().into_iter().map(|cpu| cpu as u32).collect(),
        warnings: opened.warnings.clone(),
        activities: activity_names().into_iter().map(String::from).collect(),
        ..RunInfo::default()
    }
}

fn describe_tensor(TensorPlan { name, spec, letterbox }: &TensorPlan) -> TensorInfo {
    TensorInfo {
        name: name.clone(),
        size: format!("{}x{}", spec.width, spec.height),
        element: spec.element.to_string(),
        layout: spec.layout.to_string(),
        order: spec.order.to_string(),
        fit: spec.fit.to_string(),
        filter: spec.filter.to_string(),
        region: spec.region.map(|region| region.to_string()),
        mean: spec.mean.map(as_typed),
        deviation: spec.deviation.map(as_typed),
        pad: spec.pad,
        memory: spec.memory.to_string(),
        affine: letterbox.affine(),
    }
}

/// Widens a number to the one with the same decimal digits, so that 0.4 is not reported as 0.40000001.
fn as_typed(number: f32) -> f64 {
    number.to_string().parse().unwrap_or(number.into())
}

/// Adds the GPU's clocks, and lists the sensors and counters that this machine lacks.
///
/// Call this once CUDA is open, because the GPU's files in `/sys` can be absent until then.
pub(super) fn note_missing_measurements(info: &mut RunInfo, root: &Path, meter: &Meter) {
    if let Some(board) = &mut info.board {
        board::survey_powered_gpu(root, board);
    }
    info.note_missing_evidence(Sensors::find(root).missing(), meter.counts_run_queue());
}

/// Adds what depends on the custom branches.
#[cfg_attr(not(feature = "publish"), expect(unused_variables))]
pub(super) fn add_layout(info: &mut RunInfo, settings: &Settings, layout: &Layout) {
    info.stages = layout.stage_names().into_iter().map(String::from).collect();
    // Stage 0 is `unpack`.
    info.work.branches = info.stages[1..].into();
    #[cfg(feature = "publish")]
    if let Some(name) = &settings.published_as {
        let published =
            crate::pipeline::publish::describe(name, layout, settings.publishes_picture);
        info.source.published = Some(published);
    }
}

//! Small pipelines, and ways to run them.

use std::path::Path;
use std::time::Duration;

use crate::base::time;
use crate::pipeline::Hooks;
use crate::testing::cuda::{OK, Script};
use crate::{
    Backend, Corner, Error, Failure, Frame, Pipeline, PixelFormat, Ready, Report, Source, Submit,
    TensorSpec,
};

/// A deadline or hang limit that no test reaches unless it moves the clock.
pub(crate) const HOUR: Duration = Duration::from_secs(3600);

pub(crate) const SUBMIT_MODES: [Submit; 3] = [Submit::Streams, Submit::Graph, Submit::Armed];

/// Moves the calling thread's clock on by two hours, which is past a deadline of [`HOUR`].
pub(crate) fn stall_past_deadline() {
    time::skip_ahead(time::nanos(2 * HOUR));
}

/// Returns an unpaced pipeline over a small synthetic scene. It runs on a scripted driver if it is
/// prepared with one.
pub(crate) fn small(frames: u64) -> Pipeline {
    Pipeline::new(Source::synthetic().size(64, 48))
        .tensor(TensorSpec::new(16, 16))
        .frames(frames)
        .unpaced(true)
        .deadline(HOUR)
        .hang_limit(HOUR)
}

/// Returns [`small`] on the CPU backend.
pub(crate) fn small_on_cpu(frames: u64) -> Pipeline {
    small(frames).backend(Backend::Cpu)
}

/// Returns a paced pipeline on the CPU backend, in which no frame is late by accident.
pub(crate) fn cpu_pipeline(source: Source, frames: u64) -> Pipeline {
    Pipeline::new(source)
        .tensor(TensorSpec::new(16, 16))
        .backend(Backend::Cpu)
        .frames(frames)
        .deadline(HOUR)
        .hang_limit(HOUR)
}

/// A black frame for [`fed_pipeline`].
pub(crate) const FED_FRAME: [u8; 32 * 16] = [0; _];

/// Returns a pipeline for a fed source of 32×16 grey frames.
pub(crate) fn fed_pipeline(source: Source) -> Pipeline {
    Pipeline::new(source.size(32, 16).format(PixelFormat::Grey))
        .tensor(TensorSpec::new(8, 8))
        .deadline(HOUR)
        .hang_limit(HOUR)
}

/// Returns hooks that read the board's files (`/proc`, `/sys`) under `root`.
pub(crate) fn rooted_at(root: &Path) -> Hooks {
    Hooks { root: root.into(), ..Hooks::default() }
}

/// Prepares the pipeline on a scripted driver whose calls all succeed.
pub(crate) fn prepare_scripted(pipeline: Pipeline) -> Result<Ready, Error> {
    pipeline.prepare_with(Script::new(|_| OK).driver())
}

/// Runs the pipeline on `script`. The script's log is cleared after the set-up, so a step's `repeat`
/// is the number of its frame.
pub(crate) fn run_scripted(pipeline: Pipeline, script: &'static Script) -> Result<Report, Failure> {
    let ready = pipeline.prepare_with(script.driver()).unwrap();
    script.take_log();
    ready.run(|_| {})
}

/// Runs to the end, and returns what `read` made of each frame that the consumer got.
pub(crate) fn run_collecting<T>(ready: Ready, read: impl Fn(&Frame) -> T) -> (Vec<T>, Report) {
    let mut values = Vec::new();
    let report = ready.run(|frame| values.push(read(frame))).unwrap();
    (values, report)
}

/// A copy of a frame's picture and built-in results. It lacks `Debug`, as it is too large to print.
#[derive(PartialEq)]
pub(crate) struct Results {
    rgb: Vec<u8>,
    tensor: Vec<u8>,
    corners: Vec<Corner>,
    histogram: [u32; 256],
    changes: Vec<f64>,
}

impl Results {
    pub(crate) fn of(frame: &Frame) -> Self {
        let stats = frame.stats().unwrap();
        Self {
            rgb: frame.copy_rgb().unwrap(),
            tensor: frame.tensor().unwrap().copy_bytes().unwrap(),
            corners: frame.corners().unwrap().collect(),
            histogram: *stats.histogram(),
            changes: stats.changes().collect(),
        }
    }
}

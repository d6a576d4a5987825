//! Runs on a scripted camera. Where a function takes `configure`, that sets up the camera's state.

use std::time::Duration;

use serde_json::Value;

use super::pipelines::cpu_pipeline;
use crate::base::time::{Nanos, SECOND};
use crate::pipeline::Hooks;
use crate::testing::camera::{Driver, Event, Mode, ScriptedCamera, State};
use crate::testing::checks::{assert_adds_up, assert_causes_add_up, assert_recording_agrees, json};
use crate::{Error, Failure, Pipeline, Ready, Report, Source};

/// The event in which the camera delivers one good frame.
pub(crate) const FRAME: Event = Event::Frames(1);

/// The deadline of [`run_at_1_fps`].
pub(crate) const DEADLINE_AT_1_FPS: Nanos = 10 * SECOND;

pub(crate) fn camera() -> Source {
    Source::camera("/dev/scripted")
}

/// Returns a `configure` under which the camera has this driver, and plays these events in order.
pub(crate) fn playing(driver: Driver, events: &[&[Event]]) -> impl FnOnce(&mut State) {
    move |state| {
        state.driver = driver;
        state.events = events.concat().into();
    }
}

pub(crate) fn prepare_on(device: &ScriptedCamera, pipeline: Pipeline) -> Result<Ready, Error> {
    prepare_on_with(device, pipeline, Hooks::default())
}

pub(crate) fn prepare_on_with(
    device: &ScriptedCamera,
    pipeline: Pipeline,
    hooks: Hooks,
) -> Result<Ready, Error> {
    pipeline.prepare_with(Hooks { open_camera: device.opener(), ..hooks })
}

/// Runs on the CPU backend, and checks that the counts add up and that the camera is closed.
pub(crate) fn run_camera(
    source: Source,
    frames: u64,
    configure: impl FnOnce(&mut State),
) -> Result<Report, Failure> {
    let device = ScriptedCamera::new(configure);
    let outcome = prepare_on(&device, cpu_pipeline(source, frames)).unwrap().run(|_| {});
    if let Ok(report) = &outcome {
        assert_adds_up(report.frames(), frames);
    }
    assert_causes_add_up(outcome.as_ref().unwrap_or_else(Failure::report));
    assert_eq!(device.state().open_count, 0);
    outcome
}

/// Runs 40 frames at 1 fps, with `events` after the twelfth, and checks the run's recording too.
///
/// The frames are a second apart on the frame thread's clock, which the camera moves on. The run
/// therefore takes little real time, and the machine's own delays are too small to count.
pub(crate) fn run_at_1_fps(
    source: Source,
    events: &[Event],
    hooks: Hooks,
    configure: impl FnOnce(&mut State),
) -> Report {
    const FRAMES: u64 = 40;
    let device = ScriptedCamera::new(|state| {
        state.modes = vec![Mode::new(b"GREY", (64, 64), 1)];
        state.interval = Some(SECOND);
        state.events = [&[FRAME; 12], events].concat().into();
        configure(state);
    });
    let recording = tempfile::NamedTempFile::new().unwrap();
    let pipeline = cpu_pipeline(source, FRAMES)
        .deadline(Duration::from_nanos(DEADLINE_AT_1_FPS))
        .record(recording.path())
        .overwrite(true);
    let report = prepare_on_with(&device, pipeline, hooks).unwrap().run(|_| {}).unwrap();

    assert_adds_up(report.frames(), FRAMES);
    let fields = ["verdict", "warnings", "sources", "incidents"];
    assert_recording_agrees(recording.path(), &report, &fields);
    report
}

/// Runs one frame, and returns what the JSON report says about the source.
pub(crate) fn source_report(source: Source, configure: impl FnOnce(&mut State)) -> Value {
    json(&run_camera(source, 1, configure).unwrap())["sources"][0].clone()
}

/// Runs one frame, and returns the mode that was chosen, such as `640x480 yuyv 30.0`.
pub(crate) fn chosen_mode(source: Source, configure: impl FnOnce(&mut State)) -> String {
    let source = source_report(source, configure);
    let format = source["format"].as_str().unwrap();
    format!("{}x{} {format} {}", source["width"], source["height"], source["fps"])
}

/// Returns the error of a set-up that must fail.
#[track_caller]
pub(crate) fn set_up_error(source: Source, configure: impl FnOnce(&mut State)) -> Error {
    prepare_on(&ScriptedCamera::new(configure), cpu_pipeline(source, 1)).unwrap_err()
}

//! `--submit armed`, against a scripted driver whose graphs wait at their gates.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, OnceLock};

use super::camera::{camera, pipeline, playing};
use super::*;
use crate::base::time;
use crate::pipeline::Hooks;
use crate::testing::camera::Event::*;
use crate::testing::camera::ScriptedCamera;
use crate::testing::cuda::{NOT_READY, OK, Step, UNKNOWN};
use crate::{Live, Next};

const LAUNCH: &str = "cuGraphLaunch(stream 0)";

/// The scripted camera has a frame whenever it is waited for, so each one finds the gate closed.
fn run_armed(
    script: &'static Script,
    device: &ScriptedCamera,
    frames: u64,
) -> Result<Report, Failure> {
    let hooks = Hooks { open_camera: device.opener(), ..script.driver() };
    let ready = pipeline(camera(), frames)
        .backend(Backend::Cuda)
        .alone_on_gpu(true)
        .prepare_with(hooks)
        .unwrap();
    script.await_graph();
    script.take_log();
    ready.run(|_| {})
}

/// A run whose second frame is a long way off.
fn after_a_lone_frame(script: &'static Script) -> Live {
    let slow = Pipeline::new(Source::synthetic().size(64, 48).fps(0.001))
        .submit(Submit::Armed)
        .hang_limit(HOUR);
    let mut live =
        slow.tensor(TensorSpec::new(16, 16)).prepare_with(script.driver()).unwrap().start();
    assert!(matches!(live.wait(HOUR), Ok(Next::Frame(_))));
    live
}

#[test]
fn no_call_comes_between_a_frame_and_its_results() {
    let script = Script::new(|_| OK);
    let report = json(&run_armed(script, &ScriptedCamera::new(|_| {}), 50).unwrap());
    assert_eq!((&report["submit"], &report["frames"]["on_time"]), (&"armed".into(), &50.into()));
    // A stall of this machine can outlast a gate, so it is the usual frame that is judged.
    let is_usual_call = |span: &&Value| {
        let name = span["name"].as_str().unwrap();
        name.starts_with("cu")
            && !name.ends_with("(arming)")
            && span["took_us"]["count"].as_u64() > Some(25)
            && span["took_us"]["p50"] != 0.0
    };
    assert_eq!(report["spans"].as_array().unwrap().iter().find(is_usual_call), None);
    assert_eq!(script.take_log().iter().filter(|step| *step == "kernel(unpack)").count(), 50);
    assert!(script.state().inventory.is_empty());
}

#[test]
fn a_launch_that_blocks_behind_its_own_gate_is_freed_and_its_frame_is_not_lost() {
    // As when another thread's `cudaFree` holds the driver's lock, and waits for the gate.
    let own = Arc::new(OnceLock::<&'static Script>::new());
    let theirs = own.clone();
    let script = Script::new(move |step: &Step| {
        if let Some(script) = theirs.get().filter(|_| (step.text, step.repeat) == (LAUNCH, 3)) {
            script.await_open_gate();
        }
        OK
    });
    let device = ScriptedCamera::new(|_| {});
    let hooks = Hooks { open_camera: device.opener(), ..script.driver() };
    let ready = pipeline(camera(), 8)
        .backend(Backend::Cuda)
        .submit(Submit::Armed)
        .prepare_with(hooks)
        .unwrap();
    script.take_log();
    own.get_or_init(|| script);
    assert_eq!(ready.run(|_| {}).unwrap().frames().on_time, 8);
    let count = |log: &[String], step: &str| log.iter().filter(|it| *it == step).count();
    let log = script.take_log();
    assert!(count(&log, "skip(unpack)") >= 1 && count(&log, "kernel(unpack)") == 8, "{log:?}");
}

#[test]
fn with_no_frame_the_gate_is_renewed_and_a_stop_is_clean() {
    let script = Script::new(|_| OK);
    let live = after_a_lone_frame(script);
    script.take_log();
    while script.state().log.iter().filter(|step| *step == LAUNCH).count() < 3 {
        std::thread::sleep(Duration::from_millis(5));
    }
    assert_eq!(live.stop().unwrap().frames().total, 1);
    assert!(
        !script.take_log().iter().any(|step| step == "kernel(unpack)")
            && script.state().inventory.is_empty()
    );
}

#[test]
fn frames_that_come_early_or_after_an_outage_are_processed_all_the_same() {
    let unpaced = run_scripted(small(200).submit(Submit::Armed), Script::new(|_| OK));
    assert_eq!(unpaced.unwrap().frames().on_time, 200);
    let device = ScriptedCamera::new(playing(false, &[&[FrameReader(1), Fails(libc::ENODEV)]]));
    let fates = run_armed(Script::new(|_| OK), &device, 400).unwrap().frames();
    assert!(fates.on_time > 1 && fates.on_time + fates.lost == 400, "{fates}");
}

#[test]
fn a_slow_arming_is_blamed_by_name_and_one_that_fails_ends_the_run() {
    let is_running = Arc::new(AtomicBool::new(false));
    let theirs = is_running.clone();
    let script = Script::new(move |step| {
        if step.text == LAUNCH && theirs.swap(false, SeqCst) {
            time::skip_ahead(time::nanos(2 * HOUR));
        }
        OK
    });
    let paced =
        Pipeline::new(Source::synthetic().size(64, 48).fps(1.0)).tensor(TensorSpec::new(16, 16));
    let ready = paced
        .frames(3)
        .deadline(HOUR)
        .hang_limit(HOUR)
        .submit(Submit::Armed)
        .prepare_with(script.driver())
        .unwrap();
    is_running.store(true, SeqCst);
    let miss = the_miss(&ready.run(|_| {}).unwrap());
    assert_eq!((&miss["span"], &miss["frame"]), (&"cuGraphLaunch(arming)".into(), &0.into()));

    let script =
        Script::new(|step| if (step.text, step.repeat) == (LAUNCH, 30) { UNKNOWN } else { OK });
    let failure = run_armed(script, &ScriptedCamera::new(|_| {}), 99).unwrap_err();
    assert_says(&failure, &["cuGraphLaunch returned"]);
    assert!(failure.report().frames().failed == 1 && script.state().inventory.is_empty());
}

#[test]
fn a_renewal_that_fails_is_reported_though_no_frame_follows() {
    let is_due = Arc::new(AtomicBool::new(false));
    let (failed, has_failed) = crossbeam_channel::bounded(1);
    let theirs = is_due.clone();
    let script = Script::new(move |step| match step.text == LAUNCH && theirs.swap(false, SeqCst) {
        true => failed.try_send(()).map_or(OK, |()| UNKNOWN),
        false => OK,
    });
    let live = after_a_lone_frame(script);
    is_due.store(true, SeqCst);
    has_failed.recv().unwrap();
    assert_says(live.stop().unwrap_err(), &["cuGraphLaunch returned"]);
}

#[test]
fn auto_falls_back_if_a_gated_graph_cannot_be_launched() {
    let is_gated = AtomicBool::new(false);
    let script = Script::new(move |step| {
        is_gated.fetch_or(step.text.contains("WaitValue"), SeqCst);
        if step.text == LAUNCH && is_gated.swap(false, SeqCst) { UNKNOWN } else { OK }
    });
    let report = json(&run_scripted(small(3).unpaced(false).alone_on_gpu(true), script).unwrap());
    assert_eq!(report["submit"], "graph");
    assert_says(&report["submit_reason"], &["cannot arm: cuGraphLaunch returned"]);
}

#[test]
fn auto_arms_only_when_alone_with_a_driver_that_proves_able() {
    let paced = || small(1).unpaced(false).alone_on_gpu(true);
    let plan = |pipeline: Pipeline, hooks| {
        pipeline.prepare_each_with(hooks).map(|ready| ready.plan().to_string())
    };
    let usual = || Script::new(|_| OK).driver();
    let old = || Script::new(|_| OK).driver_with(|symbol| !symbol.contains("WaitValue"));
    let deaf = Script::new(|_| OK);
    deaf.state().ignores_gates = true;
    for (pipeline, hooks, words) in [
        (paced(), vec![usual()], "armed (no call"),
        (paced().alone_on_gpu(false), vec![usual()], "graph (one call a frame; safe beside"),
        (paced().beside(paced()), vec![usual(), usual()], "could hold up another"),
        (
            paced(),
            vec![old()],
            "graph (one call a frame; this driver cannot arm: cuStreamWaitValue32",
        ),
        (paced(), vec![deaf.driver()], "did not wait at its gate"),
        (paced(), vec![Script::hiding_results().driver()], "only after a synchronize"),
    ] {
        assert_says(plan(pipeline, hooks).unwrap(), &[words]);
    }
    assert_says(
        plan(paced().submit(Submit::Armed), vec![old()]).unwrap_err(),
        &["CUDA 11.7", "--submit graph"],
    );
}

#[test]
fn a_gate_that_never_opens_is_an_error_with_its_remedy() {
    let script = Script::new(|step| {
        if step.text.starts_with("cuStreamQuery") {
            time::skip_ahead(time::SECOND);
            return NOT_READY;
        }
        OK
    });
    let error = small(1).submit(Submit::Armed).prepare_with(script.driver()).unwrap_err();
    assert_says(error, &["stayed at its gate", "--submit graph"]);
}

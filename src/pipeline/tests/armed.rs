//! `--submit armed`, against a scripted driver whose graphs wait at their gates.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use super::support::camera::{FRAME, camera, playing, prepare_on_with};
use super::support::script::{DeferredScript, GRAPH_LAUNCH, assert_all_freed, count_steps};
use super::*;
use crate::base::time;
use crate::testing::camera::{Driver, Event, ScriptedCamera};
use crate::testing::cuda::{NOT_READY, UNKNOWN};

/// Runs armed on a scripted camera. That camera delivers a frame only when it is waited for, so
/// every frame finds a graph at its gate.
fn run_armed(
    script: &'static Script,
    device: &ScriptedCamera,
    frames: u64,
) -> Result<Report, Failure> {
    let pipeline = cpu_pipeline(camera(), frames).backend(Backend::Cuda).alone_on_gpu(true);
    let ready = prepare_on_with(device, pipeline, script.driver()).unwrap();
    script.await_graph();
    script.take_log();
    ready.run(|_| {})
}

/// Returns an armed run that has processed its first frame, and whose second is 1000 s away.
fn idle_after_one_frame(script: &'static Script) -> Live {
    let pipeline = Pipeline::new(Source::synthetic().size(64, 48).fps(0.001))
        .tensor(TensorSpec::new(16, 16))
        .submit(Submit::Armed)
        .hang_limit(HOUR);
    let mut live = pipeline.prepare_with(script.driver()).unwrap().start();
    next_frame(&mut live);
    live
}

#[test]
fn no_call_comes_between_a_frame_and_its_results() {
    let script = Script::new(|_| OK);
    let report = json(&run_armed(script, &ScriptedCamera::new(|_| {}), 50).unwrap());
    assert_eq!(report["submit"], "armed");
    assert_eq!(report["frames"]["on_time"], 50);

    // A stall of this machine can outlast a gate and force a call, so only the median is judged.
    let is_call_in_most_frames = |span: &&Value| {
        let name = span["name"].as_str().unwrap();
        name.starts_with("cu")
            && !name.ends_with("(arming)")
            && span["took_us"]["count"].as_u64() > Some(25)
            && span["took_us"]["p50"] != 0.0
    };
    assert_eq!(items(&report["spans"]).find(is_call_in_most_frames), None);
    assert_eq!(count_steps(&script.take_log(), "kernel(unpack)"), 50);
    assert_all_freed(script);
}

#[test]
fn a_launch_that_blocks_behind_its_own_gate_is_freed_and_its_frame_is_not_lost() {
    // This happens when another thread's `cudaFree` holds the driver's lock and waits for the gate.
    let deferred = DeferredScript::new(|script, step| {
        if step.text == GRAPH_LAUNCH && step.repeat == 3 {
            script.await_open_gate();
        }
        OK
    });
    let script = deferred.script;
    let device = ScriptedCamera::new(|_| {});
    let pipeline = cpu_pipeline(camera(), 8).backend(Backend::Cuda).submit(Submit::Armed);
    let ready = prepare_on_with(&device, pipeline, script.driver()).unwrap();
    script.take_log();
    deferred.activate();

    assert_eq!(ready.run(|_| {}).unwrap().frames().on_time, 8);
    let log = script.take_log();
    assert!(count_steps(&log, "skip(unpack)") >= 1, "{log:?}");
    assert_eq!(count_steps(&log, "kernel(unpack)"), 8, "{log:?}");
}

#[test]
fn with_no_frame_the_gate_is_renewed_and_a_stop_is_clean() {
    let script = Script::new(|_| OK);
    let live = idle_after_one_frame(script);
    script.take_log();
    eventually(|| count_steps(&script.state().log, GRAPH_LAUNCH) >= 3);

    assert_eq!(live.stop().unwrap().frames().total, 1);
    assert_eq!(count_steps(&script.take_log(), "kernel(unpack)"), 0);
    assert_all_freed(script);
}

#[test]
fn frames_that_come_before_the_arming_are_processed() {
    let unpaced = run_scripted(small(200).submit(Submit::Armed), Script::new(|_| OK));
    assert_eq!(unpaced.unwrap().frames().on_time, 200);
}

#[test]
fn frames_that_come_after_an_outage_are_processed() {
    let device = ScriptedCamera::new(playing(Driver::Uvc, &[&[FRAME, Event::Fails(libc::ENODEV)]]));
    let fates = run_armed(Script::new(|_| OK), &device, 400).unwrap().frames();
    assert_adds_up(fates, 400);
    assert!(fates.on_time > 1, "{fates}");
    assert_eq!(fates.missed(), fates.lost, "{fates}");
}

#[test]
fn a_slow_arming_is_blamed_by_name() {
    let is_first_launch = AtomicBool::new(true);
    let deferred = DeferredScript::new(move |_, step| {
        if step.text == GRAPH_LAUNCH && is_first_launch.swap(false, SeqCst) {
            stall_past_deadline();
        }
        OK
    });
    let pipeline = cpu_pipeline(Source::synthetic().size(64, 48).fps(1.0), 3)
        .backend(Backend::Cuda)
        .submit(Submit::Armed);
    let ready = pipeline.prepare_with(deferred.script.driver()).unwrap();
    deferred.activate();

    let miss = only_miss(&ready.run(|_| {}).unwrap());
    assert_eq!(miss["span"], "cuGraphLaunch(arming)");
    assert_eq!(miss["frame"], 0);
}

#[test]
fn an_arming_that_fails_ends_the_run() {
    let script =
        Script::new(
            |step| if (step.text, step.repeat) == (GRAPH_LAUNCH, 30) { UNKNOWN } else { OK },
        );
    let failure = run_armed(script, &ScriptedCamera::new(|_| {}), 99).unwrap_err();
    assert_says(&failure, &["cuGraphLaunch returned"]);
    assert_eq!(failure.report().frames().failed, 1);
    assert_all_freed(script);
}

#[test]
fn a_renewal_that_fails_is_reported_though_no_frame_follows() {
    let (report_failure, has_failed) = crossbeam_channel::bounded(1);
    let is_first_launch = AtomicBool::new(true);
    let deferred = DeferredScript::new(move |_, step| {
        if step.text == GRAPH_LAUNCH && is_first_launch.swap(false, SeqCst) {
            _ = report_failure.try_send(());
            return UNKNOWN;
        }
        OK
    });
    let live = idle_after_one_frame(deferred.script);
    deferred.activate();

    has_failed.recv_timeout(WAIT_LIMIT).unwrap();
    assert_says(live.stop().unwrap_err(), &["cuGraphLaunch returned"]);
}

#[test]
fn auto_falls_back_if_a_gated_graph_cannot_be_launched() {
    let graph_has_gate = AtomicBool::new(false);
    let script = Script::new(move |step| {
        if step.text.contains("WaitValue") {
            graph_has_gate.store(true, SeqCst);
        }
        if step.text == GRAPH_LAUNCH && graph_has_gate.swap(false, SeqCst) { UNKNOWN } else { OK }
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
    let usual_driver = || Script::new(|_| OK).driver();
    let old_driver = || Script::new(|_| OK).driver_with(|symbol| !symbol.contains("WaitValue"));
    let ignores_gates = Script::new(|_| OK);
    ignores_gates.state().ignores_gates = true;

    for (pipeline, hooks, expected) in [
        (paced(), vec![usual_driver()], "armed (no call"),
        (paced().alone_on_gpu(false), vec![usual_driver()], "graph (one call a frame; safe beside"),
        (paced().beside(paced()), vec![usual_driver(), usual_driver()], "could hold up another"),
        (
            paced(),
            vec![old_driver()],
            "graph (one call a frame; this driver cannot arm: cuStreamWaitValue32",
        ),
        (paced(), vec![ignores_gates.driver()], "did not wait at its gate"),
        (paced(), vec![Script::hiding_results().driver()], "only after a synchronize"),
    ] {
        assert_says(plan(pipeline, hooks).unwrap(), &[expected]);
    }

    let error = plan(paced().submit(Submit::Armed), vec![old_driver()]).unwrap_err();
    assert_says(error, &["CUDA 11.7", "--submit graph"]);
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

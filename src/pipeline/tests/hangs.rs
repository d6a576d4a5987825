//! Calls that never return, and kernels that never end.

use super::support::script::GRAPH_LAUNCH;
use super::*;
use crate::testing::cuda::NOT_READY;
use crate::testing::logger::{LOGGER_BLOCKS_AT, capture_log, logged_with};

/// A hang limit that is far longer than any call of the scripted driver takes.
const HANG_LIMIT: Duration = Duration::from_secs(2);

/// Returns a script under which `call` never returns in `frame`.
fn stuck_in(call: &'static str, frame: usize) -> &'static Script {
    Script::new(move |step| {
        if step.text == call && step.repeat == frame {
            std::thread::sleep(Duration::MAX);
        }
        OK
    })
}

/// Returns a script under which the stats kernel never ends in `frame`.
fn stats_never_ends(frame: usize) -> &'static Script {
    Script::new(move |step| match step.text {
        "kernel(stats)" if step.repeat == frame => NOT_READY,
        _ => OK,
    })
}

/// Checks that the run hangs in `frame`, and that its warning and its error both contain `parts`.
/// Returns the incident.
///
/// `frame` must be higher than the number of warm-up frames, or the set-up would hang. No other test
/// may hang in the same frame, because all tests share the log.
fn assert_hangs(submit: Submit, script: &'static Script, frame: u64, parts: &[&str]) -> Value {
    capture_log();
    let pipeline = small(100).submit(submit).hang_limit(HANG_LIMIT);
    let failure = run_scripted(pipeline, script).unwrap_err();
    assert_eq!(failure.error().kind(), ErrorKind::Hang);
    assert_says(&failure, parts);
    assert_says(&failure, &["given up", "--hang-limit"]);
    let warnings = logged_with(&format!("frame {frame} has "));
    assert_says(warnings.first().expect("no warning while it was stuck"), parts);

    let report = failure.report();
    assert_eq!(
        report.frames(),
        Fates { total: frame + 1, on_time: frame, failed: 1, ..Fates::default() }
    );
    assert!(!script.take_log().iter().any(|call| call.contains("Free")));
    let miss = only_miss(report);
    assert_eq!(miss["frame"], frame);
    assert_eq!(miss["cause"], "hang");
    miss
}

#[test]
fn a_call_that_never_returns_is_named_and_the_report_still_comes() {
    let script = stuck_in("cuLaunchKernel(corners, stream 2)", 31);
    let parts = ["frame 31", "stuck in cuLaunchKernel(corners) for "];
    let miss = assert_hangs(Submit::Streams, script, 31, &parts);
    assert_eq!(miss["span"], "cuLaunchKernel(corners)");
}

#[test]
fn a_kernel_that_never_ends_is_named_under_a_graph() {
    let parts = ["no results for ", "stats was running"];
    let miss = assert_hangs(Submit::Graph, stats_never_ends(32), 32, &parts);
    assert_eq!(miss["stage"], "stats");
}

#[test]
fn a_kernel_that_never_ends_is_named_beside_the_synchronize_that_waits() {
    let parts = ["stuck in cuStreamSynchronize", "stats was running"];
    assert_hangs(Submit::Streams, stats_never_ends(33), 33, &parts);
}

#[test]
fn a_hang_in_the_shutdown_is_a_failure_with_the_whole_report() {
    let script = stuck_in("cuMemFreeHost()", 0);
    let failure = run_scripted(small(3).hang_limit(HANG_LIMIT), script).unwrap_err();
    assert_eq!(failure.error().kind(), ErrorKind::Hang);
    assert_says(failure.report(), &["3 on time", "the shutdown has been stuck in cuMemFreeHost"]);
}

#[test]
fn neither_a_stuck_logger_nor_a_copy_after_the_hang_blocks_the_caller() {
    capture_log();
    let script = stuck_in(GRAPH_LAUNCH, LOGGER_BLOCKS_AT);
    let ready = small(100).hang_limit(HANG_LIMIT).prepare_with(script.driver()).unwrap();
    script.take_log();
    let mut live = ready.start();
    let mut last_frame = None;
    while let Next::Frame(frame) = next_event(&mut live) {
        last_frame = Some(frame);
    }
    assert_eq!(live.stop().unwrap_err().error().kind(), ErrorKind::Hang);
    assert_says(last_frame.unwrap().copy_rgb().unwrap_err(), &["faulted or hung"]);
}

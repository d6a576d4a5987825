//! Calls and kernels that never come back.

use super::*;
use crate::ErrorKind;
use crate::testing::cuda::{NOT_READY, OK};

/// Far longer than any call of the scripted driver takes.
const LIMIT: Duration = Duration::from_secs(2);

fn stuck_in(call: &'static str, frame: usize) -> &'static Script {
    Script::new(move |step| {
        if (step.text, step.repeat) == (call, frame) {
            std::thread::sleep(Duration::MAX);
        }
        OK
    })
}

/// `frame` is beyond the warm-up's count, and no other test hangs in it.
fn assert_hangs(submit: Submit, script: &'static Script, frame: u64, words: &[&str]) -> Value {
    logged();
    let failure = run_scripted(small(100).submit(submit).hang_limit(LIMIT), script).unwrap_err();
    assert_eq!(failure.error().kind(), ErrorKind::Hang);
    assert_says(&failure, &[words, &["given up", "--hang-limit"]].concat());
    let warning =
        logged().into_iter().find(|line| line.starts_with(&format!("frame {frame} has ")));
    assert_says(warning.expect("no warning while it was stuck"), words);

    let report = failure.report();
    assert_eq!(
        report.frames(),
        Fates { total: frame + 1, on_time: frame, failed: 1, ..Fates::default() }
    );
    assert!(!script.take_log().iter().any(|call| call.contains("Free")));
    let miss = the_miss(report);
    assert_eq!((&miss["frame"], &miss["cause"]), (&frame.into(), &"hang".into()));
    miss
}

#[test]
fn a_call_that_never_returns_is_named_and_the_report_still_comes() {
    let script = stuck_in("cuLaunchKernel(corners, stream 2)", 31);
    let miss = assert_hangs(
        Submit::Streams,
        script,
        31,
        &["frame 31", "stuck in cuLaunchKernel(corners) for "],
    );
    assert_eq!(miss["span"], "cuLaunchKernel(corners)");
}

fn never_ends(frame: usize) -> &'static Script {
    Script::new(
        move |step| {
            if (step.text, step.repeat) == ("kernel(stats)", frame) { NOT_READY } else { OK }
        },
    )
}

#[test]
fn a_kernel_that_never_ends_is_named_under_a_graph() {
    let miss =
        assert_hangs(Submit::Graph, never_ends(32), 32, &["no results for ", "stats was running"]);
    assert_eq!(miss["stage"], "stats");
}

#[test]
fn a_kernel_that_never_ends_is_named_beside_the_synchronize_that_waits() {
    assert_hangs(
        Submit::Streams,
        never_ends(33),
        33,
        &["stuck in cuStreamSynchronize", "stats was running"],
    );
}

#[test]
fn a_hang_in_the_shutdown_is_a_failure_with_the_whole_report() {
    let failure =
        run_scripted(small(3).hang_limit(LIMIT), stuck_in("cuMemFreeHost()", 0)).unwrap_err();
    assert_eq!(failure.error().kind(), ErrorKind::Hang);
    assert_says(failure.report(), &["3 on time", "the shutdown has been stuck in cuMemFreeHost"]);
}

#[test]
fn neither_a_stuck_logger_nor_a_copy_afterwards_holds_the_caller() {
    logged();
    let script = stuck_in("cuGraphLaunch(stream 0)", LOGGER_STICKS_AT);
    let ready = small(u64::MAX).hang_limit(LIMIT).prepare_with(script.driver()).unwrap();
    script.take_log();
    let mut live = ready.start();
    let mut last = None;
    while let crate::Next::Frame(frame) = live.wait(HOUR).unwrap() {
        last = Some(frame);
    }
    assert_eq!(live.stop().unwrap_err().error().kind(), ErrorKind::Hang);
    assert_says(last.unwrap().copy_rgb().unwrap_err(), &["faulted or hung"]);
}

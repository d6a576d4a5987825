//! The CUDA host code, against a scripted driver.

use super::*;
use crate::base::time;
use crate::testing::cuda::{ILLEGAL_ADDRESS, OK, UNKNOWN};
use crate::{Branch, Error, ErrorKind, Next};

/// A frame's calls under `--submit streams`, and the spans that they are timed as.
const STREAMS: [(&str, &str); 11] = [
    ("cuLaunchKernel(unpack, stream 0)", "cuLaunchKernel(unpack)"),
    ("cuEventRecord(event 0, stream 0)", "cuEventRecord(unpack)"),
    ("cuStreamWaitEvent(stream 2, event 0)", "cuStreamWaitEvent(corners)"),
    ("cuLaunchKernel(corners, stream 2)", "cuLaunchKernel(corners)"),
    ("cuStreamWaitEvent(stream 3, event 0)", "cuStreamWaitEvent(stats)"),
    ("cuLaunchKernel(stats, stream 3)", "cuLaunchKernel(stats)"),
    ("cuStreamWaitEvent(stream 1, event 0)", "cuStreamWaitEvent(tensor)"),
    ("cuLaunchKernel(tensor, stream 1)", "cuLaunchKernel(tensor)"),
    ("cuStreamSynchronize(stream 1)", "cuStreamSynchronize(tensor)"),
    ("cuStreamSynchronize(stream 2)", "cuStreamSynchronize(corners)"),
    ("cuStreamSynchronize(stream 3)", "cuStreamSynchronize(stats)"),
];
const GRAPH: (&str, &str) = ("cuGraphLaunch(stream 0)", "cuGraphLaunch");

/// The calls of the set-up, and those of three frames.
fn calls_of(pipeline: Pipeline) -> [Vec<String>; 2] {
    let script = Script::new(|_| OK);
    let calls = || script.take_log().into_iter().filter(|step| step.starts_with("cu")).collect();
    let ready = pipeline.frames(3).prepare_with(script.driver()).unwrap();
    let set_up = calls();
    let mut live = ready.start();
    while !matches!(live.wait(HOUR).unwrap(), Next::End) {}
    [set_up, calls()]
}

#[test]
fn streams_make_these_calls_for_a_frame_and_no_others() {
    let [_, frames] = calls_of(small(3).submit(Submit::Streams));
    assert_eq!(frames, STREAMS.map(|(call, _)| call).repeat(3));
}

#[test]
fn a_graph_is_captured_from_the_same_calls_and_then_takes_one_a_frame() {
    let [set_up, frames] = calls_of(small(3));
    assert_eq!(frames, [GRAPH.0; 3]);
    let captured = set_up.split(|call| call.contains("Capture(stream 0)")).nth(1).unwrap();
    assert_eq!(captured[..8], STREAMS.map(|(call, _)| call)[..8]);
    let join = |n| {
        [
            format!("cuEventRecord(event {n}, stream {n})"),
            format!("cuStreamWaitEvent(stream 0, event {n})"),
        ]
    };
    assert_eq!(captured[8..], [1, 2, 3].map(join).concat());
}

#[test]
fn a_branch_that_is_off_makes_no_call() {
    let [_, frames] = calls_of(small(3).submit(Submit::Streams).branches([Branch::Stats]));
    assert_eq!(frames.len(), 3 * 5);
    assert_eq!(frames[3], "cuLaunchKernel(stats, stream 1)");
}

#[test]
fn a_delay_in_any_one_call_is_blamed_on_that_call() {
    logged();
    let ways =
        STREAMS.map(|names| (Submit::Streams, names)).into_iter().chain([(Submit::Graph, GRAPH)]);
    for (submit, (call, span)) in ways {
        let script = Script::new(move |step| {
            if (step.text, step.repeat) == (call, 17) {
                time::skip_ahead(time::nanos(2 * HOUR));
            }
            OK
        });
        let report = run_scripted(small(20).submit(submit), script).unwrap();
        assert_eq!((report.frames().on_time, report.frames().late), (19, 1));
        let miss = the_miss(&report);
        assert_eq!((&miss["frame"], &miss["span"]), (&17.into(), &span.into()));
        assert!(
            miss["took_us"].as_f64() >= Some(7200e6) && miss["usual_us"].as_f64().unwrap() < 3600e6
        );
        let is_its_line = |line: &String| {
            line.starts_with("frame 17 late: ") && line.contains(&format!("\n{span} took 72"))
        };
        assert_says(
            logged().into_iter().find(is_its_line).unwrap(),
            &["deadline of 3600.00 s", ", usually "],
        );
    }
}

#[test]
fn each_call_failing_in_turn_is_named_and_leaks_nothing() {
    for submit in WAYS {
        let run = |script: &'static Script| {
            small(2).max_loans(1).submit(submit).prepare_with(script.driver())?.run(|_| {}).map_err(
                |failure| {
                    assert_adds_up(failure.report().frames());
                    assert_eq!(failure.report().frames().failed, 1);
                    Error::from(failure)
                },
            )
        };
        let clean = Script::new(|_| OK);
        run(clean).unwrap();
        assert!(clean.state().inventory.is_empty());
        let log = clean.take_log();
        let last_frame_ends = log.iter().rposition(|step| step == "kernel(tensor)").unwrap()
            + if submit == Submit::Streams { 3 } else { 0 };

        for (index, call) in log.iter().enumerate().filter(|(_, step)| step.starts_with("cu")) {
            let script = Script::new(move |step| if step.index == index { UNKNOWN } else { OK });
            let ending = run(script);
            let name = call.split('(').next().unwrap();
            let state = script.state();
            assert_eq!(state.bad_frees, 0, "after {call}");
            match ending {
                Err(error) => {
                    assert_eq!(error.kind(), ErrorKind::Cuda);
                    assert_says(
                        error,
                        &[name, "returned CUDA_ERROR_UNKNOWN (999)", "--backend cpu"],
                    );
                    assert!(state.inventory.is_empty(), "after {call}: {:?}", state.inventory);
                }
                // Work that cannot be shown to have ended keeps its memory.
                Ok(_) if name == "cuStreamSynchronize" => {
                    assert!(index > last_frame_ends && state.log.len() == index + 1);
                }
                // A failed release spoils no result, and loses only what it was to free.
                Ok(_) => {
                    let is_release = |step: &String| {
                        ["Free", "Destroy", "Unload", "Release"]
                            .iter()
                            .any(|verb| step.contains(verb))
                    };
                    assert!(log[index..].iter().take(2).any(is_release), "{call} failed unnoticed");
                    assert_eq!(state.inventory.len(), 1, "after {call}");
                }
            }
        }
    }
}

#[test]
fn a_sticky_error_names_the_kernel_and_frees_nothing() {
    for (submit, logger) in WAYS.into_iter().zip(["cuStreamSynchronize(tensor)", "cuStreamQuery"]) {
        let script = Script::new(|step| {
            if (step.text, step.repeat) == ("kernel(corners)", 12) { ILLEGAL_ADDRESS } else { OK }
        });
        let failure = run_scripted(small(20).submit(submit), script).unwrap_err();
        assert_says(
            &failure,
            &["while corners was running", logger, "ILLEGAL_ADDRESS", "restart the process"],
        );
        assert_eq!((failure.report().frames().on_time, failure.report().frames().failed), (12, 1));
        assert!(!script.take_log().iter().any(|call| call.contains("Free")));
    }
}

#[test]
fn a_driver_with_only_the_symbols_of_cuda_10_2_runs_graphs() {
    const LATER: [&str; 3] =
        ["cuGraphInstantiate_v2", "cuDevicePrimaryCtxSetFlags_v2", "cuDevicePrimaryCtxRelease_v2"];
    let script = Script::new(|_| OK);
    let ready =
        small(5).prepare_with(script.driver_with(|symbol| !LATER.contains(&symbol))).unwrap();
    let report = json(&ready.run(|_| {}).unwrap());
    assert_eq!((&report["submit"], &report["frames"]["on_time"]), (&"graph".into(), &5.into()));
    assert!(script.state().inventory.is_empty());
}

#[test]
fn a_missing_symbol_loses_graphs_or_is_an_error_but_never_means_the_cpu() {
    let without = |missing: &'static str, submit| {
        small(1)
            .submit(submit)
            .prepare_with(Script::new(|_| OK).driver_with(move |symbol| symbol != missing))
    };
    assert_says(
        without("cuGraphLaunch", Submit::Auto).unwrap().plan(),
        &["streams (this driver lacks cuGraphLaunch"],
    );
    assert_says(
        without("cuGraphLaunch", Submit::Graph).unwrap_err(),
        &["cuGraphLaunch", "--submit streams"],
    );
    assert_says(
        without("cuLaunchKernel", Submit::Auto).unwrap_err(),
        &["lacks cuLaunchKernel", "10.2"],
    );
}

#[test]
fn a_gpu_that_hides_its_results_until_a_synchronize_gets_one() {
    let script = Script::hiding_results();
    let report = run_scripted(small(5), script).unwrap();
    assert_says(&report, &["graph (", "with a synchronize", "5 on time"]);
    assert_eq!(script.take_log().iter().filter(|call| *call == GRAPH.0).count(), 5);
}

#[test]
fn a_frame_that_outlives_the_run_frees_the_rest_when_it_goes() {
    let script = Script::new(|_| OK);
    let mut live = small(1).prepare_with(script.driver()).unwrap().start();
    let Next::Frame(frame) = live.wait(HOUR).unwrap() else { panic!("no frame") };
    live.stop().unwrap();
    assert!(frame.copy_rgb().is_ok() && !script.state().inventory.is_empty());
    drop(frame);
    assert!(script.state().inventory.is_empty());
}

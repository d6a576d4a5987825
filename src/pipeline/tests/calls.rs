//! The CUDA calls that a run makes, and what happens when one is slow, fails or is missing.

use super::support::script::{GRAPH_LAUNCH, assert_all_freed, count_steps};
use super::*;
use crate::Error;
use crate::testing::cuda::{ILLEGAL_ADDRESS, UNKNOWN};
use crate::testing::logger::{capture_log, logged_with};

/// A frame's calls under `--submit streams`, each with the span that it is timed as.
const STREAMS_CALLS: [(&str, &str); 11] = [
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

/// How many of [`STREAMS_CALLS`], at its end, are synchronizes.
const SYNCHRONIZES: usize = 3;

/// The calls of a run of three frames.
struct Calls {
    set_up: Vec<String>,
    frames: Vec<String>,
}

fn calls_of(pipeline: Pipeline) -> Calls {
    let script = Script::new(|_| OK);
    let take_calls = || script.take_log().into_iter().filter(|step| is_call(step)).collect();
    let ready = pipeline.frames(3).prepare_with(script.driver()).unwrap();
    let set_up = take_calls();
    // The run is not stopped before its calls are taken, as the shutdown would add its own.
    let mut live = ready.start();
    wait_for_end(&mut live);
    Calls { set_up, frames: take_calls() }
}

/// Returns whether a step of the log is a call of the driver, as opposed to the run of a kernel.
fn is_call(step: &str) -> bool {
    step.starts_with("cu")
}

#[test]
fn streams_make_these_calls_for_a_frame_and_no_others() {
    let calls = calls_of(small(3).submit(Submit::Streams));
    assert_eq!(calls.frames, STREAMS_CALLS.map(|(call, _)| call).repeat(3));
}

#[test]
fn a_graph_is_captured_from_the_same_calls_and_then_takes_one_a_frame() {
    let calls = calls_of(small(3));
    assert_eq!(calls.frames, [GRAPH_LAUNCH; 3]);

    let captured = calls.set_up.split(|call| call.contains("Capture(stream 0)")).nth(1).unwrap();
    let (launches, joins) = captured.split_at(STREAMS_CALLS.len() - SYNCHRONIZES);
    assert_eq!(launches, &STREAMS_CALLS.map(|(call, _)| call)[..launches.len()]);
    let join = |branch| {
        [
            format!("cuEventRecord(event {branch}, stream {branch})"),
            format!("cuStreamWaitEvent(stream 0, event {branch})"),
        ]
    };
    assert_eq!(joins, [1, 2, 3].map(join).concat());
}

#[test]
fn a_branch_that_is_off_makes_no_call() {
    let calls = calls_of(small(3).submit(Submit::Streams).branches([Branch::Stats]));
    assert_eq!(calls.frames.len(), 3 * 5);
    assert_eq!(calls.frames[3], "cuLaunchKernel(stats, stream 1)");
}

/// Delays `call` in frame 17, and checks that the report and the log both blame `span`.
fn assert_delay_is_blamed(submit: Submit, call: &'static str, span: &str) {
    let script = Script::new(move |step| {
        if step.text == call && step.repeat == 17 {
            stall_past_deadline();
        }
        OK
    });
    let report = run_scripted(small(20).submit(submit), script).unwrap();
    assert_eq!(report.frames(), Fates { total: 20, on_time: 19, late: 1, ..Fates::default() });

    let miss = only_miss(&report);
    assert_eq!(miss["frame"], 17);
    assert_eq!(miss["span"], span);
    assert!(miss["took_us"].as_f64().unwrap() >= 7200e6);
    assert!(miss["usual_us"].as_f64().unwrap() < 3600e6);

    let warnings = logged_with("frame 17 late: ");
    let warning = warnings.iter().find(|warning| warning.contains(&format!("\n{span} took 72")));
    assert_says(warning.unwrap(), &["deadline of 3600.00 s", ", usually "]);
}

#[test]
fn a_delay_in_any_one_call_is_blamed_on_that_call() {
    capture_log();
    for (call, span) in STREAMS_CALLS {
        assert_delay_is_blamed(Submit::Streams, call, span);
    }
    assert_delay_is_blamed(Submit::Graph, GRAPH_LAUNCH, "cuGraphLaunch");
}

/// Sets up, runs two frames and shuts down. If a frame fails, it checks the counts against the
/// frames whose submission the driver saw.
fn run_two_frames(submit: Submit, script: &'static Script) -> Result<Report, Error> {
    let ready = small(2).max_loans(1).submit(submit).prepare_with(script.driver())?;
    let set_up_steps = script.state().log.len();
    let outcome = ready.run(|_| {});
    if let Err(failure) = &outcome {
        let first_call = if submit == Submit::Graph { GRAPH_LAUNCH } else { STREAMS_CALLS[0].0 };
        let frames_begun = count_steps(&script.state().log[set_up_steps..], first_call);
        assert_adds_up(failure.report().frames(), frames_begun as u64);
        assert_eq!(failure.report().frames().failed, 1);
    }
    Ok(outcome?)
}

fn is_release(step: &str) -> bool {
    ["Free", "Destroy", "Unload", "Release"].iter().any(|verb| step.contains(verb))
}

#[test]
fn each_call_failing_in_turn_is_named_and_leaks_nothing() {
    for (submit, synchronizes) in [(Submit::Streams, SYNCHRONIZES), (Submit::Graph, 0)] {
        let faultless = Script::new(|_| OK);
        run_two_frames(submit, faultless).unwrap();
        assert_all_freed(faultless);
        let log = faultless.take_log();
        let last_kernel = log.iter().rposition(|step| step == "kernel(tensor)").unwrap();
        let end_of_last_frame = last_kernel + synchronizes;

        for (index, call) in log.iter().enumerate().filter(|(_, step)| is_call(step)) {
            let script = Script::new(move |step| if step.index == index { UNKNOWN } else { OK });
            let outcome = run_two_frames(submit, script);
            let name = call.split('(').next().unwrap();
            let state = script.state();
            assert_eq!(state.bad_frees, 0, "after {call}");
            match outcome {
                Err(error) => {
                    assert_eq!(error.kind(), ErrorKind::Cuda);
                    let parts = [name, "returned CUDA_ERROR_UNKNOWN (999)", "--backend cpu"];
                    assert_says(error, &parts);
                    assert!(state.inventory.is_empty(), "after {call}: {:?}", state.inventory);
                }
                // The shutdown cannot show that the GPU's work has ended, so it frees nothing.
                Ok(_) if name == "cuStreamSynchronize" => {
                    assert!(index > end_of_last_frame);
                    assert_eq!(state.log.len(), index + 1);
                }
                // A release that fails spoils no result, and leaks only what it was to free.
                Ok(_) => {
                    let is_part_of_release = log[index..].iter().take(2).any(|it| is_release(it));
                    assert!(is_part_of_release, "{call} failed unnoticed");
                    assert_eq!(state.inventory.len(), 1, "after {call}");
                }
            }
        }
    }
}

#[test]
fn a_sticky_error_names_the_kernel_and_frees_nothing() {
    for (submit, reporting_call) in
        [(Submit::Streams, "cuStreamSynchronize(tensor)"), (Submit::Graph, "cuStreamQuery")]
    {
        let script = Script::new(|step| {
            if (step.text, step.repeat) == ("kernel(corners)", 12) { ILLEGAL_ADDRESS } else { OK }
        });
        let failure = run_scripted(small(20).submit(submit), script).unwrap_err();
        assert_says(
            &failure,
            &[
                "while corners was running",
                reporting_call,
                "ILLEGAL_ADDRESS",
                "restart the process",
            ],
        );
        assert_eq!(failure.report().frames().on_time, 12);
        assert_eq!(failure.report().frames().failed, 1);
        assert!(!script.take_log().iter().any(|call| call.contains("Free")));
    }
}

#[test]
fn a_driver_with_only_the_symbols_of_cuda_10_2_runs_graphs() {
    const LATER_SYMBOLS: [&str; 3] =
        ["cuGraphInstantiate_v2", "cuDevicePrimaryCtxSetFlags_v2", "cuDevicePrimaryCtxRelease_v2"];
    let script = Script::new(|_| OK);
    let driver = script.driver_with(|symbol| !LATER_SYMBOLS.contains(&symbol));
    let report = json(&small(5).prepare_with(driver).unwrap().run(|_| {}).unwrap());
    assert_eq!(report["submit"], "graph");
    assert_eq!(report["frames"]["on_time"], 5);
    assert_all_freed(script);
}

#[test]
fn a_missing_symbol_loses_graphs_or_is_an_error_but_never_means_the_cpu() {
    let prepare_without = |missing: &'static str, submit| {
        let driver = Script::new(|_| OK).driver_with(move |symbol| symbol != missing);
        small(1).submit(submit).prepare_with(driver)
    };
    assert_says(
        prepare_without("cuGraphLaunch", Submit::Auto).unwrap().plan(),
        &["streams (this driver lacks cuGraphLaunch"],
    );
    assert_says(
        prepare_without("cuGraphLaunch", Submit::Graph).unwrap_err(),
        &["cuGraphLaunch", "--submit streams"],
    );
    assert_says(
        prepare_without("cuLaunchKernel", Submit::Auto).unwrap_err(),
        &["lacks cuLaunchKernel", "10.2"],
    );
}

#[test]
fn a_gpu_that_hides_its_results_until_a_synchronize_gets_one() {
    let script = Script::hiding_results();
    let report = run_scripted(small(5), script).unwrap();
    assert_says(&report, &["graph (", "with a synchronize", "5 on time"]);
    assert_eq!(count_steps(&script.take_log(), GRAPH_LAUNCH), 5);
}

#[test]
fn a_frame_that_outlives_the_run_frees_the_rest_when_it_is_dropped() {
    let script = Script::new(|_| OK);
    let mut live = small(1).prepare_with(script.driver()).unwrap().start();
    let frame = next_frame(&mut live);
    live.stop().unwrap();

    assert!(frame.copy_rgb().is_ok());
    assert!(!script.state().inventory.is_empty());
    drop(frame);
    assert_all_freed(script);
}

//! Custom branches, against the scripted driver.
#![allow(unsafe_code)]

use std::sync::atomic::Ordering::SeqCst;

use crossbeam_channel::RecvTimeoutError;

use super::support::script::{DeferredScript, assert_all_freed};
use super::*;
use crate::testing::cuda::{Gpu, UNSUPPORTED_PTX_VERSION};
use crate::{Enqueue, Kernel};

/// The step in which a custom kernel runs. The script names it by its entry point's first word.
const CUSTOM_KERNEL_STEP: &str = "kernel(steadyframe)";

const CENTROID_SOURCE: &str = include_str!("../../../examples/centroid.cu");

/// Returns a kernel whose result has 12 bytes.
fn kernel(name: &str) -> Kernel {
    // SAFETY: the scripted driver runs no code.
    unsafe { Kernel::from_ptx(name, ".global .align 8 .u64 steadyframe_result_bytes = 12;") }
}

/// Runs five frames with only the kernel `spot`. In its place, the script calls `kernel_body` with
/// the frame's number.
fn run_kernel(
    submit: Submit,
    kernel_body: impl Fn(&Script, usize) + Send + Sync + 'static,
    consume: impl FnMut(&Frame),
) -> Result<Report, Failure> {
    let deferred = DeferredScript::new(move |script, step| {
        if step.text == CUSTOM_KERNEL_STEP {
            kernel_body(script, step.repeat);
        }
        OK
    });
    let script = deferred.script;
    let pipeline = small(5).branches([]).kernel(kernel("spot")).submit(submit).keep(..);
    let ready = pipeline.prepare_with(script.driver()).unwrap();
    script.await_graph();
    script.take_log();
    deferred.activate();
    ready.run(consume)
}

/// Writes a word of the custom kernel's result, in the slot of the current job.
fn write_result_word(script: &Script, index: usize, word: u32) {
    // With no built-in branch, only the stages' signals and a guard come before the result.
    const SIGNAL_BYTES: usize = 512;
    const GUARD_BYTES: usize = 256;
    let address = script.results().unwrap() + SIGNAL_BYTES + GUARD_BYTES + 4 * index;
    // SAFETY: the tests' indexes lie in the result or in the guard after it.
    unsafe { *std::ptr::with_exposed_provenance_mut(address) = word };
}

#[test]
fn a_kernel_has_its_name_and_its_typed_result_in_every_submit_mode() {
    for submit in SUBMIT_MODES {
        let mut results = Vec::new();
        let write_number = |script: &Script, frame| write_result_word(script, 2, frame as u32);
        let report = run_kernel(submit, write_number, |frame| {
            results.push(frame.result::<[u32; 3]>("spot").unwrap()[2]);
            assert_says(frame.result::<u64>("spot").unwrap_err(), &["has 12 bytes", "u64 has 8"]);
            assert_says(frame.result::<u8>("spit").unwrap_err(), &["[\"spot\"]"]);
        });
        assert_eq!(results, [0, 1, 2, 3, 4]);

        let report = json(&report.unwrap());
        assert_eq!(report["kernels"][1]["name"], "spot");
        assert_eq!(report["work"]["branches"][0], "spot");
    }
}

#[test]
fn a_write_just_past_the_result_fails_that_frame() {
    // The result has three words, so frame 3 is the first to write past it.
    let write_ever_further = |script: &Script, frame| write_result_word(script, frame, 1);
    let failure = run_kernel(Submit::Auto, write_ever_further, |_| {}).unwrap_err();
    assert_says(&failure, &["spot wrote outside its result, which has 12 bytes"]);
    assert_eq!(failure.report().frames().on_time, 3);
    assert_eq!(failure.report().frames().failed, 1);
}

#[test]
fn parameters_are_set_and_the_warm_up_leaves_no_trace_in_the_state() {
    const PARAMETERS: usize = 0;
    const STATE: usize = 1;
    // The kernel counts its runs in its state, those of the warm-up too.
    let deferred = DeferredScript::new(|script, step| {
        if step.text == CUSTOM_KERNEL_STEP {
            script.state().variables[STATE].fetch_add(1, SeqCst);
        }
        OK
    });
    deferred.activate();
    let script = deferred.script;
    script.state().variables[STATE].store(100, SeqCst);

    run_scripted(small(5).kernel(kernel("spot").parameters(7_u32)), script).unwrap();
    assert_eq!(script.state().variables[PARAMETERS].load(SeqCst), 7);
    assert_eq!(script.state().variables[STATE].load(SeqCst), 105);
    assert_all_freed(script);
}

#[test]
fn a_mistake_in_a_branch_is_named_before_any_frame() {
    // SAFETY: the set-up fails, so the kernel never runs.
    let absent_file = unsafe { Kernel::from_file("absent.cu") };
    // SAFETY: the set-up fails, so the kernel never runs.
    let not_a_branch = unsafe { Kernel::from_ptx("a", "hello") };
    // SAFETY: the branch enqueues nothing.
    let with_cuda_branch = unsafe { small(1).cuda_branch("a", 1, |_| Ok(())) };
    let with_five_kernels =
        ["a", "b", "c", "d", "e"].map(kernel).into_iter().fold(small(1), Pipeline::kernel);

    for (pipeline, expected) in [
        (small(1).kernel(absent_file), "cannot read the kernel"),
        (small(1).kernel(not_a_branch), "STEADYFRAME_BRANCH"),
        (
            small(1).kernel(kernel("a").parameters(1_u64)),
            "given 8 bytes of parameters, but its Parameters has 4",
        ),
        (small(1).kernel(kernel("a").define("B", 1)), "has no macros"),
        (small(1).kernel(kernel("../a")), "cannot name a branch"),
        (small(1).branches([Branch::Stats]).kernel(kernel("tensor")), "already"),
        (small(1).kernel(kernel("a")).kernel(kernel("a")), "already"),
        (with_five_kernels, "up to 7 branches"),
        (small(1).branches([]), "no branch is on"),
        (small(1).early("a"), "cannot come early"),
        (small_on_cpu(1).kernel(kernel("a")), "needs a GPU"),
        (with_cuda_branch.submit(Submit::Graph), "needs --submit streams"),
    ] {
        assert_says(prepare_scripted(pipeline).unwrap_err(), &[expected]);
    }
}

#[test]
fn cuda_code_runs_between_two_kernels_of_ours_behind_the_tensor_and_takes_its_blame() {
    let script = Script::new(|_| OK);
    let enqueue = move |context: &Enqueue| {
        script.state().log.push("the user's code".into());
        if context.number == Some(20) {
            stall_past_deadline();
        }
        Ok(())
    };
    // SAFETY: the branch enqueues nothing.
    let pipeline = unsafe { small(22).cuda_branch("network", 8, enqueue) };
    let report = run_scripted(pipeline, script).unwrap();
    assert_eq!(only_miss(&report)["span"], "enqueue(network)");
    assert_eq!(json(&report)["submit"], "streams");

    let steps = [
        "kernel(tensor)",
        "cuEventRecord(event 1, stream 1)",
        "cuStreamWaitEvent(stream 4, event 1)",
        "cuLaunchKernel(before, stream 4)",
        "kernel(before)",
        "the user's code",
        "cuLaunchKernel(after, stream 4)",
    ];
    assert_says(script.take_log().join(" "), &[&steps.join(" ")]);
}

#[test]
fn cuda_code_that_fails_or_panics_ends_the_run_in_its_own_name() {
    for (panics, reason) in [(false, "no engine"), (true, "it panicked")] {
        let enqueue = move |context: &Enqueue| match context.number {
            Some(2) if panics => panic!("on purpose"),
            Some(2) => Err("no engine".into()),
            _ => Ok(()),
        };
        // SAFETY: the branch enqueues nothing.
        let pipeline = unsafe { small(5).cuda_branch("network", 0, enqueue) };
        let failure = run_scripted(pipeline, Script::new(|_| OK)).unwrap_err();
        assert_says(&failure, &["the branch network could not enqueue", reason]);
        assert_eq!(failure.report().frames().failed, 1);
    }
}

#[test]
#[ignore = "needs NVRTC: `make test-own`"]
fn nvrtc_compiles_the_example_and_says_what_is_wrong_with_a_broken_one() {
    let prepare = |source: &str| {
        // SAFETY: the scripted driver runs no code.
        let kernel = unsafe { Kernel::from_cuda("centroid", source) };
        let pipeline = small(1).kernel(kernel.define("THRESHOLD", 9)).keep(..);
        pipeline.prepare_with(Script::on(Gpu::THOR).driver())
    };
    // An editor on Windows adds a byte order mark and carriage returns.
    let source = format!("\u{feff}{}", CENTROID_SOURCE.replace('\n', "\r\n"));
    let (result_sizes, _) = run_collecting(prepare(&source).unwrap(), |frame| {
        Vec::from_iter(frame.own_results().map(|(_, bytes)| bytes.len()))
    });
    assert_eq!(result_sizes, [[16]]);

    let broken = source.replace("frame.pitch", "frame.stride");
    assert_says(prepare(&broken).unwrap_err(), &["does not compile", "centroid(", "stride"]);
}

#[test]
fn ptx_that_is_newer_than_the_driver_is_refused_with_the_remedy() {
    let jetpack_5 = Gpu { driver_version: 11040, ..Gpu::XAVIER_NX };
    let prepare = |version: &str| {
        let ptx = format!(".version {version}\n.global .u64 steadyframe_result_bytes = 4;");
        // SAFETY: the scripted driver runs no code.
        let kernel = unsafe { Kernel::from_ptx("spot", ptx) };
        small(1).kernel(kernel).prepare_with(Script::on(jetpack_5).driver())
    };
    assert!(prepare("7.4").is_ok());
    assert_says(prepare("7.8").unwrap_err(), &["(222)", "no newer than the driver"]);
}

#[test]
#[ignore = "needs NVRTC: `make test-own`"]
fn an_nvrtc_that_is_newer_than_the_driver_is_named_when_its_ptx_is_refused() {
    // The four modules of the built-in stages are loaded first.
    let script = Script::new(|step| match (step.text, step.repeat) {
        ("cuModuleLoadDataEx()", 4) => UNSUPPORTED_PTX_VERSION,
        _ => OK,
    });
    script.state().gpu = Gpu { driver_version: 10010, ..Gpu::THOR };
    // SAFETY: the scripted driver runs no code.
    let kernel = unsafe { Kernel::from_cuda("spot", CENTROID_SOURCE) };
    let error = small(1).kernel(kernel).prepare_with(script.driver()).unwrap_err();
    assert_says(error, &["is newer than the driver", "cuda-nvrtc-10-1"]);
}

#[test]
fn no_cuda_code_is_called_once_the_run_has_been_given_up() {
    // Both branches leave the warm-up alone, whose frames have no number.
    let (unblock, unblocked) = crossbeam_channel::bounded::<()>(0);
    let stuck = move |context: &Enqueue| {
        if context.number.is_some() {
            _ = unblocked.recv();
        }
        Ok(())
    };
    let (report_call, calls) = crossbeam_channel::unbounded();
    let next = move |context: &Enqueue| {
        if let Some(number) = context.number {
            report_call.send(number)?;
        }
        Ok(())
    };
    // SAFETY: the branches enqueue nothing.
    let pipeline = unsafe { small(1).cuda_branch("stuck", 0, stuck).cuda_branch("next", 0, next) };
    let outcome = run_scripted(pipeline.hang_limit(Duration::from_secs(2)), Script::new(|_| OK));
    assert_says(outcome.unwrap_err(), &["stuck in enqueue(stuck)"]);

    drop(unblock);
    // The frame thread holds the only sender, and drops it when it ends.
    assert_eq!(calls.recv_timeout(WAIT_LIMIT), Err(RecvTimeoutError::Disconnected));
}

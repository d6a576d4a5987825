//! Users' own branches, against the scripted driver.
#![allow(unsafe_code)]

use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, OnceLock};

use super::*;
use crate::base::time;
use crate::testing::cuda::{Gpu, OK, UNSUPPORTED_PTX_VERSION};
use crate::{Branch, Kernel};

/// The script calls a kernel by the first word of its entry point.
const RUNS: &str = "kernel(steadyframe)";

fn kernel(name: &str) -> Kernel {
    // SAFETY: the scripted driver runs no code.
    unsafe { Kernel::from_ptx(name, ".global .align 8 .u64 steadyframe_result_bytes = 12;") }
}

/// A script that calls `act` while the user's kernel runs, in the run's frames.
fn run_acting(
    pipeline: Pipeline,
    act: impl Fn(&Script, usize) + Send + Sync + 'static,
    each: impl FnMut(&crate::Frame),
) -> Result<Report, Failure> {
    let own = Arc::new(OnceLock::<&'static Script>::new());
    let theirs = own.clone();
    let script = Script::new(move |step| {
        theirs.get().filter(|_| step.text == RUNS).inspect(|script| act(script, step.repeat));
        OK
    });
    let ready = pipeline.keep(..).prepare_with(script.driver()).unwrap();
    script.await_graph();
    script.take_log();
    own.get_or_init(|| script);
    ready.run(each)
}

/// With no built-in branch, the result follows the signals and a guard.
fn write_word(script: &Script, index: usize, word: u32) {
    // SAFETY: the tests' indexes lie in the result or its guards.
    unsafe {
        *std::ptr::with_exposed_provenance_mut(script.results().unwrap() + 512 + 256 + 4 * index) =
            word
    };
}

#[test]
fn a_kernel_has_its_name_and_its_typed_result_under_every_way() {
    for submit in [Submit::Streams, Submit::Graph, Submit::Armed] {
        let pipeline = small(5).branches([]).kernel(kernel("spot")).submit(submit);
        let mut results = Vec::new();
        let report = run_acting(
            pipeline,
            |script, frame| write_word(script, 2, frame as u32),
            |frame| {
                results.push(frame.result::<[u32; 3]>("spot").unwrap()[2]);
                assert_says(
                    frame.result::<u64>("spot").unwrap_err(),
                    &["has 12 bytes", "u64 has 8"],
                );
                assert_says(frame.result::<u8>("spit").unwrap_err(), &["[\"spot\"]"]);
            },
        );
        assert_eq!(results, [0, 1, 2, 3, 4]);
        let report = json(&report.unwrap());
        assert_eq!(
            (&report["kernels"][1]["name"], &report["work"]["branches"][0]),
            (&"spot".into(), &"spot".into())
        );
    }
}

#[test]
fn a_write_just_past_the_result_fails_that_frame() {
    let pipeline = small(5).branches([]).kernel(kernel("spot"));
    let failure =
        run_acting(pipeline, |script, frame| write_word(script, frame, 1), |_| {}).unwrap_err();
    assert_says(&failure, &["spot wrote outside its result, which has 12 bytes"]);
    assert_eq!((failure.report().frames().on_time, failure.report().frames().failed), (3, 1));
}

#[test]
fn parameters_are_set_and_the_warm_up_leaves_no_trace_in_the_state() {
    let own = Arc::new(OnceLock::<&'static Script>::new());
    let theirs = own.clone();
    let script = *own.get_or_init(|| {
        Script::new(move |step| {
            theirs.get().unwrap().state().variables[1]
                .fetch_add((step.text == RUNS).into(), SeqCst);
            OK
        })
    });
    script.state().variables[1].store(100, SeqCst);
    run_scripted(small(5).kernel(kernel("spot").parameters(7_u32)), script).unwrap();
    assert_eq!(script.state().variables.each_ref().map(|word| word.load(SeqCst)), [7, 105]);
    assert!(script.state().inventory.is_empty() && script.state().bad_frees == 0);
}

#[test]
fn a_mistake_in_a_branch_is_named_before_any_frame() {
    // SAFETY: none of them gets to run.
    let (file, text, cuda) = unsafe {
        (
            Kernel::from_file("absent.cu"),
            Kernel::from_ptx("a", "hello"),
            small(1).cuda_branch("a", 1, |_| Ok(())),
        )
    };
    for (pipeline, words) in [
        (small(1).kernel(file), "cannot read the kernel"),
        (small(1).kernel(text), "STEADYFRAME_BRANCH"),
        (
            small(1).kernel(kernel("a").parameters(1_u64)),
            "given 8 bytes of parameters, but its Parameters has 4",
        ),
        (small(1).kernel(kernel("a").define("B", 1)), "has no macros"),
        (small(1).kernel(kernel("../a")), "cannot name a branch"),
        (small(1).branches([Branch::Stats]).kernel(kernel("tensor")), "already"),
        (small(1).kernel(kernel("a")).kernel(kernel("a")), "already"),
        (
            ["a", "b", "c", "d", "e"].map(kernel).into_iter().fold(small(1), Pipeline::kernel),
            "up to 7 branches",
        ),
        (small(1).branches([]), "no branch is on"),
        (small(1).early("a"), "cannot come early"),
        (on_cpu(1).kernel(kernel("a")), "needs a GPU"),
        (cuda.submit(Submit::Graph), "needs --submit streams"),
    ] {
        assert_says(pipeline.prepare_with(Script::new(|_| OK).driver()).unwrap_err(), &[words]);
    }
}

#[test]
fn cuda_code_runs_between_two_kernels_of_ours_behind_the_tensor_and_takes_its_blame() {
    let script = Script::new(|_| OK);
    let enqueue = move |given: &crate::Enqueue| {
        script.state().log.push("theirs".into());
        time::skip_ahead(if given.number == Some(20) { time::nanos(2 * HOUR) } else { 0 });
        Ok(())
    };
    // SAFETY: it enqueues nothing.
    let report =
        run_scripted(unsafe { small(22).cuda_branch("network", 8, enqueue) }, script).unwrap();
    assert_eq!(
        (&the_miss(&report)["span"], &json(&report)["submit"]),
        (&"enqueue(network)".into(), &"streams".into())
    );
    let steps = "kernel(tensor) cuEventRecord(event 1, stream 1) cuStreamWaitEvent(stream 4, event 1) cuLaunchKernel(before, stream 4) kernel(before) theirs cuLaunchKernel(after, stream 4)";
    assert_says(script.take_log().join(" "), &[steps]);
}

#[test]
fn cuda_code_that_fails_or_panics_ends_the_run_in_its_own_name() {
    for (panics, words) in [(false, "no engine"), (true, "it panicked")] {
        let enqueue = move |given: &crate::Enqueue| match given.number {
            Some(2) if panics => panic!("on purpose"),
            Some(2) => Err("no engine".into()),
            _ => Ok(()),
        };
        // SAFETY: it enqueues nothing.
        let failure = run_scripted(
            unsafe { small(5).cuda_branch("network", 0, enqueue) },
            Script::new(|_| OK),
        )
        .unwrap_err();
        assert_says(&failure, &["the branch network could not enqueue", words]);
        assert_eq!(failure.report().frames().failed, 1);
    }
}

#[test]
#[ignore = "needs NVRTC: `make test-own`"]
fn nvrtc_compiles_the_example_and_says_what_is_wrong_with_a_broken_one() {
    let source =
        format!("\u{feff}{}", include_str!("../../../examples/centroid.cu").replace('\n', "\r\n"));
    let of = |source: &str| {
        // SAFETY: the scripted driver runs no code.
        let kernel = unsafe { Kernel::from_cuda("centroid", source) };
        small(1)
            .kernel(kernel.define("THRESHOLD", 9))
            .keep(..)
            .prepare_with(Script::on(Gpu::THOR).driver())
    };
    let mut sizes = Vec::new();
    of(&source)
        .unwrap()
        .run(|frame| sizes.extend(frame.own_results().map(|(_, bytes)| bytes.len())))
        .unwrap();
    assert_eq!(sizes, [16]);
    assert_says(
        of(&source.replace("frame.pitch", "frame.stride")).unwrap_err(),
        &["does not compile", "centroid(", "stride"],
    );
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
    // The built-in stages' four modules are loaded first.
    let script = Script::new(|step| match (step.text, step.repeat) {
        ("cuModuleLoadDataEx()", 4) => UNSUPPORTED_PTX_VERSION,
        _ => OK,
    });
    script.state().gpu = Gpu { driver_version: 10010, ..Gpu::THOR };
    // SAFETY: the scripted driver runs no code.
    let kernel =
        unsafe { Kernel::from_cuda("spot", include_str!("../../../examples/centroid.cu")) };
    let refusal = small(1).kernel(kernel).prepare_with(script.driver()).unwrap_err();
    assert_says(refusal, &["is newer than the driver", "cuda-nvrtc-10-1"]);
}

#[test]
fn no_cuda_code_is_called_once_the_run_has_been_given_up() {
    let (go_on, told) = crossbeam_channel::bounded::<()>(0);
    let (called, calls) = crossbeam_channel::unbounded();
    let stuck = move |given: &crate::Enqueue| {
        given.number.inspect(|_| _ = told.recv());
        Ok(())
    };
    let next =
        move |given: &crate::Enqueue| Ok(given.number.map_or(Ok(()), |it| called.send(it))?);
    // SAFETY: they enqueue nothing.
    let pipeline = unsafe { small(1).cuda_branch("stuck", 0, stuck).cuda_branch("next", 0, next) };
    let failure = run_scripted(pipeline.hang_limit(Duration::from_secs(2)), Script::new(|_| OK));
    assert_says(failure.unwrap_err(), &["stuck in enqueue(stuck)"]);
    drop(go_on);
    // The frame thread has the last sender, until it ends.
    assert!(calls.recv().is_err());
}

//! The same, with a real driver and real kernels.

use std::sync::Arc;

use super::consumer::contents;
use super::*;
use crate::backend::cuda::real_gpu;
use crate::pipeline::Hooks;
use crate::tools::selftest::faulty::{Fault, FaultSwitch};
use crate::{ErrorKind, Next, TensorMemory, Wait};

/// A fault or a hang spoils CUDA for the whole process, so the test runs itself in another, once
/// for each way to submit.
pub(super) fn in_own_processes(test: impl Fn(Submit)) {
    const VARIABLE: &str = "STEADYFRAME_TEST_SUBMIT";
    if let Ok(submit) = std::env::var(VARIABLE) {
        return test(submit.parse().unwrap());
    }
    for submit in [Submit::Streams, Submit::Graph, Submit::Armed] {
        let mut command = std::process::Command::new(std::env::current_exe().unwrap());
        command.args(["--ignored", "--exact", std::thread::current().name().unwrap()]);
        let output = command.env(VARIABLE, submit.name()).output().unwrap();
        assert_says(String::from_utf8_lossy(&output.stdout), &["1 passed"]);
    }
}

fn run_with(fault: Fault, pipeline: Pipeline) -> Failure {
    let switch = Arc::new(FaultSwitch::new(&real_gpu()).unwrap());
    let installer = switch.clone();
    let driver = Hooks {
        edit_launches: Box::new(move |launches| installer.install(launches)),
        ..Hooks::default()
    };
    let mut live = pipeline.prepare_with(driver).unwrap().start();
    assert!(matches!(live.wait(HOUR), Ok(Next::Frame(_))));
    switch.set(fault);
    while !matches!(live.wait(HOUR), Ok(Next::End)) {}
    let failure = live.stop().unwrap_err();
    assert_adds_up(failure.report().frames());
    assert_eq!(failure.report().frames().failed, 1);
    // A kernel may still be reading it.
    std::mem::forget(switch);
    failure
}

#[test]
#[ignore = "needs a GPU"]
fn a_kernel_that_faults_is_named() {
    in_own_processes(|submit| {
        let failure = run_with(Fault::Trap, small(u64::MAX).submit(submit));
        assert_says(failure, &["the GPU faulted while tensor", "running", "restart the process"]);
    });
}

#[test]
#[ignore = "needs a GPU"]
fn a_kernel_that_outlasts_the_limit_is_named() {
    in_own_processes(|submit| {
        let pipeline = small(u64::MAX).submit(submit).hang_limit(Duration::from_secs(1));
        let failure = run_with(Fault::Delay(Duration::from_secs(4)), pipeline);
        assert_eq!(failure.error().kind(), ErrorKind::Hang);
        assert_says(failure, &["while tensor was running"]);
    });
}

#[test]
#[ignore = "needs a GPU"]
fn the_consumer_gets_the_cpus_results_however_they_are_made() {
    let results = |pipeline: Pipeline| {
        let mut results = Vec::new();
        pipeline.keep(..).prepare().unwrap().run(|frame| results.push(contents(frame))).unwrap();
        results
    };
    let expected = results(on_cpu(200));
    assert_eq!(expected.len(), 200);
    for submit in [Submit::Streams, Submit::Graph, Submit::Armed] {
        for (&wait, &memory) in Wait::ALL.iter().zip(TensorMemory::ALL.iter().cycle()) {
            let pipeline =
                small(200).backend(Backend::Cuda).tensor(TensorSpec::new(16, 16).memory(memory));
            assert!(
                results(pipeline.submit(submit).wait(wait)) == expected,
                "{submit}, {wait}, {memory}"
            );
        }
    }
}

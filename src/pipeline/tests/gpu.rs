//! Whole runs with a real driver and the real kernels.

use std::sync::Arc;

use super::support::gpu::in_separate_processes;
use super::*;
use crate::backend::cuda::real_gpu;
use crate::tools::selftest::faulty::{Fault, FaultSwitch};
use crate::{TensorMemory, Wait};

/// Injects `fault` into the tensor kernel after the first frame, and returns how the run failed.
fn run_with_fault(fault: Fault, pipeline: Pipeline) -> Failure {
    let switch = Arc::new(FaultSwitch::new(&real_gpu()).unwrap());
    let switch_in_hook = switch.clone();
    let hooks = Hooks {
        edit_launches: Box::new(move |launches| switch_in_hook.install(launches)),
        ..Hooks::default()
    };
    let mut live = pipeline.prepare_with(hooks).unwrap().start();
    next_frame(&mut live);
    switch.set(fault);
    wait_for_end(&mut live);

    let failure = live.stop().unwrap_err();
    let fates = failure.report().frames();
    assert_eq!(fates.failed, 1);
    // Only the report knows when the fault came, so this shows no more than that no count has wrapped.
    assert_adds_up(fates, fates.total);
    // The switch is leaked, because a kernel may still be reading it.
    std::mem::forget(switch);
    failure
}

#[test]
#[ignore = "needs a GPU"]
fn a_kernel_that_faults_is_named() {
    in_separate_processes(|submit| {
        let failure = run_with_fault(Fault::Trap, small(u64::MAX).submit(submit));
        assert_says(failure, &["the GPU faulted while tensor", "running", "restart the process"]);
    });
}

#[test]
#[ignore = "needs a GPU"]
fn a_kernel_that_outlasts_the_limit_is_named() {
    in_separate_processes(|submit| {
        let pipeline = small(u64::MAX).submit(submit).hang_limit(Duration::from_secs(1));
        let failure = run_with_fault(Fault::Delay(Duration::from_secs(4)), pipeline);
        assert_eq!(failure.error().kind(), ErrorKind::Hang);
        assert_says(failure, &["while tensor was running"]);
    });
}

#[test]
#[ignore = "needs a GPU"]
fn the_consumer_gets_the_cpus_results_however_they_are_made() {
    let results_of = |pipeline: Pipeline| {
        let (results, _) = run_collecting(pipeline.keep(..).prepare().unwrap(), Results::of);
        results
    };
    let expected = results_of(small_on_cpu(200));
    assert_eq!(expected.len(), 200);

    for submit in SUBMIT_MODES {
        for (&wait, &memory) in Wait::ALL.iter().zip(TensorMemory::ALL.iter().cycle()) {
            let pipeline = small(200)
                .backend(Backend::Cuda)
                .tensor(TensorSpec::new(16, 16).memory(memory))
                .submit(submit)
                .wait(wait);
            assert!(results_of(pipeline) == expected, "{submit}, {wait}, {memory}");
        }
    }
}

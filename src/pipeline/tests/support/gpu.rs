//! Support for the tests that need a real GPU.

use std::process::Command;

use super::pipelines::SUBMIT_MODES;
use crate::Submit;
use crate::testing::checks::assert_says;

/// Runs `test` once for each submit mode, each time in a new process that runs only the calling
/// test. A fault or a hang spoils CUDA for the whole process in which it happens.
pub(crate) fn in_separate_processes(test: impl Fn(Submit)) {
    const VARIABLE: &str = "STEADYFRAME_TEST_SUBMIT";
    if let Ok(submit) = std::env::var(VARIABLE) {
        return test(submit.parse().unwrap());
    }
    for submit in SUBMIT_MODES {
        // The test harness names a test's thread after the test.
        let output = Command::new(std::env::current_exe().unwrap())
            .args(["--ignored", "--exact", std::thread::current().name().unwrap()])
            .env(VARIABLE, submit.name())
            .output()
            .unwrap();
        assert_says(String::from_utf8_lossy(&output.stdout), &["1 passed"]);
    }
}

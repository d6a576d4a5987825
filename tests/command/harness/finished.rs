//! The output of a process that has ended, and the assertions about it.

use serde_json::Value;

const FATES: [&str; 6] = ["on_time", "late", "skipped", "lost", "corrupt", "failed"];

pub(crate) struct Finished {
    /// The exit status, or `None` if a signal ended the process.
    pub(crate) status: Option<i32>,
    pub(crate) stdout: String,
    pub(crate) stderr: String,
}

impl Finished {
    /// Asserts the exit status.
    #[track_caller]
    pub(crate) fn exits(self, status: i32) -> Self {
        assert_eq!(self.status, Some(status), "{}{}", self.stdout, self.stderr);
        self
    }

    /// Asserts that standard error contains each of `parts`.
    #[track_caller]
    pub(crate) fn says(self, parts: &[&str]) -> Self {
        for part in parts {
            assert!(self.stderr.contains(part), "{part:?} is missing from:\n{}", self.stderr);
        }
        self
    }

    /// Returns the output of `--json -`.
    #[track_caller]
    pub(crate) fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap()
    }

    /// Returns the report of `--json -`, and asserts that it has one fate for each frame that the
    /// sources gave. `source_frames` must come from the test's input, and never from the report.
    #[track_caller]
    pub(crate) fn report_of(&self, source_frames: u64) -> Value {
        let report = self.json();
        let frames = &report["frames"];
        let with_a_fate: u64 = FATES.iter().map(|fate| frames[fate].as_u64().unwrap()).sum();
        assert_eq!(with_a_fate, source_frames, "{frames}");
        assert_eq!(frames["total"], source_frames);
        report
    }
}

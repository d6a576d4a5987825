//! The result of one check.

use std::fmt;

use crate::base::error::{Error, ErrorKind, Result};
use crate::base::named::named_enum;

named_enum! {
    /// How a check ended.
    pub enum Verdict as "verdict" {
        /// The check ran, and found nothing wrong.
        Passed = "passed",
        /// The check found a fault, or met an error.
        Failed = "failed",
        /// The check cannot run here.
        Skipped = "skipped",
    }
}

/// One check's result. It displays as a line for people.
#[derive(Clone, Debug)]
pub struct Check {
    name: &'static str,
    verdict: Verdict,
    detail: String,
}

/// What a check returns unless it fails. A failure is an [`Error`].
pub(super) enum Outcome {
    /// The check passed, and this says what it showed.
    Passed(String),
    /// The check cannot run here, and this says why.
    Skipped(String),
}

/// Returns the error for a wrong result.
pub(super) fn failure(message: String) -> Error {
    Error::new(ErrorKind::Cuda, message)
}

impl Check {
    pub(super) fn new(name: &'static str, outcome: Result<Outcome>) -> Self {
        let (verdict, detail) = match outcome {
            Ok(Outcome::Passed(detail)) => (Verdict::Passed, detail),
            Ok(Outcome::Skipped(reason)) => (Verdict::Skipped, reason),
            Err(error) => (Verdict::Failed, error.to_string()),
        };
        Self { name, verdict, detail }
    }

    /// Returns the name that [`SelfTest::only`](super::SelfTest::only) takes.
    pub fn name(&self) -> &str {
        self.name
    }

    /// Returns how the check ended.
    pub fn verdict(&self) -> Verdict {
        self.verdict
    }

    /// Returns what the check showed, what was wrong, or why it was skipped.
    pub fn detail(&self) -> &str {
        &self.detail
    }
}

impl fmt::Display for Check {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:<9}{:<16}{}", self.verdict, self.name, self.detail)
    }
}

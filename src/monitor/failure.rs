//! The error of a run that had started.

use crate::base::error::Error;
use crate::report::Report;

/// A run that ended badly, and its report up to then.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{error}")]
pub struct Failure {
    pub(crate) error: Error,
    pub(crate) report: Report,
}

impl Failure {
    /// Fails a run whose report does not mention `error` yet.
    pub(crate) fn after(report: Report, error: Error) -> Self {
        Self { report: report.failed_with(&error), error }
    }

    /// The error that ended the run.
    pub fn error(&self) -> &Error {
        &self.error
    }

    /// The report of the run up to the error. It still counts every frame exactly once.
    pub fn report(&self) -> &Report {
        &self.report
    }
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        failure.error
    }
}

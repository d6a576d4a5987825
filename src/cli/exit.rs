//! The command's exit statuses, and the errors that lead to each.

use steadyframe::ErrorKind;

pub(crate) const SUCCESS: u8 = 0;
pub(crate) const FAILURE: u8 = 1;
const WRONG_USAGE: u8 = 2;
const LIMIT_EXCEEDED: u8 = 3;
/// A shell uses the same status for a program that it cannot start.
const NOT_STARTED: u8 = 127;

pub(crate) const HELP: &str = "Exit status: 0 done; 1 failed, or no frame was processed; \
                               2 wrong usage; 3 too many frames were not on time, or a regression.";

/// The context for a failure to spawn a thread.
pub(crate) const NO_THREAD: &str =
    "cannot start a thread, which a higher `ulimit -u` or `ulimit -v` may allow";

/// An error that has an exit status of its own.
#[derive(Debug, thiserror::Error)]
pub(crate) enum ExitError {
    #[error("{0}")]
    Usage(String),
    /// A comparison found a regression.
    #[error("{0}")]
    LimitExceeded(String),
    /// `watch` could not start its program.
    #[error("{0}")]
    NotStarted(String),
}

/// Returns an error that ends the command with the status for wrong usage.
pub(crate) fn usage_error(message: impl Into<String>) -> anyhow::Error {
    ExitError::Usage(message.into()).into()
}

/// Returns the status with which `error` ends the command.
pub(crate) fn status_of(error: &anyhow::Error) -> u8 {
    match error.downcast_ref().map(steadyframe::Error::kind) {
        Some(ErrorKind::Settings) => return WRONG_USAGE,
        Some(ErrorKind::TooManyMisses) => return LIMIT_EXCEEDED,
        _ => {}
    }
    match error.downcast_ref() {
        Some(ExitError::Usage(_)) => WRONG_USAGE,
        Some(ExitError::LimitExceeded(_)) => LIMIT_EXCEEDED,
        Some(ExitError::NotStarted(_)) => NOT_STARTED,
        None => FAILURE,
    }
}

/// Ends the process at once, as `_exit` does, without running any exit handler.
pub(crate) fn without_handlers(status: i32) -> ! {
    signal_hook::low_level::exit(status)
}

//! The library's one error type.

use super::secrets::without_passwords;

/// An error of this library. Its message names the cause and the remedy, and [`Error::kind`]
/// classifies it for programs.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    kind: ErrorKind,
    message: String,
}

/// The kind of an [`Error`], for programs to act on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A setting is out of range, or contradicts another.
    Settings,
    /// A file or stream cannot be read, or does not match its stated format or size.
    Input,
    /// The CUDA driver is missing, or one of its calls failed.
    Cuda,
    /// The driver does not support the requested submit mode.
    Unsupported,
    /// A call or a kernel outlasted the hang limit.
    Hang,
    /// The consumer asked for a frame while it already held the maximum number.
    TooManyLoans,
    /// A frame was fed to a source that has already ended or failed.
    Ended,
    /// The operating system refused memory or a thread, or one of the library's threads died.
    System,
    /// A run missed more frames than `--max-missed` or `--max-consecutive-missed` allows.
    TooManyMisses,
}

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;

impl Error {
    /// Returns the kind of error.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    pub(crate) fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        // A message may quote a source or a whole flag, and is logged and recorded.
        Self { kind, message: without_passwords(&message.into()) }
    }

    pub(crate) fn settings(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Settings, message)
    }

    /// Returns the error for something that the system refused. `what` names it, with the remedy.
    #[cfg(feature = "run")]
    pub(crate) fn system(what: impl std::fmt::Display, cause: impl std::fmt::Display) -> Self {
        Self::new(ErrorKind::System, format!("{what}: {cause}"))
    }

    pub(crate) fn input(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Input, message)
    }
}

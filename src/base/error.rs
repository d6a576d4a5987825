//! The library's one error type.

/// What went wrong, in words that name the cause and the remedy.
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
    /// A file or stream cannot be read, or is not what it was said to be.
    Input,
    /// The CUDA driver is missing, or one of its calls failed.
    Cuda,
    /// The driver cannot submit in the way that was asked for.
    Unsupported,
    /// A call or a kernel outlasted the hang limit.
    Hang,
    /// The consumer asked for a frame while it held as many as it may.
    TooManyLoans,
    /// A frame was fed to a source that has ended, well or badly.
    Ended,
    /// The operating system refused memory or a thread, or one of our threads died.
    System,
}

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;

impl Error {
    /// The kind of error.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    pub(crate) fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into() }
    }

    pub(crate) fn settings(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Settings, message)
    }

    pub(crate) fn input(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Input, message)
    }
}

//! The threads that watch a loop of frames: they analyze its records, log, and notice a hang.

pub(crate) mod analyzer;
pub(crate) mod limits;
pub(crate) mod logger;
pub(crate) mod records;
pub(crate) mod watchdog;

//! What every other module may use: errors, time, spans and small text helpers.

pub(crate) mod error;
pub(crate) mod named;
pub(crate) mod output_file;
pub(crate) mod printable;
pub(crate) mod span;
pub(crate) mod time;
pub(crate) mod usage;

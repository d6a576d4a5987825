//! The lowest layer, which every other module may use: errors, clocks, timed spans, thread counters,
//! output files and small text helpers.

pub(crate) mod error;
pub(crate) mod kernel_name;
pub(crate) mod latch;
pub(crate) mod local_time;
pub(crate) mod named;
pub(crate) mod output_file;
pub(crate) mod plural;
pub(crate) mod printable;
pub(crate) mod secrets;
pub(crate) mod span;
pub(crate) mod time;
pub(crate) mod usage;
pub(crate) mod wall_clock;

//! Times the spans that a user's program names, on that program's own threads.
//!
//! | File | Job |
//! |---|---|
//! | `timer` | Divides one frame's time into spans |
//! | `reading` | Reads a thread's counters, seldom enough that a span costs little |
//! | `collections` | Remembers when the program's garbage collector ran |
// Only the user's threads and the recorder take the locks here, never a frame thread.
#![allow(clippy::disallowed_types)]

pub(crate) mod collections;
mod reading;
mod timer;

pub(crate) use reading::Reading;
pub(crate) use timer::{SpanTimer, TimedSpan, UNNAMED, stored_name};

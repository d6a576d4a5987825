//! Frame sets: one frame of each source, matched by their stamps.
//!
//! ```text
//! frame threads ─ arrivals ─► matcher ─ the newest set ─► consumer, which borrows its slots
//!                                └───── records ────────► recorder
//! ```
//!
//! | File | Job |
//! |---|---|
//! | `settings` | What the user has asked for, and its limits |
//! | `matcher`, `member` | Decide which frames belong together, as a pure function of their times |
//! | `mismatch` | Says why a frame has no partner |
//! | `queue` | Connects the matcher to the frame threads, the consumer and the recorder |
//! | `poller`, `frame_set` | The consumer's side, and the public [`FrameSet`] |

mod frame_set;
mod matcher;
mod member;
mod mismatch;
mod poller;
mod queue;
mod settings;
#[cfg(test)]
mod tests;

pub use frame_set::{FrameSet, NextSet};
pub(crate) use member::{Arrival, Arrivals};
pub(crate) use poller::SetPoller;
pub(crate) use queue::{SetInput, SetQueue, SetRecords};
pub(crate) use settings::SetSettings;

//! Frame sets: one frame of each source, matched by their stamps.
//!
//! ```text
//! frame threads ─ arrivals ─► matcher ─ the newest set ─► consumer, which borrows its slots
//!                                └───── records ────────► recorder
//! ```
//!
//! | File | Job |
//! |---|---|
//! | `matcher`, `member` | Decide which frames belong together, as a pure function of their times |
//! | `mismatch` | Says why a frame has no partner |

mod matcher;
mod member;
mod mismatch;
#[cfg(test)]
mod tests;

pub(crate) use member::{Arrival, Arrivals};

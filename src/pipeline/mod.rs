//! The threads of a run, and the public API over them.
//!
//! ```text
//! feeder ─ capture buffers ─► frame thread ─ slots ───► consumer
//!                               │    └────── records ─► recorder ─► log, report
//!                            watchdog
//! ```

mod builder;
mod crew;
mod frame;
mod frame_loop;
mod live;
mod messenger;
mod recorder;
mod set_up;
#[cfg(test)]
mod tests;
mod warm_up;
pub(crate) mod watchdog;

pub use builder::Pipeline;
pub use frame::{Corner, Frame, Stats, Tensor};
pub use live::{Failure, Live, Next, Plan, Progress, Ready};
pub(crate) use set_up::{Driver, open_gpu};

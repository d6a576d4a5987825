//! The threads of a run, and the public API over them.
//!
//! ```text
//! feeder ─ capture buffers ─► frame thread ─ slots ───► consumer
//!                               │    └────── records ─► recorder ─► log, report
//!                            watchdog
//! ```
//!
//! Each source has a lane of its own, up to the consumer and the recorder.

mod builder;
mod crash;
mod crew;
mod examiner;
mod frame;
mod frame_loop;
mod frame_thread;
#[cfg(test)]
pub(crate) mod invented;
mod lane;
mod live;
mod messenger;
#[cfg(feature = "bench")]
pub(crate) mod overhead;
mod recorder;
mod set_up;
mod shared;
mod submit;
#[cfg(test)]
mod tests;
mod warm_up;
pub(crate) mod watchdog;

pub use builder::Pipeline;
pub use crash::CrashNote;
pub use frame::{Corner, Frame, Stats, Tensor};
pub use live::{Failure, Live, Next, Plan, Progress, Ready};
pub(crate) use set_up::{Hooks, open_gpu};

//! The threads of a run, and the public API over them.
//!
//! ```text
//! feeder ─ capture buffers ─► frame thread ─ slots ───► consumer
//!                               │    └────── records ─► recorder ─► log, report
//!                            watchdog
//! ```
//!
//! Each source has a lane of its own, up to the consumer and the recorder.

mod budget;
pub(crate) mod builder;
mod crash;
mod crew;
pub(crate) mod examiner;
mod frame;
mod frame_loop;
mod frame_thread;
#[cfg(test)]
pub(crate) mod invented;
mod journal;
mod lane;
mod lender;
mod live;
pub(crate) mod messenger;
mod observer;
mod outlook;
#[cfg(feature = "bench")]
pub(crate) mod overhead;
#[cfg(feature = "publish")]
mod publish;
mod recorder;
mod results;
mod set_up;
mod shared;
mod submit;
#[cfg(test)]
mod tests;
mod uncached;
mod warm_up;
pub(crate) mod watchdog;

pub use builder::Pipeline;
pub use crash::CrashNote;
pub use frame::Frame;
pub use live::{Failure, Live, Next, Plan, Progress, Ready};
pub use outlook::Overdue;
pub use results::{Corner, Stats, Tensor};
pub(crate) use set_up::{Hooks, open_gpu};

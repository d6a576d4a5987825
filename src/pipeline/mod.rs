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
mod deadline_tracker;
mod frame;
mod frame_loop;
mod frame_thread;
mod live;
mod loan_timer;
mod observer;
#[cfg(feature = "bench")]
pub(crate) mod overhead;
#[cfg(feature = "publish")]
mod publish;
mod recorder;
mod result_poller;
mod results;
mod runtime;
mod set_up;
mod shared;
mod source_runtime;
mod submit;
#[cfg(test)]
mod tests;
mod uncached;
mod wait_spans;
mod warm_up;

pub use builder::Pipeline;
pub use crash::CrashNote;
pub use deadline_tracker::Overdue;
pub use frame::Frame;
pub use live::{Failure, Live, Next, Plan, Progress, Ready};
pub use results::{Corner, Stats, Tensor};
pub(crate) use set_up::Hooks;

//! The threads that watch a frame loop from outside, so that the loop itself never has to log,
//! lock or write a file.
//!
//! ```text
//! frame loop ─ records ──────► recorder ─► analyzer ─► recording, report
//!     │                            ├─────► logger
//!     │                            └─◄──── contention: who else ran
//!     └─ the call in progress ─► watchdog ─► logger
//! ```
//!
//! Nothing here knows the pipeline. A loop takes part by pushing its records into a
//! [`records::ring`], keeping a [`SourceState`] up to date, and implementing [`MonitoredSource`].
//! `own_loop` does that for a user's loop, as the public [`Monitor`].

pub(crate) mod analyzer;
mod contention;
mod crash;
mod culprit_search;
mod failure;
mod guarded;
pub(crate) mod limits;
#[cfg_attr(not(feature = "run"), allow(dead_code))]
mod live;
pub(crate) mod logger;
mod monitored_source;
mod own_loop;
mod progress;
mod recorder;
pub(crate) mod records;
mod source_monitor;
mod source_state;
mod source_status;
mod source_warnings;
pub(crate) mod spans;
#[cfg(test)]
mod tests;
pub(crate) mod watchdog;

pub(crate) use contention::Gatherer;
pub use crash::CrashNote;
pub use failure::Failure;
pub(crate) use guarded::run_guarded;
pub(crate) use live::LiveHandle;
#[cfg(feature = "run")]
pub(crate) use live::ReportSoFar;
pub(crate) use monitored_source::{MonitoredSource, SourceEnd};
pub use own_loop::{Monitor, MonitorBuilder, MonitoredFrame};
pub use progress::Progress;
pub(crate) use recorder::Recorder;
pub(crate) use source_monitor::{SourceInputs, SourceMonitor};
pub(crate) use source_state::{Ending, PanicGuard, SourceState, panic_error};

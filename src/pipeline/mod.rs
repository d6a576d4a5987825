//! The pipeline: its public API, and the threads of a run.
//!
//! ```text
//! source ─ capture buffers ─► frame thread ─ slots ───► consumer, publisher
//!                                    └────── records ─► monitor
//! ```
//!
//! | Module | Job |
//! |---|---|
//! | `builder`, `settings` | [`Pipeline`], and what it has been asked to do |
//! | `setup/` | Everything before the first frame. Start at `setup::prepare` |
//! | `realtime/` | The frame thread. Start at `FrameLoop::process_frames` |
//! | `runtime`, `source_runtime` | The owners of the threads, which stop them in a safe order |
//! | `live`, `consumer/` | [`Ready`], [`Live`] and the [`Frame`]s that it lends |
//! | `sets/` | Matches the sources' frames into [`FrameSet`]s |
//! | `publish/` | Results for other processes, and their readers |
//! | `stills` | Copies of the newest picture, for the live page |
//!
//! Each source has its own frame thread, watchdog and slots. The sources of a run share the
//! consumer and the recorder.

mod builder;
mod consumer;
mod live;
#[cfg(feature = "publish")]
mod publish;
mod realtime;
mod runtime;
mod sets;
mod settings;
mod setup;
mod source_runtime;
#[cfg_attr(not(feature = "run"), allow(dead_code))]
mod stills;
#[cfg(test)]
mod tests;

pub use builder::Pipeline;
pub use consumer::{Corner, Frame, Next, Stats, Tensor};
pub use live::{Live, Plan, Ready};
#[cfg(feature = "publish")]
pub use publish::{Array, Reader, Received, Sample};
pub use realtime::Overdue;
#[cfg(feature = "bench")]
pub(crate) use realtime::overhead;
pub use sets::{FrameSet, NextSet};
#[cfg(feature = "run")]
pub(crate) use settings::LivePage;
pub(crate) use setup::Hooks;
#[cfg(feature = "run")]
pub(crate) use stills::{StillResults, Stills};

pub use crate::monitor::{CrashNote, Failure, Progress};

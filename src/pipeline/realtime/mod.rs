//! The frame thread: the one thread of a source that is on the path from a frame to its results.

mod deadline_tracker;
mod frame_loop;
mod frame_thread;
#[cfg(feature = "bench")]
pub(crate) mod overhead;
mod wait_spans;
mod warm_up;

pub(crate) use deadline_tracker::DeadlineTracker;
pub use deadline_tracker::Overdue;
#[cfg(test)]
pub(crate) use frame_loop::FrameLoop;
pub(crate) use frame_thread::{FrameThread, FrameThreadHandle, SourceResources, Spawned};
pub(crate) use warm_up::WarmUpRun;

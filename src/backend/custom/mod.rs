//! Custom branches, which users supply: either a kernel that steadyframe launches, or a callback
//! that enqueues its own CUDA work.
//!
//! This module describes and compiles them. The CUDA backend loads and runs them.

mod branch;
mod enqueue;
mod kernel;
mod plain;
mod source_text;

pub(crate) use branch::{Built, CustomBranch};
pub use enqueue::Enqueue;
pub(crate) use enqueue::Enqueuer;
pub use kernel::Kernel;
pub use plain::Plain;

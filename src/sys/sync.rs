//! The synchronisation primitives of the lock-free protocols.
//!
//! These are the standard library's own types. The protocols import them from here so that
//! `tests/loom` can compile the same files against a model checker; see `docs/dev/ordering.md`.

pub(crate) use std::sync::Arc;
pub(crate) use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, AtomicUsize, fence};
pub(crate) use std::thread::JoinHandle;

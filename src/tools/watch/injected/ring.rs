//! The shared memory between one thread of a watched program and the watcher. Both compile this file.
//! The thread never waits: when the watcher is behind, it writes over its oldest records.

use std::sync::atomic::{AtomicU8, AtomicU32, AtomicU64};

/// The folder in which each thread makes its ring's file.
pub(crate) const FOLDER_VARIABLE: &str = "STEADYFRAME_WATCH_FOLDER";
pub(crate) const WATCHER_VARIABLE: &str = "STEADYFRAME_WATCH_PID";
/// The names and paths to try, one a line.
pub(crate) const CUPTI_VARIABLE: &str = "STEADYFRAME_WATCH_CUPTI";
pub(crate) const RANGE_VARIABLE: &str = "STEADYFRAME_WATCH_RANGE";

/// A thread that can make no ring leaves a link in that folder, named `PID-ERRNO` and this. Unlike a
/// file, that takes neither room nor a descriptor.
pub(crate) const NO_RING_SUFFIX: &str = ".no-ring";

pub(crate) const RECORDS: usize = 8192;
pub(crate) const NAME_BYTES: usize = 512 << 10;
/// After a call or a gap that is so long, in nanoseconds, the thread's counters are read.
pub(crate) const SLOW: u64 = 200_000;

/// A record's first word. The others are, for a call: its name, its kernel's and its caller's, as
/// offsets into `names` of 20 bits each; its start; its end; its result; and a copy's host address
/// and bytes.
pub(crate) const CALL: u64 = 0;
/// The time, the time on a CPU and on the run queue, minor and major faults, sleeps and preemptions:
/// as they stood at the next call's start or range's edge, or at that call's end.
pub(crate) const COUNTERS_BEFORE: u64 = 1;
pub(crate) const COUNTERS_AFTER: u64 = 2;
/// The time.
pub(crate) const RANGE_BEGINS: u64 = 3;
pub(crate) const RANGE_ENDS: u64 = 4;
pub(crate) const NAME_BITS: u32 = 20;

/// A `refusal` beside CUPTI's own codes.
pub(crate) const NO_CUPTI: u32 = u32::MAX;

pub(crate) type Words<T> = [T; 8];

#[repr(C)]
pub(crate) struct Ring {
    /// Set last.
    pub(crate) process_id: AtomicU32,
    /// Zero in the ring that stands for the whole process.
    pub(crate) thread_id: AtomicU32,
    /// Why the process cannot be watched, or zero.
    pub(crate) refusal: AtomicU32,
    /// The thread has ended; or the process has called `exit`.
    pub(crate) has_ended: AtomicU32,
    pub(crate) written: AtomicU64,
    /// The call in progress. Its start is written last, and is zero between calls.
    pub(crate) current: Words<AtomicU64>,
    pub(crate) records: [Words<AtomicU64>; RECORDS],
    /// Each ends in a zero. Offset zero is no name.
    pub(crate) names: [AtomicU8; NAME_BYTES],
}

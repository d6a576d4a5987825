//! What a thread did during a span that the user's program named.

use bytemuck::{Pod, Zeroable};

use crate::base::time::Nanos;

/// Where a span's time went. Recordings store the fields as words, in this order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct SpanUsage {
    pub(crate) on_cpu: Nanos,
    /// The part of `on_cpu` that was spent in Linux, which only samples it at each timer tick.
    pub(crate) in_kernel: Nanos,
    pub(crate) run_queue: Nanos,
    /// The time in which the thread neither ran nor waited for a CPU.
    pub(crate) off_cpu: Nanos,
    /// The time for which a garbage collector held the thread up.
    pub(crate) collecting: Nanos,
    /// The time that began on one thread and ended on another. No counter covers it.
    pub(crate) across_threads: Nanos,
    /// For how long the span had been under way when it was given up.
    pub(crate) stuck: Nanos,
    pub(crate) minor_faults: u64,
    pub(crate) major_faults: u64,
    /// Voluntary context switches.
    pub(crate) sleeps: u64,
    /// Involuntary context switches.
    pub(crate) preemptions: u64,
}

impl SpanUsage {
    pub(crate) const WORDS: usize = size_of::<Self>() / size_of::<u64>();

    pub(crate) fn add(&mut self, other: &Self) {
        let sums: &mut [u64; Self::WORDS] = bytemuck::cast_mut(self);
        let others: &[u64; Self::WORDS] = bytemuck::cast_ref(other);
        for (sum, other) in sums.iter_mut().zip(others) {
            *sum += other;
        }
    }
}

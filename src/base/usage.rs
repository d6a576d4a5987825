//! A thread's use of the CPU, as Linux counts it. `sys::usage` takes the readings.

use bytemuck::{Pod, Zeroable};

use super::time::Nanos;

/// A thread's scheduling and page-fault counters over an interval. Recordings store the fields as
/// words, in this order.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable, serde::Serialize, serde::Deserialize,
)]
#[repr(C)]
pub(crate) struct Usage {
    /// The time during which the thread had work to do.
    pub(crate) busy: Nanos,
    /// The time during which the thread ran on a CPU.
    pub(crate) on_cpu: Nanos,
    /// The time during which the thread was runnable but waited for a CPU. Zero if the Linux kernel
    /// does not count it.
    pub(crate) run_queue: Nanos,
    pub(crate) minor_faults: u64,
    pub(crate) major_faults: u64,
    /// Voluntary context switches.
    pub(crate) sleeps: u64,
    /// Involuntary context switches.
    pub(crate) preemptions: u64,
}

impl Usage {
    pub(crate) const WORDS: usize = size_of::<Self>() / size_of::<u64>();

    /// Returns the time during which the thread had work to do but was not running.
    pub(crate) fn away(&self) -> Nanos {
        self.busy.saturating_sub(self.on_cpu)
    }

    /// Returns the difference between this reading of a thread's totals and an earlier one.
    pub(crate) fn since(self, before: Self) -> Self {
        Self {
            busy: self.busy.saturating_sub(before.busy),
            on_cpu: self.on_cpu.saturating_sub(before.on_cpu),
            run_queue: self.run_queue.saturating_sub(before.run_queue),
            minor_faults: self.minor_faults.saturating_sub(before.minor_faults),
            major_faults: self.major_faults.saturating_sub(before.major_faults),
            sleeps: self.sleeps.saturating_sub(before.sleeps),
            preemptions: self.preemptions.saturating_sub(before.preemptions),
        }
    }

    /// Removes an idle wait for work, which lasted for `idle` and slept `sleeps` times.
    pub(crate) fn without_idling(self, idle: Nanos, sleeps: u64) -> Self {
        Self {
            busy: self.busy.saturating_sub(idle),
            sleeps: self.sleeps.saturating_sub(sleeps),
            ..self
        }
    }
}

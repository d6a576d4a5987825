//! A thread's use of the CPU, as Linux counts it. `sys::usage` takes the readings.

use bytemuck::{Pod, Zeroable};

use super::time::Nanos;

/// A thread's counters, over some stretch of time.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable, serde::Serialize, serde::Deserialize,
)]
#[repr(C)]
pub(crate) struct Usage {
    /// The time in which it had work.
    pub(crate) busy: Nanos,
    pub(crate) on_cpu: Nanos,
    /// Runnable, while another thread had the CPU. Zero where Linux does not count it.
    pub(crate) run_queue: Nanos,
    pub(crate) minor_faults: u64,
    pub(crate) major_faults: u64,
    /// Voluntary switches.
    pub(crate) sleeps: u64,
    /// Involuntary ones.
    pub(crate) preemptions: u64,
}

impl Usage {
    pub(crate) const WORDS: usize = size_of::<Self>() / size_of::<u64>();

    /// The time in which it had work, but no CPU.
    pub(crate) fn away(&self) -> Nanos {
        self.busy.saturating_sub(self.on_cpu)
    }

    /// For two readings of totals.
    pub(crate) fn since(self, before: Self) -> Self {
        let [before, now]: [[u64; Self::WORDS]; 2] = bytemuck::cast([before, self]);
        bytemuck::cast::<[u64; Self::WORDS], _>(std::array::from_fn(|word| {
            now[word].saturating_sub(before[word])
        }))
    }

    /// Leaves out a wait for work.
    pub(crate) fn without_idling(self, idle: Nanos, sleeps: u64) -> Self {
        Self {
            busy: self.busy.saturating_sub(idle),
            sleeps: self.sleeps.saturating_sub(sleeps),
            ..self
        }
    }
}

//! The timestamps that a stage takes of itself.

use serde::{Deserialize, Serialize};

use super::Interval;
use crate::base::time::Nanos;

/// When one stage of one frame ran. The stamps are on the backend's clock until
/// `Record::on_host_clock` converts them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Kernel {
    pub(crate) start: Nanos,
    /// The start of the thread block that ended last. Until then, part of the kernel was still
    /// waiting for room on the GPU. For a stage of two passes it is that of the second pass, less
    /// the run time of the first.
    pub(crate) last_block: Nanos,
    pub(crate) end: Nanos,
}

impl Kernel {
    pub(crate) fn interval(&self) -> Interval {
        Interval { start: self.start, end: self.end }
    }

    pub(super) fn stamps_mut(&mut self) -> [&mut Nanos; 3] {
        [&mut self.start, &mut self.last_block, &mut self.end]
    }

    /// Returns the kernel's run time, without the time for which its blocks waited for the GPU.
    pub(crate) fn ran(&self) -> Nanos {
        self.end.saturating_sub(self.last_block)
    }
}

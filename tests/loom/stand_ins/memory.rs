//! The memory that the protocols guard. It is made of loom's cells, so loom reports any two
//! accesses that are not ordered, unless both are reads.

use loom::cell::UnsafeCell;

use crate::base::error::Result;
use crate::plan::{Layout, Signal};
use crate::sync::AtomicU32;
use crate::ticket::Ticket;

/// A value that threads share with no synchronisation of its own.
#[derive(Default)]
pub(crate) struct Guarded<T>(UnsafeCell<T>);

// SAFETY: loom runs one thread at a time, and panics at an access that would be a race.
unsafe impl<T: Send> Sync for Guarded<T> {}

impl<T: Clone> Guarded<T> {
    pub(crate) fn read(&self) -> T {
        // SAFETY: loom has checked that this is no race.
        self.0.with(|value| unsafe { (*value).clone() })
    }

    pub(crate) fn write(&self, new: T) {
        // SAFETY: loom has checked that this is no race.
        self.0.with_mut(|value| unsafe { *value = new });
    }
}

#[derive(Clone)]
pub(crate) struct Allocator;

impl Allocator {
    pub(crate) fn host(&self, bytes: usize) -> Result<HostBlock> {
        let bytes = Guarded(UnsafeCell::new(vec![0; bytes]));
        Ok(HostBlock { bytes: bytes.into(), word: Default::default() })
    }
}

/// A block that is used either as bytes or as one atomic word. A clone is the GPU's mapping of the
/// same memory.
#[derive(Clone)]
pub(crate) struct HostBlock {
    pub(crate) bytes: std::sync::Arc<Guarded<Vec<u8>>>,
    pub(crate) word: std::sync::Arc<AtomicU32>,
}

impl HostBlock {
    /// Counts as a write of the whole block, at the time of the call.
    #[allow(clippy::mut_from_ref)]
    pub(crate) unsafe fn bytes_unchecked_mut(&self) -> &mut [u8] {
        // SAFETY: loom has checked that this is no race, and callers write before their next atomic
        // operation, which is the next point at which another thread can run.
        self.bytes.0.with_mut(|bytes| unsafe { (*bytes).as_mut_slice() })
    }

    pub(crate) fn bytes_mut(&mut self) -> &mut [u8] {
        // SAFETY: loom checks the access.
        unsafe { self.bytes_unchecked_mut() }
    }

    pub(crate) unsafe fn as_atomic_word(&self) -> &AtomicU32 {
        &self.word
    }
}

/// The number of stages in a model.
pub(crate) const STAGES: usize = 2;

/// A slot in which each stage's result is the number of the frame that it was computed from.
#[derive(Default)]
pub(crate) struct Slot {
    pub(crate) results: [Guarded<u64>; STAGES],
    pub(crate) signals: [Signal; STAGES],
    pub(crate) ticket: Ticket,
}

impl Slot {
    pub(crate) fn new(_: &Allocator, _: &Layout) -> Result<Self> {
        Ok(Self::default())
    }
}

//! Where a backend reads a frame from.

use super::block::HostBlock;

/// A frame that is known only by the address that the backend uses. On a GPU that can be device
/// memory, so the host must not dereference it.
#[derive(Clone, Copy)]
pub(crate) struct ExternalFrame {
    pub(crate) address: u64,
    pub(crate) bytes: usize,
}

/// The frame that a job reads.
#[derive(Clone, Copy)]
pub(crate) enum FrameInput<'a> {
    /// A capture buffer.
    Block(&'a HostBlock),
    /// The user's own memory, which was fed in place.
    External(ExternalFrame),
}

impl<'a> FrameInput<'a> {
    /// Returns the address that the backend uses.
    pub(crate) fn address(self) -> u64 {
        match self {
            Self::Block(block) => block.address(),
            Self::External(frame) => frame.address,
        }
    }

    /// Returns the frame's bytes, for the host to read.
    ///
    /// # Safety
    /// An external frame must be one for the CPU backend, and live for `'a`. Nothing may write to
    /// the frame meanwhile.
    pub(crate) unsafe fn host_bytes(self) -> &'a [u8] {
        match self {
            // SAFETY: the caller rules out writers.
            Self::Block(block) => unsafe { block.bytes() },
            Self::External(frame) => {
                let start = std::ptr::with_exposed_provenance(frame.address as usize);
                // SAFETY: the CPU backend's addresses are the host's, and the caller vouches for
                // the frame's life and rules out writers.
                unsafe { std::slice::from_raw_parts(start, frame.bytes) }
            }
        }
    }
}

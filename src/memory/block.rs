//! Memory that a backend can reach: CUDA's for the GPU, ordinary pages for the CPU.

use std::sync::Arc;
use std::sync::atomic::{Ordering, fence};

use memmap2::{MmapOptions, MmapRaw};

use crate::base::error::{Error, ErrorKind, Result};
use crate::sys::cuda::{Context, DeviceMemory, MappedMemory};

/// Blocks are whole multiples of this, so that a wide load that starts in one ends in it.
const PAGE: usize = 4096;

/// Every block starts as zeros, with its pages present.
#[derive(Clone)]
pub(crate) enum Allocator {
    Plain,
    Cuda(Arc<Context>),
}

impl Allocator {
    pub(crate) fn host(&self, bytes: usize) -> Result<HostBlock> {
        let rounded = bytes.next_multiple_of(PAGE);
        let memory = match self {
            Self::Cuda(context) => HostMemory::Mapped(MappedMemory::new(context, rounded)?),
            Self::Plain => match MmapOptions::new().len(rounded).populate().map_anon() {
                Ok(pages) => HostMemory::Plain(pages.into()),
                Err(error) => {
                    let remedy = "free some memory, or use a smaller frame or tensor";
                    let message = format!("cannot allocate {rounded} bytes: {error}; {remedy}");
                    return Err(Error::new(ErrorKind::System, message));
                }
            },
        };
        Ok(HostBlock { memory, bytes })
    }

    /// Makes a plain block one that the backend reaches, with no copy.
    pub(crate) fn adopt(&self, block: HostBlock) -> Result<HostBlock> {
        let memory = match (self, block.memory) {
            (Self::Cuda(context), HostMemory::Plain(pages)) => {
                HostMemory::Mapped(MappedMemory::register(context, pages)?)
            }
            (_, memory) => memory,
        };
        Ok(HostBlock { memory, ..block })
    }

    /// Whether the backend misses what the CPU has written through a cached mapping of a block.
    pub(crate) fn bypasses_cpu_caches(&self) -> bool {
        matches!(self, Self::Cuda(context) if context.device.has_uncached_host_memory())
    }

    /// Call this before allocating on another thread than the frame thread.
    pub(crate) fn serve_this_thread(&self) {
        if let Self::Cuda(context) = self {
            context.make_current();
        }
    }

    pub(crate) fn device(&self, bytes: usize) -> Result<DeviceBlock> {
        Ok(match self {
            Self::Plain => DeviceBlock::Plain(self.host(bytes)?),
            Self::Cuda(context) => DeviceBlock::Cuda(DeviceMemory::new(context, bytes)?),
        })
    }
}

enum HostMemory {
    Plain(MmapRaw),
    Mapped(MappedMemory),
}

/// Memory that both the host and the backend reach.
pub(crate) struct HostBlock {
    memory: HostMemory,
    bytes: usize,
}

impl HostBlock {
    pub(crate) fn as_ptr(&self) -> *mut u8 {
        match &self.memory {
            HostMemory::Plain(pages) => pages.as_mut_ptr(),
            HostMemory::Mapped(memory) => memory.host(),
        }
    }

    /// The address that the backend uses.
    pub(crate) fn address(&self) -> u64 {
        match &self.memory {
            HostMemory::Plain(pages) => pages.as_mut_ptr().expose_provenance() as u64,
            HostMemory::Mapped(memory) => memory.address(),
        }
    }

    /// # Safety
    /// Nothing, the backend included, may write to the block while the slice lives.
    pub(crate) unsafe fn bytes(&self) -> &[u8] {
        // SAFETY: the memory is initialised and this long; the caller rules out writers.
        unsafe { std::slice::from_raw_parts(self.as_ptr(), self.bytes) }
    }

    /// # Safety
    /// Nothing else, the backend included, may use the block while the slice lives.
    #[allow(clippy::mut_from_ref)]
    pub(crate) unsafe fn bytes_unchecked_mut(&self) -> &mut [u8] {
        // SAFETY: the memory is initialised and this long; the caller rules out other users.
        unsafe { std::slice::from_raw_parts_mut(self.as_ptr(), self.bytes) }
    }

    pub(crate) fn bytes_mut(&mut self) -> &mut [u8] {
        // SAFETY: the borrow is exclusive, and whoever gives a block to a backend keeps it borrowed.
        unsafe { self.bytes_unchecked_mut() }
    }
}

/// Whether another thread may still be reading a capture buffer.
pub(crate) fn is_shared(block: &Arc<HostBlock>) -> bool {
    let is_shared = Arc::strong_count(block) > 1;
    // Its reads come before whatever we do with the buffer next.
    fence(Ordering::Acquire);
    is_shared
}

/// Memory that only the backend reaches directly.
pub(crate) enum DeviceBlock {
    Plain(HostBlock),
    Cuda(DeviceMemory),
}

impl DeviceBlock {
    pub(crate) fn address(&self) -> u64 {
        match self {
            Self::Plain(block) => block.address(),
            Self::Cuda(memory) => memory.address(),
        }
    }

    pub(crate) fn write(&mut self, offset: usize, from: &[u8]) -> Result<()> {
        match self {
            Self::Plain(block) => block.bytes_mut()[offset..][..from.len()].copy_from_slice(from),
            Self::Cuda(memory) => memory.write(offset, from)?,
        }
        Ok(())
    }

    /// # Safety
    /// The backend must not be writing to that range.
    pub(crate) unsafe fn read(&self, offset: usize, to: &mut [u8]) -> Result<()> {
        match self {
            Self::Plain(block) => {
                assert!(offset + to.len() <= block.bytes);
                // SAFETY: the range is in the block, and the caller rules out the only writer.
                unsafe {
                    block.as_ptr().add(offset).copy_to_nonoverlapping(to.as_mut_ptr(), to.len())
                }
            }
            // A call might never return.
            Self::Cuda(memory) if memory.is_abandoned() => {
                let message =
                    "the GPU has faulted or hung, so only results in host memory can be read";
                return Err(Error::new(ErrorKind::Cuda, message));
            }
            Self::Cuda(memory) => memory.read(offset, to)?,
        }
        Ok(())
    }
}

//! Memory that a backend can reach: CUDA's for the GPU, ordinary pages for the CPU.

use std::sync::Arc;
use std::sync::atomic::AtomicU32;

use memmap2::{MmapOptions, MmapRaw};

use crate::base::error::{Error, ErrorKind, Result};
use crate::sys::cuda::{Context, DeviceMemory, DownloadStream, MappedMemory};

/// Host blocks are whole multiples of this size, so that a kernel's wide load which starts in a
/// block also ends in it.
pub(crate) const PAGE: usize = 4096;

/// Allocates memory for one backend. Every block starts as zeros, with its pages present.
#[derive(Clone)]
pub(crate) enum Allocator {
    /// Ordinary pages, for the CPU backend.
    Plain,
    Cuda(Arc<Context>),
}

impl Allocator {
    /// Allocates memory that both the host and the backend can access.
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

    /// Makes a plain block accessible to the backend, without copying it.
    pub(crate) fn adopt(&self, block: HostBlock) -> Result<HostBlock> {
        let memory = match (self, block.memory) {
            (Self::Cuda(context), HostMemory::Plain(pages)) => {
                HostMemory::Mapped(MappedMemory::register(context, pages)?)
            }
            (_, memory) => memory,
        };
        Ok(HostBlock { memory, ..block })
    }

    /// Returns whether the backend can miss what the CPU has written through a cached mapping of a block.
    pub(crate) fn bypasses_cpu_caches(&self) -> bool {
        matches!(self, Self::Cuda(context) if context.device.has_uncached_host_memory())
    }

    /// Prepares the calling thread to allocate. Every thread but the frame thread must call it first.
    pub(crate) fn serve_this_thread(&self) {
        if let Self::Cuda(context) = self {
            context.make_current();
        }
    }

    /// Allocates memory that only the backend accesses directly.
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

/// Memory that both the host and the backend can access. With CUDA it is mapped memory.
pub(crate) struct HostBlock {
    memory: HostMemory,
    bytes: usize,
}

impl HostBlock {
    /// Returns the address that the host uses.
    pub(crate) fn as_ptr(&self) -> *mut u8 {
        match &self.memory {
            HostMemory::Plain(pages) => pages.as_mut_ptr(),
            HostMemory::Mapped(memory) => memory.host(),
        }
    }

    /// Returns the address that the backend uses.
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
        // SAFETY: the borrow is exclusive, and code that gives a block to a backend keeps it borrowed.
        unsafe { self.bytes_unchecked_mut() }
    }

    /// Returns the first four bytes as an atomic word.
    ///
    /// # Safety
    /// The block must have at least four bytes, and the host must access them in no other way.
    pub(crate) unsafe fn as_atomic_word(&self) -> &AtomicU32 {
        // SAFETY: the block is page-aligned, and the caller vouches for its length and its use.
        unsafe { AtomicU32::from_ptr(self.as_ptr().cast()) }
    }
}

/// Memory that only the backend accesses directly. The host copies to and from it.
pub(crate) enum DeviceBlock {
    Plain(HostBlock),
    Cuda(DeviceMemory),
}

impl DeviceBlock {
    /// Returns the address that the backend uses.
    pub(crate) fn address(&self) -> u64 {
        match self {
            Self::Plain(block) => block.address(),
            Self::Cuda(memory) => memory.address(),
        }
    }

    /// Copies `from` into the block, at `offset`.
    pub(crate) fn write(&mut self, offset: usize, from: &[u8]) -> Result<()> {
        match self {
            Self::Plain(block) => block.bytes_mut()[offset..][..from.len()].copy_from_slice(from),
            Self::Cuda(memory) => memory.write(offset, from)?,
        }
        Ok(())
    }

    /// Fills `to` from the block, starting at `offset`.
    ///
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
            // After a fault or a hang, a CUDA call might never return.
            Self::Cuda(memory) if memory.is_abandoned() => {
                let message =
                    "the GPU has faulted or hung, so only results in host memory can be read";
                return Err(Error::new(ErrorKind::Cuda, message));
            }
            Self::Cuda(memory) => memory.read(offset, to)?,
        }
        Ok(())
    }

    /// Does what [`read`](Self::read) does, but on `stream` if there is one.
    ///
    /// # Safety
    /// As for `read`.
    pub(crate) unsafe fn read_on(
        &self,
        stream: Option<&DownloadStream>,
        offset: usize,
        to: &mut [u8],
    ) -> Result<()> {
        match (self, stream) {
            (Self::Cuda(memory), Some(stream)) if !memory.is_abandoned() => {
                Ok(memory.read_on(stream, offset, to)?)
            }
            // SAFETY: the caller rules out a writer.
            _ => unsafe { self.read(offset, to) },
        }
    }
}

//! Memory that kernels can reach. New allocations are zeroed, and any thread may free them.

use std::ptr::null_mut;
use std::sync::Arc;

use cudarc::driver::sys::{CU_MEMHOSTALLOC_DEVICEMAP, CU_MEMHOSTREGISTER_DEVICEMAP};
use memmap2::MmapRaw;

use super::context::Context;
use super::download::DownloadStream;
use super::error::CallError;

/// Pinned host memory that is mapped into the GPU. It is not write-combined, because the host reads
/// it too. On Nano and TX2 those reads are uncached all the same.
pub(crate) struct MappedMemory {
    context: Arc<Context>,
    host: *mut u8,
    address: u64,
    /// The mapping, if the memory was registered with the driver and not allocated by it.
    pages: Option<MmapRaw>,
}

// SAFETY: this type only owns the memory. Code that uses the pointer must synchronize its own accesses.
unsafe impl Send for MappedMemory {}
// SAFETY: as for `Send`.
unsafe impl Sync for MappedMemory {}

impl MappedMemory {
    pub(crate) fn new(context: &Arc<Context>, bytes: usize) -> Result<Self, CallError> {
        let cuda = context.timed();
        let mut host = null_mut();
        // SAFETY: `host` is valid for writing.
        unsafe { cuda.cuMemHostAlloc(&mut host, bytes, CU_MEMHOSTALLOC_DEVICEMAP) }?;
        let mut memory =
            Self { context: context.clone(), host: host.cast(), address: 0, pages: None };
        // SAFETY: the allocation is ours alone, and `bytes` long.
        unsafe {
            memory.host.write_bytes(0, bytes);
            cuda.cuMemHostGetDevicePointer(&mut memory.address, host, 0)?;
        }
        Ok(memory)
    }

    /// Pins and maps pages that exist already, and leaves their contents unchanged.
    pub(crate) fn register(context: &Arc<Context>, pages: MmapRaw) -> Result<Self, CallError> {
        let cuda = context.timed();
        let host = pages.as_mut_ptr();
        // SAFETY: the range is the mapping, which we keep until it has been unregistered.
        unsafe { cuda.cuMemHostRegister(host.cast(), pages.len(), CU_MEMHOSTREGISTER_DEVICEMAP) }?;
        let mut memory = Self { context: context.clone(), host, address: 0, pages: Some(pages) };
        // SAFETY: the address is valid for writing.
        unsafe { cuda.cuMemHostGetDevicePointer(&mut memory.address, host.cast(), 0) }?;
        Ok(memory)
    }

    /// Returns the host's address of the memory.
    pub(crate) fn host(&self) -> *mut u8 {
        self.host
    }

    /// Returns the GPU's address of the memory.
    pub(crate) fn address(&self) -> u64 {
        self.address
    }
}

impl Drop for MappedMemory {
    fn drop(&mut self) {
        // SAFETY: each call undoes the one that made the memory. Work on it has ended, or the context
        // has been abandoned and this is not called.
        self.context.release(|cuda| unsafe {
            if self.pages.is_some() {
                cuda.cuMemHostUnregister(self.host.cast())
            } else {
                cuda.cuMemFreeHost(self.host.cast())
            }
        });
        // A kernel that hung may still use the pages, so they must stay mapped.
        if self.context.is_abandoned() {
            std::mem::forget(self.pages.take());
        }
    }
}

/// Memory on the GPU, which the host reaches only by copying.
pub(crate) struct DeviceMemory {
    context: Arc<Context>,
    address: u64,
    bytes: usize,
    /// False for a module's variable, which is freed with the module.
    is_owned: bool,
}

impl DeviceMemory {
    /// Refers to a module's variable, without owning it.
    pub(super) fn of_module(context: &Arc<Context>, address: u64, bytes: usize) -> Self {
        Self { context: context.clone(), address, bytes, is_owned: false }
    }

    pub(crate) fn len(&self) -> usize {
        self.bytes
    }

    pub(crate) fn new(context: &Arc<Context>, bytes: usize) -> Result<Self, CallError> {
        let cuda = context.timed();
        let mut address = 0;
        // SAFETY: `address` is valid for writing.
        unsafe { cuda.cuMemAlloc(&mut address, bytes) }?;
        let memory = Self { context: context.clone(), address, bytes, is_owned: true };
        // The memset runs on the default stream. Our streams do not wait for that, so the host must.
        // SAFETY: the range is the allocation.
        unsafe {
            cuda.cuMemsetD8(address, 0, bytes)?;
            cuda.cuStreamSynchronize(null_mut())?;
        }
        Ok(memory)
    }

    pub(crate) fn address(&self) -> u64 {
        self.address
    }

    /// Allocates memory and frees it again, to provoke a stall on the driver's locks. A failure to
    /// allocate is not an error, because the attempt takes the same locks.
    pub(crate) fn allocate_and_free(context: &Context, bytes: usize) -> Result<(), CallError> {
        let cuda = context.timed();
        let mut address = 0;
        // SAFETY: `address` is valid for writing, and nothing uses the memory.
        unsafe {
            match cuda.cuMemAlloc(&mut address, bytes) {
                Ok(()) => cuda.cuMemFree(address),
                Err(_) => Ok(()),
            }
        }
    }

    pub(crate) fn is_abandoned(&self) -> bool {
        self.context.is_abandoned()
    }

    /// Copies `from` into the memory at `offset`, and blocks until the GPU has it.
    pub(crate) fn write(&mut self, offset: usize, from: &[u8]) -> Result<(), CallError> {
        assert!(offset + from.len() <= self.bytes);
        // The copy may still be under way when its call returns, so a synchronize follows it.
        // SAFETY: both ranges are valid.
        self.context.enter(|cuda| unsafe {
            cuda.cuMemcpyHtoD(self.address + offset as u64, from.as_ptr().cast(), from.len())?;
            cuda.cuStreamSynchronize(null_mut())
        })
    }

    /// Fills `to` from the memory at `offset`, and blocks until the copy has ended.
    pub(crate) fn read(&self, offset: usize, to: &mut [u8]) -> Result<(), CallError> {
        // SAFETY: a slice is valid for writing.
        unsafe { self.read_to(to.as_mut_ptr(), offset, to.len()) }
    }

    /// Does what [`read`](Self::read) does, on a stream other than the default one.
    pub(crate) fn read_on(
        &self,
        stream: &DownloadStream,
        offset: usize,
        to: &mut [u8],
    ) -> Result<(), CallError> {
        assert!(offset + to.len() <= self.bytes);
        // SAFETY: the range is in this memory.
        unsafe { stream.copy(to, self.address + offset as u64) }
    }

    /// Does what [`read`](Self::read) does, for a destination that cannot be borrowed as a slice.
    ///
    /// # Safety
    /// `to` must be valid for writing `bytes`.
    pub(crate) unsafe fn read_to(
        &self,
        to: *mut u8,
        offset: usize,
        bytes: usize,
    ) -> Result<(), CallError> {
        assert!(offset + bytes <= self.bytes);
        // SAFETY: both ranges are valid, and the copy has ended when the call returns.
        self.context.enter(|cuda| unsafe {
            cuda.cuMemcpyDtoH(to.cast(), self.address + offset as u64, bytes)
        })
    }
}

impl Drop for DeviceMemory {
    fn drop(&mut self) {
        if self.is_owned {
            // SAFETY: the address came from `cuMemAlloc`. Work on the memory has ended, or the context
            // has been abandoned and this is not called.
            self.context.release(|cuda| unsafe { cuda.cuMemFree(self.address) });
        }
    }
}

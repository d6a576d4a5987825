//! The GPU's primary context, which a user's own CUDA code shares.

use std::ffi::{CStr, c_void};
use std::fmt;
use std::ptr::null_mut;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use cudarc::driver::sys::{CUcontext, CUctx_flags, CUdevice, CUdevice_attribute};

use super::api::{Api, Resource, TimedApi};
use super::error::CallError;
use crate::sys::toolkit::Release;

/// How a thread spends its time inside a synchronize. The driver's default differs by board.
#[derive(Clone, Copy)]
pub(crate) enum Waiting {
    Spin,
    Sleep,
}

/// The properties of a GPU and its driver.
#[derive(Clone, Debug)]
pub(crate) struct Device {
    pub(crate) name: String,
    pub(crate) multiprocessors: u32,
    /// The compute capability, times ten: 87 means 8.7.
    pub(crate) capability: u32,
    pub(crate) driver: Release,
    /// Whether the GPU shares its memory with the CPU, as on a Jetson.
    pub(crate) is_integrated: bool,
}

impl Device {
    /// Returns whether mapped host memory bypasses the CPU's caches. Jetsons before Xavier have no I/O
    /// coherence, so their driver maps it that way whatever the flags.
    pub(crate) fn has_uncached_host_memory(&self) -> bool {
        self.is_integrated && self.capability < 72
    }
}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { name, multiprocessors, driver, .. } = self;
        write!(f, "{name}, {multiprocessors} multiprocessors, driver for CUDA {driver}")
    }
}

/// An open GPU. Every CUDA object holds an `Arc` of its context.
pub(crate) struct Context {
    pub(crate) api: Api,
    pub(crate) device: Device,
    ordinal: CUdevice,
    handle: CUcontext,
    abandoned: AtomicBool,
    /// `None` for the primary context, which has the whole GPU.
    partition: Option<Partition>,
}

/// A part of the GPU's multiprocessors, which CUDA calls a green context.
struct Partition {
    green_context: *mut c_void,
    whole_gpu: Arc<Context>,
}

// SAFETY: the driver lets any thread use a context.
unsafe impl Send for Context {}
// SAFETY: as for `Send`.
unsafe impl Sync for Context {}

impl Context {
    /// Opens the first visible GPU, and makes its context current on this thread.
    pub(crate) fn open(api: Api, waiting: Waiting) -> Result<Arc<Self>, CallError> {
        let cuda = api.timed(None);
        let mut ordinal = 0;
        let mut handle = null_mut();
        // SAFETY: `ordinal` is valid for writing.
        unsafe {
            cuda.cuInit(0)?;
            cuda.cuDeviceGet(&mut ordinal, 0)?;
        }
        let device = query_device(cuda, ordinal)?;
        set_waiting(cuda, ordinal, waiting)?;
        // SAFETY: `handle` is valid for writing.
        unsafe { cuda.cuDevicePrimaryCtxRetain(&mut handle, ordinal) }?;
        let context = Self {
            api,
            device,
            ordinal,
            handle,
            abandoned: AtomicBool::new(false),
            partition: None,
        };
        // SAFETY: the context is retained.
        unsafe { context.timed().cuCtxSetCurrent(handle) }?;
        Ok(Arc::new(context))
    }

    /// Returns a context that has only this many multiprocessors, or the next higher number that the
    /// GPU can split off.
    pub(crate) fn confined_to(
        self: &Arc<Self>,
        multiprocessors: u32,
    ) -> Result<Arc<Self>, CallError> {
        /// `CU_DEV_RESOURCE_TYPE_SM`.
        const MULTIPROCESSORS: u32 = 1;
        /// `CU_GREEN_CTX_DEFAULT_STREAM`.
        const WITH_DEFAULT_STREAM: u32 = 1;
        /// The index of the word in a resource that holds its number of multiprocessors.
        const COUNT_WORD: usize = 24;
        let cuda = self.timed();
        let mut whole = Resource([0; 128]);
        let mut part = Resource([0; 128]);
        let mut part_count = 1;
        let mut description = null_mut();
        let mut green = null_mut();
        let mut handle = null_mut();
        // SAFETY: each output is valid for writing, and each input comes from the call before.
        unsafe {
            cuda.cuDeviceGetDevResource(self.ordinal, &mut whole, MULTIPROCESSORS)?;
            cuda.cuDevSmResourceSplitByCount(
                &mut part,
                &mut part_count,
                &whole,
                null_mut(),
                0,
                multiprocessors,
            )?;
            cuda.cuDevResourceGenerateDesc(&mut description, &mut part, 1)?;
            cuda.cuGreenCtxCreate(&mut green, description, self.ordinal, WITH_DEFAULT_STREAM)?;
            if let Err(error) = cuda.cuCtxFromGreenCtx(&mut handle, green) {
                let _ = cuda.cuGreenCtxDestroy(green);
                return Err(error);
            }
        }
        let api = self.api.clone();
        let device = Device { multiprocessors: part.0[COUNT_WORD], ..self.device.clone() };
        let abandoned = AtomicBool::new(false);
        let partition = Some(Partition { green_context: green, whole_gpu: self.clone() });
        Ok(Arc::new(Self { api, device, ordinal: self.ordinal, handle, abandoned, partition }))
    }

    /// Makes this the calling thread's context, for one of steadyframe's own threads. An error is
    /// ignored here, because the thread's next call then fails too.
    pub(crate) fn make_current(&self) {
        // SAFETY: the context is retained.
        let _ = unsafe { self.timed().cuCtxSetCurrent(self.handle) };
    }

    /// Marks the context as having work that may never finish. From then on nothing in it is freed,
    /// because a kernel might still write to the memory, and because freeing waits for the GPU.
    pub(crate) fn abandon(&self) {
        self.abandoned.store(true, SeqCst);
    }

    pub(crate) fn is_abandoned(&self) -> bool {
        self.abandoned.load(SeqCst)
    }

    /// Returns the driver's handles of the context and of its device, for another library to use.
    pub(crate) fn handles(&self) -> (*mut c_void, CUdevice) {
        (self.handle.cast(), self.ordinal)
    }

    /// Returns a handle for calls that belong to no stage.
    pub(super) fn timed(&self) -> TimedApi<'_> {
        self.api.timed(None)
    }

    /// Runs `calls` with this context current, and then restores the thread's previous context. Any
    /// thread may use this, including a user's.
    pub(super) fn enter(
        &self,
        calls: impl FnOnce(TimedApi) -> Result<(), CallError>,
    ) -> Result<(), CallError> {
        let cuda = self.timed();
        let mut previous = null_mut();
        // SAFETY: `previous` is valid for writing, and each context set is retained or was current.
        unsafe {
            cuda.cuCtxGetCurrent(&mut previous)?;
            if previous == self.handle {
                return calls(cuda);
            }
            cuda.cuCtxSetCurrent(self.handle)?;
            let result = calls(cuda);
            let restored = cuda.cuCtxSetCurrent(previous);
            result.and(restored)
        }
    }

    /// Runs a call that frees something, unless the context is abandoned. A failure is only logged:
    /// nothing can be done about it, and the run's own error says more.
    pub(super) fn release(&self, free: impl FnOnce(TimedApi) -> Result<(), CallError>) {
        if !self.is_abandoned()
            && let Err(error) = self.enter(free)
        {
            log::debug!("while freeing: {}", error.describe(&[]));
        }
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        if self.is_abandoned() {
            if let Some(partition) = &self.partition {
                partition.whole_gpu.abandon();
            }
            return;
        }
        // SAFETY: each call undoes the one that made the context. No object in the context is left,
        // because each held an `Arc` of it.
        let _ = unsafe {
            match &self.partition {
                Some(partition) => self.timed().cuGreenCtxDestroy(partition.green_context),
                None => self.timed().cuDevicePrimaryCtxRelease(self.ordinal),
            }
        };
    }
}

fn query_device(cuda: TimedApi, ordinal: CUdevice) -> Result<Device, CallError> {
    const MULTIPROCESSORS: u32 =
        CUdevice_attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT as u32;
    const MAJOR: u32 = CUdevice_attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR as u32;
    const MINOR: u32 = CUdevice_attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR as u32;
    const INTEGRATED: u32 = CUdevice_attribute::CU_DEVICE_ATTRIBUTE_INTEGRATED as u32;
    let mut integrated = 0;
    let mut name = [0_u8; 256];
    let mut multiprocessors = 0;
    let mut major = 0;
    let mut minor = 0;
    let mut version = 0;
    // SAFETY: each output is valid for writing, and the name's capacity is not overstated.
    unsafe {
        cuda.cuDeviceGetName(name.as_mut_ptr().cast(), 255, ordinal)?;
        cuda.cuDeviceGetAttribute(&mut multiprocessors, MULTIPROCESSORS, ordinal)?;
        cuda.cuDeviceGetAttribute(&mut major, MAJOR, ordinal)?;
        cuda.cuDeviceGetAttribute(&mut minor, MINOR, ordinal)?;
        cuda.cuDeviceGetAttribute(&mut integrated, INTEGRATED, ordinal)?;
        cuda.cuDriverGetVersion(&mut version)?;
    }
    Ok(Device {
        name: CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy().into_owned(),
        multiprocessors: multiprocessors.max(1) as u32,
        capability: (10 * major + minor) as u32,
        driver: Release::of_driver(version as u32),
        is_integrated: integrated != 0,
    })
}

/// Sets how the primary context waits, unless the program is already using that context. In that
/// case it keeps the flags that the program chose.
fn set_waiting(cuda: TimedApi, ordinal: CUdevice, waiting: Waiting) -> Result<(), CallError> {
    let policy = match waiting {
        Waiting::Spin => CUctx_flags::CU_CTX_SCHED_SPIN,
        Waiting::Sleep => CUctx_flags::CU_CTX_SCHED_BLOCKING_SYNC,
    };
    let mut flags = 0;
    let mut active = 0;
    // SAFETY: both outputs are valid for writing.
    unsafe { cuda.cuDevicePrimaryCtxGetState(ordinal, &mut flags, &mut active) }?;
    if active != 0 {
        return Ok(());
    }
    // SAFETY: the call takes no pointers.
    match unsafe { cuda.cuDevicePrimaryCtxSetFlags(ordinal, policy as u32) } {
        Err(error) if error.code == CallError::CONTEXT_ACTIVE => Ok(()),
        result => result,
    }
}

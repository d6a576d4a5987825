//! The GPU's primary context, which a user's own CUDA code shares.

use std::ffi::{CStr, c_void};
use std::fmt;
use std::ptr::null_mut;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use cudarc::driver::sys::{CUcontext, CUctx_flags, CUdevice, CUdevice_attribute};

use super::api::{Resource, TimedApi};
use super::{Api, CallError};
use crate::sys::toolkit::Release;

/// How a thread spends its time inside a synchronize. The driver's default differs by board.
#[derive(Clone, Copy)]
pub(crate) enum Waiting {
    Spin,
    Sleep,
}

#[derive(Clone, Debug)]
pub(crate) struct Device {
    pub(crate) name: String,
    pub(crate) multiprocessors: u32,
    /// 87 is compute capability 8.7.
    pub(crate) capability: u32,
    pub(crate) driver: Release,
    /// It shares its memory with the CPU, as on a Jetson.
    pub(crate) is_integrated: bool,
}

impl Device {
    /// Whether mapped host memory bypasses the CPU's caches. Jetsons before Xavier have no I/O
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

pub(crate) struct Context {
    pub(crate) api: Api,
    pub(crate) device: Device,
    ordinal: CUdevice,
    handle: CUcontext,
    abandoned: AtomicBool,
    /// If this is a part of the GPU: its green context, and the whole.
    part_of: Option<(*mut c_void, Arc<Self>)>,
}

// SAFETY: the driver lets any thread use a context.
unsafe impl Send for Context {}
// SAFETY: as for `Send`.
unsafe impl Sync for Context {}

impl Context {
    /// Opens the first visible GPU, and makes its context this thread's.
    pub(crate) fn open(api: Api, waiting: Waiting) -> Result<Arc<Self>, CallError> {
        let cuda = api.timed(None);
        let mut ordinal = 0;
        let mut handle = null_mut();
        // SAFETY: `ordinal` is valid for writing.
        unsafe {
            cuda.cuInit(0)?;
            cuda.cuDeviceGet(&mut ordinal, 0)?;
        }
        let device = describe(cuda, ordinal)?;
        choose_waiting(cuda, ordinal, waiting)?;
        // SAFETY: `handle` is valid for writing.
        unsafe { cuda.cuDevicePrimaryCtxRetain(&mut handle, ordinal) }?;
        let context =
            Self { api, device, ordinal, handle, abandoned: AtomicBool::new(false), part_of: None };
        // SAFETY: the context is retained.
        unsafe { context.timed().cuCtxSetCurrent(handle) }?;
        Ok(Arc::new(context))
    }

    /// A context with only so many multiprocessors, or the next count that the GPU can split off.
    pub(crate) fn confined_to(
        self: &Arc<Self>,
        multiprocessors: u32,
    ) -> Result<Arc<Self>, CallError> {
        const MULTIPROCESSORS: u32 = 1;
        const WITH_DEFAULT_STREAM: u32 = 1;
        /// The word of a resource that holds their count.
        const COUNT: usize = 24;
        let cuda = self.timed();
        let mut whole = Resource([0; 128]);
        let mut part = Resource([0; 128]);
        let mut description = null_mut();
        let mut green = null_mut();
        let mut handle = null_mut();
        // SAFETY: each output is valid for writing, and each input comes from the call before.
        unsafe {
            cuda.cuDeviceGetDevResource(self.ordinal, &mut whole, MULTIPROCESSORS)?;
            cuda.cuDevSmResourceSplitByCount(
                &mut part,
                &mut 1,
                &whole,
                null_mut(),
                0,
                multiprocessors,
            )?;
            cuda.cuDevResourceGenerateDesc(&mut description, &mut part, 1)?;
            cuda.cuGreenCtxCreate(&mut green, description, self.ordinal, WITH_DEFAULT_STREAM)?;
            cuda.cuCtxFromGreenCtx(&mut handle, green)
                .inspect_err(|_| _ = cuda.cuGreenCtxDestroy(green))?;
        }
        let api = self.api.clone();
        let device = Device { multiprocessors: part.0[COUNT], ..self.device.clone() };
        let abandoned = AtomicBool::new(false);
        let part_of = Some((green, self.clone()));
        Ok(Arc::new(Self { api, device, ordinal: self.ordinal, handle, abandoned, part_of }))
    }

    /// For a thread of ours. Should this fail, so will its next call.
    pub(crate) fn make_current(&self) {
        // SAFETY: the context is retained.
        let _ = unsafe { self.timed().cuCtxSetCurrent(self.handle) };
    }

    /// For when GPU work may never finish: from now on nothing is freed, since a kernel might
    /// still write to it, and since freeing waits for the GPU.
    pub(crate) fn abandon(&self) {
        self.abandoned.store(true, SeqCst);
    }

    pub(crate) fn is_abandoned(&self) -> bool {
        self.abandoned.load(SeqCst)
    }

    pub(super) fn timed(&self) -> TimedApi<'_> {
        self.api.timed(None)
    }

    /// Makes calls from any thread, and leaves it with the context that it had.
    pub(super) fn enter(
        &self,
        calls: impl FnOnce(TimedApi) -> Result<(), CallError>,
    ) -> Result<(), CallError> {
        let cuda = self.timed();
        let mut theirs = null_mut();
        // SAFETY: `theirs` is valid for writing, and each context set is retained or was current.
        unsafe {
            cuda.cuCtxGetCurrent(&mut theirs)?;
            if theirs == self.handle {
                return calls(cuda);
            }
            cuda.cuCtxSetCurrent(self.handle)?;
            calls(cuda).and(cuda.cuCtxSetCurrent(theirs))
        }
    }

    /// Frees something. A failure leaves nothing to be done, and the run's own error says more.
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
        // SAFETY: each call undoes the one that made the context; all that lived in it held an `Arc`.
        let _ = unsafe {
            match &self.part_of {
                Some((_, whole)) if self.is_abandoned() => return whole.abandon(),
                Some((green, _)) => self.timed().cuGreenCtxDestroy(*green),
                None if self.is_abandoned() => return,
                None => self.timed().cuDevicePrimaryCtxRelease(self.ordinal),
            }
        };
    }
}

fn describe(cuda: TimedApi, ordinal: CUdevice) -> Result<Device, CallError> {
    const MULTIPROCESSORS: u32 =
        CUdevice_attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT as u32;
    const MAJOR: u32 = CUdevice_attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR as u32;
    const MINOR: u32 = CUdevice_attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR as u32;
    const INTEGRATED: u32 = CUdevice_attribute::CU_DEVICE_ATTRIBUTE_INTEGRATED as u32;
    let mut integrated = 0;
    let mut name = [0_u8; 256];
    let [mut multiprocessors, mut major, mut minor, mut version] = [0; 4];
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

/// A context that the program already uses keeps the flags that it chose.
fn choose_waiting(cuda: TimedApi, ordinal: CUdevice, waiting: Waiting) -> Result<(), CallError> {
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

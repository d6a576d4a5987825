//! The driver's entry points, resolved once. Every call through here is checked and timed.
//!
//! `cudarc`'s own wrappers panic on a missing symbol, lack the forms that CUDA 10.2 needs, and
//! return an enum that a newer driver's codes would overflow. So we take its loader and its types.

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::ptr::NonNull;

use cudarc::driver::sys::{
    self, CUcontext, CUdevice, CUdeviceptr, CUevent, CUfunction, CUgraph, CUgraphExec, CUgraphNode,
    CUmodule, CUstream,
};

use super::CallError;
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::span::{self, Activity, SpanKey};
use crate::sys::toolkit::Release;

/// Declares [`Call`], the symbols to try for each (best first), and a method that makes it.
macro_rules! entry_points {
    ($($call:ident $(in [$($symbol:literal),+])? ($($argument:ident: $type:ty),*);)+) => {
        #[allow(non_camel_case_types)]
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub(crate) enum Call { $($call,)+ }

        pub(crate) const CALL_NAMES: &[&str] = &[$(stringify!($call),)+];
        const SYMBOLS: &[&[&str]] = &[$(entry_points!(@symbols $call $($($symbol)+)?),)+];

        #[allow(non_snake_case, clippy::too_many_arguments)]
        impl TimedApi<'_> {
            $(pub(super) unsafe fn $call(self, $($argument: $type),*) -> Result<(), CallError> {
                self.call(Call::$call, |entry| {
                    type Function = unsafe extern "C" fn($($type),*) -> u32;
                    // SAFETY: the symbol has this signature in every version of `cuda.h`, and the
                    // caller vouches for the arguments.
                    unsafe { std::mem::transmute::<*mut c_void, Function>(entry)($($argument),*) }
                })
            })+
        }
    };
    (@symbols $call:ident) => { &[stringify!($call)] };
    (@symbols $call:ident $($symbol:literal)+) => { &[$($symbol),+] };
}

entry_points! {
    cuInit(flags: c_uint);
    cuDriverGetVersion(version: *mut c_int);
    cuGetErrorName(code: u32, name: *mut *const c_char);
    cuDeviceGet(device: *mut CUdevice, ordinal: c_int);
    cuDeviceGetName(name: *mut c_char, capacity: c_int, device: CUdevice);
    cuDeviceGetAttribute(value: *mut c_int, attribute: c_uint, device: CUdevice);
    cuDevicePrimaryCtxGetState(device: CUdevice, flags: *mut c_uint, active: *mut c_int);
    cuDevicePrimaryCtxSetFlags in ["cuDevicePrimaryCtxSetFlags_v2", "cuDevicePrimaryCtxSetFlags"]
        (device: CUdevice, flags: c_uint);
    cuDevicePrimaryCtxRetain(context: *mut CUcontext, device: CUdevice);
    cuDevicePrimaryCtxRelease in ["cuDevicePrimaryCtxRelease_v2", "cuDevicePrimaryCtxRelease"]
        (device: CUdevice);
    cuCtxGetCurrent(context: *mut CUcontext);
    cuCtxSetCurrent(context: CUcontext);
    cuCtxGetStreamPriorityRange(least: *mut c_int, greatest: *mut c_int);
    cuMemAlloc in ["cuMemAlloc_v2"] (address: *mut CUdeviceptr, bytes: usize);
    cuMemFree in ["cuMemFree_v2"] (address: CUdeviceptr);
    cuMemsetD8 in ["cuMemsetD8_v2"] (address: CUdeviceptr, value: u8, bytes: usize);
    cuMemcpyHtoD in ["cuMemcpyHtoD_v2"] (to: CUdeviceptr, from: *const c_void, bytes: usize);
    cuMemcpyDtoH in ["cuMemcpyDtoH_v2"] (to: *mut c_void, from: CUdeviceptr, bytes: usize);
    cuMemcpyHtoDAsync in ["cuMemcpyHtoDAsync_v2"]
        (to: CUdeviceptr, from: *const c_void, bytes: usize, stream: CUstream);
    cuMemHostAlloc(host: *mut *mut c_void, bytes: usize, flags: c_uint);
    cuMemFreeHost(host: *mut c_void);
    cuMemHostRegister in ["cuMemHostRegister_v2"] (host: *mut c_void, bytes: usize, flags: c_uint);
    cuMemHostUnregister(host: *mut c_void);
    cuMemHostGetDevicePointer in ["cuMemHostGetDevicePointer_v2"]
        (address: *mut CUdeviceptr, host: *mut c_void, flags: c_uint);
    cuModuleLoadDataEx(
        module: *mut CUmodule, image: *const c_void, count: c_uint, options: *mut c_uint, values: *mut *mut c_void
    );
    cuModuleGetGlobal in ["cuModuleGetGlobal_v2"]
        (address: *mut CUdeviceptr, bytes: *mut usize, module: CUmodule, name: *const c_char);
    cuModuleUnload(module: CUmodule);
    cuModuleGetFunction(function: *mut CUfunction, module: CUmodule, name: *const c_char);
    cuOccupancyMaxActiveBlocksPerMultiprocessor(
        blocks: *mut c_int, function: CUfunction, threads: c_int, dynamic_shared_bytes: usize
    );
    cuStreamCreateWithPriority(stream: *mut CUstream, flags: c_uint, priority: c_int);
    cuStreamDestroy in ["cuStreamDestroy_v2"] (stream: CUstream);
    cuStreamSynchronize(stream: CUstream);
    cuStreamQuery(stream: CUstream);
    cuStreamWaitEvent(stream: CUstream, event: CUevent, flags: c_uint);
    cuEventCreate(event: *mut CUevent, flags: c_uint);
    cuEventDestroy in ["cuEventDestroy_v2"] (event: CUevent);
    cuEventRecord(event: CUevent, stream: CUstream);
    cuLaunchKernel(
        function: CUfunction, grid_x: c_uint, grid_y: c_uint, grid_z: c_uint,
        block_x: c_uint, block_y: c_uint, block_z: c_uint, shared_bytes: c_uint,
        stream: CUstream, arguments: *mut *mut c_void, extra: *mut *mut c_void
    );
    cuStreamBeginCapture in ["cuStreamBeginCapture_v2"] (stream: CUstream, mode: c_uint);
    cuStreamEndCapture(stream: CUstream, graph: *mut CUgraph);
    cuGraphInstantiate in ["cuGraphInstantiate_v2", "cuGraphInstantiate"] (
        executable: *mut CUgraphExec, graph: CUgraph,
        failed_node: *mut CUgraphNode, log: *mut c_char, log_bytes: usize
    );
    cuGraphLaunch(executable: CUgraphExec, stream: CUstream);
    cuGraphExecDestroy(executable: CUgraphExec);
    cuGraphDestroy(graph: CUgraph);
    cuLaunchHostFunc(stream: CUstream, function: extern "C" fn(*mut c_void), argument: *mut c_void);
    // The first form cannot be captured, and is off by default.
    cuStreamWaitValue32 in ["cuStreamWaitValue32_v2"]
        (stream: CUstream, address: CUdeviceptr, value: u32, flags: c_uint);
    cuDeviceGetDevResource(device: CUdevice, resource: *mut Resource, kind: c_uint);
    cuDevSmResourceSplitByCount(
        parts: *mut Resource, count: *mut c_uint, whole: *const Resource, rest: *mut Resource,
        flags: c_uint, least: c_uint
    );
    cuDevResourceGenerateDesc(description: *mut *mut c_void, resources: *mut Resource, count: c_uint);
    cuGreenCtxCreate(green: *mut *mut c_void, description: *mut c_void, device: CUdevice, flags: c_uint);
    cuCtxFromGreenCtx(context: *mut CUcontext, green: *mut c_void);
    cuGreenCtxDestroy(green: *mut c_void);
}

/// A driver may lack the calls from here on: it loses what they are for, and no more.
const FIRST_GRAPH_CALL: usize = Call::cuStreamBeginCapture as usize;

/// `CUdevResource`, which takes 144 bytes, with room to grow.
#[repr(C, align(8))]
pub(super) struct Resource(pub(super) [u32; 128]);

/// Our own activities, and the calls above.
pub(crate) const ACTIVITY_COUNT: u8 = (Activity::NAMES.len() + CALL_NAMES.len()) as u8;

impl Call {
    fn activity(self) -> Activity {
        Activity(Activity::NAMES.len() as u8 + self as u8)
    }
}

#[derive(Clone)]
pub(crate) struct Api {
    entries: [Option<NonNull<c_void>>; CALL_NAMES.len()],
}

// SAFETY: the entries are addresses of thread-safe functions, in a library that is never unloaded.
unsafe impl Send for Api {}
// SAFETY: as for `Send`.
unsafe impl Sync for Api {}

impl Api {
    /// The installed driver, or `None` if there is none. One that is there but broken is an error.
    pub(crate) fn load() -> Result<Option<Self>> {
        // SAFETY: loading runs the driver's initialisers, which any CUDA program has to trust.
        if !unsafe { sys::is_culib_present() } {
            return match loader_complaint() {
                Some(complaint) => Err(Error::new(
                    ErrorKind::Cuda,
                    format!(
                        "the CUDA driver is installed but does not load: {complaint}. Reinstall it \
                         (in a container, use --runtime nvidia), or run with --backend cpu"
                    ),
                )),
                None => Ok(None),
            };
        }
        // SAFETY: the library is present, and a symbol is only taken as an address.
        Self::resolve(|name| unsafe { sys::culib().get::<*mut c_void>(name).ok().map(|s| *s) })
            .map(Some)
    }

    pub(crate) fn resolve(find: impl Fn(&str) -> Option<*mut c_void>) -> Result<Self> {
        let entries = std::array::from_fn(|call| {
            SYMBOLS[call].iter().find_map(|symbol| find(symbol).and_then(NonNull::new))
        });
        match entries[..FIRST_GRAPH_CALL].iter().position(Option::is_none) {
            None => Ok(Self { entries }),
            Some(call) => Err(Error::new(
                ErrorKind::Cuda,
                format!(
                    "the CUDA driver lacks {}: install the driver for CUDA 10.2 or later, or run \
                     with --backend cpu",
                    CALL_NAMES[call]
                ),
            )),
        }
    }

    /// The first call that graphs need and this driver lacks.
    pub(crate) fn missing_for_graphs(&self) -> Option<&'static str> {
        let mut calls = FIRST_GRAPH_CALL..=Call::cuGraphDestroy as usize;
        calls.find(|&call| self.entries[call].is_none()).map(|call| CALL_NAMES[call])
    }

    /// The way to make a call, timed under the name of the stage that it serves.
    pub(super) fn timed(&self, stage: Option<u8>) -> TimedApi<'_> {
        TimedApi { api: self, stage }
    }
}

#[derive(Clone, Copy)]
pub(super) struct TimedApi<'a> {
    api: &'a Api,
    stage: Option<u8>,
}

impl TimedApi<'_> {
    fn call(self, call: Call, make: impl FnOnce(*mut c_void) -> u32) -> Result<(), CallError> {
        let key = SpanKey { activity: call.activity(), stage: self.stage };
        let code = match self.api.entries[call as usize] {
            Some(entry) => span::timed(key, || make(entry.as_ptr())),
            None => CallError::NOT_SUPPORTED,
        };
        match code {
            0 => Ok(()),
            _ => Err(CallError { call, stage: self.stage, code, name: self.name_of(call, code) }),
        }
    }

    fn name_of(self, call: Call, code: u32) -> Option<&'static CStr> {
        if call == Call::cuGetErrorName || code == CallError::NOT_READY {
            return None;
        }
        let mut name = std::ptr::null();
        // SAFETY: on success the driver has stored a string that lives as long as it does.
        unsafe { self.cuGetErrorName(code, &mut name).ok().map(|()| CStr::from_ptr(name)) }
    }
}

/// The release of the installed driver, if there is one. Asking neither starts CUDA nor opens a GPU.
pub(crate) fn installed_driver() -> Option<Release> {
    type GetVersion = unsafe extern "C" fn(&mut c_int) -> u32;
    let mut version = 0;
    // SAFETY: loading is as in `Api::load`, and the library is never unloaded. The symbol has this
    // signature in every `cuda.h`, and may be called before `cuInit`.
    let code = unsafe {
        let driver = std::mem::ManuallyDrop::new(libloading::Library::new("libcuda.so.1").ok()?);
        driver.get::<GetVersion>("cuDriverGetVersion").ok()?(&mut version)
    };
    (code == 0).then(|| Release::of_driver(version as u32))
}

/// Why the driver does not load, unless the reason is that there is none.
fn loader_complaint() -> Option<String> {
    // SAFETY: as in `load`; the message is copied before this thread calls the loader again.
    let complaint = unsafe {
        libc::dlopen(c"libcuda.so.1".as_ptr(), libc::RTLD_LAZY);
        CStr::from_ptr(NonNull::new(libc::dlerror())?.as_ptr()).to_string_lossy().into_owned()
    };
    // The loader names a file that it found by its path, and one that it did not by its name.
    (!complaint.starts_with("libcuda.so.1:")).then_some(complaint)
}

//! Loads the CUDA driver and makes calls to it. Every call is checked and timed.
//!
//! `cudarc`'s own wrappers panic on a missing symbol, lack the forms that CUDA 10.2 needs, and
//! return an enum that cannot hold a newer driver's error codes. So only its loader and its types
//! are used.

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::ptr::NonNull;

use cudarc::driver::sys::{
    self, CUcontext, CUdevice, CUdeviceptr, CUevent, CUfunction, CUgraph, CUgraphExec, CUgraphNode,
    CUmodule, CUstream,
};

use super::entry_points::{
    CALL_NAMES, Call, FIRST_OPTIONAL_CALL, GRAPH_CALLS, SYMBOLS, with_entry_points,
};
use super::error::CallError;
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::span::{self, SpanKey};
use crate::sys::toolkit::Release;

/// Stands for `CUdevResource`, which has 144 bytes. It is larger, in case a later driver's has grown.
#[repr(C, align(8))]
pub(super) struct Resource(pub(super) [u32; 128]);

/// `CUeglFrame`.
#[derive(Default)]
#[repr(C)]
pub(super) struct EglFrame {
    pub(super) planes: [u64; 3],
    width_height_and_depth: [u32; 3],
    pub(super) pitch: u32,
    pub(super) plane_count: u32,
    channels: u32,
    pub(super) frame_type: u32,
    formats: [u32; 2],
}

/// The address of each of the driver's functions, or `None` for an optional one that it lacks.
#[derive(Clone)]
pub(crate) struct Api {
    entries: [Option<NonNull<c_void>>; CALL_NAMES.len()],
}

// SAFETY: the entries are addresses of thread-safe functions, in a library that is never unloaded.
unsafe impl Send for Api {}
// SAFETY: as for `Send`.
unsafe impl Sync for Api {}

impl Api {
    /// Loads the installed driver. Returns `None` if there is none, and an error if it is broken.
    pub(crate) fn load() -> Result<Option<Self>> {
        // SAFETY: loading runs the driver's initialisers, which any CUDA program has to trust.
        if !unsafe { sys::is_culib_present() } {
            return match load_error() {
                Some(reason) => Err(Error::new(
                    ErrorKind::Cuda,
                    format!(
                        "the CUDA driver is installed but does not load: {reason}. Reinstall it \
                         (in a container, use --runtime nvidia), or run with --backend cpu"
                    ),
                )),
                None => Ok(None),
            };
        }
        // SAFETY: the library is present, and a symbol is only taken as an address.
        let find = |name: &str| unsafe { Some(*sys::culib().get::<*mut c_void>(name).ok()?) };
        Self::resolve(find).map(Some)
    }

    /// Looks up every entry point with `find`, which tests replace with a scripted driver's.
    pub(crate) fn resolve(find: impl Fn(&str) -> Option<*mut c_void>) -> Result<Self> {
        let entries = std::array::from_fn(|call| {
            SYMBOLS[call].iter().find_map(|symbol| find(symbol).and_then(NonNull::new))
        });
        match entries[..FIRST_OPTIONAL_CALL].iter().position(Option::is_none) {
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

    /// Returns the name of the first call that graphs need and this driver lacks.
    pub(crate) fn missing_for_graphs(&self) -> Option<&'static str> {
        let mut calls = GRAPH_CALLS;
        calls.find(|&call| self.entries[call].is_none()).map(|call| CALL_NAMES[call])
    }

    /// Returns a handle for making calls, whose spans carry the name of `stage`.
    pub(super) fn timed(&self, stage: Option<u8>) -> TimedApi<'_> {
        TimedApi { api: self, stage }
    }
}

/// Has a method for each entry point, which records the call as a span of the calling thread.
#[derive(Clone, Copy)]
pub(super) struct TimedApi<'a> {
    api: &'a Api,
    stage: Option<u8>,
}

macro_rules! declare_methods {
    ($($call:ident $(in [$($symbol:literal),+])? ($($argument:ident: $type:ty),*);)+) => {
        #[allow(non_snake_case, clippy::too_many_arguments)]
        impl TimedApi<'_> {
            $(pub(super) unsafe fn $call(self, $($argument: $type),*) -> Result<(), CallError> {
                self.call(Call::$call, |entry| {
                    type Function = unsafe extern "C" fn($($type),*) -> u32;
                    // SAFETY: the symbol has this signature in every version of `cuda.h`, and the
                    // caller promises that the arguments are valid.
                    unsafe { std::mem::transmute::<*mut c_void, Function>(entry)($($argument),*) }
                })
            })+
        }
    };
}
with_entry_points!(declare_methods);

impl TimedApi<'_> {
    /// Times `make`, which is given the entry point's address, and converts its result code.
    fn call(self, call: Call, make: impl FnOnce(*mut c_void) -> u32) -> Result<(), CallError> {
        let key = SpanKey { activity: call.activity(), stage: self.stage };
        let code = match self.api.entries[call as usize] {
            Some(entry) => span::timed(key, || make(entry.as_ptr())),
            None => CallError::NOT_SUPPORTED,
        };
        match code {
            0 => Ok(()),
            _ => {
                Err(CallError { call, stage: self.stage, code, name: self.error_name(call, code) })
            }
        }
    }

    /// Returns the driver's name for the error `code` that `call` returned.
    fn error_name(self, call: Call, code: u32) -> Option<&'static CStr> {
        // The first case would recurse. The second is the usual answer to a poll, and no failure.
        if call == Call::cuGetErrorName || code == CallError::NOT_READY {
            return None;
        }
        let mut name = std::ptr::null();
        // SAFETY: `name` is valid for writing.
        unsafe { self.cuGetErrorName(code, &mut name) }.ok()?;
        // SAFETY: the driver has stored a string of its own, and it is never unloaded.
        Some(unsafe { CStr::from_ptr(name) })
    }
}

/// Returns the release of the installed driver, if there is one. This neither initialises CUDA nor
/// opens a GPU.
pub(crate) fn installed_driver() -> Option<Release> {
    type GetVersion = unsafe extern "C" fn(&mut c_int) -> u32;
    let mut version = 0;
    // SAFETY: loading is as in `Api::load`, and the library is never unloaded. The symbol has this
    // signature in every `cuda.h`, and may be called before `cuInit`.
    let code = unsafe {
        let driver = std::mem::ManuallyDrop::new(libloading::Library::new("libcuda.so.1").ok()?);
        driver.get::<GetVersion>("cuDriverGetVersion").ok()?(&mut version)
    };
    if code != 0 {
        return None;
    }
    Some(Release::of_driver(version as u32))
}

/// Returns the dynamic loader's reason for not loading the driver, or `None` if the reason is that no
/// driver is installed.
fn load_error() -> Option<String> {
    // SAFETY: loading is as in `Api::load`. The message is copied before this thread calls the loader
    // again.
    let message = unsafe {
        libc::dlopen(c"libcuda.so.1".as_ptr(), libc::RTLD_LAZY);
        CStr::from_ptr(NonNull::new(libc::dlerror())?.as_ptr()).to_string_lossy().into_owned()
    };
    // The loader names a file that it found by its path, and one that it did not by its name.
    let is_absent = message.starts_with("libcuda.so.1:");
    if is_absent { None } else { Some(message) }
}

//! What `steadyframe watch` puts into a program. The CUDA driver loads it, and it has CUPTI call it
//! around each driver call. It only writes records: whatever goes wrong, the program goes on.
#![allow(unsafe_code)]

mod cupti;
#[path = "../../../sys/cupti/refusal.rs"]
mod refusal;
mod ring;
mod system;
mod thread;

use std::cell::RefCell;
use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::mem::ManuallyDrop;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::sync::atomic::{
    AtomicBool,
    Ordering::{Relaxed, Release},
};

use cupti::Cupti;
use ring::*;
use thread::Thread;

const DRIVER_DOMAIN: u32 = 1;
const NVTX_DOMAIN: u32 = 5;

/// The head of `CUpti_CallbackData`.
#[repr(C)]
struct DriverCall {
    is_exit: u32,
    name: *const c_char,
    arguments: *const u64,
    result: *const u32,
    kernel: *const c_char,
}

/// The head of `CUpti_NvtxData`.
#[repr(C)]
struct NvtxCall {
    _name: *const c_char,
    arguments: *const *const c_void,
}

/// `nvtxEventAttributes_t`.
#[repr(C)]
struct Attributes {
    _others: [u64; 4],
    message_type: u32,
    message: *const c_char,
}

struct Settings {
    folder: PathBuf,
    /// A link in `/proc` that goes when it ends.
    watcher: PathBuf,
    range: Option<CString>,
}

static SETTINGS: OnceLock<Option<Settings>> = OnceLock::new();
static PROCESS: OnceLock<Option<&Ring>> = OnceLock::new();
/// The one that makes the callbacks.
static CUPTI: OnceLock<Cupti> = OnceLock::new();
/// A child of `fork` has its parent's rings.
static IS_FORKED: AtomicBool = AtomicBool::new(false);

// With no destructor of its own, which `exit` would run before the program's handlers make their calls.
thread_local!(static THREAD: RefCell<ManuallyDrop<Option<Thread>>> = RefCell::new(ManuallyDrop::new(begin_thread())));

fn begin_thread() -> Option<Thread> {
    extern "C" fn end_thread(_: *mut c_void) {
        THREAD.with(|thread| {
            thread.try_borrow_mut().map(|mut thread| drop(thread.take())).unwrap_or(())
        });
    }
    static KEY: OnceLock<Option<u32>> = OnceLock::new();
    let mut key = 0;
    let key = (*KEY
        .get_or_init(|| (system::pthread_key_create(&mut key, end_thread) == 0).then_some(key)))?;
    system::pthread_setspecific(key, 1);
    Thread::new(&settings().filter(|it| it.watcher.exists())?.folder)
}

fn is_on() -> bool {
    !IS_FORKED.load(Relaxed)
}

fn settings() -> Option<&'static Settings> {
    let read = || {
        let folder = std::env::var_os(FOLDER_VARIABLE)?.into();
        let watcher = Path::new("/proc").join(std::env::var_os(WATCHER_VARIABLE)?).join("cwd");
        Some(Settings {
            folder,
            watcher,
            range: std::env::var_os(RANGE_VARIABLE)
                .and_then(|name| CString::new(name.into_vec()).ok()),
        })
    };
    SETTINGS.get_or_init(read).as_ref()
}

unsafe extern "C" fn callback(_: *mut c_void, domain: u32, id: u32, data: *const c_void) {
    // SAFETY: CUPTI gives each domain its own struct, and each function its own arguments.
    let note = |thread: &mut Thread| unsafe {
        match domain {
            DRIVER_DOMAIN => match &*data.cast() {
                DriverCall { is_exit: 0, name, kernel, arguments, .. } => {
                    thread.enter(id as usize, *name, *kernel, *arguments)
                }
                DriverCall { result, .. } => {
                    thread.leave(id as usize, result.as_ref().copied().unwrap_or(0))
                }
            },
            NVTX_DOMAIN => note_range(thread, id, (*data.cast::<NvtxCall>()).arguments),
            _ => {}
        }
    };
    if is_on() {
        let _ = THREAD
            .try_with(|thread| thread.try_borrow_mut().map(|mut thread| thread.as_mut().map(note)));
    }
}

/// # Safety
/// The arguments must be those of the NVTX function with that number.
unsafe fn note_range(thread: &mut Thread, id: u32, arguments: *const *const c_void) {
    const ASCII: u32 = 1;
    // SAFETY: the caller vouches for them.
    let name = unsafe {
        let message = |index| {
            (*arguments.add(index))
                .cast::<Attributes>()
                .as_ref()
                .filter(|it| it.message_type == ASCII)
                .map(|it| it.message)
        };
        let name = match id {
            8 => Some((*arguments).cast()), // nvtxRangePushA
            9 => None,                      // nvtxRangePushW
            10 => message(0),               // nvtxRangePushEx
            33 => message(1),               // nvtxDomainRangePushEx
            11 | 34 => return thread.pop_range(),
            _ => return,
        };
        name.filter(|name| !name.is_null()).map(|name| CStr::from_ptr(name))
    };
    thread.push_range(name.is_some() && name == settings().and_then(|it| it.range.as_deref()));
}

/// Returns the `refusal` of the process's ring.
fn subscribe(settings: &Settings) -> u32 {
    let domains: &[u32] = match settings.range {
        Some(_) => &[DRIVER_DOMAIN, NVTX_DOMAIN],
        None => &[DRIVER_DOMAIN],
    };
    match cupti::subscribe(callback, domains) {
        Ok(cupti) => {
            CUPTI.get_or_init(|| cupti);
            0
        }
        Err(refusal) => refusal,
    }
}

extern "C" fn on_exit() {
    PROCESS
        .get()
        .copied()
        .flatten()
        .filter(|_| is_on())
        .inspect(|ring| ring.has_ended.store(1, Release));
}

extern "C" fn in_child() {
    IS_FORKED.store(true, Relaxed);
}

/// The driver calls it from `cuInit`.
#[unsafe(no_mangle)]
pub extern "C" fn InitializeInjection() -> c_int {
    if let Some(settings) = settings().filter(|it| it.watcher.exists()) {
        PROCESS.get_or_init(|| {
            system::pthread_atfork(None, None, Some(in_child));
            system::atexit(on_exit);
            // The first one loads the unwinder.
            system::caller();
            thread::new_ring(&settings.folder, 0, subscribe(settings))
        });
    }
    1
}

/// NVTX calls it, perhaps before CUDA has started. It has to reach the same CUPTI.
///
/// # Safety
/// `exports` must be NVTX's.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn InitializeInjectionNvtx2(exports: *mut c_void) -> c_int {
    InitializeInjection();
    let Some(initialize) = CUPTI.get().and_then(|cupti| cupti.initialize_nvtx) else { return 0 };
    // SAFETY: the caller vouches for `exports`.
    unsafe { initialize(exports) }
}

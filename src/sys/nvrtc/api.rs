//! NVRTC's entry points, in one loaded copy of the library.
// The lock is taken only during set-up, never for a frame.
#![allow(clippy::disallowed_types)]

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::mem::ManuallyDrop;
use std::path::Path;
use std::ptr::null_mut;
use std::sync::{Mutex, PoisonError};

use libloading::Library;

use crate::sys::toolkit::Release;

type Program = *mut c_void;
type Strings = *const *const c_char;
type GetSize = unsafe extern "C" fn(Program, *mut usize) -> c_int;
type GetText = unsafe extern "C" fn(Program, *mut u8) -> c_int;

/// Serializes all calls. If two threads make their first calls to NVRTC 10.2 at once, the process crashes when it exits.
static CALL_LOCK: Mutex<()> = Mutex::new(());

/// A source file or a header, held in memory.
#[derive(Clone, Copy)]
pub(crate) struct SourceFile<'a> {
    pub(crate) name: &'a CStr,
    pub(crate) text: &'a CStr,
}

/// The pair of functions that fetch one of a program's outputs.
#[derive(Clone, Copy)]
struct Output {
    get_size: GetSize,
    get_text: GetText,
}

pub(super) struct Api {
    pub(super) release: Release,
    create: unsafe extern "C" fn(
        *mut Program,
        *const c_char,
        *const c_char,
        c_int,
        Strings,
        Strings,
    ) -> c_int,
    compile: unsafe extern "C" fn(Program, c_int, Strings) -> c_int,
    destroy: unsafe extern "C" fn(*mut Program) -> c_int,
    ptx: Output,
    log: Output,
}

/// Loads a library and never unloads it, so that its symbols stay valid.
pub(super) fn load_library(path: &Path) -> Option<ManuallyDrop<Library>> {
    // SAFETY: loading runs the library's initialisers, which any of its users has to trust.
    unsafe { Library::new(path) }.ok().map(ManuallyDrop::new)
}

impl Api {
    /// Returns `None` unless the file loads and has all the entry points.
    pub(super) fn load(path: &Path) -> Option<Self> {
        let _lock = CALL_LOCK.lock().unwrap_or_else(PoisonError::into_inner);
        let library = load_library(path)?;
        let mut release = Release::new(0, 0);
        // SAFETY: each symbol has this signature in every `nvrtc.h`, and the library is never
        // unloaded. The version's two numbers are positive `int`s.
        unsafe {
            let version: unsafe extern "C" fn(&mut u32, &mut u32) -> c_int =
                *library.get("nvrtcVersion").ok()?;
            version(&mut release.major, &mut release.minor);
            Some(Self {
                release,
                create: *library.get("nvrtcCreateProgram").ok()?,
                compile: *library.get("nvrtcCompileProgram").ok()?,
                destroy: *library.get("nvrtcDestroyProgram").ok()?,
                ptx: Output {
                    get_size: *library.get("nvrtcGetPTXSize").ok()?,
                    get_text: *library.get("nvrtcGetPTX").ok()?,
                },
                log: Output {
                    get_size: *library.get("nvrtcGetProgramLogSize").ok()?,
                    get_text: *library.get("nvrtcGetProgramLog").ok()?,
                },
            })
        }
    }

    /// Returns PTX, or the compiler's message.
    pub(super) fn compile(
        &self,
        source: SourceFile,
        headers: &[SourceFile],
        options: &[CString],
    ) -> Result<CString, String> {
        let _lock = CALL_LOCK.lock().unwrap_or_else(PoisonError::into_inner);
        let header_names: Vec<_> = headers.iter().map(|header| header.name.as_ptr()).collect();
        let header_texts: Vec<_> = headers.iter().map(|header| header.text.as_ptr()).collect();
        let options: Vec<_> = options.iter().map(|option| option.as_ptr()).collect();
        let mut program = null_mut();
        // SAFETY: each text ends in a zero and outlives the call, and both lists have an entry for
        // each header.
        let status = unsafe {
            (self.create)(
                &mut program,
                source.text.as_ptr(),
                source.name.as_ptr(),
                headers.len() as c_int,
                header_texts.as_ptr(),
                header_names.as_ptr(),
            )
        };
        if status != 0 {
            return Err(format!("nvrtcCreateProgram returned {status}"));
        }
        // SAFETY: the program is live until it is destroyed here, and the options outlive the call.
        unsafe {
            let outcome = match (self.compile)(program, options.len() as c_int, options.as_ptr()) {
                0 => Ok(text_of(program, self.ptx)),
                _ => Err(text_of(program, self.log).to_string_lossy().trim().into()),
            };
            (self.destroy)(&mut program);
            outcome
        }
    }
}

/// Returns a compiled program's PTX or log.
///
/// # Safety
/// The program must be live, and come from the same library as `output`.
unsafe fn text_of(program: Program, output: Output) -> CString {
    let mut size = 0;
    // SAFETY: the caller promises that the program is live, and `size` is valid for writing.
    unsafe { (output.get_size)(program, &mut size) };
    let mut text = vec![0_u8; size + 1];
    // SAFETY: the buffer has the size that the library asked for.
    unsafe { (output.get_text)(program, text.as_mut_ptr()) };
    CStr::from_bytes_until_nul(&text).unwrap_or_default().into()
}

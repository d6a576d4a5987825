//! Errors, messages and other text for Python.

use std::cell::RefCell;
use std::ffi::{CString, c_char, c_int};
use std::fs::File;
use std::os::fd::FromRawFd;

use serde_json::{Value, json};
use steadyframe::{MonitorOptions, Options};

use crate::boundary::{LAST_ERROR_KIND, Result, Status, catch_errors, to_c_string};
use crate::logging::PIPE;

/// Runs the body of a function that returns JSON. After an error the text is null. Otherwise it is
/// valid until the thread's next reply.
pub(super) fn json_or_null(body: impl FnOnce() -> Result<Value>) -> *const c_char {
    thread_local!(static REPLY: RefCell<CString> = RefCell::default());
    let mut text = std::ptr::null();
    catch_errors(|| {
        REPLY.set(to_c_string(body()?));
        text = REPLY.with_borrow(|reply| reply.as_ptr());
        Ok(Status::Ok)
    });
    text
}

/// Returns the name of the `ErrorKind` of this thread's last error, or `null` if it has none.
#[unsafe(no_mangle)]
pub extern "C" fn steadyframe_python_error_kind() -> *const c_char {
    json_or_null(|| Ok(json!(LAST_ERROR_KIND.get().map(|kind| format!("{kind:?}")))))
}

/// Returns the library's version, and the flags of a pipeline and of a monitor.
#[unsafe(no_mangle)]
pub extern "C" fn steadyframe_python_about() -> *const c_char {
    json_or_null(|| {
        Ok(json!({
            "version": env!("CARGO_PKG_VERSION"),
            "Pipeline": Options::flags(),
            "help": Options::help(),
            "Monitor": MonitorOptions::flags(),
        }))
    })
}

/// Sends the log into a pipe from now on. Python reads it, so that no thread of ours needs the GIL.
///
/// # Safety
/// The caller must own the descriptor, and gives it up.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn steadyframe_python_log_to(pipe: c_int) {
    // SAFETY: the caller gives the descriptor up.
    let _ = PIPE.set(unsafe { File::from_raw_fd(pipe) });
}

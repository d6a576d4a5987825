//! What every function does at the boundary to C: it checks its pointers, catches panics, and turns
//! an error into a status and a message.

use std::cell::{Cell, RefCell};
use std::ffi::{CStr, CString, OsStr, OsString, c_char};
use std::os::unix::ffi::OsStrExt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

use steadyframe::{ErrorKind, Failure, Report};

/// How a call ended. Later releases may add values; all errors are below zero.
#[repr(i32)]
#[derive(Clone, Copy)]
pub enum Status {
    /// The call succeeded.
    Ok = 0,
    /// The run has ended. `steadyframe_stop` says whether it failed.
    End = 1,
    /// No new frame came within the timeout.
    Timeout = 2,
    /// A branch named in `--early` is done. The frame has only the results that are ready so far.
    Early = 3,
    /// With `--tell-overdue`: a frame has no results at its deadline. Only the frame's `source` and
    /// `number` are set.
    Overdue = 4,
    /// The call failed, and `steadyframe_error` says why.
    Error = -1,
    /// As `ERROR`, and a thread or a stream is stuck in the driver, so end the process with `_exit`.
    Hang = -2,
    /// You hold as many frames as `--max-loans` allows. The run goes on: end a loan, and wait again.
    TooManyLoans = -3,
    /// The run ended well, but missed more frames than `--max-missed` or
    /// `--max-consecutive-missed` allows.
    TooManyMisses = -4,
}

pub(crate) type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

const NULL_POINTER: &str = "a pointer that is needed is null";

thread_local!(static LAST_ERROR: RefCell<CString> = RefCell::default());
thread_local!(pub(crate) static LAST_ERROR_KIND: Cell<Option<ErrorKind>> = const { Cell::new(None) });

/// Runs the body of an exported function. An error or a panic becomes a status, and its message is
/// kept for `steadyframe_error`.
pub(crate) fn catch_errors(body: impl FnOnce() -> Result<Status>) -> Status {
    let error = match catch_unwind(AssertUnwindSafe(body)) {
        Ok(Ok(status)) => return status,
        Ok(Err(error)) => error,
        Err(_) => "steadyframe panicked: please report this, with its message".into(),
    };
    // The message is lost if the thread is already destroying its thread-local variables.
    let _ = LAST_ERROR.try_with(|message| message.replace(to_c_string(&error)));
    let kind = error.downcast_ref().map(steadyframe::Error::kind);
    LAST_ERROR_KIND.set(kind);
    match kind {
        Some(ErrorKind::TooManyMisses) => Status::TooManyMisses,
        Some(ErrorKind::Ended) => Status::End,
        Some(ErrorKind::Hang) => Status::Hang,
        Some(ErrorKind::TooManyLoans) => Status::TooManyLoans,
        _ => Status::Error,
    }
}

/// Unwraps an argument that must not be null.
pub(crate) fn required<T>(argument: Option<T>) -> Result<T> {
    argument.ok_or_else(|| NULL_POINTER.into())
}

/// Checks a raw pointer that must not be null.
pub(crate) fn require_non_null<T>(pointer: *const T) -> Result<()> {
    if pointer.is_null() { Err(NULL_POINTER.into()) } else { Ok(()) }
}

/// Sets an output argument to null, which it stays unless the call succeeds.
pub(crate) fn cleared<T>(output: Option<&mut *mut T>) -> Option<&mut *mut T> {
    let output = output?;
    *output = std::ptr::null_mut();
    Some(output)
}

/// Converts text for C. A zero byte would end the string early, so it becomes a space.
pub(crate) fn to_c_string(text: impl ToString) -> CString {
    CString::new(text.to_string().replace('\0', " ")).unwrap_or_default()
}

/// Borrows a C string. Returns `None` for null.
///
/// # Safety
/// `text` must be null, or end in a zero byte and outlive `'a`.
pub(crate) unsafe fn c_str_at<'a>(text: *const c_char) -> Option<&'a CStr> {
    if text.is_null() {
        return None;
    }
    // SAFETY: the pointer is not null, and the caller vouches for the rest.
    Some(unsafe { CStr::from_ptr(text) })
}

/// Copies a list of C strings.
///
/// # Safety
/// `list` must be null, or point to an array of C strings that ends in null.
pub(crate) unsafe fn copy_strings(list: *const *const c_char) -> Result<Vec<OsString>> {
    require_non_null(list)?;
    let mut strings = Vec::new();
    // SAFETY: the loop ends at the array's null, and every pointer before that is a C string.
    while let Some(string) = unsafe { c_str_at(*list.add(strings.len())) } {
        strings.push(OsStr::from_bytes(string.to_bytes()).into());
    }
    Ok(strings)
}

/// Converts a time from C, where 0 stands for now.
pub(crate) fn timestamp(nanoseconds: u64) -> Option<Duration> {
    (nanoseconds > 0).then(|| Duration::from_nanos(nanoseconds))
}

/// Runs `stop`, and hands its report to C even if it failed. The outputs are null if there is none.
pub(crate) fn hand_over_report(
    text: Option<&mut *mut c_char>,
    json: Option<&mut *mut c_char>,
    stop: impl FnOnce() -> Result<std::result::Result<Report, Failure>>,
) -> Result<Status> {
    let text = cleared(text);
    let json = cleared(json);
    let stopped = stop()?;
    let report = stopped.as_ref().unwrap_or_else(|failure| failure.report());
    if let Some(text) = text {
        *text = to_c_string(report).into_raw();
    }
    if let Some(json) = json {
        *json = to_c_string(report.to_json()).into_raw();
    }
    stopped.map_err(steadyframe::Error::from)?;
    Ok(Status::Ok)
}

/// Returns the cause and the remedy of this thread's last error. The text stays valid until the
/// thread's next error.
#[unsafe(no_mangle)]
pub extern "C" fn steadyframe_error() -> *const c_char {
    LAST_ERROR.try_with(|message| message.borrow().as_ptr()).unwrap_or(c"".as_ptr())
}

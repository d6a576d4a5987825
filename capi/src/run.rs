//! The functions that start a pipeline, wait for its frames and stop it.

use std::ffi::{CString, c_char};
use std::time::Duration;

use steadyframe::Next;

use crate::boundary::{Status, catch_errors, cleared, hand_over_report, required};
use crate::frame::{self, Frame};
use crate::pipeline::Pipeline;

/// A running pipeline. Use it from one thread at a time.
pub struct Run(pub(crate) steadyframe::Run);

/// Sets everything up, and starts the sources. It frees `pipeline`, even if it fails.
#[unsafe(no_mangle)]
pub extern "C" fn steadyframe_start(
    pipeline: Option<Box<Pipeline>>,
    run: Option<&mut *mut Run>,
) -> Status {
    catch_errors(|| {
        let output = required(cleared(run))?;
        let run = required(pipeline)?.0.start()?;
        *output = Box::into_raw(Box::new(Run(run)));
        Ok(Status::Ok)
    })
}

/// Waits for the newest results. With `OK`, `EARLY` and `OVERDUE` there is a frame, which must be
/// finished or released; otherwise `*frame` is null.
#[unsafe(no_mangle)]
pub extern "C" fn steadyframe_wait(
    run: Option<&mut Run>,
    timeout_ns: u64,
    frame: Option<&mut *const Frame>,
) -> Status {
    catch_errors(|| {
        let output = required(frame)?;
        *output = std::ptr::null();
        let (lent, status) = match required(run)?.0.wait(Duration::from_nanos(timeout_ns))? {
            Next::Frame(frame) => (frame::lend(frame), Status::Ok),
            Next::Early(frame) => (frame::lend(frame), Status::Early),
            Next::Overdue(overdue) => (frame::lend_overdue(overdue), Status::Overdue),
            Next::End => return Ok(Status::End),
            _ => return Ok(Status::Timeout),
        };
        *output = lent;
        Ok(status)
    })
}

/// Ends the run, and frees it. Frames that you hold stay valid.
///
/// `text` and `json` may each be null. Otherwise they receive the report, even if the run failed, or
/// null if there is no report. Free each with `steadyframe_text_free`.
#[unsafe(no_mangle)]
pub extern "C" fn steadyframe_stop(
    run: Option<Box<Run>>,
    text: Option<&mut *mut c_char>,
    json: Option<&mut *mut c_char>,
) -> Status {
    catch_errors(|| hand_over_report(text, json, || Ok(required(run)?.0.stop())))
}

/// Frees a report. Null is ignored.
///
/// # Safety
/// `text` must come from `steadyframe_stop` or `steadyframe_monitor_stop`, unchanged.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn steadyframe_text_free(text: *mut c_char) {
    if !text.is_null() {
        // SAFETY: the caller vouches that the text came from `into_raw` in `hand_over_report`.
        drop(unsafe { CString::from_raw(text) });
    }
}

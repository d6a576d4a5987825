//! The functions that start a pipeline, wait for its frames and stop it.

use std::ffi::{CString, c_char};
use std::time::Duration;

use steadyframe::{Live, Next};

use crate::boundary::{Status, catch_errors, cleared, required, to_c_string};
use crate::frame::{self, Frame};
use crate::pipeline::Pipeline;

/// A running pipeline. Use it from one thread at a time.
pub struct Run(pub(crate) Live);

/// Sets everything up, and starts the sources. It frees `pipeline`, even if it fails.
#[unsafe(no_mangle)]
pub extern "C" fn steadyframe_start(
    pipeline: Option<Box<Pipeline>>,
    run: Option<&mut *mut Run>,
) -> Status {
    catch_errors(|| {
        let output = required(cleared(run))?;
        let pipeline = required(pipeline.and_then(|pipeline| pipeline.join()))?;
        let live = pipeline.prepare()?.start();
        *output = Box::into_raw(Box::new(Run(live)));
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
    catch_errors(|| {
        let text = cleared(text);
        let json = cleared(json);
        let stopped = required(run)?.0.stop();
        let report = stopped.as_ref().unwrap_or_else(|failure| failure.report());
        if let Some(text) = text {
            *text = to_c_string(report).into_raw();
        }
        if let Some(json) = json {
            *json = to_c_string(report.to_json()).into_raw();
        }
        stopped.map_err(steadyframe::Error::from)?;
        Ok(Status::Ok)
    })
}

/// Frees a report. Null is ignored.
///
/// # Safety
/// `text` must come from `steadyframe_stop`, unchanged.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn steadyframe_text_free(text: *mut c_char) {
    if !text.is_null() {
        // SAFETY: the caller vouches that the text came from `into_raw` in `steadyframe_stop`.
        drop(unsafe { CString::from_raw(text) });
    }
}

//! A running pipeline.

use std::ffi::{CString, c_char};
use std::time::Duration;

use steadyframe::{Live, Next};

use crate::boundary::{Status, c_text, cleared, given, guarded};
use crate::frame::{self, Frame};
use crate::pipeline::Pipeline;

/// A running pipeline, for one thread at a time.
pub struct Run(pub(crate) Live);

/// Sets everything up, and starts the sources. It frees `pipeline`, whatever comes of it.
#[unsafe(no_mangle)]
pub extern "C" fn steadyframe_start(
    pipeline: Option<Box<Pipeline>>,
    run: Option<&mut *mut Run>,
) -> Status {
    guarded(|| {
        let run = given(cleared(run))?;
        let pipeline = given(given(pipeline)?.0.into_iter().reduce(steadyframe::Pipeline::beside))?;
        *run = Box::into_raw(Box::new(Run(pipeline.prepare()?.start())));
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
    guarded(|| {
        let out = given(frame)?;
        *out = std::ptr::null();
        let (lent, status) = match given(run)?.0.wait(Duration::from_nanos(timeout_ns))? {
            Next::Frame(frame) => (frame::lend(frame), Status::Ok),
            Next::Early(frame) => (frame::lend(frame), Status::Early),
            Next::Overdue(overdue) => (frame::announce(overdue), Status::Overdue),
            Next::End => return Ok(Status::End),
            _ => return Ok(Status::Timeout),
        };
        *out = lent;
        Ok(status)
    })
}

/// Ends the run, and frees it. Frames that you hold stay valid. Unless they are null, `text` and
/// `json` get the report, even if the run failed, or null if there is none; free each with
/// `steadyframe_text_free`.
#[unsafe(no_mangle)]
pub extern "C" fn steadyframe_stop(
    run: Option<Box<Run>>,
    text: Option<&mut *mut c_char>,
    json: Option<&mut *mut c_char>,
) -> Status {
    guarded(|| {
        let text = cleared(text);
        let json = cleared(json);
        let ending = given(run)?.0.stop();
        let report = ending.as_ref().unwrap_or_else(|failure| failure.report());
        text.into_iter().for_each(|text| *text = c_text(report).into_raw());
        json.into_iter().for_each(|json| *json = c_text(report.to_json()).into_raw());
        Ok(ending.map(|_| Status::Ok).map_err(steadyframe::Error::from)?)
    })
}

/// Null is ignored.
///
/// # Safety
/// It must come from `steadyframe_stop`, unchanged.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn steadyframe_text_free(text: *mut c_char) {
    // SAFETY: the caller vouches that it came from `into_raw`.
    drop((!text.is_null()).then(|| unsafe { CString::from_raw(text) }));
}

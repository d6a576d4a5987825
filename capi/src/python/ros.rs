//! The functions that only the ROS node calls.

use std::ffi::{OsStr, c_char};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use steadyframe::run::HealthHandle;

use super::frame::{Frame, Work};
use super::reply::json_or_null;
use super::session::Session;
use crate::boundary::{Status, c_str_at, catch_errors};

/// Lets the frames of a prepared pipeline flow.
#[unsafe(no_mangle)]
pub extern "C" fn steadyframe_python_begin_run(session: &Session) -> Status {
    catch_errors(|| session.begin_run().map(|()| Status::Ok))
}

/// Returns each source's present state, or `null` if the recorder does not answer.
#[unsafe(no_mangle)]
pub extern "C" fn steadyframe_python_health(session: &Session) -> *const c_char {
    json_or_null(|| Ok(session.health.get().map(HealthHandle::ask).unwrap_or_default()))
}

/// Describes the messages of a prepared pipeline's source. `calibration` is null, or the path of a
/// calibration file.
///
/// # Safety
/// `calibration` must be null, or end in a zero byte.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn steadyframe_python_camera(
    session: &Session,
    source: usize,
    calibration: *const c_char,
) -> *const c_char {
    json_or_null(|| {
        // SAFETY: the caller vouches that the path is null or a C string.
        let path = unsafe { c_str_at(calibration) };
        let path = path.map(|path| Path::new(OsStr::from_bytes(path.to_bytes())));
        session.with_prepared(|prepared| Ok(prepared.describe_camera(source, path)?))
    })
}

/// With the GIL. Says whether the following frames of this frame's source are to have pictures.
#[unsafe(no_mangle)]
pub extern "C" fn steadyframe_python_want_pictures(frame: &Frame, are_wanted: bool) -> Status {
    catch_errors(|| {
        frame.with(|work| {
            if let Work::Loan(loan) = work {
                loan.frame.want_pictures(are_wanted);
            }
            Ok(Status::Ok)
        })
    })
}

/// With the GIL. Has a monitor's report warn that this frame's stamp could not be used.
#[unsafe(no_mangle)]
pub extern "C" fn steadyframe_python_unusable_stamp(frame: &Frame) -> Status {
    catch_errors(|| {
        frame.with(|work| {
            if let Work::Monitored(frame) = work {
                frame.note_unusable_stamp();
            }
            Ok(Status::Ok)
        })
    })
}

/// Copies a picture that was asked for, with one byte a pixel or three. Returns `TIMEOUT` if this
/// frame was begun before the request.
///
/// # Safety
/// `to` must be valid for writing `bytes`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn steadyframe_python_copy_picture(
    frame: &Frame,
    is_distorted: bool,
    is_grey: bool,
    to: *mut u8,
    bytes: usize,
) -> Status {
    catch_errors(|| {
        // SAFETY: the caller vouches for the memory.
        let to = unsafe { std::slice::from_raw_parts_mut(to, bytes) };
        frame.with(|work| {
            let Work::Loan(loan) = work else { return Ok(Status::Timeout) };
            let is_copied = loan.frame.copy_requested_picture(is_distorted, is_grey, to)?;
            Ok(if is_copied { Status::Ok } else { Status::Timeout })
        })
    })
}

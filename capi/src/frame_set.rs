//! One frame of each source as a C struct, and the functions that wait for it and end its loans.

use std::ffi::{c_char, c_void};
use std::ptr::null;
use std::time::Duration;

use steadyframe::NextSet;

use crate::boundary::{Result, Status, c_str_at, catch_errors, require_non_null, required};
use crate::frame::{self, Frame};
use crate::run::Run;

/// One frame of each source, whose stamps are within `--sync-tolerance`. The frames belong to the
/// set: end them with it, and never one by one.
#[repr(C)]
pub struct FrameSet {
    /// The size of this struct in the library that made it. Later releases may add fields at its end.
    pub size: usize,
    /// An entry for each source, in their order. It is null while that source is silent, and once it
    /// has ended.
    pub frames: *const *const Frame,
    pub source_count: usize,
    /// Whether no entry is null.
    pub is_complete: bool,
    /// The earliest of the frames' stamps.
    pub captured_at_monotonic_ns: u64,
    /// The time from the earliest stamp to the latest.
    pub skew_ns: u64,
}

/// A set that C holds. As with a frame, the pointer to `head` is also one to the whole.
#[repr(C)]
struct Loans {
    head: FrameSet,
    /// The memory that `head.frames` points to.
    frames: Vec<*const Frame>,
}

fn lend(set: steadyframe::FrameSet, source_count: usize) -> *const FrameSet {
    let mut frames = vec![null(); source_count];
    let mut head = FrameSet {
        size: size_of::<FrameSet>(),
        frames: null(),
        source_count,
        is_complete: set.is_complete(),
        captured_at_monotonic_ns: set.captured_at_monotonic().as_nanos() as u64,
        skew_ns: set.skew().as_nanos() as u64,
    };
    for frame in set.into_frames() {
        let source = frame.source();
        frames[source] = frame::lend(frame);
    }
    head.frames = frames.as_ptr();
    Box::into_raw(Box::new(Loans { head, frames })).cast()
}

/// Frees what C holds, and returns the library's frames. Null has none.
///
/// # Safety
/// `set` must be null, or on loan and not used again.
unsafe fn take_back(set: *const FrameSet) -> Vec<steadyframe::Frame> {
    if set.is_null() {
        return Vec::new();
    }
    // SAFETY: each `FrameSet` on loan is the head of a `Loans` that `lend` has boxed.
    let loans = unsafe { Box::from_raw(set.cast::<Loans>().cast_mut()) };
    // SAFETY: each entry is null, or a frame that only this set has on loan.
    loans.frames.iter().filter_map(|&frame| unsafe { frame::take_back(frame) }).collect()
}

/// Waits for the newest frame set of a run with `--sync-tolerance`. With `OK` there is a set, which
/// must be finished or released; otherwise `*set` is null.
#[unsafe(no_mangle)]
pub extern "C" fn steadyframe_wait_set(
    run: Option<&mut Run>,
    timeout_ns: u64,
    set: Option<&mut *const FrameSet>,
) -> Status {
    catch_errors(|| {
        let output = required(set)?;
        *output = null();
        let Run(run) = required(run)?;
        match run.wait_set(Duration::from_nanos(timeout_ns))? {
            NextSet::Set(set) => *output = lend(set, run.plan().sources().count()),
            NextSet::End => return Ok(Status::End),
            _ => return Ok(Status::Timeout),
        }
        Ok(Status::Ok)
    })
}

/// As `steadyframe_span`, for all the frames of a set.
///
/// # Safety
/// The set must be on loan.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn steadyframe_frame_set_span(
    set: *const FrameSet,
    name: *const c_char,
) -> Status {
    catch_errors(|| {
        // SAFETY: each `FrameSet` on loan is the head of a `Loans`.
        let loans = required(unsafe { set.cast::<Loans>().as_ref() })?;
        // SAFETY: the caller vouches that the name is null or a C string.
        let name = unsafe { c_str_at(name) }.map(|name| name.to_string_lossy());
        for &frame in loans.frames.iter().filter(|frame| !frame.is_null()) {
            // SAFETY: a set's frames are on loan for as long as it is.
            unsafe { frame::borrow(frame) }?.span(name.as_deref());
        }
        Ok(Status::Ok)
    })
}

/// As `steadyframe_finish`, for all the frames of a set. Null is ignored.
///
/// # Safety
/// The set must be on loan, and neither it nor its frames may be used again.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn steadyframe_frame_set_finish(set: *const FrameSet) {
    catch_errors(|| {
        // SAFETY: the caller vouches that the set is on loan, and gives it up.
        unsafe { take_back(set) }.into_iter().for_each(steadyframe::Frame::finish);
        Ok(Status::Ok)
    });
}

/// As `steadyframe_finish_on`, for all the frames of a set.
///
/// # Safety
/// As for `steadyframe_frame_set_finish`, and for `steadyframe_finish_on`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn steadyframe_frame_set_finish_on(
    set: *const FrameSet,
    stream: *mut c_void,
) -> Status {
    catch_errors(|| {
        require_non_null(set)?;
        let mut result: Result<Status> = Ok(Status::Ok);
        // SAFETY: the caller vouches that the set is on loan, and gives it up.
        for frame in unsafe { take_back(set) } {
            // An error does not end the loop, as a frame that was just dropped could be overwritten.
            // SAFETY: the caller vouches for the stream, and for the work that reads the frames.
            if let Err(error) = unsafe { frame.finish_on(stream) } {
                result = Err(error.into());
            }
        }
        result
    })
}

/// As `steadyframe_release`, for all the frames of a set. Null is ignored.
///
/// # Safety
/// As for `steadyframe_frame_set_finish`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn steadyframe_frame_set_release(set: *const FrameSet) {
    catch_errors(|| {
        // SAFETY: the caller vouches that the set is on loan, and gives it up.
        drop(unsafe { take_back(set) });
        Ok(Status::Ok)
    });
}

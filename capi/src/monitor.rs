//! The functions that time a program's own loop.

use std::ffi::c_char;
use std::time::Duration;

use steadyframe::{MonitorOptions, MonitorRun};

use crate::boundary::{
    Status, c_str_at, catch_errors, cleared, copy_strings, hand_over_report, required, timestamp,
};
use crate::logging::start_default_logger;

/// Holds the frames of your own loop against a deadline. Any threads may use it at once.
pub struct Monitor(MonitorRun);

/// One frame of a monitored loop. It may be passed to another thread.
pub struct MonitoredFrame(steadyframe::MonitoredFrame);

/// Starts a monitor from flags, as in `{"--deadline", "60ms", "--fps", "30", NULL}`.
///
/// # Safety
/// The list must end in null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn steadyframe_monitor_start(
    flags: *const *const c_char,
    monitor: Option<&mut *mut Monitor>,
) -> Status {
    catch_errors(|| {
        start_default_logger();
        let output = required(cleared(monitor))?;
        // SAFETY: the caller vouches that the list ends in null.
        let run = MonitorOptions::from_flags(unsafe { copy_strings(flags) }?)?.start()?;
        *output = Box::into_raw(Box::new(Monitor(run)));
        Ok(Status::Ok)
    })
}

/// Begins a frame, which must then be finished, failed or discarded. `captured_at_ns` is the time
/// from which its latency counts, on `CLOCK_MONOTONIC`, or 0 for now.
#[unsafe(no_mangle)]
pub extern "C" fn steadyframe_monitor_frame(
    monitor: Option<&Monitor>,
    captured_at_ns: u64,
    frame: Option<&mut *mut MonitoredFrame>,
) -> Status {
    catch_errors(|| {
        let output = required(cleared(frame))?;
        let frame = begin(&required(monitor)?.0, captured_at_ns)?;
        *output = Box::into_raw(Box::new(MonitoredFrame(frame)));
        Ok(Status::Ok)
    })
}

pub(crate) fn begin(
    monitor: &MonitorRun,
    captured_at_ns: u64,
) -> Result<steadyframe::MonitoredFrame, steadyframe::Error> {
    match timestamp(captured_at_ns) {
        Some(captured_at) => monitor.frame_captured_at(captured_at),
        None => Ok(monitor.frame()),
    }
}

/// Returns the number by which the log and the report know the frame. Null gives 0.
#[unsafe(no_mangle)]
pub extern "C" fn steadyframe_monitor_number(frame: Option<&MonitoredFrame>) -> u64 {
    frame.map_or(0, |frame| frame.0.number())
}

/// Counts the frame's latency from this time on `CLOCK_MONOTONIC`. Use it if the time is known only
/// once the camera has been read.
#[unsafe(no_mangle)]
pub extern "C" fn steadyframe_monitor_captured_at(
    frame: Option<&MonitoredFrame>,
    captured_at_ns: u64,
) -> Status {
    catch_errors(|| {
        required(frame)?.0.set_captured_at(Duration::from_nanos(captured_at_ns))?;
        Ok(Status::Ok)
    })
}

/// Counts the frame's time from now on towards the span called `name`. If `name` is null, the time
/// counts towards no named span.
///
/// # Safety
/// `name` must be null, or end in a zero byte.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn steadyframe_monitor_span(
    frame: Option<&MonitoredFrame>,
    name: *const c_char,
) -> Status {
    catch_errors(|| {
        // SAFETY: the caller vouches that the name is null or a C string.
        let name = unsafe { c_str_at(name) }.map(|name| name.to_string_lossy());
        required(frame)?.0.span(name.as_deref());
        Ok(Status::Ok)
    })
}

fn end(frame: Option<Box<MonitoredFrame>>, how: fn(steadyframe::MonitoredFrame)) {
    catch_errors(|| {
        if let Some(frame) = frame {
            how(frame.0);
        }
        Ok(Status::Ok)
    });
}

/// Ends the frame, holds its time against the deadline, and frees it. Null is ignored.
#[unsafe(no_mangle)]
pub extern "C" fn steadyframe_monitor_finish(frame: Option<Box<MonitoredFrame>>) {
    end(frame, steadyframe::MonitoredFrame::finish);
}

/// Like `steadyframe_monitor_finish`, but the frame counts as `failed`.
#[unsafe(no_mangle)]
pub extern "C" fn steadyframe_monitor_fail(frame: Option<Box<MonitoredFrame>>) {
    end(frame, steadyframe::MonitoredFrame::fail);
}

/// Takes the frame back, as if it had never begun, and frees it. Null is ignored.
#[unsafe(no_mangle)]
pub extern "C" fn steadyframe_monitor_discard(frame: Option<Box<MonitoredFrame>>) {
    end(frame, steadyframe::MonitoredFrame::discard);
}

/// Ends the monitor, and frees it. `text` and `json` are as in `steadyframe_stop`. A frame that you
/// still hold must be ended too, which then only frees it.
#[unsafe(no_mangle)]
pub extern "C" fn steadyframe_monitor_stop(
    monitor: Option<Box<Monitor>>,
    text: Option<&mut *mut c_char>,
    json: Option<&mut *mut c_char>,
) -> Status {
    catch_errors(|| hand_over_report(text, json, || Ok(required(monitor)?.0.stop())))
}

//! The functions with which a program feeds its own frames to a run.

use std::ffi::c_void;

use crate::boundary::{Status, catch_errors, cleared, require_non_null, required, timestamp};
use crate::run::Run;

/// Feeds frames to one source. Use it from one thread at a time.
pub struct Feeder(steadyframe::Feeder);

/// Gets the feeder of a `--source fed` or `--source fed-in-place`. Each such source has only one.
/// Sources are counted from 0.
#[unsafe(no_mangle)]
pub extern "C" fn steadyframe_feeder_new(
    run: Option<&Run>,
    source: usize,
    feeder: Option<&mut *mut Feeder>,
) -> Status {
    catch_errors(|| {
        let output = required(cleared(feeder))?;
        let feeder = required(run)?.0.feeder(source)?;
        *output = Box::into_raw(Box::new(Feeder(feeder)));
        Ok(Status::Ok)
    })
}

/// Copies a frame from host memory, and blocks until the pipeline has processed or skipped it.
/// Returns `END` if the run has ended.
///
/// Numbers that `sequence` leaves out count as lost frames. `complete_at_ns` is the time at which
/// the frame was complete, on `CLOCK_MONOTONIC`, or 0 for now.
///
/// # Safety
/// `frame` must point to `bytes` readable bytes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn steadyframe_feed(
    feeder: Option<&mut Feeder>,
    frame: *const c_void,
    bytes: usize,
    sequence: u64,
    complete_at_ns: u64,
) -> Status {
    catch_errors(|| {
        require_non_null(frame)?;
        // SAFETY: the pointer is not null, and the caller vouches for its length.
        let frame = unsafe { std::slice::from_raw_parts(frame.cast(), bytes) };
        required(feeder)?.0.feed(frame, sequence, timestamp(complete_at_ns))?;
        Ok(Status::Ok)
    })
}

/// Like `steadyframe_feed`, but without a copy. `frame` is in device memory, or is the GPU's address
/// of mapped host memory.
///
/// # Safety
/// A whole frame must lie at that address, all writes to it must have ended, and it must stay
/// unchanged until this returns. After an error it must stay until `steadyframe_stop` has returned,
/// and for ever if that returns `HANG`.
///
/// The GPU reads in aligned units of 16 bytes, so the memory must be readable from the multiple
/// of 16 at or below the frame's start to the one at or above its end. The extra bytes affect no
/// result, and may change meanwhile. They lie in the frame's own pages, so any mapping has them.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn steadyframe_feed_in_place(
    feeder: Option<&mut Feeder>,
    frame: *const c_void,
    sequence: u64,
    complete_at_ns: u64,
) -> Status {
    catch_errors(|| {
        let feeder = &mut required(feeder)?.0;
        let address = frame.expose_provenance() as u64;
        // SAFETY: this function has the same contract as the one that it calls.
        unsafe { feeder.feed_in_place(address, sequence, timestamp(complete_at_ns)) }?;
        Ok(Status::Ok)
    })
}

/// Is called with its `context` once nothing will read a frame's planes again.
pub type ReleaseCallback = Option<unsafe extern "C" fn(context: *mut c_void)>;

/// Like `steadyframe_feed_in_place`, but each plane has an address of its own, and the call waits only
/// until the frame before has been read. The planes' strides are `--stride` and `--chroma-stride`.
/// They must lie directly after one another, or have addresses and strides that are multiples of 16.
///
/// `release`, unless it is null, is called exactly once: on a thread of the library's, or on this one
/// if the frame is refused. Only if the GPU faults or hangs while it has the frame is it never called.
///
/// # Safety
/// `planes` must point to `plane_count` addresses. For each, the contract of
/// `steadyframe_feed_in_place` holds until `release` is called.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn steadyframe_feed_planes(
    feeder: Option<&mut Feeder>,
    planes: *const *const c_void,
    plane_count: usize,
    sequence: u64,
    complete_at_ns: u64,
    release: ReleaseCallback,
    context: *mut c_void,
) -> Status {
    let context = context.expose_provenance();
    let release = move || {
        if let Some(release) = release {
            // SAFETY: the caller allows one call with this context, from any thread.
            unsafe { release(std::ptr::with_exposed_provenance_mut(context)) }
        }
    };
    catch_errors(|| {
        let feeder = require_non_null(planes).and(required(feeder)).inspect_err(|_| release())?;
        // SAFETY: the pointer is not null, and the caller vouches for its length.
        let planes = unsafe { std::slice::from_raw_parts(planes, plane_count) };
        let addresses: Vec<_> =
            planes.iter().map(|plane| plane.expose_provenance() as u64).collect();
        // SAFETY: this function has the same contract as the one that it calls.
        unsafe { feeder.0.feed_planes(&addresses, sequence, timestamp(complete_at_ns), release) }?;
        Ok(Status::Ok)
    })
}

/// Frees the feeder, which ends its source. Null is ignored.
#[unsafe(no_mangle)]
pub extern "C" fn steadyframe_feeder_free(feeder: Option<Box<Feeder>>) {
    catch_errors(|| {
        drop(feeder);
        Ok(Status::Ok)
    });
}

//! Feeding frames that the program has.

use std::ffi::c_void;
use std::time::Duration;

use crate::boundary::{Status, cleared, given, guarded};
use crate::run::Run;

/// Feeds one source, from any one thread at a time.
pub struct Feeder(steadyframe::Feeder);

fn moment(nanoseconds: u64) -> Option<Duration> {
    (nanoseconds > 0).then(|| Duration::from_nanos(nanoseconds))
}

/// The one feeder of a `--source fed` or `--source fed-in-place`. Sources are counted from 0.
#[unsafe(no_mangle)]
pub extern "C" fn steadyframe_feeder_new(
    run: Option<&Run>,
    source: usize,
    feeder: Option<&mut *mut Feeder>,
) -> Status {
    guarded(|| {
        let feeder = given(cleared(feeder))?;
        *feeder = Box::into_raw(Box::new(Feeder(given(run)?.0.feeder(source)?)));
        Ok(Status::Ok)
    })
}

/// Copies a frame from host memory, and returns when it has had its fate, or with `END`. Gaps in
/// `sequence` count as lost. `complete_at_ns` is on `CLOCK_MONOTONIC`, and 0 is now.
///
/// # Safety
/// `frame` must have `bytes`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn steadyframe_feed(
    feeder: Option<&mut Feeder>,
    frame: *const c_void,
    bytes: usize,
    sequence: u64,
    complete_at_ns: u64,
) -> Status {
    guarded(|| {
        // SAFETY: the caller vouches for it.
        let frame = given(
            (!frame.is_null()).then(|| unsafe { std::slice::from_raw_parts(frame.cast(), bytes) }),
        )?;
        given(feeder)?.0.feed(frame, sequence, moment(complete_at_ns))?;
        Ok(Status::Ok)
    })
}

/// The same with no copy, for device memory or the GPU's address of mapped host memory.
///
/// # Safety
/// It is trusted that a whole frame lies there, that all writes to it have ended, and that it stays
/// unchanged until this returns. After an error it must stay until `steadyframe_stop` has returned,
/// and for good if that gives `HANG`.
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
    guarded(|| {
        let feeder = &mut given(feeder)?.0;
        let address = frame.expose_provenance() as u64;
        // SAFETY: the caller vouches for it.
        unsafe { feeder.feed_in_place(address, sequence, moment(complete_at_ns)) }?;
        Ok(Status::Ok)
    })
}

/// Ends its source. Null is ignored.
#[unsafe(no_mangle)]
pub extern "C" fn steadyframe_feeder_free(feeder: Option<Box<Feeder>>) {
    guarded(|| {
        drop(feeder);
        Ok(Status::Ok)
    });
}

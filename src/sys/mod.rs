//! Everything foreign, behind safe owning types.
#![allow(unsafe_code)]

#[cfg(feature = "watch")]
pub(crate) mod children;
pub(crate) mod cuda;
pub(crate) mod cupti;
pub(crate) mod event_count;
pub(crate) mod fence;
mod futex;
pub(crate) mod io;
pub(crate) mod kthreads;
pub(crate) mod nvrtc;
pub(crate) mod paging;
pub(crate) mod sched;
pub(crate) mod signals;
pub(crate) mod stat;
pub(crate) mod sync;
pub(crate) mod toolkit;
pub(crate) mod usage;
pub(crate) mod v4l2;

use crate::base::span::Activity;

/// The name of every [`Activity`], the drivers' calls included.
pub(crate) fn activity_names() -> Vec<&'static str> {
    let others =
        ["cuGraphLaunch(arming)", "cuStreamSynchronize(arming)", "enqueue", "sampling the frame"];
    [&Activity::NAMES[..], cuda::CALL_NAMES, &v4l2::ACTIVITY_NAMES, &others].concat()
}

/// The part of an arming that came after the frame did.
pub(crate) const ARMING: Activity =
    Activity(cuda::ACTIVITY_COUNT + v4l2::ACTIVITY_NAMES.len() as u8);
/// The same, of the wait for a graph whose gate was due to be renewed.
pub(crate) const DISARMING: Activity = Activity(ARMING.0 + 1);
/// A user's code that gives its own work to a stream.
pub(crate) const ENQUEUE: Activity = Activity(ARMING.0 + 2);
/// Reading a raw frame's words, to find its shift or its levels before it is processed.
pub(crate) const SAMPLING: Activity = Activity(ARMING.0 + 3);

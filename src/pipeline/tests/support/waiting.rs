//! Waiting for a running pipeline. Each function panics after [`WAIT_LIMIT`].

use std::time::Instant;

use crate::testing::{WAIT_LIMIT, eventually};
use crate::{Frame, Live, Next};

/// Returns the next event, which is never a timeout.
#[track_caller]
pub(crate) fn next_event(live: &mut Live) -> Next {
    match live.wait(WAIT_LIMIT).unwrap() {
        Next::Timeout => panic!("nothing came within the time limit"),
        event => event,
    }
}

/// Returns the next event, which must be a whole frame.
#[track_caller]
pub(crate) fn next_frame(live: &mut Live) -> Frame {
    match next_event(live) {
        Next::Frame(frame) => frame,
        other => panic!("expected a frame, but got {other:?}"),
    }
}

/// Hands each event to `select` until that returns a value. The run must not end before it does.
#[track_caller]
pub(crate) fn wait_for<T>(live: &mut Live, mut select: impl FnMut(Next) -> Option<T>) -> T {
    let started_at = Instant::now();
    loop {
        let event = next_event(live);
        let has_ended = matches!(event, Next::End);
        if let Some(value) = select(event) {
            return value;
        }
        assert!(!has_ended, "the run ended first");
        assert!(started_at.elapsed() < WAIT_LIMIT, "the event did not come within the time limit");
    }
}

/// Returns the first whole frame for which `is_wanted` holds.
#[track_caller]
pub(crate) fn wait_for_frame(live: &mut Live, is_wanted: impl Fn(&Frame) -> bool) -> Frame {
    wait_for(live, |event| match event {
        Next::Frame(frame) if is_wanted(&frame) => Some(frame),
        _ => None,
    })
}

/// Takes and drops all results until the run has ended.
#[track_caller]
pub(crate) fn wait_for_end(live: &mut Live) {
    wait_for(live, |event| matches!(event, Next::End).then_some(()));
}

/// Blocks until `total` frames have a fate. It takes no results.
#[track_caller]
pub(crate) fn wait_for_fates(live: &Live, total: u64) {
    eventually(|| live.progress().frames.total >= total);
}

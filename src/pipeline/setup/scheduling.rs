//! How the frame thread is scheduled, and how it and the consumer wait for a frame.

use std::sync::Arc;

use crate::backend::Wait;
use crate::pipeline::realtime::DeadlineTracker;
use crate::pipeline::settings::Settings;
use crate::source::FrameWait;
use crate::sys::sched::{self, LockedMappings};
use crate::timing::{Assumption, RunInfo, Scheduling, Timestamp};

/// Applies the settings to the calling thread, and returns what the system granted. Each refusal
/// is added to `warnings`.
pub(super) fn apply(settings: &Settings, warnings: &mut Vec<String>) -> Scheduling {
    sched::minimize_timer_slack();
    let mut granted = Scheduling {
        wait: settings.wait.to_string(),
        realtime_asked: settings.is_realtime,
        ..Scheduling::default()
    };
    if let Some(cpu) = settings.cpu {
        match sched::pin_to(cpu) {
            Ok(()) => granted.cpu = Some(cpu),
            Err(refusal) => warnings.push(refusal),
        }
    }
    if !settings.is_realtime {
        return granted;
    }
    match sched::set_realtime_priority() {
        Ok(()) => granted.fifo_priority = Some(sched::PRIORITY),
        Err(refusal) => warnings.push(refusal),
    }
    match sched::lock_memory() {
        Ok(mappings) => {
            granted.memory_locked = true;
            granted.future_memory_locked = mappings == LockedMappings::CurrentAndFuture;
        }
        Err(refusal) => warnings.push(refusal),
    }
    granted
}

/// Returns when the frame thread sleeps and when it spins, between frames.
pub(super) fn frame_wait(settings: &Settings, info: &RunInfo) -> FrameWait {
    let never_spin = FrameWait::default();
    match settings.wait {
        Wait::Hybrid => info.period().map_or(never_spin, FrameWait::early),
        Wait::Sleep => never_spin,
        Wait::Spin => FrameWait::ALWAYS_SPIN,
    }
}

/// Returns the tracker by which the consumer is woken for overdue frames, if it asked for that.
pub(super) fn deadline_tracker(
    settings: &Settings,
    info: &RunInfo,
) -> Option<Arc<DeadlineTracker>> {
    if !settings.notifies_overdue {
        return None;
    }
    // A pipe's frames come whenever its writer sends them, so the next one cannot be predicted.
    let is_pipe = info.source.timestamp.point == Timestamp::LAST_BYTE;
    // Nor can that of a video file or of a stream without a rate, whose stamps may be uneven.
    let has_live_rate =
        info.source.is_live_stream() && info.source.is_assumed(Assumption::Fps) == Some(false);
    let may_be_uneven = is_pipe || (info.source.gstreamer.is_some() && !has_live_rate);
    let has_steady_rate = settings.source.keeps_a_rate() && !may_be_uneven;
    let period = info.period().filter(|_| has_steady_rate);
    Some(Arc::new(DeadlineTracker::new(info.deadline, period)))
}

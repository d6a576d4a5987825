//! The rules for time that was lost on the host: to the scheduler, to page faults, or in a driver
//! call.

use super::case::{Case, Delay};
use super::{source, throttling};
use crate::base::span::Activity;
use crate::base::time::{Nanos, micros};
use crate::base::usage::Usage;
use crate::diagnose::Evidence;
use crate::diagnose::evidence::minor_fault_time;
use crate::timing::{Interval, Measure, Role};

/// The whole process was stopped during the span.
pub(super) fn stopped(case: &Case, delay: Delay) -> Option<Evidence> {
    let stop = case.context.stop;
    let was_stopped = delay.is_explained_by(stop.overlap(&Interval::of(&delay.span)));
    was_stopped.then_some(Evidence::Stopped { at_most_us: micros(stop.length()) })
}

/// The frame had to wait while the frame thread was busy with the previous one.
pub(super) fn overrun(case: &Case, delay: Delay) -> Option<Evidence> {
    if delay.activity() != Activity::PREVIOUS_FRAME {
        return None;
    }
    // If nothing was wrong with the previous frame, the time went between its results and the wait
    // for this frame. The counters of either frame may cover that time.
    if let Some(previous_usage) = case.context.previous_usage {
        for usage in [previous_usage, case.record.usage] {
            if let Some(evidence) = frame_thread_counters(case, delay, usage) {
                return Some(evidence);
            }
        }
    }
    Some(Evidence::Overrun { by_us: micros(delay.span.took) })
}

/// Explains time that the frame thread spent itself, rather than in waiting for other work.
pub(super) fn frame_thread(case: &Case, delay: Delay) -> Option<Evidence> {
    let usage = case.record.usage;
    if let Some(evidence) = frame_thread_counters(case, delay, usage) {
        return Some(evidence);
    }
    if delay.is_within_noise() {
        return None;
    }
    let away = case.baseline().excess(Measure::Away, usage.away());
    if delay.is_explained_by(away) {
        Some(off_cpu(case, delay, away))
    } else {
        on_cpu(case, delay, delay.excess.saturating_sub(away))
    }
}

fn frame_thread_counters(case: &Case, delay: Delay, usage: Usage) -> Option<Evidence> {
    counters(delay, usage, Measure::RunQueue, Some(case.record.cpu))
}

/// Returns the evidence that Linux counts directly: a wait for a CPU, or page faults. `run_queue`
/// is the measure that holds this thread's usual wait.
pub(super) fn counters(
    delay: Delay,
    usage: Usage,
    run_queue: Measure,
    cpu: Option<u32>,
) -> Option<Evidence> {
    let Usage { minor_faults: minor, major_faults: major, preemptions, .. } = usage;
    if delay.is_explained_by(delay.excess_of(run_queue, usage.run_queue)) {
        return Some(Evidence::RunQueue { waited_us: micros(usage.run_queue), cpu, preemptions });
    }
    // The length of a major fault is not measured, so one is enough.
    let is_paging = major > 0 || delay.is_explained_by(minor_fault_time(minor));
    is_paging.then_some(Evidence::PageFaults { minor, major })
}

/// Explains a delay for which the frame thread was not running, for `away` longer than usual.
fn off_cpu(case: &Case, delay: Delay, away: Nanos) -> Evidence {
    let usage = case.record.usage;
    if is_in_call(case, delay) && usage.sleeps > 0 {
        let sleeps = case.baseline().excess(Measure::Sleeps, usage.sleeps).max(1);
        let asleep = Evidence::AsleepInCall { asleep_us: micros(away), sleeps };
        return first_frame(case, delay).unwrap_or(asleep);
    }
    // A camera's driver may deliver a frame well after its stamp, which looks like a slow wake-up.
    let is_camera = case.info.source.driver.is_some();
    if delay.activity() == Activity::WAKING && is_camera && usage.preemptions == 0 {
        return source::delivered_late(case, delay, away);
    }
    Evidence::Away { away_us: micros(away), preemptions: usage.preemptions }
}

/// Explains a delay for which the frame thread was running, for `extra` longer than usual.
fn on_cpu(case: &Case, delay: Delay, extra: Nanos) -> Option<Evidence> {
    if delay.activity() == Activity::WAKING {
        return None;
    }
    if let Some(throttled) = throttling::cpu(case, delay, delay.span.took) {
        return Some(throttled);
    }
    if delay.activity() == Activity::COMPUTING {
        return Some(Evidence::RanLong { by_us: micros(extra) });
    }
    if is_in_call(case, delay) && !delay.is_steady {
        let spinning = Evidence::SpinningInCall { on_cpu_us: micros(extra) };
        return Some(first_frame(case, delay).unwrap_or(spinning));
    }
    None
}

fn is_in_call(case: &Case, delay: Delay) -> bool {
    case.roles.role(delay.activity()) != Role::Ours
}

/// A slow call in the run's first frame is put down to start-up, because the driver may still have
/// things to set up.
fn first_frame(case: &Case, delay: Delay) -> Option<Evidence> {
    let is_first = case.baseline().frames == 0;
    is_first.then_some(Evidence::FirstFrame { in_call_us: micros(delay.span.took) })
}

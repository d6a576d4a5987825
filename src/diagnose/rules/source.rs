//! The rules for a source whose frames are late, lost, damaged or bunched together.

use super::case::{Case, Delay};
use crate::base::span::{Activity, Span};
use crate::base::time::{Nanos, micros};
use crate::diagnose::{Blame, Evidence};
use crate::timing::{Interval, Outcome, Record, Role, SourceKind, Timestamp};

/// Explains a frame that counts as late although its latency kept the deadline. Such a frame was
/// due during a gap, and the source is catching up.
pub(super) fn catching_up(case: &Case) -> Option<Blame> {
    let record = case.record;
    let is_overdue = record.outcome == Outcome::Late
        && record.latency() <= case.info.deadline
        && !record.follows_silence();
    is_overdue.then(|| blame_without_delay(record, Some(Evidence::CatchingUp)))
}

/// Explains lost frames whose time no span covers, because the loss was counted only later. Soon
/// after a stall of the pipeline, they are not put down to the source.
pub(super) fn lost_without_delay(case: &Case) -> Option<Blame> {
    let record = case.record;
    let is_only_lost = record.outcome == Outcome::OnTime
        && record.gap.lost > 0
        && record.gap.corrupt == 0
        && !case.info.source.saved
        && !record.follows_silence()
        && time_before_frame(record) < case.info.period()? / 2;
    if !is_only_lost {
        return None;
    }
    let lost = Evidence::Lost { frames: record.gap.lost };
    let evidence = if case.context.follows_stall() { None } else { Some(lost) };
    Some(blame_without_delay(record, evidence))
}

fn blame_without_delay(record: &Record, evidence: Option<Evidence>) -> Blame {
    let span = Span { key: Activity::SOURCE.into(), start: record.complete_at, took: 0 };
    Blame { span, usual: None, evidence, is_steady: false }
}

/// Returns the time that the spans cover before this frame was complete. It starts when the first
/// frame of the gap was due.
fn time_before_frame(record: &Record) -> Nanos {
    let first_start = record.spans.as_slice().iter().map(|span| span.start).min();
    first_start.map_or(0, |start| record.complete_at.saturating_sub(start))
}

/// The frames before this one are missing from the file of saved frames.
pub(super) fn not_saved(case: &Case, _: Delay) -> Option<Evidence> {
    let frames = case.record.gap.lost;
    let applies = case.info.source.saved && frames > 0 && case.record.outcome == Outcome::OnTime;
    applies.then_some(Evidence::NotSaved { frames })
}

/// The source sent nothing for long enough to make a gap.
pub(super) fn silent(case: &Case, delay: Delay) -> Option<Evidence> {
    if delay.activity() != Activity::SOURCE || !case.record.follows_silence() {
        return None;
    }
    let silent = Evidence::Silent { for_us: micros(delay.span.took) };
    Some(starved_driver(case, delay).unwrap_or(silent))
}

/// This frame was on time, and more of those before it were damaged than skipped.
pub(super) fn damaged(case: &Case, _: Delay) -> Option<Evidence> {
    let gap = case.record.gap;
    let applies = case.record.outcome == Outcome::OnTime && gap.corrupt > gap.skipped;
    applies.then_some(Evidence::Damaged { frames: gap.corrupt })
}

/// The time went in waiting for the source.
pub(super) fn late(case: &Case, delay: Delay) -> Option<Evidence> {
    (delay.activity() == Activity::SOURCE).then(|| delivered_late(case, delay, delay.span.took))
}

/// The time went in decoding the frame, or in taking it from GStreamer.
pub(super) fn slow_decoding(case: &Case, delay: Delay) -> Option<Evidence> {
    let is_decoding = case.roles.role(delay.activity()) == Role::Decoding;
    if !is_decoding {
        return None;
    }
    // For GStreamer, the thread that delivers the frames is also the one that copies them.
    let starved = starved_driver(case, delay).filter(|_| case.info.source.gstreamer.is_some());
    Some(starved.unwrap_or(Evidence::SlowDecoding { by_us: micros(delay.excess) }))
}

/// Returns the evidence for a frame that was delivered late. The source is at fault, unless the
/// threads that deliver its frames had to wait for a CPU.
pub(super) fn delivered_late(case: &Case, delay: Delay, late_by: Nanos) -> Evidence {
    starved_driver(case, delay).unwrap_or(Evidence::DeliveredLate { late_by_us: micros(late_by) })
}

fn starved_driver(case: &Case, delay: Delay) -> Option<Evidence> {
    let waited = case.record.driver_run_queue;
    delay.is_explained_by(waited).then_some(Evidence::DriverRunQueue { waited_us: micros(waited) })
}

/// Frames came at more than twice their rate, and so were skipped or had to wait for one another.
pub(super) fn burst(case: &Case, delay: Delay) -> Option<Evidence> {
    let record = case.record;
    let skipped = record.gap.skipped;
    let has_waited = delay.activity() == Activity::PREVIOUS_FRAME;
    let has_only_skipped = skipped > 0 && record.outcome == Outcome::OnTime;
    let is_paced = case.info.source.timestamp.point == Timestamp::SCHEDULE;
    if is_paced || !(has_waited || has_only_skipped) {
        return None;
    }

    let period = case.info.period()?;
    // Returns the evidence, if this many frames within this time make a burst.
    let burst_of = |frames: u64, within: Nanos| {
        let interval = within.checked_div(frames - 1)?;
        if interval >= period / 2 {
            return None;
        }
        let burst = Evidence::Burst { frames, within_us: micros(within) };
        Some(blocked_reader(case, period.saturating_mul(frames)).unwrap_or(burst))
    };
    // A pipe's burst may begin with the first skipped frame, long after the previous record.
    if case.info.source.kind() == SourceKind::Pipe
        && let Some(evidence) = burst_of(skipped + 1, time_before_frame(record))
    {
        return Some(evidence);
    }
    let since_previous = record.complete_at.saturating_sub(case.context.previous_complete_at?);
    burst_of(skipped + 2, since_previous)
}

/// Returns evidence that a burst is not the writer's fault, because its frames queued up while this
/// process could not read them. `due_over` is the time that they would take at the normal rate.
fn blocked_reader(case: &Case, due_over: Nanos) -> Option<Evidence> {
    let end = case.record.complete_at;
    let due = Interval { start: end.saturating_sub(due_over), end };
    let stop = case.context.stop;
    if stop.overlap(&due) > due_over / 2 {
        return Some(Evidence::Stopped { at_most_us: micros(stop.length()) });
    }
    let waited = case.record.driver_run_queue;
    (waited > due_over / 2).then_some(Evidence::DriverRunQueue { waited_us: micros(waited) })
}

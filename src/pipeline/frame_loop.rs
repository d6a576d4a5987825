//! The frame thread's loop. It allocates nothing, takes no lock, logs nothing and touches no file.
#![allow(unsafe_code)]

use std::ops::Range;
use std::time::Duration;

use super::deadline_tracker::DeadlineTracker;
use super::recorder::Settled;
use crate::backend::{Engine, Fault, Job, Readiness};
use crate::base::error::Result;
use crate::base::span::{self, Activity, Spans};
use crate::base::time::{self, Nanos};
use crate::image::{Levels, RawSettings};
use crate::memory::{FrameInput, FrameMeta, InFlight, Slot, Slots};
use crate::plan::Layout;
use crate::raw::{Scaler, Tuning};
use crate::source::{CapturedFrame, FrameReceiver, FrameWait, SaveQueue, SourceControl};
use crate::sys::event_count::EventCount;
use crate::sys::sched;
use crate::sys::usage::Meter;
use crate::sys::{self, v4l2};
use crate::timing::{FrameCounters, Kernel, Outcome, Record, SharedCounters};

/// How often an unpaced run looks whether those that it waits for have caught up.
const NAP: Duration = Duration::from_micros(200);

pub(super) struct FrameLoop<'a> {
    pub(super) receiver: &'a mut dyn FrameReceiver,
    pub(super) control: &'a dyn SourceControl,
    pub(super) slots: &'a Slots,
    pub(super) engine: &'a mut dyn Engine,
    pub(super) records: &'a mut rtrb::Producer<Settled>,
    /// If frames are saved.
    pub(super) save_queue: Option<&'a mut SaveQueue>,
    pub(super) shared_counters: &'a SharedCounters,
    pub(super) consumer: &'a EventCount,
    /// If the consumer is to hear of late frames at their deadline.
    pub(super) deadline_tracker: Option<&'a DeadlineTracker>,
    pub(super) deadline: Nanos,
    pub(super) frame_wait: FrameWait,
    pub(super) is_unpaced: bool,
    /// Sorted by their starts.
    pub(super) kept: &'a [Range<u64>],
    pub(super) meter: Meter,
    pub(super) tuning: Tuning,
}

/// A fault, and the slot that it happened in.
type FailedJob<'a> = (Fault, InFlight<'a>);

impl<'a> FrameLoop<'a> {
    /// Runs until the feed ends. After an error the engine must be dropped.
    pub(super) fn run(mut self) -> Result<()> {
        let layout = &self.slots.layout;
        without_allocating(|| self.take_frames())
            .map_err(|(fault, claim)| fault.explain(layout, claim.slot()))?;
        Ok(self.engine.stand_down()?)
    }

    fn take_frames(&mut self) -> Result<(), FailedJob<'a>> {
        let mut counters = FrameCounters::default();
        let mut armed = None;
        self.meter.lap();
        loop {
            while self.is_unpaced && self.is_ahead_of_others() && !self.control.is_stopped() {
                std::thread::sleep(NAP);
                self.meter.lap();
            }
            let mut record = Record::default();
            let mut frame_wait = self.frame_wait;
            let idle_since = time::now();
            let mut stand_by =
                || self.engine.stand_by().inspect(|&it| armed = Some(it)).map(|it| it.until);
            let Some(captured) = self.receiver.next(&mut frame_wait, &mut stand_by) else {
                return Ok(());
            };
            let CapturedFrame {
                number, sequence, before, complete_at, readout, dequeued_at, ..
            } = captured;
            record.number = number;
            record.complete_at = complete_at;
            record.dequeued_at = dequeued_at;
            self.shared_counters.begin(number);
            if self
                .deadline_tracker
                .is_some_and(|deadline_tracker| deadline_tracker.begin(number, complete_at))
            {
                self.consumer.notify();
            }
            let is_sampled = self.tuning.scaler.as_ref().is_some_and(Scaler::is_in_doubt);
            if is_sampled {
                span::timed(sys::SAMPLING, || self.sample_frame(number));
            }
            let settings = self.tuning.for_frame(captured.saved);
            let RawSettings { gains, scale } = settings;
            let meta = FrameMeta { number, sequence, complete_at, readout, gains, latency: 0 };
            let processed =
                self.process(&mut record, meta, scale.levels(gains), captured.is_overdue);
            // The watchdog has the last word on this frame.
            if matches!(processed, Err((Fault::Abandoned, _))) {
                return processed;
            }

            // The rest of the accounting comes after the results, where it delays nothing.
            record.gap = counters.gap_to(before);
            record.readout = readout;
            let due_at = tile_the_wait(&mut record.spans, &captured, idle_since, armed);
            span::end(record.done_at, &mut record.spans);
            let asleep = frame_wait.slept.min(due_at.saturating_sub(idle_since));
            record.usage = self.meter.lap().without_idling(asleep, frame_wait.sleeps);
            record.cpu = sched::current_cpu();
            record.driver_run_queue = self.receiver.driver_run_queue();
            self.settle(&record, &mut counters);
            processed?;
            if let Some(save_queue) = self.save_queue.as_mut().filter(|_| record.has_results()) {
                self.receiver
                    .share()
                    .into_iter()
                    .for_each(|block| save_queue.offer(&record, settings, block));
            }
            if !is_sampled && self.tuning.scaler.as_ref().is_some_and(Scaler::is_sample_due) {
                self.sample_frame(number + 1);
            }
            self.receiver.release();
            if record.has_results() {
                self.tuning.report(number, gains, || self.slots.newest_totals());
            }
        }
    }

    /// Shows the scaler the frame that is held. What it finds holds from frame `number` on.
    fn sample_frame(&mut self, number: u64) {
        if let (Some(scaler), FrameInput::Block(block)) =
            (&mut self.tuning.scaler, self.receiver.input())
        {
            // SAFETY: nothing writes to a frame while it is held.
            scaler.examine(unsafe { block.bytes() }, number);
        }
    }

    fn is_ahead_of_others(&self) -> bool {
        self.slots.is_held_up_by_kept_frames()
            || self.tuning.is_busy()
            || self.save_queue.as_ref().is_some_and(|save_queue| save_queue.is_full())
    }

    fn settle(&mut self, record: &Record, counters: &mut FrameCounters) {
        counters.settle(record);
        // The tally first: a record is never counted in a report that lacks its fate.
        self.shared_counters.publish(counters);
        if self.records.push((*record, *counters)).is_err() {
            counters.records_dropped += 1;
            self.shared_counters.publish(counters);
        }
    }

    /// Computes and publishes a frame's results, and writes in `record` how that ended.
    fn process(
        &mut self,
        record: &mut Record,
        meta: FrameMeta,
        levels: Levels,
        is_overdue: bool,
    ) -> Result<(), FailedJob<'a>> {
        let FrameMeta { number, complete_at, .. } = meta;
        let look_ahead = || {
            self.deadline_tracker
                .inspect(|deadline_tracker| deadline_tracker.end(number, complete_at))
        };
        let Some(claim) = self.slots.claim() else {
            look_ahead();
            span::timed(Activity::NO_SLOT, || {});
            record.outcome = Outcome::NoSlot;
            record.done_at = time::now();
            return Ok(());
        };
        let regions = &self.slots.layout.regions;
        let consumer = self.consumer;
        let on_done = &|stage: usize| {
            if stage.checked_sub(1).is_some_and(|branch| regions[branch].is_early) {
                claim.offer_early(
                    stage,
                    FrameMeta { latency: time::now().saturating_sub(complete_at), ..meta },
                );
                consumer.notify();
            }
        };
        let input = self.receiver.input();
        let slot = claim.slot();
        let previous = claim.previous();
        let job = Job { input, slot, previous, levels, number: Some(number), on_done };
        // SAFETY: the buffer is taken and the slot claimed, and only this thread could write to the
        // previous one. After an error neither is handed back, and the loop ends.
        let processed = unsafe { self.engine.process(job) };
        record.done_at = time::now();
        if let Err(fault) = processed {
            record.outcome = Outcome::Failed;
            return Err((fault, claim));
        }

        look_ahead();
        let meta = FrameMeta { latency: record.latency(), ..meta };
        let is_on_time = meta.latency <= self.deadline && !is_overdue;
        record.outcome = if is_on_time { Outcome::OnTime } else { Outcome::Late };
        note_kernels(claim.slot(), &self.slots.layout, record);
        claim.publish(meta, self.is_kept(record.number));
        self.consumer.notify();
        let last_branch = (1..record.stages).max_by_key(|&stage| record.kernels[stage].end);
        record.helper = last_branch.map(|stage| self.engine.usage_of(stage)).unwrap_or_default();
        Ok(())
    }

    /// Frames only count up, so a range that they have passed is dropped.
    fn is_kept(&mut self, frame: u64) -> bool {
        while self.kept.first().is_some_and(|range| range.end <= frame) {
            self.kept = &self.kept[1..];
        }
        self.kept.first().is_some_and(|range| range.contains(&frame))
    }
}

/// Tiles the time from the first frame that was waiting up to the dequeue, and returns when the
/// thread should have woken.
fn tile_the_wait(
    spans: &mut Spans,
    captured: &CapturedFrame,
    idle_since: Nanos,
    armed: Option<Readiness>,
) -> Nanos {
    let CapturedFrame { pending_since, delivered_at, decoded_at, dequeued_at, .. } = *captured;
    let mut start = pending_since.min(dequeued_at);
    if decoded_at > 0 {
        let [from, until] = [delivered_at, decoded_at].map(|at| at.clamp(start, dequeued_at));
        spans.add(Activity::SOURCE.into(), start, from);
        spans.add(v4l2::DECODING.into(), from, until);
        start = until;
    } else if captured.is_free_running && delivered_at > start {
        let until = delivered_at.min(dequeued_at);
        spans.add(Activity::SOURCE.into(), start, until);
        start = until;
    }
    // Work on the frame before delays no frame that the driver still holds.
    let free_at = captured.withheld_since.map_or(idle_since, |since| since.min(idle_since));
    let free_at = free_at.clamp(start, dequeued_at);
    let due_at = delivered_at.clamp(free_at, dequeued_at);
    spans.add(Activity::PREVIOUS_FRAME.into(), start, free_at);
    spans.add(Activity::SOURCE.into(), free_at, due_at);
    let mut waking_since = due_at;
    if let Some(Readiness { began, disarmed, since, .. }) = armed {
        let [began, disarmed, since] =
            [began, disarmed, since].map(|at| at.clamp(due_at, dequeued_at));
        // Each is left out if empty, as a span keeps its first start.
        for (activity, from, until) in [
            (Activity::WAKING, due_at, began),
            (sys::DISARMING, began, disarmed),
            (sys::ARMING, disarmed, since),
        ] {
            if from < until {
                spans.add(activity.into(), from, until);
            }
        }
        waking_since = since;
    }
    spans.add(Activity::WAKING.into(), waking_since, dequeued_at);
    due_at
}

pub(super) fn note_kernels(slot: &Slot, layout: &Layout, record: &mut Record) {
    record.stages = layout.stage_count();
    for (kernel, [start, last_block, end]) in
        record.kernels[..record.stages].iter_mut().zip(slot.stamps())
    {
        *kernel = Kernel { start, last_block, end };
    }
}

/// Every test that runs frames also checks that they allocate nothing.
fn without_allocating<T>(work: impl FnOnce() -> T) -> T {
    #[cfg(test)]
    let work = || {
        let result = assert_no_alloc::assert_no_alloc(work);
        assert_eq!(assert_no_alloc::violation_count(), 0, "the frame thread allocated");
        result
    };
    work()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_renewal_answers_only_for_its_own_calls() {
        let captured = CapturedFrame {
            pending_since: 100,
            delivered_at: 100,
            dequeued_at: 200,
            ..CapturedFrame::default()
        };
        let mut spans = Spans::default();
        let renewal = Readiness { began: 110, disarmed: 150, since: 180, until: 999 };
        tile_the_wait(&mut spans, &captured, 0, Some(renewal));
        let took = |activity: Activity| {
            spans.as_slice().iter().find(|span| span.key == activity.into()).unwrap().took
        };
        assert_eq!([Activity::WAKING, sys::DISARMING, sys::ARMING].map(took), [30, 40, 30]);
    }

    #[test]
    #[should_panic = "the frame thread allocated"]
    fn the_guard_notices_an_allocation() {
        super::without_allocating(|| std::hint::black_box(Box::new(1)));
    }
}

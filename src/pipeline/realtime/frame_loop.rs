//! The frame thread's loop: acquire, process, publish, record, release.
//!
//! Nothing here allocates, takes a lock, logs or does disk I/O. A frame's latency ends in
//! `process`, so whatever can wait is done in the steps after it.
#![allow(unsafe_code)]

use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::deadline_tracker::DeadlineTracker;
use super::wait_spans;
use crate::backend::{ArmingTimes, Engine, Fault, Job};
use crate::base::error::Result;
use crate::base::span::{self, Activity};
use crate::base::time::{self, MILLISECOND, Nanos};
use crate::image::RawSettings;
use crate::memory::{FrameInput, FrameMeta, InFlight, Slot, Slots};
use crate::monitor::records;
use crate::pipeline::sets::{Arrival, Arrivals};
use crate::plan::Layout;
use crate::raw::{LevelFinder, Tuning};
use crate::source::{CapturedFrame, FrameReceiver, FrameWait, SaveQueue, SourceControl};
use crate::sys::event_count::EventCount;
use crate::sys::usage::Meter;
use crate::sys::{self, sched};
use crate::timing::{FrameCounters, Kernel, Outcome, Record, SharedCounters};

/// How often an unpaced run checks whether the threads that it waits for have caught up.
const BACKPRESSURE_POLL_INTERVAL: Duration = Duration::from_micros(200);
/// A frame that comes after a longer wait is from a slow or a triggered source. The live page could not
/// wait for the next, so such a frame always gets its RGB.
const IDLE_OF_A_SLOW_SOURCE: Nanos = 100 * MILLISECOND;

/// Everything that the loop works with.
pub(crate) struct FrameLoop<'a> {
    pub(crate) receiver: &'a mut dyn FrameReceiver,
    pub(crate) control: &'a dyn SourceControl,
    pub(crate) slots: &'a Slots,
    pub(crate) engine: &'a mut dyn Engine,
    pub(crate) records: &'a mut records::Producer,
    /// `None` unless the run has frame sets.
    pub(crate) arrivals: Option<&'a mut Arrivals>,
    /// `None` unless frames are saved.
    pub(crate) save_queue: Option<&'a mut SaveQueue>,
    /// The copy of the loop's counters that other threads read.
    pub(crate) shared_counters: &'a SharedCounters,
    pub(crate) consumer: &'a EventCount,
    /// `None` unless the consumer is notified of overdue frames.
    pub(crate) deadline_tracker: Option<&'a DeadlineTracker>,
    pub(crate) deadline: Nanos,
    /// The policy for each wait, with nothing slept yet.
    pub(crate) frame_wait: FrameWait,
    pub(crate) is_unpaced: bool,
    /// The frames whose results must wait for the consumer, sorted by the ranges' starts.
    pub(crate) kept: &'a [Range<u64>],
    /// Reads this thread's page faults, context switches and time in the run queue.
    pub(crate) meter: Meter,
    pub(crate) tuning: Tuning,
}

/// A frame whose capture buffer the loop holds, and how the wait for it went.
struct AcquiredFrame {
    captured: CapturedFrame,
    /// When the thread had finished with the frame before.
    idle_since: Nanos,
    frame_wait: FrameWait,
    /// The black level, white level and gains, for a raw frame.
    raw: RawSettings,
    /// Whether the level finder examined this frame before it was processed.
    was_sampled: bool,
    /// How many earlier frames had results.
    results_before: u64,
}

/// A fault, and the slot that it happened in.
struct FailedJob<'a> {
    fault: Fault,
    slot: InFlight<'a>,
}

impl<'a> FrameLoop<'a> {
    /// Runs until the source ends or is stopped. After an error the engine must be dropped.
    pub(crate) fn run(mut self) -> Result<()> {
        let layout = &self.slots.layout;
        // Explaining a fault allocates, so it is done outside the loop.
        without_allocating(|| self.process_frames())
            .map_err(|failed| failed.fault.explain(layout, failed.slot.slot()))?;
        self.engine.disarm_at_end()?;
        Ok(())
    }

    fn process_frames(&mut self) -> Result<(), FailedJob<'a>> {
        let mut counters = FrameCounters::default();
        let mut last_arming = None;
        self.meter.lap();
        loop {
            // The record is cleared before the wait, where that adds nothing to the latency.
            let mut record = Record::default();
            let Some(frame) = self.acquire(&mut last_arming, &counters) else { return Ok(()) };
            match self.process(&frame, &mut record) {
                Ok(Some(slot)) => self.publish(slot, &frame, &mut record),
                Ok(None) => {}
                // After a hang the recorder counts this frame, so it must not be counted here too.
                Err(failed) if matches!(failed.fault, Fault::Abandoned) => return Err(failed),
                // The buffer is not released, since the GPU may still be reading it.
                Err(failed) => {
                    self.record(&frame, last_arming, &mut record, &mut counters);
                    return Err(failed);
                }
            }
            self.record(&frame, last_arming, &mut record, &mut counters);
            self.release(&frame, &record);
        }
    }

    /// Step 1. Blocks until the source has a frame, and takes the newest. Returns `None` at the end.
    ///
    /// While there is no frame, the engine arms its next graph, and the arming's times are stored in
    /// `last_arming`.
    fn acquire(
        &mut self,
        last_arming: &mut Option<ArmingTimes>,
        counters: &FrameCounters,
    ) -> Option<AcquiredFrame> {
        while self.is_unpaced && self.has_backpressure() && !self.control.is_stopped() {
            std::thread::sleep(BACKPRESSURE_POLL_INTERVAL);
            // This wait is no part of any frame's usage.
            self.meter.lap();
        }

        let mut frame_wait = self.frame_wait;
        let idle_since = time::now();
        let mut arm_while_idle = || {
            let arming = self.engine.ensure_armed()?;
            *last_arming = Some(arming);
            Some(arming.until)
        };
        let captured = self.receiver.next(&mut frame_wait, &mut arm_while_idle)?;

        self.shared_counters.begin(captured.number);
        if let Some(tracker) = self.deadline_tracker
            && tracker.begin(captured.number, captured.complete_at)
        {
            self.consumer.notify();
        }
        // While a raw sensor's levels are uncertain, each frame is examined before it is processed.
        let was_sampled = self.tuning.level_finder.as_ref().is_some_and(LevelFinder::is_in_doubt);
        if was_sampled {
            span::timed(sys::SAMPLING, || self.sample_frame(captured.number));
        }
        let raw = self.tuning.for_frame(captured.saved);
        let results_before = counters.fates().processed();
        Some(AcquiredFrame { captured, idle_since, frame_wait, raw, was_sampled, results_before })
    }

    /// Step 2. Claims a slot, and blocks until the engine has computed the frame's results into it.
    ///
    /// Returns `None` if no slot is free, in which case the frame is skipped.
    fn process(
        &mut self,
        frame: &AcquiredFrame,
        record: &mut Record,
    ) -> Result<Option<InFlight<'a>>, FailedJob<'a>> {
        let CapturedFrame { number, complete_at, dequeued_at, .. } = frame.captured;
        record.number = number;
        record.complete_at = complete_at;
        record.dequeued_at = dequeued_at;

        let Some(slot) = self.slots.claim() else {
            self.expect_frame_after(frame);
            span::timed(Activity::NO_SLOT, || {});
            record.outcome = Outcome::NoSlot;
            record.done_at = time::now();
            return Ok(None);
        };

        let regions = &self.slots.layout.regions;
        let consumer = self.consumer;
        let offer_if_early = |stage: usize| {
            // Stage 0 is `unpack`, which has no output region.
            if stage > 0 && regions[stage - 1].is_early {
                slot.offer_early(stage, frame.meta(time::now().saturating_sub(complete_at)));
                consumer.notify();
            }
        };
        let job = Job {
            input: self.receiver.input(),
            slot: slot.slot(),
            previous: slot.previous(),
            levels: frame.raw.scale.levels(frame.raw.gains),
            requests_rgb: self.requests_rgb(frame),
            number: Some(number),
            on_done: &offer_if_early,
        };
        // SAFETY: the loop holds the capture buffer and has claimed the slot, and only this thread
        // could write to the previous slot. After an error neither is released, and the loop ends.
        let result = unsafe { self.engine.process(job) };
        record.done_at = time::now();
        match result {
            Ok(()) => Ok(Some(slot)),
            Err(fault) => {
                record.outcome = Outcome::Failed;
                Err(FailedJob { fault, slot })
            }
        }
    }

    /// Step 3. Compares the latency with the deadline, and offers the results to the consumer.
    fn publish(&mut self, slot: InFlight<'a>, frame: &AcquiredFrame, record: &mut Record) {
        self.expect_frame_after(frame);
        let latency = record.latency();
        let is_on_time = latency <= self.deadline && !frame.captured.is_overdue;
        record.outcome = if is_on_time { Outcome::OnTime } else { Outcome::Late };
        // The stamps are in the slot, so they are copied while the loop still owns it.
        copy_kernel_stamps(slot.slot(), &self.slots.layout, record);

        let is_kept = self.is_kept(record.number);
        let meta = frame.meta(latency);
        slot.publish(meta, is_kept);
        if let Some(arrivals) = &mut self.arrivals {
            // The ring fills only if neither the consumer nor the recorder runs for thousands of frames.
            let _ = arrivals.push(Arrival {
                number: meta.number,
                stamp: meta.stamp(),
                done_at: record.done_at,
                is_late: !is_on_time,
            });
        }
        self.consumer.notify();
    }

    /// Step 4. Completes the frame's record, counts the frame, and queues the record for the recorder.
    fn record(
        &mut self,
        frame: &AcquiredFrame,
        last_arming: Option<ArmingTimes>,
        record: &mut Record,
        counters: &mut FrameCounters,
    ) {
        let AcquiredFrame { captured, idle_since, frame_wait, .. } = frame;
        record.gap = counters.gap_to(captured.before);
        record.readout = captured.readout;
        let wake_due_at = wait_spans::add(&mut record.spans, captured, *idle_since, last_arming);
        span::end(record.done_at, &mut record.spans);

        // Sleeping until the frame was due is no delay, so it is taken out of the thread's usage.
        let idle_sleep = frame_wait.slept.min(wake_due_at.saturating_sub(*idle_since));
        record.usage = self.meter.lap().without_idling(idle_sleep, frame_wait.sleeps);
        record.cpu = sched::current_cpu();
        record.driver_run_queue = self.receiver.driver_run_queue();
        // On the CPU backend, the thread of the branch that ended last is the one that could be late.
        let last_branch = (1..record.stages).max_by_key(|&stage| record.kernels[stage].end);
        if let Some(stage) = last_branch {
            (record.helper, record.other_thread) = self.engine.usage_of(stage);
        }

        counters.settle(record);
        // The counters go first, so that no report has a frame's record without its count.
        self.shared_counters.publish(counters);
        if self.records.push((*record, *counters)).is_err() {
            counters.records_dropped += 1;
            self.shared_counters.publish(counters);
        }
    }

    /// Step 5. Shows the capture buffer to the saver and the level finder, and then releases it.
    fn release(&mut self, frame: &AcquiredFrame, record: &Record) {
        if let Some(save_queue) = &mut self.save_queue
            && record.has_results()
            && let Some(buffer) = self.receiver.share()
        {
            save_queue.offer(record, frame.raw, buffer);
        }
        if !frame.was_sampled
            && self.tuning.level_finder.as_ref().is_some_and(LevelFinder::is_sample_due)
        {
            self.sample_frame(record.number + 1);
        }
        self.receiver.release();
        // Automatic exposure and white balance work from the frame's statistics.
        if record.has_results() {
            self.tuning.report(record.number, frame.raw.gains, || self.slots.newest_totals());
        }
    }

    /// Whether the consumer, the tuner or the saver is behind. An unpaced run waits for them, where a
    /// paced run would drop something.
    fn has_backpressure(&self) -> bool {
        self.slots.is_held_up_by_kept_frames()
            || self.tuning.is_busy()
            || self.save_queue.as_ref().is_some_and(|save_queue| save_queue.is_full())
    }

    /// Has the level finder examine the raw samples in the capture buffer. What it finds applies
    /// from frame `first_frame` on.
    fn sample_frame(&mut self, first_frame: u64) {
        if let Some(level_finder) = &mut self.tuning.level_finder
            && let FrameInput::Block(buffer) = self.receiver.input()
        {
            // SAFETY: nothing writes to a capture buffer while the loop holds it.
            level_finder.examine(unsafe { buffer.bytes() }, first_frame);
        }
    }

    /// Moves the consumer's overdue timer on to the next frame.
    fn expect_frame_after(&self, frame: &AcquiredFrame) {
        if let Some(tracker) = self.deadline_tracker {
            tracker.end(frame.captured.number, frame.captured.complete_at);
        }
    }

    /// Whether the live page or the consumer wants a picture in colour, or may want this frame's later.
    fn requests_rgb(&self, frame: &AcquiredFrame) -> bool {
        let idle = frame.captured.dequeued_at.saturating_sub(frame.idle_since);
        let is_wanted =
            self.slots.is_rgb_wanted.load(Relaxed) || self.slots.are_pictures_wanted.load(Relaxed);
        self.slots.layout.has_planes_on_request() && (is_wanted || idle >= IDLE_OF_A_SLOW_SOURCE)
    }

    /// Whether the frame's results must wait for the consumer.
    fn is_kept(&mut self, frame: u64) -> bool {
        // Frame numbers only rise, so a range that they have passed is never needed again.
        while self.kept.first().is_some_and(|range| range.end <= frame) {
            self.kept = &self.kept[1..];
        }
        self.kept.first().is_some_and(|range| range.contains(&frame))
    }
}

impl AcquiredFrame {
    /// What the consumer is told of this frame, whose results took `latency`.
    fn meta(&self, latency: Nanos) -> FrameMeta {
        let CapturedFrame { number, sequence, complete_at, readout, .. } = self.captured;
        let results_before = self.results_before;
        let gains = self.raw.gains;
        FrameMeta { number, sequence, results_before, complete_at, readout, latency, gains }
    }
}

/// Copies the times at which each stage started and ended from a finished slot into `record`.
pub(super) fn copy_kernel_stamps(slot: &Slot, layout: &Layout, record: &mut Record) {
    record.stages = layout.stage_count();
    let kernels = &mut record.kernels[..record.stages];
    for (kernel, [start, last_block, end]) in kernels.iter_mut().zip(slot.stamps()) {
        *kernel = Kernel { start, last_block, end };
    }
}

/// Runs `work`. In tests it also checks that nothing is allocated, so every test that runs frames
/// checks that promise.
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
    #[test]
    #[should_panic = "the frame thread allocated"]
    fn the_guard_notices_an_allocation() {
        super::without_allocating(|| std::hint::black_box(Box::new(1)));
    }
}

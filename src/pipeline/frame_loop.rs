//! The frame thread's loop. It allocates nothing, takes no lock, logs nothing and touches no file.
#![allow(unsafe_code)]

use std::ops::Range;
use std::time::Duration;

use crate::backend::{Engine, Fault, Job};
use crate::error::Result;
use crate::ledger::{Interval, Kernels, Outcome, Record, SharedTally, Tally};
use crate::memory::{Delivery, InFlight, Slot, Slots, Taken};
use crate::source::{Arrival, Feed};
use crate::span::{self, Activity, Spans};
use crate::sys::bell::Bell;
use crate::time::{self, Nanos};

/// How often an unpaced run looks whether the consumer has taken its kept frames.
const NAP: Duration = Duration::from_micros(200);

pub(super) struct FrameLoop<'a> {
    pub(super) feed: &'a Feed,
    pub(super) slots: &'a Slots,
    pub(super) engine: &'a mut dyn Engine,
    pub(super) records: &'a mut rtrb::Producer<Record>,
    pub(super) shared_tally: &'a SharedTally,
    pub(super) consumer: &'a Bell,
    pub(super) deadline: Nanos,
    pub(super) spins: bool,
    pub(super) is_unpaced: bool,
    /// Sorted by their starts.
    pub(super) kept: &'a [Range<u64>],
}

/// A fault, and the slot that it happened in.
type Wreck<'a> = (Fault, InFlight<'a>);

impl<'a> FrameLoop<'a> {
    /// Runs until the feed ends. After an error the engine must be dropped.
    pub(super) fn run(mut self) -> Result<()> {
        let layout = &self.slots.layout;
        without_allocating(|| self.take_frames())
            .map_err(|(fault, claim)| fault.explain(layout, claim.slot()))
    }

    fn take_frames(&mut self) -> Result<(), Wreck<'a>> {
        let mut tally = Tally::default();
        loop {
            while self.is_unpaced
                && self.slots.is_held_up_by_kept_frames()
                && !self.feed.is_stopped()
            {
                std::thread::sleep(NAP);
            }
            let idle_since = time::now();
            let Some(arrival) = self.feed.next(self.spins) else { return Ok(()) };
            span::begin(arrival.dequeued_at);
            let gap = tally.begin(arrival.before);
            self.shared_tally.publish(&tally);

            let stamps = arrival.frame.stamps;
            let mut record = Record {
                number: stamps.number,
                gap,
                complete_at: stamps.complete_at,
                dequeued_at: arrival.dequeued_at,
                spans: spans_before_dequeue(&arrival, idle_since, gap.skipped > 0),
                ..Record::default()
            };
            let processed = self.process(arrival.frame, &mut record);
            span::end(record.done_at, &mut record.spans);
            tally.settle(&record);
            // The tally first: a record is never counted in a report that lacks its fate.
            self.shared_tally.publish(&tally);
            if self.records.push(record).is_err() {
                tally.records_dropped += 1;
                self.shared_tally.publish(&tally);
            }
            processed?;
        }
    }

    /// Computes and publishes a frame's results, and writes in `record` how that ended.
    fn process(&mut self, frame: Taken, record: &mut Record) -> Result<(), Wreck<'a>> {
        let Some(claim) = self.slots.claim() else {
            span::timed(Activity::NO_SLOT, || self.feed.release(frame));
            (record.outcome, record.done_at) = (Outcome::NoSlot, time::now());
            return Ok(());
        };
        let job = Job { input: frame.block(), slot: claim.slot(), previous: claim.previous() };
        // SAFETY: the buffer is taken and the slot claimed, and only this thread could write to the
        // previous one. After an error neither is handed back, and the loop ends.
        let processed = unsafe { self.engine.process(job) };
        record.done_at = time::now();
        if let Err(fault) = processed {
            record.outcome = Outcome::Failed;
            return Err((fault, claim));
        }

        let delivery = Delivery { number: record.number, latency: record.latency() };
        record.outcome =
            if delivery.latency <= self.deadline { Outcome::OnTime } else { Outcome::Late };
        record.kernels = kernels_of(claim.slot());
        claim.publish(delivery, self.is_kept(record.number));
        self.consumer.ring();
        self.feed.release(frame);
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

/// Tiles the time from the first frame that was waiting up to the dequeue.
fn spans_before_dequeue(arrival: &Arrival, idle_since: Nanos, skipped_any: bool) -> Spans {
    // A skipped frame was there to be had, so it was not the source that kept us waiting.
    let delivered_at = if skipped_any { 0 } else { arrival.frame.stamps.filled_at };
    let (mut spans, mut start) = (Spans::default(), arrival.pending_since.min(arrival.dequeued_at));
    for (activity, until) in [
        (Activity::PREVIOUS_FRAME, idle_since),
        (Activity::SOURCE, delivered_at),
        (Activity::WAKING, arrival.dequeued_at),
    ] {
        let end = until.clamp(start, arrival.dequeued_at);
        spans.add(activity.into(), start, end);
        start = end;
    }
    spans
}

pub(super) fn kernels_of(slot: &Slot) -> Kernels {
    slot.stamps().map(|(start, end)| Interval { start, end })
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
    #[test]
    #[should_panic = "the frame thread allocated"]
    fn the_guard_notices_an_allocation() {
        super::without_allocating(|| std::hint::black_box(Box::new(1)));
    }
}

//! Counts every frame exactly once. The frame thread keeps these counts itself, so a full record
//! queue loses detail but never a count.

use std::ops::{Bound, Range, RangeBounds};

use bytemuck::{Pod, Zeroable};
use serde::{Deserialize, Serialize};

use super::{Fates, Gap, Outcome, Record};
use crate::base::time::Nanos;

/// Converts any range of frame numbers that a user gives to a half-open one.
pub(crate) fn frame_range(frames: impl RangeBounds<u64>) -> Range<u64> {
    let start = match frames.start_bound() {
        Bound::Included(&first) => first,
        Bound::Excluded(&before) => before.saturating_add(1),
        Bound::Unbounded => 0,
    };
    let end = match frames.end_bound() {
        Bound::Included(&last) => last.saturating_add(1),
        Bound::Excluded(&after) => after,
        Bound::Unbounded => u64::MAX,
    };
    start..end
}

/// A source's own count of its frames so far.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct SourceCounts {
    pub(crate) total: u64,
    pub(crate) lost: u64,
    pub(crate) corrupt: u64,
}

/// The running totals of one source. Recordings store the fields as words, in this order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable, Serialize, Deserialize)]
#[serde(try_from = "[u64; FrameCounters::WORDS]", into = "[u64; FrameCounters::WORDS]")]
#[repr(C)]
pub(crate) struct FrameCounters {
    /// The number of the first frame that has not been counted, which is also the total so far.
    next: u64,
    on_time: u64,
    late: u64,
    skipped: u64,
    lost: u64,
    corrupt: u64,
    failed: u64,
    /// The consecutive misses up to the last frame that was counted.
    miss_run: u64,
    pub(crate) longest_miss_run: u64,
    pub(crate) last_latency: Nanos,
    pub(crate) max_latency: Nanos,
    pub(crate) max_processing: Nanos,
    /// The records that did not fit in the queue to the recorder.
    pub(crate) records_dropped: u64,
}

impl From<FrameCounters> for [u64; FrameCounters::WORDS] {
    fn from(counters: FrameCounters) -> Self {
        bytemuck::cast(counters)
    }
}

impl TryFrom<[u64; Self::WORDS]> for FrameCounters {
    type Error = &'static str;

    fn try_from(words: [u64; Self::WORDS]) -> Result<Self, Self::Error> {
        let counters: Self = bytemuck::cast(words);
        let Fates { total, on_time, late, skipped, lost, corrupt, failed } = counters.fates();
        let sum = [on_time, late, skipped, lost, corrupt, failed]
            .into_iter()
            .try_fold(0, u64::checked_add);
        let do_add_up = sum == Some(total) && counters.miss_run <= total;
        do_add_up.then_some(counters).ok_or("the counts do not add up")
    }
}

impl FrameCounters {
    pub(crate) const WORDS: usize = size_of::<Self>() / size_of::<u64>();

    /// Returns the counts of the frames since `earlier`, which are these same counters at an earlier
    /// time. An extreme that has not grown since then is taken from `recorded`, the counts of those
    /// of the frames that have records.
    pub(crate) fn since(&self, earlier: &Self, recorded: &Self) -> Self {
        let added = |field: fn(&Self) -> u64| field(self).saturating_sub(field(earlier));
        let extreme =
            |field: fn(&Self) -> u64| field(if added(field) > 0 { self } else { recorded });
        let mut counters = Self {
            on_time: added(|counters| counters.on_time),
            late: added(|counters| counters.late),
            skipped: added(|counters| counters.skipped),
            lost: added(|counters| counters.lost),
            corrupt: added(|counters| counters.corrupt),
            failed: added(|counters| counters.failed),
            max_latency: extreme(|counters| counters.max_latency),
            max_processing: extreme(|counters| counters.max_processing),
            records_dropped: added(|counters| counters.records_dropped),
            ..*self
        };
        let Self { on_time, late, skipped, lost, corrupt, failed, .. } = counters;
        let missed = late + skipped + lost + corrupt + failed;
        counters.next = on_time + missed;
        counters.longest_miss_run = extreme(|counters| counters.longest_miss_run).min(missed);
        counters
    }

    /// Returns the frames that the source has counted, and these counters have not.
    pub(crate) fn gap_to(&self, source_counts: SourceCounts) -> Gap {
        let lost = source_counts.lost - self.lost;
        let corrupt = source_counts.corrupt - self.corrupt;
        Gap { skipped: source_counts.total - self.next - lost - corrupt, lost, corrupt }
    }

    /// Counts a frame and the gap before it. Does nothing unless they directly follow the frames
    /// that have been counted.
    pub(crate) fn settle(&mut self, record: &Record) {
        if record.number.checked_sub(record.gap.frames()) == Some(self.next) {
            self.add(record);
        }
    }

    /// Counts a frame and the gap before it, whatever its number.
    pub(crate) fn add(&mut self, record: &Record) {
        if record.has_results() {
            self.last_latency = record.latency();
            self.max_latency = self.max_latency.max(record.latency());
            self.max_processing = self.max_processing.max(record.processing());
        }
        self.count_gap(record.gap);
        self.count(record.outcome);
    }

    /// Counts the frames that remain at the end of a run. If frame `begun` has not been counted, it
    /// has failed. Returns the frames after the last one that was taken.
    pub(crate) fn close(&mut self, source_counts: SourceCounts, begun: Option<u64>) -> Gap {
        if self.unsettled(begun).is_some() {
            self.count(Outcome::Failed);
        }
        let tail = self.gap_to(source_counts);
        self.count_gap(tail);
        tail
    }

    /// Returns `frame` if it has not been counted yet.
    pub(crate) fn unsettled(&self, frame: Option<u64>) -> Option<u64> {
        frame.filter(|&frame| frame >= self.next)
    }

    pub(crate) fn fates(&self) -> Fates {
        let Self { next: total, on_time, late, skipped, lost, corrupt, failed, .. } = *self;
        Fates { total, on_time, late, skipped, lost, corrupt, failed }
    }

    fn count(&mut self, outcome: Outcome) {
        match outcome {
            Outcome::WarmUp => return,
            Outcome::OnTime => self.on_time += 1,
            Outcome::Late => self.late += 1,
            Outcome::NoSlot => self.skipped += 1,
            Outcome::Failed => self.failed += 1,
        }
        if outcome == Outcome::OnTime {
            self.miss_run = 0;
        } else {
            self.extend_miss_run(1);
        }
        self.next += 1;
    }

    fn count_gap(&mut self, gap: Gap) {
        self.skipped += gap.skipped;
        self.lost += gap.lost;
        self.corrupt += gap.corrupt;
        self.next += gap.frames();
        self.extend_miss_run(gap.frames());
    }

    fn extend_miss_run(&mut self, frames: u64) {
        self.miss_run += frames;
        self.longest_miss_run = self.longest_miss_run.max(self.miss_run);
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    #[derive(Clone, Copy, Debug, PartialEq)]
    enum Fate {
        Taken(Outcome),
        Overtaken,
        Lost,
        Corrupt,
    }

    const FATES: [Fate; 7] = [
        Fate::Taken(Outcome::OnTime),
        Fate::Taken(Outcome::Late),
        Fate::Taken(Outcome::NoSlot),
        Fate::Taken(Outcome::Failed),
        Fate::Overtaken,
        Fate::Lost,
        Fate::Corrupt,
    ];

    fn count(frames: &[Fate], fate: Fate) -> u64 {
        frames.iter().filter(|&&other| other == fate).count() as u64
    }

    fn source_counts(frames: &[Fate]) -> SourceCounts {
        let lost = count(frames, Fate::Lost);
        let corrupt = count(frames, Fate::Corrupt);
        SourceCounts { total: frames.len() as u64, lost, corrupt }
    }

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

        #[test]
        fn each_frame_is_counted_once_under_its_own_fate(
            frames in prop::collection::vec(prop::sample::select(&FATES[..]), 0..80),
        ) {
            let mut counters = FrameCounters::default();
            let last_taken = frames.iter().rposition(|fate| matches!(fate, Fate::Taken(_)));
            for (number, &fate) in frames.iter().enumerate() {
                let Fate::Taken(outcome) = fate else { continue };
                let gap = counters.gap_to(source_counts(&frames[..number]));
                let hangs = outcome == Outcome::Failed && Some(number) == last_taken;
                if !hangs {
                    counters.settle(&Record { number: number as u64, outcome, gap, ..Record::default() });
                }
            }
            counters.close(source_counts(&frames), last_taken.map(|number| number as u64));

            let [on_time, late, no_slot, failed, overtaken, lost, corrupt] = FATES.map(|fate| count(&frames, fate));
            let total = frames.len() as u64;
            let skipped = no_slot + overtaken;
            prop_assert_eq!(counters.fates(), Fates { total, on_time, late, skipped, lost, corrupt, failed });
            let longest = frames.split(|&fate| fate == FATES[0]).map(<[_]>::len).max();
            prop_assert_eq!(Some(counters.longest_miss_run as usize), longest);
        }
    }
}

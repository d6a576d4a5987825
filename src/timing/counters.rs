//! Every frame's fate. The frame thread keeps the counts itself, so that a full record queue loses
//! detail but never a count.

use std::fmt;
use std::ops::{Bound, Range, RangeBounds};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU64, fence};

use bytemuck::{Pod, Zeroable};
use serde::{Deserialize, Serialize};

use super::{Outcome, Record};
use crate::base::time::Nanos;

/// What became of the frames. Each has exactly one fate, so the six add up to `total`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Fates {
    /// All frames, by the source's own numbering and clock.
    pub total: u64,
    /// All results were visible within the deadline.
    pub on_time: u64,
    /// The results came, but after the deadline.
    pub late: u64,
    /// Delivered but not processed: a newer frame was taken, or no slot was free.
    pub skipped: u64,
    /// Due, but never delivered.
    pub lost: u64,
    /// Delivered incomplete or damaged.
    pub corrupt: u64,
    /// Begun, but ended by an error or a hang.
    pub failed: u64,
}

/// So that serde is no part of the API.
#[derive(Serialize)]
#[serde(remote = "Fates")]
pub(crate) struct FatesInJson {
    total: u64,
    on_time: u64,
    late: u64,
    skipped: u64,
    lost: u64,
    corrupt: u64,
    failed: u64,
}

impl Fates {
    /// The frames that were not on time, for whatever reason.
    pub fn missed(&self) -> u64 {
        self.total - self.on_time
    }

    /// The frames that have results.
    pub fn processed(&self) -> u64 {
        self.on_time + self.late
    }
}

impl std::iter::Sum for Fates {
    fn sum<I: Iterator<Item = Self>>(each: I) -> Self {
        each.fold(Self::default(), |a, b| Self {
            total: a.total + b.total,
            on_time: a.on_time + b.on_time,
            late: a.late + b.late,
            skipped: a.skipped + b.skipped,
            lost: a.lost + b.lost,
            corrupt: a.corrupt + b.corrupt,
            failed: a.failed + b.failed,
        })
    }
}

impl fmt::Display for Fates {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { on_time, late, skipped, lost, corrupt, failed, .. } = self;
        write!(f, "{on_time} on time, {late} late, {skipped} skipped, {lost} lost, ")?;
        write!(f, "{corrupt} corrupt, {failed} failed")
    }
}

/// A user's choice of frame numbers.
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

/// A source's own count of its frames, up to some point.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct SourceCounts {
    pub(crate) total: u64,
    pub(crate) lost: u64,
    pub(crate) corrupt: u64,
}

/// The frames between two that the frame thread took.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Gap {
    pub(crate) skipped: u64,
    pub(crate) lost: u64,
    pub(crate) corrupt: u64,
}

impl Gap {
    pub(crate) fn frames(&self) -> u64 {
        self.skipped + self.lost + self.corrupt
    }
}

/// Recordings hold these words, in this order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct FrameCounters {
    /// The first frame that has no fate yet.
    next: u64,
    on_time: u64,
    late: u64,
    skipped: u64,
    lost: u64,
    corrupt: u64,
    failed: u64,
    miss_run: u64,
    pub(crate) longest_miss_run: u64,
    pub(crate) last_latency: Nanos,
    pub(crate) max_latency: Nanos,
    pub(crate) max_processing: Nanos,
    pub(crate) records_dropped: u64,
}

impl FrameCounters {
    pub(crate) const WORDS: usize = size_of::<Self>() / size_of::<u64>();

    /// `None` unless the fates add up.
    pub(crate) fn from_words(words: [u64; Self::WORDS]) -> Option<Self> {
        let counters: Self = bytemuck::cast(words);
        let Fates { total, on_time, late, skipped, lost, corrupt, failed } = counters.fates();
        let sum = [on_time, late, skipped, lost, corrupt, failed]
            .into_iter()
            .try_fold(0, u64::checked_add);
        (sum == Some(total) && counters.miss_run <= total).then_some(counters)
    }

    /// The frames of `source_counts` that have no fate yet.
    pub(crate) fn gap_to(&self, source_counts: SourceCounts) -> Gap {
        let lost = source_counts.lost - self.lost;
        let corrupt = source_counts.corrupt - self.corrupt;
        Gap { skipped: source_counts.total - self.next - lost - corrupt, lost, corrupt }
    }

    /// Settles a frame and the gap before it, if those are the next ones.
    pub(crate) fn settle(&mut self, record: &Record) {
        if record.number.checked_sub(record.gap.frames()) != Some(self.next) {
            return;
        }
        if record.has_results() {
            self.last_latency = record.latency();
            self.max_latency = self.max_latency.max(record.latency());
            self.max_processing = self.max_processing.max(record.processing());
        }
        self.pass_over(record.gap);
        self.count(record.outcome);
    }

    /// Settles all that is left of a run. A frame that was begun and is not settled has failed.
    /// Returns the frames after that.
    pub(crate) fn close(&mut self, source_counts: SourceCounts, begun: Option<u64>) -> Gap {
        if self.unsettled(begun).is_some() {
            self.count(Outcome::Failed);
        }
        let tail = self.gap_to(source_counts);
        self.pass_over(tail);
        tail
    }

    /// The frame, if it has no fate yet.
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
        match outcome {
            Outcome::OnTime => self.miss_run = 0,
            _ => self.extend_miss_run(1),
        }
        self.next += 1;
    }

    fn pass_over(&mut self, gap: Gap) {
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

const WORDS: usize = FrameCounters::WORDS;

/// A tally that one thread writes without ever waiting, and others read whole: a sequence lock.
#[derive(Default)]
pub(crate) struct SharedCounters {
    /// Odd during a write.
    version: AtomicU64,
    words: [AtomicU64; WORDS],
    /// The number after the last frame begun.
    begun: AtomicU64,
}

impl SharedCounters {
    /// One store, as it comes between a frame and its results.
    pub(crate) fn begin(&self, frame: u64) {
        self.begun.store(frame + 1, Release);
    }

    pub(crate) fn last_begun(&self) -> Option<u64> {
        self.begun.load(Acquire).checked_sub(1)
    }

    pub(crate) fn frame_in_flight(&self) -> Option<u64> {
        self.read().unsettled(self.last_begun())
    }

    pub(crate) fn publish(&self, counters: &FrameCounters) {
        let version = self.version.load(Relaxed);
        self.version.store(version + 1, Relaxed);
        fence(Release);
        let values: &[u64; WORDS] = bytemuck::cast_ref(counters);
        self.words.iter().zip(values).for_each(|(word, &value)| word.store(value, Relaxed));
        self.version.store(version + 2, Release);
    }

    pub(crate) fn read(&self) -> FrameCounters {
        loop {
            let version = self.version.load(Acquire);
            let values = self.words.each_ref().map(|word| word.load(Relaxed));
            fence(Acquire);
            if version.is_multiple_of(2) && self.version.load(Relaxed) == version {
                return bytemuck::cast(values);
            }
            // A sleep, as a yield would not let a writer of lower priority finish.
            std::thread::sleep(std::time::Duration::from_micros(1));
        }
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
                let (number, gap) = (number as u64, counters.gap_to(source_counts(&frames[..number])));
                let hangs = outcome == Outcome::Failed && Some(number as usize) == last_taken;
                if !hangs {
                    counters.settle(&Record { number, outcome, gap, ..Record::default() });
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

    #[test]
    fn a_reader_never_sees_half_of_a_write() {
        let shared = SharedCounters::default();
        std::thread::scope(|scope| {
            let writer = scope.spawn(|| {
                (1..200_000).for_each(|n| shared.publish(&bytemuck::cast([n as u64; WORDS])))
            });
            while !writer.is_finished() {
                let words: [u64; WORDS] = bytemuck::cast(shared.read());
                assert_eq!(words, [words[0]; WORDS]);
            }
        });
    }
}

//! Every frame's fate. The frame thread keeps the counts itself, so that a full record queue loses
//! detail but never a count.

use std::fmt;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU64, fence};

use bytemuck::{Pod, Zeroable};
use serde::Serialize;

use super::{Outcome, Record};
use crate::time::Nanos;

/// What became of the frames. Each has exactly one fate, so the six add up to `total`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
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

impl fmt::Display for Fates {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { on_time, late, skipped, lost, corrupt, failed, .. } = self;
        write!(f, "{on_time} on time, {late} late, {skipped} skipped, {lost} lost, ")?;
        write!(f, "{corrupt} corrupt, {failed} failed")
    }
}

/// A source's own count of its frames, up to some point.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Census {
    pub(crate) total: u64,
    pub(crate) lost: u64,
    pub(crate) corrupt: u64,
}

/// The frames between two that the frame thread took.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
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

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Tally {
    /// The first frame that has no fate yet.
    next: u64,
    /// One while that frame is being worked on.
    in_flight: u64,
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

impl Tally {
    /// Starts on the frame that follows those in `before`, and settles the ones passed over.
    pub(crate) fn begin(&mut self, before: Census) -> Gap {
        self.in_flight = 1;
        self.catch_up(before)
    }

    /// Settles the frame that was begun.
    pub(crate) fn settle(&mut self, record: &Record) {
        if record.has_results() {
            self.last_latency = record.latency();
            self.max_latency = self.max_latency.max(record.latency());
            self.max_processing = self.max_processing.max(record.processing());
        }
        self.count(record.outcome);
    }

    /// Settles all that is left of a run.
    pub(crate) fn close(&mut self, census: Census) {
        if self.in_flight != 0 {
            self.count(Outcome::Failed);
        }
        self.catch_up(census);
    }

    pub(crate) fn frame_in_flight(&self) -> Option<u64> {
        (self.in_flight != 0).then_some(self.next)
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
        (self.next, self.in_flight) = (self.next + 1, 0);
    }

    fn catch_up(&mut self, census: Census) -> Gap {
        let (lost, corrupt) = (census.lost - self.lost, census.corrupt - self.corrupt);
        let gap = Gap { skipped: census.total - self.next - lost - corrupt, lost, corrupt };
        self.skipped += gap.skipped;
        (self.next, self.lost, self.corrupt) = (census.total, census.lost, census.corrupt);
        self.extend_miss_run(gap.frames());
        gap
    }

    fn extend_miss_run(&mut self, frames: u64) {
        self.miss_run += frames;
        self.longest_miss_run = self.longest_miss_run.max(self.miss_run);
    }
}

const WORDS: usize = size_of::<Tally>() / size_of::<u64>();

/// A tally that one thread writes without ever waiting, and others read whole: a sequence lock.
#[derive(Default)]
pub(crate) struct SharedTally {
    /// Odd during a write.
    version: AtomicU64,
    words: [AtomicU64; WORDS],
}

impl SharedTally {
    pub(crate) fn publish(&self, tally: &Tally) {
        let version = self.version.load(Relaxed);
        self.version.store(version + 1, Relaxed);
        fence(Release);
        let values: &[u64; WORDS] = bytemuck::cast_ref(tally);
        self.words.iter().zip(values).for_each(|(word, &value)| word.store(value, Relaxed));
        self.version.store(version + 2, Release);
    }

    pub(crate) fn read(&self) -> Tally {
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

    fn census(frames: &[Fate]) -> Census {
        let (lost, corrupt) = (count(frames, Fate::Lost), count(frames, Fate::Corrupt));
        Census { total: frames.len() as u64, lost, corrupt }
    }

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

        #[test]
        fn each_frame_is_counted_once_under_its_own_fate(
            frames in prop::collection::vec(prop::sample::select(&FATES[..]), 0..80),
        ) {
            let mut tally = Tally::default();
            let last_taken = frames.iter().rposition(|fate| matches!(fate, Fate::Taken(_)));
            for (number, &fate) in frames.iter().enumerate() {
                let Fate::Taken(outcome) = fate else { continue };
                tally.begin(census(&frames[..number]));
                prop_assert_eq!(tally.frame_in_flight(), Some(number as u64));
                let hangs = outcome == Outcome::Failed && Some(number) == last_taken;
                if !hangs {
                    tally.settle(&Record { outcome, ..Record::default() });
                }
            }
            tally.close(census(&frames));

            let [on_time, late, no_slot, failed, overtaken, lost, corrupt] = FATES.map(|fate| count(&frames, fate));
            let (total, skipped) = (frames.len() as u64, no_slot + overtaken);
            prop_assert_eq!(tally.fates(), Fates { total, on_time, late, skipped, lost, corrupt, failed });
            let longest = frames.split(|&fate| fate == FATES[0]).map(<[_]>::len).max();
            prop_assert_eq!(Some(tally.longest_miss_run as usize), longest);
        }
    }

    #[test]
    fn a_reader_never_sees_half_of_a_write() {
        let shared = SharedTally::default();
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

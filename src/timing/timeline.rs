//! The latency over time, for a run of any length, in bounded memory.
//!
//! The run is divided into buckets of equal length. When there are too many, neighbours are merged.
//! A bucket keeps its extremes, so merging loses no spike.

use serde::{Deserialize, Serialize};

use super::Record;
use crate::base::time::Nanos;

const MAX_BUCKETS: u64 = 1024;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Bucket {
    /// How many frames had results.
    pub(crate) frames: u64,
    pub(crate) missed: u64,
    /// The lowest latency.
    pub(crate) min: Nanos,
    /// The highest latency.
    pub(crate) max: Nanos,
    /// The number of the frame whose latency was `max`.
    pub(crate) slowest: u64,
}

impl Bucket {
    pub(crate) fn merged(self, other: Self) -> Self {
        let slower = if other.max > self.max { other } else { self };
        let min =
            [self, other].iter().filter(|bucket| bucket.frames > 0).map(|bucket| bucket.min).min();
        let frames = self.frames.saturating_add(other.frames);
        let missed = self.missed.saturating_add(other.missed);
        Self { frames, missed, min: min.unwrap_or(0), ..slower }
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Timeline {
    pub(crate) start: Nanos,
    /// Each bucket is `2^doublings` nanoseconds long.
    doublings: u8,
    pub(crate) buckets: Vec<Bucket>,
}

impl Timeline {
    pub(crate) fn bucket_length(&self) -> Nanos {
        1 << self.doublings.min(62)
    }

    pub(crate) fn add(&mut self, record: &Record) {
        if self.buckets.is_empty() {
            self.start = record.complete_at;
        }
        let since_start = record.complete_at.saturating_sub(self.start);
        while since_start / self.bucket_length() >= MAX_BUCKETS {
            self.double_bucket_length();
        }
        let index = (since_start / self.bucket_length()) as usize;
        self.buckets.resize(self.buckets.len().max(index + 1), Bucket::default());
        let latency = if record.has_results() { record.latency() } else { 0 };
        let bucket = Bucket {
            frames: u64::from(record.has_results()),
            missed: record.missed(),
            min: latency,
            max: latency,
            slowest: record.number,
        };
        self.buckets[index] = self.buckets[index].merged(bucket);
    }

    fn double_bucket_length(&mut self) {
        let merge = |pair: &[Bucket]| pair.iter().copied().reduce(Bucket::merged);
        self.buckets = self.buckets.chunks(2).filter_map(merge).collect();
        self.doublings += 1;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::timing::Outcome;

    #[test]
    fn one_spike_in_a_million_frames_survives() {
        let mut timeline = Timeline::default();
        for number in 0..1_000_000 {
            let (outcome, latency) =
                if number == 4812 { (Outcome::Late, 9000) } else { (Outcome::OnTime, 200) };
            let complete_at = 77 + number * 16_666_667;
            timeline.add(&Record {
                number,
                outcome,
                complete_at,
                done_at: complete_at + latency,
                ..Record::default()
            });
        }
        assert!((512..=1024).contains(&timeline.buckets.len()));
        let all = timeline.buckets.iter().copied().reduce(Bucket::merged);
        assert_eq!(
            all,
            Some(Bucket { frames: 1_000_000, missed: 1, min: 200, max: 9000, slowest: 4812 })
        );
        assert_eq!(
            timeline.buckets[(4812 * 16_666_667 / timeline.bucket_length()) as usize].max,
            9000
        );
    }
}

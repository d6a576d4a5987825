//! Latency over a run of any length, in bounded memory. A bucket keeps its extremes, so no spike
//! is lost when two are merged.

use serde::{Deserialize, Serialize};

use super::Record;
use crate::base::time::Nanos;

const BUCKETS: u64 = 1024;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Bucket {
    /// Those with results.
    pub(crate) frames: u64,
    pub(crate) missed: u64,
    pub(crate) min: Nanos,
    pub(crate) max: Nanos,
    /// The frame that took `max`.
    pub(crate) slowest: u64,
}

impl Bucket {
    fn merged(self, other: Self) -> Self {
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
    /// A bucket is 2 to this power nanoseconds long.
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
        while since_start / self.bucket_length() >= BUCKETS {
            self.buckets = self
                .buckets
                .chunks(2)
                .filter_map(|pair| pair.iter().copied().reduce(Bucket::merged))
                .collect();
            self.doublings += 1;
        }
        let index = (since_start / self.bucket_length()) as usize;
        self.buckets.resize(self.buckets.len().max(index + 1), Bucket::default());
        let (frames, latency) = if record.has_results() { (1, record.latency()) } else { (0, 0) };
        let bucket = Bucket {
            frames,
            missed: record.missed(),
            min: latency,
            max: latency,
            slowest: record.number,
        };
        self.buckets[index] = self.buckets[index].merged(bucket);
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

//! The distributions of a whole run.

use serde::{Deserialize, Serialize};

use super::{Distribution, Kernel, Record};
use crate::base::span::{MAX_STAGES, SpanKey};
use crate::base::time::Nanos;

/// Far more than a run has. It bounds the memory that a damaged recording can take.
const MAX_SPAN_KINDS: usize = 128;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Statistics {
    pub(crate) latency: Distribution,
    pub(crate) processing: Distribution,
    /// Empty where it is the latency.
    #[serde(default)]
    pub(crate) age: Distribution,
    /// In the order in which they first came.
    pub(crate) spans: Vec<(SpanKey, Distribution)>,
    pub(crate) kernels: Vec<Distribution>,
    overlapping: Overlapping,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
struct Overlapping {
    frames: u64,
    frames_all_at_once: u64,
    branch_time: Nanos,
    time_with_any_branch: Nanos,
}

/// How much the branches really ran at the same time.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub(crate) struct Overlap {
    pub(crate) branches: usize,
    /// How many ran on average, while any did. One means that they took turns.
    pub(crate) concurrency: f64,
    /// Of the frames, those with a moment at which every branch was running.
    pub(crate) all_at_once_share: f64,
}

impl Statistics {
    /// For a frame with results, whose kernels are on the host's clock.
    pub(crate) fn add(&mut self, record: &Record) {
        self.latency.add(record.latency());
        self.processing.add(record.processing());
        if record.readout > 0 {
            self.age.add(record.readout + record.latency());
        }
        for span in record.own_spans() {
            let index =
                self.spans.iter().position(|(key, _)| *key == span.key).unwrap_or(self.spans.len());
            if index == self.spans.len() && index < MAX_SPAN_KINDS {
                self.spans.push((span.key, Distribution::default()));
            }
            if let Some((_, times)) = self.spans.get_mut(index) {
                times.add(span.took);
            }
        }
        self.kernels.resize_with(self.kernels.len().max(record.stages), Distribution::default);
        for (times, kernel) in self.kernels.iter_mut().zip(record.kernels()) {
            times.add(kernel.interval().length());
        }
        self.overlapping.add(record.kernels, record.stages);
    }

    /// `None` with fewer than two branches, or no frames.
    pub(crate) fn overlap(&self) -> Option<Overlap> {
        let Overlapping { frames, frames_all_at_once, branch_time, time_with_any_branch } =
            self.overlapping;
        let ratio = |part: u64, whole: u64| (part as f64 / whole as f64 * 1e3).round() / 1e3;
        (self.kernels.len() > 2 && time_with_any_branch > 0).then(|| Overlap {
            branches: self.kernels.len() - 1,
            concurrency: ratio(branch_time, time_with_any_branch),
            all_at_once_share: ratio(frames_all_at_once, frames),
        })
    }
}

impl Overlapping {
    fn add(&mut self, mut kernels: [Kernel; MAX_STAGES], stages: usize) {
        let branches = &mut kernels[1..stages.max(1)];
        branches.sort_unstable_by_key(|branch| branch.start);
        let mut covered_until = 0;
        for branch in &*branches {
            let uncovered = branch.end.saturating_sub(branch.start.max(covered_until));
            self.branch_time = self.branch_time.saturating_add(branch.interval().length());
            self.time_with_any_branch = self.time_with_any_branch.saturating_add(uncovered);
            covered_until = covered_until.max(branch.end);
        }
        let last_start = branches.last().map_or(0, |branch| branch.start);
        self.frames_all_at_once += u64::from(branches.iter().all(|branch| branch.end > last_start));
        self.frames += 1;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn overlap(branches: [(Nanos, Nanos); 3]) -> (f64, f64) {
        let mut record = Record { stages: 4, ..Record::default() };
        record.kernels[1..4].copy_from_slice(&branches.map(|(start, end)| Kernel {
            start,
            last_block: start,
            end,
        }));
        let mut statistics = Statistics::default();
        statistics.add(&record);
        statistics
            .overlap()
            .map(|overlap| (overlap.concurrency, overlap.all_at_once_share))
            .unwrap()
    }

    #[test]
    fn overlap_tells_taking_turns_from_running_together() {
        assert_eq!(overlap([(50, 60), (10, 20), (20, 30)]), (1.0, 0.0));
        assert_eq!(overlap([(10, 20); 3]), (3.0, 1.0));
        assert_eq!(overlap([(10, 50), (30, 40), (10, 20)]), (1.5, 0.0));
    }
}

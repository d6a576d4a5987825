//! The distributions of a whole run's latencies, spans and kernel times, and how much its branches
//! overlapped.

use serde::{Deserialize, Serialize};

use super::{Distribution, Kernel, Record};
use crate::base::span::{MAX_STAGES, SpanKey};
use crate::base::time::Nanos;

/// The most kinds of span that get a distribution. A real run has far fewer, but the limit bounds the
/// memory that a damaged recording can take.
const MAX_SPAN_KINDS: usize = 128;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Statistics {
    pub(crate) latency: Distribution,
    pub(crate) processing: Distribution,
    /// The time from the camera's stamp to the results. Empty if that is the same as the latency.
    #[serde(default)]
    pub(crate) age: Distribution,
    /// The times of each kind of span, in the order in which the kinds first occurred.
    pub(crate) spans: Vec<(SpanKey, Distribution)>,
    /// The times of each stage.
    pub(crate) kernels: Vec<Distribution>,
    overlapping: OverlapSums,
}

/// The running sums from which [`Overlap`] is computed.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
struct OverlapSums {
    frames: u64,
    frames_all_at_once: u64,
    branch_time: Nanos,
    time_with_any_branch: Nanos,
}

/// How much the branches really ran at the same time.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub(crate) struct Overlap {
    pub(crate) branches: usize,
    /// The average number of branches that ran while any did. One means that they took turns.
    pub(crate) concurrency: f64,
    /// The share of frames that had a moment at which every branch was running.
    pub(crate) all_at_once_share: f64,
}

impl Statistics {
    /// Adds a frame, which must have results and its kernel stamps on the host's clock.
    pub(crate) fn add(&mut self, record: &Record) {
        self.latency.add(record.latency());
        self.processing.add(record.processing());
        if record.readout > 0 {
            self.age.add(record.readout + record.latency());
        }
        for span in record.own_spans() {
            self.add_span(span.key, span.took);
        }
        self.kernels.resize_with(self.kernels.len().max(record.stages), Distribution::default);
        for (times, kernel) in self.kernels.iter_mut().zip(record.kernels()) {
            times.add(kernel.interval().length());
        }
        self.overlapping.add(record.kernels, record.stages);
    }

    fn add_span(&mut self, key: SpanKey, took: Nanos) {
        if let Some((_, times)) = self.spans.iter_mut().find(|(known, _)| *known == key) {
            times.add(took);
        } else if self.spans.len() < MAX_SPAN_KINDS {
            let mut times = Distribution::default();
            times.add(took);
            self.spans.push((key, times));
        }
    }

    /// Returns the branches' overlap, or `None` with fewer than two branches or no frames.
    pub(crate) fn overlap(&self) -> Option<Overlap> {
        let sums = self.overlapping;
        let branches = self.kernels.len().saturating_sub(1);
        if branches < 2 || sums.time_with_any_branch == 0 {
            return None;
        }
        let ratio = |part: u64, whole: u64| (part as f64 / whole as f64 * 1e3).round() / 1e3;
        Some(Overlap {
            branches,
            concurrency: ratio(sums.branch_time, sums.time_with_any_branch),
            all_at_once_share: ratio(sums.frames_all_at_once, sums.frames),
        })
    }
}

impl OverlapSums {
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

    /// Takes each branch's start and end. Returns the concurrency and the all-at-once share.
    fn overlap(branches: [(Nanos, Nanos); 3]) -> (f64, f64) {
        let mut record = Record { stages: 4, ..Record::default() };
        record.kernels[1..4].copy_from_slice(&branches.map(|(start, end)| Kernel {
            start,
            last_block: start,
            end,
        }));
        let mut statistics = Statistics::default();
        statistics.add(&record);
        let overlap = statistics.overlap().unwrap();
        (overlap.concurrency, overlap.all_at_once_share)
    }

    #[test]
    fn overlap_distinguishes_serial_from_concurrent_branches() {
        assert_eq!(overlap([(50, 60), (10, 20), (20, 30)]), (1.0, 0.0));
        assert_eq!(overlap([(10, 20); 3]), (3.0, 1.0));
        assert_eq!(overlap([(10, 50), (30, 40), (10, 20)]), (1.5, 0.0));
    }
}

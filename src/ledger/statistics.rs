//! The distributions of a whole run.

use std::collections::BTreeMap;

use serde::Serialize;

use super::{Distribution, Interval, Record};
use crate::span::SpanKey;
use crate::time::Nanos;

#[derive(Clone, Default)]
pub(crate) struct Statistics {
    pub(crate) latency: Distribution,
    pub(crate) processing: Distribution,
    /// In the order in which they first came.
    pub(crate) spans: Vec<(SpanKey, Distribution)>,
    pub(crate) kernels: BTreeMap<usize, Distribution>,
    overlapping: Overlapping,
}

#[derive(Clone, Copy, Default)]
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
    /// For a frame with results. `kernels` are on the host's clock.
    pub(crate) fn add(&mut self, record: &Record, kernels: &mut [Interval]) {
        self.latency.add(record.latency());
        self.processing.add(record.processing());
        for span in record.own_spans() {
            let index =
                self.spans.iter().position(|(key, _)| *key == span.key).unwrap_or_else(|| {
                    self.spans.push((span.key, Distribution::default()));
                    self.spans.len() - 1
                });
            self.spans[index].1.add(span.took);
        }
        for (stage, kernel) in kernels.iter().enumerate() {
            self.kernels.entry(stage).or_default().add(kernel.length());
        }
        self.overlapping.add(&mut kernels[1..]);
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
    fn add(&mut self, branches: &mut [Interval]) {
        branches.sort_unstable_by_key(|branch| branch.start);
        let mut covered_until = 0;
        for branch in &*branches {
            self.branch_time += branch.length();
            self.time_with_any_branch += branch.end.saturating_sub(branch.start.max(covered_until));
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
        let mut kernels = vec![Interval::default()];
        kernels.extend(branches.map(|(start, end)| Interval { start, end }));
        let mut statistics = Statistics::default();
        statistics.add(&Record::default(), &mut kernels);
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

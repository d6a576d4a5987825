//! From records to incidents. This is a pure function of the records, in their order.

mod finding;
mod incidents;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

pub(crate) use finding::{Blame, Cause, Finding, Trouble};
pub(crate) use incidents::{Incident, Incidents};

use crate::ledger::{GpuClock, Interval, Outcome, Record, RunInfo, Statistics, Usual};
use crate::span::{Span, SpanKey};
use crate::time::{MICROSECOND, Nanos};

/// A spike takes at least twice the usual latency, and at least this much more.
const SPIKE_EXCESS: Nanos = 500 * MICROSECOND;
/// So few frames say too little of the usual latency.
const FRAMES_BEFORE_SPIKES: u64 = 8;
const WORST_FRAMES: usize = 5;

pub(crate) struct Analysis {
    deadline: Nanos,
    stage_count: usize,
    /// `None` if the stages run on the host.
    gpu_clock: Option<GpuClock>,
    usual_latency: Usual,
    usual_spans: BTreeMap<SpanKey, Usual>,
    pub(crate) statistics: Statistics,
    pub(crate) incidents: Incidents,
    /// By latency, the worst first.
    pub(crate) worst_frames: Vec<Finding>,
}

impl Analysis {
    pub(crate) fn new(info: &RunInfo) -> Self {
        Self {
            deadline: info.deadline,
            stage_count: info.stages.len(),
            gpu_clock: (info.backend != "cpu").then(GpuClock::default),
            usual_latency: Usual::default(),
            usual_spans: BTreeMap::new(),
            statistics: Statistics::default(),
            incidents: Incidents::default(),
            worst_frames: Vec::new(),
        }
    }

    /// Takes the next record, and says what was wrong with it, if anything.
    pub(crate) fn observe(&mut self, record: &Record) -> Option<Finding> {
        let is_real = record.outcome != Outcome::WarmUp;
        let finding =
            is_real.then(|| self.examine(record, record.spans.as_slice().iter().copied()));
        if record.has_results() {
            if is_real {
                self.rank(self.examine(record, record.own_spans()));
            }
            self.learn(record);
        }
        let finding = finding?;
        self.incidents.add(&finding);
        finding.trouble.and(Some(finding))
    }

    /// Notes that `span` of this frame has lasted for `took`, and has been given up.
    pub(crate) fn observe_hang(&mut self, frame: u64, span: Span) {
        let blame = Blame { cause: Cause::Hang, ..self.blame_for(&span) };
        let (trouble, gap) = (Some(Trouble::Failed), Default::default());
        self.incidents.add(&Finding { frame, trouble, gap, latency: span.took, blame });
    }

    fn examine(
        &self,
        record: &Record,
        spans: impl DoubleEndedIterator<Item = Span> + Clone,
    ) -> Finding {
        let latency = record.latency();
        let usual = self.usual_latency.after(FRAMES_BEFORE_SPIKES);
        let spikes_over = usual.filter(|&usual| latency >= usual + usual.max(SPIKE_EXCESS));
        let trouble = match record.outcome {
            Outcome::Late => Some(Trouble::Late),
            Outcome::NoSlot => Some(Trouble::NoSlot),
            Outcome::Failed => Some(Trouble::Failed),
            _ if record.gap.frames() > 0 => Some(Trouble::AfterGap),
            _ => spikes_over.map(|usual| Trouble::Spike { usual }),
        };

        let blames = || spans.clone().map(|span| self.blame_for(&span));
        let excess: Nanos = blames().map(|blame| blame.excess()).sum();
        // Where the usual times alone miss the deadline, a little excess is not the reason.
        let is_steadily_late =
            latency.saturating_sub(excess) > self.deadline && excess < latency / 2;
        let blame = match trouble {
            Some(Trouble::NoSlot) => blames().next_back(),
            _ if is_steadily_late => blames().max_by_key(|blame| blame.took),
            _ => blames().max_by_key(Blame::excess),
        };
        Finding {
            frame: record.number,
            trouble,
            gap: record.gap,
            latency,
            blame: blame.unwrap_or_default(),
        }
    }

    fn blame_for(&self, span: &Span) -> Blame {
        let usual = self.usual_spans.get(&span.key).and_then(|usual| usual.after(1));
        Blame { span: span.key, at: span.start, took: span.took, usual, cause: Cause::Unknown }
    }

    fn learn(&mut self, record: &Record) {
        let mut kernels = record.kernels;
        let kernels = &mut kernels[..self.stage_count];
        if let Some(clock) = &mut self.gpu_clock {
            clock.translate(Interval { start: record.dequeued_at, end: record.done_at }, kernels);
        }
        for span in record.own_spans() {
            self.usual_spans.entry(span.key).or_default().add(span.took);
        }
        // Warm-up frames run back to back, and so are quicker than any frame that is waited for.
        if record.outcome != Outcome::WarmUp {
            self.usual_latency.add(record.latency());
            self.statistics.add(record, kernels);
        }
    }

    fn rank(&mut self, finding: Finding) {
        let place = self.worst_frames.partition_point(|worse| worse.latency >= finding.latency);
        if place < WORST_FRAMES {
            self.worst_frames.insert(place, finding);
            self.worst_frames.truncate(WORST_FRAMES);
        }
    }
}

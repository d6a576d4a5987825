//! The report's part on loans, which are timed end to end: up to the end of the consumer's work.

use serde::Serialize;

use super::times::NamedTimes;
use crate::base::plural::{count_of, was_or_were};
use crate::base::time::{Micros, micros};
use crate::diagnose::Aggregates;
use crate::timing::{Fates, RunInfo};

#[derive(Clone, Debug, Serialize)]
pub(crate) struct LoanSummary {
    pub(crate) deadline_us: f64,
    on_time: u64,
    pub(crate) late: u64,
    /// The frames whose results the consumer did not take, or took and did not finish. Those
    /// that had no partner, and were never on offer, are left out.
    unfinished: u64,
    /// The unfinished frames whose results were replaced by newer ones before the consumer took
    /// them. `None` in recordings of release 1, which did not count them.
    pub(crate) not_taken: Option<u64>,
    pub(crate) spans: Vec<NamedTimes>,
    /// The frames that kept their own deadline, and missed only this one.
    #[serde(skip)]
    pub(crate) further_misses: u64,
    #[serde(skip)]
    pub(crate) longest_miss_run: u64,
    #[serde(skip)]
    is_only_of_readers: bool,
}

impl LoanSummary {
    /// Returns `None` if the run did not measure its loans.
    pub(super) fn new(info: &RunInfo, aggregates: &Aggregates, frames: Fates) -> Option<Self> {
        let Aggregates { loans, sets, .. } = aggregates;
        if !loans.are_measured(info) {
            return None;
        }
        let finished = loans.end_to_end.figures().count;
        Some(Self {
            deadline_us: micros(info.loan_deadline()),
            on_time: finished.saturating_sub(loans.late),
            late: loans.late,
            unfinished: frames.processed().saturating_sub(finished).saturating_sub(sets.dropped),
            not_taken: loans.all_untaken(),
            further_misses: loans.further_misses(frames.late.saturating_sub(sets.dropped_late)),
            longest_miss_run: loans.longest_miss_run,
            is_only_of_readers: !loans.is_consumer_measured(info),
            spans: loans.spans.iter().map(|(name, times)| NamedTimes::new(name, times)).collect(),
        })
    }

    /// Adds another source's counts. The deadline and the spans remain those of `self`.
    pub(super) fn merge(self, other: Self) -> Self {
        Self {
            on_time: self.on_time.saturating_add(other.on_time),
            late: self.late.saturating_add(other.late),
            unfinished: self.unfinished.saturating_add(other.unfinished),
            not_taken: [self.not_taken, other.not_taken]
                .into_iter()
                .flatten()
                .reduce(u64::saturating_add),
            further_misses: self.further_misses.saturating_add(other.further_misses),
            longest_miss_run: self.longest_miss_run.max(other.longest_miss_run),
            ..self
        }
    }

    /// Returns the number of frames that were late end to end, or were never taken.
    pub(crate) fn missed(&self) -> u64 {
        self.late.saturating_add(self.not_taken.unwrap_or(0))
    }

    /// Returns the verdict's sentence on the loans.
    pub(super) fn sentence(&self, has_one_deadline: bool) -> String {
        let finished = count_of(self.on_time.saturating_add(self.late), "frame");
        let deadline = if has_one_deadline {
            Micros(self.deadline_us).to_string()
        } else {
            "their deadline".into()
        };
        let mut sentence = match self.late {
            0 => format!("End to end, {finished} kept {deadline}"),
            late => format!("End to end, {late} of {finished} missed {deadline}"),
        };
        let not_taken = self.not_taken.unwrap_or(0);
        let not_finished = self.unfinished.saturating_sub(not_taken);
        // A reader is not expected to take the frames that came before it did, or after it left.
        let rest = if self.is_only_of_readers { "not measured" } else { "not finished" };
        for (count, state) in [(not_taken, "never taken"), (not_finished, rest)] {
            if count > 0 {
                let verb = was_or_were(count);
                sentence += &format!("; {count} more {verb} {state}");
            }
        }
        sentence + "."
    }
}

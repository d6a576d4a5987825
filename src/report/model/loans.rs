//! The report's part on the whole path, to the end of the consumer's work.

use serde::Serialize;

use super::summary::Row;
use crate::base::time::{Micros, micros};
use crate::diagnose::Loans;
use crate::timing::{Fates, RunInfo};

/// Which of the two deadlines a miss was against.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Against {
    Latency,
    EndToEnd,
}

#[derive(Clone, Debug, Serialize)]
pub(super) struct LoanSummary {
    pub(super) deadline_us: f64,
    pub(super) on_time: u64,
    pub(super) late: u64,
    /// Frames with results that the consumer did not take, or did not finish.
    unfinished: u64,
    /// Those of them that newer results replaced. Release 1 did not count them.
    pub(super) not_taken: Option<u64>,
    pub(super) spans: Vec<Row>,
}

impl LoanSummary {
    /// `None` if loans were never held against a deadline.
    pub(super) fn new(info: &RunInfo, loans: &Loans, frames: Fates) -> Option<Self> {
        let finished = loans.end_to_end.figures().count;
        loans.are_measured(info).then(|| Self {
            deadline_us: micros(info.loan_deadline()),
            on_time: finished.saturating_sub(loans.late),
            late: loans.late,
            unfinished: frames.processed().saturating_sub(finished),
            not_taken: loans.untaken,
            spans: loans
                .spans
                .iter()
                .map(|(name, times)| Row { name: name.clone(), took_us: times.figures() })
                .collect(),
        })
    }

    /// The deadline and the spans stay the first source's.
    pub(super) fn join(self, other: Self) -> Self {
        let [on_time, late, unfinished] = [
            (self.on_time, other.on_time),
            (self.late, other.late),
            (self.unfinished, other.unfinished),
        ]
        .map(|(a, b)| a.saturating_add(b));
        let not_taken = self.not_taken.zip(other.not_taken).map(|(a, b)| a.saturating_add(b));
        Self { on_time, late, unfinished, not_taken, ..self }
    }

    pub(super) fn missed(&self) -> u64 {
        self.late.saturating_add(self.not_taken.unwrap_or(0))
    }

    /// For the verdict.
    pub(super) fn sentence(&self, has_one_deadline: bool) -> String {
        let late = self.late;
        let finished = self.on_time.saturating_add(late);
        let deadline = if has_one_deadline {
            Micros(self.deadline_us).to_string()
        } else {
            "their deadline".into()
        };
        let not_taken = self.not_taken.unwrap_or(0);
        let mut rest = String::new();
        for (count, fate) in [
            (not_taken, "never taken"),
            (self.unfinished.saturating_sub(not_taken), "not finished"),
        ] {
            if count > 0 {
                rest +=
                    &format!("; {count} more {} {fate}", if count == 1 { "was" } else { "were" });
            }
        }
        match late {
            0 => format!("End to end, {finished} frames kept {deadline}{rest}."),
            _ => format!("End to end, {late} of {finished} frames missed {deadline}{rest}."),
        }
    }
}

//! The data of a report, and how it is computed from the diagnosis.
//!
//! `summarize` builds one source's [`Summary`], and `merge` combines those of several sources.
//! `replay` does the same from a recording, and `history` from a folder of them.
//! The model includes the sentences that are part of the
//! JSON (the verdict, the explanations and the remedies), but knows nothing of any layout.

mod bars;
mod blame;
mod causes;
mod culprits;
mod explanation;
mod gaps;
pub(super) mod history;
mod incidents;
mod loans;
mod merge;
mod notes;
mod open_gaps;
mod process;
mod recording;
mod remedy;
mod replay;
mod sets;
mod stall;
mod steady;
mod summaries;
mod summarize;
mod summary;
mod times;
mod verdict;
mod watched;

pub(super) use bars::{Bar, bars};
pub(super) use blame::{Against, BlameSummary};
pub(super) use causes::RankedCause;
pub(super) use culprits::RankedCulprit;
pub(super) use incidents::{IncidentSummary, WorstFrame};
pub(super) use loans::LoanSummary;
pub(super) use process::ProcessSummary;
pub(crate) use recording::RecordingSummary;
pub(super) use replay::{Reading, Scope};
pub(super) use sets::{SetSummary, UnmatchedSummary};
pub(super) use summaries::Summaries;
pub(crate) use summarize::FinalState;
pub(super) use summary::Summary;
pub(super) use times::NamedTimes;

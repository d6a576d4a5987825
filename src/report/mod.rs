//! The report of a run, in every form that it takes.
//!
//! `model` holds the report's data and computes it from the diagnosis. `text`, `html` and `export`
//! only present that data, and `compare` sets two reports side by side. `live` has the data of the
//! live page, and `checkup` judges the board's
//! settings. `run_report` and `recorded_run` wrap all this in the public [`Report`] and
//! [`Recording`], and `recorded_runs` in the [`History`] of a folder.

pub(crate) mod checkup;
mod compare;
mod export;
mod html;
pub(crate) mod live;
mod model;
mod period;
mod recorded_run;
mod recorded_runs;
mod run_report;
#[cfg(test)]
mod tests;
mod text;

pub use compare::Comparison;
pub use export::metrics::Metrics;
pub(crate) use export::metrics::SourceMetrics;
pub(crate) use model::{FinalState, RecordingSummary};
pub use period::When;
pub use recorded_run::Recording;
#[cfg(test)]
pub(crate) use recorded_run::replay;
pub use recorded_runs::History;
#[cfg(feature = "flags")]
pub use run_report::unstarted_json;
pub use run_report::{Percentiles, Report};
#[cfg(feature = "watch")]
pub(crate) use text::watched;
pub(crate) use text::{TroubleLog, log_message, unmatched_message, write_plans};

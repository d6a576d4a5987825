//! The report and the log as text for people.

mod causes;
pub(super) mod history;
mod incidents;
mod layout;
mod log;
mod notes;
mod overview;
mod plan;
mod rate_limit;
mod report;
mod sets;
mod times;
pub(crate) mod watched;

pub(super) use causes::{CULPRITS_SHOWN, describe_cost};
pub(super) use incidents::{INCIDENTS_SHOWN, describe_selection, describe_time};
pub(super) use layout::format_time;
pub(crate) use log::{TroubleLog, log_message};
pub(super) use notes::{Note, notes};
pub(super) use overview::{Overview, SOURCE_HEADINGS};
pub(super) use plan::plan_rows;
pub(crate) use plan::write_plans;
pub(super) use report::{RunDetails, write_report};
pub(super) use sets::SetLines;
pub(crate) use sets::unmatched_message;

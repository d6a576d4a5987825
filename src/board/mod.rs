//! What Linux says about the machine: its model, clocks, temperatures and limits.
//!
//! Every function that reads a file takes the `root` below which `/proc`, `/sys`, `/etc` and `/dev`
//! lie, so that tests can lay out a board in a temporary folder.

mod cgroups;
mod clocks;
mod files;
mod machine;
pub(crate) mod memory;
mod paths;
mod processes;
mod sensors;
mod survey;
mod thermal;

pub(crate) use cgroups::{service_has_realtime_budget, shows_realtime_budgets};
#[cfg(test)]
pub(crate) use files::lay_out;
pub(crate) use machine::describe;
#[cfg(feature = "watch")]
pub(crate) use processes::gpu_users;
pub(crate) use sensors::Sensors;
pub(crate) use survey::{survey, survey_powered_gpu};

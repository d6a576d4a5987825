//! What Linux says about the machine: its model, clocks, temperatures and limits.
//!
//! Every function that reads a file takes the `root` below which `/proc`, `/sys`, `/etc` and `/dev`
//! lie, so that tests can lay out a board in a temporary folder.

mod cgroups;
mod clocks;
#[cfg(feature = "run")]
pub(crate) mod dashboard;
mod files;
mod freezers;
mod machine;
pub(crate) mod memory;
mod paths;
mod processes;
mod quotas;
mod realtime_budget;
mod sensors;
mod survey;
pub(crate) mod tasks;
mod tegra_load;
mod thermal;

#[cfg(test)]
pub(crate) use files::lay_out;
pub(crate) use freezers::Freezers;
pub(crate) use machine::{boot_id, describe};
pub(crate) use processes::{gpu_users, is_gpu_user};
pub(crate) use quotas::Throttling;
pub(crate) use realtime_budget::{
    realtime_quota, service_has_realtime_budget, shows_realtime_budgets,
};
pub(crate) use sensors::Sensors;
pub(crate) use survey::{is_jetson, survey, survey_powered_gpu};
pub(crate) use tegra_load::{MemoryActivity, Runlist};

//! The options of a recording, which a pipeline and a monitor share.

use std::path::PathBuf;
use std::time::Duration;

use super::parse;
use crate::recording::{Budget, Destination};

#[derive(clap::Args)]
pub struct RecordOptions {
    /// Record every frame, for `steadyframe report`; a folder gets a new file for each run
    #[arg(long, value_name = "FILE", value_parser = parse::path_option())]
    pub record: Option<PathBuf>,
    /// Keep the recording within this size, as in 500MB, by dropping calm frames first
    #[arg(long, value_name = "SIZE", value_parser = parse::bytes, requires = "record")]
    pub record_limit: Option<u64>,
    /// Keep all the recordings in the folder of --record within this size, as in 4GB, by deleting
    /// the oldest
    #[arg(long, value_name = "SIZE", value_parser = parse::bytes, requires = "record")]
    pub record_budget: Option<u64>,
    /// Delete the recordings in that folder after this many days
    #[arg(long, value_name = "N", value_parser = parse::days, requires = "record")]
    pub record_days: Option<Duration>,
    /// Let --record and --save replace their earlier files
    #[arg(long)]
    pub overwrite: bool,
}

impl RecordOptions {
    pub(crate) fn destination(&self) -> Destination {
        let budget = Budget { bytes: self.record_budget, age: self.record_days };
        Destination {
            path: self.record.clone(),
            limit: self.record_limit,
            overwrite: self.overwrite,
            budget: (budget != Budget::default()).then_some(budget),
        }
    }
}

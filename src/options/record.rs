//! The options of a recording, which a pipeline and a monitor share.

use std::path::PathBuf;

use super::parse;

#[derive(clap::Args)]
pub struct RecordOptions {
    /// Record every frame, for `steadyframe report`; a folder gets a new file for each run
    #[arg(long, value_name = "FILE", value_parser = parse::path_option())]
    pub record: Option<PathBuf>,
    /// Keep the recording within this size, as in 500MB, by dropping calm frames first
    #[arg(long, value_name = "SIZE", value_parser = parse::bytes, requires = "record")]
    pub record_limit: Option<u64>,
    /// Let --record and --save replace their earlier files
    #[arg(long)]
    pub overwrite: bool,
}

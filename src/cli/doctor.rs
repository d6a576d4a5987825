//! `steadyframe doctor`: checks whether this board is fit to keep deadlines.

use std::path::PathBuf;

use anyhow::Result;
use steadyframe::doctor::Checkup;
use steadyframe::run::Outputs;

use crate::exit::usage_error;

#[derive(clap::Args)]
pub(crate) struct Options {
    /// Read sys, proc, etc and dev in this folder, as when a container has the host's there
    #[arg(long, value_name = "DIR", default_value = "/")]
    root: PathBuf,
    /// Write the findings as JSON; - is standard output
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
}

pub(crate) fn run(Options { root, json }: &Options) -> Result<()> {
    if !root.is_dir() {
        return Err(usage_error(format!("--root needs a folder, which {root:?} is not")));
    }
    let mut outputs = Outputs::open(&[("json", json)], &[])?;
    let checkup = Checkup::of(root)?;
    outputs.text(&checkup)?;
    Ok(outputs.json(&checkup.to_json())?)
}

//! `steadyframe doctor`.

use std::path::PathBuf;

use anyhow::{Result, bail};
use steadyframe::doctor::Checkup;

use crate::Exit;
use crate::output::Outputs;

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
        bail!(Exit::Usage(format!("--root needs a folder, which {root:?} is not")));
    }
    let mut output = Outputs::open(&[("json", json)], &[])?;
    let checkup = Checkup::of(root)?;
    output.text(&checkup)?;
    output.json(&checkup.to_json())
}

//! `steadyframe selftest`: runs the checks of the GPU's results, or the drills of the diagnosis.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use steadyframe::Backend;
use steadyframe::options::support::printable;
use steadyframe::run::Outputs;
use steadyframe::selftest::drills::{self, Drill, Row};
use steadyframe::selftest::{Check, SelfTest, Verdict};
use tempfile::TempDir;

#[derive(clap::Args)]
pub(crate) struct Options {
    /// auto skips the GPU's checks if there is no driver; cuda makes that an error; cpu skips them
    #[arg(long, default_value_t)]
    backend: Backend,
    /// How many small frames go through the fences [default: 1000000]
    #[arg(long, value_name = "N")]
    frames: Option<u64>,
    /// Provoke real stalls instead, and score their diagnosis
    #[arg(long, conflicts_with = "frames")]
    drills: bool,
    /// How many stalls of each drill must delay a frame
    #[arg(long, value_name = "N", default_value = "50", requires = "drills")]
    #[arg(value_parser = clap::value_parser!(u64).range(1..=100_000))]
    stalls: u64,
    /// Leave the drills' recordings in this folder
    #[arg(long, value_name = "DIR", requires = "drills")]
    keep: Option<PathBuf>,
    /// Run only these checks or drills, as in formats,fences-graph
    #[arg(long, value_name = "CHECKS", value_delimiter = ',')]
    only: Option<Vec<String>>,
    /// Write the results as JSON; - is standard output
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
}

pub(crate) fn run(options: &Options) -> Result<()> {
    let mut outputs = Outputs::open(&[("json", &options.json)], &[])?;
    if options.drills {
        run_drills(options, &mut outputs)
    } else {
        run_checks(options, &mut outputs)
    }
}

fn run_drills(options: &Options, outputs: &mut Outputs) -> Result<()> {
    let chosen: Vec<Drill> = match &options.only {
        Some(names) => names.iter().map(|name| name.parse()).collect::<Result<_, _>>()?,
        None => Drill::ALL.to_vec(),
    };
    let folder = create_recordings_folder(options.keep.as_deref())?;

    outputs.text(format_args!("{}\n", Row::HEADINGS))?;
    let print_row = |row: &Row| {
        // If this write fails, so does that of the summary, which returns the error.
        let _ = outputs.text(format_args!("{row}\n"));
    };
    let table = drills::run(&chosen, options.backend, options.stalls, folder.path(), print_row)?;

    outputs.json(&table.to_json())?;
    outputs.text(format_args!("\n{table}\n"))?;
    if options.keep.is_some() {
        outputs.text(format_args!("The recordings are in {}\n", printable(folder.path())))?;
    }
    ensure!(
        table.has_passed(),
        "the drills want 95% right and at most 1% wrong. Other work on this machine spoils them: \
         run them again when it is idle"
    );
    Ok(())
}

/// Creates a folder for the drills' recordings. It is a new one even inside the folder of `--keep`,
/// so that no earlier recording is replaced. Without `--keep`, dropping it deletes it.
fn create_recordings_folder(keep: Option<&Path>) -> Result<TempDir> {
    let parent = keep.map_or_else(std::env::temp_dir, PathBuf::from);
    let mut builder = tempfile::Builder::new();
    builder.prefix("drills-").disable_cleanup(keep.is_some());
    std::fs::create_dir_all(&parent)
        .and_then(|()| builder.tempdir_in(&parent))
        .with_context(|| format!("the drills need a folder to write to, which {parent:?} is not"))
}

fn run_checks(options: &Options, outputs: &mut Outputs) -> Result<()> {
    let mut test = SelfTest::new().backend(options.backend);
    if let Some(frames) = options.frames {
        test = test.frames(frames);
    }
    if let Some(names) = &options.only {
        test = test.only(names);
    }
    let checks = test.run(|check| {
        // If this write fails, so does that of the summary, which returns the error.
        let _ = outputs.text(format_args!("{check}\n"));
    })?;

    let count = |verdict| checks.iter().filter(|check| check.verdict() == verdict).count();
    let passed = count(Verdict::Passed);
    let failed = count(Verdict::Failed);
    let skipped = count(Verdict::Skipped);
    let json = json!({
        "schema": 1,
        "passed": passed,
        "failed": failed,
        "skipped": skipped,
        "checks": checks.iter().map(check_to_json).collect::<Vec<_>>(),
    });
    outputs.json(&format!("{json:#}"))?;
    outputs.text(format_args!("\n{passed} passed, {failed} failed, {skipped} skipped\n"))?;
    ensure!(
        failed == 0,
        "the self-test failed: do not trust this machine's results, and please report the lines above"
    );
    Ok(())
}

fn check_to_json(check: &Check) -> Value {
    json!({ "name": check.name(), "verdict": check.verdict().name(), "detail": check.detail() })
}

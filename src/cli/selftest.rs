//! `steadyframe selftest`.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use serde_json::json;
use steadyframe::Backend;
use steadyframe::selftest::drills::{self, Drill, Row};
use steadyframe::selftest::{Check, SelfTest, Verdict};

use crate::output::Outputs;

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
    #[arg(long, value_name = "N", default_value = "50", requires = "drills", value_parser = clap::value_parser!(u64).range(1..=100_000))]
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
    let mut output = Outputs::open(&[("json", &options.json)], &[])?;
    if options.drills { run_drills(options, &mut output) } else { run_checks(options, &mut output) }
}

fn run_drills(options: &Options, output: &mut Outputs) -> Result<()> {
    let chosen = options
        .only
        .as_ref()
        .map(|names| names.iter().map(|name| name.parse()).collect::<Result<Vec<Drill>, _>>())
        .transpose()?;
    // A folder of its own even there, so that no earlier recording is replaced.
    let parent = options.keep.clone().unwrap_or_else(std::env::temp_dir);
    let make_folder = || {
        std::fs::create_dir_all(&parent).and_then(|()| {
            tempfile::Builder::new()
                .prefix("drills-")
                .disable_cleanup(options.keep.is_some())
                .tempdir_in(&parent)
        })
    };
    let folder = make_folder().with_context(|| {
        format!("the drills need a folder to write to, which {parent:?} is not")
    })?;
    output.text(format_args!("{}\n", Row::HEADINGS))?;
    let show = |row: &Row| drop(output.text(format_args!("{row}\n")));
    let table = drills::run(
        chosen.as_deref().unwrap_or(Drill::ALL),
        options.backend,
        options.stalls,
        folder.path(),
        show,
    )?;
    output.json(&table.to_json())?;
    output.text(format_args!("\n{table}\n"))?;
    if options.keep.is_some() {
        output.text(format_args!(
            "The recordings are in {}\n",
            steadyframe::flags::printable(folder.path())
        ))?;
    }
    ensure!(
        table.has_passed(),
        "the drills want 95% right and at most 1% wrong. Other work on this machine spoils them: run them again when it is idle"
    );
    Ok(())
}

fn run_checks(options: &Options, output: &mut Outputs) -> Result<()> {
    let mut test = SelfTest::new().backend(options.backend);
    test = options.frames.into_iter().fold(test, SelfTest::frames);
    test = options.only.iter().fold(test, SelfTest::only);
    // Should this fail, so does the closing line.
    let checks = test.run(|check| drop(output.text(format_args!("{check}\n"))))?;

    let count = |verdict| checks.iter().filter(|check| check.verdict() == verdict).count();
    let [passed, failed, skipped] = [Verdict::Passed, Verdict::Failed, Verdict::Skipped].map(count);
    let entry = |check: &Check| json!({ "name": check.name(), "verdict": check.verdict().name(), "detail": check.detail() });
    let entries: Vec<_> = checks.iter().map(entry).collect();
    let json = json!({ "schema": 1, "passed": passed, "failed": failed, "skipped": skipped, "checks": entries });
    output.json(&format!("{json:#}"))?;
    output.text(format_args!("\n{passed} passed, {failed} failed, {skipped} skipped\n"))?;
    ensure!(
        failed == 0,
        "the self-test failed: do not trust this machine's results, and please report the lines above"
    );
    Ok(())
}

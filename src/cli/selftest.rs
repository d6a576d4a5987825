//! `steadyframe selftest`.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use serde_json::json;
use steadyframe::Backend;
use steadyframe::selftest::{Check, SelfTest, Verdict};

use crate::output::Output;

#[derive(clap::Args)]
pub(crate) struct Options {
    /// auto skips the GPU's checks if there is no driver; cuda makes that an error; cpu skips them
    #[arg(long, default_value_t)]
    backend: Backend,
    /// How many small frames go through the fences [default: 1000000]
    #[arg(long, value_name = "N")]
    frames: Option<u64>,
    /// Run only these checks, as in formats,fences-graph
    #[arg(long, value_name = "CHECKS", value_delimiter = ',')]
    only: Option<Vec<String>>,
    /// Write the results as JSON; - is standard output
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
}

pub(crate) fn run(options: &Options) -> Result<()> {
    let mut output = Output::open(options.json.as_deref(), None)?;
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

//! `steadyframe report`: turns a recording or a folder of them into a report, or compares two.

use std::io::Write;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use steadyframe::options::parse;
use steadyframe::options::support::count_of;
use steadyframe::run::Outputs;
use steadyframe::{Comparison, History, Recording, When};

use crate::exit::{ExitError, usage_error};

#[derive(clap::Args)]
pub(crate) struct Options {
    /// A file that `steadyframe run` or `watch` wrote with `--record`, or a folder of them
    #[arg(required_unless_present = "compare")]
    recording: Option<PathBuf>,
    /// Report only from this time on, as in 1h (ago), 03:10 or '2027-01-31 03:10'
    #[arg(long, value_name = "WHEN", allow_hyphen_values = true)]
    since: Option<When>,
    /// Report only up to this time
    #[arg(long, value_name = "WHEN", allow_hyphen_values = true)]
    until: Option<When>,
    /// Write the report as JSON; - is standard output, here and below
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
    /// Write one page with charts, for a browser
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    /// Write a row for each frame
    #[arg(long, value_name = "FILE")]
    csv: Option<PathBuf>,
    /// Write a trace for Perfetto
    #[arg(long, value_name = "FILE")]
    trace: Option<PathBuf>,
    /// The frames of the CSV and the trace, as in 4800..4820 [default: all; but in the trace of a
    /// long run, those around the worst incidents]
    #[arg(long, value_name = "RANGE", value_parser = parse::frame_range)]
    frames: Option<RangeInclusive<u64>>,
    /// Show what changed between two recordings
    #[arg(long, num_args = 2, value_names = ["BEFORE", "AFTER"], action = clap::ArgAction::Set)]
    #[arg(conflicts_with_all = ["recording", "html", "csv", "trace", "frames", "since", "until"])]
    compare: Vec<PathBuf>,
    /// Exit with 3 if p50, p99 or the share of missed frames got worse by more than this, as in 10%
    #[arg(long, value_name = "SHARE", value_parser = parse::share)]
    #[arg(requires = "compare", conflicts_with = "recording")]
    max_regression: Option<f64>,
}

impl Options {
    /// Returns whether an output lists single frames.
    fn exports_frames(&self) -> bool {
        self.csv.is_some() || self.trace.is_some()
    }
}

pub(crate) fn run(options: &Options) -> Result<()> {
    if options.frames.is_some() && !options.exports_frames() {
        return Err(usage_error("--frames does not narrow the report: add --csv or --trace"));
    }
    let is_history = options.recording.as_ref().is_some_and(|path| path.is_dir())
        || options.since.or(options.until).is_some();
    if is_history && (options.trace.is_some() || options.frames.is_some()) {
        return Err(usage_error(
            "--trace and --frames go by the frame numbers of one file: name that file, without \
             --since and --until",
        ));
    }
    // The folder is read first, because an output that is created in it would pass for a foreign file.
    let history = match options.recording.as_ref().filter(|_| is_history) {
        Some(path) => Some(History::open(path, options.since, options.until)?),
        None => None,
    };
    let Options { json, html, csv, trace, .. } = options;
    let mut outputs =
        Outputs::open(&[("json", json), ("html", html), ("csv", csv), ("trace", trace)], &[])?;
    if let Some(history) = history {
        return show_history(&history, &mut outputs);
    }
    match (&options.recording, &options.compare[..]) {
        (Some(path), _) => show(path, options, &mut outputs),
        (None, [before, after]) => compare(before, after, options, &mut outputs),
        _ => Err(usage_error("name a recording, or two after --compare")),
    }
}

fn show(path: &Path, options: &Options, outputs: &mut Outputs) -> Result<()> {
    let mut recording = Recording::open(path)?;
    if options.exports_frames() {
        recording.check_exportable()?;
    }
    if let Some(frames) = &options.frames {
        let numbers = recording.frame_numbers();
        if *frames.start() >= numbers.end || *frames.end() < numbers.start {
            let place =
                if *frames.end() < numbers.start { "before the start" } else { "past the end" };
            return Err(usage_error(format!(
                "--frames is {place}: the recording has {}, numbered from {}",
                count_of(numbers.end - numbers.start, "frame"),
                numbers.start
            )));
        }
        recording = recording.frames(frames.clone());
    }
    let report = recording.report();
    outputs.text(report)?;
    outputs.json(&report.to_json())?;
    outputs.write("html", |file| file.write_all(report.to_html().as_bytes()))?;
    outputs.write("csv", |file| recording.write_csv(file))?;
    Ok(outputs.write("trace", |file| recording.write_trace(file))?)
}

fn show_history(history: &History, outputs: &mut Outputs) -> Result<()> {
    outputs.text(history)?;
    outputs.json(&history.to_json())?;
    outputs.write("html", |file| file.write_all(history.to_html().as_bytes()))?;
    Ok(outputs.write("csv", |file| history.write_csv(file))?)
}

fn compare(before: &Path, after: &Path, options: &Options, outputs: &mut Outputs) -> Result<()> {
    let before = Recording::open(before)?;
    let after = Recording::open(after)?;
    let mut comparison = Comparison::new(before.report(), after.report());
    if let Some(share) = options.max_regression {
        comparison = comparison.allowing(share);
    }
    outputs.text(&comparison)?;
    outputs.json(&comparison.to_json())?;

    let regressions = comparison.regressions();
    if !regressions.is_empty() {
        let message = format!("beyond --max-regression: {}", regressions.join("; "));
        bail!(ExitError::LimitExceeded(message));
    }
    Ok(())
}

//! The steps of a run, from the checks of its outputs to its report.

use std::fs::Metadata;
use std::net::TcpListener;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use crossbeam_channel::RecvTimeoutError;
use steadyframe::options::SourceSpec;
use steadyframe::options::support::unstarted_json;
use steadyframe::{Live, Next, Pipeline, Ready, Report};

use super::options::Options;
use super::service::{self, Service};
use super::{limits, metrics};
use crate::dump::Dump;
use crate::exit::{NO_THREAD, usage_error};
use crate::output::Outputs;
use crate::signals::{self, Interruption};
use crate::terminal::StatusLine;

/// How soon a signal is noticed when no frames come.
const POLL_INTERVAL: Duration = Duration::from_millis(50);
/// After a signal, a set-up that ends within this time still gives the run its whole report.
const SET_UP_GRACE: Duration = Duration::from_millis(500);
/// How long a run with `--duration` waits, after its end, for a reader of its JSON.
const JSON_READER_TIMEOUT: Duration = Duration::from_secs(10);

pub(crate) fn run(options: &Options) -> Result<()> {
    // Every output is checked before a source is opened, because opening a pipe can take for ever.
    let mut outputs = Outputs::open(&[("json", &options.outputs.json)], &input_files(options))?;
    check_library_outputs(options, &outputs)?;
    let mut dumps = open_dumps(options)?;
    let listener = options.outputs.metrics.map(metrics::listen).transpose()?;
    outputs.stop_blocking()?;

    let interruption = Interruption::catch()?;
    let Some(ready) = prepare(options.build_pipeline(), &interruption)? else {
        let reason = "no frame was processed: the run was stopped before its source was ready";
        outputs.json_unless_blocked(&unstarted_json(reason), || interruption.has_come())?;
        bail!(reason);
    };
    if options.pipeline.record.is_some() {
        signals::install_crash_handler(ready.crash_note());
    }
    outputs.text(ready.plan())?;
    if let Some(listener) = listener {
        serve_metrics(listener, &ready, &outputs)?;
    }

    let mut live = ready.start();
    let service = Service::notify_ready(options.pipeline.are_all_sources_triggered());
    let consumed = consume(&mut live, &mut dumps, service, &interruption);
    let stopped = live.stop();

    // Every output is written even if the run or another output has failed.
    let report = stopped.as_ref().unwrap_or_else(|failure| failure.report());
    let written = write_report(report, options, &mut outputs, &interruption);
    let dumped = finish_dumps(dumps, report);

    let report = stopped.map_err(steadyframe::Error::from)?;
    consumed?;
    written?;
    dumped?;
    limits::check_every_source_had_frames(&report)?;
    options.limits.check(&report)
}

/// Returns the files that the run reads, which no output may replace.
fn input_files(options: &Options) -> Vec<Metadata> {
    let sources = &options.pipeline.sources;
    let mut files: Vec<_> = sources.iter().filter_map(SourceSpec::metadata).collect();
    for path in options.config.iter().chain(options.pipeline.calibration_files()) {
        files.extend(path.metadata().ok());
    }
    files
}

/// Checks the paths of `--save` and `--record`, whose files the library writes.
fn check_library_outputs(options: &Options, outputs: &Outputs) -> Result<()> {
    let check = |option: &str, path: &Path| {
        outputs.check_distinct(option, path)?;
        if service::is_under_systemd() && !options.pipeline.overwrite && !path.is_dir() {
            let alternative = if option == "record" { ", or record to a folder" } else { "" };
            return Err(usage_error(format!(
                "--{option} {path:?} would be in the way of the service's next start: allow \
                 --overwrite{alternative}"
            )));
        }
        Ok(())
    };
    for index in 0..options.source_count() {
        if let Some(path) = options.save_path(index) {
            check("save", &path)?;
        }
    }
    if let Some(path) = &options.pipeline.record {
        check("record", path)?;
    }
    if let Some(folder) = &options.outputs.save
        && options.source_count() > 1
    {
        std::fs::create_dir_all(folder).with_context(|| {
            format!(
                "with several sources --save needs a folder that you can write to, which \
                 {folder:?} is not"
            )
        })?;
    }
    Ok(())
}

/// Returns a dump for each source, or none without `--dump`.
fn open_dumps(options: &Options) -> Result<Vec<Dump>> {
    let mut dumps = Vec::new();
    if let Some(folder) = &options.outputs.dump {
        for index in 0..options.source_count() {
            let subfolder = options.pipeline.source_label(index).unwrap_or_default();
            dumps.push(Dump::new(&folder.join(subfolder), &options.outputs.dump_frames)?);
        }
    }
    Ok(dumps)
}

/// Prepares the pipeline on a thread of its own, because a pipe's first bytes may never come.
/// Returns `None` if a signal ends the wait.
fn prepare(pipeline: Pipeline, interruption: &Interruption) -> Result<Option<Ready>> {
    let (sender, receiver) = crossbeam_channel::bounded(1);
    std::thread::Builder::new()
        .name("sf-prepare".into())
        .spawn(move || {
            let _ = sender.send(pipeline.prepare());
        })
        .context(NO_THREAD)?;
    loop {
        let is_last_try = interruption.has_come();
        let timeout = if is_last_try { SET_UP_GRACE } else { POLL_INTERVAL };
        match receiver.recv_timeout(timeout) {
            // Ctrl-C ends a pipe's writer too, so the error is only that the pipe is empty.
            Ok(Err(_)) if interruption.has_come() => return Ok(None),
            Ok(ready) => return Ok(Some(ready?)),
            Err(RecvTimeoutError::Disconnected) => bail!("the set-up panicked: please report this"),
            Err(RecvTimeoutError::Timeout) if is_last_try => return Ok(None),
            Err(RecvTimeoutError::Timeout) => {}
        }
    }
}

fn serve_metrics(listener: TcpListener, ready: &Ready, outputs: &Outputs) -> Result<()> {
    outputs.text(format_args!("metrics   http://{}/metrics\n", listener.local_addr()?))?;
    metrics::serve(listener, ready.metrics()).context("cannot start the thread for --metrics")
}

/// Takes the results until the run ends, a signal comes or a dump fails.
fn consume(
    live: &mut Live,
    dumps: &mut [Dump],
    mut service: Option<Service>,
    interruption: &Interruption,
) -> Result<()> {
    let mut status_line = StatusLine::new();
    while !interruption.has_come() && !dumps.iter().any(Dump::has_failed) {
        match live.wait(POLL_INTERVAL)? {
            Next::End => break,
            Next::Frame(frame) if !dumps.is_empty() => dumps[frame.source()].offer(&frame)?,
            _ => {}
        }
        status_line.refresh(|| live.progress());
        if let Some(service) = &mut service {
            let progress = live.progress();
            // Only a restart brings a failed source back, so the others must not keep a service up.
            if progress.failed_sources > 0 {
                break;
            }
            service.feed_watchdog(&progress);
        }
    }
    Ok(())
}

/// Writes the report as JSON and as text. A failure of one does not prevent the other.
fn write_report(
    report: &Report,
    options: &Options,
    outputs: &mut Outputs,
    interruption: &Interruption,
) -> Result<()> {
    let ended_at = Instant::now();
    let has_duration = options.pipeline.duration.is_some();
    let may_give_up =
        || interruption.has_come() || (has_duration && ended_at.elapsed() >= JSON_READER_TIMEOUT);
    let json_written = outputs.json_unless_blocked(&report.to_json(), may_give_up);
    let text_written = outputs.last_text(&format!("\n{report:#}"));
    json_written.and(text_written)
}

/// Waits for every dump to be written, and returns the first error.
fn finish_dumps(dumps: Vec<Dump>, report: &Report) -> Result<()> {
    let mut result = Ok(());
    for (index, dump) in dumps.into_iter().enumerate() {
        if let Some(source) = report.of_source(index) {
            let finished = dump.finish(source.frames().total);
            result = result.and(finished);
        }
    }
    result
}

//! `steadyframe run`.

pub(crate) mod config;
mod metrics;
mod options;
mod service;

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use crossbeam_channel::RecvTimeoutError;
pub(crate) use options::Options;
use options::{Files, Verdict};

use service::Service;
use steadyframe::flags::source::Spec;
use steadyframe::flags::unstarted_json;
use steadyframe::{Live, Next, Pipeline, Ready, Report};

use crate::dump::Dump;
use crate::output::Outputs;
use crate::terminal::StatusLine;
use crate::{Exit, NO_THREAD, signals};

/// How soon a signal is noticed when no frames come.
const POLL: Duration = Duration::from_millis(50);
/// After a signal, a set-up that ends within this gives the run its whole report.
const SET_UP_GRACE: Duration = Duration::from_millis(500);
/// How long after its --duration a run waits for a reader of its JSON.
const JSON_PATIENCE: Duration = Duration::from_secs(10);

pub(crate) fn run(options: &Options) -> Result<()> {
    let Files { json, record, save, dump, dump_frames, .. } = &options.files;
    let sources = 0..options.sources.len();
    let config = options.config.as_ref().and_then(|path| path.metadata().ok());
    let inputs: Vec<_> = options.sources.iter().filter_map(Spec::metadata).chain(config).collect();
    let mut output = Outputs::open(&[("json", json)], &inputs)?;
    let saved = sources.clone().filter_map(|index| Some(("save", options.saved_to(index)?)));
    for (option, path) in saved.chain(record.clone().map(|path| ("record", path))) {
        output.check_apart(option, &path)?;
        if service::is_one() && !options.files.overwrite && !path.is_dir() {
            let other_way = if option == "record" { ", or record to a folder" } else { "" };
            bail!(Exit::Usage(format!(
                "--{option} {path:?} would be in the way of the service's next start: allow --overwrite{other_way}"
            )));
        }
    }
    if let Some(folder) = save.as_ref().filter(|_| sources.len() > 1) {
        std::fs::create_dir_all(folder).with_context(|| format!("with several sources --save needs a folder that you can write to, which {folder:?} is not"))?;
    }
    let folders = dump.iter().flat_map(|folder| {
        sources.clone().map(|index| folder.join(options.label_of(index).unwrap_or_default()))
    });
    let mut dumps =
        folders.map(|folder| Dump::new(&folder, dump_frames)).collect::<Result<Vec<_>>>()?;
    let listener = options.files.metrics.map(metrics::listen).transpose()?;
    output.stop_blocking()?;
    let interrupted = signals::catch_interruptions()?;
    let is_interrupted = || interrupted.load(Relaxed);
    let Some(ready) = prepare(options.pipeline(), is_interrupted)? else {
        const REASON: &str =
            "no frame was processed: the run was stopped before its source was ready";
        output.json_unless_blocked(&unstarted_json(REASON), is_interrupted)?;
        bail!(REASON);
    };
    if record.is_some() {
        signals::note_crashes(ready.crash_note());
    }
    output.text(ready.plan())?;
    if let Some(listener) = listener {
        output.text(format_args!("metrics   http://{}/metrics\n", listener.local_addr()?))?;
        metrics::serve(listener, ready.metrics())
            .context("cannot start the thread for --metrics")?;
    }

    let mut live = ready.start();
    let service = Service::report_ready(options.are_all_triggered());
    let consumed = consume(&mut live, &mut dumps, service, &interrupted);
    let ending = live.stop();
    let report = ending.as_ref().unwrap_or_else(|failure| failure.report());
    // Each of these happens even if another fails.
    let ended = Instant::now();
    let is_overdue = || options.has_duration() && ended.elapsed() >= JSON_PATIENCE;
    let json = output.json_unless_blocked(&report.to_json(), || is_interrupted() || is_overdue());
    let text = output.last_text(&format!("\n{report:#}"));
    let totals = sources.filter_map(|index| Some(report.of_source(index)?.frames().total));
    let dumped: Vec<_> =
        dumps.into_iter().zip(totals).map(|(dump, total)| dump.finish(total)).collect();
    let report = ending.map_err(steadyframe::Error::from)?;
    consumed.and(json).and(text).and(dumped.into_iter().collect::<Result<()>>())?;
    options.verdict.judge(&report)
}

/// Prepares on a thread of its own, since a pipe's first bytes may never come. `None` after a signal.
fn prepare(pipeline: Pipeline, is_interrupted: impl Fn() -> bool) -> Result<Option<Ready>> {
    let (answer, answered) = crossbeam_channel::bounded(1);
    let thread = std::thread::Builder::new().name("sf-prepare".into());
    thread.spawn(move || answer.send(pipeline.prepare()).is_ok()).context(NO_THREAD)?;
    loop {
        let was_interrupted = is_interrupted();
        match answered.recv_timeout(if was_interrupted { SET_UP_GRACE } else { POLL }) {
            // Ctrl-C ends a pipe's writer too, which leaves the pipe empty.
            Ok(Err(_)) if is_interrupted() => return Ok(None),
            Ok(ready) => return Ok(Some(ready?)),
            Err(RecvTimeoutError::Disconnected) => bail!("the set-up panicked: please report this"),
            Err(RecvTimeoutError::Timeout) if was_interrupted => return Ok(None),
            Err(RecvTimeoutError::Timeout) => {}
        }
    }
}

fn consume(
    live: &mut Live,
    dumps: &mut [Dump],
    mut service: Option<Service>,
    interrupted: &AtomicBool,
) -> Result<()> {
    let mut status = StatusLine::new();
    while !interrupted.load(Relaxed) && !dumps.iter().any(Dump::has_failed) {
        match live.wait(POLL)? {
            Next::End => break,
            Next::Frame(frame) if !dumps.is_empty() => dumps[frame.source()].offer(&frame)?,
            _ => {}
        }
        status.refresh(|| live.progress());
        if service.as_mut().is_some_and(|service| !service.attend(live.progress())) {
            break;
        }
    }
    Ok(())
}

impl Verdict {
    fn judge(&self, report: &Report) -> Result<()> {
        let frames = report.frames();
        let run = report.longest_miss_run();
        for (index, source) in (0..).map_while(|index| report.of_source(index)).enumerate() {
            let whose = if report.of_source(1).is_some() {
                format!("source {index}, counted from 0,")
            } else {
                "the source".into()
            };
            ensure!(
                source.frames().processed() > 0,
                "no frame was processed: {whose} ended or was stopped before its first whole one"
            );
        }
        let missed = frames.missed();
        let total = frames.total;
        if let Some(allowed) = self
            .max_missed
            .map(|allowance| allowance.frames_of(total))
            .filter(|&allowed| missed > allowed)
        {
            return Err(Exit::Missed(format!(
                "{missed} of {total} frames were not on time, and --max-missed allows {allowed}"
            ))
            .into());
        }
        if let Some(allowed) = self.max_consecutive_missed.filter(|&allowed| run > allowed) {
            return Err(Exit::Missed(format!("{run} frames in a row were not on time, and --max-consecutive-missed allows {allowed}")).into());
        }
        Ok(())
    }
}

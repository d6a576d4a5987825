//! `steadyframe run`: processes frames, and reports their latency.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use crossbeam_channel::RecvTimeoutError;
use steadyframe::options::support::unstarted_json;
use steadyframe::run::{RunOptions, RunOutputs};
use steadyframe::{ErrorKind, Next, NextSet, Pipeline, Ready, Report, Run};

use crate::exit::{NO_THREAD, usage_error};
use crate::signals::{self, Interruption};
use crate::terminal::StatusLine;

/// How soon a signal is noticed when no frames come.
const POLL_INTERVAL: Duration = Duration::from_millis(50);
/// After a signal, a set-up that ends within this time still gives the run its whole report.
const SET_UP_GRACE: Duration = Duration::from_millis(500);
/// How long a run with `--duration` waits, after its end, for a reader of its JSON.
const JSON_READER_TIMEOUT: Duration = Duration::from_secs(10);

pub(crate) fn run(options: &RunOptions) -> Result<()> {
    let pipeline = build_pipeline(options)?;
    let mut outputs = RunOutputs::open(options)?;
    outputs.files().stop_blocking()?;

    let interruption = Interruption::catch()?;
    let Some(ready) = prepare(pipeline, &interruption)? else {
        let reason = "no frame was processed: the run was stopped before its source was ready";
        outputs.files().json_unless_blocked(&unstarted_json(reason), || interruption.has_come())?;
        bail!(reason);
    };
    if options.pipeline.recording.record.is_some() {
        signals::install_crash_handler(ready.crash_note());
    }
    outputs.files().text(ready.plan())?;
    if let Some(address) = outputs.metrics_address() {
        outputs.files().text(format_args!("metrics   http://{address}/metrics\n"))?;
    }

    let mut run = outputs.start(ready)?;
    let consumed = consume(&mut run, &interruption);

    let ended_at = Instant::now();
    let has_duration = options.pipeline.duration.is_some();
    let may_give_up =
        || interruption.has_come() || (has_duration && ended_at.elapsed() >= JSON_READER_TIMEOUT);
    let stopped =
        run.stop_with(may_give_up, |files, report| files.last_text(&format!("\n{report:#}")));

    // The limits on misses are judged last, since they mean little for a run that went wrong.
    let report = match &stopped {
        Ok(report) => report,
        Err(failure) if failure.error().kind() == ErrorKind::TooManyMisses => failure.report(),
        Err(failure) => bail!(failure.error().clone()),
    };
    consumed?;
    check_every_source_had_frames(report)?;
    stopped.map_err(steadyframe::Error::from)?;
    Ok(())
}

/// Builds the run's pipeline from the shared options, and adds the command's own settings.
#[allow(unsafe_code)]
fn build_pipeline(options: &RunOptions) -> Result<Pipeline> {
    if options.pipeline.end_to_end_deadline.is_some() && !options.pipeline.is_published() {
        return Err(usage_error(
            "the command has no work of its own to hold to --end-to-end-deadline: add --publish, \
             whose readers it is for, or use --deadline",
        ));
    }
    // SAFETY: whoever names a kernel to the command vouches for it, as for any program they run.
    let pipelines = unsafe { options.build(None) };
    let pipelines = pipelines.into_iter().map(|pipeline| pipeline.alone_on_gpu(true));
    Ok(pipelines.reduce(Pipeline::beside).expect("--source has a default"))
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

/// Takes the results until the run ends or a signal comes.
fn consume(run: &mut Run, interruption: &Interruption) -> Result<()> {
    let mut status_line = StatusLine::new();
    while !interruption.has_come() && take_next(run)? {
        status_line.refresh(|| run.progress());
    }
    Ok(())
}

/// Takes and drops the next results, if they come soon. Returns false once the run has ended.
fn take_next(run: &mut Run) -> Result<bool> {
    Ok(if run.has_sets() {
        !matches!(run.wait_set(POLL_INTERVAL)?, NextSet::End)
    } else {
        !matches!(run.wait(POLL_INTERVAL)?, Next::End)
    })
}

/// Fails if no frame of some source was processed.
fn check_every_source_had_frames(report: &Report) -> Result<()> {
    let sources: Vec<_> = (0..).map_while(|index| report.of_source(index)).collect();
    let Some(index) = sources.iter().position(|source| source.frames().processed() == 0) else {
        return Ok(());
    };
    let source = match sources.len() {
        1 => "the source".into(),
        _ => format!("source {index}, counted from 0,"),
    };
    bail!("no frame was processed: {source} ended or was stopped before its first whole one")
}

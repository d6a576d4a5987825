//! `steadyframe run`.

mod options;

use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use anyhow::{Result, bail, ensure};
pub(crate) use options::Options;
use options::{Files, Verdict};
use steadyframe::{Live, Next, Report};

use crate::dump::Dump;
use crate::output::Outputs;
use crate::terminal::StatusLine;
use crate::{Exit, signals};

/// How soon a signal is noticed when no frames come.
const POLL: Duration = Duration::from_millis(50);

pub(crate) fn run(options: &Options) -> Result<()> {
    let Files { json, record, dump, dump_frames, .. } = &options.files;
    let mut output = Outputs::open(&[("json", json)], options.input.metadata())?;
    if record.as_deref().is_some_and(|path| path == Path::new("-") || output.includes(path)) {
        bail!(Exit::Usage("--record needs a file of its own: name another".into()));
    }
    let mut dump = dump.as_deref().map(|folder| Dump::new(folder, dump_frames)).transpose()?;
    let ready = options.pipeline().prepare()?;
    if record.is_some() {
        signals::note_crashes(ready.crash_note());
    }
    // Until here there is nothing to report, so a signal simply ends the process.
    let interrupted = signals::catch_interruptions()?;
    output.text(ready.plan())?;

    let mut live = ready.start();
    let consumed = consume(&mut live, dump.as_mut(), &interrupted);
    let ending = live.stop();
    let report = ending.as_ref().unwrap_or_else(|failure| failure.report());
    // Each of these happens even if another fails.
    let (json, text) = (output.json(&report.to_json()), output.text(format_args!("\n{report:#}")));
    let dumped = dump.map_or(Ok(()), |dump| dump.finish(report.frames().total));
    let report = ending.map_err(steadyframe::Error::from)?;
    consumed.and(json).and(text).and(dumped)?;
    options.verdict.judge(&report)
}

fn consume(live: &mut Live, mut dump: Option<&mut Dump>, interrupted: &AtomicBool) -> Result<()> {
    let mut status = StatusLine::new();
    while !interrupted.load(Relaxed) {
        match (live.wait(POLL)?, &mut dump) {
            (Next::End, _) => break,
            (_, Some(dump)) if dump.has_failed() => break,
            (Next::Frame(frame), Some(dump)) => dump.offer(&frame)?,
            _ => {}
        }
        status.refresh(|| live.progress());
    }
    Ok(())
}

impl Verdict {
    fn judge(&self, report: &Report) -> Result<()> {
        let (frames, run) = (report.frames(), report.longest_miss_run());
        ensure!(
            frames.processed() > 0,
            "no frame was processed: the source ended or was stopped before its first whole one"
        );
        let (missed, total) = (frames.missed(), frames.total);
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

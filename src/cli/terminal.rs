//! Standard error: the log, and on a terminal a status line below it.

use std::fmt::Display;
use std::io::{self, IsTerminal, Write};
use std::sync::OnceLock;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use steadyframe::Progress;
use steadyframe::flags::file_behind;

use crate::NO_THREAD;
use crate::spool::Spool;

static SPOOL: OnceLock<Spool> = OnceLock::new();

const REFRESH: Duration = Duration::from_millis(250);

/// What removes the status line, if there can be one.
fn eraser() -> &'static str {
    let is_capable =
        io::stderr().is_terminal() && std::env::var_os("TERM").is_some_and(|term| term != "dumb");
    if is_capable { "\r\x1b[K" } else { "" }
}

/// Unlike `eprint!`, it does not panic if nobody reads.
pub(crate) fn say(text: &str) {
    let _ = Stderr.write_all(text.as_bytes());
}

/// Of an output that is not where it was asked to be, which no log level may hide.
pub(crate) fn warn(warning: impl Display) {
    say(&format!("warning: {warning}\n"));
}

/// From now on, nothing waits for a reader of standard error. Call `flush` before the exit.
pub(crate) fn stop_blocking() -> Result<()> {
    let spool = file_behind(io::stderr()).and_then(Spool::new);
    let _ = SPOOL.set(spool.context(NO_THREAD)?);
    Ok(())
}

/// Waits for the reader, unless that has stalled.
pub(crate) fn flush() {
    if let Some(spool) = SPOOL.get() {
        let _ = spool.drain(|| true);
    }
}

struct Stderr;

impl Write for Stderr {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        match SPOOL.get() {
            Some(spool) => spool.write(bytes).map(|()| bytes.len()),
            None => io::stderr().write(bytes),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub(crate) fn start_logging(level: &str) {
    let eraser = eraser();
    env_logger::Builder::from_env(env_logger::Env::new().filter_or("STEADYFRAME_LOG", level))
        .format(move |out, record| {
            let level = record.level().as_str();
            let indent = format!("\n{:width$}", "", width = level.len() + 1);
            writeln!(out, "{eraser}{level} {}", record.args().to_string().replace('\n', &indent))
        })
        .target(env_logger::Target::Pipe(Box::new(Stderr)))
        .init();
}

/// It is erased when it is dropped.
pub(crate) struct StatusLine {
    eraser: &'static str,
    started: Instant,
    drawn: Instant,
}

impl StatusLine {
    pub(crate) fn new() -> Self {
        Self { eraser: eraser(), started: Instant::now(), drawn: Instant::now() }
    }

    pub(crate) fn refresh(&mut self, progress: impl FnOnce() -> Progress) {
        if self.eraser.is_empty() || self.drawn.elapsed() < REFRESH {
            return;
        }
        self.drawn = Instant::now();
        let Progress { frames, last_latency, max_latency, .. } = progress();
        let seconds = self.started.elapsed().as_secs();
        let total = frames.total;
        let missed = frames.missed();
        let line = format!(
            "{seconds} s: {total} frames, {missed} missed; latency {last_latency:.1?}, worst {max_latency:.1?}"
        );
        // A line that wraps could not be erased, so wrapping is off while it is drawn.
        say(&format!("{}\x1b[?7l{line}\x1b[?7h", self.eraser));
    }
}

impl Drop for StatusLine {
    fn drop(&mut self) {
        say(self.eraser);
    }
}

//! Standard error: the log, and on a terminal a status line below it.

use std::fmt::Display;
use std::io::{self, IsTerminal, Write};
use std::sync::OnceLock;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use steadyframe::Progress;
use steadyframe::options::support::{count_of, file_behind};

use crate::exit::NO_THREAD;
use crate::spool::Spool;

const REFRESH_INTERVAL: Duration = Duration::from_millis(250);
const ERASE_LINE: &str = "\r\x1b[K";
const WRAPPING_OFF: &str = "\x1b[?7l";
const WRAPPING_ON: &str = "\x1b[?7h";

/// Carries standard error after `stop_blocking`.
static SPOOL: OnceLock<Spool> = OnceLock::new();

/// Prints on standard error. Unlike `eprint!`, it does not panic if the reader has left.
pub(crate) fn print(text: &str) {
    let _ = Stderr.write_all(text.as_bytes());
}

pub(crate) fn print_error(error: &anyhow::Error) {
    print(&format!("error: {error:#}\n"));
}

/// Warns that an output is not where the user asked for it. No log level hides this warning.
pub(crate) fn warn(warning: impl Display) {
    print(&format!("warning: {warning}\n"));
}

/// Stops writes to standard error from waiting for its reader. Call `flush` before the exit.
pub(crate) fn stop_blocking() -> Result<()> {
    let spool = file_behind(io::stderr()).and_then(Spool::new).context(NO_THREAD)?;
    let _ = SPOOL.set(spool);
    Ok(())
}

/// Blocks until everything is written, unless the reader has stalled.
pub(crate) fn flush() {
    if let Some(spool) = SPOOL.get() {
        let _ = spool.drain(|| true);
    }
}

/// Sends the log to standard error. `STEADYFRAME_LOG` overrides `default_level`.
pub(crate) fn start_logging(default_level: &str) {
    let erase_status_line = if has_status_line() { ERASE_LINE } else { "" };
    let filter = env_logger::Env::new().filter_or("STEADYFRAME_LOG", default_level);
    env_logger::Builder::from_env(filter)
        .format(move |out, record| {
            let level = record.level().as_str();
            let indented_newline = format!("\n{:width$}", "", width = level.len() + 1);
            let message = record.args().to_string().replace('\n', &indented_newline);
            writeln!(out, "{erase_status_line}{level} {message}")
        })
        .target(env_logger::Target::Pipe(Box::new(Stderr)))
        .init();
}

/// Returns whether standard error is a terminal that can erase a line.
fn has_status_line() -> bool {
    io::stderr().is_terminal() && std::env::var_os("TERM").is_some_and(|term| term != "dumb")
}

/// Writes to standard error, through the spool once there is one.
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

/// A line that shows a run's progress. Dropping it erases the line.
pub(crate) struct StatusLine {
    is_enabled: bool,
    started_at: Instant,
    drawn_at: Instant,
}

impl StatusLine {
    pub(crate) fn new() -> Self {
        let now = Instant::now();
        Self { is_enabled: has_status_line(), started_at: now, drawn_at: now }
    }

    /// Redraws the line if that is due. Only then is `progress` called.
    pub(crate) fn refresh(&mut self, progress: impl FnOnce() -> Progress) {
        if !self.is_enabled || self.drawn_at.elapsed() < REFRESH_INTERVAL {
            return;
        }
        self.drawn_at = Instant::now();
        let Progress { frames, last_latency, max_latency, .. } = progress();
        let seconds = self.started_at.elapsed().as_secs();
        let total = count_of(frames.total, "frame");
        let missed = frames.missed();
        let line = format!(
            "{seconds} s: {total}, {missed} missed; latency {last_latency:.1?}, worst {max_latency:.1?}"
        );
        // A line that wraps could not be erased, so wrapping is off while it is drawn.
        print(&format!("{ERASE_LINE}{WRAPPING_OFF}{line}{WRAPPING_ON}"));
    }
}

impl Drop for StatusLine {
    fn drop(&mut self) {
        if self.is_enabled {
            print(ERASE_LINE);
        }
    }
}

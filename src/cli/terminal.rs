//! Standard error: the log, and on a terminal a status line below it.

use std::io::{self, IsTerminal, Write};
use std::time::{Duration, Instant};

use steadyframe::Progress;
use steadyframe::options::support::count_of;
use steadyframe::run::stderr::Stderr;
pub(crate) use steadyframe::run::stderr::{flush, print, stop_blocking};

const REFRESH_INTERVAL: Duration = Duration::from_millis(250);
const ERASE_LINE: &str = "\r\x1b[K";
const WRAPPING_OFF: &str = "\x1b[?7l";
const WRAPPING_ON: &str = "\x1b[?7h";

pub(crate) fn print_error(error: &anyhow::Error) {
    print(&format!("error: {error:#}\n"));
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
        .target(env_logger::Target::Pipe(Box::new(Stderr::claim())))
        .init();
}

/// Returns whether standard error is a terminal that can erase a line.
fn has_status_line() -> bool {
    io::stderr().is_terminal() && std::env::var_os("TERM").is_some_and(|term| term != "dumb")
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

//! Standard error, to which only the command writes directly. In a program, all goes to the log.

use std::fmt::Display;
use std::io::{self, Write};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use super::spool::Spool;
use crate::base::error::Result;

static IS_CLAIMED: AtomicBool = AtomicBool::new(false);
/// Carries standard error after `stop_blocking`.
static SPOOL: OnceLock<Spool> = OnceLock::new();

/// Writes to standard error, through the spool once there is one.
pub struct Stderr;

impl Stderr {
    /// Says that this process is the command, whose standard error is ours to use.
    pub fn claim() -> Self {
        IS_CLAIMED.store(true, SeqCst);
        Self
    }
}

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

/// Prints on standard error. Unlike `eprint!`, it does not panic if the reader has left.
pub fn print(text: &str) {
    let _ = Stderr.write_all(text.as_bytes());
}

/// Warns that an output is not where the user asked for it. In the command, no log level hides this
/// warning.
pub(in crate::run) fn warn(warning: impl Display) {
    if IS_CLAIMED.load(SeqCst) {
        print(&format!("warning: {warning}\n"));
    } else {
        log::warn!("{warning}");
    }
}

/// Prints a line that says where an output is. In a program it is logged, as a warning if the output
/// `cannot_be_guessed`, because lower levels are hidden by default.
pub(in crate::run) fn announce(line: &str, cannot_be_guessed: bool) {
    if IS_CLAIMED.load(SeqCst) {
        print(&format!("{line}\n"));
    } else {
        log::log!(if cannot_be_guessed { log::Level::Warn } else { log::Level::Info }, "{line}");
    }
}

/// Stops writes to standard error from waiting for its reader. Call `flush` before the exit.
pub fn stop_blocking() -> Result<()> {
    let _ = SPOOL.set(Spool::behind(io::stderr())?);
    Ok(())
}

/// Blocks until everything is written, unless the reader has stalled.
pub fn flush() {
    if let Some(spool) = SPOOL.get() {
        let _ = spool.drain(|| true);
    }
}

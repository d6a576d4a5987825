//! A logger that keeps the warnings of all tests in this process.
#![allow(clippy::disallowed_types)]

use std::sync::Mutex;
use std::time::Duration;

/// The logger never returns from the warning of a hang in this frame.
pub(crate) const LOGGER_BLOCKS_AT: usize = 77;

static LOGGER: Logger = Logger(Mutex::new(Vec::new()));

struct Logger(Mutex<Vec<String>>);

impl log::Log for Logger {
    fn enabled(&self, _: &log::Metadata) -> bool {
        true
    }

    fn log(&self, record: &log::Record) {
        let message = record.args().to_string();
        if message.starts_with(&format!("frame {LOGGER_BLOCKS_AT} has")) {
            std::thread::sleep(Duration::MAX);
        }
        self.0.lock().unwrap().push(message);
    }

    fn flush(&self) {}
}

/// Starts to keep warnings, unless another test has done so.
pub(crate) fn capture_log() {
    let _ = log::set_logger(&LOGGER);
    log::set_max_level(log::LevelFilter::Warn);
}

/// Returns the warnings that begin with `prefix`. Other tests log too, so it must be specific.
pub(crate) fn logged_with(prefix: &str) -> Vec<String> {
    let messages = LOGGER.0.lock().unwrap();
    messages.iter().filter(|message| message.starts_with(prefix)).cloned().collect()
}

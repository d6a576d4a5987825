//! Sends the library's warnings to the program's callback, or else to standard error.

use std::ffi::{c_char, c_void};
use std::io::Write;
use std::sync::OnceLock;

use crate::boundary::{Status, catch_errors, to_c_string};

/// If this is set, the default logger writes to it, with a zero byte after each message.
pub(crate) static PIPE: OnceLock<std::fs::File> = OnceLock::new();

struct Logger {
    callback: Option<extern "C" fn(*const c_char, *mut c_void)>,
    /// The address of the callback's context. A raw pointer could not be shared between threads.
    context: usize,
}

impl Logger {
    /// Makes this the process's logger. Returns false if there is one already.
    fn install(self) -> bool {
        static LOGGER: OnceLock<Logger> = OnceLock::new();
        log::set_max_level(log::LevelFilter::Warn);
        log::set_logger(LOGGER.get_or_init(|| self)).is_ok()
    }
}

impl log::Log for Logger {
    fn enabled(&self, metadata: &log::Metadata) -> bool {
        metadata.level() <= log::Level::Warn
    }

    fn log(&self, record: &log::Record) {
        if let Some(callback) = self.callback {
            let message = to_c_string(record.args());
            callback(message.as_ptr(), std::ptr::with_exposed_provenance_mut(self.context));
        } else if let Some(mut pipe) = PIPE.get() {
            let _ = pipe.write_all(to_c_string(record.args()).as_bytes_with_nul());
        } else {
            let _ = writeln!(std::io::stderr(), "steadyframe: {}", record.args());
        }
    }

    fn flush(&self) {}
}

/// Logs to standard error, unless the program has set a callback.
pub(crate) fn start_default_logger() {
    Logger { callback: None, context: 0 }.install();
}

/// Sends warnings to `write` instead of standard error. `write` may be called on any thread. Call
/// this function once, before any other.
///
/// # Safety
/// `write` must not throw. Both `write` and `context` must stay valid as long as the process runs.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn steadyframe_log_to(
    write: Option<extern "C" fn(message: *const c_char, context: *mut c_void)>,
    context: *mut c_void,
) -> Status {
    catch_errors(|| {
        let logger = Logger { callback: write, context: context.expose_provenance() };
        if !logger.install() {
            return Err("the log has begun: call steadyframe_log_to first, and once".into());
        }
        Ok(Status::Ok)
    })
}

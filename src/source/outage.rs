//! What cameras and streams do alike in an outage: the timeouts, the retries and the logging.

use crate::base::time::{self, MILLISECOND, Nanos, SECOND};
use crate::sys::event_count::EventCount;

/// The pause between attempts to reconnect doubles from the one to the other.
pub(super) const MIN_BACKOFF: Nanos = 100 * MILLISECOND;
pub(super) const MAX_BACKOFF: Nanos = 2 * SECOND;
/// How long a source that is in another mode has to return to the run's mode. An HDMI sender may
/// pass through other modes as it starts.
pub(super) const MODE_MISMATCH_TIMEOUT: Nanos = 2 * SECOND;

/// This is longer than Tegra's own timeout, after which its driver recovers by itself.
const MIN_SILENCE_TIMEOUT: Nanos = 3 * SECOND;
/// After this many outages only those whose number is a power of two are warned of. A loose cable
/// could otherwise fill the log.
const OUTAGES_ALWAYS_LOGGED: u64 = 10;

/// Returns the longest wait for a good frame that is no outage.
pub(super) fn silence_timeout(period: Nanos, is_triggered: bool) -> Nanos {
    if is_triggered { Nanos::MAX } else { MIN_SILENCE_TIMEOUT.max(10 * period) }
}

/// Returns the level at which the outage with this `number`, counted from 1, is logged.
pub(super) fn log_level(number: u64) -> log::Level {
    let is_logged = number <= OUTAGES_ALWAYS_LOGGED || number.is_power_of_two();
    if is_logged { log::Level::Warn } else { log::Level::Debug }
}

/// Sleeps for `duration` and returns true, or returns false as soon as the source `is_stopped`.
/// A stop must notify `wake`.
pub(super) fn sleep_unless_stopped(
    duration: Nanos,
    wake: &EventCount,
    is_stopped: impl Fn() -> bool,
) -> bool {
    let until = time::now() + duration;
    while time::now() < until {
        let epoch = wake.epoch();
        if is_stopped() {
            return false;
        }
        wake.wait(epoch, Some(until));
    }
    true
}

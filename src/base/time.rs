//! Clocks, units of time, and the formatting of durations.

use std::fmt;
use std::time::{Duration, SystemTime};

use super::error::{Error, Result};

/// A moment on `CLOCK_MONOTONIC`, or a duration, in nanoseconds.
pub(crate) type Nanos = u64;

pub(crate) const MICROSECOND: Nanos = 1_000;
pub(crate) const MILLISECOND: Nanos = 1_000_000;
pub(crate) const SECOND: Nanos = 1_000_000_000;

/// Returns the time on `CLOCK_MONOTONIC`. Unlike an `Instant`, the value can be written to a file
/// or kept in an atomic.
pub(crate) fn now() -> Nanos {
    let now = read(libc::CLOCK_MONOTONIC);
    #[cfg(test)]
    let now = FROZEN_AT.get().unwrap_or(now) + SKIPPED.get();
    now
}

/// Returns the time on `CLOCK_MONOTONIC_RAW`, whose rate NTP does not adjust.
pub(crate) fn raw() -> Nanos {
    read(libc::CLOCK_MONOTONIC_RAW)
}

/// Returns how many nanoseconds Arm's system counter is ahead of [`raw`], or `None` on other
/// architectures.
#[allow(unsafe_code)]
pub(crate) fn counter_ahead_of_raw() -> Option<i64> {
    #[cfg(target_arch = "aarch64")]
    {
        let ticks: u64;
        let ticks_per_second: u64;
        // SAFETY: Linux lets programs read both registers.
        unsafe {
            std::arch::asm!(
                "mrs {}, cntvct_el0",
                "mrs {}, cntfrq_el0",
                out(reg) ticks,
                out(reg) ticks_per_second,
                options(nomem, nostack),
            )
        };
        let counted =
            (u128::from(ticks) * u128::from(SECOND)).checked_div(ticks_per_second.into())?;
        Some((counted as u64).wrapping_sub(raw()) as i64)
    }
    #[cfg(not(target_arch = "aarch64"))]
    None
}

/// Returns how long the machine has been suspended since it booted, in whole milliseconds.
/// `CLOCK_MONOTONIC` stands still during that time.
pub(crate) fn suspended() -> Nanos {
    let since_boot = read(libc::CLOCK_BOOTTIME);
    let suspended = since_boot.saturating_sub(read(libc::CLOCK_MONOTONIC));
    suspended / MILLISECOND * MILLISECOND
}

/// Returns the time that this thread has spent on a CPU.
pub(crate) fn on_cpu() -> Nanos {
    read(libc::CLOCK_THREAD_CPUTIME_ID)
}

/// Returns the time that all threads of the process have spent on a CPU.
pub(crate) fn process_on_cpu() -> Nanos {
    read(libc::CLOCK_PROCESS_CPUTIME_ID)
}

/// Reads a clock through libc. `rustix` would make a system call for each reading wherever it cannot
/// find the vDSO: before Linux 6.4, in any process that may not read `/proc/self/auxv`.
#[allow(unsafe_code)]
fn read(clock: libc::clockid_t) -> Nanos {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: `time` is valid for writing, and callers name only clocks that Linux always has.
    unsafe { libc::clock_gettime(clock, &mut time) };
    time.tv_sec as u64 * SECOND + time.tv_nsec as u64
}

#[cfg(test)]
thread_local!(static SKIPPED: std::cell::Cell<Nanos> = const { std::cell::Cell::new(0) });

#[cfg(test)]
thread_local!(static FROZEN_AT: std::cell::Cell<Option<Nanos>> = const { std::cell::Cell::new(None) });

/// Stops this thread's clock. Afterwards only [`skip_ahead`] moves it.
#[cfg(test)]
pub(crate) fn freeze() {
    FROZEN_AT.set(Some(read(libc::CLOCK_MONOTONIC)));
}

/// Moves this thread's clock forward, so that a test can have an exact delay without sleeping.
#[cfg(test)]
pub(crate) fn skip_ahead(by: Nanos) {
    SKIPPED.set(SKIPPED.get() + by);
}

/// Returns the current offset of Unix time from the monotonic clock, in nanoseconds.
pub(crate) fn unix_offset() -> i64 {
    let unix = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    unix.as_nanos() as i64 - now() as i64
}

/// Converts a duration to nanoseconds. The result saturates at about 146 years, so that adding it
/// to a moment cannot overflow.
pub(crate) fn nanos(duration: Duration) -> Nanos {
    duration.as_nanos().min(1 << 62) as Nanos
}

/// Returns a frame's time that a user has given, unless it cannot be on `CLOCK_MONOTONIC`.
pub(crate) fn checked_frame_time(given: Duration) -> Result<Nanos> {
    // A time that lies further in the past must be from another clock.
    const MAX_AGE: Nanos = 60 * SECOND;
    // A time may lie this far in the future, and is then taken as now.
    const MAX_CLOCK_ERROR: Nanos = SECOND;

    let now = now();
    let given = nanos(given);
    if given > now + MAX_CLOCK_ERROR || now > given + MAX_AGE {
        return Err(Error::input(format!(
            "the frame's time is {} s, but CLOCK_MONOTONIC stands at {} s: convert it to that clock, or give none",
            given / SECOND,
            now / SECOND
        )));
    }
    Ok(given.min(now))
}

pub(crate) fn micros(time: Nanos) -> f64 {
    time as f64 / 1e3
}

/// A duration in microseconds, which is displayed in µs, ms or s according to its size.
pub(crate) struct Micros(pub(crate) f64);

impl Micros {
    pub(crate) fn of(time: Nanos) -> Self {
        Self(micros(time))
    }
}

impl fmt::Display for Micros {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // Each limit is the value that would round up to the next format's first.
        let text = match self.0 {
            us if us < 99.95 => format!("{us:.1} µs"),
            us if us < 999.5 => format!("{us:.0} µs"),
            us if us < 999_995.0 => format!("{:.2} ms", us / 1e3),
            us => format!("{:.2} s", us / 1e6),
        };
        f.pad(&text)
    }
}

/// A duration in microseconds that may last for days. From a minute on, it is displayed in its two
/// largest units.
pub(crate) struct Elapsed(pub(crate) f64);

impl fmt::Display for Elapsed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let seconds = (self.0 / 1e6) as u64;
        let minutes = seconds / 60;
        let hours = minutes / 60;
        let text = match seconds {
            0..60 => Micros(self.0).to_string(),
            60..3600 => format!("{minutes} min {} s", seconds % 60),
            3600..86_400 => format!("{hours} h {} min", minutes % 60),
            _ => format!("{} d {} h", hours / 24, hours % 24),
        };
        f.pad(&text)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_are_shown_in_a_fitting_unit() {
        let shown = [6_040, 99_960, 999_600, 11_420_000, 2_700_000_000].map(Micros::of);
        assert_eq!(
            shown.map(|time| time.to_string()),
            ["6.0 µs", "100 µs", "1.00 ms", "11.42 ms", "2.70 s"]
        );
        let shown =
            [59.5, 61.0, 7260.0, 90_000.0].map(|seconds| Elapsed(seconds * 1e6).to_string());
        assert_eq!(shown, ["59.50 s", "1 min 1 s", "2 h 1 min", "1 d 1 h"]);
    }
}

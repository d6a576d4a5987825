//! Gives the moments of a run their Unix times.
//!
//! A board with no battery boots with a wrong system clock, which is stepped once it has a network.
//! So every moment is dated by the *latest* reading of that clock. A suspension moves the clock's
//! offset just as a step does, but must not move earlier moments. `CLOCK_BOOTTIME` tells the two apart.

use serde::{Deserialize, Serialize};

use super::time::{self, MICROSECOND, MILLISECOND, Nanos, SECOND};

/// A smaller step or suspension does not show in a time of day, and is not reported.
const SMALLEST_JUMP: Nanos = SECOND / 2;
/// This bounds the memory that a damaged recording can take.
const MAX_SUSPENSIONS: usize = 1000;

/// The machine's clocks at one moment.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct ClockReading {
    pub(crate) at: Nanos,
    /// Adding this to `at` gives Unix time.
    pub(crate) unix_offset: i64,
    /// How long the machine has been suspended since it booted.
    pub(crate) suspended: Nanos,
}

impl ClockReading {
    pub(crate) fn now() -> Self {
        const MAX_TRIES: usize = 3;
        let read = || Self {
            at: time::now(),
            unix_offset: time::unix_offset(),
            suspended: time::suspended(),
        };
        // If the thread was held up between two clocks, their difference is wrong by that delay.
        for _ in 1..MAX_TRIES {
            let reading = read();
            if time::now() - reading.at < 100 * MICROSECOND {
                return reading;
            }
        }
        read()
    }

    /// Returns the Unix time of the machine's boot, in nanoseconds. Only a step changes it.
    pub(crate) fn booted_unix(&self) -> i64 {
        self.unix_offset.saturating_sub_unsigned(self.suspended)
    }

    /// Returns the Unix time of this reading in milliseconds, given that of the boot in nanoseconds.
    pub(crate) fn unix_ms(&self, booted_unix: i64) -> i64 {
        let since_boot = self.at.saturating_add(self.suspended);
        booted_unix.saturating_add_unsigned(since_boot) / MILLISECOND as i64
    }
}

/// What has been seen of the clocks during a run.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct WallClock {
    first: Option<ClockReading>,
    latest: ClockReading,
    /// For each suspension, the first moment that was read after it, and its length.
    suspensions: Vec<(Nanos, Nanos)>,
    /// The time of the boot by a reading from after the run, which overrides the run's own.
    #[serde(skip)]
    pub(crate) later_booted_unix: Option<i64>,
}

impl WallClock {
    /// Takes a later reading. Returns whether the machine has been suspended since the last.
    pub(crate) fn observe(&mut self, reading: ClockReading) -> bool {
        let suspended_for = reading.suspended.saturating_sub(self.latest.suspended);
        let was_suspended = self.first.is_some() && suspended_for >= SMALLEST_JUMP;
        if was_suspended && self.suspensions.len() < MAX_SUSPENSIONS {
            self.suspensions.push((reading.at, suspended_for));
        }
        self.first.get_or_insert(reading);
        self.latest = reading;
        was_suspended
    }

    fn booted_unix(&self) -> i64 {
        self.later_booted_unix.unwrap_or(self.latest.booted_unix())
    }

    /// Returns a moment's Unix time, in milliseconds.
    pub(crate) fn unix_ms(&self, moment: Nanos) -> i64 {
        let later = self.suspensions.iter().rev().take_while(|&&(at, _)| at > moment);
        let suspended =
            later.fold(self.latest.suspended, |total, &(_, length)| total.saturating_sub(length));
        ClockReading { at: moment, suspended, ..self.latest }.unix_ms(self.booted_unix())
    }

    /// Returns by how many milliseconds the system clock has been set forward since the first
    /// reading, if it has been stepped.
    pub(crate) fn step_ms(&self) -> Option<i64> {
        let step = self.booted_unix().saturating_sub(self.first?.booted_unix());
        (step.unsigned_abs() >= SMALLEST_JUMP).then_some(step / MILLISECOND as i64)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn reading(at_s: u64, offset_s: i64, suspended_s: u64) -> ClockReading {
        let unix_offset = offset_s * SECOND as i64;
        ClockReading { at: at_s * SECOND, unix_offset, suspended: suspended_s * SECOND }
    }

    #[test]
    fn a_step_moves_earlier_moments_and_a_suspension_does_not() {
        let mut clock = WallClock::default();
        assert!(!clock.observe(reading(10, 7, 7)));
        assert!(clock.observe(reading(20, 107, 107)));
        assert_eq!((clock.unix_ms(15 * SECOND), clock.unix_ms(25 * SECOND)), (22_000, 132_000));
        assert_eq!(clock.step_ms(), None);

        assert!(!clock.observe(reading(30, 5107, 107)));
        assert_eq!(clock.unix_ms(15 * SECOND), 5_022_000);
        assert_eq!(clock.unix_ms(25 * SECOND), 5_132_000);
        assert_eq!(clock.step_ms(), Some(5_000_000));
    }
}

//! Samples the clocks, the temperature and the over-current counters during a run. A read can take
//! milliseconds, so the recorder makes them and the frame thread never does.

use std::path::{Path, PathBuf};

use super::files::{read_i64, read_text};
use super::paths;
use super::thermal::MIN_VALID_MILLIDEGREES;
use crate::base::time::{MILLISECOND, Nanos};
use crate::timing::Conditions;

/// The time between regular readings.
const PERIOD: Nanos = 250 * MILLISECOND;

pub(crate) struct Sensors {
    gpu_devfreq: Option<PathBuf>,
    cpu_limits: Vec<PathBuf>,
    temperatures: Vec<PathBuf>,
    over_current_counters: Vec<PathBuf>,
    /// The last regular reading. Its over-current count is a total.
    last: Conditions,
    /// The regular reading before `last`.
    before_last: Conditions,
    next_due_at: Nanos,
}

impl Sensors {
    /// Finds the sensors' files, and takes a first reading.
    pub(crate) fn find(root: &Path) -> Self {
        let file_in_each = |folders: Vec<PathBuf>, name: &str| {
            folders.iter().map(|folder| folder.join(name)).collect()
        };
        let mut sensors = Self {
            gpu_devfreq: paths::gpu_devfreq(root),
            // The limit is read, since the clock itself follows the load within milliseconds.
            cpu_limits: file_in_each(paths::cpu_policies(root), "scaling_max_freq"),
            temperatures: file_in_each(paths::thermal_zones(root), "temp"),
            over_current_counters: paths::over_current_counters(root),
            last: Conditions::default(),
            before_last: Conditions::default(),
            next_due_at: 0,
        };
        sensors.last = sensors.read();
        sensors.before_last = sensors.last;
        sensors
    }

    /// Returns the names of the sensors that cannot be read, as `missing_evidence` lists them.
    pub(crate) fn missing(&self) -> impl Iterator<Item = &'static str> {
        let sensors = [
            ("gpu_clock", self.last.gpu_hz.is_none()),
            ("cpu_clock", self.last.cpu_limit_khz.is_none()),
            ("temperature", self.last.millidegrees.is_none()),
            ("over_current", self.last.over_current_events.is_none()),
        ];
        sensors.into_iter().filter(|&(_, is_missing)| is_missing).map(|(name, _)| name)
    }

    /// Takes a reading if one is due or `is_urgent`, and returns the worst conditions of about the
    /// last half second. The over-current count is that of new events.
    pub(crate) fn sample(&mut self, now: Nanos, is_urgent: bool) -> Option<Conditions> {
        let is_due = now >= self.next_due_at;
        if !is_due && !is_urgent {
            return None;
        }
        let present = self.read();
        let totals = present.over_current_events.zip(self.before_last.over_current_events);
        let worst = Conditions {
            gpu_hz: lower(present.gpu_hz, self.last.gpu_hz),
            cpu_limit_khz: lower(present.cpu_limit_khz, self.last.cpu_limit_khz),
            millidegrees: present.millidegrees,
            over_current_events: totals.map(|(total, earlier)| total.saturating_sub(earlier)),
            was_rail_gated: self.last.was_rail_gated,
        };
        if is_due {
            self.before_last = self.last;
            self.last = present;
            self.next_due_at = now + PERIOD;
        }
        Some(worst)
    }

    fn read(&self) -> Conditions {
        let cpu_limit = read_each(&self.cpu_limits).min();
        let temperatures = read_each(&self.temperatures);
        let events = read_each(&self.over_current_counters).reduce(i64::saturating_add);
        Conditions {
            gpu_hz: self.read_gpu_hz(),
            cpu_limit_khz: cpu_limit.map(i64::unsigned_abs),
            millidegrees: temperatures.filter(|&value| value > MIN_VALID_MILLIDEGREES).max(),
            over_current_events: events.map(i64::unsigned_abs),
            was_rail_gated: self.read_is_rail_gated(),
        }
    }

    fn read_gpu_hz(&self) -> Option<u64> {
        let hz = read_i64(self.gpu_devfreq.as_ref()?.join("cur_freq"))?;
        (hz != 0).then_some(hz.unsigned_abs())
    }

    /// Some releases of the driver write a number, and others a word.
    fn read_is_rail_gated(&self) -> bool {
        let Some(devfreq) = &self.gpu_devfreq else { return false };
        let text = read_text(devfreq.join("device/is_railgated"));
        matches!(text.as_deref(), Some("1" | "yes"))
    }
}

/// Iterates over the numbers in those `files` that can be read.
fn read_each(files: &[PathBuf]) -> impl Iterator<Item = i64> {
    files.iter().filter_map(read_i64)
}

/// Returns the lower of two readings, or the only one.
fn lower(a: Option<u64>, b: Option<u64>) -> Option<u64> {
    match (a, b) {
        (Some(a), Some(b)) => Some(a.min(b)),
        _ => a.or(b),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::time::SECOND;
    use crate::board::lay_out;

    const CLOCK: &str = "sys/class/devfreq/17000000.ga10b/cur_freq";
    const EVENTS: &str = "sys/class/hwmon/hwmon2/oc3_event_cnt";

    #[test]
    fn a_change_shows_at_once_and_then_passes() {
        let root = tempfile::tempdir().unwrap();
        assert_eq!(Sensors::find(root.path()).missing().count(), 4);
        lay_out(
            root.path(),
            &[
                ("sys/class/devfreq/15340000.vic/cur_freq", "1\n"),
                ("sys/class/devfreq/17000000.ga10b/device/is_railgated", "yes\n"),
                (CLOCK, "1300000000\n"),
                ("sys/class/hwmon/hwmon2/name", "soctherm_oc\n"),
                (EVENTS, "40\n"),
                ("sys/class/thermal/thermal_zone0/type", "PMIC-Die\n"),
                ("sys/class/thermal/thermal_zone0/temp", "100000\n"),
                ("sys/class/thermal/thermal_zone1/type", "gpu-thermal\n"),
                ("sys/class/thermal/thermal_zone1/temp", "61500\n"),
            ],
        );
        let mut sensors = Sensors::find(root.path());
        assert!(sensors.missing().eq(["cpu_clock"]));
        let normal = sensors.sample(SECOND, false).unwrap();
        assert_eq!(normal.millidegrees, Some(61_500));
        assert_eq!(normal.over_current_events, Some(0));
        assert!(normal.was_rail_gated);

        lay_out(root.path(), &[(CLOCK, "306000000\n"), (EVENTS, "43\n")]);
        assert_eq!(sensors.sample(SECOND + 1, false), None);
        let throttled = sensors.sample(SECOND + 1, true).unwrap();
        assert_eq!(throttled.gpu_hz, Some(306_000_000));
        assert_eq!(throttled.over_current_events, Some(3));

        lay_out(root.path(), &[(CLOCK, "1300000000\n")]);
        sensors.sample(2 * SECOND, false);
        sensors.sample(3 * SECOND, false);
        assert_eq!(sensors.sample(4 * SECOND, false), Some(normal));
    }
}

//! Clocks, temperature and over-current counters. A read can take milliseconds, so the frame thread
//! never makes one.

use std::path::{Path, PathBuf};

use super::{number, places, text};
use crate::base::time::{MILLISECOND, Nanos};
use crate::timing::Conditions;

const PERIOD: Nanos = 250 * MILLISECOND;
/// A sensor that is switched off reads as -256 °C.
pub(super) const COLDEST: i64 = -100_000;

pub(crate) struct Sensors {
    /// The GPU's folder in `devfreq`.
    gpu: Option<PathBuf>,
    cpu_limits: Vec<PathBuf>,
    temperatures: Vec<PathBuf>,
    over_current: Vec<PathBuf>,
    /// The last two regular readings, whose over-current counts are totals.
    history: [Conditions; 2],
    next_at: Nanos,
}

impl Sensors {
    pub(crate) fn find(root: &Path) -> Self {
        let files = |folders: Vec<PathBuf>, name: &str| {
            folders.iter().map(|folder| folder.join(name)).collect()
        };
        let mut sensors = Self {
            gpu: places::gpu(root),
            cpu_limits: files(places::cpu_policies(root), "scaling_max_freq"),
            temperatures: files(places::thermal_zones(root), "temp"),
            over_current: places::over_current_counters(root),
            history: Default::default(),
            next_at: 0,
        };
        sensors.history = [sensors.read(); 2];
        sensors
    }

    /// The names of what cannot be read.
    pub(crate) fn missing(&self) -> impl Iterator<Item = &'static str> {
        let Conditions { gpu_hz, cpu_limit_khz, millidegrees, over_current_events, .. } =
            self.history[1];
        [
            ("gpu_clock", gpu_hz.is_none()),
            ("cpu_clock", cpu_limit_khz.is_none()),
            ("temperature", millidegrees.is_none()),
            ("over_current", over_current_events.is_none()),
        ]
        .into_iter()
        .filter_map(|(name, is_missing)| is_missing.then_some(name))
    }

    fn read(&self) -> Conditions {
        let all =
            |paths: &[PathBuf]| paths.iter().filter_map(number).collect::<Vec<_>>().into_iter();
        let of_gpu = |name| number(self.gpu.as_ref()?.join(name));
        Conditions {
            gpu_hz: of_gpu("cur_freq").map(i64::unsigned_abs).filter(|&hz| hz > 0),
            // Not its present clock, which follows the load from one millisecond to the next.
            cpu_limit_khz: all(&self.cpu_limits).min().map(i64::unsigned_abs),
            millidegrees: all(&self.temperatures).filter(|&heat| heat > COLDEST).max(),
            over_current_events: all(&self.over_current)
                .reduce(i64::saturating_add)
                .map(i64::unsigned_abs),
            was_rail_gated: of_gpu("device/is_railgated").or_else(|| self.rail_gate_in_words())
                == Some(1),
        }
    }

    fn rail_gate_in_words(&self) -> Option<i64> {
        Some((text(self.gpu.as_ref()?.join("device/is_railgated"))? == "yes").into())
    }

    /// The worst of the last half second, if a reading is due or `is_urgent`.
    pub(crate) fn sample(&mut self, now: Nanos, is_urgent: bool) -> Option<Conditions> {
        let is_due = now >= self.next_at;
        let present = (is_due || is_urgent).then(|| self.read())?;
        let [older, old] = self.history;
        if is_due {
            self.history = [old, present];
            self.next_at = now + PERIOD;
        }
        let lower = |a: Option<u64>, b: Option<u64>| a.into_iter().chain(b).min();
        let events = present.over_current_events.zip(older.over_current_events);
        Some(Conditions {
            gpu_hz: lower(present.gpu_hz, old.gpu_hz),
            cpu_limit_khz: lower(present.cpu_limit_khz, old.cpu_limit_khz),
            over_current_events: events.map(|(now, before)| now.saturating_sub(before)),
            was_rail_gated: old.was_rail_gated,
            ..present
        })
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
        let calm = sensors.sample(SECOND, false).unwrap();
        assert_eq!(
            (calm.millidegrees, calm.over_current_events, calm.was_rail_gated),
            (Some(61_500), Some(0), true)
        );

        lay_out(root.path(), &[(CLOCK, "306000000\n"), (EVENTS, "43\n")]);
        assert_eq!(sensors.sample(SECOND + 1, false), None);
        let troubled = sensors.sample(SECOND + 1, true).unwrap();
        assert_eq!((troubled.gpu_hz, troubled.over_current_events), (Some(306_000_000), Some(3)));
        lay_out(root.path(), &[(CLOCK, "1300000000\n")]);
        assert_eq!(
            (2..5).map(|second| sensors.sample(second * SECOND, false)).last(),
            Some(Some(calm))
        );
    }
}

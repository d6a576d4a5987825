//! The clocks and temperatures of this moment, in words, for the live page.

use std::path::Path;

use super::{clocks, thermal};
use crate::timing::{Clock, Temperature};

const UNKNOWN: &str = "not readable here";

/// Returns the name and the value of each clock and each thermal zone.
pub(crate) fn readings(root: &Path) -> Vec<(String, String)> {
    let cpus: Vec<_> = clocks::cpus(root).iter().filter_map(describe_clock).collect();
    let mut readings = vec![
        ("CPU clock".into(), (!cpus.is_empty()).then(|| summarize_cpus(cpus))),
        ("GPU clock".into(), clocks::gpu(root).as_ref().and_then(describe_clock)),
        ("memory clock".into(), clocks::memory(root).as_ref().and_then(describe_clock)),
    ];
    let temperatures = thermal::temperatures(root);
    if temperatures.is_empty() {
        readings.push(("temperature".into(), None));
    }
    for temperature in temperatures {
        readings.push((temperature.zone.clone(), Some(describe_temperature(&temperature))));
    }
    readings.into_iter().map(|(name, value)| (name, value.unwrap_or(UNKNOWN.into()))).collect()
}

/// A Jetson has a clock for each cluster. A server has one for each core, of which a few will do.
fn summarize_cpus(mut clocks: Vec<String>) -> String {
    const CLOCKS_SHOWN: usize = 4;
    if clocks.len() > CLOCKS_SHOWN {
        let others = clocks.split_off(CLOCKS_SHOWN).len();
        clocks.push(format!("and {others} more"));
    }
    clocks.join(", ")
}

fn describe_clock(clock: &Clock) -> Option<String> {
    let megahertz = clock.hz? / 1_000_000;
    Some(match clock.max_hz {
        Some(max_hz) => format!("{megahertz} of {} MHz", max_hz / 1_000_000),
        None => format!("{megahertz} MHz"),
    })
}

fn describe_temperature(temperature: &Temperature) -> String {
    let celsius = temperature.celsius;
    match temperature.throttles_at_celsius {
        Some(limit) => format!("{celsius:.1} °C, throttles at {limit:.0} °C"),
        None => format!("{celsius:.1} °C"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::board::lay_out;

    #[test]
    fn each_clock_and_zone_has_its_value_or_says_that_it_has_none() {
        let root = tempfile::tempdir().unwrap();
        let files = [
            ("sys/class/devfreq/17000000.ga10b/cur_freq", "306000000"),
            ("sys/class/devfreq/17000000.ga10b/max_freq", "1300500000"),
            ("sys/class/thermal/thermal_zone0/type", "cpu-thermal"),
            ("sys/class/thermal/thermal_zone0/temp", "47531"),
        ];
        lay_out(root.path(), &files);
        let lines: Vec<_> =
            readings(root.path()).iter().map(|(name, value)| format!("{name}: {value}")).collect();
        let expected = [
            "CPU clock: not readable here",
            "GPU clock: 306 of 1300 MHz",
            "memory clock: not readable here",
            "cpu-thermal: 47.5 °C",
        ];
        assert_eq!(lines, expected);
    }
}

//! Finds the thermal zone that is nearest to throttling the clocks.

use std::path::Path;

use super::files::{list, read_i64, read_text};
use super::paths;
use crate::timing::Temperature;

/// A sensor that is switched off reads as -256 °C, so only readings above this are real.
pub(super) const MIN_VALID_MILLIDEGREES: i64 = -100_000;

struct Zone {
    name: String,
    /// `None` while the zone's part of the chip is powered off, or if its sensor fails.
    celsius: Option<f64>,
    throttles_at_celsius: Option<f64>,
}

impl Zone {
    fn read(folder: &Path) -> Option<Self> {
        let mut zone = Self {
            name: read_text(folder.join("type"))?,
            celsius: read_celsius(&folder.join("temp")),
            throttles_at_celsius: None,
        };
        // The passive trip of Nano's `PLL-therm` concerns the DRAM, and lowers no clock.
        if !zone.covers("pll") {
            zone.throttles_at_celsius = highest_passive_trip(folder);
        }
        Some(zone)
    }

    /// Returns whether the zone's name says that it measures this `part` of the chip.
    fn covers(&self, part: &str) -> bool {
        self.name.to_lowercase().contains(part)
    }
}

fn read_celsius(file: &Path) -> Option<f64> {
    let millidegrees =
        read_i64(file).filter(|&millidegrees| millidegrees > MIN_VALID_MILLIDEGREES)?;
    Some(millidegrees as f64 / 1e3)
}

/// Returns the temperature at which a zone throttles. A Jetson also has lower passive trip points,
/// which only raise an alert or a voltage.
fn highest_passive_trip(zone: &Path) -> Option<f64> {
    let trip_celsius = |type_file: &Path| {
        let name = type_file.file_name()?.to_str()?;
        read_celsius(&zone.join(name.replace("_type", "_temp")))
    };
    list(zone, |name| name.starts_with("trip_point_") && name.ends_with("_type"))
        .iter()
        .filter(|type_file| read_text(type_file).as_deref() == Some("passive"))
        .filter_map(|type_file| trip_celsius(type_file))
        .reduce(f64::max)
}

fn zones(root: &Path) -> Vec<Zone> {
    paths::thermal_zones(root).iter().filter_map(|folder| Zone::read(folder)).collect()
}

/// Returns the reading of every zone that has one.
#[cfg(feature = "run")]
pub(super) fn temperatures(root: &Path) -> Vec<Temperature> {
    readings(&zones(root))
}

/// Returns the one reading to report, by the first of these rules that applies:
///
/// 1. The zone with the least margin, if it is near its limit.
/// 2. `None`, if the temperature of the processors is unknown.
/// 3. The hottest zone that has no limit.
/// 4. The zone with the least margin.
pub(super) fn temperature(root: &Path) -> Option<Temperature> {
    let zones = zones(root);
    let readings = readings(&zones);
    let nearest = readings
        .iter()
        .filter_map(|reading| Some((reading, reading.margin_celsius()?)))
        .min_by(|(_, a), (_, b)| a.total_cmp(b))
        .map(|(reading, _)| reading);
    if nearest.is_some_and(|reading| reading.is_near_limit() == Some(true)) {
        return nearest.cloned();
    }
    if is_processor_unread(&zones) {
        return None;
    }
    let hottest_without_limit = readings
        .iter()
        .filter(|reading| reading.throttles_at_celsius.is_none())
        .max_by(|a, b| a.celsius.total_cmp(&b.celsius));
    hottest_without_limit.or(nearest).cloned()
}

/// Returns the reading of each zone that has one. A zone with no limit gets the lower of the CPU's
/// and the GPU's limits. Other zones' limits are for other parts, and can be far lower.
fn readings(zones: &[Zone]) -> Vec<Temperature> {
    let processor_limit = zones
        .iter()
        .filter(|zone| zone.covers("cpu") || zone.covers("gpu"))
        .filter_map(|zone| zone.throttles_at_celsius)
        .reduce(f64::min);
    let reading = |zone: &Zone| {
        Some(Temperature {
            zone: zone.name.clone(),
            celsius: zone.celsius?,
            throttles_at_celsius: zone.throttles_at_celsius.or(processor_limit),
        })
    };
    zones.iter().filter_map(reading).collect()
}

/// Returns whether the processors' temperature is unknown. The GPU's zone cannot be read while the
/// GPU is off. The CPU's zone is on the same chip, and then stands for both.
fn is_processor_unread(zones: &[Zone]) -> bool {
    let is_unread = |part| zones.iter().any(|zone| zone.covers(part) && zone.celsius.is_none());
    let has_cpu_zone = zones.iter().any(|zone| zone.covers("cpu"));
    is_unread("cpu") || (is_unread("gpu") && !has_cpu_zone)
}

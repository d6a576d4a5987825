//! Which thermal zone is nearest to slowing the clocks.

use std::path::Path;

use super::sensors::COLDEST;
use super::{entries, number, places, text};
use crate::timing::Temperature;

struct Zone {
    name: String,
    /// `None` while the zone's part of the chip is powered off, or if its sensor fails.
    celsius: Option<f64>,
    throttles_at_celsius: Option<f64>,
}

impl Zone {
    fn read(folder: &Path) -> Option<Self> {
        let mut zone = Self {
            name: text(folder.join("type"))?,
            celsius: celsius(&folder.join("temp")),
            throttles_at_celsius: None,
        };
        // The passive trip of Nano's `PLL-therm` concerns the DRAM, and lowers no clock.
        if !zone.is_of("pll") {
            zone.throttles_at_celsius = highest_passive_trip(folder);
        }
        Some(zone)
    }

    fn is_of(&self, part: &str) -> bool {
        self.name.to_lowercase().contains(part)
    }
}

fn celsius(file: &Path) -> Option<f64> {
    let millidegrees = number(file).filter(|&millidegrees| millidegrees > COLDEST)?;
    Some(millidegrees as f64 / 1e3)
}

/// The highest, as a Jetson has lower ones that only raise an alert or a voltage.
fn highest_passive_trip(zone: &Path) -> Option<f64> {
    let trip_celsius = |kind: &Path| {
        let name = kind.file_name()?.to_str()?;
        celsius(&zone.join(name.replace("_type", "_temp")))
    };
    entries(zone, |name| name.starts_with("trip_point_") && name.ends_with("_type"))
        .iter()
        .filter(|kind| text(kind).as_deref() == Some("passive"))
        .filter_map(|kind| trip_celsius(kind))
        .reduce(f64::max)
}

/// A reading that is near its limit, whatever the other zones say. Failing that, the hottest that
/// has no limit, or else the one with the least margin. `None` if the processors' heat is unknown.
pub(super) fn temperature(root: &Path) -> Option<Temperature> {
    let zones: Vec<_> =
        places::thermal_zones(root).iter().filter_map(|folder| Zone::read(folder)).collect();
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

/// A zone with no limit gets the lower of the CPU's and the GPU's. Other zones' limits are for
/// other parts, and can be far lower.
fn readings(zones: &[Zone]) -> Vec<Temperature> {
    let processor_limit = zones
        .iter()
        .filter(|zone| zone.is_of("cpu") || zone.is_of("gpu"))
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

/// The GPU's zone cannot be read while the GPU is off. The CPU's is on the same chip, and then
/// stands for both.
fn is_processor_unread(zones: &[Zone]) -> bool {
    let is_unread = |part| zones.iter().any(|zone| zone.is_of(part) && zone.celsius.is_none());
    let has_cpu_zone = zones.iter().any(|zone| zone.is_of("cpu"));
    is_unread("cpu") || (is_unread("gpu") && !has_cpu_zone)
}

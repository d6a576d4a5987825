//! The binary forms of a baseline and of the board's conditions.

use serde::{Deserialize, Serialize};

use super::bounds::bounded;
use super::key::WireKey;
use crate::base::span::SpanKey;
use crate::timing::{Baseline, Calibration, Conditions, Measure};

#[derive(Serialize, Deserialize)]
pub(super) struct WireBaseline {
    frames: u64,
    calibration: Option<WireCalibration>,
    usual: Vec<WireUsualValue>,
}

#[derive(Serialize, Deserialize)]
struct WireCalibration {
    host: u64,
    gpu: u64,
    rate: f64,
}

#[derive(Serialize, Deserialize)]
struct WireUsualValue {
    /// An index into [`measures`].
    measure: u32,
    key: WireKey,
    value: u64,
}

/// Returns every measure for this key. A measure's number in the file is its index here, so add a
/// new one at the end.
fn measures(key: SpanKey) -> [Measure; 14] {
    let stage = key.stage.unwrap_or(0);
    [
        Measure::Latency,
        Measure::Span(key),
        Measure::Queued(stage),
        Measure::Ran(stage),
        Measure::Away,
        Measure::RunQueue,
        Measure::Sleeps,
        Measure::HelperRunQueue,
        Measure::GpuHz,
        Measure::CpuLimitKhz,
        Measure::SpanOnCpu(key),
        Measure::SpanRunQueue(key),
        Measure::SpanOffCpu(key),
        Measure::SpanFaults(key),
    ]
}

fn key_of(measure: Measure) -> SpanKey {
    match measure {
        Measure::Span(key)
        | Measure::SpanOnCpu(key)
        | Measure::SpanRunQueue(key)
        | Measure::SpanOffCpu(key)
        | Measure::SpanFaults(key) => key,
        Measure::Queued(stage) | Measure::Ran(stage) => {
            SpanKey { stage: Some(stage), ..SpanKey::default() }
        }
        _ => SpanKey::default(),
    }
}

impl From<&Baseline> for WireBaseline {
    fn from(baseline: &Baseline) -> Self {
        let mut usual = Vec::new();
        for (&measure, &value) in &baseline.usual {
            let key = key_of(measure);
            let index = measures(key).iter().position(|&other| other == measure);
            debug_assert!(index.is_some(), "add {measure:?} to `measures`, or a replay lacks it");
            if let Some(index) = index {
                usual.push(WireUsualValue { measure: index as u32, key: key.into(), value });
            }
        }
        let calibration = baseline
            .calibration
            .map(|Calibration { host, gpu, rate }| WireCalibration { host, gpu, rate });
        Self { frames: baseline.frames, calibration, usual }
    }
}

impl WireBaseline {
    /// Returns `None` if a number is out of range. A measure of a later release is ignored.
    pub(super) fn decode(self) -> Option<Baseline> {
        let calibration = self.calibration.map(|WireCalibration { host, gpu, rate }| Calibration {
            host,
            gpu,
            rate,
        });
        let mut baseline = Baseline { frames: self.frames, calibration, ..Baseline::default() };
        for usual in self.usual {
            let value = bounded(usual.value)?;
            let key = usual.key.decode()?;
            if let Some(&measure) = measures(key).get(usual.measure as usize) {
                baseline.usual.insert(measure, value);
            }
        }
        Some(baseline)
    }
}

/// Older recordings end after the last of these fields, so a new field cannot join them. Decode it
/// from the remaining bytes, as `decode_record` does.
#[derive(Serialize, Deserialize)]
pub(super) struct WireConditions {
    gpu_hz: Option<u64>,
    cpu_limit_khz: Option<u64>,
    millidegrees: Option<i64>,
    over_current_events: Option<u64>,
    was_rail_gated: bool,
}

impl From<&Conditions> for WireConditions {
    fn from(conditions: &Conditions) -> Self {
        Self {
            gpu_hz: conditions.gpu_hz,
            cpu_limit_khz: conditions.cpu_limit_khz,
            millidegrees: conditions.millidegrees,
            over_current_events: conditions.over_current_events,
            was_rail_gated: conditions.was_rail_gated,
        }
    }
}

impl WireConditions {
    pub(super) fn decode(self) -> Conditions {
        Conditions {
            gpu_hz: self.gpu_hz,
            cpu_limit_khz: self.cpu_limit_khz,
            millidegrees: self.millidegrees,
            over_current_events: self.over_current_events,
            was_rail_gated: self.was_rail_gated,
        }
    }
}

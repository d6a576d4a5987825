//! The rules for work that ran long because the board had lowered a clock.

use super::case::{Case, Delay};
use crate::base::time::Nanos;
use crate::diagnose::Evidence;
use crate::timing::Measure;

/// Returns evidence of throttling for GPU work that ran for `took`.
pub(super) fn gpu(case: &Case, delay: Delay, took: Nanos) -> Option<Evidence> {
    if let Some(hz) = case.context.conditions.gpu_hz
        && let Some(usual_hz) = case.baseline().of(Measure::GpuHz)
        && delay.is_explained_by(time_lost(took, hz, usual_hz))
    {
        return Some(Evidence::GpuClock {
            mhz: hz / 1_000_000,
            usual_mhz: usual_hz / 1_000_000,
            celsius: celsius(case),
        });
    }
    over_current(case)
}

/// Returns evidence of throttling for CPU work that ran for `took`.
pub(super) fn cpu(case: &Case, delay: Delay, took: Nanos) -> Option<Evidence> {
    if let Some(khz) = case.context.conditions.cpu_limit_khz
        && let Some(usual_khz) = case.baseline().of(Measure::CpuLimitKhz)
        && delay.is_explained_by(time_lost(took, khz, usual_khz))
    {
        return Some(Evidence::CpuClock {
            mhz: khz / 1000,
            usual_mhz: usual_khz / 1000,
            celsius: celsius(case),
        });
    }
    over_current(case)
}

/// Returns how much of `took` would have been saved with the clock at its usual rate.
fn time_lost(took: Nanos, rate: u64, usual_rate: u64) -> Nanos {
    (took as f64 * (1.0 - rate as f64 / usual_rate as f64)) as Nanos
}

/// On an over-current event the hardware cuts the clocks by itself, too briefly for `/sys` to show
/// a lower rate. So the event alone counts as evidence.
fn over_current(case: &Case) -> Option<Evidence> {
    let events = case.context.conditions.over_current_events?;
    (events > 0).then_some(Evidence::OverCurrent { events })
}

fn celsius(case: &Case) -> Option<f64> {
    case.context.conditions.millidegrees.map(|millidegrees| millidegrees as f64 / 1e3)
}

//! The limits on a rate of frames, for a source and for a monitored loop.

use std::ops::RangeInclusive;

use crate::base::error::{Error, Result};

const FPS_RANGE: RangeInclusive<f64> = 0.001..=100_000.0;

pub(crate) fn check_fps(fps: f64) -> Result<()> {
    if FPS_RANGE.contains(&fps) {
        return Ok(());
    }
    Err(Error::settings(format!(
        "a rate of {fps} frames a second is outside the limits: give --fps {} to {}",
        FPS_RANGE.start(),
        FPS_RANGE.end()
    )))
}

//! Automatic white balance. It takes the world to be grey on average.

use crate::image::Gains;

/// The share of the error that one frame mends, so that noise and passing things move it little.
const PACE: f64 = 0.5;
/// Darker than this, the colours are mostly the black level's error.
const DARKEST: f64 = 0.004;
/// A scene of one strong colour is not to be made grey.
const WIDEST_RATIO: f64 = 4.0;

/// `light` is each channel's mean in a frame that had the gains `used`.
pub(super) fn rebalanced(used: Gains, light: [f64; 3]) -> Option<Gains> {
    let used = used.to_rgb().map(f64::from);
    let against_green = |channel: usize| {
        let correction = (light[1] / light[channel].max(DARKEST / WIDEST_RATIO)).powf(PACE);
        (used[channel] / used[1] * correction).clamp(1.0 / WIDEST_RATIO, WIDEST_RATIO)
    };
    let gains = [against_green(0), 1.0, against_green(2)];
    // With no gain below one, what the sensor clips stays white.
    let least = gains.into_iter().fold(1.0, f64::min);
    (light[1] > DARKEST).then(|| Gains::nearest(gains.map(|gain| (gain / least) as f32)))
}

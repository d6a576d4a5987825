//! Automatic white balance by the grey-world method, which assumes that a scene is grey on average.

use crate::image::Gains;

/// The share of the error that one frame corrects. Noise and passing objects then move it little.
const CORRECTION_RATE: f64 = 0.5;
/// In less light than this, the colours are mostly the error of the black level.
const MIN_LIGHT: f64 = 0.004;
/// The largest ratio of a gain to green's. It keeps a scene of one strong colour from turning grey.
const MAX_GAIN_RATIO: f64 = 4.0;

/// Returns the gains for the next frame, or `None` if the frame was too dark to judge. `light` is
/// the mean of red, green and blue in a frame that had the gains `used`.
pub(super) fn next_gains(used: Gains, light: [f64; 3]) -> Option<Gains> {
    const RED: usize = 0;
    const GREEN: usize = 1;
    const BLUE: usize = 2;
    let used = used.to_rgb().map(f64::from);
    let relative_to_green = |channel: usize| {
        let error = light[GREEN] / light[channel].max(MIN_LIGHT / MAX_GAIN_RATIO);
        let gain = used[channel] / used[GREEN] * error.powf(CORRECTION_RATE);
        gain.clamp(1.0 / MAX_GAIN_RATIO, MAX_GAIN_RATIO)
    };
    let gains = [relative_to_green(RED), 1.0, relative_to_green(BLUE)];
    // The smallest gain is scaled to one, so that what the sensor clips stays white.
    let smallest = gains.into_iter().fold(1.0, f64::min);
    let gains = gains.map(|gain| (gain / smallest) as f32);
    (light[GREEN] > MIN_LIGHT).then(|| Gains::nearest(gains))
}

//! Converts RGB to any pixel format, for the synthetic scene and for tests.

use super::{FrameFormat, Packing};

/// Draws a frame by asking `colour_at(x, y)` for each pixel. Padding is zero. Of the pixels that
/// share a chroma sample, the last one sets it.
pub(crate) fn encode(format: &FrameFormat, colour_at: impl Fn(u32, u32) -> [u8; 3]) -> Vec<u8> {
    let mut frame = vec![0; format.frame_bytes()];
    let packing = format.pixels.packing();
    let components = packing.components();
    for y in 0..format.height {
        for x in 0..format.width {
            let rgb = colour_at(x, y);
            if format.pixels.is_raw() {
                encode_raw_pixel(format, &mut frame, x, y, rgb);
                continue;
            }
            let is_rgb = matches!(packing, Packing::PackedRgb { .. });
            let samples = if is_rgb { rgb } else { to_yuv(format, rgb) };
            for (component, sample) in components.iter().zip(samples) {
                let row = format.planes()[component.plane].row((y >> component.shift_y) as usize);
                frame[row][component.byte_of(x) as usize] = sample;
            }
        }
    }
    frame
}

fn encode_raw_pixel(format: &FrameFormat, frame: &mut [u8], x: u32, y: u32, rgb: [u8; 3]) {
    let level = match format.pixels.packing().channel_at(x, y) {
        Some(channel) => rgb[channel],
        None => to_yuv(format, rgb)[0],
    };
    let bits = format.pixels.bits();
    // Repeating the level's byte stretches it to the sample's whole range.
    let word = (u16::from(level) * 0x0101) >> (16 - bits);
    let word_bytes = bits.div_ceil(8) as usize;
    let row = &mut frame[format.planes()[0].row(y as usize)];
    row[word_bytes * x as usize..][..word_bytes].copy_from_slice(&word.to_le_bytes()[..word_bytes]);
}

fn to_yuv(format: &FrameFormat, rgb: [u8; 3]) -> [u8; 3] {
    let [red, green, blue] = rgb.map(f64::from);
    let [red_weight, green_weight, blue_weight] = format.matrix.weights();
    let luma_span = format.range.luma_span();
    let chroma_span = format.range.chroma_span();
    let luma = red_weight * red + green_weight * green + blue_weight * blue;
    let chroma =
        |value: f64, weight: f64| 128.0 + chroma_span * (value - luma) / (2.0 - 2.0 * weight);
    let black = f64::from(format.range.black_and_white().0);
    [black + luma_span * luma, chroma(blue, blue_weight), chroma(red, red_weight)]
        .map(|sample| (sample + 0.5) as u8)
}

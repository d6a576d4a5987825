//! Converts RGB to any pixel format, for the synthetic scene and for tests.

use super::{FrameFormat, Packing};

/// Draws a frame by asking `colour_at(x, y)` for each pixel. Padding is zero.
pub(crate) fn encode(format: &FrameFormat, colour_at: impl Fn(u32, u32) -> [u8; 3]) -> Vec<u8> {
    let mut frame = vec![0; format.frame_bytes()];
    for y in 0..format.height {
        for x in 0..format.width {
            encode_pixel(format, &mut frame, x, y, colour_at(x, y));
        }
    }
    frame
}

/// Writes one pixel. Of the pixels that share a chroma sample, the last one written sets it.
fn encode_pixel(format: &FrameFormat, frame: &mut [u8], x: u32, y: u32, rgb: [u8; 3]) {
    let mut put = |plane: usize, row: u32, byte: u32, value: u8| {
        frame[format.planes()[plane].row(row as usize).start + byte as usize] = value;
    };
    let [luma, u, v] = to_yuv(format, rgb);
    let packing = format.pixels.packing();
    match packing {
        Packing::Packed24 { red_first } => {
            for byte in 0..3 {
                let channel = if red_first { byte } else { 2 - byte };
                put(0, y, 3 * x + byte, rgb[channel as usize]);
            }
        }
        Packing::Packed422 { luma_first } => {
            let u_byte = x / 2 * 4 + u32::from(luma_first);
            put(0, y, 2 * x + u32::from(!luma_first), luma);
            put(0, y, u_byte, u);
            put(0, y, u_byte + 2, v);
        }
        Packing::Grey => put(0, y, x, luma),
        Packing::DeepGrey | Packing::Bayer { .. } => {
            let bits = format.pixels.bits();
            let level = packing.channel_at(x, y).map_or(luma, |channel| rgb[channel]);
            // Repeating the level's byte stretches it to the sample's whole range.
            let word = (u16::from(level) * 0x0101) >> (16 - bits);
            let word_bytes = bits.div_ceil(8);
            for byte in 0..word_bytes {
                put(0, y, word_bytes * x + byte, word.to_le_bytes()[byte as usize]);
            }
        }
        Packing::SemiPlanar420 => {
            put(0, y, x, luma);
            put(1, y / 2, x / 2 * 2, u);
            put(1, y / 2, x / 2 * 2 + 1, v);
        }
        Packing::Planar { shift_x, shift_y } => {
            put(0, y, x, luma);
            put(1, y >> shift_y, x >> shift_x, u);
            put(2, y >> shift_y, x >> shift_x, v);
        }
    }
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

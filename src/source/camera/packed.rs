//! Unpacks MIPI CSI-2's RAW10, RAW12 and RAW14 into a 16-bit word for each sample.
//!
//! Samples are packed in groups of two or four. A group begins with the high 8 bits of each sample.
//! The low bits follow, as one little-endian number in which the first sample's are the lowest.

use crate::base::error::{Error, Result};
use crate::image::{FrameFormat, Plane};

/// Returns the layout of the packed rows of a frame of this `format`, at the driver's `stride`.
pub(super) fn plane(format: &FrameFormat, stride: Option<u32>) -> Result<Plane> {
    let bits = format.pixels.bits() as usize;
    let group_samples = if bits == 12 { 2 } else { 4 };
    let group_bytes = group_samples * bits / 8;
    let row_bytes = (format.width as usize).div_ceil(group_samples) * group_bytes;
    let stride = stride.map_or(row_bytes, |stride| stride as usize);
    if stride < row_bytes {
        return Err(Error::input(format!(
            "its rows of {stride} bytes are too short for packed {format}; try another --size"
        )));
    }
    Ok(Plane { offset: 0, stride, row_bytes, rows: format.height as usize })
}

/// Unpacks a frame that is laid out as `plane` into `words`, which is a frame of this `format`.
pub(super) fn unpack(packed: &[u8], plane: &Plane, format: &FrameFormat, words: &mut [u8]) {
    let unpack_row = match format.pixels.bits() {
        10 => unpack_row::<4, 5>,
        12 => unpack_row::<2, 3>,
        _ => unpack_row::<4, 7>,
    };
    for row in 0..plane.rows {
        unpack_row(&packed[plane.row(row)], &mut words[format.planes()[0].row(row)]);
    }
}

/// Unpacks a row whose groups hold so many `SAMPLES` in so many `BYTES`.
fn unpack_row<const SAMPLES: usize, const BYTES: usize>(packed: &[u8], words: &mut [u8]) {
    let low_bits = 8 * (BYTES - SAMPLES) / SAMPLES;
    let (groups, _) = packed.as_chunks::<BYTES>();
    let (words, _) = words.as_chunks_mut::<2>();
    for (group, words) in groups.iter().zip(words.chunks_mut(SAMPLES)) {
        let (highs, lows) = group.split_at(SAMPLES);
        let mut lows = lows.iter().rev().fold(0, |lows, &byte| lows << 8 | u32::from(byte));
        for (&high, word) in highs.iter().zip(words) {
            let low = (lows % (1 << low_bits)) as u16;
            *word = (u16::from(high) << low_bits | low).to_le_bytes();
            lows >>= low_bits;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::image::PixelFormat;

    /// The bytes are laid out by hand from V4L2's description of each format.
    #[test]
    fn each_depth_is_unpacked_as_v4l2_defines_it() {
        for (pixels, group, samples) in [
            (PixelFormat::Rggb10, &[0xff, 0, 0x80, 1, 0b00_01_10_11][..], &[1023, 2, 513, 4][..]),
            (PixelFormat::Y12, &[0xab, 0x12, 0x3c], &[0xabc, 0x123]),
            (
                PixelFormat::Bggr14,
                &[0xff, 0, 0x80, 1, 0b0111_1111, 0b0011_1000, 0b1010_1010],
                &[16383, 0b10_0001, 8192 + 0b10_0011, 64 + 0b10_1010],
            ),
        ] {
            // 18 pixels end inside a group of four.
            let format = FrameFormat::new(pixels, (18, 16), None).unwrap();
            let plane = plane(&format, Some(64)).unwrap();
            let row = group.iter().copied().cycle().take(64);
            let packed: Vec<_> = std::iter::repeat_n(row, 16).flatten().collect();
            let mut words = vec![0_u16; 18 * 16];
            unpack(&packed, &plane, &format, bytemuck::cast_slice_mut(&mut words));
            for row in words.chunks(18) {
                assert!(row.iter().eq(samples.iter().cycle().take(18)), "{pixels}: {row:?}");
            }
        }
    }

    #[test]
    fn rows_that_are_too_short_are_refused() {
        let format = FrameFormat::new(PixelFormat::Rggb10, (18, 16), None).unwrap();
        assert!(plane(&format, Some(24)).is_err());
        assert!(plane(&format, Some(25)).is_ok());
    }
}

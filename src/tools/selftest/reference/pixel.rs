//! The definition of `unpack`: the exact colour of one pixel of a frame.

use crate::image::{Flip, FrameFormat, Gamma, Lens, Matrix, PixelFormat, Range};
use crate::tools::selftest::cases;

const GREEN: usize = 1;

/// A pixel in levels from 0 to 255, not rounded.
pub(super) struct Pixel {
    pub(super) luma: f64,
    pub(super) rgb: [f64; 3],
}

impl Pixel {
    fn from_rgb(rgb: [f64; 3]) -> Self {
        Self { luma: 0.299 * rgb[0] + 0.587 * rgb[1] + 0.114 * rgb[2], rgb }
    }

    /// Luma is passed through as it is, even in limited range.
    fn from_yuv(format: &FrameFormat, [luma, u, v]: [f64; 3]) -> Self {
        let (level, chroma_gain) = match format.range {
            Range::Limited => ((luma - 16.0).max(0.0) * 255.0 / 219.0, 255.0 / 224.0),
            Range::Full => (luma, 1.0),
        };
        let [red_v, green_u, green_v, blue_u] = match format.matrix {
            Matrix::Bt601 => [1.402, 0.344_136, 0.714_136, 1.772],
            Matrix::Bt709 => [1.5748, 0.187_324, 0.468_124, 1.8556],
        };
        let u = (u - 128.0) * chroma_gain;
        let v = (v - 128.0) * chroma_gain;
        let offsets = [red_v * v, -green_u * u - green_v * v, blue_u * u];
        Self { luma, rgb: offsets.map(|offset| (level + offset).clamp(0.0, 255.0)) }
    }
}

/// A frame as the source delivered it.
pub(super) struct InputFrame<'a> {
    pub(super) format: &'a FrameFormat,
    pub(super) bytes: &'a [u8],
    /// The job's number in its harness, which selects the raw levels.
    pub(super) job: usize,
}

impl InputFrame<'_> {
    /// Returns a pixel of the picture, by undoing the flip, the rotation and the crop in turn.
    pub(super) fn picture_pixel(&self, x: usize, y: usize) -> Pixel {
        let view = self.format.view;
        let (picture_width, picture_height) = view.picture_size();
        let (x, y) = match view.flip {
            Flip::None => (x, y),
            Flip::Horizontal => (picture_width as usize - 1 - x, y),
            Flip::Vertical => (x, picture_height as usize - 1 - y),
        };
        let last_x = view.width as usize - 1;
        let last_y = view.height as usize - 1;
        let (x, y) = match view.rotation {
            90 => (y, last_y - x),
            180 => (last_x - x, last_y - y),
            270 => (last_x - y, x),
            _ => (x, y),
        };
        let x = view.left as usize + x;
        let y = view.top as usize + y;
        match &self.format.lens {
            Some(lens) => self.undistorted_pixel(lens, x, y),
            None => self.pixel(x, y),
        }
    }

    /// Blends the four pixels around the point at which the sensor sees a pixel of the corrected
    /// frame. The point is rounded to 1/32 of a pixel, and all around the sensor is black.
    fn undistorted_pixel(&self, lens: &Lens, x: usize, y: usize) -> Pixel {
        let black = f64::from(self.format.range.black_and_white().0);
        let mut blended = Pixel { luma: black, rgb: [0.0; 3] };
        let Some(point) = lens.to_sensor(x as f64 + 0.5, y as f64 + 0.5) else { return blended };
        let neighbours = |point: f64, side: u32| {
            let centre = ((point - 0.5) * 32.0).round_ties_even() / 32.0;
            let both = [centre.floor(), centre.floor() + 1.0].into_iter();
            let inside = both.filter(move |index| (0.0..side.into()).contains(index));
            inside.map(move |index| (index as usize, 1.0 - (index - centre).abs()))
        };
        for (row, row_weight) in neighbours(point.1, self.format.height) {
            for (column, column_weight) in neighbours(point.0, self.format.width) {
                let weight = row_weight * column_weight;
                let pixel = self.pixel(column, row);
                blended.luma += weight * (pixel.luma - black);
                for (sum, level) in blended.rgb.iter_mut().zip(pixel.rgb) {
                    *sum += weight * level;
                }
            }
        }
        blended
    }

    /// Returns the pixel at a position on the sensor.
    fn pixel(&self, x: usize, y: usize) -> Pixel {
        let at = |plane: usize, row: usize, byte: usize| f64::from(self.row(plane, row)[byte]);
        let packed = |bytes: [usize; 3]| bytes.map(|byte| at(0, y, byte));
        // The arguments are how many columns and rows share one sample of chroma.
        let planar = |columns: usize, rows: usize| {
            [at(0, y, x), at(1, y / rows, x / columns), at(2, y / rows, x / columns)]
        };
        let pair = x / 2;
        let yuv = match self.format.pixels {
            PixelFormat::Rgb24 => return Pixel::from_rgb(packed([3 * x, 3 * x + 1, 3 * x + 2])),
            PixelFormat::Bgr24 => return Pixel::from_rgb(packed([3 * x + 2, 3 * x + 1, 3 * x])),
            PixelFormat::Rgba => return Pixel::from_rgb(packed([4 * x, 4 * x + 1, 4 * x + 2])),
            PixelFormat::Bgrx => return Pixel::from_rgb(packed([4 * x + 2, 4 * x + 1, 4 * x])),
            PixelFormat::Yvyu => packed([2 * x, 4 * pair + 3, 4 * pair + 1]),
            PixelFormat::Yuyv => packed([2 * x, 4 * pair + 1, 4 * pair + 3]),
            PixelFormat::Uyvy => packed([2 * x + 1, 4 * pair, 4 * pair + 2]),
            PixelFormat::Nv12 => [at(0, y, x), at(1, y / 2, 2 * pair), at(1, y / 2, 2 * pair + 1)],
            PixelFormat::Nv21 => [at(0, y, x), at(1, y / 2, 2 * pair + 1), at(1, y / 2, 2 * pair)],
            PixelFormat::Nv16 => [at(0, y, x), at(1, y, 2 * pair), at(1, y, 2 * pair + 1)],
            PixelFormat::Nv24 => [at(0, y, x), at(1, y, 2 * x), at(1, y, 2 * x + 1)],
            PixelFormat::Yuv420 => planar(2, 2),
            PixelFormat::Yuv411 => planar(4, 1),
            PixelFormat::Yuv422 => planar(2, 1),
            PixelFormat::Yuv444 => planar(1, 1),
            PixelFormat::Grey => [at(0, y, x), 128.0, 128.0],
            raw if raw.is_raw() => {
                return Pixel::from_rgb([0, 1, 2].map(|channel| self.raw_level(x, y, channel)));
            }
            other => unreachable!("the self-test has no definition of {other}"),
        };
        Pixel::from_yuv(self.format, yuv)
    }

    fn row(&self, plane: usize, row: usize) -> &[u8] {
        &self.bytes[self.format.planes()[plane].row(row)]
    }

    /// Returns one channel of a raw pixel, with gamma applied.
    fn raw_level(&self, x: usize, y: usize, channel: usize) -> f64 {
        let needs_demosaic = self.format.pixels.is_bayer() && self.channel_at(x, y) != channel;
        let light = if needs_demosaic {
            self.mean_light_around(x, y, channel)
        } else {
            self.light_at(x, y)
        };
        let encoded = match self.format.gamma {
            Gamma::Linear => light,
            Gamma::Srgb if light <= 0.003_130_8 => 12.92 * light,
            Gamma::Srgb => 1.055 * light.powf(1.0 / 2.4) - 0.055,
        };
        255.0 * encoded
    }

    /// Returns the mean of the adjacent samples of `channel`. The frame is mirrored at its edges.
    fn mean_light_around(&self, x: usize, y: usize, channel: usize) -> f64 {
        let mirrored =
            |at: isize, length: u32| at.abs().min(2 * (length as isize - 1) - at) as usize;
        let mut sum = 0.0;
        let mut count = 0.0;
        for down in -1..=1 {
            for across in -1..=1 {
                let x = mirrored(x as isize + across, self.format.width);
                let y = mirrored(y as isize + down, self.format.height);
                if self.channel_at(x, y) == channel {
                    sum += self.light_at(x, y);
                    count += 1.0;
                }
            }
        }
        sum / count
    }

    /// Returns the channel that a raw sample measures. A Bayer format's name spells its pattern, and
    /// a grey one, whose name starts with `y`, counts as green.
    fn channel_at(&self, x: usize, y: usize) -> usize {
        let name = self.format.pixels.name().as_bytes();
        if name.starts_with(b"y") {
            return GREEN;
        }
        let letter = name[y % 2 * 2 + x % 2];
        b"rgb".iter().position(|&channel| channel == letter).unwrap_or(GREEN)
    }

    /// Returns a raw sample as linear light from 0 to 1, after the levels and the white balance.
    fn light_at(&self, x: usize, y: usize) -> f64 {
        let (scale, gains) = cases::levels(self.format, self.job);
        let sample_bytes = self.format.pixels.bits().div_ceil(8) as usize;
        let little_endian = &self.row(0, y)[sample_bytes * x..][..sample_bytes];
        let word = little_endian.iter().rev().fold(0, |word, &byte| word << 8 | u32::from(byte));
        let above_black = (word >> scale.shift).min(scale.white).saturating_sub(scale.black);
        let gain = f64::from(gains.to_rgb()[self.channel_at(x, y)]);
        (gain * f64::from(above_black) / f64::from(scale.white - scale.black)).min(1.0)
    }
}

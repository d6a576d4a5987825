//! The definitions of the branches, in terms of the unpacked picture.

use bytemuck::Zeroable;
use half::f16;

use super::pixel::InputFrame;
use crate::image::{CELL, TensorType};
use crate::plan::{Layout, PLACE_BITS, Totals};
use crate::tools::selftest::harness::Output;

// The tolerances are in levels of 255.

/// Half a level of rounding, and a little for the fixed-point weights.
const COLOUR_TOLERANCE: f64 = 0.55;
/// Light is rounded twice, to a sixteenth of a level, which sRGB steepens 13 times near black.
const RAW_TOLERANCE: f64 = 1.35;
/// The same as for colour, plus the rounding to `f16`.
const TENSOR_TOLERANCE: f64 = 0.75;

/// The level of the tensor's padding.
const PADDING_LEVEL: f64 = 114.0;

/// The picture that a job unpacked.
pub(super) struct Picture<'a> {
    pub(super) layout: &'a Layout,
    pub(super) output: &'a Output,
}

/// One of the two pixels of a row or column that bilinear interpolation mixes.
struct Tap {
    index: usize,
    weight: f64,
}

/// Returns the taps for the pixel `index`, when a row or column is resized `from` one length `to`
/// another.
fn taps(index: u32, from: usize, to: u32) -> [Tap; 2] {
    let centre = ((f64::from(index) + 0.5) * from as f64 / f64::from(to) - 0.5).max(0.0);
    let first = centre as usize;
    [
        Tap { index: first.min(from - 1), weight: 1.0 - centre.fract() },
        Tap { index: (first + 1).min(from - 1), weight: centre.fract() },
    ]
}

impl Picture<'_> {
    fn width(&self) -> usize {
        self.layout.geometry.width as usize
    }

    fn height(&self) -> usize {
        self.layout.geometry.height as usize
    }

    /// Returns every pixel's `(x, y)`, in raster order.
    fn points(&self) -> impl Iterator<Item = (usize, usize)> {
        (0..self.height()).flat_map(move |y| (0..self.width()).map(move |x| (x, y)))
    }

    fn luma(&self, x: usize, y: usize) -> i32 {
        self.output.luma[y * self.layout.geometry.pitch as usize + x].into()
    }

    fn level(&self, x: usize, y: usize, channel: usize) -> u8 {
        self.output.rgb[4 * (y * self.layout.geometry.pitch as usize + x) + channel]
    }

    /// Returns the index of the cell that contains a pixel.
    fn cell(&self, x: usize, y: usize) -> usize {
        let side = CELL as usize;
        y / side * self.width().div_ceil(side) + x / side
    }

    /// Returns whether every pixel is within the tolerance of its definition.
    pub(super) fn is_unpacked_from(&self, frame: &[u8], job: usize) -> bool {
        let format = &self.layout.frame;
        let input = InputFrame { format, bytes: frame, job };
        let tolerance = if format.pixels.is_raw() { RAW_TOLERANCE } else { COLOUR_TOLERANCE };
        let is_near = |actual: f64, exact: f64| (actual - exact).abs() <= tolerance;
        self.points().all(|(x, y)| {
            let (sensor_x, sensor_y) = format.view.to_sensor(x as f32 + 0.5, y as f32 + 0.5);
            let exact = input.pixel(sensor_x as usize, sensor_y as usize);
            is_near(self.luma(x, y).into(), exact.luma)
                && (0..3)
                    .all(|channel| is_near(self.level(x, y, channel).into(), exact.rgb[channel]))
        })
    }

    /// Returns the level at a point of the resized picture, which is the inside of the letterbox.
    fn resized(&self, x: u32, y: u32, channel: usize) -> f64 {
        let (inner_width, inner_height) = self.layout.letterbox.inner;
        let mut level = 0.0;
        for row in taps(y, self.height(), inner_height) {
            for column in taps(x, self.width(), inner_width) {
                let sample = f64::from(self.level(column.index, row.index, channel));
                level += row.weight * column.weight * sample;
            }
        }
        level
    }

    /// Returns whether `tensor` is this picture, resized, letterboxed and normalised.
    pub(super) fn is_resized_into(&self, tensor: &[u8]) -> bool {
        let spec = &self.layout.tensor;
        let (inner_width, inner_height) = self.layout.letterbox.inner;
        let (left, top) = self.layout.letterbox.offset();
        tensor.chunks(spec.element.bytes()).zip(0_u32..).all(|(bytes, index)| {
            let value = match spec.element {
                TensorType::F16 => f16::from_bits(bytemuck::pod_read_unaligned(bytes)).to_f32(),
                TensorType::F32 => bytemuck::pod_read_unaligned(bytes),
            };
            let channel = (index / (spec.width * spec.height)) as usize;
            // A point to the left or above wraps around, and so is outside too.
            let x = (index % spec.width).wrapping_sub(left);
            let y = (index / spec.width % spec.height).wrapping_sub(top);
            let is_inside = x < inner_width && y < inner_height;
            let exact = if is_inside { self.resized(x, y, channel) } else { PADDING_LEVEL };
            let level = 255.0 * f64::from(value * spec.deviation[channel] + spec.mean[channel]);
            (level - exact).abs() <= TENSOR_TOLERANCE
        })
    }

    /// Returns a pixel's FAST-9 score: the largest threshold by which nine adjacent pixels of the
    /// ring around it are all brighter, or all darker.
    fn corner_score(&self, x: usize, y: usize) -> i32 {
        // The ring's positions, from the top left corner of the 7 by 7 square around the pixel.
        const RIGHT: [usize; 16] = [3, 4, 5, 6, 6, 6, 5, 4, 3, 2, 1, 0, 0, 0, 1, 2];
        const DOWN: [usize; 16] = [0, 0, 1, 2, 3, 4, 5, 6, 6, 6, 5, 4, 3, 2, 1, 0];
        let ring: [i32; 16] =
            std::array::from_fn(|i| self.luma(x + RIGHT[i] - 3, y + DOWN[i] - 3) - self.luma(x, y));
        let least_of_arc = |start: usize, sign: i32| {
            (start..start + 9).map(|i| sign * ring[i % 16]).fold(255, i32::min)
        };
        let mut best = 0;
        for start in 0..16 {
            best = best.max(least_of_arc(start, 1)).max(least_of_arc(start, -1));
        }
        best - 1
    }

    /// Returns the result of `corners`: the best corner of each cell, and the first among equals.
    pub(super) fn corners(&self) -> Vec<u32> {
        let threshold = i32::from(self.layout.corner_threshold);
        let mut cells = vec![0; self.layout.geometry.cell_count()];
        for y in 3..self.height() - 3 {
            for x in 3..self.width() - 3 {
                let score = self.corner_score(x, y);
                let best = &mut cells[self.cell(x, y)];
                if score >= threshold && score as u32 > *best >> PLACE_BITS {
                    let index_in_cell = y as u32 % CELL * CELL + x as u32 % CELL;
                    *best = (score as u32) << PLACE_BITS | (CELL * CELL - 1 - index_in_cell);
                }
            }
        }
        cells
    }

    /// Returns the result of `stats`: the totals, then each cell's change since `previous`.
    pub(super) fn stats(&self, previous: &Self) -> Vec<u8> {
        let mut totals = Totals::zeroed();
        let mut changes = vec![0_u32; self.layout.geometry.cell_count()];
        for (x, y) in self.points() {
            let luma = self.luma(x, y);
            totals.histogram[luma as usize] += 1;
            for channel in 0..3 {
                totals.channel_sums[channel] += u64::from(self.level(x, y, channel));
            }
            if x + 1 < self.width() {
                totals.gradient_energy += (self.luma(x + 1, y) - luma).pow(2) as u64;
            }
            if y + 1 < self.height() {
                totals.gradient_energy += (self.luma(x, y + 1) - luma).pow(2) as u64;
            }
            changes[self.cell(x, y)] += luma.abs_diff(previous.luma(x, y));
        }
        [bytemuck::bytes_of(&totals), bytemuck::cast_slice(&changes)].concat()
    }
}

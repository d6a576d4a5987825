//! The definitions of `corners` and `stats`, in terms of the unpacked picture.

use bytemuck::Zeroable;

use super::pixel::InputFrame;
use crate::image::CELL;
use crate::plan::{Layout, PLACE_BITS, Totals};
use crate::tools::selftest::harness::Output;

// The tolerances are in levels of 255.

/// Half a level of rounding, and a little for the fixed-point weights.
const COLOUR_TOLERANCE: f64 = 0.55;
/// Light is rounded twice, to a sixteenth of a level, which sRGB steepens 13 times near black.
const RAW_TOLERANCE: f64 = 1.35;
/// Undistorting rounds once more.
const LENS_TOLERANCE: f64 = 0.5;

/// The picture that a job unpacked.
pub(super) struct Picture<'a> {
    pub(super) layout: &'a Layout,
    pub(super) output: &'a Output,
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

    pub(super) fn level(&self, x: usize, y: usize, channel: usize) -> u8 {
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
        let mut tolerance = if format.pixels.is_raw() { RAW_TOLERANCE } else { COLOUR_TOLERANCE };
        if format.lens.is_some() {
            tolerance += LENS_TOLERANCE;
        }
        let is_near = |actual: f64, exact: f64| (actual - exact).abs() <= tolerance;
        self.points().all(|(x, y)| {
            let exact = input.picture_pixel(x, y);
            is_near(self.luma(x, y).into(), exact.luma)
                && (0..3)
                    .all(|channel| is_near(self.level(x, y, channel).into(), exact.rgb[channel]))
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

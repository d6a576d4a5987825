//! Each result, from its definition: a pixel at a time, in floating point, with no thought for
//! speed. The CPU backend is held to this, and the kernels to the CPU backend.

use half::f16;

use super::bench::{Bench, Output};
use super::cases::{self, SMALL_SIZES};
use super::{Shown, wrong};
use crate::base::error::Result;
use crate::image::{CELL, FrameFormat, Gamma, Matrix, PixelFormat, Range, TensorType};
use crate::plan::{Branch, Layout, PLACE_BITS, Totals};

/// In levels of 255: half a level of rounding, and a little for the fixed-point weights.
const COLOUR_TOLERANCE: f64 = 0.55;
/// Light is rounded twice, to a sixteenth of a level, which sRGB steepens 13 times near black.
const RAW_TOLERANCE: f64 = 1.35;
/// As for colour, with the rounding to `f16`.
const TENSOR_TOLERANCE: f64 = 0.75;

pub(super) fn check_cpu() -> Result<Shown> {
    let mut frames = 0;
    for layout in cases::layouts(&SMALL_SIZES) {
        let layout = layout?;
        let mut bench = Bench::on_cpu(&layout)?;
        let mut previous = None;
        let pictures = cases::pictures(&layout.frame);
        let jobs = if layout.frame.pixels.is_raw() { cases::LEVELS } else { pictures.len() };
        for (job, picture) in pictures.iter().cycle().take(jobs).enumerate() {
            bench.process(&cases::poisoned(&layout.frame, picture, 2))?;
            let output = bench.output()?;
            if let Some(part) =
                first_wrong_part(&layout, (picture, job), &output, previous.as_ref())
            {
                return Err(wrong(format!(
                    "{}: the CPU's {part} is wrong",
                    cases::describe(&layout)
                )));
            }
            previous = Some(output);
            frames += 1;
        }
    }
    Ok(Shown::That(format!(
        "{frames} frames of {} formats match the definitions",
        PixelFormat::ALL.len()
    )))
}

fn first_wrong_part(
    layout: &Layout,
    (frame, job): (&[u8], usize),
    output: &Output,
    previous: Option<&Output>,
) -> Option<&'static str> {
    let picture = Picture { layout, output };
    if !picture.is_unpacked_from(frame, job) {
        return Some("picture");
    }
    let before = Picture { layout, output: previous.unwrap_or(output) };
    let is_right = |branch, result: &[u8]| match branch {
        Branch::Tensor => picture.is_resized_into(result),
        Branch::Corners => result == bytemuck::cast_slice::<_, u8>(&picture.corners()),
        Branch::Stats => result == picture.stats(&before),
    };
    let mut results = layout.regions.iter().filter_map(|place| place.branch).zip(&output.branches);
    results.find(|(branch, result)| !is_right(*branch, result)).map(|(branch, _)| branch.name())
}

fn with_luma(rgb: [f64; 3]) -> (f64, [f64; 3]) {
    (0.299 * rgb[0] + 0.587 * rgb[1] + 0.114 * rgb[2], rgb)
}

/// Each colour is the mean of the nearest samples that have it.
fn raw_pixel(format: &FrameFormat, frame: &[u8], job: usize, x: usize, y: usize) -> [f64; 3] {
    let (scale, gains) = cases::levels(format, job);
    let bytes = format.pixels.bits().div_ceil(8) as usize;
    let mirrored = |at: isize, length: u32| at.abs().min(2 * (length as isize - 1) - at) as usize;
    let colour_at = |x: usize, y: usize| match format.pixels.name().as_bytes() {
        [b'y', ..] => 1,
        name => b"rgb".iter().position(|&letter| letter == name[y % 2 * 2 + x % 2]).unwrap_or(1),
    };
    let light_at = |(x, y): (usize, usize)| {
        let word = frame[format.planes()[0].row(y)][bytes * x..][..bytes]
            .iter()
            .rev()
            .fold(0, |word, &byte| word << 8 | u32::from(byte));
        let above_black = (word >> scale.shift).min(scale.white).saturating_sub(scale.black);
        let gain = f64::from(gains.to_rgb()[colour_at(x, y)]);
        (gain * f64::from(above_black) / f64::from(scale.white - scale.black)).min(1.0)
    };
    [0, 1, 2].map(|channel| {
        let reach = isize::from(format.pixels.is_bayer() && colour_at(x, y) != channel);
        let around =
            (-reach..=reach).flat_map(|down| (-reach..=reach).map(move |across| (across, down)));
        let around = around.map(|(across, down)| {
            (
                mirrored(x as isize + across, format.width),
                mirrored(y as isize + down, format.height),
            )
        });
        let near: Vec<_> = around
            .filter(|&(x, y)| reach == 0 || colour_at(x, y) == channel)
            .map(light_at)
            .collect();
        255.0
            * match (format.gamma, near.iter().sum::<f64>() / near.len() as f64) {
                (Gamma::Linear, light) => light,
                (Gamma::Srgb, light) if light <= 0.003_130_8 => 12.92 * light,
                (Gamma::Srgb, light) => 1.055 * light.powf(1.0 / 2.4) - 0.055,
            }
    })
}

/// Luma, then red, green and blue.
fn pixel(format: &FrameFormat, frame: &[u8], job: usize, x: usize, y: usize) -> (f64, [f64; 3]) {
    let at = |plane: usize, row: usize, byte: usize| {
        f64::from(frame[format.planes()[plane].row(row)][byte])
    };
    let planar = |x_shared: usize, y_shared: usize| {
        [at(0, y, x), at(1, y / y_shared, x / x_shared), at(2, y / y_shared, x / x_shared)]
    };
    let from_rgb = |order: [usize; 3]| with_luma(order.map(|byte| at(0, y, 3 * x + byte)));
    let [luma, u, v] = match format.pixels {
        PixelFormat::Rgb24 => return from_rgb([0, 1, 2]),
        PixelFormat::Bgr24 => return from_rgb([2, 1, 0]),
        PixelFormat::Yuyv => [2 * x, x / 2 * 4 + 1, x / 2 * 4 + 3].map(|byte| at(0, y, byte)),
        PixelFormat::Uyvy => [2 * x + 1, x / 2 * 4, x / 2 * 4 + 2].map(|byte| at(0, y, byte)),
        PixelFormat::Nv12 => [at(0, y, x), at(1, y / 2, x / 2 * 2), at(1, y / 2, x / 2 * 2 + 1)],
        PixelFormat::Yuv420 => planar(2, 2),
        PixelFormat::Yuv411 => planar(4, 1),
        PixelFormat::Yuv422 => planar(2, 1),
        PixelFormat::Yuv444 => planar(1, 1),
        PixelFormat::Grey => [at(0, y, x), 128.0, 128.0],
        _ => return with_luma(raw_pixel(format, frame, job, x, y)),
    };
    let (level, chroma_gain) = match format.range {
        Range::Limited => ((luma - 16.0).max(0.0) * 255.0 / 219.0, 255.0 / 224.0),
        Range::Full => (luma, 1.0),
    };
    let [red_v, green_u, green_v, blue_u] = match format.matrix {
        Matrix::Bt601 => [1.402, 0.344_136, 0.714_136, 1.772],
        Matrix::Bt709 => [1.5748, 0.187_324, 0.468_124, 1.8556],
    };
    let (u, v) = ((u - 128.0) * chroma_gain, (v - 128.0) * chroma_gain);
    (
        luma,
        [red_v * v, -green_u * u - green_v * v, blue_u * u]
            .map(|colour| (level + colour).clamp(0.0, 255.0)),
    )
}

struct Picture<'a> {
    layout: &'a Layout,
    output: &'a Output,
}

impl Picture<'_> {
    fn size(&self) -> (usize, usize) {
        (self.layout.geometry.width as usize, self.layout.geometry.height as usize)
    }

    /// In raster order.
    fn points(&self) -> impl Iterator<Item = (usize, usize)> {
        let (width, height) = self.size();
        (0..height).flat_map(move |y| (0..width).map(move |x| (x, y)))
    }

    fn luma(&self, x: usize, y: usize) -> i32 {
        self.output.luma[y * self.layout.geometry.pitch as usize + x].into()
    }

    fn level(&self, x: usize, y: usize, channel: usize) -> u8 {
        self.output.rgb[4 * (y * self.layout.geometry.pitch as usize + x) + channel]
    }

    fn cell(&self, x: usize, y: usize) -> usize {
        y / CELL as usize * self.size().0.div_ceil(CELL as usize) + x / CELL as usize
    }

    fn is_unpacked_from(&self, frame: &[u8], job: usize) -> bool {
        let format = &self.layout.frame;
        let view = self.layout.frame.view;
        let tolerance = if format.pixels.is_raw() { RAW_TOLERANCE } else { COLOUR_TOLERANCE };
        let is_near = |got: f64, exact: f64| (got - exact).abs() <= tolerance;
        self.points().all(|(x, y)| {
            let (across, down) = view.to_sensor(x as f32 + 0.5, y as f32 + 0.5);
            let (luma, rgb) = pixel(format, frame, job, across as usize, down as usize);
            is_near(self.luma(x, y).into(), luma)
                && (0..3).all(|c| is_near(self.level(x, y, c).into(), rgb[c]))
        })
    }

    /// The level at a point of the letterbox's inside.
    fn resized(&self, x: u32, y: u32, channel: usize) -> f64 {
        let taps = |index: u32, to: u32, from: usize| {
            let centre = ((f64::from(index) + 0.5) * from as f64 / f64::from(to) - 0.5).max(0.0);
            [(0, 1.0 - centre.fract()), (1, centre.fract())]
                .map(|(step, weight)| ((centre as usize + step).min(from - 1), weight))
        };
        let inner = self.layout.letterbox.inner;
        let (width, height) = self.size();
        let row = |y| {
            taps(x, inner.0, width).map(|(x, weight)| weight * f64::from(self.level(x, y, channel)))
        };
        taps(y, inner.1, height).map(|(y, weight)| weight * row(y).iter().sum::<f64>()).iter().sum()
    }

    fn is_resized_into(&self, tensor: &[u8]) -> bool {
        let spec = &self.layout.tensor;
        let inner = self.layout.letterbox.inner;
        let (left, top) = self.layout.letterbox.offset();
        tensor.chunks(spec.element.bytes()).zip(0..).all(|(bytes, index): (_, u32)| {
            let value = match spec.element {
                TensorType::F16 => f16::from_bits(bytemuck::pod_read_unaligned(bytes)).to_f32(),
                TensorType::F32 => bytemuck::pod_read_unaligned(bytes),
            };
            let channel = (index / (spec.width * spec.height)) as usize;
            let x = (index % spec.width).wrapping_sub(left);
            let y = (index / spec.width % spec.height).wrapping_sub(top);
            let exact =
                if x < inner.0 && y < inner.1 { self.resized(x, y, channel) } else { 114.0 };
            let level = 255.0 * f64::from(value * spec.deviation[channel] + spec.mean[channel]);
            (level - exact).abs() <= TENSOR_TOLERANCE
        })
    }

    /// The largest threshold that nine adjacent pixels of the ring all exceed, one way or the other.
    fn score(&self, x: usize, y: usize) -> i32 {
        const RIGHT: [usize; 16] = [3, 4, 5, 6, 6, 6, 5, 4, 3, 2, 1, 0, 0, 0, 1, 2];
        const DOWN: [usize; 16] = [0, 0, 1, 2, 3, 4, 5, 6, 6, 6, 5, 4, 3, 2, 1, 0];
        let ring: [i32; 16] =
            std::array::from_fn(|i| self.luma(x + RIGHT[i] - 3, y + DOWN[i] - 3) - self.luma(x, y));
        let arc = |start: usize, sign: i32| {
            (start..start + 9).map(|i| sign * ring[i % 16]).fold(255, i32::min)
        };
        (0..16).map(|start| arc(start, 1).max(arc(start, -1))).fold(0, i32::max) - 1
    }

    fn corners(&self) -> Vec<u32> {
        let (width, height) = self.size();
        let mut cells = vec![0; self.layout.geometry.cell_count()];
        for (x, y) in
            self.points().filter(|(x, y)| (3..width - 3).contains(x) && (3..height - 3).contains(y))
        {
            let score = self.score(x, y);
            let best = &mut cells[self.cell(x, y)];
            if score >= self.layout.corner_threshold.into() && score as u32 > *best >> PLACE_BITS {
                *best = (score as u32) << PLACE_BITS
                    | (CELL * CELL - 1 - (y as u32 % CELL * CELL + x as u32 % CELL));
            }
        }
        cells
    }

    fn stats(&self, before: &Self) -> Vec<u8> {
        let (width, height) = self.size();
        let mut totals = <Totals as bytemuck::Zeroable>::zeroed();
        let mut changes = vec![0_u32; self.layout.geometry.cell_count()];
        for (x, y) in self.points() {
            let luma = self.luma(x, y);
            totals.histogram[luma as usize] += 1;
            (0..3).for_each(|channel| {
                totals.channel_sums[channel] += u64::from(self.level(x, y, channel))
            });
            for (x, y) in
                [(x + 1, y), (x, y + 1)].into_iter().filter(|&(x, y)| x < width && y < height)
            {
                totals.gradient_energy += (self.luma(x, y) - luma).pow(2) as u64;
            }
            changes[self.cell(x, y)] += luma.abs_diff(before.luma(x, y));
        }
        [bytemuck::bytes_of(&totals), bytemuck::cast_slice(&changes)].concat()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_cpu_backend_matches_the_definitions() {
        check_cpu().unwrap();
    }

    #[test]
    fn one_wrong_bit_in_any_part_is_noticed() {
        let layout = cases::layout(PixelFormat::Nv12, (40, 40), 0).unwrap();
        let [frame, ..] = cases::pictures(&layout.frame);
        let mut bench = Bench::on_cpu(&layout).unwrap();
        bench.process(&frame).unwrap();
        let right = bench.output().unwrap();
        for (index, part) in
            ["picture", "picture", "tensor", "corners", "stats"].into_iter().enumerate()
        {
            let mut spoilt = right.clone();
            [&mut spoilt.luma, &mut spoilt.rgb]
                .into_iter()
                .chain(&mut spoilt.branches)
                .nth(index)
                .unwrap()[1] ^= 4;
            assert_eq!(first_wrong_part(&layout, (&frame, 0), &spoilt, None), Some(part));
            assert!(spoilt.difference(&right, &layout).unwrap().ends_with("from byte 1 on"));
        }
    }
}

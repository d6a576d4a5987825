//! The definition of a tensor, in terms of the unpacked picture.

use half::f16;

use super::picture::Picture;
use crate::image::{ChannelOrder, Filter, TensorLayout, TensorSpec, TensorType};
use crate::plan::TensorPlan;

// The tolerances are in levels of 255.

/// Half a level of rounding, a little for the fixed-point weights, and the rounding to `f16`.
const TOLERANCE: f64 = 0.75;
/// `antialias` rounds between its two directions, and grey is computed from rounded levels.
const FURTHER_ROUNDING: f64 = 0.5;

/// A pixel of the picture's row or column, and its weight.
type Weighted = (usize, f64);

/// Returns whether `tensor` is the picture, resized, padded and normalized.
pub(super) fn is_made_from(picture: &Picture, plan: &TensorPlan, tensor: &[u8]) -> bool {
    let TensorPlan { spec, letterbox, .. } = plan;
    let shown = letterbox.shown;
    let (left, top) = letterbox.offset();
    let columns = weights(spec.filter, shown.left, shown.width, letterbox.inner.0);
    let rows = weights(spec.filter, shown.top, shown.height, letterbox.inner.1);
    let roundings = [spec.filter == Filter::Antialias, spec.order == ChannelOrder::Grey];
    let tolerance = TOLERANCE + FURTHER_ROUNDING * roundings.map(f64::from).iter().sum::<f64>();

    let mut points = (0..spec.height).flat_map(|y| (0..spec.width).map(move |x| (x, y)));
    points.all(|(x, y)| {
        // A point to the left or above wraps around, and so is outside too.
        let column = columns.get(x.wrapping_sub(left) as usize);
        let row = rows.get(y.wrapping_sub(top) as usize);
        let [red, green, blue] = match column.zip(row) {
            Some((column, row)) => [0, 1, 2].map(|colour| blend(picture, column, row, colour)),
            None => [spec.pad.into(); 3],
        };
        // Each channel's level, with the colour whose mean and deviation it takes.
        let channels: &[(f64, usize)] = match spec.order {
            ChannelOrder::Rgb => &[(red, 0), (green, 1), (blue, 2)],
            ChannelOrder::Bgr => &[(blue, 2), (green, 1), (red, 0)],
            ChannelOrder::Grey => &[(0.299 * red + 0.587 * green + 0.114 * blue, 0)],
        };
        channels.iter().zip(0..).all(|(&(exact, colour), channel)| {
            let index = match spec.layout {
                TensorLayout::Nchw => (channel * spec.height + y) * spec.width + x,
                TensorLayout::Nhwc => (y * spec.width + x) * channels.len() as u32 + channel,
            };
            (level_at(spec, tensor, index as usize, colour) - exact).abs() <= tolerance
        })
    })
}

/// Returns the pixels that each output blends, when the line of `from` pixels that begins at `start`
/// is resized `to` so many. Both filters are triangles, and differ in their width.
fn weights(filter: Filter, start: u32, from: u32, to: u32) -> Vec<Vec<Weighted>> {
    let step = f64::from(from) / f64::from(to);
    let reach = if filter == Filter::Antialias { step.max(1.0) } else { 1.0 };
    let of_output = |index: u32| {
        let centre = (f64::from(index) + 0.5) * step;
        let height_at = |pixel: u32| 1.0 - (f64::from(pixel) + 0.5 - centre).abs() / reach;
        let covered = || (0..from).filter(|&pixel| height_at(pixel) > 0.0);
        let total: f64 = covered().map(height_at).sum();
        covered().map(|pixel| ((start + pixel) as usize, height_at(pixel) / total)).collect()
    };
    (0..to).map(of_output).collect()
}

fn blend(picture: &Picture, columns: &[Weighted], rows: &[Weighted], colour: usize) -> f64 {
    let mut level = 0.0;
    for &(y, row_weight) in rows {
        for &(x, column_weight) in columns {
            level += row_weight * column_weight * f64::from(picture.level(x, y, colour));
        }
    }
    level
}

/// Returns the level that an element stands for.
fn level_at(spec: &TensorSpec, tensor: &[u8], index: usize, colour: usize) -> f64 {
    let bytes = &tensor[index * spec.element.bytes()..][..spec.element.bytes()];
    let value = match spec.element {
        TensorType::U8 => return bytes[0].into(),
        TensorType::F16 => f16::from_bits(bytemuck::pod_read_unaligned(bytes)).to_f32(),
        TensorType::F32 => bytemuck::pod_read_unaligned(bytes),
    };
    255.0 * f64::from(value * spec.deviation[colour] + spec.mean[colour])
}

//! The `tensor` branch on the CPU. It resizes the picture bilinearly, in integers, and then looks up
//! the tensor's element for each 8-bit level in a table.

use bytemuck::Pod;
use half::f16;

use super::picture::Picture;
use crate::image::{Letterbox, Tap, TensorSpec, TensorType, WEIGHT_BITS};
use crate::plan::Layout;

pub(super) struct Resizer {
    spec: TensorSpec,
    letterbox: Letterbox,
    /// The taps of the columns, followed by those of the rows.
    taps: Vec<Tap>,
    /// The element for each channel and level, as an `f32`.
    singles: [[f32; 256]; 3],
    /// The same elements, as the bits of an `f16`.
    halves: [[u16; 256]; 3],
}

impl Resizer {
    pub(super) fn new(layout: &Layout) -> Self {
        let spec = layout.tensor;
        let letterbox = layout.letterbox;
        let singles =
            [0, 1, 2].map(|channel| std::array::from_fn(|level| spec.value(channel, level as u8)));
        let halves = singles.map(|values| values.map(|value| f16::from_f32(value).to_bits()));
        Self { spec, letterbox, taps: letterbox.taps(), singles, halves }
    }

    /// Writes the part of the tensor that the picture fills. The padding is in the slot already.
    pub(super) fn run(&self, picture: Picture, tensor: &mut [u8]) {
        match self.spec.element {
            TensorType::F16 => self.resize(picture, &self.halves, tensor),
            TensorType::F32 => self.resize(picture, &self.singles, tensor),
        }
    }

    fn resize<T: Pod>(&self, picture: Picture, elements: &[[T; 256]; 3], tensor: &mut [u8]) {
        let tensor: &mut [T] = bytemuck::cast_slice_mut(tensor);
        let (reds, others) = tensor.split_at_mut(tensor.len() / 3);
        let (greens, blues) = others.split_at_mut(reds.len());
        let (columns, rows) = self.taps.split_at(self.letterbox.inner.0 as usize);
        let (left, top) = self.letterbox.offset();
        let pitch = picture.geometry.pitch as usize;

        for (y, row) in (top..).zip(rows) {
            let [upper, lower] = sources_of(*row).map(|y| &picture.rgb[y * pitch..][..pitch]);
            let start = (y * self.spec.width + left) as usize;
            let planes =
                reds[start..].iter_mut().zip(&mut greens[start..]).zip(&mut blues[start..]);
            for (column, ((red, green), blue)) in columns.iter().zip(planes) {
                let above = blend_across(upper, *column);
                let below = blend_across(lower, *column);
                let levels = blend(above, below, row.weight).map(round_to_level);
                *red = elements[0][usize::from(levels[0])];
                *green = elements[1][usize::from(levels[1])];
                *blue = elements[2][usize::from(levels[2])];
            }
        }
    }
}

/// Blends the two pixels of a row that a column's tap selects.
#[inline]
fn blend_across(row: &[u32], column: Tap) -> [u32; 4] {
    let [first, second] = sources_of(column).map(|x| row[x].to_le_bytes().map(u32::from));
    blend(first, second, column.weight)
}

/// Rounds a channel that has been weighted twice, across and down, to an 8-bit level.
fn round_to_level(weighted: u32) -> u8 {
    const SHIFT: u32 = 2 * WEIGHT_BITS;
    ((weighted + (1 << (SHIFT - 1))) >> SHIFT) as u8
}

/// Returns the two columns or rows that a tap blends. If the second has no weight, the first is
/// returned twice, because a tap on the last pixel has no second one.
fn sources_of(tap: Tap) -> [usize; 2] {
    [tap.first.into(), usize::from(tap.first) + usize::from(tap.weight > 0)]
}

/// Returns the weighted sum of each channel, with [`WEIGHT_BITS`] more fractional bits.
fn blend(first: [u32; 4], second: [u32; 4], weight: u16) -> [u32; 4] {
    let weight = u32::from(weight);
    std::array::from_fn(|c| first[c] * ((1 << WEIGHT_BITS) - weight) + second[c] * weight)
}

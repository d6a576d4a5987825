//! `tensor`: an integer bilinear resize, then a table from each level to its element.

use bytemuck::Pod;
use half::f16;

use super::Picture;
use crate::image::{Letterbox, Tap, TensorSpec, TensorType, WEIGHT_BITS};
use crate::plan::Layout;

pub(super) struct Resizer {
    spec: TensorSpec,
    letterbox: Letterbox,
    taps: Vec<Tap>,
    singles: [[f32; 256]; 3],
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
            let [upper, lower] = pair(*row).map(|y| &picture.rgb[y * pitch..][..pitch]);
            let start = (y * self.spec.width + left) as usize;
            let planes =
                reds[start..].iter_mut().zip(&mut greens[start..]).zip(&mut blues[start..]);
            for (column, ((red, green), blue)) in columns.iter().zip(planes) {
                let [above, below] = [upper, lower].map(|pixels| {
                    let [first, second] =
                        pair(*column).map(|x| pixels[x].to_le_bytes().map(u32::from));
                    blend(first, second, column.weight)
                });
                let levels = blend(above, below, row.weight)
                    .map(|sum| ((sum + (1 << (2 * WEIGHT_BITS - 1))) >> (2 * WEIGHT_BITS)) as u8);
                [*red, *green, *blue] = [0, 1, 2].map(|c| elements[c][usize::from(levels[c])]);
            }
        }
    }
}

/// A tap on the last pixel has no weight, and no second pixel.
fn pair(tap: Tap) -> [usize; 2] {
    [tap.first.into(), usize::from(tap.first) + usize::from(tap.weight > 0)]
}

fn blend(first: [u32; 4], second: [u32; 4], weight: u16) -> [u32; 4] {
    let weight = u32::from(weight);
    std::array::from_fn(|c| first[c] * ((1 << WEIGHT_BITS) - weight) + second[c] * weight)
}

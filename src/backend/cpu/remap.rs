//! Makes a picture that is undistorted or rotated by a quarter turn, from the intermediate one.

use super::blend::{blend, channels_of, round_to_word};
use crate::image::{CELL, LENS_BITS, OUTSIDE};
use crate::plan::{Gather, Intermediate, Steps};

pub(super) struct Remapper {
    intermediate: Intermediate,
    /// The intermediate picture, with its border.
    words: Vec<u32>,
    /// The offsets of the lens map, if there is one.
    offsets: Vec<u32>,
    /// The luma of the row that is being converted.
    row_luma: Vec<u8>,
}

impl Remapper {
    pub(super) fn new(intermediate: Intermediate) -> Self {
        let row_luma = vec![0; intermediate.geometry.width as usize];
        let words = vec![intermediate.black(); intermediate.word_count()];
        let offsets = match &intermediate.gather {
            Gather::Turn(_) => Vec::new(),
            Gather::Lens { map, .. } => map.offsets(),
        };
        Self { words, offsets, row_luma, intermediate }
    }

    /// Fills the intermediate picture. `convert(y, luma, rgb)` must write one of its rows.
    pub(super) fn fill(&mut self, mut convert: impl FnMut(usize, &mut [u8], &mut [u32])) {
        let geometry = self.intermediate.geometry;
        let rows = self.words[self.intermediate.first_word()..].chunks_mut(geometry.pitch as usize);
        for (y, row) in rows.take(geometry.height as usize).enumerate() {
            let row = &mut row[..geometry.width as usize];
            convert(y, &mut self.row_luma, row);
            for (word, &luma) in row.iter_mut().zip(&self.row_luma) {
                *word |= u32::from(luma) << 24;
            }
        }
    }

    /// Writes row `y` of the picture.
    pub(super) fn gather_row(&self, y: usize, luma: &mut [u8], rgb: &mut [u32]) {
        match &self.intermediate.gather {
            &Gather::Turn(steps) => self.gather_turned(steps, y, rgb),
            Gather::Lens { map, origins } => {
                const SIDE: usize = CELL as usize;
                let pitch = map.pitch() as usize;
                let offsets = &self.offsets[y * pitch..];
                let origins = &origins[y / SIDE * (pitch / SIDE)..];
                for (x, (word, &offset)) in rgb.iter_mut().zip(offsets).enumerate() {
                    *word = self.sample(origins[x / SIDE], offset);
                }
            }
        }
        for (word, luma) in rgb.iter_mut().zip(luma) {
            *luma = (*word >> 24) as u8;
            *word &= 0xff_ffff;
        }
    }

    /// Writes row `y` of the distorted picture, if the plan has one.
    pub(super) fn gather_distorted_row(&self, y: usize, rgb: &mut [u32]) {
        if let Some(steps) = self.intermediate.distorted {
            self.gather_turned(steps, y, rgb);
            rgb.iter_mut().for_each(|word| *word &= 0xff_ffff);
        }
    }

    fn gather_turned(&self, Steps { origin, step_x, step_y }: Steps, y: usize, words: &mut [u32]) {
        let start = origin + y as i32 * step_y;
        for (word, x) in words.iter_mut().zip(0..) {
            *word = self.words[(start + x * step_x) as usize];
        }
    }

    /// Blends the four words around a position of the lens map.
    #[inline]
    fn sample(&self, origin: u32, offset: u32) -> u32 {
        const ONE: u32 = 1 << LENS_BITS;
        if offset == OUTSIDE {
            // The first word is part of the black border.
            return self.words[0];
        }
        let pitch = self.intermediate.geometry.pitch;
        let x = offset & 0xffff;
        let y = offset >> 16;
        let upper = (origin + (y >> LENS_BITS) * pitch + (x >> LENS_BITS)) as usize;
        let lower = upper + pitch as usize;
        let across = |left: usize| {
            let [first, second] = [left, left + 1].map(|index| channels_of(self.words[index]));
            blend(first, second, x % ONE, LENS_BITS)
        };
        round_to_word(blend(across(upper), across(lower), y % ONE, LENS_BITS), 2 * LENS_BITS)
    }
}

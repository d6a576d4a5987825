//! A sparse grid of one frame's words, and the statistics that the level finder takes from it.

use crate::image::{FrameFormat, Plane};

/// A sample has at most so many words in each direction.
const MAX_WORDS_PER_SIDE: usize = 64;
/// So many rows at the top and at the bottom are left out. They may hold metadata, or a thermal
/// camera's telemetry.
const EDGE_ROWS: usize = 4;
/// A frame with fewer different words than this has no contrast, and is too flat to judge by.
const MIN_DISTINCT_WORDS: usize = 6;
/// The share of words that may be wrong, as those of dead pixels and test lines are.
const OUTLIER_SHARE: f64 = 0.005;

pub(super) struct Sample {
    /// The part of a frame that is in view.
    plane: Plane,
    word_bytes: usize,
    /// The sampled words, in rising order.
    words: Vec<u16>,
}

impl Sample {
    pub(super) fn new(format: &FrameFormat) -> Self {
        Self {
            plane: format.part_in_view().planes()[0],
            word_bytes: format.pixels.bits().div_ceil(8) as usize,
            words: Vec::with_capacity(MAX_WORDS_PER_SIDE * MAX_WORDS_PER_SIDE),
        }
    }

    /// Replaces the words with those of `frame`. It allocates nothing.
    pub(super) fn take(&mut self, frame: &[u8]) {
        // An odd step meets all four colours of a Bayer pattern.
        let step = |length: usize| length.div_ceil(MAX_WORDS_PER_SIDE) | 1;
        let word = |bytes: &[u8]| {
            bytes.iter().rev().fold(0, |word: u16, &byte| word << 8 | u16::from(byte))
        };
        let rows = EDGE_ROWS..self.plane.rows - EDGE_ROWS;
        let column_step = step(self.plane.row_bytes / self.word_bytes);
        self.words.clear();
        for row in rows.clone().step_by(step(rows.len())) {
            let words = frame[self.plane.row(row)].chunks(self.word_bytes);
            self.words.extend(words.step_by(column_step).map(word));
        }
        self.words.sort_unstable();
    }

    pub(super) fn has_contrast(&self) -> bool {
        self.words.chunk_by(u16::eq).nth(MIN_DISTINCT_WORDS - 1).is_some()
    }

    /// Returns whether `predicate` is true of all words but a few outliers.
    pub(super) fn nearly_all(&self, predicate: impl Fn(u32) -> bool) -> bool {
        let outliers = self.words.iter().filter(|&&word| !predicate(word.into())).count();
        outliers as f64 <= OUTLIER_SHARE * self.words.len() as f64
    }

    /// Returns the word below which this `share` of the words lie.
    fn quantile(&self, share: f64) -> u32 {
        self.words[(share * self.words.len() as f64) as usize].into()
    }

    /// Returns the darkest and the brightest word, without the outliers.
    pub(super) fn extremes(&self) -> [u32; 2] {
        [self.quantile(OUTLIER_SHARE), self.quantile(1.0 - OUTLIER_SHARE)]
    }

    /// Estimates the black level. Most sensors put it at a sixteenth of their range, so that is the
    /// answer unless the frame has darker samples.
    pub(super) fn black_level(&self, bits: u32, shift: u32) -> u32 {
        let usual = 1 << (bits - 4);
        let darkest = self.quantile(0.01) >> shift;
        // Noise reaches a little below black.
        if darkest >= usual * 7 / 8 { usual } else { darkest }
    }

    /// Samples a frame in which `word` gives each word from its index.
    #[cfg(test)]
    pub(super) fn of(word: impl FnMut(u32) -> u32) -> Self {
        let words = (0..63 * 72).map(word);
        let frame: Vec<_> = words.flat_map(|word| (word as u16).to_le_bytes()).collect();
        let format = FrameFormat::new(crate::PixelFormat::Y16, (63, 72), None).unwrap();
        let mut sample = Self::new(&format);
        sample.take(&frame);
        sample
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::image::{PixelFormat, View};

    #[test]
    fn black_is_a_sixteenth_unless_the_frame_has_darker() {
        let black = |darkest| Sample::of(|at| (darkest + at % 50) << 6).black_level(10, 6);
        assert_eq!([300, 60, 16, 0].map(black), [64, 64, 16, 0]);
    }

    #[test]
    fn a_sample_of_any_frame_size_fits_its_preallocated_capacity() {
        for size in [(16, 16), (64, 72), (65, 73), (160, 122), (4000, 130), (130, 4000)] {
            let format = FrameFormat::new(PixelFormat::Y12, size, None).unwrap();
            let mut sample = Sample::new(&format);
            sample.take(&vec![1; format.frame_bytes()]);
            assert!(
                (128..=MAX_WORDS_PER_SIDE * MAX_WORDS_PER_SIDE).contains(&sample.words.len()),
                "{size:?}"
            );
        }
    }

    #[test]
    fn telemetry_rows_and_what_is_cropped_away_are_left_out() {
        let view = View { left: 20, top: 0, width: 40, height: 64, ..View::default() };
        let format = FrameFormat::new(PixelFormat::Y16, (64, 64), None).unwrap();
        let word = |at: u16| match (at % 64, at / 64) {
            (20..60, 3..61) => 1000,
            _ => at * 16,
        };
        let frame: Vec<_> = (0..64 * 64).flat_map(|at| word(at).to_le_bytes()).collect();
        let mut sample = Sample::new(&format.with_view(view).unwrap());
        sample.take(&frame);
        assert_eq!(sample.extremes(), [1000, 1000]);
    }
}

//! What a frame's words say of where its samples lie in them, and of its black level.

use crate::image::FrameFormat;

const ROWS: usize = 64;
/// With fewer different words than this, a frame is too flat to say anything.
const TELLING: usize = 6;
/// The share of words that may contradict a shift, as those of dead pixels and test lines do.
const STRAYS: f64 = 0.005;
/// So many low bits that never vary cannot be a sensor's: its noise would move them.
const DEAD_BITS: u32 = 3;

/// Words from all over one frame, sorted.
pub(crate) struct Sample {
    words: Vec<u16>,
    bits: u32,
}

impl Sample {
    pub(crate) fn of(format: &FrameFormat, frame: &[u8]) -> Self {
        let (plane, bits) = (format.planes()[0], format.pixels.bits());
        // An odd step meets both kinds of row. The first and the last rows may hold metadata.
        let rows =
            (2..plane.rows - 2).step_by((plane.rows / ROWS) | 1).map(|row| &frame[plane.row(row)]);
        let word = |bytes: &[u8]| {
            bytes.iter().rev().fold(0, |word: u16, &byte| word << 8 | u16::from(byte))
        };
        let mut words: Vec<_> =
            rows.flat_map(|row| row.chunks(bits.div_ceil(8) as usize).map(word)).collect();
        words.sort_unstable();
        Self { words, bits }
    }

    pub(crate) fn is_telling(&self) -> bool {
        self.words.chunk_by(u16::eq).count() >= TELLING
    }

    fn holds(&self, is_so: impl Fn(u32) -> bool) -> bool {
        let strays = self.words.iter().filter(|&&word| !is_so(word.into())).count();
        strays as f64 <= STRAYS * self.words.len() as f64
    }

    fn fits(&self, shift: u32) -> bool {
        self.holds(|word| word >> shift >> self.bits == 0)
    }

    /// The bits below the sample are zero, or repeat its highest.
    fn is_padded_below(&self, shift: u32) -> bool {
        let low = |word: u32| word & ((1 << shift) - 1);
        self.holds(|word| low(word) == 0) || self.holds(|word| low(word) == word >> self.bits)
    }

    /// The shift that the words show, if they contradict the `assumed` one. A dark scene does not:
    /// its samples are small, but their lowest bits are alive. Dead ones count only if the assumption
    /// `is_doubtful`, since some cameras widen their samples with zeros.
    pub(super) fn better_shift(&self, assumed: u32, is_doubtful: bool) -> Option<u32> {
        // Chips put the highest bit where V4L2 says, or at 13, 14 or 15.
        let shifts = || {
            [self.bits, 14, 15, 16]
                .into_iter()
                .filter(|_| self.bits > 8)
                .filter_map(|top| top.checked_sub(self.bits))
        };
        let is_sound = |&shift: &u32| self.fits(shift) && self.is_padded_below(shift);
        let reaches_white = !self.holds(|word| word >> assumed >> (self.bits - 3) < 7);
        let is_too_low = |shift| is_doubtful && !reaches_white && shift >= assumed + DEAD_BITS;
        let shown = shifts().filter(is_sound).max().filter(|_| self.is_telling());
        match shown {
            Some(shift) if !is_sound(&assumed) || is_too_low(shift) => Some(shift),
            None if !self.fits(assumed) => shifts().find(|&shift| self.fits(shift)),
            _ => None,
        }
    }

    /// Most sensors put black at a sixteenth of their range. One that shows darker samples does not.
    pub(super) fn black_level(&self, shift: u32) -> u32 {
        let (usual, darkest) =
            (1 << (self.bits - 4), u32::from(self.words[self.words.len() / 100]) >> shift);
        // Noise reaches a little below black.
        if darkest >= usual * 7 / 8 { usual } else { darkest }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::image::PixelFormat;

    fn sample(pixels: PixelFormat, mut word: impl FnMut(u32) -> u32) -> Sample {
        let frame: Vec<_> = (0..1024 * 16).flat_map(|at| (word(at) as u16).to_le_bytes()).collect();
        Sample::of(&FrameFormat::new(pixels, (1024, 16), None).unwrap(), &frame)
    }

    #[test]
    fn every_wrong_shift_is_noticed_in_any_light_and_no_right_one_is_doubted() {
        let mut random = fastrand::Rng::with_seed(1);
        for (shift, is_repeated) in
            [0_u32, 4, 5, 6].into_iter().flat_map(|shift| [(shift, false), (shift, true)])
        {
            for light in [0..1024, 60..70, 0..12, 1000..1024] {
                let sample = sample(PixelFormat::Rggb10, |_| {
                    let value = random.u32(light.clone());
                    value << shift | if is_repeated { value >> (10 - shift) } else { 0 }
                });
                for assumed in [0, 4, 5, 6] {
                    let found = sample.better_shift(assumed, true).unwrap_or(assumed);
                    // In the dark, a shift that is a bit or two short fits the words as well.
                    let is_ambiguous =
                        (1..DEAD_BITS).contains(&shift.wrapping_sub(assumed)) && light.end < 100;
                    assert!(
                        found == shift || is_ambiguous && found == assumed,
                        "{light:?} at {shift}, from {assumed}: {found}"
                    );
                }
            }
        }
    }

    #[test]
    fn flat_frames_hot_pixels_and_widened_samples_change_no_shift() {
        assert_eq!(
            [0, 64, 1023].map(|flat| sample(PixelFormat::Rggb10, |_| flat).better_shift(0, true)),
            [None; 3]
        );
        assert_eq!(
            sample(PixelFormat::Rggb10, |at| if at % 999 == 0 { 65535 } else { at % 1024 })
                .better_shift(0, true),
            None
        );
        let widened =
            |levels: u32, bits| sample(PixelFormat::Y12, move |at| (at % levels) << (12 - bits));
        assert_eq!(
            [
                widened(500, 10).better_shift(0, true),
                widened(256, 8).better_shift(0, true),
                widened(99, 8).better_shift(0, false)
            ],
            [None; 3]
        );
    }

    #[test]
    fn black_is_a_sixteenth_unless_the_frame_has_darker() {
        let black = |least| sample(PixelFormat::Rggb10, |at| (least + at % 50) << 6).black_level(6);
        assert_eq!([300, 60, 16, 0].map(black), [64, 64, 16, 0]);
    }
}

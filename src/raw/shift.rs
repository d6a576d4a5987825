//! Checks the shift: the number of bits that lie below a sensor's sample in its 16-bit word.
//!
//! A frame fits a shift if no bit above the sample is set, and the bits below it are zero or repeat
//! the sample's top bits. The default shift is used until frames rule it out.

use super::sample::Sample;

/// So many frames in a row must contradict a checked shift, so that one corrupt frame cannot undo
/// it.
const CONTRADICTIONS_TO_CHANGE: u32 = 2;

/// A set of shifts, with one bit for each. It is never empty.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct ShiftSet(u32);

impl ShiftSet {
    fn of(shifts: impl Iterator<Item = u32>) -> Option<Self> {
        let set = shifts.fold(0, |set, shift| set | 1 << shift);
        (set != 0).then_some(Self(set))
    }

    fn iter(self) -> impl Iterator<Item = u32> {
        (0..16).filter(move |&shift| self.contains(shift))
    }

    fn contains(self, shift: u32) -> bool {
        self.0 >> shift & 1 == 1
    }

    fn intersection(self, other: Self) -> Option<Self> {
        Self::of(self.iter().filter(|&shift| other.contains(shift)))
    }

    fn highest(self) -> u32 {
        self.0.ilog2()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct ShiftCheck {
    bits: u32,
    pub(super) default: u32,
    /// The best answer so far.
    pub(super) found: u32,
    /// The shifts that the frames have not ruled out. `None` until a frame has had enough contrast.
    possible: Option<ShiftSet>,
    /// The number of frames in a row that ruled out a checked shift.
    contradictions: u32,
}

impl ShiftCheck {
    pub(super) fn new(bits: u32, default: u32) -> Self {
        Self { bits, default, found: default, possible: None, contradictions: 0 }
    }

    /// Returns whether the frames leave no other answer. A smaller shift than the default does not
    /// count as one, as it would mean a sensor whose lowest bit never changes. A larger shift does
    /// count, as any dark scene fits the default too.
    pub(super) fn is_checked(&self) -> bool {
        self.possible.is_some_and(|possible| {
            possible.0.is_power_of_two() || possible.highest() == self.default
        })
    }

    pub(super) fn is_in_doubt(&self) -> bool {
        !self.is_checked() || self.contradictions > 0
    }

    /// Returns another shift that the frames so far fit as well.
    pub(super) fn alternative(&self) -> Option<u32> {
        self.possible?.iter().filter(|&shift| shift != self.found).last()
    }

    /// Rules out the shifts that `sample` does not fit.
    pub(super) fn examine(&mut self, sample: &Sample) {
        let fits = |shift: u32| sample.nearly_all(|word| word >> shift >> self.bits == 0);
        let is_padded = |shift: u32| {
            let low = |word: u32| word & ((1 << shift) - 1);
            sample.nearly_all(|word| low(word) == 0)
                || sample.nearly_all(|word| low(word) == word >> self.bits)
        };
        // A chip puts a sample's highest bit where V4L2 says, or at bit 13, 14 or 15.
        let tops = [self.bits, 14, 15, 16].into_iter();
        let candidates = tops.filter_map(|top| top.checked_sub(self.bits)).chain([self.default]);
        let shown = ShiftSet::of(candidates.filter(|&shift| fits(shift) && is_padded(shift)));
        match shown.filter(|_| sample.has_contrast()) {
            Some(shown) => self.narrow_to(shown),
            // The frame identifies no shift, but the current one would make the picture white. The
            // most common alternative is the top of the word.
            None if self.possible.is_none() && !fits(self.found) => self.found = 16 - self.bits,
            None => {}
        }
    }

    /// Keeps only the possible shifts that a frame has `shown` to fit.
    fn narrow_to(&mut self, shown: ShiftSet) {
        if self.is_checked() && !shown.contains(self.found) {
            self.contradictions += 1;
            if self.contradictions < CONTRADICTIONS_TO_CHANGE {
                return;
            }
        }
        self.contradictions = 0;
        // If the new frame contradicts all earlier ones, the check starts again from it.
        let possible = self.possible.and_then(|known| known.intersection(shown)).unwrap_or(shown);
        self.possible = Some(possible);
        self.found =
            if possible.contains(self.default) { self.default } else { possible.highest() };
    }
}

#[cfg(test)]
mod tests {
    use std::ops::Range;

    use super::*;

    const SHIFTS: [u32; 4] = [0, 4, 5, 6];

    /// Returns a sample of a 10-bit sensor whose values lie in `light`.
    fn scene(light: Range<u32>, shift: u32, repeats_its_top: bool) -> Sample {
        let mut random = fastrand::Rng::with_seed(1);
        Sample::of(|_| {
            let value = random.u32(light.clone());
            value << shift | if repeats_its_top { value >> (10 - shift) } else { 0 }
        })
    }

    /// Returns the shift that is found after the `samples`, and whether it is checked.
    fn after(mut check: ShiftCheck, samples: &[&Sample]) -> (u32, bool) {
        for sample in samples {
            check.examine(sample);
        }
        (check.found, check.is_checked())
    }

    #[test]
    fn a_checked_shift_is_right_in_any_light_and_a_bright_scene_always_checks_it() {
        for (shift, repeats) in SHIFTS.into_iter().flat_map(|shift| [(shift, false), (shift, true)])
        {
            let bright = scene(0..1024, shift, repeats);
            for light in [0..1, 64..65, 1023..1024, 0..12, 60..70, 100..400, 1000..1024] {
                let first = scene(light.clone(), shift, repeats);
                for default in SHIFTS {
                    let case = format!("{light:?} at {shift}, from {default}");
                    let check = ShiftCheck::new(10, default);
                    let (found, is_checked) = after(check, &[&first]);
                    assert!(found == shift || !is_checked, "{case}: {found}");
                    assert_eq!(after(check, &[&first, &bright]), (shift, true), "{case}");
                    assert_eq!(after(check, &[&bright, &first]), (shift, true), "{case}");
                }
            }
        }
    }

    #[test]
    fn a_dark_scene_with_live_low_bits_checks_a_shift_that_is_right() {
        for shift in SHIFTS {
            let dark = scene(60..70, shift, false);
            assert_eq!(after(ShiftCheck::new(10, shift), &[&dark]), (shift, true));
        }
    }

    #[test]
    fn widened_samples_keep_the_default_unchecked() {
        for (bits, levels, widened_by) in [(12, 200, 4), (12, 256, 4), (12, 500, 2), (14, 99, 6)] {
            let mut check = ShiftCheck::new(bits, 0);
            check.examine(&Sample::of(|at| (at % levels) << widened_by));
            assert_eq!((check.found, check.is_checked()), (0, false));
            assert_eq!(check.alternative(), Some(widened_by.min(16 - bits)));
        }
    }

    #[test]
    fn a_flat_frame_checks_nothing_and_moves_only_a_shift_that_would_make_it_white() {
        for (word, found) in [(0, 0), (64, 0), (1023, 0), (64 << 6, 6), (65535, 6)] {
            assert_eq!(after(ShiftCheck::new(10, 0), &[&Sample::of(|_| word)]), (found, false));
        }
    }

    #[test]
    fn hot_pixels_noise_and_one_odd_frame_change_nothing_but_two_odd_frames_do() {
        let mut random = fastrand::Rng::with_seed(2);
        let hot = Sample::of(|at| if at % 999 == 0 { 65535 } else { at % 1024 });
        let noise = Sample::of(|_| random.u32(..65536));
        let odd = scene(0..1024, 6, false);
        let check = ShiftCheck::new(10, 0);
        assert_eq!(after(check, &[&hot, &noise, &noise, &odd, &hot, &odd]), (0, true));
        assert_eq!(after(check, &[&hot, &odd, &odd]), (6, true));
    }
}

//! The level window: the range of samples that is stretched from black to white. A thermal camera's
//! scene may span a fortieth of its 16 bits, which is a few grey levels without one.

use super::sample::Sample;
use crate::image::Scale;

/// The automatic window is never narrower than this, or a blank wall would show only its noise.
const MIN_WIDTH: f32 = 64.0;
/// With each frame, the automatic window moves by this share of the way to that frame's extremes.
/// Moving all the way would make the picture flicker.
const SMOOTHING: f32 = 0.25;
/// So many frames in a row must be wide before the range counts as wide. A frame that is partly
/// written or damaged seems to span the whole range, and a stream may begin with several.
const WIDE_FRAMES_TO_SETTLE: u32 = 12;
/// A range is narrow if the first scene spans less than this, or lies wholly below `NARROW_CEILING`.
const NARROW_SPAN: u32 = 1 << 13;
const NARROW_CEILING: u32 = 1 << 14;
/// A narrow range turns wide when scenes span more than this.
const WIDE_SPAN: u32 = 1 << 15;

/// What a 16-bit source has shown of the range that it uses.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum UsedRange {
    /// No frame has had any contrast yet.
    Unknown,
    /// The source uses a small part of the range. These are the extremes of its first frame with
    /// contrast.
    Narrow([u32; 2]),
    Wide,
}

/// Finds the [`UsedRange`] from one sample after another.
#[derive(Default)]
pub(super) struct RangeCheck {
    wide_in_a_row: u32,
}

impl RangeCheck {
    /// Returns whether the last frames were wide, but too few to decide by.
    pub(super) fn is_undecided(&self) -> bool {
        (1..WIDE_FRAMES_TO_SETTLE).contains(&self.wide_in_a_row)
    }

    /// Returns the range after one more `sample`, given what was `known` before it.
    pub(super) fn update(&mut self, known: UsedRange, sample: &Sample) -> UsedRange {
        let [low, high] = sample.extremes();
        let is_narrow = high - low < NARROW_SPAN || high < NARROW_CEILING;
        // Low bits that are always zero mean a sensor of fewer bits, whose samples lie at the top of
        // the word. Such a sensor uses the whole range, and its scene is merely dark.
        let is_left_aligned = || sample.nearly_all(|word| word % 8 == 0);
        let shown = match known {
            UsedRange::Unknown if !sample.has_contrast() => known,
            UsedRange::Unknown if is_narrow && !is_left_aligned() => UsedRange::Narrow([low, high]),
            UsedRange::Narrow(_) if high - low <= WIDE_SPAN => known,
            _ => UsedRange::Wide,
        };
        self.wide_in_a_row =
            if shown == UsedRange::Wide { self.wide_in_a_row.saturating_add(1) } else { 0 };
        if self.is_undecided() { known } else { shown }
    }
}

/// Whether the scene lies in a window whose ends were given.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum WindowFit {
    /// No frame has had any contrast yet.
    Unknown,
    /// No frame has had samples inside the window. These are the extremes of the first with
    /// contrast.
    Missed([u32; 2]),
    /// A frame has had samples inside the window.
    Met,
}

impl WindowFit {
    /// Returns the fit after one more `sample`. The window is that of `scale`.
    pub(super) fn updated(self, sample: &Sample, scale: Scale) -> Self {
        let [low, high] = sample.extremes().map(|word| word >> scale.shift);
        match self {
            _ if !sample.has_contrast() => self,
            _ if high > scale.black && low < scale.white => Self::Met,
            Self::Unknown => Self::Missed([low, high]),
            _ => self,
        }
    }
}

/// The automatic level window, which follows the darkest and brightest samples of the scene.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct AutoWindow {
    ends: Option<[f32; 2]>,
}

impl AutoWindow {
    /// Moves the window towards the extremes of `sample`.
    pub(super) fn follow(&mut self, sample: &Sample, shift: u32) {
        // A thermal camera closes its shutter now and then, to calibrate itself.
        if !sample.has_contrast() {
            return;
        }
        let seen = sample.extremes().map(|word| (word >> shift) as f32);
        let ends = self.ends.unwrap_or(seen);
        self.ends = Some([0, 1].map(|end| ends[end] + SMOOTHING * (seen[end] - ends[end])));
    }

    /// Returns the samples that are black and white, or `None` until a frame has had contrast.
    pub(super) fn ends(&self, max_sample: u32) -> Option<[u32; 2]> {
        let [low, high] = self.ends?;
        let width = (high - low).clamp(MIN_WIDTH, max_sample as f32).round();
        let centred = ((low + high - width) / 2.0).round();
        let black = centred.clamp(0.0, max_sample as f32 - width);
        Some([black as u32, (black + width) as u32])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn between(low: u32, high: u32) -> Sample {
        Sample::of(|at| if at % 2 == 0 { low } else { high - at % 13 * u32::from(at % 3 == 0) })
    }

    #[test]
    fn a_range_is_narrow_until_many_frames_in_a_row_span_half_of_it() {
        let after = |scenes: &[(&Sample, usize)]| {
            let samples =
                scenes.iter().flat_map(|&(scene, frames)| std::iter::repeat_n(scene, frames));
            let mut check = RangeCheck::default();
            samples.fold(UsedRange::Unknown, |known, sample| check.update(known, sample))
        };
        let flat = &Sample::of(|_| 0);
        let thermal = &between(29_315, 31_015);
        let wide = &between(0, 60_000);
        let narrow = UsedRange::Narrow([29_315, 31_015]);
        assert_eq!(after(&[(flat, 20)]), UsedRange::Unknown);
        assert_eq!(after(&[(flat, 1), (thermal, 1), (&between(27_000, 50_000), 20)]), narrow);
        assert_eq!(after(&[(&between(0, 16_383), 1)]), UsedRange::Narrow([0, 16_383]));
        assert_eq!(after(&[(wide, 11), (thermal, 1), (wide, 11), (thermal, 1), (wide, 1)]), narrow);
        assert_eq!(after(&[(thermal, 1), (wide, 12), (thermal, 20)]), UsedRange::Wide);
        assert_eq!(after(&[(&between(9000, 30_000), 12), (thermal, 1)]), UsedRange::Wide);
        assert_eq!(after(&[(&Sample::of(|at| (at % 200) << 4), 12)]), UsedRange::Wide);
    }

    #[test]
    fn the_window_starts_on_the_scene_follows_it_smoothly_and_outlasts_a_closed_shutter() {
        let mut window = AutoWindow::default();
        let mut follow = |sample: Sample| {
            window.follow(&sample, 0);
            window.ends(65_535)
        };
        assert_eq!(follow(Sample::of(|_| 5)), None);
        assert_eq!(follow(between(1000, 2000)), Some([1000, 2000]));
        assert_eq!(follow(between(1400, 6000)), Some([1100, 3000]));
        assert_eq!(follow(Sample::of(|_| 5)), Some([1100, 3000]));
        assert_eq!((0..40).map(|_| follow(between(1400, 6000))).last(), Some(Some([1400, 6000])));
    }

    #[test]
    fn the_window_has_a_least_width_and_stays_inside_the_range() {
        for (low, high, ends) in [
            (0, 20, [0, 64]),
            (500, 520, [478, 542]),
            (1003, 1023, [959, 1023]),
            (2000, 9000, [0, 1023]),
        ] {
            let mut window = AutoWindow::default();
            window.follow(&between(low, high), 0);
            assert_eq!(window.ends(1023), Some(ends));
        }
    }
}

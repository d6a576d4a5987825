//! The level window: the range of samples that is stretched from black to white. A thermal camera's
//! scene may span a fortieth of its 16 bits, which is a few grey levels without one.

use super::sample::Sample;
use crate::image::Scale;

/// The automatic window is never narrower, or a blank wall would show only its noise.
const NARROWEST: f32 = 64.0;
/// The share of the way to a frame's own extremes that the automatic window goes. It keeps the
/// picture from flickering.
const SMOOTHING: f32 = 0.25;
/// A frame that is partly written or damaged seems to span the whole range, and a stream may begin
/// with several.
const WIDE_FRAMES_TO_SETTLE: u32 = 12;

/// What the user asked for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum WindowOption {
    Off,
    Automatic,
    Fixed { low: u32, high: u32 },
}

/// What a 16-bit source has shown of the range that it uses.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum UsedRange {
    /// No frame has had any contrast yet.
    Unknown,
    /// With the extremes of the first frame that had.
    Narrow([u32; 2]),
    Wide,
}

/// Finds the [`UsedRange`] from one sample after another.
#[derive(Default)]
pub(super) struct RangeCheck {
    wide_in_a_row: u32,
}

impl RangeCheck {
    /// Whether the last frames were wide, but too few to settle it.
    pub(super) fn is_undecided(&self) -> bool {
        (1..WIDE_FRAMES_TO_SETTLE).contains(&self.wide_in_a_row)
    }

    pub(super) fn after(&mut self, known: UsedRange, sample: &Sample) -> UsedRange {
        let [low, high] = sample.extremes();
        // Dead low bits are those of a shallower sensor whose samples lie at the top of the word. It
        // has the whole range, and its scene is just dark.
        let is_at_the_top = || sample.holds(|word| word % 8 == 0);
        let shown = match known {
            UsedRange::Unknown if !sample.has_contrast() => known,
            UsedRange::Unknown if (high - low < 1 << 13 || high < 1 << 14) && !is_at_the_top() => {
                UsedRange::Narrow([low, high])
            }
            UsedRange::Narrow(_) if high - low <= 1 << 15 => known,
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
    /// No frame has reached into it. With the extremes of the first.
    Missed([u32; 2]),
    Met,
}

impl WindowFit {
    pub(super) fn after(self, sample: &Sample, scale: Scale) -> Self {
        let [low, high] = sample.extremes().map(|word| word >> scale.shift);
        match self {
            _ if !sample.has_contrast() => self,
            _ if high > scale.black && low < scale.white => Self::Met,
            Self::Unknown => Self::Missed([low, high]),
            _ => self,
        }
    }
}

/// It follows the darkest and brightest samples of the scene.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct AutoWindow {
    ends: Option<[f32; 2]>,
}

impl AutoWindow {
    pub(super) fn follow(&mut self, sample: &Sample, shift: u32) {
        // A thermal camera closes its shutter now and then, to calibrate itself.
        if !sample.has_contrast() {
            return;
        }
        let seen = sample.extremes().map(|word| (word >> shift) as f32);
        let ends = self.ends.unwrap_or(seen);
        self.ends = Some([0, 1].map(|end| ends[end] + SMOOTHING * (seen[end] - ends[end])));
    }

    /// The samples that are black and white, of at most `most`. `None` until a frame has had contrast.
    pub(super) fn ends(&self, most: u32) -> Option<[u32; 2]> {
        let [low, high] = self.ends?;
        let width = (high - low).clamp(NARROWEST, most as f32).round();
        let low = ((low + high - width) / 2.0).round().clamp(0.0, most as f32 - width);
        Some([low as u32, (low + width) as u32])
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
            let samples = scenes.iter().flat_map(|&(it, frames)| std::iter::repeat_n(it, frames));
            let mut check = RangeCheck::default();
            samples.fold(UsedRange::Unknown, |known, sample| check.after(known, sample))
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

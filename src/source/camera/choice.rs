//! Ranks a camera's modes by how well they suit the user's options, and writes modes as options.

use super::formats::{CaptureFormat, Encoding, format_name, preference};
use crate::image::PixelFormat;
use crate::source::Source;
use crate::sys::v4l2::{Device, Format, ModeInfo, Rates, SizeSteps};
use crate::timing::SourceInfo;

/// A width and a height.
type Size = (u32, u32);

/// The size that is aimed for if the user gives none.
const DEFAULT_SIZE: Size = (1920, 1080);
/// The sizes to consider in a range of sizes, since a smaller one may have a higher rate.
const USUAL_SIZES: [Size; 3] = [DEFAULT_SIZE, (1280, 720), (640, 480)];
/// The rate that a mode should reach if the user gives none. It lets 29.97 fps count as 30.
const DEFAULT_MIN_FPS: f64 = 29.0;
/// Rates that differ by less than this fraction count as the same.
const RATE_TOLERANCE: f64 = 0.005;
/// FLIR's Lepton adds two or three rows of telemetry to a picture, and its Boson two.
const MAX_TELEMETRY_ROWS: u32 = 4;

/// A mode that steadyframe can read, at one size.
#[derive(Clone)]
pub(super) struct Candidate {
    pub(super) mode: ModeInfo,
    pub(super) format: CaptureFormat,
    pub(super) size: Size,
    /// The rates at that size.
    pub(super) rates: Rates,
}

impl Candidate {
    /// Returns `None` if steadyframe cannot read the mode's format.
    pub(super) fn new(device: &Device, mode: &ModeInfo, size: Size) -> Option<Self> {
        let format = CaptureFormat::of(mode.code)?;
        let rates =
            if size == mode.size { mode.rates.clone() } else { device.rates(mode.code, size) };
        Some(Self { mode: mode.clone(), format, size, rates })
    }

    /// Returns whether the mode needs decoding, which is a copy, although the user forbade copies.
    pub(super) fn breaks_zero_copy(&self, wanted: &Source) -> bool {
        wanted.is_strictly_zero_copy && self.format.encoding != Encoding::Plain
    }

    pub(super) fn has_wanted_format(&self, wanted: &Source) -> bool {
        wanted_format(wanted).is_none_or(|name| name == self.format.name())
    }

    pub(super) fn has_wanted_size(&self, wanted: &Source) -> bool {
        wanted.size.is_none_or(|size| size == self.size)
    }

    fn has_rate(&self, fps: f64) -> bool {
        self.rates.fps.iter().any(|&rate| is_same_rate(rate, fps))
    }

    /// Returns a sort key for the factor by which the highest rate falls short of `fps`. All modes
    /// that reach `fps`, or that list no rates, get the same, lowest key.
    fn rate_shortfall(&self, fps: f64) -> u64 {
        let highest = self.rates.fps.first().copied().unwrap_or(f64::MAX);
        // The bits of positive floats sort as the floats do.
        (fps / highest).max(1.0 + RATE_TOLERANCE).to_bits()
    }
}

/// How badly a candidate suits. The lowest is the best, and an earlier field outweighs all later
/// ones.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Penalty {
    // First, the user's options. Those that were not given are equal for all candidates.
    has_other_format: bool,
    defeats_raw_options: bool,
    breaks_zero_copy: bool,
    has_other_size: bool,
    area_from_wanted_size: Option<u64>,
    shortfall_from_wanted_rate: Option<u64>,
    lacks_wanted_rate: bool,

    // Then the defaults.
    differs_from_signal_format: bool,
    /// A thermal camera's raw counts are less useful than its finished picture.
    is_raw_counts: bool,
    has_extra_rows: bool,
    shortfall_from_default_rate: u64,
    exceeds_default_size: bool,
    area_from_default_size: u64,
    format_preference: usize,
}

impl Penalty {
    fn of(
        candidate: &Candidate,
        modes: &[ModeInfo],
        wanted: &Source,
        signal: Option<&Format>,
    ) -> Self {
        let pixels = candidate.format.pixels;
        let own_area = area(candidate.size);
        let min_fps = wanted.fps.unwrap_or(DEFAULT_MIN_FPS);
        Self {
            has_other_format: !candidate.has_wanted_format(wanted),
            defeats_raw_options: !wanted.raw.suit(pixels),
            breaks_zero_copy: candidate.breaks_zero_copy(wanted),
            has_other_size: !candidate.has_wanted_size(wanted),
            area_from_wanted_size: wanted.size.map(|size| area(size).abs_diff(own_area)),
            shortfall_from_wanted_rate: wanted.fps.map(|fps| candidate.rate_shortfall(fps)),
            lacks_wanted_rate: wanted.fps.is_some_and(|fps| !candidate.has_rate(fps)),

            differs_from_signal_format: signal
                .is_some_and(|signal| signal.code != candidate.mode.code),
            is_raw_counts: pixels == PixelFormat::Y16,
            has_extra_rows: has_extra_rows(candidate.size, modes),
            shortfall_from_default_rate: candidate.rate_shortfall(min_fps),
            exceeds_default_size: own_area > area(DEFAULT_SIZE),
            area_from_default_size: own_area.abs_diff(area(DEFAULT_SIZE)),
            format_preference: preference(candidate.mode.code),
        }
    }
}

/// Returns the readable `modes`, the most suitable first.
///
/// With no options, that is the largest finished picture up to 1080p which reaches 30 fps, and MJPEG
/// only where it does better. A device that follows a `signal` can only have that signal's size, and
/// the signal's format is preferred.
pub(super) fn candidates(
    device: &Device,
    modes: &[ModeInfo],
    wanted: &Source,
    signal: Option<&Format>,
) -> Vec<Candidate> {
    let mut candidates = Vec::new();
    for mode in modes {
        let sizes = match signal {
            Some(signal) => vec![signal.size],
            None => sizes_to_consider(mode, wanted.size),
        };
        candidates.extend(sizes.into_iter().filter_map(|size| Candidate::new(device, mode, size)));
    }
    candidates.sort_by_cached_key(|candidate| Penalty::of(candidate, modes, wanted, signal));
    candidates
}

/// Returns the name that the user gave as `--format`, if any.
pub(super) fn wanted_format(wanted: &Source) -> Option<&'static str> {
    match wanted.format {
        Some(pixels) => Some(pixels.name()),
        None if wanted.is_mjpeg => Some(SourceInfo::MJPEG),
        None => None,
    }
}

pub(super) fn is_same_rate(a: f64, b: f64) -> bool {
    (a / b - 1.0).abs() < RATE_TOLERANCE
}

fn area((width, height): Size) -> u64 {
    u64::from(width) * u64::from(height)
}

/// Returns a mode's one size. For a range, returns the size nearest to the `wanted` one, or else the
/// usual sizes and the largest.
fn sizes_to_consider(mode: &ModeInfo, wanted: Option<Size>) -> Vec<Size> {
    let Some(SizeSteps { min, step }) = mode.steps else { return vec![mode.size] };
    let round_down = |value: u32, min: u32, step: u32, max: u32| {
        min + value.min(max).saturating_sub(min) / step * step
    };
    let nearest_below = |(width, height): Size| {
        let width = round_down(width, min.0, step.0, mode.size.0);
        let height = round_down(height, min.1, step.1, mode.size.1);
        (width, height)
    };
    if let Some(size) = wanted {
        return vec![nearest_below(size)];
    }
    let mut sizes = USUAL_SIZES.map(nearest_below).to_vec();
    sizes.push(mode.size);
    sizes
}

/// Returns whether this size is another mode's picture with data below it: a few rows of telemetry,
/// or in some thermal cameras a second image of raw counts.
fn has_extra_rows((width, height): Size, modes: &[ModeInfo]) -> bool {
    modes.iter().any(|other| {
        let (other_width, other_height) = other.size;
        if other_width != width || other_height >= height {
            return false;
        }
        let extra_rows = height - other_height;
        let has_second_image = extra_rows == other_height && height > width;
        extra_rows <= MAX_TELEMETRY_ROWS || has_second_image
    })
}

/// Writes each mode as a line of options that can be pasted into a command. No line is repeated.
pub(super) fn describe_modes<'a>(
    modes: impl IntoIterator<Item = &'a ModeInfo>,
    is_tegra: bool,
) -> Vec<String> {
    let mut lines = Vec::new();
    for mode in modes {
        let line = describe_mode(mode, is_tegra);
        if !lines.contains(&line) {
            lines.push(line);
        }
    }
    lines
}

/// The options give the mode's largest size and highest rate. A shell comment lists the others.
fn describe_mode(mode: &ModeInfo, is_tegra: bool) -> String {
    let format = format_name(mode.code).map_or(mode.code.to_string(), String::from);
    let (width, height) = mode.size;
    let mut line = format!("--format {format} --size {width}x{height}");
    let mut alternatives = Vec::new();
    if let Some(SizeSteps { min: (width, height), .. }) = mode.steps {
        alternatives.push(format!("sizes down to {width}x{height}"));
    }

    let rounded = |fps: &f64| ((fps * 100.0).round() / 100.0).to_string();
    let rates: Vec<_> = mode.rates.fps.iter().map(rounded).collect();
    if let Some(index) = mode.index
        && is_tegra
        && mode.is_duplicate
    {
        // The listed rates are those of the earlier mode of this size, so they are left out.
        line += &format!(" --control sensor_mode={index}");
    } else if let Some((highest, lower)) = rates.split_first() {
        line += &format!(" --fps {highest}");
        if !lower.is_empty() {
            let prefix = if mode.rates.is_range { "rates down to " } else { "" };
            alternatives.push(format!("{prefix}{} fps", lower.join(", ")));
        }
    }
    if !alternatives.is_empty() {
        line += &format!("  # or {}", alternatives.join(", or "));
    }
    line
}

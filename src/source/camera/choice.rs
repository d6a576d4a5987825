//! Which of a camera's modes suits the user's options best.

use super::formats::{Encoding, format_name, rank, reading_of};
use crate::image::PixelFormat;
use crate::source::Source;
use crate::sys::v4l2::{Device, Format, ModeInfo, Rates, SizeSteps};
use crate::timing::SourceInfo;

type Size = (u32, u32);

const LARGEST_BY_DEFAULT: Size = (1920, 1080);
/// What a camera that takes any size is asked about, since a smaller one may have a higher rate.
const USUAL_SIZES: [Size; 3] = [LARGEST_BY_DEFAULT, (1280, 720), (640, 480)];
/// 29.97 fps counts as 30.
const LEAST_RATE_BY_DEFAULT: f64 = 29.0;
/// FLIR's Lepton adds two or three rows of telemetry to a picture, and its Boson two.
const MOST_TELEMETRY_ROWS: u32 = 4;

/// A readable mode, at one size.
#[derive(Clone)]
pub(super) struct Candidate {
    pub(super) mode: ModeInfo,
    /// The format that a backend gets, and how the camera sends it.
    pub(super) reading: (PixelFormat, Encoding),
    pub(super) size: Size,
    /// At that size.
    pub(super) rates: Rates,
}

impl Candidate {
    /// `None` if we cannot read the mode.
    pub(super) fn new(device: &Device, mode: &ModeInfo, size: Size) -> Option<Self> {
        let reading = reading_of(mode.code)?;
        let rates =
            if size == mode.size { mode.rates.clone() } else { device.rates(mode.code, size) };
        Some(Self { mode: mode.clone(), reading, size, rates })
    }

    /// Whether it must be decoded, which is a copy, although the user ruled out copies.
    pub(super) fn breaks_zero_copy(&self, wanted: &Source) -> bool {
        let (_, encoding) = self.reading;
        wanted.is_strictly_zero_copy && encoding != Encoding::Plain
    }

    pub(super) fn has_wanted_format(&self, wanted: &Source) -> bool {
        wanted_format(wanted).is_none_or(|format| format_name(self.mode.code) == Some(format))
    }

    pub(super) fn has_wanted_size(&self, wanted: &Source) -> bool {
        wanted.size.is_none_or(|size| size == self.size)
    }

    /// How many times its quickest rate falls short of `fps`, as a key to sort by.
    fn shortfall(&self, fps: f64) -> u64 {
        let quickest = self.rates.fps.first().copied().unwrap_or(f64::MAX);
        (fps / quickest).max(1.005).to_bits()
    }
}

pub(super) fn wanted_format(wanted: &Source) -> Option<&'static str> {
    wanted.format.map(PixelFormat::name).or(wanted.is_mjpeg.then_some(SourceInfo::MJPEG))
}

pub(super) fn is_same_rate(a: f64, b: f64) -> bool {
    (a / b - 1.0).abs() < 0.005
}

fn area((width, height): Size) -> u64 {
    u64::from(width) * u64::from(height)
}

/// The readable `modes`, those nearest to what is wanted first. With nothing said that is the
/// largest finished picture up to 1080p which reaches 30 fps, and MJPEG only where it does better.
/// A device that follows its signal has the size of that `signal`, and its format is preferred.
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
    let largest = area(LARGEST_BY_DEFAULT);
    candidates.sort_by_cached_key(|it| {
        let (pixels, _) = it.reading;
        let is_raw_counts = pixels == PixelFormat::Y16;
        let lacks_rate = |fps| !it.rates.fps.iter().any(|&rate| is_same_rate(rate, fps));
        let against_the_options = (
            !it.has_wanted_format(wanted),
            !wanted.raw.suit(pixels),
            it.breaks_zero_copy(wanted),
            wanted.size.map(|size| (size != it.size, area(size).abs_diff(area(it.size)))),
            wanted.fps.map(|fps| (it.shortfall(fps), lacks_rate(fps))),
        );
        let against_the_defaults = (
            signal.is_some_and(|signal| signal.code != it.mode.code),
            is_raw_counts,
            has_extra_rows(it.size, modes),
            it.shortfall(wanted.fps.unwrap_or(LEAST_RATE_BY_DEFAULT)),
            area(it.size) > largest,
            area(it.size).abs_diff(largest),
            rank(it.mode.code),
        );
        (against_the_options, against_the_defaults)
    });
    candidates
}

fn sizes_to_consider(mode: &ModeInfo, wanted: Option<Size>) -> Vec<Size> {
    let Some(SizeSteps { least, step }) = mode.steps else { return vec![mode.size] };
    let side = |wanted: u32, least: u32, step: u32, most: u32| {
        least + wanted.min(most).saturating_sub(least) / step * step
    };
    let nearest_below = |(width, height): Size| {
        (side(width, least.0, step.0, mode.size.0), side(height, least.1, step.1, mode.size.1))
    };
    match wanted {
        Some(size) => vec![nearest_below(size)],
        None => USUAL_SIZES.into_iter().map(nearest_below).chain([mode.size]).collect(),
    }
}

/// Whether this is another mode's picture with data below it: a few rows of telemetry, or in some
/// thermal cameras a second image of raw counts.
fn has_extra_rows((width, height): Size, modes: &[ModeInfo]) -> bool {
    modes.iter().filter(|other| other.size.0 == width && other.size.1 < height).any(|other| {
        let extra_rows = height - other.size.1;
        extra_rows <= MOST_TELEMETRY_ROWS || extra_rows == other.size.1 && height > width
    })
}

/// Each as options that could be pasted, and none twice.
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

/// The options give its largest size and highest rate. A shell comment has the others.
fn describe_mode(mode: &ModeInfo, is_tegra: bool) -> String {
    let format = format_name(mode.code).map_or(mode.code.to_string(), String::from);
    let mut options = format!("--format {format} --size {}x{}", mode.size.0, mode.size.1);
    let mut others = Vec::new();
    if let Some(SizeSteps { least: (width, height), .. }) = mode.steps {
        others.push(format!("sizes down to {width}x{height}"));
    }
    let rounded = |fps: &f64| ((fps * 100.0).round() / 100.0).to_string();
    let rates: Vec<_> = mode.rates.fps.iter().map(rounded).collect();
    if let Some(index) = mode.index.filter(|_| is_tegra && mode.is_repeat) {
        options += &format!(" --control sensor_mode={index}");
    } else if let Some((highest, lower)) = rates.split_first() {
        options += &format!(" --fps {highest}");
        let range = if mode.rates.is_range { "rates down to " } else { "" };
        others.extend((!lower.is_empty()).then(|| format!("{range}{} fps", lower.join(", "))));
    }
    if others.is_empty() { options } else { format!("{options}  # or {}", others.join(", or ")) }
}

//! Choosing a mode, setting it and the controls, and refusing whatever the driver swapped.

use std::ops::Range;
use std::path::Path;

use super::catalogue::cannot_open;
use super::formats::{format_name, is_jpeg, pixel_format, rank};
use super::sensor::TEGRA_EXPOSURE;
use crate::error::{Error, Result};
use crate::image::{FrameFormat, Matrix, PixelFormat, Range as Levels};
use crate::ledger::SourceInfo;
use crate::source::Source;
use crate::sys::paging;
use crate::sys::v4l2::{ControlInfo, DataOffsets, Device, Format, ModeInfo};

const LARGEST_BY_DEFAULT: u64 = 1920 * 1080;
const MODES_SUGGESTED: usize = 6;
/// Tegra's hardware needs it, and its newer drivers do not round.
const TEGRA_STRIDE: u32 = 64;
const TEGRA_FRAME_RATE: u32 = 0x009a_200b;
const TEGRA_BYPASS_MODE: u32 = 0x009a_2064;
const TEGRA_OVERRIDE_ENABLE: u32 = 0x009a_2065;
const TEGRA_LOW_LATENCY_MODE: u32 = 0x009a_206d;
const TEGRA_PREFERRED_STRIDE: u32 = 0x009a_206e;
const TEGRA_CAPTURE_TIMEOUT: u32 = 0x009a_206f;

/// What the camera was set to.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Mode {
    /// For MJPEG, what it is decoded to.
    pub(super) format: FrameFormat,
    pub(super) is_jpeg: bool,
    /// `None` if the driver does not tell.
    pub(super) fps: Option<f64>,
    /// Where the driver's planes lie in a buffer: whole pages each.
    pub(super) places: Vec<Range<usize>>,
    /// How much of each a whole frame fills.
    pub(super) needed: Vec<usize>,
    pub(super) data_offsets: DataOffsets,
    /// A plane is longer than its picture, so its data may not begin at its start.
    pub(super) has_room_for_offsets: bool,
}

impl Mode {
    /// `None` if the picture would not fit then.
    pub(super) fn with_data_offsets(&self, data_offsets: DataOffsets) -> Option<Self> {
        let offset_of = |plane: usize| data_offsets[plane.min(self.places.len() - 1)] as usize;
        let planes = self
            .format
            .planes()
            .iter()
            .enumerate()
            .map(|(index, it)| (it.offset + offset_of(index), it.stride));
        let format = self.format.clone().with_planes_at(planes).ok()?;
        let needed: Vec<_> =
            self.needed.iter().enumerate().map(|(index, bytes)| bytes + offset_of(index)).collect();
        let fits = needed.iter().zip(&self.places).all(|(&needed, place)| needed <= place.len());
        fits.then(|| Self { format, needed, data_offsets, ..self.clone() })
    }
}

fn wanted_format(wanted: &Source) -> Option<&'static str> {
    wanted.format.map(PixelFormat::name).or(wanted.is_mjpeg.then_some(SourceInfo::MJPEG))
}

/// As options that could be pasted.
pub(super) fn describe_mode(mode: &ModeInfo) -> String {
    let format = format_name(mode.code).map_or(mode.code.to_string(), String::from);
    let least =
        mode.least_size.map(|(width, height)| format!("{width}x{height} to ")).unwrap_or_default();
    let rates: Vec<_> =
        mode.rates.iter().map(|rate| ((rate * 100.0).round() / 100.0).to_string()).collect();
    let rates = if rates.is_empty() {
        String::new()
    } else {
        format!(" --fps {}", rates.join(if mode.has_rates_between { " to " } else { ", " }))
    };
    format!("--format {format} --size {least}{}x{}{rates}", mode.size.0, mode.size.1)
}

pub(super) fn describe_range(control: &ControlInfo) -> String {
    let choices: Vec<_> =
        control.menu.iter().map(|(value, name)| format!("{value} {name}")).collect();
    match (choices.is_empty(), control.step) {
        (false, _) => choices.join(", "),
        (true, 0 | 1) => format!("{} to {}", control.least, control.most),
        (true, step) => format!("{} to {} in steps of {step}", control.least, control.most),
    }
}

fn is_same_rate(a: f64, b: f64) -> bool {
    (a / b - 1.0).abs() < 0.005
}

/// The readable modes, those nearest to what is wanted first. With nothing said that is the largest
/// up to 1080p which reaches 30 fps, and MJPEG only where it does better.
fn nearest_modes(device: &Device, wanted: &Source) -> Vec<ModeInfo> {
    let area = |(width, height): (u32, u32)| u64::from(width) * u64::from(height);
    let mut modes: Vec<_> =
        device.modes().into_iter().filter(|mode| format_name(mode.code).is_some()).collect();
    modes.sort_by_key(|mode| {
        let is_within = |size: (u32, u32), least: (u32, u32)| {
            (least.0..=mode.size.0).contains(&size.0) && (least.1..=mode.size.1).contains(&size.1)
        };
        let size_miss =
            wanted.size.filter(|&size| !is_within(size, mode.least_size.unwrap_or(mode.size)));
        let fastest = mode.rates.first().copied().unwrap_or(f64::MAX);
        (
            wanted_format(wanted).is_some_and(|format| format_name(mode.code) != Some(format)),
            wanted.is_strictly_zero_copy && pixel_format(mode.code).is_none(),
            size_miss.map(|size| area(size).abs_diff(area(mode.size))),
            (wanted.fps.unwrap_or(29.0) / fastest).max(1.005).to_bits(),
            wanted.fps.is_some_and(|fps| !mode.rates.iter().any(|&rate| is_same_rate(rate, fps))),
            (area(mode.size) > LARGEST_BY_DEFAULT, area(mode.size).abs_diff(LARGEST_BY_DEFAULT)),
            rank(mode.code),
        )
    });
    modes
}

pub(super) fn configure(device: &Device, path: &Path, wanted: &Source) -> Result<Mode> {
    let modes = nearest_modes(device, wanted);
    let refuse = |fault: String| {
        let nearest: String = modes
            .iter()
            .take(MODES_SUGGESTED)
            .map(|mode| format!("\n  {}", describe_mode(mode)))
            .collect();
        Error::settings(format!("{path:?} {fault}. Its nearest modes are:{nearest}"))
    };
    let Some((mode, name)) = modes.first().and_then(|mode| Some((mode, format_name(mode.code)?)))
    else {
        return Err(Error::input(format!(
            "{path:?} has no format that steadyframe reads (`steadyframe cameras` lists its own). Pipe it in:\n  {}",
            crate::source::sniff::ffmpeg_line("-f v4l2", Some(path))
        )));
    };
    if let Some(format) = wanted_format(wanted).filter(|&format| format != name) {
        return Err(refuse(format!("does not offer {format}")));
    }
    if name == SourceInfo::MJPEG && wanted.is_strictly_zero_copy {
        return Err(refuse(
            "would send MJPEG, whose decoding is a copy: leave out --strict-zero-copy".into(),
        ));
    }
    let pixels = pixel_format(mode.code).unwrap_or(PixelFormat::Rgb24);
    let current = mode.least_size.and_then(|_| device.format().ok()).map(|format| format.size);
    let size = wanted.size.or(current).unwrap_or(mode.size);
    let tight = FrameFormat::new(pixels, size, wanted.stride)?.planes()[0].stride as u32;
    let stride = wanted.stride.or(device.is_tegra().then(|| tight.next_multiple_of(TEGRA_STRIDE)));
    if device.is_tegra() {
        // Argus leaves bypass on, and then no frame comes. Without low latency, Nano and TX2 hand
        // each frame over two frames late.
        let settings = [
            (TEGRA_BYPASS_MODE, 0),
            (TEGRA_LOW_LATENCY_MODE, 1),
            (TEGRA_PREFERRED_STRIDE, stride.unwrap_or(0).into()),
        ];
        settings
            .into_iter()
            .for_each(|(id, value)| _ = set_if_present(device, id, |_| Some(value)));
        set_if_present(device, TEGRA_CAPTURE_TIMEOUT, |it| wanted.is_triggered.then_some(it.most));
    }

    let granted = device.set_format(mode.code, size, stride.unwrap_or(0)).map_err(|error| {
        match error.raw_os_error() {
            Some(libc::EINVAL) => refuse(format!("refuses {}x{} {name}", size.0, size.1)),
            _ => cannot_open(path, &error),
        }
    })?;
    let granted_stride = granted.planes.first().map(|plane| plane.stride);
    if (granted.code, granted.size) != (mode.code, size)
        || wanted.stride.is_some_and(|stride| Some(stride) != granted_stride)
    {
        let (asked, given) = (
            format!("{}x{} {}", size.0, size.1, mode.code),
            format!("{}x{} {}", granted.size.0, granted.size.1, granted.code),
        );
        return Err(refuse(format!(
            "was asked for {asked}, but would give {given} at a stride of {}",
            granted_stride.unwrap_or(0)
        )));
    }

    let usual = mode.rates.iter().copied().find(|&rate| rate < 61.0);
    let usual = if mode.has_rates_between { usual.map(|_| mode.rates[0].min(60.0)) } else { usual };
    let asked = wanted.fps.or(usual);
    let fps = tegra_rate(device, asked).or_else(|| device.set_rate(asked));
    if let Some((asked, fps)) =
        wanted.fps.zip(fps).filter(|&(asked, fps)| !is_same_rate(asked, fps))
    {
        return Err(refuse(format!("was asked for {asked} fps, but would give {fps:.2}")));
    }
    wanted.controls.iter().try_for_each(|(name, value)| set_control(device, path, name, value))?;
    // A control may have changed the colours' encoding.
    let granted = device
        .format()
        .ok()
        .filter(|now| (now.code, now.size) == (granted.code, granted.size))
        .unwrap_or(granted);
    lay_out(&granted, pixels, wanted, fps.or(asked))
        .map_err(|error| Error::input(format!("cannot read the frames of {path:?}: {error}")))
}

fn set_if_present(
    device: &Device,
    id: u32,
    value: impl FnOnce(&ControlInfo) -> Option<i64>,
) -> Option<(ControlInfo, i64)> {
    let control = device.controls().into_iter().find(|control| control.id == id)?;
    let value =
        value(&control).map_or(control.value, |value| device.set_control(&control, value).ok())?;
    Some((control, value))
}

/// Most of Tegra's drivers lack the usual call. The control counts in millionths, thousandths or frames.
fn tegra_rate(device: &Device, fps: Option<f64>) -> Option<f64> {
    let unit = |control: &ControlInfo| {
        [1e6, 1e3].into_iter().find(|&unit| control.most as f64 >= unit).unwrap_or(1.0)
    };
    // Or the sensor would go back to its mode's own rate as the stream starts.
    device.is_tegra().then(|| set_if_present(device, TEGRA_OVERRIDE_ENABLE, |_| Some(1)))?;
    // That also applies an exposure which nobody has set, and which is stored as the shortest.
    set_if_present(device, TEGRA_EXPOSURE, |it| (it.value == Some(it.least)).then_some(it.default));
    let (control, value) = set_if_present(device, TEGRA_FRAME_RATE, |control| {
        Some((fps? * unit(control)).round() as i64)
    })?;
    Some(value as f64 / unit(&control)).filter(|&fps| fps > 0.0)
}

fn set_control(device: &Device, path: &Path, name: &str, text: &str) -> Result<()> {
    // Afresh, since one control can change another's range.
    let Some(control) = device.controls().into_iter().find(|control| control.is_called(name))
    else {
        return Err(Error::settings(format!(
            "{path:?} has no control {name:?}: `steadyframe cameras` lists its controls"
        )));
    };
    let refuse = |why: String| {
        let overridden = if control.is_inactive {
            ". It is inactive: first switch off the automatic control that overrides it"
        } else {
            ""
        };
        Error::settings(format!(
            "{path:?} {why}: {} takes {}{overridden}",
            control.name,
            describe_range(&control)
        ))
    };
    let switch = [("off", 0), ("false", 0), ("on", 1), ("true", 1)]
        .into_iter()
        .find(|(word, _)| text.eq_ignore_ascii_case(word));
    let value =
        text.trim().parse().ok().or(control.choice_called(text)).or(switch.map(|(_, value)| value));
    // A button has no range, nor have some of Tegra's controls before the first stream.
    let (is_button, has_range) = (control.value.is_none(), (control.least, control.most) != (0, 0));
    let value = value.filter(|value| !has_range || (control.least..=control.most).contains(value));
    let value = value.ok_or_else(|| refuse(format!("cannot take {text:?}")))?;
    match device.set_control(&control, value) {
        Ok(taken) if taken == value || is_button => Ok(()),
        Ok(taken) => Err(refuse(format!("would take {taken} for {value}"))),
        Err(error) => Err(refuse(format!("refused {value} ({error})"))),
    }
}

/// All of a buffer's planes go into one block, which is what the kernels take.
fn lay_out(
    granted: &Format,
    pixels: PixelFormat,
    wanted: &Source,
    fps: Option<f64>,
) -> Result<Mode> {
    let mut places: Vec<Range<usize>> = Vec::new();
    for plane in &granted.planes {
        let start = places.last().map_or(0, |place| place.end);
        places.push(start..start + (plane.bytes as usize).next_multiple_of(paging::page_size()));
    }
    if is_jpeg(granted.code) {
        let format = FrameFormat::new(pixels, granted.size, None)?;
        return match places.first().is_some_and(|place| !place.is_empty()) {
            true => Ok(Mode {
                format,
                is_jpeg: true,
                fps,
                places,
                needed: vec![1],
                data_offsets: DataOffsets::default(),
                has_room_for_offsets: false,
            }),
            false => Err(Error::input("its buffers have no room; try another --format")),
        };
    }
    let stride = granted.planes.first().map(|plane| plane.stride).filter(|&stride| stride > 0);
    let mut format = FrameFormat::new(pixels, granted.size, stride)?;
    let mut ends = vec![format.frame_bytes()];
    if places.len() > 1 {
        format = format.with_planes_at(
            places
                .iter()
                .zip(&granted.planes)
                .map(|(place, plane)| (place.start, plane.stride as usize)),
        )?;
        ends = format.planes().iter().map(|plane| plane.rows * plane.stride).collect();
    }
    if ends.len() != places.len()
        || ends.iter().zip(&granted.planes).any(|(&end, plane)| end > plane.bytes as usize)
    {
        return Err(Error::input(format!(
            "its buffers are too small for {format}; try another --format"
        )));
    }

    let range = granted.is_full_range.filter(|_| !pixels.is_always_full_range());
    let range = range.map(|is_full| if is_full { Levels::Full } else { Levels::Limited });
    let matrix = granted.is_bt709.then_some(Matrix::Bt709);
    Ok(Mode {
        format: format.with_colour(wanted.matrix.or(matrix), wanted.range.or(range))?,
        is_jpeg: false,
        fps,
        places,
        data_offsets: DataOffsets::default(),
        has_room_for_offsets: ends
            .iter()
            .zip(&granted.planes)
            .any(|(&end, plane)| end < plane.bytes as usize),
        needed: ends,
    })
}

//! Setting a camera's mode and controls, and refusing whatever the driver swapped for an option.

use std::path::Path;

use super::catalogue::cannot_open;
use super::choice::{self, Candidate, describe_modes, is_same_rate, wanted_format};
use super::controls::{given_value, set_control};
use super::formats::{Encoding, format_name, is_read_by_ffmpeg, reading_of};
use super::mode::Mode;
use super::{packed, tegra};
use crate::base::error::{Error, Result};
use crate::image::{FrameFormat, PixelFormat};
use crate::source::{Source, sniff};
use crate::sys::v4l2::{Device, Format, ModeInfo, Rates, Signal};

const MODES_SUGGESTED: usize = 6;
const QUICKEST_BY_DEFAULT: f64 = 60.0;

pub(super) struct Configured {
    pub(super) mode: Mode,
    /// Its size and rate are those of a signal, as an HDMI grabber's are.
    pub(super) follows_signal: bool,
    pub(super) warnings: Vec<String>,
}

/// Why a camera was not configured.
pub(super) enum Unconfigured {
    /// It is busy, gone or without a signal, which may pass.
    Unavailable(Error),
    /// It answers, but not with what is wanted.
    Unsuited(Error),
}

impl From<Error> for Unconfigured {
    fn from(error: Error) -> Self {
        Self::Unsuited(error)
    }
}

impl From<Unconfigured> for Error {
    fn from(unconfigured: Unconfigured) -> Self {
        let (Unconfigured::Unavailable(error) | Unconfigured::Unsuited(error)) = unconfigured;
        error
    }
}

/// Why a mode could not be set.
enum Refusal {
    /// No other mode can be set either.
    Final(Unconfigured),
    /// The format, size or stride.
    Format(String),
    Rate(String),
}

struct Granted {
    format: Format,
    reading: (PixelFormat, Encoding),
    /// The rate that was asked for, for a driver that does not tell its own.
    asked_fps: Option<f64>,
}

struct Negotiation<'a> {
    device: &'a Device,
    path: &'a Path,
    wanted: &'a Source,
    /// The best first.
    candidates: Vec<Candidate>,
    follows_signal: bool,
}

/// `signal` is what [`Device::adopt_signal`] has just found.
pub(super) fn configure(
    device: &Device,
    signal: Option<Signal>,
    path: &Path,
    wanted: &Source,
) -> Result<Configured, Unconfigured> {
    let modes = device.modes();
    let follows_signal = signal.is_some() || modes.iter().all(|mode| mode.index.is_none());
    let in_force = device.format().ok().filter(|_| follows_signal);
    let candidates = choice::candidates(device, &modes, wanted, in_force.as_ref());
    if candidates.is_empty() {
        return Err(nothing_readable(path, &modes).into());
    }
    let negotiation = Negotiation { device, path, wanted, candidates, follows_signal };
    let mut warnings = Vec::new();
    let Granted { format, reading, asked_fps } = negotiation.set_best_mode(&mut warnings)?;
    warnings.extend(set_controls(device, path, wanted)?);

    // A control may have changed the colours' encoding, or the rate.
    let is_same_mode = |now: &Format| (now.code, now.size) == (format.code, format.size);
    let format = device.format().ok().filter(is_same_mode).unwrap_or(format);
    let signal_fps = match signal {
        Some(Signal::Present { fps }) => fps,
        _ => None,
    };
    let fps = rate_in_force(device).or(asked_fps).or(signal_fps);
    let mode = Mode::new(&format, reading, wanted, fps)
        .map_err(|error| Error::input(format!("cannot read the frames of {path:?}: {error}")))?;
    if signal == Some(Signal::Absent) {
        warnings.push(format!(
            "{path:?} has no signal, so any frames are its own: check its cable and the sender"
        ));
    }
    if format.is_interlaced {
        warnings.push(format!(
            "{path:?} is interlaced, and each buffer is read as one picture: set the sender to a progressive mode"
        ));
    }
    Ok(Configured { mode, follows_signal, warnings })
}

impl Negotiation<'_> {
    fn set_best_mode(&self, warnings: &mut Vec<String>) -> Result<Granted, Unconfigured> {
        let in_sensor_mode = self.candidates_in_sensor_mode()?;
        let conflict = in_sensor_mode.first().filter(|it| !it.has_wanted_size(self.wanted));
        let conflict = conflict.map(|Candidate { size: (width, height), .. }| {
            format!("gives {width}x{height} in that sensor_mode: leave out the control, or --size")
        });
        let candidates = if in_sensor_mode.is_empty() {
            self.candidates.iter().collect()
        } else {
            in_sensor_mode
        };
        let best = candidates[0];
        if let Some(format) = wanted_format(self.wanted)
            && !best.has_wanted_format(self.wanted)
        {
            return Err(self.explain(&format!("does not offer {format}"), None).into());
        }
        let (fault, failed) = match self.set_mode(best) {
            Ok(granted) => {
                // Some device trees ignore the control. Some drivers take any size, and misread.
                warnings.extend(conflict.map(|conflict| format!("{:?} {conflict}", self.path)));
                return Ok(granted);
            }
            Err(Refusal::Final(why)) => return Err(why),
            Err(Refusal::Format(fault)) => (conflict.unwrap_or(fault), Some(best)),
            Err(Refusal::Rate(fault)) => (fault, None),
        };
        // What the user left open may go the driver's way. A driver that swaps a format has put
        // its own in force, and one that refuses has kept it.
        let in_force = self.device.format().ok();
        let preferred =
            in_force.as_ref().and_then(|format| self.candidate_for(format, &candidates));
        // Tegra tells the rates of a mode that repeats a size only once that mode is set.
        let repeats = candidates.iter().filter(|it| it.mode.is_repeat && self.device.is_tegra());
        let suits =
            |it: &&Candidate| it.has_wanted_format(self.wanted) && it.has_wanted_size(self.wanted);
        let mut others = repeats.copied().chain(&preferred).filter(suits);
        if let Some(granted) = others.find_map(|other| self.set_mode(other).ok()) {
            return Ok(granted);
        }
        let fault = match in_force.filter(|it| self.follows_signal && reading_of(it.code).is_none())
        {
            Some(Format { code, .. }) => format!(
                "{fault}. Its signal is {code}, which steadyframe cannot read: set the sender to RGB"
            ),
            None => fault,
        };
        Err(self.explain(&fault, failed).into())
    }

    /// Empty unless the user chose one of Tegra's modes by its number.
    fn candidates_in_sensor_mode(&self) -> Result<Vec<&Candidate>> {
        let control = self.device.control(tegra::SENSOR_MODE).filter(|_| self.device.is_tegra());
        let Some(control) = control else { return Ok(Vec::new()) };
        let Some(text) = given_value(self.wanted, &control) else { return Ok(Vec::new()) };
        let (_, number) = set_control(self.device, self.path, &control.name, text)?;
        Ok(self
            .candidates
            .iter()
            .filter(|it| it.mode.index.map(i64::from) == Some(number))
            .collect())
    }

    fn candidate_for(&self, format: &Format, among: &[&Candidate]) -> Option<Candidate> {
        let with_code = || among.iter().filter(|it| it.mode.code == format.code);
        let nearest = with_code().find(|it| it.size == format.size).or(with_code().next())?;
        // Tegra's sizes go with its modes' numbers, so one that it does not list cannot be set.
        (nearest.size == format.size || !self.device.is_tegra())
            .then(|| Candidate::new(self.device, &nearest.mode, format.size))?
    }

    fn set_mode(&self, candidate: &Candidate) -> Result<Granted, Refusal> {
        let code = candidate.mode.code;
        let reading = candidate.reading;
        if candidate.breaks_zero_copy(self.wanted) {
            let sent = if reading.1 == Encoding::Jpeg { "MJPEG" } else { "packed samples" };
            let fault = format!(
                "would send {sent}, whose decoding is a copy: leave out --strict-zero-copy"
            );
            return Err(Refusal::Final(self.explain(&fault, None).into()));
        }
        let size = self.wanted.size.unwrap_or(candidate.size);
        let mut stride = self.wanted.stride;
        let least_stride =
            least_stride(reading, size, stride).map_err(|error| Refusal::Final(error.into()))?;
        if self.device.is_tegra() {
            let stride = *stride.get_or_insert(least_stride.next_multiple_of(tegra::STRIDE));
            tegra::prepare_for_format(self.device, candidate.mode.index, stride);
        }

        let format = match self.device.set_format(code, size, stride.unwrap_or(0)) {
            Ok(format) => format,
            Err(error) if error.raw_os_error() == Some(libc::EINVAL) => {
                let name = format_name(code).unwrap_or_default();
                return Err(Refusal::Format(format!("refuses {}x{} {name}", size.0, size.1)));
            }
            Err(error) => {
                let error = cannot_open(self.path, &error);
                return Err(Refusal::Final(Unconfigured::Unavailable(error)));
            }
        };
        let granted_stride = format.planes.first().map_or(0, |plane| plane.stride);
        if (format.code, format.size) != (code, size)
            || self.wanted.stride.is_some_and(|stride| stride != granted_stride)
        {
            let asked_stride = self.wanted.stride.map(|it| format!(" at a stride of {it}"));
            let asked_stride = asked_stride.unwrap_or_default();
            return Err(Refusal::Format(format!(
                "was asked for {}x{} {code}{asked_stride}, but would give {}x{} {} at a stride of {granted_stride}",
                size.0, size.1, format.size.0, format.size.1, format.code
            )));
        }
        Ok(Granted { format, reading, asked_fps: self.set_rate(candidate)? })
    }

    /// Returns the rate that it asked for.
    fn set_rate(&self, candidate: &Candidate) -> Result<Option<f64>, Refusal> {
        let usual = usual_rate(&candidate.rates).filter(|_| !candidate.mode.is_repeat);
        let asked = self.wanted.fps.or(usual);
        if self.device.is_tegra() {
            // Its control holds the least rate until somebody sets it.
            tegra::set_rate(self.device, asked.unwrap_or(QUICKEST_BY_DEFAULT));
        }
        let fps = tegra_rate(self.device).or_else(|| self.device.set_rate(asked));
        match self.wanted.fps.zip(fps) {
            Some((wanted, fps)) if !is_same_rate(wanted, fps) => {
                Err(Refusal::Rate(format!("was asked for {wanted} fps, but would give {fps:.2}")))
            }
            _ => Ok(asked),
        }
    }

    /// The error, with the modes to try instead of the one that `failed`.
    fn explain(&self, fault: &str, failed: Option<&Candidate>) -> Error {
        // If the user asked for another size or a stride, that may be all that was wrong.
        let failed = failed.filter(|it| {
            it.has_wanted_size(self.wanted)
                && it.mode.steps.is_none()
                && self.wanted.stride.is_none()
        });
        let allowed = self.candidates.iter().filter(|it| !it.breaks_zero_copy(self.wanted));
        let modes = allowed.map(|it| &it.mode);
        let modes = modes.filter(|&mode| failed.is_none_or(|failed| *mode != failed.mode));
        let mut suggestions = describe_modes(modes, self.device.is_tegra());
        suggestions.truncate(MODES_SUGGESTED);
        let mut message = format!("{:?} {fault}. ", self.path);
        if suggestions.is_empty() {
            message += "It lists no other mode that would do";
            if failed.is_some() {
                message += ": look for its driver's messages in `sudo dmesg`";
            }
        } else {
            message += &format!("Its nearest modes are:\n  {}", suggestions.join("\n  "));
        }
        // A signal can change back, so a service manager should try again.
        if self.follows_signal { Error::input(message) } else { Error::settings(message) }
    }
}

/// The bytes of a row with no padding. It also checks the size and the user's `stride`.
fn least_stride(
    (pixels, encoding): (PixelFormat, Encoding),
    size: (u32, u32),
    stride: Option<u32>,
) -> Result<u32> {
    let plane = match encoding {
        Encoding::Packed => packed::plane(&FrameFormat::new(pixels, size, None)?, stride)?,
        _ => FrameFormat::new(pixels, size, stride)?.planes()[0],
    };
    Ok(plane.row_bytes as u32)
}

/// The highest up to 60 fps.
fn usual_rate(rates: &Rates) -> Option<f64> {
    let listed = rates.fps.iter().copied().find(|&rate| rate < QUICKEST_BY_DEFAULT + 1.0)?;
    Some(if rates.is_range { rates.fps[0].min(QUICKEST_BY_DEFAULT) } else { listed })
}

fn tegra_rate(device: &Device) -> Option<f64> {
    device.is_tegra().then(|| tegra::rate(device)).flatten()
}

fn rate_in_force(device: &Device) -> Option<f64> {
    tegra_rate(device).or_else(|| device.set_rate(None))
}

/// Sets the user's controls in their order, and returns any warnings.
fn set_controls(device: &Device, path: &Path, wanted: &Source) -> Result<Vec<String>> {
    let mut warnings = Vec::new();
    for (name, text) in &wanted.controls {
        let (control, value) = set_control(device, path, name, text)?;
        let highest = tegra::highest_effective(&control);
        if device.is_tegra() && value > highest {
            warnings.push(format!(
                "from JetPack 6 on, the driver ignores the highest {}: give {highest}",
                control.name
            ));
        }
    }
    Ok(warnings)
}

fn nothing_readable(path: &Path, modes: &[ModeInfo]) -> Error {
    let mut codes: Vec<_> = modes.iter().map(|mode| mode.code.to_string()).collect();
    codes.dedup();
    let remedy = if modes.iter().any(|mode| is_read_by_ffmpeg(mode.code)) {
        format!("Pipe it in:\n  {}", sniff::ffmpeg_line("-f v4l2", Some(path)))
    } else {
        "If it has another node or setting with a YUV, RGB or Bayer format, use that: `steadyframe \
         cameras` lists them. Or have its maker's software write raw frames to `steadyframe run \
         --source - --size WxH --format FORMAT`"
            .into()
    };
    Error::input(format!(
        "{path:?} has no format that steadyframe reads, but only [{}]. {remedy}",
        codes.join(", ")
    ))
}

//! Sets a camera's mode and controls.
//!
//! A V4L2 driver may substitute another format, size, stride or rate for the one that it is asked
//! for. A substitute for something that the user gave is an error, which lists the nearest modes.

use std::path::Path;

use super::choice::{self, Candidate, describe_modes, is_same_rate, wanted_format};
use super::controls::{given_value, set_control};
use super::discovery::cannot_open;
use super::formats::{CaptureFormat, Encoding, is_read_by_ffmpeg};
use super::mode::Mode;
use super::{packed, tegra};
use crate::base::error::{Error, Result};
use crate::image::FrameFormat;
use crate::source::{Source, file::sniff};
use crate::sys::v4l2::{Device, Format, ModeInfo, Rates, Signal};

const MAX_SUGGESTED_MODES: usize = 6;
/// If the user gives no rate, the highest up to this one is asked for.
const DEFAULT_MAX_FPS: f64 = 60.0;

pub(super) struct Configured {
    pub(super) mode: Mode,
    /// The camera's size and rate are those of a signal, as an HDMI grabber's are.
    pub(super) follows_signal: bool,
    pub(super) warnings: Vec<String>,
}

/// Why a camera was not configured. Only the reconnector treats the two kinds differently.
pub(super) enum ConfigError {
    /// The camera is busy, gone or without a signal, which may pass.
    Unavailable(Error),
    /// The camera answers, but does not offer what is wanted.
    Mismatch(Error),
}

impl From<Error> for ConfigError {
    fn from(error: Error) -> Self {
        Self::Mismatch(error)
    }
}

impl From<ConfigError> for Error {
    fn from(error: ConfigError) -> Self {
        match error {
            ConfigError::Unavailable(error) | ConfigError::Mismatch(error) => error,
        }
    }
}

/// Why one candidate could not be set. A text describes the problem, and follows the camera's path
/// in a message.
enum ModeError {
    /// No other candidate needs to be tried.
    Fatal(ConfigError),
    /// The driver refused or changed the format, the size or the stride.
    Format(String),
    /// The driver changed the rate.
    Rate(String),
}

/// A mode that the driver has accepted.
struct Granted {
    format: Format,
    capture_format: CaptureFormat,
    /// The rate that was asked for. It stands in for that of a driver that reports none.
    asked_fps: Option<f64>,
}

/// Sets the mode that best suits the `wanted` options, and then the user's controls. `signal` is
/// what [`Device::adopt_signal`] has just returned.
pub(super) fn configure(
    device: &Device,
    signal: Option<Signal>,
    path: &Path,
    wanted: &Source,
) -> Result<Configured, ConfigError> {
    let modes = device.modes();
    let lists_no_sizes = modes.iter().all(|mode| mode.index.is_none());
    let follows_signal = signal.is_some() || lists_no_sizes;
    let signal_format = device.format().ok().filter(|_| follows_signal);
    let candidates = choice::candidates(device, &modes, wanted, signal_format.as_ref());
    if candidates.is_empty() {
        return Err(no_readable_format(path, &modes).into());
    }
    let negotiation = Negotiation { device, path, wanted, candidates, follows_signal };
    let mut warnings = Vec::new();
    let Granted { mut format, capture_format, asked_fps } =
        negotiation.set_best_mode(&mut warnings)?;
    warnings.extend(set_controls(device, path, wanted)?);

    // A control may have changed the colour encoding or the rate, so both are read again.
    if let Ok(current) = device.format()
        && current.code == format.code
        && current.size == format.size
    {
        format = current;
    }
    let signal_fps = match signal {
        Some(Signal::Present { fps }) => fps,
        _ => None,
    };
    let fps = current_rate(device).or(asked_fps).or(signal_fps);
    let mode = Mode::new(&format, capture_format, wanted, fps)
        .map_err(|error| Error::input(format!("cannot read the frames of {path:?}: {error}")))?;

    if signal == Some(Signal::Absent) {
        warnings.push(format!(
            "{path:?} has no signal, so any frames are its own: check its cable and the sender"
        ));
    }
    if format.is_interlaced {
        warnings.push(format!(
            "{path:?} is interlaced, and each buffer is read as one picture: set the sender to a \
             progressive mode"
        ));
    }
    Ok(Configured { mode, follows_signal, warnings })
}

struct Negotiation<'a> {
    device: &'a Device,
    path: &'a Path,
    wanted: &'a Source,
    /// The best first. There is at least one.
    candidates: Vec<Candidate>,
    follows_signal: bool,
}

impl Negotiation<'_> {
    /// Sets the best candidate or, if the driver refuses that, a fallback.
    fn set_best_mode(&self, warnings: &mut Vec<String>) -> Result<Granted, ConfigError> {
        let mut candidates = self.candidates_in_given_sensor_mode()?;
        let size_conflict = candidates.first().and_then(|best| self.sensor_mode_conflict(best));
        if candidates.is_empty() {
            candidates = self.candidates.iter().collect();
        }
        let best = candidates[0];
        if let Some(format) = wanted_format(self.wanted)
            && !best.has_wanted_format(self.wanted)
        {
            return Err(self.error(&format!("does not offer {format}"), None).into());
        }

        let (mut problem, refused) = match self.set_mode(best) {
            Ok(granted) => {
                // The conflict is only a warning then. Some device trees ignore `sensor_mode`, while
                // some drivers accept any size and then misread the sensor.
                if let Some(conflict) = size_conflict {
                    warnings.push(format!("{:?} {conflict}", self.path));
                }
                return Ok(granted);
            }
            Err(ModeError::Fatal(error)) => return Err(error),
            Err(ModeError::Format(problem)) => (size_conflict.unwrap_or(problem), Some(best)),
            Err(ModeError::Rate(problem)) => (problem, None),
        };

        // A driver that substitutes a format has set its own, and one that refuses has kept its own.
        let current = self.device.format().ok();
        if let Some(granted) = self.set_fallback_mode(&candidates, current.as_ref()) {
            return Ok(granted);
        }
        if let Some(Format { code, .. }) = current
            && self.follows_signal
            && CaptureFormat::of(code).is_none()
        {
            problem += &format!(
                ". Its signal is {code}, which steadyframe cannot read: set the sender to RGB"
            );
        }
        Err(self.error(&problem, refused).into())
    }

    /// Tries the modes that might work although the best candidate did not. They must still have the
    /// format and the size that the user gave, if any.
    fn set_fallback_mode(
        &self,
        candidates: &[&Candidate],
        current: Option<&Format>,
    ) -> Option<Granted> {
        let drivers_choice = current.and_then(|format| self.candidate_for(format, candidates));
        let mut fallbacks: Vec<&Candidate> = Vec::new();
        // Tegra reports the rates of a mode that repeats a size only once that mode is set.
        if self.device.is_tegra() {
            fallbacks.extend(candidates.iter().filter(|candidate| candidate.mode.is_duplicate));
        }
        fallbacks.extend(&drivers_choice);
        fallbacks.retain(|candidate| {
            candidate.has_wanted_format(self.wanted) && candidate.has_wanted_size(self.wanted)
        });
        fallbacks.into_iter().find_map(|candidate| self.set_mode(candidate).ok())
    }

    /// If the user chose one of Tegra's modes with `--control sensor_mode`, sets that control and
    /// returns the candidates in that mode. Otherwise returns none.
    fn candidates_in_given_sensor_mode(&self) -> Result<Vec<&Candidate>> {
        if self.device.is_tegra()
            && let Some(control) = self.device.control(tegra::SENSOR_MODE)
            && let Some(text) = given_value(self.wanted, &control)
        {
            let (_, number) = set_control(self.device, self.path, &control.name, text)?;
            let is_in_mode =
                |candidate: &&Candidate| candidate.mode.index.map(i64::from) == Some(number);
            return Ok(self.candidates.iter().filter(is_in_mode).collect());
        }
        Ok(Vec::new())
    }

    /// Describes the problem, if the user gave a `sensor_mode` and a size that it does not have.
    fn sensor_mode_conflict(&self, in_sensor_mode: &Candidate) -> Option<String> {
        if in_sensor_mode.has_wanted_size(self.wanted) {
            return None;
        }
        let (width, height) = in_sensor_mode.size;
        Some(format!(
            "gives {width}x{height} in that sensor_mode: leave out the control, or --size"
        ))
    }

    /// Returns a candidate with the code and the size of `format`, if its code is `among` these.
    fn candidate_for(&self, format: &Format, among: &[&Candidate]) -> Option<Candidate> {
        let with_code = || among.iter().filter(|candidate| candidate.mode.code == format.code);
        let listed = match with_code().find(|candidate| candidate.size == format.size) {
            Some(same_size) => same_size,
            // Tegra's sizes go with its modes' numbers, so one that it does not list cannot be set.
            None if self.device.is_tegra() => return None,
            None => with_code().next()?,
        };
        Candidate::new(self.device, &listed.mode, format.size)
    }

    fn set_mode(&self, candidate: &Candidate) -> Result<Granted, ModeError> {
        if candidate.breaks_zero_copy(self.wanted) {
            let is_jpeg = candidate.format.encoding == Encoding::Jpeg;
            let encoding = if is_jpeg { "MJPEG" } else { "packed samples" };
            let problem = format!(
                "would send {encoding}, whose decoding is a copy: leave out --strict-zero-copy"
            );
            return Err(ModeError::Fatal(self.error(&problem, None).into()));
        }
        let format = self.set_format(candidate)?;
        let asked_fps = self.set_rate(candidate)?;
        Ok(Granted { format, capture_format: candidate.format, asked_fps })
    }

    /// Sets the format, the size and the stride, and checks that the driver took them unchanged.
    fn set_format(&self, candidate: &Candidate) -> Result<Format, ModeError> {
        let code = candidate.mode.code;
        let size = self.wanted.size.unwrap_or(candidate.size);
        let (width, height) = size;
        let row_bytes = row_bytes(candidate.format, size, self.wanted.stride)
            .map_err(|error| ModeError::Fatal(error.into()))?;
        let mut stride = self.wanted.stride.unwrap_or(0);
        if self.device.is_tegra() {
            stride =
                self.wanted.stride.unwrap_or(row_bytes.next_multiple_of(tegra::STRIDE_ALIGNMENT));
            tegra::prepare_for_format(self.device, candidate.mode.index, stride);
        }

        let granted = match self.device.set_format(code, size, stride) {
            Ok(granted) => granted,
            Err(error) if error.raw_os_error() == Some(libc::EINVAL) => {
                let name = candidate.format.name();
                return Err(ModeError::Format(format!("refuses {width}x{height} {name}")));
            }
            Err(error) => {
                let error = cannot_open(self.path, &error);
                return Err(ModeError::Fatal(ConfigError::Unavailable(error)));
            }
        };
        let granted_stride = granted.planes.first().map_or(0, |plane| plane.stride);
        let has_wanted_stride = self.wanted.stride.is_none_or(|stride| stride == granted_stride);
        if granted.code == code && granted.size == size && has_wanted_stride {
            return Ok(granted);
        }
        let mut asked = format!("{width}x{height} {code}");
        if let Some(stride) = self.wanted.stride {
            asked += &format!(" at a stride of {stride}");
        }
        Err(ModeError::Format(format!(
            "was asked for {asked}, but would give {}x{} {} at a stride of {granted_stride}",
            granted.size.0, granted.size.1, granted.code
        )))
    }

    /// Asks for the user's rate or else a default one, and returns the rate that was asked for.
    fn set_rate(&self, candidate: &Candidate) -> Result<Option<f64>, ModeError> {
        // The listed rates of a duplicate mode are those of another mode.
        let default =
            if candidate.mode.is_duplicate { None } else { default_rate(&candidate.rates) };
        let asked = self.wanted.fps.or(default);
        let mut granted = None;
        if self.device.is_tegra() {
            // Some rate must be set, because Tegra's control holds its minimum until then.
            tegra::set_rate(self.device, asked.unwrap_or(DEFAULT_MAX_FPS));
            granted = tegra::rate(self.device);
        }
        if granted.is_none() {
            granted = match asked {
                Some(fps) => self.device.set_rate(fps),
                None => self.device.rate(),
            };
        }
        if let Some(wanted) = self.wanted.fps
            && let Some(granted) = granted
            && !is_same_rate(wanted, granted)
        {
            let problem = format!("was asked for {wanted} fps, but would give {granted:.2}");
            return Err(ModeError::Rate(problem));
        }
        Ok(asked)
    }

    /// Returns the error for a `problem`, with modes to try instead of any that was `refused`.
    fn error(&self, problem: &str, refused: Option<&Candidate>) -> Error {
        // A refused mode is still worth suggesting if only the size or the stride may have been wrong.
        let ruled_out = refused.filter(|candidate| {
            candidate.has_wanted_size(self.wanted)
                && candidate.mode.steps.is_none()
                && self.wanted.stride.is_none()
        });
        let modes = self
            .candidates
            .iter()
            .filter(|candidate| !candidate.breaks_zero_copy(self.wanted))
            .map(|candidate| &candidate.mode)
            .filter(|&mode| ruled_out.is_none_or(|ruled_out| *mode != ruled_out.mode));
        let mut suggestions = describe_modes(modes, self.device.is_tegra());
        suggestions.truncate(MAX_SUGGESTED_MODES);

        let mut message = format!("{:?} {problem}. ", self.path);
        if suggestions.is_empty() {
            message += "It lists no other mode that would do";
            if ruled_out.is_some() {
                message += ": look for its driver's messages in `sudo dmesg`";
            }
        } else {
            message += &format!("Its nearest modes are:\n  {}", suggestions.join("\n  "));
        }
        // A signal can change back, so the error is of the kind after which a service is restarted.
        if self.follows_signal { Error::input(message) } else { Error::settings(message) }
    }
}

/// Returns the bytes in a row without padding. Fails if the size or the user's `stride` is invalid.
fn row_bytes(format: CaptureFormat, size: (u32, u32), stride: Option<u32>) -> Result<u32> {
    let plane = match format.encoding {
        Encoding::Packed => packed::plane(&FrameFormat::new(format.pixels, size, None)?, stride)?,
        _ => FrameFormat::new(format.pixels, size, stride)?.planes()[0],
    };
    Ok(plane.row_bytes as u32)
}

/// Returns the highest of the `rates` up to about [`DEFAULT_MAX_FPS`], if any is that low.
fn default_rate(rates: &Rates) -> Option<f64> {
    let listed = rates.fps.iter().copied().find(|&fps| fps < DEFAULT_MAX_FPS + 1.0)?;
    Some(if rates.is_range { rates.fps[0].min(DEFAULT_MAX_FPS) } else { listed })
}

fn current_rate(device: &Device) -> Option<f64> {
    if device.is_tegra()
        && let Some(fps) = tegra::rate(device)
    {
        return Some(fps);
    }
    device.rate()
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

fn no_readable_format(path: &Path, modes: &[ModeInfo]) -> Error {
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

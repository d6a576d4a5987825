//! A raw sensor's picture: its shift, black level, level window and gamma, and the loops for exposure
//! and white balance.

mod balance;
mod exposure;
mod findings;
mod options;
mod sample;
mod scaler;
mod shift;
#[cfg(test)]
mod tests;
mod tuner;
mod window;

pub(crate) use exposure::{Exposure, Knob, Setting};
use findings::Findings;
pub(crate) use findings::RawReporter;
pub(crate) use options::RawOptions;
use scaler::KeptScale;
pub(crate) use scaler::Scaler;
use shift::ShiftCheck;
pub(crate) use tuner::{Control, RawControls, Tuner, Tuning};
pub(crate) use window::WindowOption;
use window::{UsedRange, WindowFit};

use crate::base::error::{Error, Result};
use crate::image::{FrameFormat, Gains, Gamma, PixelFormat, Scale};
use crate::timing::RawInfo;

/// Where the samples come from, which gives the defaults.
pub(crate) enum Origin {
    File,
    Synthetic,
    /// The program's frames, which may lie where only the GPU can read them.
    Fed,
    Camera {
        alignment: Alignment,
        is_exposed_by_hand: bool,
    },
    Saved {
        shift: u32,
        black_level: u32,
        gamma: Gamma,
        has_window: bool,
    },
}

/// Where a camera is expected to put a sample in its word.
pub(crate) enum Alignment {
    V4l2,
    /// A Tegra's name, and the bit below which that puts it.
    Chip(&'static str, u32),
    /// The camera packs its samples, and we make the words.
    Unpacked,
}

impl Origin {
    fn is_camera(&self) -> bool {
        matches!(self, Self::Camera { .. })
    }

    /// Whether its frames are unknown to us, and the host can read them.
    fn is_examined(&self) -> bool {
        matches!(self, Self::File | Self::Camera { .. })
    }

    /// With the reason for it.
    fn default_shift(&self, bits: u32) -> (u32, String) {
        match self {
            Self::Saved { shift, .. } => (*shift, "as saved".into()),
            Self::Camera { alignment: Alignment::Unpacked, .. } => (0, "as unpacked".into()),
            Self::Camera { alignment: Alignment::Chip(chip, top), .. } if bits > 8 => {
                (top.saturating_sub(bits), format!("as on {chip}"))
            }
            Self::Fed if !bits.is_multiple_of(8) => (0, "as V4L2 defines it; unchecked".into()),
            _ => (0, "as V4L2 defines it".into()),
        }
    }
}

/// What was decided.
pub(crate) struct Raw {
    raw_options: RawOptions,
    pixels: PixelFormat,
    pub(crate) scaler: Scaler,
    /// Before any frame was seen.
    initial: RawInfo,
    pub(crate) gamma: Gamma,
    gains: Gains,
    keeps_saved_gains: bool,
    balances: bool,
    pub(crate) exposes: bool,
    pub(crate) exposure: Option<(Exposure, Control)>,
}

impl Raw {
    /// `None` for a format that is not raw.
    pub(crate) fn new(
        raw_options: RawOptions,
        format: &FrameFormat,
        origin: &Origin,
    ) -> Result<Option<Self>> {
        let pixels = format.pixels;
        raw_options.check(pixels, origin)?;
        if !pixels.is_raw() {
            return Ok(None);
        }
        let is_automatic = origin.is_camera() && pixels.is_bayer() && !raw_options.is_neutral;
        let is_saved = matches!(origin, Origin::Saved { .. });
        let kept = KeptScale {
            shift: is_saved && raw_options.shift.is_none(),
            levels: is_saved && !raw_options.sets_levels(),
        };
        let (shift, shift_reason) = match raw_options.shift {
            Some(shift) => (shift, "as asked".into()),
            None => origin.default_shift(pixels.bits()),
        };
        let (saved_black, default_gamma) = match *origin {
            Origin::Saved { black_level, gamma, .. } if !raw_options.is_neutral => {
                (black_level, gamma)
            }
            _ => (0, if is_automatic { Gamma::Srgb } else { Gamma::Linear }),
        };
        let black_level = match raw_options.window_in_use() {
            Some(_) => 0,
            None => raw_options.black_level.unwrap_or(saved_black),
        };
        let mut scale = Scale { shift, black: black_level, ..Scale::plain(pixels.bits()) };
        check_scale(scale, pixels)?;
        let mut level_window = None;
        if let Some(WindowOption::Fixed { low, high }) = raw_options.window {
            [scale.black, scale.white] = [low, high];
            level_window = Some(format!("{low}:{high}"));
        } else if kept.levels && matches!(origin, Origin::Saved { has_window: true, .. }) {
            level_window = Some("saved".into());
        }
        let gamma = raw_options.gamma.unwrap_or(default_gamma);
        let is_by_hand = matches!(origin, Origin::Camera { is_exposed_by_hand: true, .. });
        Ok(Some(Self {
            raw_options,
            pixels,
            scaler: Scaler::new(
                format,
                scale,
                kept,
                to_be_found(raw_options, pixels, origin, shift),
            ),
            initial: RawInfo {
                shift,
                shift_reason,
                black_level,
                level_window,
                gamma: gamma.to_string(),
                ..RawInfo::default()
            },
            gamma,
            gains: raw_options.gains.map_or(Ok(Gains::NEUTRAL), Gains::new)?,
            keeps_saved_gains: is_saved
                && pixels.is_bayer()
                && (raw_options.gains, raw_options.balances, raw_options.is_neutral)
                    == (None, None, false),
            balances: raw_options.balances.unwrap_or(is_automatic && raw_options.gains.is_none()),
            exposes: raw_options.exposes.unwrap_or(is_automatic && !is_by_hand),
            exposure: None,
        }))
    }

    /// The loops need the `stats` branch. Without it those that are only defaults are left off.
    pub(crate) fn require_stats(&mut self, has_stats: bool) -> Result<Option<String>> {
        if has_stats || !(self.balances || self.exposes) {
            return Ok(None);
        }
        let fault = "automatic exposure and white balance need the stats branch: add it to --branches, or give --neutral";
        self.balances = false;
        self.exposes = false;
        match [self.raw_options.balances, self.raw_options.exposes].contains(&Some(true)) {
            true => Err(Error::settings(fault)),
            false => Ok(Some(fault.into())),
        }
    }

    pub(crate) fn start(mut self) -> (Tuning, Option<Tuner>, RawReporter) {
        let white_balance = match (self.balances, self.keeps_saved_gains) {
            (true, _) => "auto".into(),
            (false, true) => "saved".into(),
            (false, false) => {
                self.gains.to_rgb().map(|gain| ((gain * 1e3).round() / 1e3).to_string()).join(",")
            }
        };
        let auto_exposure = self.exposure.is_some();
        let reporter = RawReporter {
            initial: RawInfo { white_balance, auto_exposure, ..self.initial },
            is_grey: !self.pixels.is_bayer(),
            latest: self.scaler.findings,
            reports: self.scaler.reports(),
        };
        let mut tuning = Tuning::new(Some(self.scaler), self.gains, self.keeps_saved_gains);
        let tuner = (self.balances || auto_exposure)
            .then(|| tuning.tuner(self.gamma, self.balances, self.exposure));
        (tuning, tuner, reporter)
    }
}

/// The findings before the first frame, which say what is to be looked for.
fn to_be_found(
    raw_options: RawOptions,
    pixels: PixelFormat,
    origin: &Origin,
    shift: u32,
) -> Findings {
    let bits = pixels.bits();
    let is_unpacked = matches!(origin, Origin::Camera { alignment: Alignment::Unpacked, .. });
    let may_be_wrong = !is_unpacked || shift > 0;
    let checks_shift = origin.is_examined() && may_be_wrong && !bits.is_multiple_of(8);
    let has_fixed_window = matches!(raw_options.window, Some(WindowOption::Fixed { .. }));
    let has_window = raw_options.window_in_use().is_some();
    let finds_black = origin.is_camera()
        && pixels.is_bayer()
        && !(raw_options.is_neutral || raw_options.black_level.is_some() || has_window);
    let watches_range = origin.is_examined()
        && bits == 16
        && raw_options.window.is_none()
        && !raw_options.is_neutral;
    Findings {
        check: checks_shift.then(|| ShiftCheck::new(bits, shift)),
        is_shift_given: raw_options.shift.is_some(),
        found_black: finds_black.then_some(0),
        used_range: watches_range.then_some(UsedRange::Unknown),
        window_fit: (origin.is_examined() && has_fixed_window).then_some(WindowFit::Unknown),
        is_window_asked_for: raw_options.window == Some(WindowOption::Automatic),
        may_start_window: watches_range
            && origin.is_camera()
            && !pixels.is_bayer()
            && raw_options.black_level.is_none()
            && raw_options.exposes != Some(true),
        ..Findings::default()
    }
}

fn check_scale(scale: Scale, pixels: PixelFormat) -> Result<()> {
    let bits = scale.bits;
    let spare_bits = scale.spare_bits();
    if scale.shift > spare_bits {
        return Err(Error::settings(format!(
            "{pixels} has {spare_bits} bits to spare: give a --shift of {spare_bits} or less"
        )));
    }
    let darkest_half = scale.most() / 2;
    if scale.black > darkest_half {
        return Err(Error::settings(format!(
            "--black-level counts in the {bits} bits of {pixels}, after the shift: give 0 to {darkest_half}"
        )));
    }
    Ok(())
}

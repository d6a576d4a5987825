//! A raw sensor's picture: its shift, black level, level window and gamma, and the loops for exposure
//! and white balance.

mod balance;
mod exposure;
mod findings;
mod sample;
mod scaler;
mod shift;
#[cfg(test)]
mod tests;
mod tuner;
mod window;
mod wishes;

pub(crate) use exposure::{Exposure, Knob, Setting};
use findings::Findings;
pub(crate) use findings::RawReporter;
use scaler::KeptScale;
pub(crate) use scaler::Scaler;
use shift::ShiftCheck;
pub(crate) use tuner::{Control, Dials, Tuner, Tuning};
pub(crate) use window::WindowWish;
use window::{UsedRange, WindowFit};
pub(crate) use wishes::Wishes;

use crate::error::{Error, Result};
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
    wishes: Wishes,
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
        wishes: Wishes,
        format: &FrameFormat,
        origin: &Origin,
    ) -> Result<Option<Self>> {
        let pixels = format.pixels;
        wishes.check(pixels, origin)?;
        if !pixels.is_raw() {
            return Ok(None);
        }
        let is_automatic = origin.is_camera() && pixels.is_bayer() && !wishes.is_neutral;
        let is_saved = matches!(origin, Origin::Saved { .. });
        let kept = KeptScale {
            shift: is_saved && wishes.shift.is_none(),
            levels: is_saved && !wishes.sets_levels(),
        };
        let (shift, shift_reason) = match wishes.shift {
            Some(shift) => (shift, "as asked".into()),
            None => origin.default_shift(pixels.bits()),
        };
        let (saved_black, default_gamma) = match *origin {
            Origin::Saved { black_level, gamma, .. } if !wishes.is_neutral => (black_level, gamma),
            _ => (0, if is_automatic { Gamma::Srgb } else { Gamma::Linear }),
        };
        let black_level = match wishes.window_in_use() {
            Some(_) => 0,
            None => wishes.black_level.unwrap_or(saved_black),
        };
        let mut scale = Scale { shift, black: black_level, ..Scale::plain(pixels.bits()) };
        check_scale(scale, pixels)?;
        let mut level_window = None;
        if let Some(WindowWish::Fixed { low, high }) = wishes.window {
            [scale.black, scale.white] = [low, high];
            level_window = Some(format!("{low}:{high}"));
        } else if kept.levels && matches!(origin, Origin::Saved { has_window: true, .. }) {
            level_window = Some("saved".into());
        }
        let gamma = wishes.gamma.unwrap_or(default_gamma);
        let is_by_hand = matches!(origin, Origin::Camera { is_exposed_by_hand: true, .. });
        Ok(Some(Self {
            wishes,
            pixels,
            scaler: Scaler::new(format, scale, kept, to_be_found(wishes, pixels, origin, shift)),
            initial: RawInfo {
                shift,
                shift_reason,
                black_level,
                level_window,
                gamma: gamma.to_string(),
                ..RawInfo::default()
            },
            gamma,
            gains: wishes.gains.map_or(Ok(Gains::NEUTRAL), Gains::new)?,
            keeps_saved_gains: is_saved
                && pixels.is_bayer()
                && (wishes.gains, wishes.balances, wishes.is_neutral) == (None, None, false),
            balances: wishes.balances.unwrap_or(is_automatic && wishes.gains.is_none()),
            exposes: wishes.exposes.unwrap_or(is_automatic && !is_by_hand),
            exposure: None,
        }))
    }

    /// The loops need the `stats` branch. Without it those that are only defaults are left off.
    pub(crate) fn require_stats(&mut self, has_stats: bool) -> Result<Option<String>> {
        if has_stats || !(self.balances || self.exposes) {
            return Ok(None);
        }
        let fault = "automatic exposure and white balance need the stats branch: add it to --branches, or give --neutral";
        (self.balances, self.exposes) = (false, false);
        match [self.wishes.balances, self.wishes.exposes].contains(&Some(true)) {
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
fn to_be_found(wishes: Wishes, pixels: PixelFormat, origin: &Origin, shift: u32) -> Findings {
    let bits = pixels.bits();
    let is_unpacked = matches!(origin, Origin::Camera { alignment: Alignment::Unpacked, .. });
    let may_be_wrong = !is_unpacked || shift > 0;
    let checks_shift = origin.is_examined() && may_be_wrong && !bits.is_multiple_of(8);
    let has_fixed_window = matches!(wishes.window, Some(WindowWish::Fixed { .. }));
    let has_window = wishes.window_in_use().is_some();
    let finds_black = origin.is_camera()
        && pixels.is_bayer()
        && !(wishes.is_neutral || wishes.black_level.is_some() || has_window);
    let watches_range =
        origin.is_examined() && bits == 16 && wishes.window.is_none() && !wishes.is_neutral;
    Findings {
        check: checks_shift.then(|| ShiftCheck::new(bits, shift)),
        is_shift_given: wishes.shift.is_some(),
        found_black: finds_black.then_some(0),
        used_range: watches_range.then_some(UsedRange::Unknown),
        window_fit: (origin.is_examined() && has_fixed_window).then_some(WindowFit::Unknown),
        is_window_asked_for: wishes.window == Some(WindowWish::Automatic),
        may_start_window: watches_range
            && origin.is_camera()
            && !pixels.is_bayer()
            && wishes.black_level.is_none()
            && wishes.exposes != Some(true),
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

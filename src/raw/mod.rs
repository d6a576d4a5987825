//! A raw sensor's picture: its shift, black level and gamma, and the loops for exposure and white
//! balance.

mod balance;
mod exposure;
mod sample;
#[cfg(test)]
mod tests;
mod tuner;

pub(crate) use exposure::{Exposure, Knob, Setting};
pub(crate) use sample::Sample;
pub(crate) use tuner::{Control, Dials, Tuner, Tuning};

use crate::error::{Error, Result};
use crate::image::{Gains, Gamma, PixelFormat, Scale};
use crate::ledger::RawInfo;

/// What the user asked for.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Wishes {
    pub(crate) shift: Option<u32>,
    pub(crate) black_level: Option<u32>,
    pub(crate) gamma: Option<Gamma>,
    pub(crate) gains: Option<[f32; 3]>,
    pub(crate) balances: Option<bool>,
    pub(crate) exposes: Option<bool>,
    pub(crate) is_neutral: bool,
}

/// Where the samples come from, which gives the defaults.
pub(crate) enum Origin {
    File,
    /// With the chip's name, if it is a Tegra, and the bit below which that puts its samples.
    Camera {
        chip: Option<(String, u32)>,
        is_exposed_by_hand: bool,
    },
    Saved {
        shift: u32,
        black_level: u32,
        gamma: Gamma,
    },
}

/// What was decided.
pub(crate) struct Raw {
    wishes: Wishes,
    scale: Scale,
    /// Why the shift is what it is.
    reason: String,
    /// Only a camera that is no Tegra can be trusted to follow V4L2.
    is_shift_doubtful: bool,
    pub(crate) gamma: Gamma,
    gains: Gains,
    keeps_saved_gains: bool,
    /// The black level is to be found in the first frame.
    finds_black: bool,
    balances: bool,
    pub(crate) exposes: bool,
    pub(crate) exposure: Option<(Exposure, Control)>,
}

impl Raw {
    /// `None` for a format that is not raw.
    pub(crate) fn new(wishes: Wishes, pixels: PixelFormat, origin: Origin) -> Result<Option<Self>> {
        let bits = pixels.bits();
        check(wishes, pixels, matches!(origin, Origin::Camera { .. }))?;
        let is_automatic =
            matches!(origin, Origin::Camera { .. }) && pixels.is_bayer() && !wishes.is_neutral;
        let (shift, reason) = match (wishes.shift, &origin) {
            (Some(shift), _) => (shift, "as asked".into()),
            (None, Origin::Saved { shift, .. }) => (*shift, "as saved".into()),
            (None, Origin::Camera { chip: Some((chip, top)), .. }) if bits > 8 => {
                (top.saturating_sub(bits), format!("as on {chip}"))
            }
            (None, _) => (0, "as V4L2 defines it".into()),
        };
        let (black, gamma) = match origin {
            Origin::Saved { black_level, gamma, .. } if !wishes.is_neutral => (black_level, gamma),
            _ => (0, if is_automatic { Gamma::Srgb } else { Gamma::Linear }),
        };
        let is_by_hand = matches!(origin, Origin::Camera { is_exposed_by_hand: true, .. });
        let raw = Self {
            wishes,
            scale: Scale { bits, shift, black: wishes.black_level.unwrap_or(black) },
            reason,
            is_shift_doubtful: !matches!(origin, Origin::Camera { chip: None, .. }),
            gamma: wishes.gamma.unwrap_or(gamma),
            gains: wishes.gains.map_or(Ok(Gains::NEUTRAL), Gains::new)?,
            keeps_saved_gains: matches!(origin, Origin::Saved { .. })
                && pixels.is_bayer()
                && (wishes.gains, wishes.balances, wishes.is_neutral) == (None, None, false),
            finds_black: is_automatic && wishes.black_level.is_none(),
            balances: wishes.balances.unwrap_or(is_automatic && wishes.gains.is_none()),
            exposes: wishes.exposes.unwrap_or(is_automatic && !is_by_hand),
            exposure: None,
        };
        let (spare_bits, darkest_half) = (bits.next_multiple_of(8) - bits, raw.scale.most() / 2);
        if raw.scale.shift > spare_bits {
            return Err(Error::settings(format!(
                "{pixels} has {spare_bits} bits to spare: give a --shift of {spare_bits} or less"
            )));
        }
        if raw.scale.black > darkest_half {
            return Err(Error::settings(format!(
                "--black-level counts in the {bits} bits of {pixels}, after the shift: give 0 to {darkest_half}"
            )));
        }
        Ok(pixels.is_raw().then_some(raw))
    }

    /// Holds the shift against a first frame, and returns a warning if that is at odds with it.
    pub(crate) fn check_against(&mut self, sample: &Sample) -> Option<String> {
        let (assumed, better) =
            (self.scale.shift, sample.better_shift(self.scale.shift, self.is_shift_doubtful));
        let warning = match (better, self.wishes.shift) {
            (Some(shift), Some(_)) => Some(format!(
                "the samples seem to need --shift {shift}, not {assumed}: leave the option out to have it found"
            )),
            (Some(shift), None) => {
                (self.scale.shift, self.reason) =
                    (shift, format!("as the samples show, and not {assumed} {}", self.reason));
                None
            }
            (None, _) if self.scale.bits.is_multiple_of(8) => None,
            (None, _) => {
                self.reason += if sample.is_telling() {
                    "; the samples agree"
                } else {
                    "; the first frame was too flat to check it"
                };
                None
            }
        };
        if self.finds_black {
            self.scale.black = sample.black_level(self.scale.shift);
        }
        warning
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

    pub(crate) fn start(self) -> (Tuning, Option<Tuner>, RawInfo) {
        let white_balance = match (self.balances, self.keeps_saved_gains) {
            (true, _) => "auto".into(),
            (false, true) => "saved".into(),
            (false, false) => {
                self.gains.to_rgb().map(|gain| ((gain * 1e3).round() / 1e3).to_string()).join(",")
            }
        };
        let info = RawInfo {
            shift: self.scale.shift,
            shift_reason: self.reason,
            black_level: self.scale.black,
            gamma: self.gamma.to_string(),
            white_balance,
            auto_exposure: self.exposure.is_some(),
        };
        let mut tuning = Tuning::fixed(self.scale, self.gains, self.keeps_saved_gains);
        let tuner = (self.balances || info.auto_exposure)
            .then(|| tuning.tuner(self.gamma, self.balances, self.exposure));
        (tuning, tuner, info)
    }
}

/// Switching something off is always allowed, so that one line of options suits any source.
fn check(wishes: Wishes, pixels: PixelFormat, is_camera: bool) -> Result<()> {
    let Wishes { shift, black_level, gamma, gains, balances, exposes, .. } = wishes;
    let fault = if !pixels.is_bayer() && (gains.is_some() || balances == Some(true)) {
        format!(
            "--white-balance is for Bayer, and this is {pixels}: leave it out, or choose a raw --format"
        )
    } else if !pixels.is_raw()
        && (shift.or(black_level).is_some() || gamma == Some(Gamma::Srgb) || exposes == Some(true))
    {
        format!(
            "--shift, --black-level, --gamma and --exposure are for a sensor's raw samples, and this is {pixels}: leave them out, or choose a raw --format"
        )
    } else if !is_camera && exposes == Some(true) {
        "only a camera's exposure can be changed: leave out --exposure auto".into()
    } else {
        return Ok(());
    };
    Err(Error::settings(fault))
}

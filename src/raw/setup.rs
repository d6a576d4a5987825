//! Resolves the user's options and a source's defaults into the settings that a run starts with.

use super::exposure::AutoExposure;
use super::findings::{Findings, RawReporter};
use super::level_finder::{KeptScale, LevelFinder};
use super::options::{RawOptions, WindowOption};
use super::origin::{Alignment, Origin};
use super::shift::ShiftCheck;
use super::tuner::{SendSetting, Tuner, Tuning};
use super::window::{UsedRange, WindowFit};
use crate::base::error::{Error, Result};
use crate::image::{FrameFormat, Gains, Gamma, PixelFormat, Scale};
use crate::timing::RawInfo;

/// The settings of a raw source, between its opening and its start.
pub(crate) struct Raw {
    options: RawOptions,
    pixels: PixelFormat,
    pub(crate) level_finder: LevelFinder,
    /// The description of the source before any frame was examined.
    initial: RawInfo,
    pub(crate) gamma: Gamma,
    gains: Gains,
    keeps_saved_gains: bool,
    auto_white_balance: bool,
    /// Whether automatic exposure is wanted.
    pub(crate) exposes: bool,
    /// A camera sets this when it starts, if it has the controls that automatic exposure needs.
    pub(crate) exposure: Option<(AutoExposure, SendSetting)>,
}

/// The parts of a raw source that has been started, each for its own thread.
pub(crate) struct StartedRaw {
    pub(crate) tuning: Tuning,
    /// `None` if neither the exposure nor the white balance is automatic.
    pub(crate) tuner: Option<Tuner>,
    pub(crate) reporter: RawReporter,
}

impl Raw {
    /// Checks the options against the format and the origin. Returns `None` if the format is not raw.
    pub(crate) fn new(
        options: RawOptions,
        format: &FrameFormat,
        origin: &Origin,
    ) -> Result<Option<Self>> {
        let pixels = format.pixels;
        options.check(pixels, origin)?;
        if !pixels.is_raw() {
            return Ok(None);
        }
        let is_auto_by_default = origin.is_camera() && pixels.is_bayer() && !options.is_neutral;
        let is_saved = matches!(origin, Origin::Saved { .. });
        let is_exposed_by_hand = matches!(origin, Origin::Camera { is_exposed_by_hand: true, .. });
        let kept = KeptScale {
            shift: is_saved && options.shift.is_none(),
            levels: is_saved && !options.sets_levels(),
        };

        let (shift, shift_reason) = match options.shift {
            Some(shift) => (shift, "as asked".into()),
            None => origin.default_shift(pixels.bits()),
        };
        let black_level = initial_black_level(options, origin);
        let mut scale = Scale { shift, black: black_level, ..Scale::plain(pixels.bits()) };
        check_scale(scale, pixels)?;
        let mut level_window = None;
        if let Some(WindowOption::Fixed { low, high }) = options.window {
            scale.black = low;
            scale.white = high;
            level_window = Some(format!("{low}:{high}"));
        } else if kept.levels && matches!(origin, Origin::Saved { has_window: true, .. }) {
            level_window = Some("saved".into());
        }
        let gamma = options.gamma.unwrap_or(match *origin {
            Origin::Saved { gamma, .. } if !options.is_neutral => gamma,
            _ if is_auto_by_default => Gamma::Srgb,
            _ => Gamma::Linear,
        });

        let findings = initial_findings(options, pixels, origin, shift);
        Ok(Some(Self {
            options,
            pixels,
            level_finder: LevelFinder::new(format, scale, kept, findings),
            initial: RawInfo {
                shift,
                shift_reason,
                black_level,
                level_window,
                gamma: gamma.to_string(),
                ..RawInfo::default()
            },
            gamma,
            gains: options.gains.map_or(Ok(Gains::NEUTRAL), Gains::new)?,
            keeps_saved_gains: is_saved && pixels.is_bayer() && !options.sets_white_balance(),
            auto_white_balance: options
                .auto_white_balance
                .unwrap_or(is_auto_by_default && options.gains.is_none()),
            exposes: options.auto_exposure.unwrap_or(is_auto_by_default && !is_exposed_by_hand),
            exposure: None,
        }))
    }

    /// Switches the automatic loops off if the `stats` branch, which they need, is missing. Returns a
    /// warning if they were only defaults, and an error if the user asked for one.
    pub(crate) fn require_stats(&mut self, has_stats: bool) -> Result<Option<String>> {
        if has_stats || !(self.auto_white_balance || self.exposes) {
            return Ok(None);
        }
        self.auto_white_balance = false;
        self.exposes = false;
        let message = "automatic exposure and white balance need the stats branch: add it to \
                       --branches, or give --neutral";
        if self.options.auto_white_balance == Some(true) || self.options.auto_exposure == Some(true)
        {
            return Err(Error::settings(message));
        }
        Ok(Some(message.into()))
    }

    /// Splits the source into the parts that its threads take.
    pub(crate) fn start(mut self) -> StartedRaw {
        let white_balance = self.describe_white_balance();
        let auto_exposure = self.exposure.is_some();
        let reporter = RawReporter {
            initial: RawInfo { white_balance, auto_exposure, ..self.initial },
            is_grey: !self.pixels.is_bayer(),
            latest: self.level_finder.findings,
            updates: self.level_finder.subscribe(),
        };
        let mut tuning = Tuning::new(Some(self.level_finder), self.gains, self.keeps_saved_gains);
        let mut tuner = None;
        if self.auto_white_balance || auto_exposure {
            tuner = Some(tuning.create_tuner(self.gamma, self.auto_white_balance, self.exposure));
        }
        StartedRaw { tuning, tuner, reporter }
    }

    fn describe_white_balance(&self) -> String {
        if self.auto_white_balance {
            return "auto".into();
        }
        if self.keeps_saved_gains {
            return "saved".into();
        }
        let to_three_decimals = |gain: f32| ((gain * 1e3).round() / 1e3).to_string();
        self.gains.to_rgb().map(to_three_decimals).join(",")
    }
}

fn initial_black_level(options: RawOptions, origin: &Origin) -> u32 {
    // The low end of a level window takes the place of the black level.
    if options.window_in_use().is_some() {
        return 0;
    }
    options.black_level.unwrap_or(match *origin {
        Origin::Saved { black_level, .. } if !options.is_neutral => black_level,
        _ => 0,
    })
}

/// Returns the findings before the first frame. They say what the level finder is to look for.
fn initial_findings(
    options: RawOptions,
    pixels: PixelFormat,
    origin: &Origin,
    shift: u32,
) -> Findings {
    let bits = pixels.bits();
    let is_unpacked = matches!(origin, Origin::Camera { alignment: Alignment::Unpacked, .. });
    let shift_may_be_wrong = !is_unpacked || shift > 0;
    let checks_shift = origin.is_examined() && shift_may_be_wrong && !bits.is_multiple_of(8);
    let has_fixed_window = matches!(options.window, Some(WindowOption::Fixed { .. }));
    let has_window = options.window_in_use().is_some();
    let finds_black = origin.is_camera()
        && pixels.is_bayer()
        && !(options.is_neutral || options.black_level.is_some() || has_window);
    let watches_range =
        origin.is_examined() && bits == 16 && options.window.is_none() && !options.is_neutral;
    Findings {
        shift_check: checks_shift.then(|| ShiftCheck::new(bits, shift)),
        is_shift_given: options.shift.is_some(),
        found_black: finds_black.then_some(0),
        used_range: watches_range.then_some(UsedRange::Unknown),
        window_fit: (origin.is_examined() && has_fixed_window).then_some(WindowFit::Unknown),
        is_window_asked_for: options.window == Some(WindowOption::Automatic),
        may_start_window: watches_range
            && origin.is_camera()
            && !pixels.is_bayer()
            && options.black_level.is_none()
            && options.auto_exposure != Some(true),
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
    let max_black = scale.max_sample() / 2;
    if scale.black > max_black {
        return Err(Error::settings(format!(
            "--black-level counts in the {bits} bits of {pixels}, after the shift: give 0 to {max_black}"
        )));
    }
    Ok(())
}

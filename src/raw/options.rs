//! The user's options for raw samples, and the check that they suit a source.

use super::origin::Origin;
use crate::base::error::{Error, Result};
use crate::image::{Gamma, PixelFormat, Scale};

/// The options for raw samples. Each that is `None` takes the default of the source's [`Origin`].
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct RawOptions {
    pub(crate) shift: Option<u32>,
    pub(crate) black_level: Option<u32>,
    pub(crate) window: Option<WindowOption>,
    pub(crate) gamma: Option<Gamma>,
    pub(crate) gains: Option<[f32; 3]>,
    pub(crate) auto_white_balance: Option<bool>,
    pub(crate) auto_exposure: Option<bool>,
    pub(crate) is_neutral: bool,
}

/// The value of `--level-window`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum WindowOption {
    Off,
    Automatic,
    Fixed { low: u32, high: u32 },
}

impl RawOptions {
    /// Returns whether the options say which samples are black and white.
    pub(super) fn sets_levels(self) -> bool {
        self.is_neutral || self.black_level.is_some() || self.window.is_some()
    }

    /// Returns whether the options say what the white balance is.
    pub(super) fn sets_white_balance(self) -> bool {
        self.is_neutral || self.gains.is_some() || self.auto_white_balance.is_some()
    }

    /// Returns the level window that was asked for, unless that is `off`.
    pub(super) fn window_in_use(self) -> Option<WindowOption> {
        self.window.filter(|&window| window != WindowOption::Off)
    }

    /// Returns whether an option needs a raw format. Switching something off never does, so that
    /// one line of options suits any source.
    fn needs_raw(self) -> bool {
        self.shift.is_some()
            || self.black_level.is_some()
            || self.window_in_use().is_some()
            || self.gamma == Some(Gamma::Srgb)
            || self.auto_exposure == Some(true)
    }

    fn needs_bayer(self) -> bool {
        self.gains.is_some() || self.auto_white_balance == Some(true)
    }

    /// Returns whether the options can be met in this format.
    pub(crate) fn suit(self, pixels: PixelFormat) -> bool {
        (pixels.is_raw() || !self.needs_raw()) && (pixels.is_bayer() || !self.needs_bayer())
    }

    /// Refuses options that contradict the format, the origin or one another.
    pub(super) fn check(self, pixels: PixelFormat, origin: &Origin) -> Result<()> {
        if !pixels.is_bayer() && self.needs_bayer() {
            return Err(Error::settings(format!(
                "--white-balance is for Bayer, and this is {pixels}: leave it out, or choose a raw \
                 --format"
            )));
        }
        if !pixels.is_raw() && self.needs_raw() {
            return Err(Error::settings(format!(
                "--shift, --black-level, --level-window, --gamma and --exposure are for a sensor's \
                 raw samples, and this is {pixels}: leave them out, or choose a raw --format"
            )));
        }
        if !origin.is_camera() && self.auto_exposure == Some(true) {
            return Err(Error::settings(
                "only a camera's exposure can be changed: leave out --exposure auto",
            ));
        }
        self.check_window(pixels, origin)
    }

    fn check_window(self, pixels: PixelFormat, origin: &Origin) -> Result<()> {
        const GIVE_ENDS: &str = "give its ends, as in --level-window 200:900";
        let Some(window) = self.window_in_use() else { return Ok(()) };
        let max_sample = Scale::plain(pixels.bits()).max_sample();
        let message = match window {
            _ if self.black_level.is_some() => {
                "the low end of --level-window is the black level: leave out --black-level".into()
            }
            WindowOption::Fixed { low, high } if low >= high || high > max_sample => format!(
                "--level-window {low}:{high} is no range of {pixels}'s samples: give the lower \
                 end first, and both from 0 to {max_sample}"
            ),
            WindowOption::Automatic if pixels.is_bayer() => format!(
                "an automatic level window is for y10, y12 and y16, and this is {pixels}: {GIVE_ENDS}"
            ),
            WindowOption::Automatic if matches!(origin, Origin::Fed) => {
                format!("a source that is fed has no automatic level window: {GIVE_ENDS}")
            }
            WindowOption::Automatic if self.auto_exposure == Some(true) => format!(
                "an automatic level window would hide the light from --exposure auto: leave that \
                 out, or {GIVE_ENDS}"
            ),
            _ => return Ok(()),
        };
        Err(Error::settings(message))
    }
}

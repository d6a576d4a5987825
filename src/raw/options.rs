//! What a user can ask of raw samples, and which of it suits a source.

use super::{Origin, WindowOption};
use crate::base::error::{Error, Result};
use crate::image::{Gamma, PixelFormat, Scale};

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct RawOptions {
    pub(crate) shift: Option<u32>,
    pub(crate) black_level: Option<u32>,
    pub(crate) window: Option<WindowOption>,
    pub(crate) gamma: Option<Gamma>,
    pub(crate) gains: Option<[f32; 3]>,
    pub(crate) balances: Option<bool>,
    pub(crate) exposes: Option<bool>,
    pub(crate) is_neutral: bool,
}

impl RawOptions {
    /// Whether it says which samples are black and white.
    pub(super) fn sets_levels(self) -> bool {
        self.is_neutral || self.black_level.is_some() || self.window.is_some()
    }

    /// The level window that was asked for, unless that is `off`.
    pub(super) fn window_in_use(self) -> Option<WindowOption> {
        self.window.filter(|&window| window != WindowOption::Off)
    }

    /// Switching something off is always allowed, so that one line of options suits any source.
    fn needs_raw(self) -> bool {
        self.shift.or(self.black_level).is_some()
            || self.window_in_use().is_some()
            || self.gamma == Some(Gamma::Srgb)
            || self.exposes == Some(true)
    }

    fn needs_bayer(self) -> bool {
        self.gains.is_some() || self.balances == Some(true)
    }

    /// Whether they can be met in this format.
    pub(crate) fn suit(self, pixels: PixelFormat) -> bool {
        (pixels.is_raw() || !self.needs_raw()) && (pixels.is_bayer() || !self.needs_bayer())
    }

    pub(super) fn check(self, pixels: PixelFormat, origin: &Origin) -> Result<()> {
        let fault = if !pixels.is_bayer() && self.needs_bayer() {
            Some(format!(
                "--white-balance is for Bayer, and this is {pixels}: leave it out, or choose a raw --format"
            ))
        } else if !pixels.is_raw() && self.needs_raw() {
            Some(format!(
                "--shift, --black-level, --level-window, --gamma and --exposure are for a sensor's raw samples, and this is {pixels}: leave them out, or choose a raw --format"
            ))
        } else if !origin.is_camera() && self.exposes == Some(true) {
            Some("only a camera's exposure can be changed: leave out --exposure auto".into())
        } else {
            self.window_in_use().and_then(|window| self.fault_of(window, pixels, origin))
        };
        fault.map_or(Ok(()), |fault| Err(Error::settings(fault)))
    }

    fn fault_of(
        self,
        window: WindowOption,
        pixels: PixelFormat,
        origin: &Origin,
    ) -> Option<String> {
        const GIVE_ENDS: &str = "give its ends, as in --level-window 200:900";
        let most = Scale::plain(pixels.bits()).most();
        Some(match window {
            _ if self.black_level.is_some() => {
                "the low end of --level-window is the black level: leave out --black-level".into()
            }
            WindowOption::Fixed { low, high } if low >= high || high > most => format!(
                "--level-window {low}:{high} is no range of {pixels}'s samples: give the lower \
                 end first, and both from 0 to {most}"
            ),
            WindowOption::Automatic if pixels.is_bayer() => format!(
                "an automatic level window is for y10, y12 and y16, and this is {pixels}: {GIVE_ENDS}"
            ),
            WindowOption::Automatic if matches!(origin, Origin::Fed) => {
                format!("a source that is fed has no automatic level window: {GIVE_ENDS}")
            }
            WindowOption::Automatic if self.exposes == Some(true) => format!(
                "an automatic level window would hide the light from --exposure auto: leave that \
                 out, or {GIVE_ENDS}"
            ),
            _ => return None,
        })
    }
}

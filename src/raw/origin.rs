//! The kinds of source that raw samples come from. The kind decides the defaults.

use crate::image::Gamma;

/// Where raw samples come from.
pub(crate) enum Origin {
    File,
    Synthetic,
    /// The program's frames, which may lie where only the GPU can read them.
    Fed,
    Camera {
        alignment: Alignment,
        /// The user has set the exposure or the gain with `--control`.
        is_exposed_by_hand: bool,
    },
    /// Saved frames, with the settings of the run that saved them.
    Saved {
        shift: u32,
        black_level: u32,
        gamma: Gamma,
        has_window: bool,
    },
}

/// Where a camera is expected to put a sample in its 16-bit word.
pub(crate) enum Alignment {
    /// In the lowest bits, as V4L2 defines it.
    V4l2,
    /// Where a Tegra chip puts it: the chip's name, and the number of the bit just above the sample,
    /// or 0 for the lowest bits.
    Chip(&'static str, u32),
    /// In the lowest bits, because the camera sends packed samples and steadyframe unpacks them.
    Unpacked,
}

impl Origin {
    pub(super) fn is_camera(&self) -> bool {
        matches!(self, Self::Camera { .. })
    }

    /// Returns whether frames are sampled to check the settings. Synthetic and saved frames need no
    /// check, and the host may be unable to read fed ones.
    pub(super) fn is_examined(&self) -> bool {
        matches!(self, Self::File | Self::Camera { .. })
    }

    /// Returns the default shift for samples of so many `bits`, and the reason that the report gives.
    pub(super) fn default_shift(&self, bits: u32) -> (u32, String) {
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

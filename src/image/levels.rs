//! The conversion from a sensor's samples to 8-bit levels, in the fixed-point arithmetic that both
//! backends use. The shift, the black level and the gain turn a sample into linear light. After any
//! demosaic, a table turns that light into a level.

use bytemuck::{Pod, Zeroable};

use crate::base::error::{Error, Result};
use crate::base::named::named_enum;

/// White, as linear light. Sixteen steps to a level keep 8-bit samples exact, and sRGB's shadows
/// smooth.
const WHITE: u32 = 255 * 16;
/// The fractional bits of a gain.
const GAIN_BITS: u32 = 12;
/// The valid gains. With a larger one, the product in [`Levels::light`] would not fit 32 bits.
pub(crate) const GAINS: std::ops::RangeInclusive<f32> = 0.125..=8.0;

named_enum! {
    /// How a raw sensor's linear light is encoded in the picture.
    pub enum Gamma as "gamma" {
        /// Levels are proportional to light.
        Linear = "linear" | "off" | "none",
        /// The sRGB curve, which screens and most networks expect.
        Srgb = "srgb" | "on",
    }
}

/// A lookup table from linear light to its 8-bit level.
pub(crate) type Tones = [u8; 4096];

impl Gamma {
    pub(crate) fn tones(self) -> Tones {
        std::array::from_fn(|linear| {
            let light = linear as f64 / f64::from(WHITE);
            let encoded = match self {
                Self::Linear => linear as f64 / 16.0,
                Self::Srgb if light <= 0.003_130_8 => 255.0 * 12.92 * light,
                Self::Srgb => 255.0 * (1.055 * light.powf(1.0 / 2.4) - 0.055),
            };
            encoded.round() as u8
        })
    }

    /// Returns the linear light, from 0 to 1, that a level stands for.
    pub(crate) fn light_of(self, level: f64) -> f64 {
        match (self, level / 255.0) {
            (Self::Linear, share) => share,
            (Self::Srgb, share) if share <= 0.040_45 => share / 12.92,
            (Self::Srgb, share) => ((share + 0.055) / 1.055).powf(2.4),
        }
    }
}

/// The gains of red, green and blue, as 16-bit fixed-point numbers in one word that an atomic can
/// hold. Zero means that none were given.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(transparent)]
pub(crate) struct Gains(pub(crate) u64);

impl Gains {
    pub(crate) const NEUTRAL: Self = Self(0x0001_0001_0001 << GAIN_BITS);

    /// Refuses gains that are out of range.
    pub(crate) fn new(gains: [f32; 3]) -> Result<Self> {
        if !gains.iter().all(|gain| GAINS.contains(gain)) {
            return Err(Error::settings(format!(
                "{gains:?} is no white balance: give the gains of red, green and blue, each {} to {}",
                GAINS.start(),
                GAINS.end()
            )));
        }
        Ok(Self::nearest(gains))
    }

    /// Clamps gains that are out of range.
    pub(crate) fn nearest(gains: [f32; 3]) -> Self {
        let fixed = |gain: f32| {
            (gain.clamp(*GAINS.start(), *GAINS.end()) * (1 << GAIN_BITS) as f32).round() as u64
        };
        let [red, green, blue] = gains.map(fixed);
        Self(red | green << 16 | blue << 32)
    }

    fn fixed(self) -> [u16; 3] {
        [0, 16, 32].map(|shift| (self.0 >> shift) as u16)
    }

    pub(crate) fn to_rgb(self) -> [f32; 3] {
        self.fixed().map(|gain| f32::from(gain) / (1 << GAIN_BITS) as f32)
    }

    /// Returns `None` for the default, which means that nothing was given.
    pub(crate) fn given(self) -> Option<Self> {
        (self != Self::default()).then_some(self)
    }
}

/// Where a sensor's samples lie in their words, and which of them are black and white.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Scale {
    pub(crate) bits: u32,
    pub(crate) shift: u32,
    pub(crate) black: u32,
    /// It is always greater than `black`.
    pub(crate) white: u32,
}

/// The settings that can differ between a raw source's frames. Zeros mean that none were given.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct RawSettings {
    pub(crate) gains: Gains,
    pub(crate) scale: Scale,
}

/// One frame's constants for the conversion. `include/steadyframe.cuh` has a struct with the same
/// layout.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Levels {
    pub(crate) shift: u32,
    /// The sample that is white. Larger ones are clipped to it.
    pub(crate) most: u32,
    pub(crate) black: u32,
    /// For each colour, the factor from a sample above black to linear light, with 16 fractional
    /// bits.
    pub(crate) factors: [u32; 3],
}

impl Scale {
    /// Returns the scale that has no shift, and uses the whole range of so many `bits`.
    pub(crate) fn plain(bits: u32) -> Self {
        Self { bits, shift: 0, black: 0, white: (1 << bits) - 1 }
    }

    pub(crate) fn given(self) -> Option<Self> {
        (self != Self::default()).then_some(self)
    }

    /// Returns the number of bits in a word that a sample leaves free.
    pub(crate) fn spare_bits(self) -> u32 {
        self.bits.next_multiple_of(8) - self.bits
    }

    pub(crate) fn is_valid(self) -> bool {
        self.shift <= self.spare_bits()
            && self.black < self.white
            && self.white <= self.max_sample()
    }

    pub(crate) fn max_sample(self) -> u32 {
        (1 << self.bits) - 1
    }

    /// Combines the scale with a white balance.
    pub(crate) fn levels(self, gains: Gains) -> Levels {
        let span = u64::from(self.white - self.black);
        let factor = |gain: u16| {
            let white = (u64::from(gain) * u64::from(WHITE)) << (16 - GAIN_BITS);
            (white + span / 2) / span
        };
        Levels {
            shift: self.shift,
            most: self.white,
            black: self.black,
            factors: gains.fixed().map(|gain| factor(gain) as u32),
        }
    }
}

impl Levels {
    /// Returns the linear light of one word. `channel` is its colour, in RGB order.
    #[inline]
    pub(crate) fn light(&self, word: u16, channel: usize) -> u16 {
        let sample = (u32::from(word) >> self.shift).min(self.most).saturating_sub(self.black);
        ((sample * self.factors[channel] + (1 << 15)) >> 16).min(WHITE) as u16
    }
}

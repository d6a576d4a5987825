//! The conversion from Y'CbCr to RGB, in the fixed-point arithmetic that both backends use.

use crate::base::named::named_enum;

named_enum! {
    /// The weights of red, green and blue in a picture's luma.
    #[derive(Default)]
    pub enum Matrix as "colour matrix" {
        /// Standard definition, JPEG and most webcams.
        #[default]
        Bt601 = "bt601" | "601" | "bt.601",
        /// High definition.
        Bt709 = "bt709" | "709" | "bt.709",
    }
}

named_enum! {
    /// The sample values that stand for black and white.
    pub enum Range as "range" {
        /// Luma from 16 to 235, chroma from 16 to 240.
        Limited = "limited" | "tv",
        /// 0 to 255.
        Full = "full" | "pc",
    }
}

impl Matrix {
    /// Returns the weights of red, green and blue.
    pub(super) fn weights(self) -> [f64; 3] {
        let (red, blue) = match self {
            Self::Bt601 => (0.299, 0.114),
            Self::Bt709 => (0.2126, 0.0722),
        };
        [red, 1.0 - red - blue, blue]
    }
}

impl Range {
    /// Returns the luma of black, and that of white.
    pub(crate) fn black_and_white(self) -> (u8, u8) {
        match self {
            Self::Limited => (16, 235),
            Self::Full => (0, 255),
        }
    }

    /// Returns the share of 0..255 that luma spans.
    pub(super) fn luma_span(self) -> f64 {
        match self {
            Self::Limited => 219.0 / 255.0,
            Self::Full => 1.0,
        }
    }

    /// Returns the share of 0..255 that chroma spans.
    pub(super) fn chroma_span(self) -> f64 {
        match self {
            Self::Limited => 224.0 / 255.0,
            Self::Full => 1.0,
        }
    }
}

/// The fractional bits of [`Colour`]'s coefficients. It is the most with which each fits 16 bits,
/// which suits the CPU's vector instructions.
pub(crate) const COLOUR_SHIFT: u32 = 13;

/// The coefficients of the conversion. `red_v` is what one step of V adds to red, and so on. The
/// CUDA backend converts them to floats, in `backend/cuda/params.rs`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Colour {
    pub(crate) black: i32,
    pub(crate) luma_gain: i32,
    pub(crate) red_v: i32,
    pub(crate) green_u: i32,
    pub(crate) green_v: i32,
    pub(crate) blue_u: i32,
}

impl Colour {
    pub(crate) fn new(matrix: Matrix, range: Range) -> Self {
        let [red, green, blue] = matrix.weights();
        let luma_span = range.luma_span();
        let chroma_span = range.chroma_span();
        let red_v = 2.0 * (1.0 - red) / chroma_span;
        let blue_u = 2.0 * (1.0 - blue) / chroma_span;
        let fixed = |value: f64| (value * f64::from(1 << COLOUR_SHIFT)).round() as i32;
        Self {
            black: range.black_and_white().0.into(),
            luma_gain: fixed(1.0 / luma_span),
            red_v: fixed(red_v),
            green_u: fixed(-blue_u * blue / green),
            green_v: fixed(-red_v * red / green),
            blue_u: fixed(blue_u),
        }
    }
}

/// Returns the luma of an RGB pixel, by BT.601's weights in 15 fractional bits.
#[inline]
pub(crate) fn luma_of([red, green, blue]: [u8; 3]) -> u8 {
    let weighted = 9798 * u32::from(red) + 19235 * u32::from(green) + 3735 * u32::from(blue);
    ((weighted + (1 << 14)) >> 15) as u8
}

//! The pixel formats.

use crate::base::named::named_enum;

named_enum! {
    /// How a frame's samples are laid out. Those of more than 8 bits take 16 each, little-endian.
    pub enum PixelFormat as "pixel format" {
        /// 4:2:2 in one plane, as Y U Y V.
        Yuyv = "yuyv" | "yuy2" | "yuyv422",
        /// 4:2:2 in one plane, as U Y V Y.
        Uyvy = "uyvy" | "uyvy422",
        /// 4:2:0: a plane of Y, then one of U V pairs.
        Nv12 = "nv12",
        /// 4:2:0 in three planes.
        Yuv420 = "yuv420" | "yuv420p" | "i420" | "yu12",
        /// 4:1:1 in three planes.
        Yuv411 = "yuv411" | "yuv411p" | "y41b",
        /// 4:2:2 in three planes.
        Yuv422 = "yuv422" | "yuv422p" | "y42b" | "422p",
        /// 4:4:4 in three planes.
        Yuv444 = "yuv444" | "yuv444p" | "y444",
        /// Luma alone.
        Grey = "grey" | "gray" | "gray8" | "mono",
        /// Red, green, blue.
        Rgb24 = "rgb24" | "rgb" | "rgb3",
        /// Blue, green, red.
        Bgr24 = "bgr24" | "bgr" | "bgr3",
        /// Luma alone, of 10 bits.
        Y10 = "y10" | "gray10" | "grey10" | "gray10le",
        /// Luma alone, of 12 bits.
        Y12 = "y12" | "gray12" | "grey12" | "gray12le",
        /// Luma alone, of 16 bits.
        Y16 = "y16" | "gray16" | "grey16" | "gray16le",
        /// Bayer of 8 bits, whose rows begin RG and GB.
        Rggb8 = "rggb8" | "srggb8" | "bayer_rggb8",
        /// Bayer of 8 bits, whose rows begin BG and GR.
        Bggr8 = "bggr8" | "sbggr8" | "bayer_bggr8",
        /// Bayer of 8 bits, whose rows begin GR and BG.
        Grbg8 = "grbg8" | "sgrbg8" | "bayer_grbg8",
        /// Bayer of 8 bits, whose rows begin GB and RG.
        Gbrg8 = "gbrg8" | "sgbrg8" | "bayer_gbrg8",
        /// Bayer of 10 bits, whose rows begin RG and GB.
        Rggb10 = "rggb10" | "srggb10",
        /// Bayer of 10 bits, whose rows begin BG and GR.
        Bggr10 = "bggr10" | "sbggr10",
        /// Bayer of 10 bits, whose rows begin GR and BG.
        Grbg10 = "grbg10" | "sgrbg10",
        /// Bayer of 10 bits, whose rows begin GB and RG.
        Gbrg10 = "gbrg10" | "sgbrg10",
        /// Bayer of 12 bits, whose rows begin RG and GB.
        Rggb12 = "rggb12" | "srggb12",
        /// Bayer of 12 bits, whose rows begin BG and GR.
        Bggr12 = "bggr12" | "sbggr12",
        /// Bayer of 12 bits, whose rows begin GR and BG.
        Grbg12 = "grbg12" | "sgrbg12",
        /// Bayer of 12 bits, whose rows begin GB and RG.
        Gbrg12 = "gbrg12" | "sgbrg12",
        /// Bayer of 14 bits, whose rows begin RG and GB.
        Rggb14 = "rggb14" | "srggb14",
        /// Bayer of 14 bits, whose rows begin BG and GR.
        Bggr14 = "bggr14" | "sbggr14",
        /// Bayer of 14 bits, whose rows begin GR and BG.
        Grbg14 = "grbg14" | "sgrbg14",
        /// Bayer of 14 bits, whose rows begin GB and RG.
        Gbrg14 = "gbrg14" | "sgbrg14",
        /// Bayer of 16 bits, whose rows begin RG and GB.
        Rggb16 = "rggb16" | "srggb16" | "bayer_rggb16le",
        /// Bayer of 16 bits, whose rows begin BG and GR.
        Bggr16 = "bggr16" | "sbggr16" | "bayer_bggr16le",
        /// Bayer of 16 bits, whose rows begin GR and BG.
        Grbg16 = "grbg16" | "sgrbg16" | "bayer_grbg16le",
        /// Bayer of 16 bits, whose rows begin GB and RG.
        Gbrg16 = "gbrg16" | "sgbrg16" | "bayer_gbrg16le",
        /// Blue, green, red, and a byte that is ignored.
        Bgrx = "bgrx" | "bgra" | "bgr0" | "xr24",
        /// Red, green, blue, and a byte that is ignored.
        Rgba = "rgba" | "rgbx" | "rgb0" | "ab24",
        /// 4:2:2 in one plane, as Y V Y U.
        Yvyu = "yvyu" | "yvyu422",
        /// 4:2:0: a plane of Y, then one of V U pairs.
        Nv21 = "nv21",
        /// 4:2:2: a plane of Y, then one of U V pairs.
        Nv16 = "nv16",
        /// 4:4:4: a plane of Y, then one of U V pairs.
        Nv24 = "nv24",
    }
}

/// The families of pixel formats. The backends have one decoder for each family.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Packing {
    /// One plane, in which each pair of pixels takes four bytes.
    Packed422 { luma_first: bool, u_first: bool },
    /// One plane, with three or four `bytes` for each pixel. A fourth is ignored.
    PackedRgb { bytes: u32, red_first: bool },
    /// One plane of 8-bit luma.
    Grey,
    /// A plane of luma, then one of chroma pairs, which are subsampled as in `Planar`.
    SemiPlanar { shift_x: u32, shift_y: u32, u_first: bool },
    /// Planes of Y, U and V. A pixel's chroma is at `x >> shift_x` and `y >> shift_y`.
    Planar { shift_x: u32, shift_y: u32 },
    /// One plane of raw luma, in 16-bit words.
    DeepGrey,
    /// One plane of raw samples. `red` is the column and row of red in each 2×2 block.
    Bayer { red: (u32, u32) },
}

/// Where the samples of one colour component lie. That of pixel (x, y) is at byte
/// `(x >> shift_x) * step + byte` in row `y >> shift_y` of its plane.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Component {
    pub(crate) plane: usize,
    pub(crate) byte: u32,
    pub(crate) step: u32,
    pub(crate) shift_x: u32,
    pub(crate) shift_y: u32,
}

impl Component {
    /// Returns a component that has a sample for every pixel, in the first plane.
    fn full(byte: u32, step: u32) -> Self {
        Self { plane: 0, byte, step, shift_x: 0, shift_y: 0 }
    }

    /// Returns the position of a column's sample in its row, in bytes.
    pub(crate) fn byte_of(self, x: u32) -> u32 {
        (x >> self.shift_x) * self.step + self.byte
    }
}

/// The least part of a plane's row that holds whole pixels: 2^`shift` of them, in so many `bytes`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Group {
    pub(crate) shift: u32,
    pub(crate) bytes: u32,
}

impl Packing {
    /// Returns the group of each plane. A raw format has none.
    pub(crate) fn plane_groups(self) -> Vec<Group> {
        let mut groups = Vec::new();
        // Of the components in one plane, the last is the most subsampled.
        for component in self.components() {
            groups.truncate(component.plane);
            groups.push(Group { shift: component.shift_x, bytes: component.step });
        }
        groups
    }

    /// Returns the components in the order Y, U, V, or R, G, B. Grey has only the first, and a raw
    /// format has none.
    pub(crate) fn components(self) -> Vec<Component> {
        let luma = Component::full(0, 1);
        match self {
            Self::Packed422 { luma_first, u_first } => {
                let luma = Component::full(u32::from(!luma_first), 2);
                let chroma = |is_first: bool| {
                    let byte = u32::from(luma_first) + 2 * u32::from(!is_first);
                    Component { shift_x: 1, ..Component::full(byte, 4) }
                };
                vec![luma, chroma(u_first), chroma(!u_first)]
            }
            Self::PackedRgb { bytes, red_first } => {
                let order = if red_first { [0, 1, 2] } else { [2, 1, 0] };
                order.map(|byte| Component::full(byte, bytes)).into()
            }
            Self::SemiPlanar { shift_x, shift_y, u_first } => {
                let chroma = |byte| Component { plane: 1, byte, step: 2, shift_x, shift_y };
                vec![luma, chroma(u32::from(!u_first)), chroma(u32::from(u_first))]
            }
            Self::Planar { shift_x, shift_y } => {
                let chroma = |plane| Component { plane, byte: 0, step: 1, shift_x, shift_y };
                vec![luma, chroma(1), chroma(2)]
            }
            Self::Grey => vec![luma],
            Self::DeepGrey | Self::Bayer { .. } => Vec::new(),
        }
    }

    /// Returns the index of the colour, in RGB order, that a Bayer sensor has at a pixel. Returns
    /// `None` for any other family.
    pub(crate) fn channel_at(self, x: u32, y: u32) -> Option<usize> {
        let Self::Bayer { red } = self else { return None };
        // Green lies one step from red, across or down. Blue lies one step in both directions.
        let steps_across = (x ^ red.0) & 1;
        let steps_down = (y ^ red.1) & 1;
        Some((steps_across + steps_down) as usize)
    }
}

impl PixelFormat {
    pub(crate) fn packing(self) -> Packing {
        match self {
            Self::Yuyv => Packing::Packed422 { luma_first: true, u_first: true },
            Self::Yvyu => Packing::Packed422 { luma_first: true, u_first: false },
            Self::Uyvy => Packing::Packed422 { luma_first: false, u_first: true },
            Self::Nv12 => Packing::SemiPlanar { shift_x: 1, shift_y: 1, u_first: true },
            Self::Nv21 => Packing::SemiPlanar { shift_x: 1, shift_y: 1, u_first: false },
            Self::Nv16 => Packing::SemiPlanar { shift_x: 1, shift_y: 0, u_first: true },
            Self::Nv24 => Packing::SemiPlanar { shift_x: 0, shift_y: 0, u_first: true },
            Self::Yuv420 => Packing::Planar { shift_x: 1, shift_y: 1 },
            Self::Yuv411 => Packing::Planar { shift_x: 2, shift_y: 0 },
            Self::Yuv422 => Packing::Planar { shift_x: 1, shift_y: 0 },
            Self::Yuv444 => Packing::Planar { shift_x: 0, shift_y: 0 },
            Self::Grey => Packing::Grey,
            Self::Rgb24 => Packing::PackedRgb { bytes: 3, red_first: true },
            Self::Bgr24 => Packing::PackedRgb { bytes: 3, red_first: false },
            Self::Rgba => Packing::PackedRgb { bytes: 4, red_first: true },
            Self::Bgrx => Packing::PackedRgb { bytes: 4, red_first: false },
            Self::Y10 | Self::Y12 | Self::Y16 => Packing::DeepGrey,
            Self::Rggb8 | Self::Rggb10 | Self::Rggb12 | Self::Rggb14 | Self::Rggb16 => {
                Packing::Bayer { red: (0, 0) }
            }
            Self::Bggr8 | Self::Bggr10 | Self::Bggr12 | Self::Bggr14 | Self::Bggr16 => {
                Packing::Bayer { red: (1, 1) }
            }
            Self::Grbg8 | Self::Grbg10 | Self::Grbg12 | Self::Grbg14 | Self::Grbg16 => {
                Packing::Bayer { red: (1, 0) }
            }
            Self::Gbrg8 | Self::Gbrg10 | Self::Gbrg12 | Self::Gbrg14 | Self::Gbrg16 => {
                Packing::Bayer { red: (0, 1) }
            }
        }
    }

    /// Returns the number of significant bits in one sample.
    pub(crate) fn bits(self) -> u32 {
        use PixelFormat::*;
        match self {
            Y10 | Rggb10 | Bggr10 | Grbg10 | Gbrg10 => 10,
            Y12 | Rggb12 | Bggr12 | Grbg12 | Gbrg12 => 12,
            Rggb14 | Bggr14 | Grbg14 | Gbrg14 => 14,
            Y16 | Rggb16 | Bggr16 | Grbg16 | Gbrg16 => 16,
            _ => 8,
        }
    }

    pub(crate) fn is_bayer(self) -> bool {
        matches!(self.packing(), Packing::Bayer { .. })
    }

    /// Returns whether the samples are a sensor's own, and go through [`Levels`](super::Levels).
    pub(crate) fn is_raw(self) -> bool {
        self.is_bayer() || self.packing() == Packing::DeepGrey
    }

    /// Returns whether the format is Y'CbCr, and so needs a colour matrix.
    pub(crate) fn has_chroma(self) -> bool {
        !self.is_always_full_range() && self != Self::Grey
    }

    pub(crate) fn is_always_full_range(self) -> bool {
        self.is_raw() || matches!(self.packing(), Packing::PackedRgb { .. })
    }

    /// Returns how many pixels, across and down, share a chroma sample or form a Bayer pattern.
    pub(crate) fn group_size(self) -> (u32, u32) {
        match self.packing() {
            Packing::Packed422 { .. } => (2, 1),
            Packing::Bayer { .. } => (2, 2),
            Packing::Planar { shift_x, shift_y } | Packing::SemiPlanar { shift_x, shift_y, .. } => {
                (1 << shift_x, 1 << shift_y)
            }
            Packing::PackedRgb { .. } | Packing::Grey | Packing::DeepGrey => (1, 1),
        }
    }

    /// Returns the bytes that so many `pixels` of a row take in the first plane.
    pub(super) fn row_bytes(self, pixels: u32) -> u32 {
        match self.packing() {
            Packing::Packed422 { .. } => 2 * pixels,
            Packing::PackedRgb { bytes, .. } => bytes * pixels,
            _ => self.bits().div_ceil(8) * pixels,
        }
    }
}

//! Where each sample of a frame lies in its buffer.

use std::fmt;
use std::ops::RangeInclusive;

use super::{Gamma, Matrix, Packing, PixelFormat, Range, View};
use crate::base::error::{Error, Result};
use crate::base::named::named_enum;

/// The widths and heights that a frame may have.
const SIDES: RangeInclusive<u32> = 16..=8192;
/// Keeps every offset in a frame within 32 bits.
const MAX_STRIDE: u32 = 65536;

named_enum! {
    /// How the program that wrote raw frames pads their rows and planes.
    pub enum Padding as "padding" {
        /// Not at all, as ffmpeg writes them, unless a stride is given.
        None = "none",
        /// Each plane's rows to a multiple of 4 bytes, and 4:2:0 luma to an even number of rows.
        GStreamer = "gstreamer" | "gst",
    }
}

impl PixelFormat {
    fn planes(self, width: u32, height: u32, stride: u32) -> Vec<Plane> {
        let mut planes: Vec<Plane> = Vec::new();
        let mut add_plane = |stride: u32, row_bytes: u32, rows: u32| {
            planes.push(Plane {
                offset: planes.last().map_or(0, Plane::end),
                stride: stride.max(row_bytes) as usize,
                row_bytes: row_bytes as usize,
                rows: rows as usize,
            });
        };
        add_plane(stride, self.row_bytes(width), height);
        match self.packing() {
            Packing::SemiPlanar420 => {
                add_plane(stride, width.next_multiple_of(2), height.div_ceil(2))
            }
            Packing::Planar { shift_x, shift_y } => (0..2).for_each(|_| {
                let share = |bytes: u32| bytes.div_ceil(1 << shift_x);
                add_plane(share(stride), share(width), height.div_ceil(1 << shift_y));
            }),
            _ => {}
        }
        planes
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Plane {
    pub(crate) offset: usize,
    pub(crate) stride: usize,
    pub(crate) row_bytes: usize,
    pub(crate) rows: usize,
}

impl Plane {
    /// The bytes of a row in the frame, without its padding.
    pub(crate) fn row(&self, row: usize) -> std::ops::Range<usize> {
        let start = self.offset + row * self.stride;
        start..start + self.row_bytes
    }

    fn end(&self) -> usize {
        self.offset + self.rows * self.stride
    }
}

/// All that is needed to read a frame, checked.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct FrameFormat {
    pub(crate) pixels: PixelFormat,
    pub(crate) width: u32,
    pub(crate) height: u32,
    pub(crate) matrix: Matrix,
    pub(crate) range: Range,
    /// By the user or by the source. Otherwise it is only the default.
    is_matrix_stated: bool,
    is_range_stated: bool,
    /// Of raw samples.
    pub(crate) gamma: Gamma,
    pub(crate) view: View,
    planes: Vec<Plane>,
}

impl FrameFormat {
    /// `stride` is the first plane's. As in V4L2, chroma planes have their share of it.
    pub(crate) fn new(
        pixels: PixelFormat,
        (width, height): (u32, u32),
        stride: Option<u32>,
    ) -> Result<Self> {
        if !SIDES.contains(&width) || !SIDES.contains(&height) {
            return Err(Error::settings(format!(
                "a frame of {width}x{height} is outside the limits: scale it so that each side \
                 is {} to {} pixels",
                SIDES.start(),
                SIDES.end()
            )));
        }
        if matches!(pixels.packing(), Packing::Packed422 { .. }) && width % 2 == 1 {
            return Err(Error::settings(format!(
                "{pixels} stores pixels in pairs, so it cannot be {width} wide: use an even \
                 width, or a planar format"
            )));
        }
        let row_bytes = pixels.row_bytes(width);
        let stride = stride.unwrap_or(row_bytes);
        if !(row_bytes..=MAX_STRIDE).contains(&stride) {
            return Err(Error::settings(format!(
                "a stride of {stride} does not suit {width} pixels of {pixels}: --stride counts \
                 bytes from one row to the next, {row_bytes} to {MAX_STRIDE}"
            )));
        }

        let is_full = pixels.is_always_full_range() || pixels == PixelFormat::Grey;
        let range = if is_full { Range::Full } else { Range::Limited };
        let view = View::whole((width, height));
        let planes = pixels.planes(width, height, stride);
        Ok(Self {
            pixels,
            width,
            height,
            matrix: Matrix::default(),
            range,
            is_matrix_stated: false,
            is_range_stated: false,
            gamma: Gamma::Linear,
            view,
            planes,
        })
    }

    /// The same kind of frame at another even width, with no padding.
    pub(crate) fn at_width(&self, width: u32) -> Self {
        let planes = self.pixels.planes(width, self.height, 0);
        let view = View::whole((width, self.height));
        Self { width, planes, view, ..*self }
    }

    /// The part of the buffer that the view needs, as a frame of its own with that view in it. It
    /// splits no group of pixels, and has the neighbours that a demosaic takes.
    pub(crate) fn part_in_view(&self) -> Self {
        let (across, down) = self.pixels.group();
        let view = self.view;
        // Four rather than one to the left, which keeps the kernels' stores aligned.
        let (before, after) = if self.pixels.is_bayer() { (4, 1) } else { (0, 0) };
        let left = view.left.saturating_sub(before) / across * across;
        let top = view.top.saturating_sub(after) / down * down;
        let width =
            (view.left + view.width + after).next_multiple_of(across).min(self.width) - left;
        let height = (view.top + view.height + after).min(self.height) - top;
        let skipped = self.pixels.planes(left, top, 0);
        let kept = self.pixels.planes(width, height, 0);
        let part = |((whole, skipped), kept): ((&Plane, Plane), Plane)| Plane {
            offset: whole.row(skipped.rows).start + skipped.row_bytes,
            stride: whole.stride,
            ..kept
        };
        let planes = self.planes.iter().zip(skipped).zip(kept).map(part).collect();
        let view = View { left: view.left - left, top: view.top - top, ..view };
        Self { width, height, planes, view, ..*self }
    }

    pub(crate) fn with_view(self, view: View) -> Result<Self> {
        let View { left, top, width, height, .. } = view;
        let fits = |start: u32, length: u32, whole: u32| {
            SIDES.contains(&length) && start.checked_add(length).is_some_and(|end| end <= whole)
        };
        if !fits(left, width, self.width) || !fits(top, height, self.height) {
            return Err(Error::settings(format!(
                "cannot crop {view} from a frame of {}x{}: give a --crop that lies inside it, of {} pixels a side or more",
                self.width,
                self.height,
                SIDES.start()
            )));
        }
        Ok(Self { view, ..self })
    }

    /// The same frame with each plane at an offset and a stride of its own.
    pub(crate) fn with_planes_at(
        mut self,
        mut places: impl Iterator<Item = (usize, usize)>,
    ) -> Result<Self> {
        let mut end = 0;
        for plane in &mut self.planes {
            let (offset, stride) = places.next().unwrap_or_default();
            if !(plane.row_bytes..=MAX_STRIDE as usize).contains(&stride)
                || !(end..1 << 31).contains(&offset)
            {
                return Err(Error::input(format!(
                    "a plane of {} bytes a row cannot lie at byte {offset} with a stride of {stride}",
                    plane.row_bytes
                )));
            }
            plane.offset = offset;
            plane.stride = stride;
            end = plane.end();
        }
        Ok(self)
    }

    /// The same frame as GStreamer lays it out: rows of whole words, and in 4:2:0 an even number.
    pub(crate) fn padded_as_gstreamer(&self) -> Self {
        let mut padded = self.clone();
        let mut offset = 0;
        let is_420 = matches!(self.pixels, PixelFormat::Yuv420 | PixelFormat::Nv12);
        for (index, plane) in padded.planes.iter_mut().enumerate() {
            (plane.offset, plane.stride) = (offset, plane.row_bytes.next_multiple_of(4));
            let has_spare_row = index == 0 && is_420 && plane.rows % 2 == 1;
            offset = plane.end() + usize::from(has_spare_row) * plane.stride;
        }
        padded
    }

    /// Overrides the format's usual matrix and range with those given.
    pub(crate) fn with_colour(self, matrix: Option<Matrix>, range: Option<Range>) -> Result<Self> {
        if self.pixels.is_always_full_range() && range == Some(Range::Limited) {
            return Err(Error::settings(format!(
                "{} is always read as full range: leave out --range limited",
                self.pixels
            )));
        }
        Ok(Self {
            matrix: matrix.unwrap_or(self.matrix),
            range: range.unwrap_or(self.range),
            is_matrix_stated: self.is_matrix_stated || matrix.is_some(),
            is_range_stated: self.is_range_stated || range.is_some(),
            ..self
        })
    }

    /// Whether the picture depends on a matrix that nobody stated.
    pub(crate) fn is_matrix_assumed(&self) -> bool {
        self.pixels.has_chroma() && !self.is_matrix_stated
    }

    pub(crate) fn is_range_assumed(&self) -> bool {
        !self.pixels.is_always_full_range() && !self.is_range_stated
    }

    /// Larger than any standard-definition picture, and so most likely BT.709.
    pub(crate) fn is_high_definition(&self) -> bool {
        self.width.max(self.height) >= 1280 || self.width.min(self.height) >= 720
    }

    pub(crate) fn planes(&self) -> &[Plane] {
        &self.planes
    }

    pub(crate) fn frame_bytes(&self) -> usize {
        self.planes.last().map_or(0, Plane::end)
    }
}

impl fmt::Display for FrameFormat {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}x{} {}", self.width, self.height, self.pixels)?;
        match self.planes[0] {
            Plane { stride, row_bytes, .. } if stride > row_bytes => {
                write!(f, " at stride {stride}")
            }
            _ => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::PixelFormat::*;
    use super::*;

    #[test]
    fn odd_sizes_round_chroma_up_as_ffmpeg_does() {
        let bytes = |pixels| FrameFormat::new(pixels, (17, 19), None).unwrap().frame_bytes();
        assert_eq!(
            [Nv12, Yuv420, Yuv411, Yuv422, Yuv444, Grey, Rgb24].map(bytes),
            [503, 503, 513, 665, 969, 323, 969]
        );
    }

    #[test]
    fn chroma_planes_have_their_share_of_the_stride() {
        let format = FrameFormat::new(Yuv420, (20, 16), Some(64)).unwrap();
        assert_eq!(format.planes()[2], Plane { offset: 1280, stride: 32, row_bytes: 10, rows: 8 });
    }

    #[test]
    fn impossible_geometry_is_refused() {
        let refusal =
            |pixels, size, stride| FrameFormat::new(pixels, size, stride).unwrap_err().to_string();
        assert!(refusal(Grey, (15, 16), None).contains("16 to 8192"));
        assert!(refusal(Rgb24, (u32::MAX, 16), None).contains("16 to 8192"));
        assert!(refusal(Yuyv, (17, 16), None).contains("even width"));
        assert!(refusal(Yuyv, (640, 16), Some(640)).contains("1280 to 65536"));
    }
}

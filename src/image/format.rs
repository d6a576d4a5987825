//! The format of a frame: its size and colour, and where each sample lies in its buffer.

use std::fmt;
use std::ops::RangeInclusive;

use super::{Gamma, Lens, Matrix, Packing, PixelFormat, Range, View};
use crate::base::error::{Error, Result};
use crate::base::named::named_enum;

/// The widths and heights that a frame may have.
const SIDES: RangeInclusive<u32> = 16..=8192;
/// This limit keeps every offset in a frame within 32 bits.
const MAX_STRIDE: u32 = 65536;

/// The most planes that a pixel format has.
pub(crate) const MAX_PLANES: usize = 3;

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
    /// Lays out the planes one after another. A `stride` of zero means no padding.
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
            Packing::SemiPlanar { shift_x, shift_y, .. } => {
                let row_bytes = 2 * width.div_ceil(1 << shift_x);
                add_plane((2 * stride) >> shift_x, row_bytes, height.div_ceil(1 << shift_y));
            }
            Packing::Planar { shift_x, shift_y } => {
                let chroma_stride = stride.div_ceil(1 << shift_x);
                let chroma_width = width.div_ceil(1 << shift_x);
                let chroma_height = height.div_ceil(1 << shift_y);
                add_plane(chroma_stride, chroma_width, chroma_height);
                add_plane(chroma_stride, chroma_width, chroma_height);
            }
            _ => {}
        }
        planes
    }
}

/// Where one plane lies in a frame. `offset` and `stride` are in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Plane {
    pub(crate) offset: usize,
    pub(crate) stride: usize,
    pub(crate) row_bytes: usize,
    pub(crate) rows: usize,
}

impl Plane {
    /// Returns where a row's bytes lie in the frame, without its padding.
    pub(crate) fn row(&self, row: usize) -> std::ops::Range<usize> {
        let start = self.offset + row * self.stride;
        start..start + self.row_bytes
    }

    /// Returns the bytes from the plane's start to the end of its last row, without that row's padding.
    pub(crate) fn extent(&self) -> usize {
        (self.rows - 1) * self.stride + self.row_bytes
    }

    fn end(&self) -> usize {
        self.offset + self.rows * self.stride
    }
}

/// Everything that is needed to read a frame. The constructors check that it is consistent.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct FrameFormat {
    pub(crate) pixels: PixelFormat,
    pub(crate) width: u32,
    pub(crate) height: u32,
    pub(crate) matrix: Matrix,
    pub(crate) range: Range,
    /// Whether the user or the source stated the matrix. Otherwise it is only the default.
    is_matrix_stated: bool,
    is_range_stated: bool,
    /// The curve that raw samples are encoded with.
    pub(crate) gamma: Gamma,
    /// The lens whose distortion is removed. The view is then one of the corrected frame.
    pub(crate) lens: Option<Lens>,
    pub(crate) view: View,
    planes: Vec<Plane>,
}

impl FrameFormat {
    /// Checks a frame's geometry. `stride` is that of the first plane, and `None` means no padding.
    /// As in V4L2, a chroma plane's stride is in proportion to its width.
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
            lens: None,
            view,
            planes,
        })
    }

    /// Returns the same kind of frame at another even width, with no padding and no crop.
    pub(crate) fn at_width(&self, width: u32) -> Self {
        let planes = self.pixels.planes(width, self.height, 0);
        let view = View::whole((width, self.height));
        Self { width, planes, view, ..*self }
    }

    /// Returns the part of the buffer that the view needs, as a frame of its own with that view in
    /// it. The part splits no group of pixels, and includes the neighbours that a demosaic reads.
    pub(crate) fn part_in_view(&self) -> Self {
        let (group_width, group_height) = self.pixels.group_size();
        let view = self.view;
        // A demosaic needs one neighbour on each side. On the left the margin is four, which keeps
        // the kernels' stores aligned.
        let margin = if self.pixels.is_bayer() { 1 } else { 0 };
        let left_margin = 4 * margin;
        let left = view.left.saturating_sub(left_margin) / group_width * group_width;
        let top = view.top.saturating_sub(margin) / group_height * group_height;
        let right = (view.left + view.width + margin).next_multiple_of(group_width).min(self.width);
        let bottom = (view.top + view.height + margin).min(self.height);
        let width = right - left;
        let height = bottom - top;

        // A frame of `left` by `top` pixels has, in each plane, the rows and bytes to be skipped.
        let skipped = self.pixels.planes(left, top, 0);
        let mut planes = self.pixels.planes(width, height, 0);
        for (index, plane) in planes.iter_mut().enumerate() {
            let whole = &self.planes[index];
            plane.offset = whole.row(skipped[index].rows).start + skipped[index].row_bytes;
            plane.stride = whole.stride;
        }
        let view = View { left: view.left - left, top: view.top - top, ..view };
        Self { width, height, planes, view, ..*self }
    }

    /// Sets the view, unless its crop is too small or lies outside the frame, or it has no such rotation.
    pub(crate) fn with_view(self, view: View) -> Result<Self> {
        if !View::ROTATIONS.contains(&view.rotation) {
            return Err(Error::settings(format!(
                "the picture cannot be rotated by {} degrees: give --rotate 0, 90, 180 or 270",
                view.rotation
            )));
        }
        let View { left, top, width, height, .. } = view;
        let fits = |start: u32, length: u32, whole: u32| {
            SIDES.contains(&length) && start.checked_add(length).is_some_and(|end| end <= whole)
        };
        if !fits(left, width, self.width) || !fits(top, height, self.height) {
            return Err(Error::settings(format!(
                "cannot crop {view} from a frame of {}x{}: give a --crop that lies inside it, of {} pixels a side or more. The crop comes before any rotation",
                self.width,
                self.height,
                SIDES.start()
            )));
        }
        Ok(Self { view, ..self })
    }

    /// Moves each plane to an offset and a stride of its own. The planes must be in order, and not
    /// overlap.
    pub(crate) fn with_planes_at(
        mut self,
        mut places: impl Iterator<Item = (usize, usize)>,
    ) -> Result<Self> {
        let mut end = 0;
        let widest_planes = self.pixels.planes(self.width, self.height, MAX_STRIDE);
        for (plane, widest) in self.planes.iter_mut().zip(widest_planes) {
            let (offset, stride) = places.next().unwrap_or_default();
            // NV24's chroma has twice the stride of its luma, and so twice the limit.
            let max_stride = widest.stride.max(MAX_STRIDE as usize);
            let is_stride_valid = (plane.row_bytes..=max_stride).contains(&stride);
            let is_offset_valid = (end..1 << 31).contains(&offset);
            if !is_stride_valid || !is_offset_valid {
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

    /// Returns the same frame with these strides, and each plane directly after the one before.
    pub(crate) fn with_strides(self, strides: [usize; MAX_PLANES]) -> Result<Self> {
        let mut places = Vec::new();
        let mut offset = 0_usize;
        for (plane, stride) in self.planes.iter().zip(strides) {
            places.push((offset, stride));
            offset = offset.saturating_add(plane.rows.saturating_mul(stride));
        }
        self.with_planes_at(places.into_iter())
    }

    /// Returns the same frame as GStreamer lays it out. Rows are padded to a multiple of 4 bytes,
    /// and the luma of 4:2:0 to an even number of rows.
    pub(crate) fn padded_as_gstreamer(&self) -> Self {
        let mut padded = self.clone();
        let mut offset = 0;
        let is_420 = self.pixels.has_chroma() && self.pixels.group_size() == (2, 2);
        for (index, plane) in padded.planes.iter_mut().enumerate() {
            plane.offset = offset;
            plane.stride = plane.row_bytes.next_multiple_of(4);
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

    /// Returns whether the picture depends on a matrix that nobody stated.
    pub(crate) fn is_matrix_assumed(&self) -> bool {
        self.pixels.has_chroma() && !self.is_matrix_stated
    }

    /// Returns whether the picture depends on a range that nobody stated.
    pub(crate) fn is_range_assumed(&self) -> bool {
        !self.pixels.is_always_full_range() && !self.is_range_stated
    }

    /// Returns whether the frame is larger than any standard-definition picture, and so most likely
    /// BT.709.
    pub(crate) fn is_high_definition(&self) -> bool {
        self.width.max(self.height) >= 1280 || self.width.min(self.height) >= 720
    }

    pub(crate) fn planes(&self) -> &[Plane] {
        &self.planes
    }

    /// Returns the bytes of all the planes, without their padding.
    pub(crate) fn sample_bytes(&self) -> usize {
        self.planes.iter().map(|plane| plane.rows * plane.row_bytes).sum()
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
        assert_eq!([Nv21, Nv16, Nv24, Bgrx, Rgba].map(bytes), [503, 665, 969, 1292, 1292]);
    }

    #[test]
    fn chroma_planes_have_their_share_of_the_stride() {
        let format = FrameFormat::new(Yuv420, (20, 16), Some(64)).unwrap();
        assert_eq!(format.planes()[2], Plane { offset: 1280, stride: 32, row_bytes: 10, rows: 8 });
        let format = FrameFormat::new(Nv24, (20, 16), Some(64)).unwrap();
        let chroma = Plane { offset: 1024, stride: 128, row_bytes: 40, rows: 16 };
        assert_eq!(format.planes()[1], chroma);
    }

    #[test]
    fn only_the_chroma_of_nv24_may_have_a_stride_past_the_limit() {
        let is_accepted = |pixels, luma_stride: usize, chroma_stride: usize| {
            let places = [(0, luma_stride), (1 << 24, chroma_stride), (2 << 24, chroma_stride)];
            let format = FrameFormat::new(pixels, (16, 16), None).unwrap();
            format.with_planes_at(places.into_iter()).is_ok()
        };
        for (pixels, chroma_limit) in [(Nv12, 65536), (Yuv420, 65536), (Nv24, 131_072)] {
            assert!(is_accepted(pixels, 65536, chroma_limit), "{pixels}");
            assert!(!is_accepted(pixels, 65537, chroma_limit), "{pixels}");
            assert!(!is_accepted(pixels, 65536, chroma_limit + 1), "{pixels}");
        }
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

//! The mode that a camera was set to, and where its frames lie in their buffers.

use std::fmt;
use std::ops::Range;

use super::formats::Encoding;
use super::packed;
use crate::base::error::{Error, Result};
use crate::base::time::Nanos;
use crate::image::{FrameFormat, Matrix, PixelFormat, Plane, Range as Levels};
use crate::source::{DEFAULT_FPS, Source};
use crate::sys::paging;
use crate::sys::v4l2::{DataOffsets, Format};

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Mode {
    /// What a backend reads, after any decoding.
    pub(super) format: FrameFormat,
    pub(super) encoding: Encoding,
    /// `None` if the driver does not tell.
    pub(super) fps: Option<f64>,
    /// The picture as the driver writes it. A JPEG has no planes.
    pub(super) planes: Vec<Plane>,
    /// Where the driver's planes lie in a buffer: whole pages each.
    pub(super) places: Vec<Range<usize>>,
    /// How much of each a whole frame fills.
    pub(super) needed: Vec<usize>,
    pub(super) data_offsets: DataOffsets,
    /// A plane is longer than its picture, so its data may not begin at its start.
    pub(super) has_room_for_offsets: bool,
}

impl Mode {
    /// All of a buffer's planes go into one block, which is what the kernels take.
    pub(super) fn new(
        granted: &Format,
        (pixels, encoding): (PixelFormat, Encoding),
        wanted: &Source,
        fps: Option<f64>,
    ) -> Result<Self> {
        let mut places: Vec<Range<usize>> = Vec::new();
        for plane in &granted.planes {
            let start = places.last().map_or(0, |place| place.end);
            let length = (plane.bytes as usize).next_multiple_of(paging::page_size());
            places.push(start..start + length);
        }
        let stride = granted.planes.first().map(|plane| plane.stride).filter(|&stride| stride > 0);
        let mut format =
            FrameFormat::new(pixels, granted.size, stride.filter(|_| encoding == Encoding::Plain))?;
        if encoding == Encoding::Plain && places.len() > 1 {
            let starts = places.iter().map(|place| place.start);
            let strides = granted.planes.iter().map(|plane| plane.stride as usize);
            format = format.with_planes_at(starts.zip(strides))?;
        }
        let planes = match encoding {
            Encoding::Plain => format.planes().to_vec(),
            Encoding::Packed => vec![packed::plane(&format, stride)?],
            Encoding::Jpeg => Vec::new(),
        };
        let plane_bytes = planes.iter().map(|plane| plane.rows * plane.stride);
        let needed = match encoding {
            Encoding::Jpeg => vec![1],
            _ if places.len() > 1 => plane_bytes.collect(),
            _ => vec![plane_bytes.sum()],
        };
        let room = || needed.iter().zip(granted.planes.iter().map(|plane| plane.bytes as usize));
        if needed.len() != places.len() || room().any(|(&needed, bytes)| needed > bytes) {
            return Err(Error::input(format!(
                "its buffers are too small for {format}; try another --format"
            )));
        }
        let is_jpeg = encoding == Encoding::Jpeg;
        Ok(Self {
            format: if is_jpeg { format } else { with_colour(format, granted, wanted)? },
            encoding,
            fps,
            planes,
            places,
            data_offsets: DataOffsets::default(),
            has_room_for_offsets: !is_jpeg && room().any(|(&needed, bytes)| needed < bytes),
            needed,
        })
    }

    pub(super) fn period(&self) -> Nanos {
        (1e9 / self.fps.unwrap_or(DEFAULT_FPS)) as Nanos
    }

    /// `None` if the picture would not fit then.
    pub(super) fn with_data_offsets(&self, data_offsets: DataOffsets) -> Option<Self> {
        let offset_of = |plane: usize| data_offsets[plane.min(self.places.len() - 1)] as usize;
        let mut mode = Self { data_offsets, ..self.clone() };
        for (index, plane) in mode.planes.iter_mut().enumerate() {
            plane.offset += offset_of(index);
        }
        for (index, bytes) in mode.needed.iter_mut().enumerate() {
            *bytes += offset_of(index);
        }
        if mode.encoding == Encoding::Plain {
            let planes = mode.planes.iter().map(|plane| (plane.offset, plane.stride));
            mode.format = mode.format.with_planes_at(planes).ok()?;
        }
        let fits = mode.needed.iter().zip(&mode.places).all(|(&bytes, place)| bytes <= place.len());
        fits.then_some(mode)
    }
}

impl fmt::Display for Mode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let FrameFormat { matrix, range, .. } = &self.format;
        write!(f, "{} ({matrix}, {range} range)", self.format)?;
        match self.fps {
            Some(fps) => write!(f, " at {fps:.2} fps"),
            None => Ok(()),
        }
    }
}

/// The user's matrix and range, or else the driver's.
fn with_colour(format: FrameFormat, granted: &Format, wanted: &Source) -> Result<FrameFormat> {
    let is_full_range = granted.is_full_range.filter(|_| !format.pixels.is_always_full_range());
    let range = is_full_range.map(|is_full| if is_full { Levels::Full } else { Levels::Limited });
    let matrix =
        granted.is_bt709.map(|is_bt709| if is_bt709 { Matrix::Bt709 } else { Matrix::Bt601 });
    format.with_colour(wanted.matrix.or(matrix), wanted.range.or(range))
}

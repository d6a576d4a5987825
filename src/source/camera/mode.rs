//! The mode that a camera has been set to, and where a frame of it lies in a capture buffer.
//!
//! A multi-planar driver has several *memory planes* for each buffer. The kernels take one address,
//! so all memory planes of a buffer are laid out in one block, each on pages of its own.

use std::fmt;
use std::ops::Range;

use super::formats::{CaptureFormat, Encoding};
use super::packed;
use crate::base::error::{Error, Result};
use crate::base::time::Nanos;
use crate::image::{self, FrameFormat, Matrix, Plane};
use crate::source::{DEFAULT_FPS, Source};
use crate::sys::paging;
use crate::sys::v4l2::{DataOffsets, Format};

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Mode {
    /// The format that a backend reads, after any decoding.
    pub(super) format: FrameFormat,
    pub(super) encoding: Encoding,
    /// `None` if no rate was reported, asked for or detected.
    pub(super) fps: Option<f64>,
    /// The planes of the picture as the driver writes it. A JPEG has none.
    pub(super) planes: Vec<Plane>,
    /// The bytes of a buffer that each memory plane occupies.
    pub(super) plane_ranges: Vec<Range<usize>>,
    /// How many bytes of each memory plane a whole frame fills.
    pub(super) min_bytes_used: Vec<usize>,
    pub(super) data_offsets: DataOffsets,
    /// A memory plane is longer than its picture, so the data may not begin at its start.
    pub(super) has_room_for_offsets: bool,
}

impl Mode {
    /// Lays out the format that the driver has `granted`, and checks that a frame fits its buffers.
    pub(super) fn new(
        granted: &Format,
        CaptureFormat { pixels, encoding }: CaptureFormat,
        wanted: &Source,
        fps: Option<f64>,
    ) -> Result<Self> {
        let plane_ranges = lay_out_memory_planes(granted);
        let stride = granted.planes.first().map(|plane| plane.stride).filter(|&stride| stride > 0);
        // The driver's stride is not that of a decoded frame.
        let backend_stride = if encoding == Encoding::Plain { stride } else { None };
        let mut format = FrameFormat::new(pixels, granted.size, backend_stride)?;
        if encoding == Encoding::Plain && plane_ranges.len() > 1 {
            let starts = plane_ranges.iter().map(|range| range.start);
            let strides = granted.planes.iter().map(|plane| plane.stride as usize);
            format = format.with_planes_at(starts.zip(strides))?;
        }
        let planes = match encoding {
            Encoding::Plain => format.planes().to_vec(),
            Encoding::Packed => vec![packed::plane(&format, stride)?],
            Encoding::Jpeg => Vec::new(),
        };

        let plane_bytes = planes.iter().map(|plane| plane.rows * plane.stride);
        let min_bytes_used = match encoding {
            Encoding::Jpeg => vec![1],
            _ if plane_ranges.len() > 1 => plane_bytes.collect(),
            _ => vec![plane_bytes.sum()],
        };
        let Some(spare_bytes) = spare_bytes(granted, &min_bytes_used) else {
            return Err(Error::input(format!(
                "its buffers are too small for {format}; try another --format"
            )));
        };
        let is_jpeg = encoding == Encoding::Jpeg;
        Ok(Self {
            format: if is_jpeg { format } else { with_colour(format, granted, wanted)? },
            encoding,
            fps,
            planes,
            plane_ranges,
            min_bytes_used,
            data_offsets: DataOffsets::default(),
            has_room_for_offsets: !is_jpeg && spare_bytes > 0,
        })
    }

    pub(super) fn period(&self) -> Nanos {
        (1e9 / self.fps.unwrap_or(DEFAULT_FPS)) as Nanos
    }

    /// Returns the size of a capture buffer.
    pub(super) fn buffer_bytes(&self) -> usize {
        self.plane_ranges.last().map_or(0, |range| range.end)
    }

    /// Returns this mode with the data of each memory plane moved by its offset, or `None` if the
    /// picture would then not fit.
    pub(super) fn with_data_offsets(&self, data_offsets: DataOffsets) -> Option<Self> {
        // If there is one memory plane, all planes of the picture move by its offset.
        let last_memory_plane = self.plane_ranges.len() - 1;
        let offset_of = |plane: usize| data_offsets[plane.min(last_memory_plane)] as usize;
        let mut mode = Self { data_offsets, ..self.clone() };
        for (index, plane) in mode.planes.iter_mut().enumerate() {
            plane.offset += offset_of(index);
        }
        for (index, bytes) in mode.min_bytes_used.iter_mut().enumerate() {
            *bytes += offset_of(index);
            if *bytes > self.plane_ranges[index].len() {
                return None;
            }
        }
        if mode.encoding == Encoding::Plain {
            let planes = mode.planes.iter().map(|plane| (plane.offset, plane.stride));
            mode.format = mode.format.with_planes_at(planes).ok()?;
        }
        Some(mode)
    }
}

impl fmt::Display for Mode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let FrameFormat { matrix, range, .. } = &self.format;
        write!(f, "{} ({matrix}, {range} range)", self.format)?;
        if let Some(fps) = self.fps {
            write!(f, " at {fps:.2} fps")?;
        }
        Ok(())
    }
}

/// Places the memory planes one after another, each rounded up to whole pages.
fn lay_out_memory_planes(granted: &Format) -> Vec<Range<usize>> {
    let mut ranges = Vec::new();
    let mut start = 0;
    for plane in &granted.planes {
        let end = start + (plane.bytes as usize).next_multiple_of(paging::page_size());
        ranges.push(start..end);
        start = end;
    }
    ranges
}

/// Returns how many bytes of the memory planes a frame leaves unused, or `None` if it does not fit.
fn spare_bytes(granted: &Format, min_bytes_used: &[usize]) -> Option<usize> {
    if min_bytes_used.len() != granted.planes.len() {
        return None;
    }
    let mut spare = 0;
    for (plane, &used) in granted.planes.iter().zip(min_bytes_used) {
        spare += (plane.bytes as usize).checked_sub(used)?;
    }
    Some(spare)
}

/// Gives the format the user's matrix and range, or else the driver's.
fn with_colour(format: FrameFormat, granted: &Format, wanted: &Source) -> Result<FrameFormat> {
    let matrix =
        granted.is_bt709.map(|is_bt709| if is_bt709 { Matrix::Bt709 } else { Matrix::Bt601 });
    let range = match granted.is_full_range {
        _ if format.pixels.is_always_full_range() => None,
        Some(true) => Some(image::Range::Full),
        Some(false) => Some(image::Range::Limited),
        None => None,
    };
    format.with_colour(wanted.matrix.or(matrix), wanted.range.or(range))
}

//! How a tensor is made from the frame's own samples, with no RGB picture between the two.

use super::tensors::TensorPlan;
use crate::image::{Filter, FrameFormat, Tap, Taps};

/// The most 16-byte chunks of one row that `kernels/tensor_direct.cu` can stage at a time.
pub(crate) const ROW_CHUNKS: u32 = 64;
/// The numbers of pixels that a warp may take at a time, the most efficient first.
const SEGMENTS: [usize; 5] = [128, 96, 64, 32, 16];

/// What a tensor reads of a frame.
#[derive(Debug)]
pub(crate) struct DirectRead {
    /// The taps in the pixels of the part of the frame that is in view.
    pub(crate) taps: Taps,
    /// How many of a row's pixels are made from one staged piece of the frame.
    pub(crate) segment: u32,
    /// The bytes that are read for each frame.
    pub(super) bytes: usize,
}

impl DirectRead {
    /// Plans the reading of `part`, which is the part of a frame that is in view. Returns `None` if
    /// the tensor needs the RGB picture.
    pub(crate) fn new(part: &FrameFormat, tensor: &TensorPlan) -> Option<Self> {
        let view = part.view;
        let orientation = view.orientation();
        let keeps_rows = part.lens.is_none() && !orientation.is_transposed;
        if !keeps_rows || part.pixels.is_raw() || tensor.spec.filter != Filter::Bilinear {
            return None;
        }
        let in_picture = Taps::new(&tensor.letterbox);
        let taps = Taps {
            columns: in_part(&in_picture.columns, view.left, view.width, orientation.mirrors_x),
            rows: in_part(&in_picture.rows, view.top, view.height, orientation.mirrors_y),
        };

        // A plane's bytes can start anywhere in a chunk.
        let chunks_for = |columns: &[Tap]| -> u32 {
            plane_bytes_for(part, columns).map(|bytes| (bytes + 15).div_ceil(16)).sum()
        };
        let segment = SEGMENTS.into_iter().find(|&segment| {
            taps.columns.chunks(segment).all(|columns| chunks_for(columns) <= ROW_CHUNKS)
        })?;
        let rows_read: usize = taps.rows.iter().map(|row| 1 + usize::from(row.weight > 0)).sum();
        let row_bytes: u32 = plane_bytes_for(part, &taps.columns).sum();
        Some(Self { taps, segment: segment as u32, bytes: rows_read * row_bytes as usize })
    }
}

/// Converts the taps of one axis from the picture's pixels to the part's. On that axis the picture
/// has `length` pixels, which begin at `start` in the part.
fn in_part(taps: &[Tap], start: u32, length: u32, is_mirrored: bool) -> Vec<Tap> {
    let convert = |&tap: &Tap| {
        let tap = if is_mirrored { tap.mirrored(length) } else { tap };
        Tap { first: tap.first + start as u16, ..tap }
    };
    taps.iter().map(convert).collect()
}

/// Returns, for each plane, the bytes of a row from the first that `columns` need to the last.
fn plane_bytes_for(part: &FrameFormat, columns: &[Tap]) -> impl Iterator<Item = u32> {
    let sources = || columns.iter().flat_map(|tap| tap.sources());
    let left = sources().min().unwrap_or(0) as u32;
    let right = sources().max().unwrap_or(0) as u32;
    let groups = part.pixels.packing().plane_groups();
    groups
        .into_iter()
        .map(move |group| ((right >> group.shift) - (left >> group.shift) + 1) * group.bytes)
}

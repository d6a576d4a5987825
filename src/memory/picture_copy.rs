//! A copy of a slot's picture in host memory, which can be read at leisure without holding the slot.

use super::block::{Allocator, HostBlock};
use super::loan::Loan;
use crate::base::error::Result;
use crate::plan::{Geometry, Layout};
use crate::sys::cuda::DownloadStream;

/// The memory for one picture. It is allocated at the set-up, since pinning memory stalls the GPU.
pub(crate) struct PictureCopy {
    block: HostBlock,
    /// `None` on the CPU backend.
    stream: Option<DownloadStream>,
    geometry: Geometry,
    /// Whether it holds the RGB plane. Otherwise it holds the luma plane.
    is_rgb: bool,
}

/// A picture's pixels in rows with no padding, as RGB or as luma.
pub(crate) struct Pixels {
    pub(crate) width: u32,
    pub(crate) height: u32,
    pub(crate) is_rgb: bool,
    pub(crate) bytes: Vec<u8>,
}

impl PictureCopy {
    /// Returns the size of the best plane that the layout stores, which is zero if it stores none.
    pub(crate) fn bytes_for(layout: &Layout) -> usize {
        if layout.routing.writes_rgb {
            layout.geometry.rgb_bytes()
        } else if layout.routing.writes_luma {
            layout.geometry.plane_bytes()
        } else {
            0
        }
    }

    /// Returns `None` if the layout stores no plane of the picture.
    pub(crate) fn new(allocator: &Allocator, layout: &Layout) -> Result<Option<Self>> {
        let bytes = Self::bytes_for(layout);
        if bytes == 0 {
            return Ok(None);
        }
        let stream = match allocator {
            Allocator::Cuda(context) => Some(DownloadStream::new(context)?),
            Allocator::Plain => None,
        };
        let block = allocator.host(bytes)?;
        Ok(Some(Self { block, stream, geometry: layout.geometry, is_rgb: false }))
    }

    /// Copies the best plane of a whole frame, which must have the layout that this was made for.
    pub(crate) fn fill(&mut self, loan: &Loan) -> Result<()> {
        let layout = loan.layout();
        assert!(self.block.bytes_mut().len() == Self::bytes_for(layout) && loan.is_whole());
        self.is_rgb = loan.slot().has_rgb(layout);
        let offset = if self.is_rgb { layout.geometry.rgb_offset } else { 0 };
        let to = plane_in(&mut self.block, layout.geometry, self.is_rgb);
        // SAFETY: every stage of a whole frame is done, and the slot is not claimed again during the
        // loan.
        unsafe { loan.slot().picture.read_on(self.stream.as_ref(), offset as usize, to) }
    }

    /// Returns the picture, shrunk by the least whole factor after which no side exceeds `max_side`.
    /// Each pixel is the mean of those that it covers.
    pub(crate) fn shrunk(&mut self, max_side: u32) -> Pixels {
        let Geometry { width, height, .. } = self.geometry;
        let factor = width.max(height).div_ceil(max_side);
        let plane = plane_in(&mut self.block, self.geometry, self.is_rgb);
        let bytes = match self.is_rgb {
            true => shrink::<4, 3>(plane, self.geometry, factor as usize),
            false => shrink::<1, 1>(plane, self.geometry, factor as usize),
        };
        Pixels { width: width / factor, height: height / factor, is_rgb: self.is_rgb, bytes }
    }
}

fn plane_in(block: &mut HostBlock, geometry: Geometry, is_rgb: bool) -> &mut [u8] {
    let length = if is_rgb { geometry.rgb_bytes() } else { geometry.plane_bytes() };
    &mut block.bytes_mut()[..length]
}

/// Each pixel of `plane` has `STEP` bytes, of which the first `CHANNELS` are kept.
fn shrink<const STEP: usize, const CHANNELS: usize>(
    plane: &[u8],
    geometry: Geometry,
    factor: usize,
) -> Vec<u8> {
    let row_bytes = geometry.pitch as usize * STEP;
    let width = geometry.width as usize / factor;
    let area = (factor * factor) as u32;
    let mut shrunk = Vec::with_capacity(width * geometry.height as usize / factor * CHANNELS);
    let mut column_sums = vec![0_u32; width * factor * STEP];
    for rows in plane.chunks_exact(row_bytes * factor) {
        column_sums.fill(0);
        for row in rows.chunks_exact(row_bytes) {
            for (sum, &sample) in column_sums.iter_mut().zip(row) {
                *sum += u32::from(sample);
            }
        }
        for columns in column_sums.as_chunks::<STEP>().0.chunks_exact(factor) {
            let mean = |channel: usize| {
                let sum: u32 = columns.iter().map(|column| column[channel]).sum();
                ((sum + area / 2) / area) as u8
            };
            shrunk.extend(std::array::from_fn::<_, CHANNELS, _>(mean));
        }
    }
    shrunk
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shrinking_averages_squares_and_drops_the_padding_and_the_remainder() {
        let geometry = Geometry { width: 5, height: 3, pitch: 6, rgb_offset: 0 };
        let luma = [0, 10, 20, 30, 40, 99, 2, 12, 22, 33, 42, 99, 7, 7, 7, 7, 7, 99];
        assert_eq!(shrink::<1, 1>(&luma, geometry, 2), [6, 26]);
        assert_eq!(shrink::<1, 1>(&luma, geometry, 1)[3..7], [30, 40, 2, 12]);
        let rgb = luma.map(|level| [level, 1, 2 * level, 99]);
        assert_eq!(shrink::<4, 3>(rgb.as_flattened(), geometry, 2), [6, 1, 12, 26, 1, 53]);
    }
}

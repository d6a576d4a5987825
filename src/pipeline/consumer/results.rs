//! Typed views of the built-in branches' results, in place in their slot.

use std::fmt;

use crate::base::error::Result;
use crate::image::{CELL, ChannelOrder, Letterbox, TensorLayout, TensorType};
use crate::memory::Loan;
use crate::plan::{Layout, PLACE_BITS, TensorPlan, Totals};

/// One of a frame's tensors, as its [`TensorSpec`](crate::TensorSpec) describes it.
#[derive(Clone, Copy)]
pub struct Tensor<'a> {
    pub(crate) loan: &'a Loan,
    pub(super) plan: &'a TensorPlan,
}

/// The best FAST-9 corner of one 32×32 cell.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Corner {
    /// The column, from the left.
    pub x: u32,
    /// The row, from the top.
    pub y: u32,
    /// The largest threshold at which it is still a corner.
    pub score: u32,
}

/// The result of the `stats` branch.
#[derive(Clone, Copy)]
pub struct Stats<'a> {
    pub(super) layout: &'a Layout,
    pub(super) totals: &'a Totals,
    pub(super) changes: &'a [u32],
}

impl Corner {
    /// Decodes the word that `corners` wrote for cell number `cell`. Zero means no corner.
    ///
    /// The score is above the position in the cell. The position counts backwards, so that of two
    /// equal scores the first in raster order has the larger word.
    pub(super) fn decode(word: u32, cell: u32, cells_across: u32) -> Option<Self> {
        if word == 0 {
            return None;
        }
        let position = CELL * CELL - 1 - word % (1 << PLACE_BITS);
        let x = cell % cells_across * CELL + position % CELL;
        let y = cell / cells_across * CELL + position / CELL;
        Some(Self { x, y, score: word >> PLACE_BITS })
    }
}

impl<'a> Tensor<'a> {
    /// The tensor's name, which is `tensor` unless it was given one.
    pub fn name(&self) -> &'a str {
        &self.plan.name
    }

    /// The shape: `[1, channels, height, width]`, or `[1, height, width, channels]` for
    /// [`TensorLayout::Nhwc`].
    pub fn shape(&self) -> [usize; 4] {
        self.plan.spec.shape()
    }

    /// The width and the height.
    pub fn size(&self) -> (u32, u32) {
        (self.plan.spec.width, self.plan.spec.height)
    }

    /// The order of the axes.
    pub fn layout(&self) -> TensorLayout {
        self.plan.spec.layout
    }

    /// The channels and their order.
    pub fn order(&self) -> ChannelOrder {
        self.plan.spec.order
    }

    /// The type of the elements.
    pub fn element(&self) -> TensorType {
        self.plan.spec.element
    }

    /// Where the picture lies in the tensor. Use it to map a network's boxes back to the picture.
    pub fn letterbox(&self) -> Letterbox {
        self.plan.letterbox
    }

    /// The elements' bytes in place, which for `u8` are the elements. `None` for a tensor in device memory.
    ///
    /// On Nano, TX1 and TX2 the CPU reads them without its caches, which is slow. Work on
    /// [a copy](Self::copy_bytes) there.
    pub fn bytes(&self) -> Option<&'a [u8]> {
        self.loan.host_result(self.name())
    }

    /// The elements in place, if they are `f32` in host memory.
    pub fn as_f32(&self) -> Option<&'a [f32]> {
        self.bytes().filter(|_| self.element() == TensorType::F32).map(bytemuck::cast_slice)
    }

    /// The elements' bits in place, if they are `f16` in host memory.
    pub fn as_f16_bits(&self) -> Option<&'a [u16]> {
        self.bytes().filter(|_| self.element() == TensorType::F16).map(bytemuck::cast_slice)
    }

    /// Copies the elements' bytes out of host or device memory.
    pub fn copy_bytes(&self) -> Result<Vec<u8>> {
        let mut bytes = vec![0; self.plan.spec.bytes()];
        self.loan.copy_result(self.name(), &mut bytes)?;
        Ok(bytes)
    }

    /// The GPU's address of the elements, in either kind of memory. It is valid as long as the loan.
    pub fn device_address(&self) -> u64 {
        self.loan.address_of(self.name()).unwrap_or_default()
    }
}

impl<'a> Stats<'a> {
    fn mean_per_pixel(&self, sum: u64) -> f64 {
        let geometry = self.layout.geometry;
        sum as f64 / f64::from(geometry.width * geometry.height)
    }

    fn share_of(&self, bins: &[u32]) -> f64 {
        self.mean_per_pixel(bins.iter().copied().map(u64::from).sum())
    }

    /// How many pixels have each luma.
    pub fn histogram(&self) -> &'a [u32; 256] {
        &self.totals.histogram
    }

    /// The mean of the luma samples, in the source's own range.
    pub fn mean_luma(&self) -> f64 {
        let bins = self.histogram().iter().zip(0..);
        self.mean_per_pixel(bins.map(|(&count, luma)| u64::from(count) * luma).sum())
    }

    /// The means of red, green and blue, 0 to 255.
    pub fn mean_rgb(&self) -> [f64; 3] {
        self.totals.channel_sums.map(|sum| self.mean_per_pixel(sum))
    }

    /// The share of pixels, 0 to 1, whose luma is black or below: 16 in limited range, else 0.
    pub fn clipped_dark(&self) -> f64 {
        let (black, _) = self.layout.frame.range.black_and_white();
        self.share_of(&self.histogram()[..=black.into()])
    }

    /// The share of pixels, 0 to 1, whose luma is white or above: 235 in limited range, else 255.
    pub fn clipped_bright(&self) -> f64 {
        let (_, white) = self.layout.frame.range.black_and_white();
        self.share_of(&self.histogram()[white.into()..])
    }

    /// The squared differences in luma to the right and below, summed and divided by the number of
    /// pixels. It falls when a lens fogs or loses focus.
    pub fn sharpness(&self) -> f64 {
        self.mean_per_pixel(self.totals.gradient_energy)
    }

    /// The means of luma, red, green and blue, the two clipped shares, and the sharpness.
    #[doc(hidden)]
    pub fn figures(&self) -> [f64; 7] {
        let [red, green, blue] = self.mean_rgb();
        let luma = self.mean_luma();
        [luma, red, green, blue, self.clipped_dark(), self.clipped_bright(), self.sharpness()]
    }

    /// How many tiles of 32×32 there are across and down. Those at the edges may be smaller.
    pub fn tiles(&self) -> (usize, usize) {
        self.layout.geometry.cells()
    }

    /// Each tile's mean absolute change in luma since the last frame that was processed, in raster
    /// order. In the first frame all are zero.
    pub fn changes(&self) -> impl ExactSizeIterator<Item = f64> + Clone + use<'a> {
        let geometry = self.layout.geometry;
        let (across, _) = self.tiles();
        let side = |length: u32, index: usize| (length - index as u32 * CELL).min(CELL);
        self.changes.iter().enumerate().map(move |(tile, &sum)| {
            let width = side(geometry.width, tile % across);
            let height = side(geometry.height, tile / across);
            f64::from(sum) / f64::from(width * height)
        })
    }
}

impl fmt::Debug for Tensor<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Tensor")
            .field("name", &self.name())
            .field("shape", &self.shape())
            .field("element", &self.element())
            .finish()
    }
}

impl fmt::Debug for Stats<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Stats").field("mean_luma", &self.mean_luma()).finish_non_exhaustive()
    }
}

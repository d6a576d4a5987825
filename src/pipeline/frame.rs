//! One frame's results, typed, where the backend wrote them.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use crate::error::Result;
use crate::image::{CELL, Letterbox, TensorType};
use crate::ledger::RunInfo;
use crate::memory::{Branch, Layout, Loan, PLACE_BITS, Totals};

/// A loan of one frame's results. They do not change while it lives, on whatever thread, even
/// after the pipeline has stopped. Dropping it gives them back.
///
/// A result cannot outlive its loan:
///
/// ```compile_fail,E0505
/// fn late_read(frame: steadyframe::Frame) -> u32 {
///     let stats = frame.stats().unwrap();
///     drop(frame);
///     stats.histogram()[0]
/// }
/// ```
pub struct Frame {
    loan: Loan,
    source: usize,
    info: Arc<RunInfo>,
}

/// The result of the `tensor` branch: 1×3×H×W, RGB.
#[derive(Clone, Copy)]
pub struct Tensor<'a>(&'a Loan);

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
    layout: &'a Layout,
    totals: &'a Totals,
    changes: &'a [u32],
}

impl Frame {
    pub(super) fn new(loan: Loan, source: usize, info: Arc<RunInfo>) -> Self {
        Self { loan, source, info }
    }

    /// Which source it is from, counted from 0 in the order in which they were given.
    pub fn source(&self) -> usize {
        self.source
    }

    /// What reports call that source.
    pub fn source_name(&self) -> &str {
        &self.info.source.name
    }

    /// The source's number for the frame, from 0. Skipped and lost frames leave gaps.
    pub fn number(&self) -> u64 {
        self.loan.delivery.number
    }

    /// From the moment the frame was complete until these results were visible.
    pub fn latency(&self) -> Duration {
        Duration::from_nanos(self.loan.delivery.latency)
    }

    /// Whether the latency was within the deadline.
    pub fn is_on_time(&self) -> bool {
        self.loan.delivery.latency <= self.info.deadline
    }

    /// Maps a point of the picture back to the sensor's pixels, before the crop and the rotation.
    /// Both count from the corner of the first pixel, so a [`Corner`] lies at `x + 0.5, y + 0.5`.
    pub fn to_sensor(&self, x: f32, y: f32) -> (f32, f32) {
        self.loan.layout().frame.view.to_sensor(x, y)
    }

    /// The gains that this frame's red, green and blue had. `None` unless it is Bayer.
    pub fn white_balance(&self) -> Option<[f32; 3]> {
        self.loan.layout().frame.pixels.is_bayer().then(|| self.loan.delivery.gains.to_rgb())
    }

    /// The picture's width and height, after any crop.
    pub fn size(&self) -> (u32, u32) {
        let geometry = self.loan.layout().geometry;
        (geometry.width, geometry.height)
    }

    /// `None` if the branch is off.
    pub fn tensor(&self) -> Option<Tensor<'_>> {
        self.loan.layout().place_of(Branch::Tensor).map(|_| Tensor(&self.loan))
    }

    /// A corner for each cell that has one, cells in raster order. `None` if the branch is off.
    pub fn corners(&self) -> Option<impl Iterator<Item = Corner> + Clone + '_> {
        let cells: &[u32] = bytemuck::cast_slice(self.loan.host_result(Branch::Corners)?);
        let across = self.loan.layout().geometry.cells().0 as u32;
        Some(cells.iter().zip(0..).filter(|&(&word, _)| word != 0).map(move |(word, cell)| {
            let place = CELL * CELL - 1 - word % (1 << PLACE_BITS);
            let (x, y) = (cell % across * CELL + place % CELL, cell / across * CELL + place / CELL);
            Corner { x, y, score: word >> PLACE_BITS }
        }))
    }

    /// `None` if the branch is off.
    pub fn stats(&self) -> Option<Stats<'_>> {
        let (totals, changes) = self.loan.host_result(Branch::Stats)?.split_at(size_of::<Totals>());
        let (totals, changes) = (bytemuck::from_bytes(totals), bytemuck::cast_slice(changes));
        Some(Stats { layout: self.loan.layout(), totals, changes })
    }

    /// Copies the unpacked picture out of the backend's memory: red, green and blue bytes, in rows
    /// with no padding. It is for looking at, as a copy from the GPU can delay frames, and no
    /// watchdog sees it.
    pub fn copy_rgb(&self) -> Result<Vec<u8>> {
        let geometry = self.loan.layout().geometry;
        let words =
            self.loan.copy_picture(geometry.rgb_offset as usize, 4 * geometry.plane_bytes())?;
        let mut rgb = Vec::with_capacity(3 * geometry.plane_bytes());
        for row in words.as_chunks::<4>().0.chunks(geometry.pitch as usize) {
            row[..geometry.width as usize]
                .iter()
                .for_each(|pixel| rgb.extend_from_slice(&pixel[..3]));
        }
        Ok(rgb)
    }
}

impl<'a> Tensor<'a> {
    /// `[1, 3, height, width]`.
    pub fn shape(&self) -> [usize; 4] {
        let spec = &self.0.layout().tensor;
        [1, 3, spec.height as usize, spec.width as usize]
    }

    /// The type of the elements.
    pub fn element(&self) -> TensorType {
        self.0.layout().tensor.element
    }

    /// Where the frame lies in the tensor, which maps a network's boxes back.
    pub fn letterbox(&self) -> Letterbox {
        self.0.layout().letterbox
    }

    /// The elements' bytes, in place. `None` for a tensor in device memory.
    pub fn bytes(&self) -> Option<&'a [u8]> {
        self.0.host_result(Branch::Tensor)
    }

    /// The elements in place, if they are `f32` in host memory.
    pub fn as_f32(&self) -> Option<&'a [f32]> {
        self.bytes().filter(|_| self.element() == TensorType::F32).map(bytemuck::cast_slice)
    }

    /// The elements' bits in place, if they are `f16` in host memory.
    pub fn as_f16_bits(&self) -> Option<&'a [u16]> {
        self.bytes().filter(|_| self.element() == TensorType::F16).map(bytemuck::cast_slice)
    }

    /// Copies the elements' bytes from wherever they are.
    pub fn copy_bytes(&self) -> Result<Vec<u8>> {
        self.0.copy_result(Branch::Tensor)
    }
}

impl<'a> Stats<'a> {
    fn for_each_pixel(&self, sum: u64) -> f64 {
        let geometry = self.layout.geometry;
        sum as f64 / f64::from(geometry.width * geometry.height)
    }

    fn share_of(&self, bins: &[u32]) -> f64 {
        self.for_each_pixel(bins.iter().copied().map(u64::from).sum())
    }

    /// How many pixels have each luma.
    pub fn histogram(&self) -> &'a [u32; 256] {
        &self.totals.histogram
    }

    /// The mean of the luma samples, as they came.
    pub fn mean_luma(&self) -> f64 {
        self.for_each_pixel(
            self.histogram().iter().zip(0..).map(|(&count, luma)| u64::from(count) * luma).sum(),
        )
    }

    /// The means of red, green and blue, 0 to 255.
    pub fn mean_rgb(&self) -> [f64; 3] {
        self.totals.channel_sums.map(|sum| self.for_each_pixel(sum))
    }

    /// The share of pixels, 0 to 1, whose luma is black or below: 16 in limited range, else 0.
    pub fn clipped_dark(&self) -> f64 {
        self.share_of(&self.histogram()[..=self.layout.frame.range.black_and_white().0.into()])
    }

    /// The share of pixels, 0 to 1, whose luma is white or above: 235 in limited range, else 255.
    pub fn clipped_bright(&self) -> f64 {
        self.share_of(&self.histogram()[self.layout.frame.range.black_and_white().1.into()..])
    }

    /// The squared differences in luma to the right and below, summed and divided by the number of
    /// pixels. It falls when a lens fogs or loses focus.
    pub fn sharpness(&self) -> f64 {
        self.for_each_pixel(self.totals.gradient_energy)
    }

    /// How many tiles of 32×32 there are across and down. Those at the edges may be smaller.
    pub fn tiles(&self) -> (usize, usize) {
        self.layout.geometry.cells()
    }

    /// Each tile's mean absolute change in luma since the last frame that was processed, in raster
    /// order. In the first frame all are zero.
    pub fn changes(&self) -> impl ExactSizeIterator<Item = f64> + Clone + use<'a> {
        let (geometry, across) = (self.layout.geometry, self.tiles().0);
        let side = |length: u32, index: usize| (length - index as u32 * CELL).min(CELL);
        self.changes.iter().enumerate().map(move |(tile, &sum)| {
            f64::from(sum)
                / f64::from(
                    side(geometry.width, tile % across) * side(geometry.height, tile / across),
                )
        })
    }
}

impl fmt::Debug for Frame {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Frame")
            .field("number", &self.number())
            .field("latency", &self.latency())
            .finish()
    }
}

impl fmt::Debug for Tensor<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Tensor")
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

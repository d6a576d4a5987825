//! The table that undistorts a picture: for each of its pixels, the position on the sensor to sample.

use super::view::transform;
use super::{CELL, FrameFormat, Lens, View};
use crate::base::error::{Error, Result};

/// The fractional bits of a position. OpenCV's `undistort` and ROS's `image_proc` use as many.
pub(crate) const LENS_BITS: u32 = 5;
/// The offset of a pixel that the sensor does not see.
pub(crate) const OUTSIDE: u32 = u32::MAX;

/// A position on the sensor, with [`LENS_BITS`] fractional bits. The centre of the first pixel is at
/// zero.
type Position = [i32; 2];

/// A position is stored as an offset from its cell's origin, because it would not fit into one word
/// by itself, and the map is read for every frame.
#[derive(Debug)]
pub(crate) struct LensMap {
    frame: FrameFormat,
    lens: Lens,
    /// For each cell of the picture, the column and row of the sensor from which its offsets count.
    /// Each is -1 or more.
    pub(crate) origins: Vec<[i32; 2]>,
    /// A part of the sensor that holds every pixel that is sampled.
    pub(crate) sampled: View,
}

impl LensMap {
    /// Returns the map of the frame's view. Fails if the calibration gives no usable picture.
    ///
    /// This takes little memory, so it can come before the check of the run's memory.
    pub(crate) fn new(frame: &FrameFormat, lens: &Lens) -> Result<Self> {
        let mut origins = Vec::new();
        let mut bounds = Bounds::EMPTY;
        for (left, top) in cells_of(frame) {
            let mut cell = Bounds::EMPTY;
            for (_, _, position) in positions_in_cell(frame, lens, left, top) {
                cell.include(position);
                bounds.include(position);
            }
            origins.push(cell.to_origin()?);
        }
        let sampled = bounds.to_view(frame).ok_or(Error::settings(
            "with this calibration the picture would be all black: check the matrices in the file of \
             --undistort, and any --crop",
        ))?;
        Ok(Self { frame: frame.clone(), lens: *lens, origins, sampled })
    }

    /// Returns `sampled`, widened by whole cells to hold the crop's own pixels too.
    pub(crate) fn sampled_with_crop(&self) -> View {
        let (sampled, crop) = (self.sampled, self.frame.view);
        let left = sampled.left.min(crop.left / CELL * CELL);
        let top = sampled.top.min(crop.top / CELL * CELL);
        let crop_right = (crop.left + crop.width).next_multiple_of(CELL).min(self.frame.width);
        let crop_bottom = (crop.top + crop.height).next_multiple_of(CELL).min(self.frame.height);
        let width = crop_right.max(sampled.left + sampled.width) - left;
        let height = crop_bottom.max(sampled.top + sampled.height) - top;
        View { left, top, width, height, ..View::default() }
    }

    /// Returns the number of offsets from one row to the next.
    pub(crate) fn pitch(&self) -> u32 {
        self.frame.view.picture_size().0.next_multiple_of(CELL)
    }

    pub(crate) fn offset_count(&self) -> usize {
        self.pitch() as usize * self.frame.view.picture_size().1 as usize
    }

    /// Computes each pixel's offset: across in the low half and down in the high half, or [`OUTSIDE`].
    pub(crate) fn offsets(&self) -> Vec<u32> {
        let pitch = self.pitch();
        let mut offsets = vec![OUTSIDE; self.offset_count()];
        for ((left, top), origin) in cells_of(&self.frame).zip(&self.origins) {
            for (x, y, position) in positions_in_cell(&self.frame, &self.lens, left, top) {
                let [across, down] =
                    [0, 1].map(|axis| position[axis] - (origin[axis] << LENS_BITS));
                offsets[(y * pitch + x) as usize] = across as u32 | (down as u32) << 16;
            }
        }
        offsets
    }
}

/// Returns the left and top edge of each of the picture's cells, in raster order.
fn cells_of(frame: &FrameFormat) -> impl Iterator<Item = (u32, u32)> + use<> {
    let (width, height) = frame.view.picture_size();
    let starts = |length: u32| (0..length).step_by(CELL as usize);
    starts(height).flat_map(move |top| starts(width).map(move |left| (left, top)))
}

/// Returns the column, row and position of each pixel of a cell that the sensor sees.
fn positions_in_cell(
    frame: &FrameFormat,
    lens: &Lens,
    left: u32,
    top: u32,
) -> Vec<(u32, u32, Position)> {
    const ONE: f64 = (1 << LENS_BITS) as f64;
    let (width, height) = frame.view.picture_size();
    let to_frame = frame.view.affine();
    let fixed = |point: f64, side: u32| {
        let position = ((point - 0.5) * ONE).round_ties_even();
        // Within a pixel of the edge, the sensor's pixels are blended with black.
        (-ONE < position && position < f64::from(side) * ONE).then_some(position as i32)
    };
    let mut positions = Vec::with_capacity((CELL * CELL) as usize);
    for y in top..height.min(top + CELL) {
        for x in left..width.min(left + CELL) {
            let (frame_x, frame_y) = transform(&to_frame, f64::from(x) + 0.5, f64::from(y) + 0.5);
            if let Some((sensor_x, sensor_y)) = lens.to_sensor(frame_x, frame_y)
                && let Some(across) = fixed(sensor_x, frame.width)
                && let Some(down) = fixed(sensor_y, frame.height)
            {
                positions.push((x, y, [across, down]));
            }
        }
    }
    positions
}

/// The least and the greatest of some positions, on each axis.
struct Bounds {
    least: Position,
    greatest: Position,
}

impl Bounds {
    const EMPTY: Self = Self { least: [i32::MAX; 2], greatest: [i32::MIN; 2] };

    fn include(&mut self, position: Position) {
        self.least = [0, 1].map(|axis| self.least[axis].min(position[axis]));
        self.greatest = [0, 1].map(|axis| self.greatest[axis].max(position[axis]));
    }

    fn first_pixel(&self) -> [i32; 2] {
        self.least.map(|position| position >> LENS_BITS)
    }

    fn is_empty(&self) -> bool {
        self.least[0] > self.greatest[0]
    }

    /// Returns the origin of a cell with these positions. Fails if their offsets would not fit.
    fn to_origin(&self) -> Result<[i32; 2]> {
        if self.is_empty() {
            return Ok([0; 2]);
        }
        let origin = self.first_pixel();
        let longest_offset = |axis: usize| self.greatest[axis] - (origin[axis] << LENS_BITS);
        if longest_offset(0).max(longest_offset(1)) >= u16::MAX.into() {
            return Err(Error::settings(format!(
                "this calibration squeezes over 2000 of the sensor's pixels into {CELL} of the \
                 picture's: check the distortion in the file of --undistort, or --crop the edges away"
            )));
        }
        Ok(origin)
    }

    /// Returns the part of the frame around the positions, or `None` if there are none. It is rounded
    /// out to whole cells, so that `unpack` reads and writes it aligned.
    fn to_view(&self, frame: &FrameFormat) -> Option<View> {
        if self.is_empty() {
            return None;
        }
        let span = |axis: usize, side: u32| {
            // A position blends its own pixel and the next.
            let end = ((self.greatest[axis] >> LENS_BITS) + 2) as u32;
            let end = end.next_multiple_of(CELL).min(side);
            let start = (self.first_pixel()[axis].max(0) as u32).min(end.saturating_sub(CELL));
            let start = start / CELL * CELL;
            (start, end - start)
        };
        let (left, width) = span(0, frame.width);
        let (top, height) = span(1, frame.height);
        Some(View { left, top, width, height, ..View::default() })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::image::{LensModel, PixelFormat};

    /// Returns the map of a lens that samples pixel (x, y) at `(x * step + shift, y)`.
    fn map(step: f64, shift: f64) -> Result<LensMap> {
        let lens = Lens {
            rectification: None,
            model: LensModel::PlumbBob,
            size: (4096, 64),
            camera: [[1.0, 0.0, 0.0], [0.0, 1.0, 0.0], [0.0, 0.0, 1.0]],
            distortion: [0.0; 8],
            to_ray: [[step, 0.0, shift], [0.0, 1.0, 0.0], [0.0, 0.0, 1.0]],
        };
        LensMap::new(&FrameFormat::new(PixelFormat::Grey, lens.size, None).unwrap(), &lens)
    }

    #[test]
    fn only_the_part_of_the_sensor_that_is_sampled_is_read() {
        assert_eq!(map(0.25, 1000.5).unwrap().sampled.to_string(), "1056x64+992+0");
    }

    #[test]
    fn a_calibration_that_gives_no_usable_picture_is_refused() {
        assert!(map(1.0, 5000.0).unwrap_err().to_string().contains("all black"));
        assert!(map(70.0, 0.0).unwrap_err().to_string().contains("squeezes"));
        assert!(map(60.0, 0.0).is_ok());
    }
}

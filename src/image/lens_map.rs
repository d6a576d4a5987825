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
    /// For each cell of the picture, the column and row of the sensor from which its offsets count.
    /// Each is -1 or more.
    pub(crate) origins: Vec<[i32; 2]>,
    /// For each pixel, its offset across in the low half and down in the high half, or [`OUTSIDE`].
    pub(crate) offsets: Vec<u32>,
    /// The offsets from one row to the next.
    pub(crate) pitch: u32,
    /// A part of the sensor that holds every pixel that is sampled.
    pub(crate) sampled: View,
}

impl LensMap {
    /// Returns the map of the frame's view. Fails if the calibration gives no usable picture.
    pub(crate) fn new(frame: &FrameFormat, lens: &Lens) -> Result<Self> {
        let (width, height) = frame.view.picture_size();
        let pitch = width.next_multiple_of(CELL);
        let mut origins = Vec::new();
        let mut offsets = vec![OUTSIDE; pitch as usize * height as usize];
        let mut bounds = Bounds::EMPTY;
        for top in (0..height).step_by(CELL as usize) {
            for left in (0..width).step_by(CELL as usize) {
                let positions = positions_in_cell(frame, lens, left, top);
                let mut cell = Bounds::EMPTY;
                for &(_, _, position) in &positions {
                    cell.include(position);
                    bounds.include(position);
                }
                let origin = if positions.is_empty() { [0; 2] } else { cell.first_pixel() };
                for (x, y, position) in positions {
                    offsets[(y * pitch + x) as usize] = offset_from(origin, position)?;
                }
                origins.push(origin);
            }
        }
        let sampled = bounds.to_view(frame).ok_or(Error::settings(
            "with this calibration the picture would be all black: check the matrices in the file of \
             --undistort, and any --crop",
        ))?;
        Ok(Self { origins, offsets, pitch, sampled })
    }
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

fn offset_from(origin: [i32; 2], position: Position) -> Result<u32> {
    let [across, down] = [0, 1].map(|axis| (position[axis] - (origin[axis] << LENS_BITS)) as u32);
    if across.max(down) >= u16::MAX.into() {
        return Err(Error::settings(format!(
            "this calibration squeezes over 2000 of the sensor's pixels into {CELL} of the \
             picture's: check the distortion in the file of --undistort, or --crop the edges away"
        )));
    }
    Ok(across | down << 16)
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

    /// Returns the part of the frame around the positions, or `None` if there are none. It is rounded
    /// out to whole cells, so that `unpack` reads and writes it aligned.
    fn to_view(&self, frame: &FrameFormat) -> Option<View> {
        if self.least[0] > self.greatest[0] {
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

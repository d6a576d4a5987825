//! The intermediate picture, for a frame that is undistorted or rotated by a quarter turn.
//!
//! The capture buffer is uncached, so it must be read along its rows. `unpack` therefore converts the
//! frame as it lies into an intermediate picture in device memory, and the picture's pixels are
//! gathered from that. Each pixel there is one word, with red in its lowest byte and luma in its
//! highest. A black border runs around them, which a lens map samples at the sensor's edges.

use std::sync::Arc;

use super::outputs::Geometry;
use crate::base::error::Result;
use crate::image::{CELL, FrameFormat, LensMap, transform};

/// The columns of border on the left. One would do, but four keep the kernels' stores aligned.
const LEFT_BORDER: u32 = 4;

#[derive(Clone, Debug)]
pub(crate) struct Intermediate {
    /// The frame, with an upright view of the part that is converted, and no lens.
    pub(crate) frame: FrameFormat,
    /// The shape of the pixels inside the border.
    pub(crate) geometry: Geometry,
    pub(crate) gather: Gather,
    /// The same for the distorted picture, if that can be asked for.
    pub(crate) distorted: Option<Steps>,
}

/// Where in the intermediate picture each pixel of the picture comes from.
#[derive(Clone, Debug)]
pub(crate) enum Gather {
    Turn(Steps),
    /// `origins` has the index of the word from which each cell's offsets count.
    Lens {
        map: Arc<LensMap>,
        origins: Vec<u32>,
    },
}

/// Pixel (x, y) is word `origin + x * step_x + y * step_y`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Steps {
    pub(crate) origin: i32,
    pub(crate) step_x: i32,
    pub(crate) step_y: i32,
}

impl Intermediate {
    /// Returns `None` if the frame's rows are the picture's rows, so that it needs none.
    /// `shows_distorted` is for a frame with a lens, whose view is also wanted without that.
    pub(super) fn of(frame: &FrameFormat, shows_distorted: bool) -> Result<Option<Self>> {
        let map = frame.lens.as_ref().map(|lens| LensMap::new(frame, lens)).transpose()?;
        let view = match &map {
            Some(map) if shows_distorted => map.sampled_with_crop(),
            Some(map) => map.sampled,
            None if frame.view.orientation().is_transposed => frame.view.upright(),
            None => return Ok(None),
        };
        let pitch = (LEFT_BORDER + view.width + 1).next_multiple_of(CELL);
        let geometry = Geometry { width: view.width, height: view.height, pitch, rgb_offset: 0 };
        let index_of = |x: i32, y: i32| {
            (y - view.top as i32 + 1) * pitch as i32 + LEFT_BORDER as i32 + x - view.left as i32
        };
        let word_of_pixel = |x: f64, y: f64| {
            let (column, row) = transform(&frame.view.affine(), x + 0.5, y + 0.5);
            index_of(column.floor() as i32, row.floor() as i32)
        };
        let origin = word_of_pixel(0.0, 0.0);
        let step_x = word_of_pixel(1.0, 0.0) - origin;
        let step_y = word_of_pixel(0.0, 1.0) - origin;
        let steps = Steps { origin, step_x, step_y };

        let distorted = (map.is_some() && shows_distorted).then_some(steps);
        let gather = map.map_or(Gather::Turn(steps), |map| {
            // The origin of a cell that the sensor does not see is never used, so it may wrap.
            let origins = map.origins.iter().map(|&[x, y]| index_of(x, y) as u32).collect();
            Gather::Lens { origins, map: Arc::new(map) }
        });
        let mut frame = frame.clone();
        frame.lens = None;
        frame.view = view;
        Ok(Some(Self { frame, geometry, gather, distorted }))
    }

    /// Returns the index of the first word inside the border.
    pub(crate) fn first_word(&self) -> usize {
        (self.geometry.pitch + LEFT_BORDER) as usize
    }

    pub(crate) fn word_count(&self) -> usize {
        self.geometry.pitch as usize * (self.geometry.height as usize + 2)
    }

    /// Returns the word of the border. All the words start out so.
    pub(crate) fn black(&self) -> u32 {
        let (black, _) = self.frame.range.black_and_white();
        u32::from(black) << 24
    }

    /// Returns the most memory that the words and any lens map take. For a GPU the map is there
    /// twice while it is uploaded.
    pub(crate) fn bytes(&self) -> usize {
        let map_words = match &self.gather {
            Gather::Turn(_) => 0,
            Gather::Lens { map, origins } => 2 * map.offset_count() + origins.len(),
        };
        size_of::<u32>() * (self.word_count() + map_words)
    }
}

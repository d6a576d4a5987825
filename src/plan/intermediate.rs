//! The intermediate picture, for a frame that is undistorted or rotated by a quarter turn.
//!
//! The capture buffer is uncached, so it must be read along its rows. `unpack` therefore converts the
//! frame as it lies into an intermediate picture in device memory, and the picture's pixels are
//! gathered from that. Each pixel there is one word, with red in its lowest byte and luma in its
//! highest. A black border runs around them, which a lens map samples at the sensor's edges.

use std::sync::Arc;

use super::outputs::Geometry;
use crate::base::error::Result;
use crate::image::{CELL, FrameFormat, LensMap};

/// The columns of border on the left. One would do, but four keep the kernels' stores aligned.
const LEFT_BORDER: u32 = 4;

#[derive(Clone, Debug)]
pub(crate) struct Intermediate {
    /// The frame, with an upright view of the part that is converted, and no lens.
    pub(crate) frame: FrameFormat,
    /// The shape of the pixels inside the border.
    pub(crate) geometry: Geometry,
    pub(crate) gather: Gather,
}

/// Where in the intermediate picture each pixel of the picture comes from.
#[derive(Clone, Debug)]
pub(crate) enum Gather {
    /// Pixel (x, y) is word `origin + x * step_x + y * step_y`.
    Turn { origin: i32, step_x: i32, step_y: i32 },
    /// `origins` has the index of the word from which each cell's offsets count.
    Lens { map: Arc<LensMap>, origins: Vec<u32> },
}

impl Intermediate {
    /// Returns `None` if the frame's rows are the picture's rows, so that it needs none.
    pub(super) fn of(frame: &FrameFormat) -> Result<Option<Self>> {
        let map = frame.lens.as_ref().map(|lens| LensMap::new(frame, lens)).transpose()?;
        let orientation = frame.view.orientation();
        let view = match &map {
            Some(map) => map.sampled,
            None if orientation.is_transposed => frame.view.upright(),
            None => return Ok(None),
        };
        let pitch = (LEFT_BORDER + view.width + 1).next_multiple_of(CELL);
        let geometry = Geometry { width: view.width, height: view.height, pitch, rgb_offset: 0 };
        let index_of = |x: i32, y: i32| (y + 1) * pitch as i32 + LEFT_BORDER as i32 + x;

        let gather = if let Some(map) = map {
            // The origin of a cell that the sensor does not see is never used, so it may wrap.
            let in_view =
                |&[x, y]: &[i32; 2]| index_of(x - view.left as i32, y - view.top as i32) as u32;
            Gather::Lens { origins: map.origins.iter().map(in_view).collect(), map: Arc::new(map) }
        } else {
            // The picture's x runs along the frame's columns, and its y along the frame's rows.
            let direction = |is_mirrored: bool| if is_mirrored { -1 } else { 1 };
            let first =
                |is_mirrored: bool, side: u32| if is_mirrored { side as i32 - 1 } else { 0 };
            let first_column = first(orientation.mirrors_y, view.width);
            let first_row = first(orientation.mirrors_x, view.height);
            Gather::Turn {
                origin: index_of(first_column, first_row),
                step_x: direction(orientation.mirrors_x) * pitch as i32,
                step_y: direction(orientation.mirrors_y),
            }
        };
        let mut frame = frame.clone();
        frame.lens = None;
        frame.view = view;
        Ok(Some(Self { frame, geometry, gather }))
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
            Gather::Turn { .. } => 0,
            Gather::Lens { map, origins } => 2 * map.offset_count() + origins.len(),
        };
        size_of::<u32>() * (self.word_count() + map_words)
    }
}

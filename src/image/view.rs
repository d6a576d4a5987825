//! The crop, the rotation and the flip that make the picture from a frame.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::base::named::named_enum;

named_enum! {
    /// How the picture is mirrored, after any rotation.
    #[derive(Default, Serialize, Deserialize)]
    #[serde(rename_all = "snake_case")]
    pub enum Flip as "flip" {
        /// Not at all.
        #[default]
        None = "none" | "off",
        /// Left and right change places.
        Horizontal = "horizontal" | "h" | "on",
        /// Top and bottom change places.
        Vertical = "vertical" | "v",
    }
}

/// The part of a frame that becomes the picture, in the frame's pixels, and which way up it is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct View {
    pub(crate) left: u32,
    pub(crate) top: u32,
    /// The width and height before the rotation.
    pub(crate) width: u32,
    pub(crate) height: u32,
    /// In degrees clockwise, after the crop: one of [`Self::ROTATIONS`].
    pub(crate) rotation: u32,
    #[serde(default)]
    pub(crate) flip: Flip,
}

/// A rotation and a flip, as the steps from a point of the picture back to the crop: the point is
/// mirrored within the picture, and then its x and y may change places.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Orientation {
    pub(crate) mirrors_x: bool,
    pub(crate) mirrors_y: bool,
    pub(crate) is_transposed: bool,
}

/// Maps a point `(x, y)`: each of its two rows is multiplied by `(x, y, 1)`.
pub(crate) type Affine = [[f64; 3]; 2];

impl View {
    pub(crate) const ROTATIONS: [u32; 4] = [0, 90, 180, 270];

    /// Returns the view of a whole frame, with no rotation.
    pub(crate) fn whole((width, height): (u32, u32)) -> Self {
        Self { width, height, ..Self::default() }
    }

    /// Returns the same crop, with no rotation and no flip.
    pub(crate) fn upright(self) -> Self {
        Self { rotation: 0, flip: Flip::None, ..self }
    }

    pub(crate) fn orientation(&self) -> Orientation {
        Orientation {
            mirrors_x: matches!(self.rotation, 90 | 180) != (self.flip == Flip::Horizontal),
            mirrors_y: matches!(self.rotation, 180 | 270) != (self.flip == Flip::Vertical),
            is_transposed: matches!(self.rotation, 90 | 270),
        }
    }

    /// Returns the picture's width and height.
    pub(crate) fn picture_size(&self) -> (u32, u32) {
        if self.orientation().is_transposed {
            (self.height, self.width)
        } else {
            (self.width, self.height)
        }
    }

    /// Returns the map from a point of the picture to the frame. Both count from the corner of the
    /// first pixel.
    pub(crate) fn affine(&self) -> Affine {
        let Orientation { mirrors_x, mirrors_y, is_transposed } = self.orientation();
        let (width, height) = self.picture_size();
        let from_x = if mirrors_x { [-1.0, 0.0, width.into()] } else { [1.0, 0.0, 0.0] };
        let from_y = if mirrors_y { [0.0, -1.0, height.into()] } else { [0.0, 1.0, 0.0] };
        let mut rows = if is_transposed { [from_y, from_x] } else { [from_x, from_y] };
        rows[0][2] += f64::from(self.left);
        rows[1][2] += f64::from(self.top);
        rows
    }
}

/// Returns the point to which `affine` maps `(x, y)`.
pub(crate) fn transform(affine: &Affine, x: f64, y: f64) -> (f64, f64) {
    affine.map(|row| row[0] * x + row[1] * y + row[2]).into()
}

/// Formats the crop as `--crop` takes it.
impl fmt::Display for View {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}x{}+{}+{}", self.width, self.height, self.left, self.top)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_pictures_first_pixel_comes_from_the_right_corner_of_the_crop() {
        let first_pixel = |rotation, flip| {
            let view = View { left: 100, top: 200, width: 40, height: 30, rotation, flip };
            transform(&view.affine(), 0.5, 0.5)
        };
        assert_eq!(first_pixel(0, Flip::None), (100.5, 200.5));
        // A clockwise turn brings the bottom left corner to the top left.
        assert_eq!(first_pixel(90, Flip::None), (100.5, 229.5));
        assert_eq!(first_pixel(180, Flip::None), (139.5, 229.5));
        assert_eq!(first_pixel(270, Flip::None), (139.5, 200.5));
        assert_eq!(first_pixel(0, Flip::Horizontal), (139.5, 200.5));
        assert_eq!(first_pixel(0, Flip::Vertical), (100.5, 229.5));
        assert_eq!(first_pixel(90, Flip::Horizontal), (100.5, 200.5));
    }
}

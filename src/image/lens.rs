//! The lens models of OpenCV and ROS, which say where the sensor sees each point of a corrected
//! frame.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::base::error::{Error, Result};

/// A 3×3 matrix, as a list of rows.
pub(super) type Matrix3 = [[f64; 3]; 3];

/// The formula that a lens's distortion coefficients belong to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum LensModel {
    /// OpenCV's default model: k1, k2, p1, p2, k3.
    PlumbBob,
    /// The default model with a divisor, whose coefficients k4, k5 and k6 follow the other five.
    RationalPolynomial,
    /// OpenCV's fisheye model: k1, k2, k3, k4.
    Equidistant,
}

impl LensModel {
    pub(super) fn coefficient_count(self) -> usize {
        match self {
            Self::PlumbBob => 5,
            Self::RationalPolynomial => 8,
            Self::Equidistant => 4,
        }
    }
}

impl fmt::Display for LensModel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::PlumbBob => "plumb_bob",
            Self::RationalPolynomial => "rational_polynomial",
            Self::Equidistant => "equidistant",
        })
    }
}

/// A calibrated camera, and the ideal camera whose picture the corrected frame shows.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Lens {
    pub(crate) model: LensModel,
    /// The width and height of the frame that the matrices are for.
    pub(crate) size: (u32, u32),
    /// The camera matrix K, in OpenCV's convention: the centres of pixels are whole numbers.
    pub(crate) camera: [[f64; 3]; 3],
    /// The model's coefficients in OpenCV's order, padded with zeros.
    pub(crate) distortion: [f64; 8],
    /// The inverse of `P[:3, :3] * R`, which turns a corrected pixel into a ray of the camera.
    pub(crate) to_ray: [[f64; 3]; 3],
    /// The factors of `to_ray`. Only a lens that was read from a calibration file has them.
    #[serde(skip)]
    pub(crate) rectification: Option<Rectification>,
}

/// A calibration's R and P.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Rectification {
    pub(super) rotation: Matrix3,
    /// The first three columns of P.
    pub(super) projection: Matrix3,
    /// Its fourth column, which for a stereo pair's second camera has the baseline in pixels.
    pub(super) baseline: [f64; 3],
}

impl Lens {
    /// Returns the lens for frames that show the same view at another size. Refuses a size of
    /// another shape, because such a frame is cropped in a way that the sizes do not reveal.
    pub(crate) fn scaled_to(self, size: (u32, u32)) -> Result<Self> {
        if size == self.size {
            return Ok(self);
        }
        let (from_width, from_height) = self.size;
        let (width, height) = size;
        if !have_same_shape(self.size, size) {
            return Err(Error::settings(format!(
                "the calibration is for {from_width}x{from_height}, and cannot be scaled to \
                 frames of {width}x{height}, which have another shape: capture at \
                 {from_width}x{from_height}, or calibrate the camera at {width}x{height}"
            )));
        }
        let scale_x = f64::from(width) / f64::from(from_width);
        let scale_y = f64::from(height) / f64::from(from_height);
        let scale = |rectification: Rectification| {
            let [x, y, z] = rectification.baseline;
            let projection = multiply(&resizing(scale_x, scale_y), &rectification.projection);
            Rectification { projection, baseline: [x * scale_x, y * scale_y, z], ..rectification }
        };
        Ok(Self {
            size,
            rectification: self.rectification.map(scale),
            camera: multiply(&resizing(scale_x, scale_y), &self.camera),
            to_ray: multiply(&self.to_ray, &resizing(1.0 / scale_x, 1.0 / scale_y)),
            ..self
        })
    }

    /// Maps a point of the corrected frame to the sensor. Both count from the corner of the first
    /// pixel, whose centre is therefore at 0.5.
    ///
    /// The result is that of OpenCV's `initUndistortRectifyMap`, which ignores the skew of K in
    /// every model. A ray behind the camera gives `None`, where OpenCV's pinhole models would show
    /// a mirror image. A result that is not finite gives `None` too.
    #[allow(clippy::wrong_self_convention, reason = "a lens is too large to copy for each pixel")]
    pub(crate) fn to_sensor(&self, x: f64, y: f64) -> Option<(f64, f64)> {
        let column = x - 0.5;
        let row = y - 0.5;
        let [right, down, forward] = apply(&self.to_ray, [column, row, 1.0]);
        if forward <= 0.0 {
            return None;
        }
        let ideal = (right / forward, down / forward);
        let distorted = match self.model {
            LensModel::PlumbBob | LensModel::RationalPolynomial => self.distort_pinhole(ideal),
            LensModel::Equidistant => self.distort_fisheye(ideal),
        };
        let [[fx, _, cx], [_, fy, cy], _] = self.camera;
        let sensor_x = fx * distorted.0 + cx + 0.5;
        let sensor_y = fy * distorted.1 + cy + 0.5;
        (sensor_x.is_finite() && sensor_y.is_finite()).then_some((sensor_x, sensor_y))
    }

    /// Applies the radial and tangential terms to a point on the plane z = 1.
    fn distort_pinhole(&self, (x, y): (f64, f64)) -> (f64, f64) {
        let [k1, k2, p1, p2, k3, k4, k5, k6] = self.distortion;
        let r2 = x * x + y * y;
        let dividend = 1.0 + r2 * (k1 + r2 * (k2 + r2 * k3));
        let divisor = 1.0 + r2 * (k4 + r2 * (k5 + r2 * k6));
        let radial = dividend / divisor;
        let tangential_x = 2.0 * p1 * x * y + p2 * (r2 + 2.0 * x * x);
        let tangential_y = 2.0 * p2 * x * y + p1 * (r2 + 2.0 * y * y);
        (x * radial + tangential_x, y * radial + tangential_y)
    }

    /// Moves a point on the plane z = 1 to the radius that its angle from the axis gives.
    fn distort_fisheye(&self, (x, y): (f64, f64)) -> (f64, f64) {
        let [k1, k2, k3, k4, ..] = self.distortion;
        let radius = (x * x + y * y).sqrt();
        if radius == 0.0 {
            return (x, y);
        }
        let angle = radius.atan();
        let a2 = angle * angle;
        let distorted_radius = angle * (1.0 + a2 * (k1 + a2 * (k2 + a2 * (k3 + a2 * k4))));
        let scale = distorted_radius / radius;
        (x * scale, y * scale)
    }
}

/// Returns whether two sizes have one aspect ratio, but for the rounding of a side.
fn have_same_shape(first: (u32, u32), second: (u32, u32)) -> bool {
    let sides = [first.0, first.1, second.0, second.1].map(u64::from);
    let mismatch = (sides[0] * sides[3]).abs_diff(sides[1] * sides[2]);
    // A pixel more on one side changes the mismatch by a side of the other size.
    let tolerance = sides.into_iter().fold(0, u64::max);
    !sides.contains(&0) && mismatch <= tolerance
}

/// Returns the matrix that takes a pixel coordinate `c` to `(c + 0.5) * scale - 0.5`, so that the
/// frame's edges stay its edges.
fn resizing(scale_x: f64, scale_y: f64) -> Matrix3 {
    let shift_x = (scale_x - 1.0) / 2.0;
    let shift_y = (scale_y - 1.0) / 2.0;
    [[scale_x, 0.0, shift_x], [0.0, scale_y, shift_y], [0.0, 0.0, 1.0]]
}

pub(super) fn multiply(left: &Matrix3, right: &Matrix3) -> Matrix3 {
    left.map(|[a, b, c]| {
        std::array::from_fn(|i| a * right[0][i] + b * right[1][i] + c * right[2][i])
    })
}

pub(super) fn apply(matrix: &Matrix3, [x, y, z]: [f64; 3]) -> [f64; 3] {
    matrix.map(|[a, b, c]| a * x + b * y + c * z)
}

pub(super) fn transpose(matrix: &Matrix3) -> Matrix3 {
    std::array::from_fn(|column| matrix.map(|row| row[column]))
}

/// Returns the inverse, or `None` if the matrix is singular or too large to compute with.
pub(super) fn invert(matrix: &Matrix3) -> Option<Matrix3> {
    let determinant = determinant(matrix);
    let inverse: Matrix3 = std::array::from_fn(|row| {
        std::array::from_fn(|column| cofactor(matrix, column, row) / determinant)
    });
    let is_finite = inverse.as_flattened().iter().all(|value| value.is_finite());
    (determinant.is_normal() && is_finite).then_some(inverse)
}

pub(super) fn determinant(matrix: &Matrix3) -> f64 {
    (0..3).map(|column| matrix[0][column] * cofactor(matrix, 0, column)).sum()
}

/// Returns a cofactor. Taking the other rows and columns in cyclic order gives it its sign.
fn cofactor(matrix: &Matrix3, row: usize, column: usize) -> f64 {
    let at = |down: usize, right: usize| matrix[(row + down) % 3][(column + right) % 3];
    at(1, 1) * at(2, 2) - at(1, 2) * at(2, 1)
}

#[cfg(test)]
mod tests {
    use super::*;

    const CAMERA: Matrix3 = [[820.5, 0.0, 645.25], [0.0, 818.75, 356.5], [0.0, 0.0, 1.0]];
    const PROJECTION: Matrix3 = [[700.0, 0.0, 630.0], [0.0, 700.0, 365.0], [0.0, 0.0, 1.0]];
    const ROTATION: Matrix3 = [
        [0.9995, -0.010298, -0.029893],
        [0.009698, 0.99975, -0.020145],
        [0.030093, 0.019845, 0.99935],
    ];
    const MODELS: [LensModel; 3] =
        [LensModel::PlumbBob, LensModel::RationalPolynomial, LensModel::Equidistant];

    fn lens(model: LensModel) -> Lens {
        let distortion = match model {
            LensModel::PlumbBob => [-0.25, 0.125, 1e-3, -5e-4, 0.0, 0.0, 0.0, 0.0],
            LensModel::RationalPolynomial => [0.5, -0.1, 1e-3, -2e-3, 0.01, 0.8, 0.05, -0.02],
            LensModel::Equidistant => [-0.04, 0.01, -0.005, 0.001, 0.0, 0.0, 0.0, 0.0],
        };
        let to_ray = invert(&multiply(&PROJECTION, &ROTATION)).unwrap();
        Lens { model, size: (1280, 720), camera: CAMERA, distortion, to_ray, rectification: None }
    }

    #[track_caller]
    fn assert_near(found: Option<(f64, f64)>, expected: (f64, f64), tolerance: f64) {
        let (x, y) = found.unwrap();
        assert!((x - expected.0).hypot(y - expected.1) < tolerance, "{found:?}, not {expected:?}");
    }

    /// The expected points are from OpenCV 5.1's `initUndistortRectifyMap` and its fisheye twin,
    /// which gave the same points for both skews.
    #[test]
    fn every_model_agrees_with_opencv() {
        let pixels = [(0.0, 0.0), (1279.0, 100.0), (640.0, 360.0), (200.0, 719.0)];
        let maps = [
            [(39.0081, 17.0117), (1342.9683, 88.268), (681.6131, 366.7866), (222.6438, 744.0797)],
            [
                (101.0789, 52.5188),
                (1243.0648, 126.2616),
                (681.6017, 366.7841),
                (243.8697, 723.9398),
            ],
            [(106.9069, 54.1614), (1248.4294, 123.991), (681.6052, 366.7824), (251.2652, 717.5791)],
        ];
        for (model, map) in MODELS.into_iter().zip(maps) {
            for skew in [0.0, 3.0] {
                let mut lens = lens(model);
                lens.camera[0][1] = skew;
                for ((x, y), expected) in pixels.into_iter().zip(map) {
                    let found = lens.to_sensor(x + 0.5, y + 0.5);
                    assert_near(found, (expected.0 + 0.5, expected.1 + 0.5), 3e-4);
                }
            }
        }
    }

    #[test]
    fn the_optical_axis_meets_the_principal_point() {
        for model in MODELS {
            let to_ray = [[1.0, 0.0, 0.0], [0.0, 1.0, 0.0], [0.0, 0.0, 1.0]];
            let lens = Lens { to_ray, ..lens(model) };
            assert_eq!(lens.to_sensor(0.5, 0.5), Some((645.75, 357.0)));
        }
    }

    #[test]
    fn a_ray_behind_the_camera_or_without_a_finite_image_has_no_point() {
        for model in MODELS {
            let mut lens = lens(model);
            assert_eq!(lens.to_sensor(f64::NAN, 0.0), None);
            lens.to_ray[2] = [0.0, 0.0, -1.0];
            assert_eq!(lens.to_sensor(600.0, 360.0), None);
        }
    }

    #[test]
    fn a_scaled_lens_maps_scaled_points() {
        let mut random = fastrand::Rng::with_seed(1);
        for model in MODELS {
            for size in [(640, 360), (854, 480), (3840, 2160)] {
                let scaled = lens(model).scaled_to(size).unwrap();
                let scale_x = f64::from(size.0) / 1280.0;
                let scale_y = f64::from(size.1) / 720.0;
                for _ in 0..20 {
                    let x = random.f64() * 1280.0;
                    let y = random.f64() * 720.0;
                    let full = lens(model).to_sensor(x, y).unwrap();
                    let found = scaled.to_sensor(x * scale_x, y * scale_y);
                    assert_near(found, (full.0 * scale_x, full.1 * scale_y), 1e-8);
                }
            }
        }
    }

    #[test]
    fn a_size_of_another_shape_is_refused() {
        for (width, height) in [(640, 480), (848, 480), (720, 1280), (1920, 1088), (0, 0)] {
            let error = lens(LensModel::PlumbBob).scaled_to((width, height)).unwrap_err();
            let remedy =
                format!("capture at 1280x720, or calibrate the camera at {width}x{height}");
            assert!(error.to_string().ends_with(&remedy), "{error}");
        }
    }

    #[test]
    fn a_model_has_its_ros_name_in_messages_and_in_json() {
        for model in MODELS {
            assert_eq!(serde_json::to_value(model).unwrap(), model.to_string());
        }
    }
}

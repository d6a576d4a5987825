//! A calibration as ROS's `CameraInfo` has it, for a picture that may be cropped, rotated and flipped.

use serde::Serialize;

use super::lens::{Matrix3, apply, multiply, transpose};
use super::{Lens, LensModel, View};

/// The fields have the names and the order of the message's.
#[derive(Clone, Debug, Serialize)]
pub(crate) struct CameraInfo {
    distortion_model: LensModel,
    d: Vec<f64>,
    k: Matrix3,
    r: Matrix3,
    p: [[f64; 4]; 3],
}

impl CameraInfo {
    /// Returns the calibration of a camera that would give the pixels of `view` by itself. Its axes
    /// are the picture's, so they turn with it.
    ///
    /// Returns `None` for a lens that does not come from a calibration file.
    pub(crate) fn new(lens: &Lens, view: &View) -> Option<Self> {
        let rectification = lens.rectification?;
        let [[xx, xy, left], [yx, yy, top]] = view.affine();
        let from_axes = [[xx, xy, 0.0], [yx, yy, 0.0], [0.0, 0.0, 1.0]];
        let to_axes = transpose(&from_axes);
        // A view counts from the first pixel's corner, and a calibration from its centre.
        let to_picture =
            multiply(&shift(-0.5, -0.5), &multiply(&to_axes, &shift(0.5 - left, 0.5 - top)));
        let convert = |to: &Matrix3, matrix: &Matrix3| multiply(to, &multiply(matrix, &from_axes));

        let mut camera = lens.camera;
        // The skew is ignored, as it is for the picture.
        camera[0][1] = 0.0;
        let mut d = lens.distortion[..lens.model.coefficient_count()].to_vec();
        if lens.model != LensModel::Equidistant {
            // The tangential terms are a vector, whose x is p2 and whose y is p1.
            let [p2, p1, _] = apply(&to_axes, [d[3], d[2], 0.0]);
            d[2] = p1;
            d[3] = p2;
        }
        let projection = convert(&to_picture, &rectification.projection);
        let baseline = apply(&to_picture, rectification.baseline);
        Some(Self {
            distortion_model: lens.model,
            d,
            k: convert(&to_picture, &camera),
            r: convert(&to_axes, &rectification.rotation),
            p: std::array::from_fn(|row| {
                let [first, second, third] = projection[row];
                [first, second, third, baseline[row]]
            }),
        })
    }
}

fn shift(x: f64, y: f64) -> Matrix3 {
    [[1.0, 0.0, x], [0.0, 1.0, y], [0.0, 0.0, 1.0]]
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::image::view::transform;
    use crate::image::{Flip, read_calibration};

    fn read(text: &str, size: (u32, u32)) -> Lens {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(file.path(), text).unwrap();
        read_calibration(file.path(), size).unwrap().0
    }

    fn calibration(model: &str, coefficients: &str) -> String {
        format!(
            "width: 640\nheight: 480\ndistortion_model: {model}\nD: [{coefficients}]\n\
             K: [500, 0, 330, 0, 520, 235, 0, 0, 1]\n\
             R: [0.9995, -0.010298, -0.029893, 0.009698, 0.99975, -0.020145, 0.030093, 0.019845, 0.99935]\n\
             P: [450, 0, 320, -54, 0, 460, 240, 0, 0, 0, 1, 0]\n"
        )
    }

    #[test]
    fn a_stereo_calibration_keeps_its_baseline_at_another_size() {
        let lens = read(&calibration("plumb_bob", "-0.2, 0.1, 0.01, -0.02, 0"), (320, 240));
        let info = CameraInfo::new(&lens, &View::whole((320, 240))).unwrap();
        assert_eq!(
            info.p,
            [[225.0, 0.0, 159.75, -27.0], [0.0, 230.0, 119.75, 0.0], [0.0, 0.0, 1.0, 0.0]]
        );
        assert_eq!(info.k[0], [250.0, 0.0, 164.75]);
        assert_eq!(info.d, [-0.2, 0.1, 0.01, -0.02, 0.0]);
    }

    #[test]
    fn rectifying_any_view_by_its_own_calibration_gives_that_view_of_the_rectified_frame() {
        let models = [
            ("plumb_bob", "-0.2, 0.1, 0.01, -0.02, 0.01"),
            ("rational_polynomial", "0.5, -0.1, 0.01, -0.02, 0.01, 0.8, 0.05, -0.02"),
            ("equidistant", "-0.04, 0.01, -0.005, 0.001"),
        ];
        for (model, coefficients) in models {
            let lens = read(&calibration(model, coefficients), (640, 480));
            for rotation in View::ROTATIONS {
                for &flip in Flip::ALL {
                    let view = View { left: 40, top: 10, width: 500, height: 400, rotation, flip };
                    let info = CameraInfo::new(&lens, &view).unwrap();
                    let (width, height) = view.picture_size();
                    let mut saved = serde_json::json!(info);
                    saved["width"] = width.into();
                    saved["height"] = height.into();
                    let of_picture = read(&saved.to_string(), (width, height));

                    for (x, y) in [(0.5, 0.5), (390.0, 20.0), (120.0, 350.0)] {
                        let (raw_x, raw_y) = of_picture.to_sensor(x, y).unwrap();
                        let found = transform(&view.affine(), raw_x, raw_y);
                        let (frame_x, frame_y) = transform(&view.affine(), x, y);
                        let expected = lens.to_sensor(frame_x, frame_y).unwrap();
                        let error = (found.0 - expected.0).hypot(found.1 - expected.1);
                        assert!(error < 1e-6, "{model}, {view:?}: {error}");
                    }
                }
            }
        }
    }
}

//! Reads the distortion coefficients, and decides which model they belong to.

use super::node::{Entry, Node, normalized, quoted};
use crate::base::error::{Error, Result};
use crate::base::plural::count_of;
use crate::image::LensModel;

const COEFFICIENT_KEYS: &[&str] = &[
    "distortion_coefficients",
    "distortion_coeffs",
    "distortion",
    "dist_coeffs",
    "dist_coeff",
    "dist_coefs",
    "dist",
    "D",
];

/// The lengths that OpenCV allows for a list of coefficients.
const COUNTS: [usize; 5] = [4, 5, 8, 12, 14];

/// Returns the model, and its coefficients padded with zeros.
pub(super) fn read(document: &Node) -> Result<(LensModel, [f64; 8])> {
    if let Some(entry) = document.find(&["xi"])? {
        return Err(entry.refuse(
            "belongs to the omnidirectional model, which is not supported: calibrate the camera \
             with the fisheye model",
        ));
    }
    let Some(entry) = document.find(COEFFICIENT_KEYS)? else {
        return Err(Error::input(
            "has no `distortion_coefficients` or `D`: add them, as five zeros if the lens does \
             not distort",
        ));
    };
    let coefficients = entry.numbers()?;
    let count = coefficients.len();
    // A CameraInfo of a lens without distortion can have an empty list, but a bare key is more
    // likely the end of a file that was cut off.
    let is_empty_list = count == 0 && entry.is_compound();
    if !COUNTS.contains(&count) && !is_empty_list {
        return Err(entry.refuse(format!(
            "has {}: give it 5 for plumb_bob, 8 for rational_polynomial or 4 for equidistant",
            count_of(count as u64, "number")
        )));
    }
    let model = choose_model(document, entry, count)?;
    Ok((model, fit_to_model(entry, &coefficients, model)?))
}

fn choose_model(document: &Node, coefficients: Entry, count: usize) -> Result<LensModel> {
    let is_fisheye = read_fisheye_flag(document)?;
    if let Some(model) = read_model_name(document)? {
        if is_fisheye.is_some_and(|is_fisheye| is_fisheye != (model == LensModel::Equidistant)) {
            return Err(Error::input(format!(
                "`fisheye_model` contradicts the `distortion_model` {model}: remove the wrong one"
            )));
        }
        return Ok(model);
    }
    match (is_fisheye, count) {
        (Some(true), _) => Ok(LensModel::Equidistant),
        (None, 4) => Err(coefficients.refuse(
            "has 4 numbers, which fit two models: add the line `distortion_model: equidistant` if \
             they are from OpenCV's fisheye calibration, or else `distortion_model: plumb_bob` \
             (in XML, `<distortion_model>plumb_bob</distortion_model>`)",
        )),
        (_, ..=5) => Ok(LensModel::PlumbBob),
        _ => Ok(LensModel::RationalPolynomial),
    }
}

fn read_model_name(document: &Node) -> Result<Option<LensModel>> {
    let Some(entry) = document.find(&["distortion_model"])? else {
        // These keys often hold something else, such as the camera's make, so only a fisheye counts.
        let says_fisheye = document.entries().any(|entry| {
            ["model", "cameramodel", "lensmodel"].contains(&normalized(entry.key).as_str())
                && entry.text().is_ok_and(|name| {
                    ["fisheye", "equidistant"].contains(&normalized(name).as_str())
                })
        });
        return Ok(says_fisheye.then_some(LensModel::Equidistant));
    };
    let name = entry.text()?;
    match normalized(name).as_str() {
        "" => Ok(None),
        "plumbbob" => Ok(Some(LensModel::PlumbBob)),
        "rationalpolynomial" => Ok(Some(LensModel::RationalPolynomial)),
        "equidistant" | "fisheye" => Ok(Some(LensModel::Equidistant)),
        _ => Err(entry.refuse(format!(
            "is {}, which is not supported: use plumb_bob, rational_polynomial or equidistant",
            quoted(name)
        ))),
    }
}

/// Reads the flag that OpenCV's calibration tutorial writes in place of a model's name.
fn read_fisheye_flag(document: &Node) -> Result<Option<bool>> {
    let Some(entry) = document.find(&["fisheye_model"])? else {
        return Ok(None);
    };
    let flag = entry.text()?;
    match flag.to_ascii_lowercase().as_str() {
        "1" | "true" => Ok(Some(true)),
        "0" | "false" => Ok(Some(false)),
        _ => Err(entry.refuse(format!("is {}: set it to 0 or 1", quoted(flag)))),
    }
}

/// Pads the coefficients. Any beyond the model's own must be zero, as they are where a RealSense
/// driver publishes five for the equidistant model.
fn fit_to_model(entry: Entry, coefficients: &[f64], model: LensModel) -> Result<[f64; 8]> {
    let model_count = model.coefficient_count();
    let remedy = match model {
        LensModel::PlumbBob => "set `distortion_model` to rational_polynomial",
        LensModel::RationalPolynomial => "calibrate without the thin prism and tilted models",
        LensModel::Equidistant => "correct the model's name, or calibrate the camera again",
    };
    let (used, extra) = coefficients.split_at(model_count.min(coefficients.len()));
    if extra.iter().any(|&coefficient| coefficient != 0.0) {
        return Err(entry.refuse(format!(
            "has more than the {model_count} coefficients of {model}, and the others are not \
             zero: {remedy}"
        )));
    }
    let mut padded = [0.0; 8];
    padded[..used.len()].copy_from_slice(used);
    Ok(padded)
}

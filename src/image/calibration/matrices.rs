//! Reads the camera matrix K, the rectification R and the projection P.

use super::node::{Entry, Node, USE_A_CALIBRATION, normalized, quoted};
use crate::base::error::{Error, Result};
use crate::base::plural::count_of;
use crate::image::lens::{Matrix3, Rectification, determinant, invert, multiply, transpose};

const CAMERA_KEYS: &[&str] = &["camera_matrix", "K", "M", "mtx", "intrinsic_matrix"];
const RECTIFICATION_KEYS: &[&str] = &["rectification_matrix", "R", "rectification"];
const PROJECTION_KEYS: &[&str] = &[
    "projection_matrix",
    "P",
    "new_camera_matrix",
    "newcameramtx",
    "projection",
    "new_K",
    "Knew",
    "optimal_camera_matrix",
];
const TRANSLATION_KEYS: &[&str] = &["T", "translation", "translation_vector", "tvec"];
/// What the files of a stereo pair add to a key, to say which camera it is for.
const CAMERA_LABELS: &[&str] = &["1", "2", "l", "r", "left", "right"];

const IDENTITY: Matrix3 = [[1.0, 0.0, 0.0], [0.0, 1.0, 0.0], [0.0, 0.0, 1.0]];
/// How far the products of a rotation's rows may be from 0 or 1. It allows for three decimals.
const ROTATION_TOLERANCE: f64 = 0.01;

pub(super) fn read_camera(document: &Node, warnings: &mut Vec<String>) -> Result<Matrix3> {
    refuse_stereo_pair(document)?;
    let Some(entry) = document.find(CAMERA_KEYS)? else {
        return Err(Error::input(format!(
            "has no `camera_matrix` or `K` at its top level: {USE_A_CALIBRATION}"
        )));
    };
    let camera = to_matrix(entry, &entry.numbers()?)?;
    if is_zero(camera.as_flattened()) {
        return Err(entry.refuse("is all zeros, so the camera is uncalibrated: calibrate it first"));
    }
    check_pinhole(entry, &camera)?;
    let skew = camera[0][1];
    if skew != 0.0 {
        warnings.push(format!(
            "`{}` has a skew of {skew}, which is not corrected, as in OpenCV: calibrate with the \
             skew fixed at 0 if the picture is slanted",
            entry.key
        ));
    }
    Ok(camera)
}

/// Returns the inverse of `P[:3, :3] * R`, and the two themselves. Without them, R is the identity and
/// P is `camera`.
pub(super) fn read_to_ray(
    document: &Node,
    camera: &Matrix3,
    warnings: &mut Vec<String>,
) -> Result<(Matrix3, Rectification)> {
    let projection = read_projection(document, warnings)?;
    let rectification = read_rectification(document, projection.is_some(), warnings)?;
    if projection.is_none() || rectification.is_none() {
        warn_of_unread_matrices(document, warnings);
    }
    let (projection, baseline) = projection.unwrap_or((*camera, [0.0; 3]));
    let rotation = rectification.unwrap_or(IDENTITY);
    let to_ray = invert(&multiply(&projection, &rotation)).ok_or_else(|| {
        Error::input("has matrices whose product is singular: calibrate the camera again")
    })?;
    Ok((to_ray, Rectification { rotation, projection, baseline }))
}

/// Warns of each matrix that could be a rectification or a projection under a name that is not known.
fn warn_of_unread_matrices(document: &Node, warnings: &mut Vec<String>) {
    let known = [CAMERA_KEYS, RECTIFICATION_KEYS, PROJECTION_KEYS].concat();
    for entry in document.entries().filter(|entry| entry.is_compound()) {
        let is_known = known.iter().any(|key| normalized(key) == normalized(entry.key));
        let Ok(numbers) = entry.numbers() else { continue };
        let is_projection = matches!(numbers[..], [.., 0.0, 0.0, 1.0] | [.., 0.0, 0.0, 1.0, 0.0]);
        let is_like_one = match numbers.len() {
            9 => is_projection || to_matrix(entry, &numbers).is_ok_and(|it| is_rotation(&it)),
            12 => is_projection,
            _ => false,
        };
        if is_like_one && !is_known {
            warnings.push(format!(
                "the matrix {} is not used: if it should be, call it `projection_matrix` or \
                 `rectification_matrix`",
                quoted(entry.key)
            ));
            // One warning is enough to send the user to the file.
            return;
        }
    }
}

/// Refuses keys such as `M1` and `K_left`, since nothing says which camera the frames are from.
fn refuse_stereo_pair(document: &Node) -> Result<()> {
    let mut stereo_keys = Vec::new();
    for key in [CAMERA_KEYS, RECTIFICATION_KEYS, PROJECTION_KEYS].concat() {
        for label in CAMERA_LABELS {
            stereo_keys.push(normalized(&format!("{key}{label}")));
            stereo_keys.push(normalized(&format!("{label}{key}")));
        }
    }
    for entry in document.entries() {
        // A single number named `k1` or `p2` is a distortion coefficient.
        if entry.is_compound() && stereo_keys.contains(&normalized(entry.key)) {
            return Err(entry.refuse(
                "belongs to a calibration of two cameras: save one camera's matrices in a file of \
                 its own, as `camera_matrix`, `distortion_coefficients`, `rectification_matrix` \
                 (R1 or R2) and `projection_matrix` (P1 or P2)",
            ));
        }
    }
    Ok(())
}

/// Returns the first three columns of P, and its fourth.
fn read_projection(
    document: &Node,
    warnings: &mut Vec<String>,
) -> Result<Option<(Matrix3, [f64; 3])>> {
    let Some((entry, mut numbers)) = find_unless_zero(document, PROJECTION_KEYS, warnings)? else {
        return Ok(None);
    };
    let mut baseline = [0.0; 3];
    match numbers.len() {
        9 => {}
        12 => {
            baseline = [numbers[3], numbers[7], numbers[11]];
            numbers = numbers.chunks(4).flat_map(|row| &row[..3]).copied().collect();
        }
        _ => return Err(wrong_count(entry, &numbers, "12 of a 3x4 matrix, or the 9 of a 3x3 one")),
    }
    let projection = to_matrix(entry, &numbers)?;
    check_pinhole(entry, &projection)?;
    Ok(Some((projection, baseline)))
}

fn read_rectification(
    document: &Node,
    has_projection: bool,
    warnings: &mut Vec<String>,
) -> Result<Option<Matrix3>> {
    let Some((entry, numbers)) = find_unless_zero(document, RECTIFICATION_KEYS, warnings)? else {
        return Ok(None);
    };
    // In a CameraInfo, `R` comes with a projection. In OpenCV's files it is usually a pose, and
    // comes with a translation.
    let is_like_camera_info = has_projection && document.find(TRANSLATION_KEYS)?.is_none();
    let may_be_pose = normalized(entry.key) == "r" && !is_like_camera_info;
    if may_be_pose && numbers != IDENTITY.as_flattened() {
        return Err(entry.refuse(
            "may be a pose, or the rotation between two cameras: remove it, or rename it to \
             `rectification_matrix` if it is R1 or R2 of stereoRectify",
        ));
    }
    let rectification = to_matrix(entry, &numbers)?;
    if !is_rotation(&rectification) {
        return Err(
            entry.refuse("is not a rotation: correct it, or remove it if there is one camera")
        );
    }
    Ok(Some(rectification))
}

/// Finds an optional matrix. One that is all zeros counts as absent, because a ROS driver that
/// does not fill in R or P publishes it so.
fn find_unless_zero<'a>(
    document: &'a Node,
    keys: &[&str],
    warnings: &mut Vec<String>,
) -> Result<Option<(Entry<'a>, Vec<f64>)>> {
    let Some(entry) = document.find(keys)? else {
        return Ok(None);
    };
    let numbers = entry.numbers()?;
    if is_zero(&numbers) {
        warnings.push(format!(
            "`{}` is empty or all zeros, and is ignored: fill it in, or remove it",
            entry.key
        ));
        return Ok(None);
    }
    Ok(Some((entry, numbers)))
}

fn to_matrix(entry: Entry, numbers: &[f64]) -> Result<Matrix3> {
    match numbers.as_chunks() {
        (&[first, second, third], []) => Ok([first, second, third]),
        _ => Err(wrong_count(entry, numbers, "9 of a 3x3 matrix")),
    }
}

fn wrong_count(entry: Entry, numbers: &[f64], expected: &str) -> Error {
    let count = count_of(numbers.len() as u64, "number");
    entry.refuse(format!("has {count}: give it the {expected}"))
}

/// Refuses a matrix that is not that of a pinhole camera, such as MATLAB's transposed one.
fn check_pinhole(entry: Entry, matrix: &Matrix3) -> Result<()> {
    let [[fx, ..], [below_fx, fy, _], last_row] = *matrix;
    if fx <= 0.0 || fy <= 0.0 {
        return Err(entry.refuse(format!(
            "is singular or mirrored, with focal lengths of {fx} and {fy}: correct them, or \
             calibrate the camera again"
        )));
    }
    if below_fx != 0.0 || last_row != [0.0, 0.0, 1.0] {
        return Err(entry.refuse(
            "is not the matrix of a pinhole camera: its rows must start with `fx 0 cx`, `0 fy cy` \
             and `0 0 1`, so transpose it if it is written by columns",
        ));
    }
    Ok(())
}

fn is_rotation(matrix: &Matrix3) -> bool {
    let product = multiply(matrix, &transpose(matrix));
    let mut pairs = product.as_flattened().iter().zip(IDENTITY.as_flattened());
    let is_orthonormal = pairs.all(|(found, ideal)| (found - ideal).abs() < ROTATION_TOLERANCE);
    is_orthonormal && determinant(matrix) > 0.0
}

fn is_zero(numbers: &[f64]) -> bool {
    numbers.iter().all(|&number| number == 0.0)
}

//! Reads the size of the images that a calibration was made with.

use super::node::{Entry, Node, to_whole};
use crate::base::error::{Error, Result};
use crate::image::lens::Matrix3;

const WIDTH_KEYS: &[&str] = &["image_width", "width"];
const HEIGHT_KEYS: &[&str] = &["image_height", "height"];
const SIZE_KEYS: &[&str] = &["cameraResolution", "image_size", "img_size", "resolution", "DIM"];

/// How far from the centre of a frame, as a share of each side, the principal point may be for a
/// file without a size to count as that frame's. It tells 640x480 from 800x600, at 0.1.
const MAX_OFFSET_TO_ASSUME: f64 = 0.08;
/// The share of a side beyond which the principal point suggests that a stated size is wrong.
const MAX_USUAL_OFFSET: f64 = 0.2;

/// Returns the size that the file states, or else `frame_size` if the camera matrix suits it.
pub(super) fn read(
    document: &Node,
    camera: &Matrix3,
    frame_size: (u32, u32),
    warnings: &mut Vec<String>,
) -> Result<(u32, u32)> {
    let stated = read_stated(document)?;
    let size = stated.unwrap_or(frame_size);
    check_binning(document)?;
    check_roi(document, size)?;

    let (width, height) = size;
    let [[_, _, cx], [_, _, cy], _] = *camera;
    let offset = offset_from_centre(cx, width).max(offset_from_centre(cy, height));
    let off_centre = format!(
        "its principal point ({cx:.0}, {cy:.0}) is far from the centre of {width}x{height}"
    );
    if stated.is_some() {
        if offset > MAX_USUAL_OFFSET {
            warnings.push(format!("{off_centre}: check that it was calibrated at that size"));
        }
    } else if offset <= MAX_OFFSET_TO_ASSUME {
        warnings.push(format!(
            "has no image size, and is taken to be for the frames' {width}x{height}: if that is \
             right, add `image_width: {width}` and `image_height: {height}`"
        ));
    } else {
        return Err(Error::input(format!(
            "has no image size, and {off_centre}: add the lines `image_width: WIDTH` and \
             `image_height: HEIGHT`, with the size that it was calibrated at"
        )));
    }
    Ok(size)
}

/// Returns how far a pixel coordinate is from the middle of a side, as a share of that side.
fn offset_from_centre(coordinate: f64, side: u32) -> f64 {
    ((coordinate + 0.5) / f64::from(side) - 0.5).abs()
}

fn read_stated(document: &Node) -> Result<Option<(u32, u32)>> {
    let sides = read_sides(document)?;
    let Some(entry) = document.find(SIZE_KEYS)? else {
        return Ok(sides);
    };
    let size = read_pair(entry)?;
    if sides.is_some_and(|sides| sides != size) {
        return Err(entry.refuse("contradicts the image's width and height: remove the wrong one"));
    }
    Ok(Some(size))
}

/// Reads a width and a height that each have a key.
fn read_sides(map: &Node) -> Result<Option<(u32, u32)>> {
    match (map.find(WIDTH_KEYS)?, map.find(HEIGHT_KEYS)?) {
        (Some(width), Some(height)) => Ok(Some((read_side(width)?, read_side(height)?))),
        (Some(width), None) => Err(width.refuse("comes without a height: add `image_height`")),
        (None, Some(height)) => Err(height.refuse("comes without a width: add `image_width`")),
        (None, None) => Ok(None),
    }
}

fn read_side(entry: Entry) -> Result<u32> {
    match entry.whole_number()? {
        0 => Err(entry.refuse("is 0: set it to the size that the camera was calibrated at")),
        side => Ok(side),
    }
}

/// Reads a width and a height that share a key, as OpenCV writes a `cv::Size`.
fn read_pair(entry: Entry) -> Result<(u32, u32)> {
    if let Some(size) = read_sides(entry.value)? {
        return Ok(size);
    }
    let numbers = entry.numbers().unwrap_or_default();
    let sides: Vec<_> = numbers.into_iter().map(to_whole).collect();
    match sides[..] {
        [Some(width @ 1..), Some(height @ 1..)] => Ok((width, height)),
        _ => Err(entry.refuse("is not a size: write it as `[width, height]`")),
    }
}

/// Refuses binning that changes the frame's shape. A CameraInfo's matrices are for the sensor
/// before binning, so equal binning is an ordinary scaling.
fn check_binning(document: &Node) -> Result<()> {
    // Both 0 and 1 mean that there is no binning.
    let across = number_or_zero(document, "binning_x")?.max(1);
    let down = number_or_zero(document, "binning_y")?.max(1);
    if across != down {
        return Err(Error::input(format!(
            "has a binning of {across}x{down}, which changes the frame's shape: bin both \
             directions alike, or calibrate the binned frames and remove `binning_x` and \
             `binning_y`"
        )));
    }
    Ok(())
}

/// Refuses a CameraInfo's region of interest unless it is the whole image, because scaling a
/// calibration to a cropped frame would give a wrong picture.
fn check_roi(document: &Node, size: (u32, u32)) -> Result<()> {
    let Some(roi) = document.find(&["roi"])? else {
        return Ok(());
    };
    let x = number_or_zero(roi.value, "x_offset")?;
    let y = number_or_zero(roi.value, "y_offset")?;
    let width = number_or_zero(roi.value, "width")?;
    let height = number_or_zero(roi.value, "height")?;
    let is_whole = (x, y) == (0, 0) && [(0, 0), size].contains(&(width, height));
    if !is_whole {
        return Err(roi.refuse(format!(
            "selects {width}x{height} at ({x}, {y}), and only whole images are supported: capture \
             the whole image, or calibrate the cropped frames, and remove `roi`"
        )));
    }
    Ok(())
}

fn number_or_zero(map: &Node, key: &str) -> Result<u32> {
    map.find(&[key])?.map_or(Ok(0), Entry::whole_number)
}

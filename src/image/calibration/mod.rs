//! Reads the calibration files of ROS and OpenCV.
//!
//! | File | Holds |
//! |---|---|
//! | `yaml.rs` | Parses YAML and JSON into nodes |
//! | `xml.rs` | Parses XML into nodes |
//! | `node.rs` | The nodes, and how a number or a matrix is found among them |
//! | `matrices.rs` | The camera, rectification and projection matrices |
//! | `distortion.rs` | The lens model and its coefficients |
//! | `size.rs` | The image size that the calibration is for |

mod distortion;
mod matrices;
mod node;
mod size;
#[cfg(test)]
mod tests;
mod xml;
mod yaml;

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use self::node::{Node, USE_A_CALIBRATION};
use super::Lens;
use crate::base::error::{Error, Result};
use crate::base::printable::printable;

/// The limit on a file's size. It is generous because OpenCV can save every detected corner too.
const MAX_FILE_MIB: u64 = 16;

/// Reads a calibration, and returns its lens for frames of `frame_size`, with any warnings. Each
/// error and warning names the file.
pub(crate) fn read_calibration(path: &Path, frame_size: (u32, u32)) -> Result<(Lens, Vec<String>)> {
    read_and_name_file(path, |text| parse_calibration(text, frame_size))
}

/// Like [`read_calibration`], for a crop of a frame. A calibration of another size is refused, because
/// it may be that of the whole frame.
#[cfg(feature = "run")]
pub(crate) fn read_calibration_of_crop(
    path: &Path,
    crop_size: (u32, u32),
) -> Result<(Lens, Vec<String>)> {
    read_and_name_file(path, |text| {
        let (lens, warnings) = parse_unscaled(text, crop_size)?;
        if lens.size != crop_size {
            return Err(Error::settings(format!(
                "is for {}x{}, but the cropped picture has {}x{}: calibrate that picture, or give \
                 the whole frame's calibration to --undistort",
                lens.size.0, lens.size.1, crop_size.0, crop_size.1
            )));
        }
        Ok((lens, warnings))
    })
}

fn read_and_name_file(
    path: &Path,
    parse: impl FnOnce(&str) -> Result<(Lens, Vec<String>)>,
) -> Result<(Lens, Vec<String>)> {
    // A message can quote the file's text, so all of it is made printable.
    let name_file = |message: &str| printable(format!("{}: {message}", path.display()));
    let (lens, warnings) = read_text(path)
        .and_then(|text| parse(&text))
        .map_err(|error| Error::new(error.kind(), name_file(&error.to_string())))?;
    Ok((lens, warnings.iter().map(|warning| name_file(warning)).collect()))
}

fn read_text(path: &Path) -> Result<String> {
    let refuse = |cause: &str| Error::input(format!("{cause}: {USE_A_CALIBRATION}"));
    let unreadable = |error: io::Error| {
        Error::input(format!("cannot be read: {error}: check the path and its permissions"))
    };
    // Without O_NONBLOCK, a named pipe would not open until it has a writer.
    let opened = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path);
    let file = opened.map_err(unreadable)?;
    if !file.metadata().map_err(unreadable)?.is_file() {
        return Err(refuse("is not a regular file"));
    }
    let max_bytes = MAX_FILE_MIB << 20;
    let mut bytes = Vec::new();
    file.take(max_bytes + 1).read_to_end(&mut bytes).map_err(unreadable)?;
    if bytes.len() as u64 > max_bytes {
        return Err(Error::input(format!(
            "is over {MAX_FILE_MIB} MiB: save the calibration without its image points"
        )));
    }
    // `decode` obeys a byte order mark, so it reads UTF-16 too.
    let (text, ..) = encoding_rs::UTF_8.decode(&bytes);
    if text.contains('\0') {
        return Err(refuse("is an archive or another file that is not UTF-8 text"));
    }
    Ok(text.into())
}

fn parse_calibration(text: &str, frame_size: (u32, u32)) -> Result<(Lens, Vec<String>)> {
    let (lens, warnings) = parse_unscaled(text, frame_size)?;
    Ok((lens.scaled_to(frame_size)?, warnings))
}

/// Returns the lens at the size that it was calibrated for. That is `frame_size` if the text has none.
fn parse_unscaled(text: &str, frame_size: (u32, u32)) -> Result<(Lens, Vec<String>)> {
    let is_xml = text.trim_start().starts_with('<');
    let documents = if is_xml { vec![xml::parse(text)?] } else { yaml::parse(text)? };
    let Some((first, others)) = documents.split_first() else {
        return Err(Error::input(format!("is empty: {USE_A_CALIBRATION}")));
    };
    let mut warnings = Vec::new();
    let lens = read_lens(first, frame_size, &mut warnings)?;
    // An echo of a ROS topic repeats the calibration, in one document for each message.
    for other in others {
        if read_lens(other, frame_size, &mut Vec::new()).ok() != Some(lens) {
            return Err(Error::input(
                "holds several documents, which do not give the same calibration: keep one, and \
                 remove the others and the `---` lines between them",
            ));
        }
    }
    Ok((lens, warnings))
}

/// Returns the lens of one document, at the size that it was calibrated for.
fn read_lens(document: &Node, frame_size: (u32, u32), warnings: &mut Vec<String>) -> Result<Lens> {
    let camera = matrices::read_camera(document, warnings)?;
    let (model, distortion) = distortion::read(document)?;
    let (to_ray, rectification) = matrices::read_to_ray(document, &camera, warnings)?;
    let size = size::read(document, &camera, frame_size, warnings)?;
    Ok(Lens { model, size, camera, distortion, to_ray, rectification: Some(rectification) })
}

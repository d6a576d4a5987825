//! Finds and opens the device nodes of cameras, and explains why one cannot be opened.

use std::io;
use std::path::{Path, PathBuf};

use crate::base::error::{Error, Result};
use crate::sys::v4l2::{Device, Opener};

const LISTING_HINT: &str = "`steadyframe cameras` lists those there are";

/// Returns every `/dev/videoN`, in the order of their numbers.
pub(super) fn video_nodes() -> Vec<PathBuf> {
    let Ok(entries) = std::fs::read_dir("/dev") else { return Vec::new() };
    let mut numbers: Vec<u32> = entries
        .flatten()
        .filter_map(|entry| entry.file_name().to_str()?.strip_prefix("video")?.parse().ok())
        .collect();
    numbers.sort_unstable();
    numbers.into_iter().map(|number| format!("/dev/video{number}").into()).collect()
}

/// Returns udev's link to the node, which stays the same when the node's number changes. The link
/// by port is preferred, as two cameras of one model may have the same id.
pub(super) fn stable_path(path: &Path) -> Option<PathBuf> {
    let node = path.canonicalize().ok()?;
    for folder in ["/dev/v4l/by-path", "/dev/v4l/by-id"] {
        let Ok(entries) = std::fs::read_dir(folder) else { continue };
        for entry in entries.flatten() {
            let link = entry.path();
            if link.canonicalize().is_ok_and(|target| target == node) {
                return Some(link);
            }
        }
    }
    None
}

/// Opens the node at `path`, and checks that it is a camera.
pub(super) fn open_camera(opener: &Opener, path: &Path) -> Result<Device> {
    let device = Device::open(opener, path).map_err(|error| cannot_open(path, &error))?;
    if !device.is_camera {
        return Err(Error::input(format!(
            "{path:?} gives no pictures: it is a metadata node, an output or a codec. {LISTING_HINT}"
        )));
    }
    Ok(device)
}

/// Turns a system call's `error` into a message that names its likely cause and a remedy.
pub(super) fn cannot_open(path: &Path, error: &io::Error) -> Error {
    Error::input(match error.raw_os_error() {
        Some(libc::EBUSY) => format!(
            "{path:?} is in use by another program: `fuser -v` on it shows which. End that, and \
             try again"
        ),
        Some(libc::EACCES | libc::EPERM) => format!(
            "no permission to open {path:?}: run `sudo usermod -aG video $USER` and log in again; \
             a container needs --device"
        ),
        Some(libc::ENOTTY | libc::EISDIR | libc::EINVAL) => {
            format!("{path:?} is no camera. {LISTING_HINT}")
        }
        _ => format!("cannot open the camera {path:?}: {error}. Check its cable; {LISTING_HINT}"),
    })
}

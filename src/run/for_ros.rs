//! What the Python package's ROS node needs beside the public API. Any release may change it.

use std::path::Path;
use std::time::Duration;

use serde_json::{Value, json};

use crate::base::error::{Error, Result};
use crate::image::{
    CameraInfo, Packing, PixelFormat, View, read_calibration, read_calibration_of_crop,
};
use crate::monitor::LiveHandle;
use crate::timing::RunInfo;

/// The recorder answers within some 10 ms, unless it is kept from running.
const ANSWER_TIMEOUT: Duration = Duration::from_millis(500);

/// Asks a run or a monitor for its sources' present state, from any thread.
#[derive(Clone)]
pub struct HealthHandle(pub(super) LiveHandle);

impl HealthHandle {
    /// Returns an entry for each source, or null if the recorder does not answer.
    pub fn ask(&self) -> Value {
        json!(self.0.ask_for_health().recv_timeout(ANSWER_TIMEOUT).ok())
    }
}

/// Describes a source's messages. `calibration` is a file for its `CameraInfo`, which otherwise comes
/// from the lens that is undistorted.
pub(super) fn describe_camera(info: &RunInfo, calibration: Option<&Path>) -> Result<Value> {
    let source = &info.source;
    let size = (source.width, source.height);
    let view = source.view.unwrap_or(View::whole(size));
    let mut warnings = Vec::new();
    let mut camera_info = source.lens.and_then(|lens| CameraInfo::new(&lens, &view));
    match calibration {
        Some(_) if camera_info.is_some() => {
            return Err(Error::settings(
                "a source that is undistorted has the calibration of --undistort: leave out its \
                 camera_info_url",
            ));
        }
        // This file completes the lens that the frames were saved with, which is the whole frame's.
        Some(path) if source.lens.is_some() => {
            let (lens, doubts) = read_calibration(path, size)?;
            camera_info = CameraInfo::new(&lens, &view);
            warnings = doubts;
        }
        // ROS's tools calibrate the picture as it is published, so the view is in the file already.
        Some(path) => {
            let is_cropped = (view.width, view.height) != size;
            let read = if is_cropped { read_calibration_of_crop } else { read_calibration };
            let (lens, doubts) = read(path, view.picture_size())?;
            camera_info = CameraInfo::new(&lens, &View::whole(view.picture_size()));
            warnings = doubts;
        }
        None if source.lens.is_some() && camera_info.is_none() => warnings.push(format!(
            "{} was saved with only a part of its calibration, so its camera_info has none: give \
             the file as camera_info_url",
            source.name
        )),
        None => {}
    }
    let pixels = source.format.parse::<PixelFormat>().ok();
    Ok(json!({
        "size": view.picture_size(),
        "calibration": camera_info,
        "is_undistorted": source.lens.is_some(),
        "is_grey": pixels.is_some_and(|pixels| matches!(pixels.packing(), Packing::Grey | Packing::DeepGrey)),
        "has_pictures": info.work.has_pictures_on_request,
        "branches": info.work.branches,
        "warnings": warnings,
    }))
}

//! `steadyframe cameras`: lists the cameras, with their modes and controls.

use std::path::PathBuf;

use anyhow::Result;
use serde_json::{Value, json};
use steadyframe::CameraInfo;
use steadyframe::run::Outputs;

#[derive(clap::Args)]
pub(crate) struct Options {
    /// One device [default: all]
    device: Option<PathBuf>,
    /// Write the list as JSON; - is standard output
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
}

pub(crate) fn run(options: &Options) -> Result<()> {
    let mut outputs = Outputs::open(&[("json", &options.json)], &[])?;
    let found = match &options.device {
        Some(path) => vec![Ok(CameraInfo::of(path)?)],
        None => CameraInfo::all(),
    };
    if found.is_empty() {
        outputs.text(
            "No camera was found. Check the cable and `sudo dmesg`; a container needs \
             --device /dev/video0.\n",
        )?;
    }
    let mut cameras = Vec::<Value>::new();
    let mut errors = Vec::new();
    for camera in found {
        match camera {
            Ok(camera) => {
                outputs.text(&camera)?;
                cameras.push(serde_json::from_str(&camera.to_json())?);
            }
            Err(error) => {
                outputs.text(format_args!("{error}\n"))?;
                errors.push(error.to_string());
            }
        }
    }
    let json = json!({ "schema": 1, "cameras": cameras, "errors": errors });
    Ok(outputs.json(&format!("{json:#}"))?)
}

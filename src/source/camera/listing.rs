//! [`CameraInfo`]: the listing of cameras, with their modes and controls, as text and as JSON.

use std::fmt;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use super::choice::describe_modes;
use super::controls::describe_range;
use super::discovery;
use super::formats::format_name;
use crate::base::error::Result;
use crate::base::printable::printable;
use crate::sys::v4l2::{self, ControlInfo, Device, Identity, ModeInfo};

/// A camera's modes and controls. Its `Display` is the text that `steadyframe cameras` prints.
#[derive(Clone, Debug)]
pub struct CameraInfo {
    path: PathBuf,
    stable_path: Option<PathBuf>,
    identity: Identity,
    modes: Vec<ModeInfo>,
    controls: Vec<ControlInfo>,
}

impl CameraInfo {
    /// Describes every camera among `/dev/video*`, with an error for each node that cannot be
    /// opened. Nodes that are not cameras, such as metadata nodes, are left out.
    ///
    /// This changes no setting, and works while a camera is in use.
    pub fn all() -> Vec<Result<Self>> {
        let opener = v4l2::real_opener();
        let mut cameras = Vec::new();
        for path in discovery::video_nodes() {
            match Device::open(&opener, &path) {
                Ok(device) if device.is_camera => cameras.push(Ok(Self::new(path, &device))),
                Ok(_) => {}
                Err(error) => cameras.push(Err(discovery::cannot_open(&path, &error))),
            }
        }
        cameras
    }

    /// Describes the camera at `path`.
    pub fn of(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let device = discovery::open_camera(&v4l2::real_opener(), path)?;
        Ok(Self::new(path.into(), &device))
    }

    fn new(path: PathBuf, device: &Device) -> Self {
        Self {
            stable_path: discovery::stable_path(&path),
            path,
            identity: device.identity.clone(),
            modes: device.modes(),
            controls: device.controls(),
        }
    }

    /// Returns the camera's path, to be given to [`Source::camera`](crate::Source::camera).
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Returns the whole description as one JSON object. Later releases only add fields.
    pub fn to_json(&self) -> String {
        let object = json!({
            "path": self.path.display().to_string(),
            "stable_path": self.stable_path.as_ref().map(|path| path.display().to_string()),
            "name": self.identity.card,
            "driver": self.identity.driver,
            "bus": self.identity.bus,
            "modes": self.modes.iter().map(mode_to_json).collect::<Value>(),
            "controls": self.controls.iter().map(control_to_json).collect::<Value>(),
        });
        object.to_string()
    }

    fn write_modes(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (readable, unreadable): (Vec<_>, Vec<_>) =
            self.modes.iter().partition(|mode| format_name(mode.code).is_some());
        writeln!(f, "  modes")?;
        for options in describe_modes(readable, self.identity.is_tegra()) {
            writeln!(f, "    {options}")?;
        }
        let mut codes: Vec<_> = unreadable.iter().map(|mode| mode.code.to_string()).collect();
        codes.dedup();
        if !codes.is_empty() {
            writeln!(f, "    and formats that steadyframe cannot read: {}", codes.join(" "))?;
        }
        Ok(())
    }

    fn write_controls(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "  controls")?;
        for control in &self.controls {
            let setting = match control.value {
                Some(value) => format!("{}={value}", control.name),
                None => control.name.clone(),
            };
            let range = describe_range(control);
            let note = if control.is_inactive { "; inactive" } else { "" };
            writeln!(f, "    {setting:<40} {range}{note}")?;
        }
        Ok(())
    }
}

impl fmt::Display for CameraInfo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Identity { driver, card, bus } = &self.identity;
        writeln!(f, "{}: {card} ({driver}, {bus})", printable(&self.path))?;
        if let Some(path) = &self.stable_path {
            writeln!(f, "  also {}", printable(path))?;
        }
        self.write_modes(f)?;
        self.write_controls(f)
    }
}

fn mode_to_json(mode: &ModeInfo) -> Value {
    json!({
        "fourcc": mode.code.to_string(),
        "format": format_name(mode.code),
        "size": mode.size,
        "least_size": mode.steps.map(|steps| steps.min),
        "fps": mode.rates.fps,
    })
}

fn control_to_json(control: &ControlInfo) -> Value {
    let menu: Value =
        control.menu.iter().map(|(value, name)| json!({ "value": value, "name": name })).collect();
    json!({
        "name": control.name,
        "value": control.value,
        "min": control.min,
        "max": control.max,
        "step": control.step,
        "default": control.default,
        "menu": menu,
        "inactive": control.is_inactive,
    })
}

//! Which cameras there are, and what each can do.

use std::fmt;
use std::io;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use super::choice::describe_modes;
use super::controls::describe_range;
use super::formats::format_name;
use crate::base::error::{Error, Result};
use crate::base::printable::printable;
use crate::sys::v4l2::{self, ControlInfo, Device, Identity, ModeInfo, Opener};

/// A camera's modes and controls. It displays as text for people.
#[derive(Clone, Debug)]
pub struct CameraInfo {
    path: PathBuf,
    stable_path: Option<PathBuf>,
    identity: Identity,
    modes: Vec<ModeInfo>,
    controls: Vec<ControlInfo>,
}

impl CameraInfo {
    /// Looks at every `/dev/video*`, and passes over those that are no cameras, such as metadata
    /// nodes. It changes no setting, and a camera may be in use.
    pub fn all() -> Vec<Result<Self>> {
        let opener = v4l2::real_opener();
        let describe = |path: PathBuf| match Device::open(&opener, &path) {
            Ok(device) => device.is_camera.then(|| Ok(Self::new(path, &device))),
            Err(error) => Some(Err(cannot_open(&path, &error))),
        };
        nodes().into_iter().filter_map(describe).collect()
    }

    /// Looks at one.
    pub fn of(path: impl AsRef<Path>) -> Result<Self> {
        open(&v4l2::real_opener(), path.as_ref())
            .map(|device| Self::new(path.as_ref().into(), &device))
    }

    fn new(path: PathBuf, device: &Device) -> Self {
        let identity = device.identity.clone();
        let modes = device.modes();
        let controls = device.controls();
        Self { stable_path: stable_path(&path), path, identity, modes, controls }
    }

    /// What [`Source::camera`](crate::Source::camera) takes.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// All of it, as one JSON object. Later releases only add fields.
    pub fn to_json(&self) -> String {
        let mode = |it: &ModeInfo| {
            let format = format_name(it.code);
            let least_size = it.steps.map(|steps| steps.least);
            json!({ "fourcc": it.code.to_string(), "format": format, "size": it.size, "least_size": least_size, "fps": it.rates.fps })
        };
        let control = |it: &ControlInfo| {
            let menu: Vec<_> = it
                .menu
                .iter()
                .map(|(value, name)| json!({ "value": value, "name": name }))
                .collect();
            json!({ "name": it.name, "value": it.value, "min": it.least, "max": it.most, "step": it.step, "default": it.default, "menu": menu, "inactive": it.is_inactive })
        };
        let Identity { driver, card, bus } = &self.identity;
        let shown = |path: &PathBuf| path.display().to_string();
        let (modes, controls): (Value, Value) =
            (self.modes.iter().map(mode).collect(), self.controls.iter().map(control).collect());
        let path = shown(&self.path);
        let stable_path = self.stable_path.as_ref().map(shown);
        json!({ "path": path, "stable_path": stable_path, "name": card, "driver": driver, "bus": bus, "modes": modes, "controls": controls }).to_string()
    }
}

impl fmt::Display for CameraInfo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Identity { driver, card, bus } = &self.identity;
        writeln!(f, "{}: {card} ({driver}, {bus})", printable(&self.path))?;
        self.stable_path.iter().try_for_each(|path| writeln!(f, "  also {}", printable(path)))?;
        let (readable, others): (Vec<_>, Vec<_>) =
            self.modes.iter().partition(|mode| format_name(mode.code).is_some());
        writeln!(f, "  modes")?;
        for options in describe_modes(readable, self.identity.is_tegra()) {
            writeln!(f, "    {options}")?;
        }
        let mut others: Vec<_> = others.iter().map(|mode| mode.code.to_string()).collect();
        others.dedup();
        if !others.is_empty() {
            writeln!(f, "    and formats that steadyframe cannot read: {}", others.join(" "))?;
        }
        writeln!(f, "  controls")?;
        self.controls.iter().try_for_each(|control| {
            let setting = control
                .value
                .map_or(control.name.clone(), |value| format!("{}={value}", control.name));
            writeln!(
                f,
                "    {setting:<40} {}{}",
                describe_range(control),
                if control.is_inactive { "; inactive" } else { "" }
            )
        })
    }
}

/// In the order of their numbers.
pub(super) fn nodes() -> Vec<PathBuf> {
    let entries = std::fs::read_dir("/dev").into_iter().flatten().flatten();
    let mut numbers: Vec<u32> = entries
        .filter_map(|entry| entry.file_name().to_str()?.strip_prefix("video")?.parse().ok())
        .collect();
    numbers.sort_unstable();
    numbers.into_iter().map(|number| format!("/dev/video{number}").into()).collect()
}

/// udev's name for the node, which stays when its number changes. That by the port comes first, as
/// two cameras of one model may have the same id.
pub(super) fn stable_path(path: &Path) -> Option<PathBuf> {
    let node = path.canonicalize().ok()?;
    let links = ["/dev/v4l/by-path", "/dev/v4l/by-id"]
        .into_iter()
        .flat_map(std::fs::read_dir)
        .flatten()
        .flatten();
    links
        .map(|link| link.path())
        .find(|link| link.canonicalize().is_ok_and(|target| target == node))
}

pub(super) fn open(opener: &Opener, path: &Path) -> Result<Device> {
    match Device::open(opener, path).map_err(|error| cannot_open(path, &error))? {
        device if device.is_camera => Ok(device),
        _ => Err(Error::input(format!(
            "{path:?} gives no pictures: it is a metadata node, an output or a codec. {LIST}"
        ))),
    }
}

const LIST: &str = "`steadyframe cameras` lists those there are";

pub(super) fn cannot_open(path: &Path, error: &io::Error) -> Error {
    Error::input(match error.raw_os_error() {
        Some(libc::EBUSY) => format!(
            "{path:?} is in use by another program: `fuser -v` on it shows which. End that, and try again"
        ),
        Some(libc::EACCES | libc::EPERM) => format!(
            "no permission to open {path:?}: run `sudo usermod -aG video $USER` and log in again; a container needs --device"
        ),
        Some(libc::ENOTTY | libc::EISDIR | libc::EINVAL) => {
            format!("{path:?} is no camera. {LIST}")
        }
        _ => format!("cannot open the camera {path:?}: {error}. Check its cable; {LIST}"),
    })
}

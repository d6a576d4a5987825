//! Opens a camera and sets its mode, so that the format of its frames is known.

use std::path::Path;

use super::buffer_cache::BufferCache;
use super::connector::{Connector, first_frame_timeout};
use super::formats::Encoding;
use super::mode::Mode;
use super::negotiate::{self, Configured};
use super::start::Camera;
use super::stream::Stream;
use super::tegra::Chip;
use super::{discovery, exposure};
use crate::base::error::Result;
use crate::base::printable::printable;
use crate::memory::Allocator;
use crate::raw::{Alignment, Origin};
use crate::source::{DEFAULT_FPS, Opened, Source, SourceBackend};
use crate::sys::v4l2::{Device, Opener};
use crate::timing::SourceKind;

/// Opens the camera at `path`. `root` is the folder that holds `/proc` and `/sys`.
pub(crate) fn open(wanted: &Source, path: &Path, opener: &Opener, root: &Path) -> Result<Opened> {
    let device = discovery::open_camera(opener, path)?;
    let signal = device.adopt_signal();
    let Configured { mut mode, follows_signal, mut warnings } =
        negotiate::configure(&device, signal, path, wanted)?;
    if let Some(with_offsets) = probe_data_offsets(&device, &mode, wanted) {
        mode = with_offsets;
    }
    let name = printable(path);
    if mode.fps.is_none() {
        warnings.push(format!(
            "{name} does not report its rate, so {DEFAULT_FPS} fps is assumed: give --fps"
        ));
    }

    let chip = Chip::of(&device, root);
    let alignment = match mode.encoding {
        Encoding::Packed => Alignment::Unpacked,
        _ => chip.map_or(Alignment::V4l2, Chip::alignment),
    };
    let is_exposed_by_hand = exposure::is_set_by_user(&device, wanted);
    let origin = Origin::Camera { alignment, is_exposed_by_hand };

    let format = mode.format.clone();
    let fps = mode.fps;
    let connector = Connector {
        wanted: wanted.clone(),
        path: path.into(),
        listed_modes: device.modes(),
        stable_path: discovery::stable_path(path),
        identity: device.identity.clone(),
        mode,
        follows_signal,
        chip,
        is_realtime: false,
        opener: opener.clone(),
        root: root.into(),
    };
    let backend = SourceBackend::Camera(Box::new(Camera { device, connector }));
    let mut opened = Opened::new(SourceKind::Camera, name, format, fps, backend);
    opened.warnings = warnings;
    opened.with_view_and_raw(wanted, &origin, None)
}

/// Returns the `mode` with the offsets at which a multi-planar driver puts its data, if it may have
/// any. Only a frame shows the offsets, so this streams briefly.
///
/// A failure is not reported here: if no frame comes, starting the camera will say why.
fn probe_data_offsets(device: &Device, mode: &Mode, wanted: &Source) -> Option<Mode> {
    if !device.is_multi_planar || !mode.has_room_for_offsets {
        return None;
    }
    let stream = Stream::new(device.clone(), mode.clone(), BufferCache::new(Allocator::Plain));
    let offsets = stream.find_data_offsets(first_frame_timeout(wanted, mode))?;
    mode.with_data_offsets(offsets)
}

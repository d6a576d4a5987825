//! Opens a [`Source`] of any kind.

use std::path::Path;

use super::opened::{Opened, SourceBackend};
use super::playback::{Scene, Timetable};
use super::settings::{DEFAULT_FPS, Origin, RATES, Source};
use super::{camera, file};
use crate::base::error::{Error, Result};
use crate::base::printable::printable;
use crate::image::PixelFormat;
use crate::raw;
use crate::sys::v4l2::Opener;
use crate::timing::SourceKind;

impl Source {
    /// `root` is that of `/sys`.
    pub(crate) fn open(&self, opener: &Opener, root: &Path) -> Result<Opened> {
        let is_camera = matches!(self.origin, Origin::Camera(_));
        let camera_settings = [!self.controls.is_empty(), self.readout.is_some(), self.is_mjpeg];
        if !is_camera && camera_settings.contains(&true) {
            return Err(Error::settings(
                "--control, --readout and --format mjpeg are for a camera: name one with --source",
            ));
        }
        if is_camera && self.padding.is_some() {
            return Err(Error::settings(
                "a camera's driver tells its padding: leave out --padding",
            ));
        }
        let mut opened = match &self.origin {
            Origin::Synthetic => {
                let format =
                    self.frame_format(self.size.unwrap_or((1280, 720)), PixelFormat::Yuyv)?;
                // The scene is drawn with this matrix and range, so neither is an assumption.
                let colour = (Some(format.matrix), Some(format.range));
                let format = format.with_colour(colour.0, colour.1)?;
                let fps = self.fps.unwrap_or(DEFAULT_FPS);
                let backend = SourceBackend::Filled {
                    frames: Box::new(Scene::new(&format)),
                    timetable: Some(Timetable::even(fps)),
                };
                let opened = Opened::new(
                    SourceKind::Synthetic,
                    "synthetic".into(),
                    format,
                    Some(fps),
                    backend,
                );
                opened.developed(self, &raw::Origin::Synthetic, None)?
            }
            &Origin::Fed { is_in_place } => {
                let size = self.size.ok_or_else(|| {
                    Error::settings("a source that is fed needs a --size: give that of its frames")
                })?;
                let format = self.frame_format(size, PixelFormat::Yuyv)?;
                let backend = SourceBackend::Fed { is_in_place };
                let opened = Opened::new(SourceKind::Fed, "fed".into(), format, self.fps, backend);
                opened.developed(self, &raw::Origin::Fed, None)?
            }
            Origin::Path(path) => file::open(self, file::Input::open(path)?)?,
            Origin::Camera(path) => camera::open(self, path, opener, root)?,
            Origin::Stdin => file::open(self, file::Input::stdin()?)?,
        };
        if !RATES.contains(&opened.fps) {
            return Err(Error::settings(format!(
                "a rate of {} frames a second is outside the limits: give --fps {} to {}",
                opened.fps,
                RATES.start(),
                RATES.end()
            )));
        }
        opened.name = self.name.as_ref().map_or(opened.name, printable);
        if self.is_triggered && matches!(opened.kind, SourceKind::Synthetic | SourceKind::File) {
            return Err(Error::settings(format!(
                "--triggered is for a camera, a pipe or a fed source, and {} keeps a schedule: leave it out",
                opened.name
            )));
        }
        opened.is_triggered = self.is_triggered;
        opened.warnings.extend(opened.matrix_warning());
        Ok(opened)
    }
}

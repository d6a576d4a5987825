//! Opens a [`Source`] of any kind.

use std::path::Path;

use super::camera;
use super::file::{self, Input};
use super::gstreamer::{self, OpenContext};
use super::opened::{Opened, SourceBackend};
use super::playback::{Scene, Timetable};
use super::settings::{DEFAULT_FPS, Origin, Source};
use crate::base::error::{Error, Result};
use crate::base::printable::printable;
use crate::image::PixelFormat;
use crate::raw;
use crate::sys::v4l2::Opener;
use crate::timing::{SourceKind, check_fps};

const DEFAULT_SYNTHETIC_SIZE: (u32, u32) = (1280, 720);

impl Source {
    /// Opens the source, and checks the settings against it. `root` is the folder that holds `sys`,
    /// which is `/` except in tests.
    pub(crate) fn open(
        &self,
        opener: &Opener,
        root: &Path,
        context: OpenContext,
    ) -> Result<Opened> {
        self.check_camera_settings()?;
        let mut opened = match &self.origin {
            Origin::Synthetic => self.open_synthetic()?,
            Origin::Fed { is_in_place } => self.open_fed(*is_in_place)?,
            Origin::Path(path) => file::open(self, Input::open(path)?, context)?,
            Origin::Stdin => file::open(self, Input::stdin()?, context)?,
            Origin::Camera(path) => camera::open(self, path, opener, root)?,
            Origin::Gstreamer(location) => gstreamer::open(self, location.clone(), context)?,
        };
        check_fps(opened.fps)?;
        if let Some(name) = &self.name {
            opened.name = printable(name);
        }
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

    /// Refuses a camera's settings for another source, and the reverse.
    fn check_camera_settings(&self) -> Result<()> {
        let is_camera = matches!(self.origin, Origin::Camera(_));
        let has_stamps = matches!(self.origin, Origin::Gstreamer(_));
        let has_unused_readout = self.readout.is_some() && !has_stamps;
        let needs_camera = !self.controls.is_empty() || has_unused_readout || self.is_mjpeg;
        if needs_camera && !is_camera {
            return Err(Error::settings(
                "--control, --readout and --format mjpeg are for a camera such as /dev/video0: name one with --source",
            ));
        }
        if is_camera && (self.padding.is_some() || self.chroma_stride.is_some()) {
            return Err(Error::settings(
                "a camera's driver tells its padding: leave out --padding and --chroma-stride",
            ));
        }
        Ok(())
    }

    fn open_synthetic(&self) -> Result<Opened> {
        let size = self.size.unwrap_or(DEFAULT_SYNTHETIC_SIZE);
        let format = self.frame_format(size, PixelFormat::Yuyv)?;
        // The scene is drawn with this matrix and range, so they count as stated and not assumed.
        let matrix = format.matrix;
        let range = format.range;
        let format = format.with_colour(Some(matrix), Some(range))?;
        let fps = self.fps.unwrap_or(DEFAULT_FPS);
        let backend = SourceBackend::Filled {
            frames: Box::new(Scene::new(&format)),
            timetable: Some(Timetable::even(fps)),
        };
        Opened::new(SourceKind::Synthetic, "synthetic".into(), format, Some(fps), backend)
            .with_view_and_raw(self, &raw::Origin::Synthetic, None)
    }

    fn open_fed(&self, is_in_place: bool) -> Result<Opened> {
        let size = self.size.ok_or_else(|| {
            Error::settings("a source that is fed needs a --size: give that of its frames")
        })?;
        let format = self.frame_format(size, PixelFormat::Yuyv)?;
        let backend = SourceBackend::Fed { is_in_place };
        Opened::new(SourceKind::Fed, "fed".into(), format, self.fps, backend).with_view_and_raw(
            self,
            &raw::Origin::Fed,
            None,
        )
    }
}

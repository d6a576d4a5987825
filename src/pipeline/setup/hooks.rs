//! The points at which tests, drills and `bench` replace a part of the set-up.

use std::path::PathBuf;
use std::sync::Arc;

use crate::backend::cuda::Launch;
use crate::base::error::Result;
use crate::source::FrameReader;
use crate::sys::cuda::{Api, Context};
use crate::sys::v4l2::{self, Opener};

/// One source's replacements. The default replaces nothing.
pub(crate) struct Hooks {
    /// Loads the CUDA driver. Tests load a scripted one.
    pub(crate) load_driver: LoadDriver,
    /// A context that is open already. With it, no driver is loaded.
    pub(crate) gpu: Option<Arc<Context>>,
    /// Has `streams` copy frames and results instead of mapping them, as `bench`'s baseline.
    pub(crate) copies: bool,
    /// Changes the built-in kernels before they are loaded.
    pub(crate) edit_launches: EditLaunches,
    /// Wraps the reader of a file or of the synthetic scene. Drills inject stalls there.
    pub(crate) wrap_reader: Option<WrapReader>,
    /// Opens a V4L2 device. Tests open a scripted one.
    pub(crate) open_camera: Opener,
    /// The folder that holds `sys` and `proc`. Tests give a copy of a board's files.
    pub(crate) root: PathBuf,
}

pub(super) type LoadDriver = Box<dyn FnOnce() -> Result<Option<Api>> + Send>;
pub(super) type EditLaunches = Box<dyn FnOnce(&mut [Launch]) + Send>;
pub(super) type WrapReader = Box<dyn FnOnce(Box<dyn FrameReader>) -> Box<dyn FrameReader> + Send>;

impl Default for Hooks {
    fn default() -> Self {
        Self {
            load_driver: Box::new(Api::load),
            gpu: None,
            copies: false,
            edit_launches: Box::new(|_| {}),
            wrap_reader: None,
            open_camera: v4l2::real_opener(),
            root: "/".into(),
        }
    }
}

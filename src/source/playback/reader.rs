//! The trait through which playback reads the frames of a file, a pipe or the synthetic scene.

use std::sync::atomic::AtomicBool;

use crate::base::error::Result;
use crate::base::time::Nanos;
use crate::image::RawSettings;

/// A run of frames in one format. It is read on the source's own thread, so it may block.
pub(crate) trait FrameReader: Send {
    /// Takes what memory and time the first frame would otherwise have to.
    fn prepare(&mut self) {}

    /// Copies the next frame `into` a buffer, or passes over it. A wait ends soon after `stop`.
    fn next(&mut self, into: Option<&mut [u8]>, stop: &AtomicBool) -> Result<Fetched>;

    /// Of a pipe, as the run starts.
    fn backlog(&self) -> Backlog {
        Backlog::default()
    }

    /// Passes over the frames that the input lacks before its next one, and says how many.
    fn pass_missing(&mut self) -> u64 {
        0
    }

    /// What the last frame was saved with, if anything.
    fn saved_settings(&self) -> RawSettings {
        RawSettings::default()
    }

    /// What the user should know of the input, as far as it has been read. Told once.
    fn take_warning(&mut self) -> Option<String> {
        None
    }
}

/// The frames that may come at once at the start, although their writer keeps its pace.
#[derive(Clone, Copy, Default)]
pub(crate) struct Backlog {
    pub(crate) frames: u64,
    pub(crate) period: Nanos,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Fetched {
    Frame,
    End,
    /// The input ended inside this frame.
    CutOff,
}

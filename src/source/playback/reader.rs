//! The trait through which playback reads the frames of a file, a pipe or the synthetic scene.

use std::sync::atomic::AtomicBool;

use crate::base::error::Result;
use crate::base::time::Nanos;
use crate::image::RawSettings;

/// A sequence of frames in one format. It is read on the filler thread, so it may block.
pub(crate) trait FrameReader: Send {
    /// Does, before the run, any slow work that would otherwise delay the first frame.
    fn prepare(&mut self) {}

    /// Copies the next frame `into` a buffer, or skips it if that is `None`. A wait for input ends
    /// soon after `stop` is set.
    fn next(&mut self, into: Option<&mut [u8]>, stop: &AtomicBool) -> Result<Fetched>;

    /// Returns the frames that a pipe may have queued. It is called once, as the run starts.
    fn backlog(&self) -> Backlog {
        Backlog::default()
    }

    /// Skips the frame numbers that the input lacks before its next frame, and returns how many.
    fn pass_missing(&mut self) -> u64 {
        0
    }

    /// Returns the raw settings that the last frame was saved with, if any.
    fn saved_settings(&self) -> RawSettings {
        RawSettings::default()
    }

    /// Returns a warning about the input that has been read so far. Each is returned only once.
    fn take_warning(&mut self) -> Option<String> {
        None
    }
}

/// The frames that may come at once at the start of a pipe, although its writer keeps its pace.
#[derive(Clone, Copy, Default)]
pub(crate) struct Backlog {
    pub(crate) frames: u64,
    pub(crate) period: Nanos,
}

/// The result of reading one frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Fetched {
    Frame,
    End,
    /// The input ended inside this frame.
    CutOff,
}

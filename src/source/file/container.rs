//! The reader for Y4M and headerless frames, in a file or a pipe.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::input::{Input, NEVER_STOP};
use super::y4m::Line;
use crate::base::error::{Error, Result};
use crate::base::time::{self, Nanos, SECOND};
use crate::source::playback::{Backlog, Fetched, FrameReader};

/// A writer may begin by sending this much video at once. ffmpeg 6.1 sends half a second.
const MAX_FIRST_BURST: Nanos = SECOND;

/// What lies between the frames of an input.
#[derive(Clone, Copy)]
pub(super) enum Framing {
    /// One frame follows another directly.
    Headerless,
    /// Each frame begins with a `FRAME` line. An alpha plane may follow it, and is skipped.
    Y4m { has_alpha: bool },
}

pub(super) struct Container {
    input: Input,
    opened_at: Nanos,
    period: Nanos,
    first_frame_position: usize,
    has_markers: bool,
    frame_bytes: usize,
    alpha_bytes: usize,
    looped: bool,
    /// The index of the next frame in the input.
    index: u64,
    warning: Option<String>,
    has_warned: bool,
}

impl Container {
    /// `input` must be positioned at its first frame.
    pub(super) fn new(
        input: Input,
        framing: Framing,
        frame_bytes: usize,
        fps: f64,
        looped: bool,
    ) -> Self {
        // Only 4:4:4 can have alpha, so the plane is as large as each of the other three.
        let has_alpha = matches!(framing, Framing::Y4m { has_alpha: true });
        Self {
            opened_at: time::now(),
            period: (1e9 / fps) as Nanos,
            first_frame_position: input.position,
            input,
            has_markers: matches!(framing, Framing::Y4m { .. }),
            frame_bytes,
            alpha_bytes: if has_alpha { frame_bytes / 3 } else { 0 },
            looped,
            index: 0,
            warning: None,
            has_warned: false,
        }
    }

    /// Refuses a file that has no whole frame.
    pub(super) fn require_one_frame(&mut self) -> Result<()> {
        if self.read(None, &NEVER_STOP)? != Fetched::Frame {
            return Err(Error::input(format!(
                "{} ends before its first whole frame: the program that wrote it was stopped, or \
                 ran out of disk. Write it again",
                self.input.name
            )));
        }
        self.rewind();
        Ok(())
    }

    fn rewind(&mut self) {
        self.input.position = self.first_frame_position;
        self.index = 0;
    }

    /// Copies the next frame `into` a buffer, or skips it.
    fn read(&mut self, into: Option<&mut [u8]>, stop: &AtomicBool) -> Result<Fetched> {
        self.input.check_length()?;
        let start = self.input.position;
        if self.has_markers && !self.read_marker(stop)? {
            return Ok(Fetched::End);
        }
        let mut bytes_read = match into {
            Some(buffer) => self.input.read(buffer, stop)?,
            None => self.input.skip(self.frame_bytes, stop)?,
        };
        bytes_read += self.input.skip(self.alpha_bytes, stop)?;

        if bytes_read == self.frame_bytes + self.alpha_bytes {
            self.index += 1;
            return Ok(Fetched::Frame);
        }
        if self.input.position == start || stop.load(Relaxed) {
            return Ok(Fetched::End);
        }
        // A looped file reaches its cut-off frame again and again.
        if !self.has_warned {
            self.has_warned = true;
            self.warning = Some(self.cut_off_warning(bytes_read));
        }
        Ok(Fetched::CutOff)
    }

    fn cut_off_warning(&self, bytes_read: usize) -> String {
        let whole = self.frame_bytes + self.alpha_bytes;
        let remedy = if self.has_markers {
            "let the program that writes it finish, or stop before it with --frames"
        } else {
            "check --size, --format, --stride and --padding, for then the others were misread too"
        };
        format!(
            "the last frame of {}, number {}, is cut off after {bytes_read} of {whole} bytes and \
             is not processed; {remedy}",
            self.input.name, self.index
        )
    }

    /// Reads a `FRAME` line, and returns false at the end of the input. A marker that is cut off is
    /// accepted here, so that the caller reports its frame as cut off.
    fn read_marker(&mut self, stop: &AtomicBool) -> Result<bool> {
        let at = self.input.position;
        let line = Line::read(&mut self.input, stop)?;
        if line.is_empty_at_end() {
            return Ok(false);
        }
        if line.is_frame_marker() {
            return Ok(true);
        }
        // An editor may have put a line end after the last frame.
        if line.is_blank() && self.input.read(&mut [0], stop)? == 0 {
            return Ok(false);
        }
        Err(Error::input(format!(
            "{} has no FRAME marker at byte {at}, where frame {} should start: it is damaged, or \
             its header is wrong. Write it again",
            self.input.name, self.index
        )))
    }
}

impl FrameReader for Container {
    fn next(&mut self, mut into: Option<&mut [u8]>, stop: &AtomicBool) -> Result<Fetched> {
        match self.read(into.as_deref_mut(), stop)? {
            Fetched::End | Fetched::CutOff if self.looped => {
                self.rewind();
                self.read(into, stop)
            }
            fetched => Ok(fetched),
        }
    }

    fn backlog(&self) -> Backlog {
        let unread_for = time::now() - self.opened_at;
        Backlog { frames: (unread_for + MAX_FIRST_BURST) / self.period + 2, period: self.period }
    }

    fn take_warning(&mut self) -> Option<String> {
        self.warning.take()
    }
}

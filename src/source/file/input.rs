//! One way to read either a file or a pipe. A file is never mapped: if another program truncated it,
//! reading the mapping would raise SIGBUS.

use std::fs::File;
use std::io::ErrorKind::{Interrupted, WouldBlock};
use std::io::{self, IsTerminal, Read, Seek};
use std::os::fd::AsFd;
use std::os::unix::fs::{FileExt, FileTypeExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::sniff;
use crate::base::error::{Error, Result};
use crate::base::printable::printable;
use crate::sys;

/// A silent pipe's reader checks this often whether it has been stopped.
const POLL_MILLISECONDS: i32 = 50;
const POLLS_BEFORE_WARNING: u64 = 60;

/// The stop flag for reads during the set-up, which nothing stops.
pub(super) static NEVER_STOP: AtomicBool = AtomicBool::new(false);

/// An open file or pipe.
pub(in crate::source) struct Input {
    /// `None` for standard input.
    pub(in crate::source) path: Option<PathBuf>,
    /// The name for messages. A path's control characters are escaped in it.
    pub(in crate::source) name: String,
    /// The offset of the next byte. In a file, setting it seeks.
    pub(in crate::source) position: usize,
    file: File,
    /// The length of a file when it was opened. `None` for a pipe.
    length: Option<usize>,
    /// The bytes that `peek` took from a pipe, and that `read` has yet to return.
    peeked: Vec<u8>,
}

impl Input {
    pub(in crate::source) fn stdin() -> Result<Self> {
        if io::stdin().is_terminal() {
            return Err(Error::input(
                "standard input is a terminal: pipe frames in, or name a file with --source",
            ));
        }
        // The descriptor is duplicated, because the standard library's handle is buffered.
        let open = || {
            let mut file = File::from(io::stdin().as_fd().try_clone_to_owned()?);
            // `< clip.y4m` is a file like any other, and keeps a schedule.
            let metadata = file.metadata()?;
            let is_whole_file = metadata.is_file() && file.stream_position()? == 0;
            let length = is_whole_file.then_some(metadata.len() as usize);
            io::Result::Ok(Self::new(None, "standard input".into(), file, length))
        };
        open().map_err(|error| Error::input(format!("cannot read standard input: {error}")))
    }

    pub(in crate::source) fn open(path: &Path) -> Result<Self> {
        let name = printable(path);
        let cannot_read = |error: io::Error| {
            let remedy = match error.kind() {
                io::ErrorKind::PermissionDenied => "give this user the right to read it",
                _ => {
                    "--source takes a camera, a file, csi://0, an rtsp:// URL, gst:PIPELINE, `-` for standard \
                     input, or `synthetic`"
                }
            };
            Error::input(format!("cannot read {name}: {error}; {remedy}"))
        };
        let metadata = path.metadata().map_err(cannot_read)?;
        if metadata.is_dir() {
            return Err(cannot_read(io::ErrorKind::IsADirectory.into()));
        }
        if metadata.file_type().is_char_device() {
            return Err(Error::input(format!(
                "{name} is a device, not a file: if it is a camera, use Source::camera"
            )));
        }
        // Without O_NONBLOCK, a named pipe would not open until it has a writer.
        let file = File::options()
            .read(true)
            .custom_flags(libc::O_NONBLOCK)
            .open(path)
            .map_err(cannot_read)?;
        let length = metadata.is_file().then_some(metadata.len() as usize);
        Ok(Self::new(Some(path.into()), name, file, length))
    }

    fn new(path: Option<PathBuf>, name: String, file: File, length: Option<usize>) -> Self {
        match length {
            Some(_) => sys::io::advise_sequential(&file),
            None => sys::io::enlarge_pipe(&file),
        }
        Self { path, name, position: 0, file, length, peeked: Vec::new() }
    }

    /// Returns a file's length when it was opened, or `None` for a pipe.
    pub(in crate::source) fn length(&self) -> Option<usize> {
        self.length
    }

    pub(super) fn is_pipe(&self) -> bool {
        self.length.is_none()
    }

    /// Returns a command line that converts this input with ffmpeg, and pipes it in.
    pub(super) fn ffmpeg_command(&self) -> String {
        sniff::ffmpeg_line("-re", self.path.as_deref())
    }

    /// Returns the next `count` bytes, or all if there are fewer, without consuming them.
    pub(in crate::source) fn peek(&mut self, count: usize) -> Result<Vec<u8>> {
        let mut head = vec![0; count];
        let count = self.read(&mut head, &NEVER_STOP)?;
        head.truncate(count);
        self.position -= count;
        if self.is_pipe() {
            self.peeked.splice(..0, head.iter().copied());
        }
        Ok(head)
    }

    /// Fills `into`, unless the input ends or `stop` is set first. Returns how many bytes came.
    pub(in crate::source) fn read(&mut self, into: &mut [u8], stop: &AtomicBool) -> Result<usize> {
        let count = match self.length {
            Some(length) => {
                let count = into.len().min(length - self.position);
                self.read_file(&mut into[..count])?;
                count
            }
            None => self.read_pipe(into, stop)?,
        };
        self.position += count;
        Ok(count)
    }

    /// Like `read`, but keeps nothing, and touches no page of a file.
    pub(in crate::source) fn skip(&mut self, count: usize, stop: &AtomicBool) -> Result<usize> {
        let Some(length) = self.length() else { return self.read(&mut vec![0; count], stop) };
        let count = count.min(length - self.position);
        self.position += count;
        Ok(count)
    }

    fn read_file(&self, into: &mut [u8]) -> Result<()> {
        match self.file.read_exact_at(into, self.position as u64) {
            Ok(()) => Ok(()),
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => Err(self.shrank_error()),
            Err(error) => Err(Error::input(format!(
                "cannot read {}: {error}; check its disk, or play a copy",
                self.name
            ))),
        }
    }

    fn read_pipe(&mut self, into: &mut [u8], stop: &AtomicBool) -> Result<usize> {
        let mut filled = self.peeked.len().min(into.len());
        into[..filled].copy_from_slice(&self.peeked[..filled]);
        self.peeked.drain(..filled);
        let mut silent_polls = 0;
        while filled < into.len() && !stop.load(Relaxed) {
            if !sys::io::is_readable_within(&self.file, POLL_MILLISECONDS) {
                silent_polls += 1;
                if silent_polls == POLLS_BEFORE_WARNING && self.position == 0 {
                    log::warn!(
                        "waiting for the first bytes on {}: is its writer running?",
                        self.name
                    );
                }
                continue;
            }
            match self.file.read(&mut into[filled..]) {
                Ok(0) => break,
                Ok(count) => filled += count,
                Err(error) if matches!(error.kind(), Interrupted | WouldBlock) => {}
                Err(error) => {
                    return Err(Error::input(format!("cannot read {}: {error}", self.name)));
                }
            }
        }
        Ok(filled)
    }

    /// Fails if a file has shrunk. Call it before each frame, because a frame that is skipped is
    /// not read, and so would not show a truncation.
    pub(in crate::source) fn check_length(&self) -> Result<()> {
        let Some(length) = self.length else { return Ok(()) };
        match self.file.metadata() {
            Ok(metadata) if metadata.len() < length as u64 => Err(self.shrank_error()),
            _ => Ok(()),
        }
    }

    fn shrank_error(&self) -> Error {
        Error::input(format!(
            "{} shrank while it was being played: play a copy that nothing writes to",
            self.name
        ))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_is_not_mapped_so_a_truncation_during_a_frame_is_an_error() {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, vec![7; 1 << 16]).unwrap();
        let mut input = Input::open(file.path()).unwrap();
        assert_eq!(input.peek(2).unwrap(), [7, 7]);
        let mappings = std::fs::read_to_string("/proc/self/maps").unwrap();
        assert!(!mappings.contains(file.path().to_str().unwrap()));

        input.check_length().unwrap();
        file.as_file().set_len(100).unwrap();
        let error = input.read(&mut [0; 1 << 16], &NEVER_STOP).unwrap_err();
        assert!(error.to_string().contains("shrank"), "{error}");
    }
}

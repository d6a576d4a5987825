//! One output, which is opened at the start and written at the end.

use std::fs::{File, Metadata};
use std::io::{self, Write};
use std::os::unix::fs::{FileTypeExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use steadyframe::flags::{create_at_or_near, file_behind};

use super::unless_unread;
use crate::terminal;

pub(super) struct Output {
    pub(super) option: &'static str,
    pub(super) path: PathBuf,
    pub(super) file: File,
    pub(super) is_stdout: bool,
    /// How a file of its own stood at the start. A pipe, a device and a standard stream have none.
    opened_as: Option<Version>,
    /// We made it, and it is still empty.
    is_placeholder: bool,
}

/// A file's identity, its length, and when it was last written.
type Version = ((u64, u64), u64, (i64, i64));

pub(super) fn identity(metadata: io::Result<Metadata>) -> Option<(u64, u64)> {
    metadata.ok().map(|metadata| (metadata.dev(), metadata.ino()))
}

fn version(metadata: io::Result<Metadata>) -> Option<Version> {
    metadata.ok().map(|it| ((it.dev(), it.ino()), it.len(), (it.mtime(), it.mtime_nsec())))
}

/// Whether standard output, and whether standard error, goes to that path.
pub(super) fn is_standard_stream(path: &Path) -> [bool; 2] {
    let existing = identity(path.metadata());
    let is_there = |stream: io::Result<File>| {
        existing.is_some() && existing == identity(stream.and_then(|it| it.metadata()))
    };
    [
        path == Path::new("-") || is_there(file_behind(io::stdout())),
        is_there(file_behind(io::stderr())),
    ]
}

fn cannot_write(option: &str, path: &Path) -> String {
    format!(
        "--{option} needs a file that you can write to, on a disk with room, which {path:?} is not"
    )
}

/// Opening a named pipe waits for its reader. The result must live until then, as that reader would
/// take its closing for the end.
fn warn_unless_read(option: &str, path: &Path) -> Option<File> {
    path.metadata().ok().filter(|it| it.file_type().is_fifo())?;
    let opened = File::options().write(true).custom_flags(libc::O_NONBLOCK).open(path);
    if opened.as_ref().is_err_and(|error| error.raw_os_error() == Some(libc::ENXIO)) {
        log::warn!("waiting for a reader of --{option} {path:?}");
    }
    opened.ok()
}

impl Output {
    pub(super) fn open(option: &'static str, path: &Path) -> Result<Self> {
        let [is_stdout, is_stderr] = is_standard_stream(path);
        let is_new = !is_stdout && !path.exists();
        let _first_opening = (!is_stdout).then(|| warn_unless_read(option, path));
        let file = match is_stdout {
            true => file_behind(io::stdout()),
            false => File::options().append(true).create(true).open(path),
        };
        let file = file.with_context(|| cannot_write(option, path))?;
        let is_own_file = !is_stdout && !is_stderr && file.metadata()?.is_file();
        let mut output = Self {
            option,
            path: path.into(),
            file,
            is_stdout,
            opened_as: None,
            is_placeholder: is_new,
        };
        let probed = output.probe(is_own_file);
        output.opened_as = version(output.file.metadata()).filter(|_| is_own_file);
        probed.with_context(|| cannot_write(option, path))?;
        Ok(output)
    }

    /// Opening succeeds on a full disk too. An earlier report has room of its own to give.
    fn probe(&mut self, is_own_file: bool) -> io::Result<()> {
        if is_own_file && self.is_placeholder {
            self.file.write_all(b"\n")?;
            self.file.set_len(0)?;
        }
        // A device that takes no data refuses even an empty write.
        if self.file.metadata()?.file_type().is_char_device() {
            let _ = self.file.write(&[])?;
        }
        Ok(())
    }

    pub(super) fn is_own_file(&self) -> bool {
        self.opened_as.is_some()
    }

    fn is_untouched(&self) -> bool {
        self.opened_as == version(self.path.metadata())
    }

    pub(super) fn write(
        &mut self,
        contents: impl FnOnce(&mut File) -> io::Result<()>,
    ) -> io::Result<()> {
        self.is_placeholder = false;
        if !self.is_own_file() {
            return unless_unread(contents(&mut self.file));
        }
        if self.is_untouched() {
            return self.file.set_len(0).and_then(|()| contents(&mut self.file));
        }
        // An empty file, such as another run's placeholder, has nothing to lose.
        let (event, (path, mut file)) = match self.path.metadata() {
            Ok(there) if there.is_file() && there.len() == 0 => {
                ("replaced", (self.path.clone(), File::options().append(true).open(&self.path)?))
            }
            Ok(_) => ("replaced", create_at_or_near(&self.path)?),
            Err(_) => ("deleted", create_at_or_near(&self.path)?),
        };
        contents(&mut file)?;
        terminal::warn(format_args!(
            "{:?} was {event} during the run: --{} is kept in {path:?}",
            self.path, self.option
        ));
        Ok(())
    }
}

impl Drop for Output {
    fn drop(&mut self) {
        if self.is_placeholder && self.is_untouched() {
            // Through a link, it is the link's target that we made.
            let _ = self.path.canonicalize().and_then(std::fs::remove_file);
        }
    }
}

//! The file of one option such as `--json`, which is opened at the start and written at the end.

use std::fs::{File, Metadata};
use std::io::{self, Write};
use std::os::unix::fs::{FileTypeExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use crate::base::error::{Error, Result};
use crate::options::support::{create_at_or_near, file_behind};

use super::identity::{self, FileId};
use super::stderr;

pub(super) struct ReportFile {
    /// The option that names the file, without its dashes.
    pub(super) option: &'static str,
    pub(super) path: PathBuf,
    pub(super) is_stdout: bool,
    file: File,
    /// The file's state when it was opened. A stream has none.
    opened_as: Option<FileState>,
    /// Whether this process created the file and has not written it. Such a file is deleted on drop.
    is_placeholder: bool,
}

/// What shows that another program has replaced a file or written to it. The length alone would not
/// do, because another run's report can be exactly as long as the one that it replaces.
#[derive(PartialEq)]
struct FileState {
    id: FileId,
    length: u64,
    modified_at: Option<SystemTime>,
}

impl FileState {
    fn of(metadata: &Metadata) -> Self {
        let modified_at = metadata.modified().ok();
        Self { id: FileId::of(metadata), length: metadata.len(), modified_at }
    }
}

impl ReportFile {
    /// Opens the file without changing its contents, and checks that it can be written. With a named
    /// pipe, this blocks until there is a reader.
    pub(super) fn open(option: &'static str, path: &Path) -> Result<Self> {
        let cannot_write = |error: io::Error| {
            let need = format!(
                "--{option} needs a file that you can write to, on a disk with room, which \
                 {path:?} is not"
            );
            Error::system(need, error)
        };
        let is_stdout = identity::is_stdout(path);
        let is_stderr = identity::is_stderr(path);
        let is_placeholder = !is_stdout && !path.exists();
        let file = if is_stdout { file_behind(io::stdout()) } else { open_to_append(option, path) };
        let file = file.map_err(cannot_write)?;
        let is_stream = is_stdout || is_stderr || !file.metadata().map_err(cannot_write)?.is_file();

        let mut report_file =
            Self { option, path: path.into(), is_stdout, file, opened_as: None, is_placeholder };
        let probed = report_file.probe(is_stream);
        // The state is noted even after a failed probe, so that dropping deletes the placeholder.
        if !is_stream {
            report_file.opened_as = report_file.file.metadata().ok().as_ref().map(FileState::of);
        }
        probed.map_err(cannot_write)?;
        Ok(report_file)
    }

    /// Tries a write, because opening succeeds on a full disk too. An earlier report is left alone:
    /// replacing it frees room for the new one.
    fn probe(&mut self, is_stream: bool) -> io::Result<()> {
        if self.is_placeholder && !is_stream {
            self.file.write_all(b"\n")?;
            self.file.set_len(0)?;
        }
        // A device that takes no data, such as /dev/full, refuses even an empty write.
        if self.file.metadata()?.file_type().is_char_device() {
            let _ = self.file.write(&[])?;
        }
        Ok(())
    }

    /// Returns whether this is a pipe, a device or a standard stream. Those are never truncated, and
    /// a write to them can block.
    pub(super) fn is_stream(&self) -> bool {
        self.opened_as.is_none()
    }

    pub(super) fn id(&self) -> Option<FileId> {
        self.file.metadata().ok().as_ref().map(FileId::of)
    }

    pub(super) fn is_at(&self, path: &Path) -> bool {
        identity::is_at(&self.file, path)
    }

    /// Replaces the file's contents with what `write_contents` writes. If another program has taken
    /// the path since the start, its file is left alone and a warning says where the contents are.
    pub(super) fn write(
        &mut self,
        write_contents: impl FnOnce(&mut File) -> io::Result<()>,
    ) -> io::Result<()> {
        self.is_placeholder = false;
        if self.is_stream() {
            return ignore_broken_pipe(write_contents(&mut self.file));
        }
        if self.is_unchanged() {
            self.file.set_len(0)?;
            return write_contents(&mut self.file);
        }

        let event = if self.path.exists() { "replaced" } else { "deleted" };
        let (new_path, mut file) = self.open_substitute()?;
        write_contents(&mut file)?;
        stderr::warn(format_args!(
            "{:?} was {event} during the run: --{} is kept in {new_path:?}",
            self.path, self.option
        ));
        Ok(())
    }

    fn is_unchanged(&self) -> bool {
        self.opened_as == self.path.metadata().ok().as_ref().map(FileState::of)
    }

    /// Opens a file to write in place of one that was deleted or replaced.
    fn open_substitute(&self) -> io::Result<(PathBuf, File)> {
        // An empty file, such as another run's placeholder, has nothing to lose.
        if self.path.metadata().is_ok_and(|other| other.is_file() && other.len() == 0) {
            return Ok((self.path.clone(), File::options().append(true).open(&self.path)?));
        }
        create_at_or_near(&self.path)
    }
}

impl Drop for ReportFile {
    fn drop(&mut self) {
        if self.is_placeholder && self.is_unchanged() {
            // If the path is a symbolic link, the file that was created is the link's target.
            let _ = self.path.canonicalize().and_then(std::fs::remove_file);
        }
    }
}

/// Opens or creates a file. Opening a named pipe blocks until it has a reader, so a warning says
/// so first.
fn open_to_append(option: &str, path: &Path) -> io::Result<File> {
    let is_fifo = path.metadata().is_ok_and(|metadata| metadata.file_type().is_fifo());
    // The probe stays open until the function returns, or a reader would see the end of its input.
    let probe =
        is_fifo.then(|| File::options().write(true).custom_flags(libc::O_NONBLOCK).open(path));
    if let Some(Err(error)) = &probe
        && error.raw_os_error() == Some(libc::ENXIO)
    {
        log::warn!("waiting for a reader of --{option} {path:?}");
    }
    File::options().append(true).create(true).open(path)
}

/// Treats a reader that has left, as `head` does, as no error.
pub(super) fn ignore_broken_pipe(result: io::Result<()>) -> io::Result<()> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        other => other,
    }
}

//! An append-only output file that survives being deleted, moved, replaced or overwritten by
//! another program during a run.

use std::fs::{self, File, Metadata};
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

const COPY_CHUNK_BYTES: u64 = 1 << 20;
/// How many names are tried in one folder: the wanted one, and then `NAME.kept-1.EXT` and so on.
const MAX_NAMES_TRIED: u32 = 100;

pub(crate) struct OutputFile {
    /// The path for messages: as the user gave it, or where the file has gone since.
    pub(crate) path: PathBuf,
    /// The absolute form of `path`, which stays valid if the program changes its working directory.
    pub(crate) absolute_path: PathBuf,
    pub(crate) file: File,
    /// The bytes written so far. A file of any other length has been changed by another program.
    pub(crate) length: u64,
    /// The file's header, which is written again if the file has to be restarted.
    header: Vec<u8>,
    /// Whether a recovery has failed. No other is attempted until [`Self::try_again`].
    has_recovery_failed: bool,
}

/// The result of [`OutputFile::recover`] for a file that another program has interfered with.
pub(crate) struct Recovery {
    /// Tells the user what happened to the file, and where the data are.
    pub(crate) warning: String,
    /// Whether the earlier data are lost, so that the file holds only its header.
    pub(crate) is_emptied: bool,
}

/// Creates a file at `path` if that is free, or else under a similar name in the same folder, or
/// else in the temporary folder. Returns the file and its path.
#[cfg_attr(not(feature = "flags"), allow(unreachable_pub))]
pub fn create_at_or_near(path: &Path) -> io::Result<(PathBuf, File)> {
    let in_temp = std::env::temp_dir().join(path.file_name().unwrap_or("report".as_ref()));
    create_at_or_beside(path).or_else(|error| create_at_or_beside(&in_temp).map_err(|_| error))
}

fn create_at_or_beside(path: &Path) -> io::Result<(PathBuf, File)> {
    if let Some(folder) = path.parent() {
        fs::create_dir_all(folder)?;
    }
    for number in 0..MAX_NAMES_TRIED {
        let candidate = if number == 0 { path.into() } else { numbered_path(path, number) };
        match create_new(&candidate) {
            Ok(file) => return Ok((candidate, file)),
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
            Err(error) => return Err(error),
        }
    }
    Err(io::ErrorKind::AlreadyExists.into())
}

/// Turns `flight.sfr` into `flight.kept-NUMBER.sfr`.
fn numbered_path(path: &Path, number: u32) -> PathBuf {
    let mut name = path.with_extension(format!("kept-{number}")).into_os_string();
    if let Some(extension) = path.extension() {
        name.push(".");
        name.push(extension);
    }
    name.into()
}

fn create_new(path: &Path) -> io::Result<File> {
    File::options().read(true).append(true).create_new(true).open(path)
}

/// Returns whether `path` leads to the file with this metadata.
fn is_at(file: &Metadata, path: &Path) -> bool {
    path.metadata().is_ok_and(|found| found.dev() == file.dev() && found.ino() == file.ino())
}

impl OutputFile {
    /// Creates the file. Fails if `path` exists.
    pub(crate) fn create(path: &Path) -> io::Result<Self> {
        Ok(Self::new(create_new(path)?, path.into()))
    }

    pub(crate) fn new(file: File, path: PathBuf) -> Self {
        let absolute_path = std::path::absolute(&path).unwrap_or(path.clone());
        Self {
            path,
            absolute_path,
            file,
            length: 0,
            header: Vec::new(),
            has_recovery_failed: false,
        }
    }

    /// Returns the header, which is empty until [`Self::write_start`] has succeeded.
    pub(crate) fn start(&self) -> &[u8] {
        &self.header
    }

    /// Writes the header, and keeps a copy in case the file has to be restarted.
    pub(crate) fn write_start(&mut self, header: &[u8]) -> io::Result<()> {
        self.append(header)?;
        self.header = header.into();
        Ok(())
    }

    /// Appends all of `bytes` or none. On a full disk, a partial write would look like damage once
    /// later writes had succeeded.
    pub(crate) fn append(&mut self, bytes: &[u8]) -> io::Result<()> {
        let metadata = self.file.metadata()?;
        if metadata.is_file() && metadata.len() != self.length {
            return Err(io::Error::other("another program has written to it"));
        }
        if let Err(error) = self.file.write_all(bytes) {
            let _ = self.file.set_len(self.length);
            return Err(error);
        }
        self.length += bytes.len() as u64;
        Ok(())
    }

    /// Lets the next [`Self::recover`] retry a recovery that failed. Call it at the end of the run.
    pub(crate) fn try_again(&mut self) {
        self.has_recovery_failed = false;
    }

    /// Checks that the file is intact and still at its path, and returns `None` if so. Otherwise
    /// follows the file, copies it or restarts it, so that the data can be found after the run.
    /// A copy can take long, and calls `on_progress` after each chunk.
    pub(crate) fn recover(&mut self, on_progress: impl Fn()) -> Option<Recovery> {
        let metadata = self.file.metadata().ok()?;
        if !metadata.is_file() || self.has_recovery_failed {
            return None;
        }
        let is_overwritten = metadata.len() != self.length;
        if !is_overwritten && is_at(&metadata, &self.absolute_path) {
            return None;
        }

        let old_path = self.path.clone();
        let (event, result) = if is_overwritten {
            ("overwritten", self.restart(&metadata))
        } else if let Some(path) = self.current_path(&metadata) {
            self.path = path.clone();
            self.absolute_path = path;
            ("moved", Ok(()))
        } else {
            let event = if self.absolute_path.exists() { "replaced" } else { "deleted" };
            (event, self.copy_to_new_file(on_progress))
        };
        self.has_recovery_failed = result.is_err();

        let path = &self.path;
        let outcome = match result {
            Ok(()) if is_overwritten => format!("what it had is lost, and the rest is in {path:?}"),
            Ok(()) => format!("all of it is kept in {path:?}"),
            Err(error) => format!("it could not be kept: {error}"),
        };
        let warning = format!("{old_path:?} was {event} during the run: {outcome}");
        Some(Recovery { warning, is_emptied: is_overwritten && !self.has_recovery_failed })
    }

    /// Returns where the open file has been moved to, or `None` if it has been deleted.
    fn current_path(&self, metadata: &Metadata) -> Option<PathBuf> {
        let path = fs::read_link(format!("/proc/self/fd/{}", self.file.as_raw_fd())).ok()?;
        // NFS renames an open file that is deleted to `.nfs...`, and removes it when it is closed.
        let is_deleted = path.file_name()?.as_bytes().starts_with(b".nfs");
        (is_at(metadata, &path) && !is_deleted).then_some(path)
    }

    /// Starts again from the header, after another program has overwritten the file.
    fn restart(&mut self, metadata: &Metadata) -> io::Result<()> {
        // A file that was only emptied, as by logrotate, holds no other program's data and is reused.
        let is_only_emptied = metadata.len() == 0 && is_at(metadata, &self.absolute_path);
        if !is_only_emptied {
            let (path, file) = create_at_or_near(&self.absolute_path)?;
            self.switch_to(path, file);
        }
        self.length = 0;
        let header = std::mem::take(&mut self.header);
        self.write_start(&header)
    }

    /// Copies the open file, which has no path left, to a new one, and continues in the copy.
    fn copy_to_new_file(&mut self, on_progress: impl Fn()) -> io::Result<()> {
        let (path, mut copy) = create_at_or_near(&self.absolute_path)?;
        if let Err(error) = self.copy_into(&mut copy, on_progress) {
            let _ = fs::remove_file(&path);
            return Err(error);
        }
        self.switch_to(path, copy);
        Ok(())
    }

    fn copy_into(&self, copy: &mut File, on_progress: impl Fn()) -> io::Result<()> {
        for offset in (0..self.length).step_by(COPY_CHUNK_BYTES as usize) {
            let mut chunk = vec![0; COPY_CHUNK_BYTES.min(self.length - offset) as usize];
            self.file.read_exact_at(&mut chunk, offset)?;
            on_progress();
            copy.write_all(&chunk)?;
        }
        Ok(())
    }

    fn switch_to(&mut self, absolute_path: PathBuf, file: File) {
        if absolute_path != self.absolute_path {
            self.path = absolute_path.clone();
            self.absolute_path = absolute_path;
        }
        self.file = file;
    }

    /// Renames `other` to this file's path, and continues in it. Fails if another program's file
    /// has taken that path.
    pub(crate) fn replace_with(&mut self, other: Self) -> io::Result<()> {
        if !is_at(&self.file.metadata()?, &self.absolute_path) {
            return Err(io::Error::other("another file has taken its path"));
        }
        fs::rename(&other.absolute_path, &self.absolute_path)?;
        self.file = other.file;
        self.length = other.length;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Lets `event` interfere with a file between two writes. Returns the warning, and the name and
    /// contents of each file that the folder holds in the end.
    fn recover_after(event: impl FnOnce(&Path) -> io::Result<()>) -> (String, Vec<String>) {
        let root = tempfile::tempdir().unwrap();
        let folder = root.path().join("folder");
        fs::create_dir(&folder).unwrap();
        let path = folder.join("a.sfr");
        let mut file = OutputFile::create(&path).unwrap();
        file.write_start(b"start ").unwrap();
        file.append(b"early ").unwrap();
        assert!(file.recover(|| {}).is_none());

        event(&path).unwrap();
        let warning = file.recover(|| {}).unwrap().warning;
        file.append(b"late").unwrap();
        assert!(file.recover(|| {}).is_none());
        assert!(warning.ends_with(&format!("{:?}", file.path)), "{warning}");
        let describe = |entry: io::Result<fs::DirEntry>| {
            let entry = entry.unwrap();
            format!(
                "{}: {}",
                entry.file_name().display(),
                fs::read_to_string(entry.path()).unwrap()
            )
        };
        let mut files: Vec<_> = folder.read_dir().unwrap().map(describe).collect();
        files.sort();
        (warning, files)
    }

    #[test]
    fn a_replacement_does_not_overwrite_another_programs_file() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("a");
        let mut file = OutputFile::create(&path).unwrap();
        fs::remove_file(&path).unwrap();
        fs::write(&path, "foreign").unwrap();
        let replacement = OutputFile::create(&path.with_extension("new")).unwrap();
        assert!(file.replace_with(replacement).is_err());
        assert_eq!(fs::read(path).unwrap(), b"foreign");
    }

    #[test]
    fn recovery_keeps_the_data_and_leaves_other_programs_files_alone() {
        type Event = fn(&Path) -> io::Result<()>;
        let cases: [(Event, &str, &[&str]); 5] = [
            (
                |path| fs::remove_dir_all(path.parent().unwrap()),
                "was deleted",
                &["a.sfr: start early late"],
            ),
            (
                |path| fs::rename(path, path.with_extension("old")),
                "was moved",
                &["a.old: start early late"],
            ),
            (
                |path| fs::remove_file(path).and_then(|()| fs::write(path, "foreign")),
                "was replaced",
                &["a.kept-1.sfr: start early late", "a.sfr: foreign"],
            ),
            (
                |path| fs::write(path, "foreign"),
                "what it had is lost",
                &["a.kept-1.sfr: start late", "a.sfr: foreign"],
            ),
            (|path| fs::write(path, ""), "what it had is lost", &["a.sfr: start late"]),
        ];
        for (event, words, expected) in cases {
            let (warning, files) = recover_after(event);
            assert!(warning.contains(words), "{warning}");
            assert_eq!(files, expected);
        }
    }
}

//! A file that a run appends to, and that somebody may delete, move or replace meanwhile.

use std::fs::{self, File, Metadata};
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

const COPY_BYTES: u64 = 1 << 20;
const NAMES_TRIED: u32 = 100;

pub(crate) struct OutputFile {
    /// As the user gave it, or where the file has gone since.
    pub(crate) path: PathBuf,
    /// The same, which still holds if the program changes its working directory.
    pub(crate) absolute_path: PathBuf,
    pub(crate) file: File,
    pub(crate) length: u64,
    /// What a reader needs before all else, should the file have to begin again.
    start: Vec<u8>,
    /// It has been lost, and could not be kept. That is tried once more at the end.
    is_lost: bool,
}

/// What befell the file, and what was done about that.
pub(crate) struct Recovery {
    pub(crate) warning: String,
    /// It has only its start now.
    pub(crate) is_emptied: bool,
}

/// Creates a file at `path` if that is free, or else beside it, or else among the temporary files.
#[cfg_attr(not(feature = "flags"), allow(unreachable_pub))]
pub fn create_at_or_near(path: &Path) -> io::Result<(PathBuf, File)> {
    let in_temp = std::env::temp_dir().join(path.file_name().unwrap_or("report".as_ref()));
    create_at_or_beside(path).or_else(|error| create_at_or_beside(&in_temp).map_err(|_| error))
}

fn create_at_or_beside(path: &Path) -> io::Result<(PathBuf, File)> {
    if let Some(folder) = path.parent() {
        fs::create_dir_all(folder)?;
    }
    let beside = (1..NAMES_TRIED).map(|number| {
        let kept = path.with_extension(format!("kept-{number}"));
        let mut name = kept.into_os_string();
        name.extend(path.extension().into_iter().flat_map(|extension| [".".as_ref(), extension]));
        PathBuf::from(name)
    });
    for candidate in [path.into()].into_iter().chain(beside) {
        match create_new(&candidate) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
            file => return Ok((candidate, file?)),
        }
    }
    Err(io::ErrorKind::AlreadyExists.into())
}

fn create_new(path: &Path) -> io::Result<File> {
    File::options().read(true).append(true).create_new(true).open(path)
}

fn is_at(file: &Metadata, path: &Path) -> bool {
    path.metadata().is_ok_and(|there| (there.dev(), there.ino()) == (file.dev(), file.ino()))
}

impl OutputFile {
    /// It fails if there is a file at that path.
    pub(crate) fn create(path: &Path) -> io::Result<Self> {
        Ok(Self::new(create_new(path)?, path.into()))
    }

    pub(crate) fn new(file: File, path: PathBuf) -> Self {
        let absolute_path = std::path::absolute(&path).unwrap_or(path.clone());
        Self { path, absolute_path, file, length: 0, start: Vec::new(), is_lost: false }
    }

    /// Empty until it has been written.
    pub(crate) fn start(&self) -> &[u8] {
        &self.start
    }

    pub(crate) fn write_start(&mut self, start: &[u8]) -> io::Result<()> {
        self.append(start)?;
        self.start = start.into();
        Ok(())
    }

    /// Writes all of it or nothing, as a part would look like damage once there is room again.
    pub(crate) fn append(&mut self, bytes: &[u8]) -> io::Result<()> {
        let is_ours = self.file.metadata().map(|it| !it.is_file() || it.len() == self.length)?;
        if !is_ours {
            return Err(io::Error::other("another program has written to it"));
        }
        self.file.write_all(bytes).inspect_err(|_| _ = self.file.set_len(self.length))?;
        self.length += bytes.len() as u64;
        Ok(())
    }

    /// Has the next `recover` try again what it has given up.
    pub(crate) fn try_again(&mut self) {
        self.is_lost = false;
    }

    /// Makes sure that the data have a name. A long copy calls `on_progress` again and again.
    pub(crate) fn recover(&mut self, on_progress: impl Fn()) -> Option<Recovery> {
        let metadata = self.file.metadata().ok().filter(|it| it.is_file() && !self.is_lost)?;
        let is_overwritten = metadata.len() != self.length;
        if !is_overwritten && is_at(&metadata, &self.absolute_path) {
            return None;
        }
        let old_path = self.path.clone();
        let (event, kept) = if is_overwritten {
            ("overwritten", self.begin_again(&metadata))
        } else if let Some(path) = self.present_path(&metadata) {
            self.path = path.clone();
            self.absolute_path = path;
            ("moved", Ok(()))
        } else {
            let event = if self.absolute_path.exists() { "replaced" } else { "deleted" };
            (event, self.copy_to_new_file(on_progress))
        };
        self.is_lost = kept.is_err();
        let path = &self.path;
        let outcome = match kept {
            Ok(()) if is_overwritten => format!("what it had is lost, and the rest is in {path:?}"),
            Ok(()) => format!("all of it is kept in {path:?}"),
            Err(error) => format!("it could not be kept: {error}"),
        };
        let warning = format!("{old_path:?} was {event} during the run: {outcome}");
        Some(Recovery { warning, is_emptied: is_overwritten && !self.is_lost })
    }

    fn present_path(&self, metadata: &Metadata) -> Option<PathBuf> {
        let path = fs::read_link(format!("/proc/self/fd/{}", self.file.as_raw_fd())).ok()?;
        // NFS gives such a name to an open file that is deleted, until it is closed.
        let is_deleted = path.file_name()?.as_bytes().starts_with(b".nfs");
        (is_at(metadata, &path) && !is_deleted).then_some(path)
    }

    fn begin_again(&mut self, metadata: &Metadata) -> io::Result<()> {
        // One that was only emptied, as by logrotate, holds nothing of anybody else's.
        if metadata.len() > 0 || !is_at(metadata, &self.absolute_path) {
            let (path, file) = create_at_or_near(&self.absolute_path)?;
            self.take_over(path, file);
        }
        self.length = 0;
        let start = std::mem::take(&mut self.start);
        self.write_start(&start)
    }

    fn copy_to_new_file(&mut self, on_progress: impl Fn()) -> io::Result<()> {
        let (path, mut copy) = create_at_or_near(&self.absolute_path)?;
        let copy_piece = |offset: u64| {
            let mut bytes = vec![0; COPY_BYTES.min(self.length - offset) as usize];
            self.file.read_exact_at(&mut bytes, offset)?;
            on_progress();
            copy.write_all(&bytes)
        };
        let copied = (0..self.length).step_by(COPY_BYTES as usize).try_for_each(copy_piece);
        copied.inspect_err(|_| _ = fs::remove_file(&path))?;
        self.take_over(path, copy);
        Ok(())
    }

    fn take_over(&mut self, absolute_path: PathBuf, file: File) {
        if absolute_path != self.absolute_path {
            self.path = absolute_path.clone();
            self.absolute_path = absolute_path;
        }
        self.file = file;
    }

    /// Puts `other` in this file's place, under its name.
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

    /// The warning, and what each file in the folder holds in the end.
    fn after(event: impl FnOnce(&Path) -> io::Result<()>) -> (String, Vec<String>) {
        let root = tempfile::tempdir().unwrap();
        let folder = root.path().join("folder");
        fs::create_dir(&folder).unwrap();
        let path = folder.join("a.sfr");
        let mut file = OutputFile::create(&path).unwrap();
        file.write_start(b"start ").and(file.append(b"early ")).unwrap();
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
    fn a_file_that_has_lost_its_path_is_not_put_back_there() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("a");
        let mut file = OutputFile::create(&path).unwrap();
        fs::remove_file(&path).and_then(|()| fs::write(&path, "theirs")).unwrap();
        assert!(
            file.replace_with(OutputFile::create(&path.with_extension("new")).unwrap()).is_err()
        );
        assert_eq!(fs::read(path).unwrap(), b"theirs");
    }

    #[test]
    fn the_data_are_kept_whatever_befalls_the_file_and_nobody_elses_are_touched() {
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
                |path| fs::remove_file(path).and_then(|()| fs::write(path, "theirs")),
                "was replaced",
                &["a.kept-1.sfr: start early late", "a.sfr: theirs"],
            ),
            (
                |path| fs::write(path, "theirs"),
                "what it had is lost",
                &["a.kept-1.sfr: start late", "a.sfr: theirs"],
            ),
            (|path| fs::write(path, ""), "what it had is lost", &["a.sfr: start late"]),
        ];
        for (event, words, expected) in cases {
            let (warning, files) = after(event);
            assert!(warning.contains(words), "{warning}");
            assert_eq!(files, expected);
        }
    }
}

//! Operations on files and pipes that the standard library lacks.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::fs::{Access, Advice};

/// The usual capacity of a pipe, 64 KiB, would take 64 round trips for a 1080p frame.
const PIPE_BYTES: usize = 1 << 20;

fn folder_of(path: &Path) -> &Path {
    match path.parent() {
        Some(folder) if !folder.as_os_str().is_empty() => folder,
        _ => Path::new("."),
    }
}

/// Returns the canonical path of a file that need not exist yet, so that two paths can be compared.
/// If its folder does not exist either, the path is returned as it is.
pub(crate) fn canonical_path(path: &Path) -> PathBuf {
    if let Ok(existing) = path.canonicalize() {
        return existing;
    }
    match folder_of(path).canonicalize() {
        Ok(folder) => folder.join(path.file_name().unwrap_or_default()),
        Err(_) => path.into(),
    }
}

/// Checks that this user may create a file at `path`, without creating it.
pub(crate) fn check_creatable(path: &Path) -> io::Result<()> {
    // The trailing slash makes the check fail if the folder is really a file.
    let folder = folder_of(path).join("");
    Ok(rustix::fs::access(&folder, Access::WRITE_OK | Access::EXEC_OK)?)
}

pub(crate) fn may_read_and_write(path: &Path) -> bool {
    rustix::fs::access(path, Access::READ_OK | Access::WRITE_OK).is_ok()
}

/// Returns whether `path` is a regular file that begins with `signature`.
pub(crate) fn begins_with(path: &Path, signature: &[u8]) -> bool {
    // Opening a named pipe would block until it has a writer.
    if !path.is_file() {
        return false;
    }
    let Ok(mut file) = File::open(path) else { return false };
    let mut start = vec![0; signature.len()];
    file.read_exact(&mut start).is_ok() && start == signature
}

/// Blocks until a read would not block, for at most `milliseconds`. Returns false if the time runs
/// out, or if a signal ends the wait.
pub(crate) fn is_readable_within(file: &impl std::os::fd::AsFd, milliseconds: i32) -> bool {
    let milliseconds = i64::from(milliseconds);
    let timeout =
        Timespec { tv_sec: milliseconds / 1000, tv_nsec: milliseconds % 1000 * 1_000_000 };
    let mut files = [PollFd::new(file, PollFlags::IN)];
    rustix::event::poll(&mut files, Some(&timeout)).is_ok_and(|ready| ready > 0)
}

/// Raises a pipe's capacity, if Linux allows that. Any other kind of file stays as it is.
pub(crate) fn enlarge_pipe(file: &File) {
    let _ = rustix::pipe::fcntl_setpipe_size(file, PIPE_BYTES);
}

/// Asks Linux to read further ahead in the file. This is only a hint, so a refusal is ignored.
pub(crate) fn advise_sequential(file: &File) {
    let _ = rustix::fs::fadvise(file, 0, None, Advice::Sequential);
}

/// The size of a file system, in bytes.
#[derive(Clone, Copy, Debug)]
pub(crate) struct DiskSpace {
    /// What is left for this user.
    pub(crate) free: u64,
    pub(crate) total: u64,
}

/// Returns the space on a folder's file system, if that has a limit.
pub(crate) fn disk_space(folder: &Path) -> Option<DiskSpace> {
    let file_system = rustix::fs::statvfs(folder).ok()?;
    // A tmpfs with no limit has no blocks.
    if file_system.f_blocks == 0 {
        return None;
    }
    let bytes = |blocks: u64| blocks.saturating_mul(file_system.f_frsize);
    Some(DiskSpace { free: bytes(file_system.f_bavail), total: bytes(file_system.f_blocks) })
}

/// Returns whether a library could be loaded from the folder, which a `noexec` mount forbids.
#[cfg(feature = "watch")]
pub(crate) fn allows_execution(folder: &Path) -> bool {
    let no_exec = rustix::fs::StatVfsMountFlags::NOEXEC;
    rustix::fs::statvfs(folder).is_ok_and(|file_system| !file_system.f_flag.contains(no_exec))
}

#[cfg(test)]
mod tests {
    use std::io::Write;
    use std::os::fd::OwnedFd;
    use std::time::{Duration, Instant};

    use super::*;

    #[test]
    fn a_pipe_is_readable_only_once_it_has_data() {
        let (reader, mut writer) = io::pipe().unwrap();
        let reader = File::from(OwnedFd::from(reader));
        let started_at = Instant::now();
        assert!(!is_readable_within(&reader, 20));
        assert!(started_at.elapsed() >= Duration::from_millis(20));
        writer.write_all(b"x").unwrap();
        assert!(is_readable_within(&reader, 0));
    }

    #[test]
    fn a_file_cannot_be_created_in_a_missing_folder_or_below_a_file() {
        let folder = tempfile::tempdir().unwrap();
        let error_at = |name| check_creatable(&folder.path().join(name)).err().map(|e| e.kind());
        std::fs::write(folder.path().join("file"), "").unwrap();
        assert_eq!(error_at("new"), None);
        assert_eq!(error_at("missing/new"), Some(io::ErrorKind::NotFound));
        assert_eq!(error_at("file/new"), Some(io::ErrorKind::NotADirectory));
    }
}

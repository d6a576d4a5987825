//! Reads the note that a watched thread leaves when it cannot create its ring.

use std::path::Path;

use super::ring::NO_RING_SUFFIX;

/// A thread's failure to create its ring.
pub(super) struct NoRing {
    pub(super) pid: u32,
    errno: i32,
}

impl NoRing {
    /// Parses a note's file name. Returns `None` for any other file.
    pub(super) fn at(path: &Path) -> Option<Self> {
        let name = path.file_name()?.to_str()?.strip_suffix(NO_RING_SUFFIX)?;
        let (pid, errno) = name.split_once('-')?;
        Some(Self { pid: pid.parse().ok()?, errno: errno.parse().ok()? })
    }

    /// Returns the warning for the user, with a remedy. `folder` is the folder of the rings.
    pub(super) fn warning(&self, folder: &Path) -> String {
        let remedy = match self.errno {
            libc::EFBIG => "raise `ulimit -f`".into(),
            libc::EMFILE => "raise `ulimit -n`".into(),
            libc::ENOMEM => "free some memory, or raise `ulimit -v`".into(),
            _ => format!(
                "make room in {:?} (in a container, raise --shm-size)",
                folder.parent().unwrap_or(folder)
            ),
        };
        format!(
            "some or all threads of process {} are not watched, as each needs a file of \
             just over 1 MB: {}; {remedy}",
            self.pid,
            std::io::Error::from_raw_os_error(self.errno)
        )
    }
}

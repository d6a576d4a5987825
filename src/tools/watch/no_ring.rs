//! The note that a thread leaves when it cannot make its ring.

use std::path::Path;

use super::ring::NO_RING_SUFFIX;

pub(super) struct NoRing {
    pub(super) process: u32,
    errno: i32,
}

impl NoRing {
    /// `None` for any other file.
    pub(super) fn at(path: &Path) -> Option<Self> {
        let name = path.file_name()?.to_str()?.strip_suffix(NO_RING_SUFFIX)?;
        let (process, errno) = name.split_once('-')?;
        Some(Self { process: process.parse().ok()?, errno: errno.parse().ok()? })
    }

    /// `folder` is that of the rings.
    pub(super) fn warning(&self, folder: &Path) -> String {
        let remedy = match self.errno {
            libc::EFBIG => "raise `ulimit -f`".into(),
            libc::EMFILE => "raise `ulimit -n`".into(),
            libc::ENOMEM => "free some memory, or raise `ulimit -v`".into(),
            _ => format!(
                "make room in {:?}, in a container with --shm-size",
                folder.parent().unwrap_or(folder)
            ),
        };
        format!(
            "some or all threads of process {} are not watched, as each needs a file of just over 1 MB: {}; {remedy}",
            self.process,
            std::io::Error::from_raw_os_error(self.errno)
        )
    }
}

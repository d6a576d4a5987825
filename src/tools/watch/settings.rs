//! The settings of a watch, and their checks.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use super::procfs;
use crate::base::error::{Error, ErrorKind, Result};
use crate::monitor::limits::check_times;
use crate::recording::Destination;

/// The environment variable that names a library for the CUDA driver to load.
pub(super) const CUDA_INJECTION_VARIABLE: &str = "CUDA_INJECTION64_PATH";

/// How the frames of the watched program are recognised.
#[derive(Clone, Debug)]
pub enum FrameMark {
    /// The name of a driver function or a kernel. A frame lasts from one such call's return to the
    /// next one's.
    Call(String),
    /// The name of an NVTX range. Each such range is a frame.
    Range(String),
}

/// What to watch, and how.
#[derive(Debug)]
pub struct Watch {
    /// The program and its arguments.
    pub command: Vec<OsString>,
    /// How frames are marked, and their deadline.
    pub frames: Option<(FrameMark, Duration)>,
    /// The names of the processes to watch. If it is empty, all are watched.
    pub only: Vec<String>,
    /// How long a call may take before it is reported as a hang.
    pub hang_limit: Duration,
    /// Whether to leave the kernels on the GPU untraced.
    pub calls_only: bool,
    /// The CUPTI library to use, in place of searching for one.
    pub cupti: Option<PathBuf>,
    /// The file or the folder for the recordings.
    pub record: Option<PathBuf>,
    /// The most bytes that a recording may take.
    pub record_limit: Option<u64>,
    /// Whether an existing recording may be replaced.
    pub overwrite: bool,
    /// The signals that the watcher inherited as ignored. The program inherits them in the same way.
    pub ignored: Vec<i32>,
}

impl Watch {
    pub(super) fn frame_mark(&self) -> Option<&FrameMark> {
        self.frames.as_ref().map(|(mark, _)| mark)
    }

    pub(super) fn deadline(&self) -> Option<Duration> {
        self.frames.as_ref().map(|&(_, deadline)| deadline)
    }

    pub(super) fn destination(&self) -> Destination {
        Destination {
            path: self.record.clone(),
            limit: self.record_limit,
            overwrite: self.overwrite,
            budget: None,
        }
    }

    /// Returns whether `only` selects this process.
    pub(super) fn selects(&self, pid: u32) -> bool {
        self.only.is_empty()
            || procfs::process_names(pid).iter().any(|name| self.only.contains(name))
    }

    pub(super) fn check(&self) -> Result<()> {
        check_times(&[self.deadline()], self.hang_limit)?;
        if let Some(path) = &self.cupti
            && !path.is_file()
        {
            return Err(Error::settings(format!(
                "--cupti needs the path of libcupti.so, but {path:?} is not a file"
            )));
        }
        if std::env::var_os(CUDA_INJECTION_VARIABLE).is_some_and(|path| !path.is_empty()) {
            return Err(Error::settings(
                "another tool has set CUDA_INJECTION64_PATH, and CUDA loads only one such library: \
                 run without that tool",
            ));
        }
        let destination = self.destination();
        destination.check(1)?;
        destination.check_path(ErrorKind::Settings)
    }
}

//! The records that `steadyframe watch` keeps of another program: its calls, and how it ended.

use serde::{Deserialize, Serialize};

use super::{Distribution, Interval};
use crate::base::printable::printable;
use crate::base::time::Nanos;

/// A driver call of a watched program, or the time between two of its calls.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct CallInfo {
    /// The name in the report, such as `cuLaunchKernel(blur)` or `before cuMemcpyHtoD`.
    pub(crate) span: String,
    pub(crate) thread_id: u32,
    pub(crate) thread: String,
    pub(crate) kernel: Option<String>,
    pub(crate) bytes: Option<u64>,
    /// For a copy, the kind of host memory that it reads or writes.
    pub(crate) memory: Option<String>,
    /// The file's path, if that memory is a mapped file.
    pub(crate) memory_path: Option<String>,
    /// The file name of the library or program that made the call.
    pub(crate) library: Option<String>,
    pub(crate) start: Nanos,
    pub(crate) took: Nanos,
    pub(crate) has_returned: bool,
    /// The `CUresult`, if the call has returned.
    pub(crate) result: u32,
}

impl CallInfo {
    /// The value of `memory` for a mapped file.
    pub(crate) const MAPPED_FILE: &str = "mapped_file";

    pub(crate) fn interval(&self) -> Interval {
        Interval { start: self.start, end: self.start + self.took }
    }
}

/// What is known of a watched process once it has ended, or once the watch has.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct ProcessEnd {
    /// How the process ended, in words.
    pub(crate) how: String,
    pub(crate) exit_status: Option<i32>,
    pub(crate) signal: Option<i32>,
    pub(crate) first_error: Option<CallInfo>,
    /// The last few calls of each thread, the oldest first.
    pub(crate) last_calls: Vec<CallInfo>,
    /// How many records were overwritten in the threads' rings before they were read.
    pub(crate) records_lost: u64,
    /// The name of each driver function, and the times of its calls.
    pub(crate) calls: Vec<(String, Distribution)>,
}

impl ProcessEnd {
    /// The value of `how` for a process that called `exit` and is not known to have failed.
    pub(crate) const CLEAN: &str = "it exited";
}

impl std::fmt::Display for CallInfo {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.span)?;
        if let Some(bytes) = self.bytes {
            write!(f, " of {bytes} bytes")?;
        }
        if let Some(kind) = &self.memory {
            let kind = kind.replace('_', " ");
            match &self.memory_path {
                Some(path) => write!(f, " ({kind} {})", printable(path))?,
                None => write!(f, " ({kind})")?,
            }
        }
        write!(f, " on thread {} ({})", self.thread_id, printable(&self.thread))?;
        if let Some(library) = &self.library {
            write!(f, ", from {}", printable(library))?;
        }
        Ok(())
    }
}

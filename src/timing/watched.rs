//! What is known of another program's process.

use serde::{Deserialize, Serialize};

use super::Distribution;
use crate::base::printable::printable;
use crate::base::time::Nanos;

/// A driver call, or the gap before one.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct CallInfo {
    /// As in `cuLaunchKernel(blur)`, or `before cuMemcpyHtoD`.
    pub(crate) span: String,
    pub(crate) thread_id: u32,
    pub(crate) thread: String,
    pub(crate) kernel: Option<String>,
    pub(crate) bytes: Option<u64>,
    /// The kind of a copy's end on the host.
    pub(crate) memory: Option<String>,
    /// Of a mapped file.
    pub(crate) memory_path: Option<String>,
    pub(crate) library: Option<String>,
    pub(crate) start: Nanos,
    pub(crate) took: Nanos,
    pub(crate) has_returned: bool,
    pub(crate) result: u32,
}

impl CallInfo {
    pub(crate) const MAPPED_FILE: &str = "mapped_file";
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct ProcessEnd {
    pub(crate) how: String,
    pub(crate) exit_status: Option<i32>,
    pub(crate) signal: Option<i32>,
    pub(crate) first_error: Option<CallInfo>,
    /// Of each thread, the oldest first.
    pub(crate) last_calls: Vec<CallInfo>,
    /// Records that were written over before they were read.
    pub(crate) records_lost: u64,
    pub(crate) calls: Vec<(String, Distribution)>,
}

impl ProcessEnd {
    pub(crate) const CLEAN: &str = "it exited";
}

impl std::fmt::Display for CallInfo {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.span)?;
        self.bytes.iter().try_for_each(|bytes| write!(f, " of {bytes} bytes"))?;
        if let Some(kind) = &self.memory {
            let path = self.memory_path.as_ref().map(|path| format!(" {}", printable(path)));
            write!(f, " ({}{})", kind.replace('_', " "), path.unwrap_or_default())?;
        }
        write!(f, " on thread {} ({})", self.thread_id, printable(&self.thread))?;
        self.library.iter().try_for_each(|library| write!(f, ", from {}", printable(library)))
    }
}

//! What a report says about the recording itself.

use std::path::Path;

use serde::Serialize;

use crate::base::time::micros;
use crate::recording::{CrashRecord, End};
use crate::timing::RunInfo;

#[derive(Clone, Debug, Serialize)]
pub(crate) struct RecordingSummary {
    pub(crate) path: String,
    pub(crate) ended_cleanly: bool,
    /// Whether a run was still writing to the file when it was read.
    pub(crate) being_written: bool,
    /// How many files of the run came before this one.
    pub(crate) part: u64,
    /// Whether the run goes on in another file.
    pub(crate) continued: bool,
    pub(crate) signal: Option<i32>,
    pub(crate) frame_in_progress: Option<u64>,
    pub(crate) call_in_progress: Option<String>,
    pub(crate) in_progress_for_us: Option<f64>,
    pub(super) records_unwritten: u64,
    /// `None` in the report of the live run.
    pub(super) records_read: Option<u64>,
    pub(crate) damaged_blocks: u64,
}

impl RecordingSummary {
    /// Returns the summary of a recording that ended cleanly.
    pub(crate) fn new(path: &Path, end: &End) -> Self {
        Self {
            path: path.display().to_string(),
            ended_cleanly: true,
            being_written: false,
            part: 0,
            continued: false,
            signal: None,
            frame_in_progress: None,
            call_in_progress: None,
            in_progress_for_us: None,
            records_unwritten: end.records_unwritten,
            records_read: None,
            damaged_blocks: 0,
        }
    }

    /// Adds where the run was when it crashed or was killed.
    pub(super) fn add_crash(&mut self, info: &RunInfo, crash: CrashRecord) {
        self.signal = crash.signal;
        self.frame_in_progress = crash.frame;
        if let Some(call) = crash.call {
            self.call_in_progress = Some(info.span_name(call.key));
            self.in_progress_for_us = Some(micros(call.took));
        }
    }
}

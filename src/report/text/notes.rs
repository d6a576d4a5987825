//! The notes, warnings and errors that qualify a report's figures.

use super::layout::format_time;
use crate::base::plural::count_of;
use crate::report::model::{RecordingSummary, Summary};

const ONLY_COUNTED: &str = "The counts and maxima include such frames, but the percentiles do not";

#[derive(PartialEq)]
pub(crate) struct Note {
    /// One of `too slow`, `note`, `warning` and `failed`.
    pub(crate) label: &'static str,
    pub(crate) text: String,
}

impl Note {
    fn new(label: &'static str, text: impl Into<String>) -> Self {
        Self { label, text: text.into() }
    }
}

/// Returns everything that qualifies the figures, in the order in which it is shown.
pub(crate) fn notes(summary: &Summary) -> Vec<Note> {
    let mut notes = Vec::new();
    if let Some(reason) = &summary.verdict.steadily_late {
        notes.push(Note::new("too slow", reason));
    }
    for note in &summary.notes {
        notes.push(Note::new("note", note));
    }
    if summary.records_dropped > 0 {
        notes.push(Note::new("note", describe_dropped_records(summary)));
    }
    for warning in &summary.warnings {
        notes.push(Note::new("warning", warning));
    }
    if let Some(recording) = &summary.recording {
        notes.extend(recording_notes(summary, recording));
    }
    if let Some(error) = &summary.error {
        notes.push(Note::new("failed", error));
    }
    notes
}

fn describe_dropped_records(summary: &Summary) -> String {
    let dropped = summary.records_dropped;
    if summary.process.is_some() {
        format!("{dropped} records came too fast to read, so stalls and frames may be missing")
    } else {
        format!("{} came too fast to diagnose. {ONLY_COUNTED}", count_of(dropped, "frame"))
    }
}

fn recording_notes(summary: &Summary, recording: &RecordingSummary) -> Vec<Note> {
    let mut notes = Vec::new();
    let damaged = recording.damaged_blocks;
    if damaged > 0 {
        let text = format!("the file is damaged, and blocks were skipped: {damaged}");
        notes.push(Note::new("warning", text));
    }
    let accounted_for = summary.times.latency_us.count.saturating_add(summary.records_dropped);
    let absent = summary.frames.processed().saturating_sub(accounted_for);
    if absent > 0 {
        let text =
            format!("the file has no record of {}. {ONLY_COUNTED}", count_of(absent, "frame"));
        notes.push(Note::new("note", text));
    }
    if recording.part > 0 || recording.continued {
        let text = format!(
            "this file is part {} of a longer run: name its folder for all of it",
            recording.part + 1
        );
        notes.push(Note::new("note", text));
    }
    if recording.being_written {
        notes.extend(describe_call(recording).map(|call| Note::new("warning", call)));
    } else if !recording.ended_cleanly {
        notes.push(Note::new("failed", describe_unclean_end(recording)));
    }
    notes
}

fn describe_unclean_end(recording: &RecordingSummary) -> String {
    let how = match recording.signal {
        Some(signal) => format!("it crashed with signal {signal}"),
        None => "it was killed, or is still running, or the file is cut off".into(),
    };
    let call = describe_call(recording).unwrap_or_else(|| {
        format!("No call is known to have been in progress{}", describe_frame(recording))
    });
    format!("the run did not end cleanly: {how}. {call}")
}

fn describe_call(recording: &RecordingSummary) -> Option<String> {
    let call = recording.call_in_progress.as_ref()?;
    let time = format_time(recording.in_progress_for_us);
    Some(format!("{call} had been in progress for {time}{}", describe_frame(recording)))
}

fn describe_frame(recording: &RecordingSummary) -> String {
    recording.frame_in_progress.map_or(String::new(), |frame| format!(" in frame {frame}"))
}

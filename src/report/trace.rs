//! The trace event format, which Perfetto opens: a track for the frame thread, one for each stage,
//! and one for whole frames.

use std::io::{self, BufWriter, Write};
use std::ops::Range;

use serde_json::{Value, json};

use super::summary::{Blamed, Summary};
use super::{Recording, csv};
use crate::ledger::Interval;
use crate::span::Activity;
use crate::time::{Nanos, micros};

/// A longer trace is too large for a browser.
const WHOLE_UP_TO: u64 = 20_000;
const INCIDENTS_SHOWN: usize = 200;
const FRAMES_AROUND: u64 = 30;
/// The stages' tracks follow it.
const FRAME_THREAD: usize = 1;

pub(super) fn write(recording: &Recording, out: impl Write) -> io::Result<()> {
    let (summary, mut out) = (&recording.report().0, BufWriter::new(out));
    let info = &summary.info;
    let name = |kind, track, name| json!({ "ph": "M", "name": kind, "pid": 1, "tid": track, "args": { "name": name } });
    write!(
        out,
        "{{\"displayTimeUnit\":\"ns\",\"traceEvents\":[\n{}",
        name("process_name", 0, info.source.name.clone())
    )?;
    let mut emit = |event: Value| write!(out, ",\n{event}");
    let tracks = ["frame thread".into()]
        .into_iter()
        .chain(info.stages.iter().map(|stage| format!("{} {stage}", info.backend)));
    (FRAME_THREAD..)
        .zip(tracks)
        .try_for_each(|(track, title)| emit(name("thread_name", track, title)))?;

    let shown = recording.frames.is_none().then(|| worth_showing(summary)).flatten();
    let since_start = |moment: Nanos| micros(moment.saturating_sub(summary.started_at));
    recording.for_each(|record, finding| {
        if shown.as_ref().is_some_and(|ranges| !ranges.iter().any(|range| range.contains(&record.number))) {
            return Ok(());
        }
        let (frame, fate) = (record.number, csv::fate(record));
        let slice = |track, name: &str, time: Interval| {
            json!({ "ph": "X", "pid": 1, "tid": track, "name": name, "ts": since_start(time.start), "dur": micros(time.length()), "args": { "frame": frame } })
        };
        // Frames overlap when one is late, which only events of this kind may.
        let edge = |phase, at, args| json!({ "ph": phase, "pid": 1, "cat": "frame", "id": frame, "name": "frame", "ts": since_start(at), "args": args });
        emit(edge("b", record.complete_at, json!({ "frame": frame, "fate": fate })))?;
        emit(edge("e", record.done_at, json!({})))?;
        // The first is many pieces, and the second is an earlier frame's spans.
        let is_drawn = |activity| ![Activity::OWN_CODE, Activity::PREVIOUS_FRAME].contains(&activity);
        for span in record.spans.as_slice().iter().filter(|span| span.took > 0 && is_drawn(span.key.activity)) {
            emit(slice(FRAME_THREAD, &info.span_name(span.key), Interval::of(span)))?;
        }
        for (track, (kernel, stage)) in (FRAME_THREAD + 1..).zip(record.kernels().iter().zip(&info.stages)) {
            emit(slice(track, stage, kernel.interval()))?;
        }
        finding.map_or(Ok(()), |finding| {
            let (name, at) = (format!("frame {frame}: {}", finding.blame.cause()), since_start(finding.blame.span.start));
            emit(json!({ "ph": "i", "s": "p", "pid": 1, "name": name, "ts": at, "args": Blamed::new(info, finding) }))
        })
    })?;
    writeln!(out, "\n]}}")?;
    out.flush()
}

/// `None` for all frames.
fn worth_showing(summary: &Summary) -> Option<Vec<Range<u64>>> {
    let (digest, total) = (&summary.digest, summary.frames.total);
    let incidents = digest
        .incidents
        .worst_first()
        .iter()
        .take(INCIDENTS_SHOWN)
        .map(|incident| incident.culprit.frame);
    let frames =
        incidents.chain(digest.worst_frames.iter().map(|(worst, _)| worst.frame)).chain([0, total]);
    (total > WHOLE_UP_TO).then(|| {
        frames.map(|frame| frame.saturating_sub(FRAMES_AROUND)..frame + FRAMES_AROUND).collect()
    })
}

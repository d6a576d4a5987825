//! The trace event format, which Perfetto opens: for each source a track for the frame thread, one
//! for each stage, one for whole frames, and one for loans.

use std::io::{self, BufWriter, Write};
use std::ops::Range;

use serde_json::{Map, Value, json};

use super::summary::{Blamed, Summary};
use super::{Recording, csv};
use crate::base::span::Activity;
use crate::base::time::{Nanos, micros};
use crate::timing::Interval;

/// A longer trace is too large for a browser.
const WHOLE_UP_TO: u64 = 20_000;
const INCIDENTS_SHOWN: usize = 200;
const FRAMES_AROUND: u64 = 30;

pub(super) fn write(recording: &Recording, out: impl Write) -> io::Result<()> {
    let parts = recording.report().parts();
    let mut out = BufWriter::new(out);
    let mut separator = "";
    write!(out, "{{\"displayTimeUnit\":\"ns\",\"traceEvents\":[")?;
    let mut emit =
        |event: Value| write!(out, "{}\n{event}", std::mem::replace(&mut separator, ","));
    for (pid, Summary { info, .. }) in (1..).zip(parts) {
        let name = |kind, track, name| json!({ "ph": "M", "name": kind, "pid": pid, "tid": track, "args": { "name": name } });
        emit(name("process_name", 0, info.source.name.clone()))?;
        let stages = info.stages.iter().map(|stage| format!("{} {stage}", info.backend));
        let mut tracks =
            (first_track(pid)..).zip(["frame thread".into()].into_iter().chain(stages));
        tracks.try_for_each(|(track, title)| emit(name("thread_name", track, title)))?;
    }

    let shown: Vec<_> = parts
        .iter()
        .map(|part| worth_showing(part).filter(|_| recording.frames.is_none()))
        .collect();
    let part_showing = |source: usize, frame: u64| {
        let has_it = |ranges: &Vec<Range<u64>>| ranges.iter().any(|range| range.contains(&frame));
        parts.get(source).filter(|_| shown[source].as_ref().is_none_or(has_it))
    };
    let since_start = |moment: Nanos| micros(moment.saturating_sub(parts[0].started_at));
    recording.for_each(|source, record, finding| {
        let Some(Summary { info, .. }) = part_showing(source, record.number) else { return Ok(()) };
        let pid = source + 1;
        let thread = first_track(source + 1);
        let frame = record.number;
        let fate = csv::fate(record);
        let slice = |track, name: &str, time: Interval| {
            json!({ "ph": "X", "pid": pid, "tid": track, "name": name, "ts": since_start(time.start), "dur": micros(time.length()), "args": { "frame": frame } })
        };
        // Frames overlap when one is late, which only events of this kind may.
        let edge = |phase, at, args| json!({ "ph": phase, "pid": pid, "cat": "frame", "id2": { "local": frame }, "name": "frame", "ts": since_start(at), "args": args });
        emit(edge("b", record.complete_at, json!({ "frame": frame, "fate": fate })))?;
        emit(edge("e", record.done_at, json!({})))?;
        // The first is many pieces, and the second is an earlier frame's spans.
        let is_drawn = |activity| ![Activity::OWN_CODE, Activity::PREVIOUS_FRAME].contains(&activity);
        for span in record.spans.as_slice().iter().filter(|span| span.took > 0 && is_drawn(span.key.activity)) {
            emit(slice(thread, &info.span_name(span.key), Interval::of(span)))?;
        }
        for (track, (kernel, stage)) in (thread + 1..).zip(record.kernels().iter().zip(&info.stages)) {
            emit(slice(track, stage, kernel.interval()))?;
        }
        finding.map_or(Ok(()), |finding| {
            let name = format!("frame {frame}: {}", finding.blame.cause());
            let at = since_start(finding.blame.span.start);
            emit(json!({ "ph": "i", "s": "p", "pid": pid, "name": name, "ts": at, "args": Blamed::new(info, finding) }))
        })
    })?;
    for loan in recording.loans()? {
        let (source, loan) = loan?;
        if part_showing(source, loan.number).is_some() {
            // A span that came more than once has only its sum, so they are not drawn.
            let spans: Map<_, _> = loan
                .spans
                .iter()
                .map(|span| (span.name.clone(), micros(span.took).into()))
                .collect();
            let edge = |phase, at, args| json!({ "ph": phase, "pid": source + 1, "cat": "loan", "id2": { "local": loan.number }, "name": "end to end", "ts": since_start(at), "args": args });
            emit(edge("b", loan.complete_at, json!({ "frame": loan.number, "spans_us": spans })))?;
            emit(edge("e", loan.complete_at + loan.end_to_end(), json!({})))?;
        }
    }
    writeln!(out, "\n]}}")?;
    out.flush()
}

/// That of a source's frame thread. Its stages' tracks follow it.
fn first_track(pid: usize) -> usize {
    1 + 100 * (pid - 1)
}

/// `None` for all frames.
fn worth_showing(summary: &Summary) -> Option<Vec<Range<u64>>> {
    let aggregates = &summary.aggregates;
    let total = summary.frames.total;
    let incidents = aggregates
        .incidents
        .worst_first()
        .iter()
        .take(INCIDENTS_SHOWN)
        .map(|incident| incident.culprit.frame);
    let frames =
        incidents.chain(summary.worst_frames.iter().map(|worst| worst.frame)).chain([0, total]);
    (total > WHOLE_UP_TO).then(|| {
        frames.map(|frame| frame.saturating_sub(FRAMES_AROUND)..frame + FRAMES_AROUND).collect()
    })
}

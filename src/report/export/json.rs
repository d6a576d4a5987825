//! The report as JSON.

use serde_json::{Map, Value};

use crate::base::time::micros;
use crate::report::model::Summary;

/// The fields of a summary that apply to a watched program.
const WATCHED_FIELDS: [&str; 17] = [
    "schema",
    "version",
    "verdict",
    "causes",
    "culprits",
    "warnings",
    "machine",
    "board",
    "started_unix_ms",
    "clock_step_ms",
    "duration_us",
    "spans",
    "incidents",
    "incidents_omitted",
    "records_dropped",
    "recording",
    "process",
];
/// The fields that are `null` for a watched program, unless its frames were marked.
const WATCHED_FRAME_FIELDS: [&str; 4] = ["frames", "longest_miss_run", "latency_us", "jitter_us"];

pub(crate) fn to_string(summary: &Summary) -> String {
    let json = match summary.process {
        None => serde_json::to_string_pretty(summary),
        Some(_) => watched_fields(summary).and_then(|fields| serde_json::to_string_pretty(&fields)),
    };
    json.expect("every key in a summary is a string")
}

fn watched_fields(summary: &Summary) -> serde_json::Result<Map<String, Value>> {
    let mut all = serde_json::to_value(summary)?;
    let mut fields = Map::new();
    for name in WATCHED_FIELDS {
        fields.insert(name.into(), all[name].take());
    }
    // A watched program has a deadline only if its frames are marked.
    let has_frames = summary.info.deadline > 0;
    for name in WATCHED_FRAME_FIELDS {
        fields.insert(name.into(), if has_frames { all[name].take() } else { Value::Null });
    }
    let deadline_us = has_frames.then_some(micros(summary.info.deadline));
    fields.insert("deadline_us".into(), deadline_us.into());
    Ok(fields)
}

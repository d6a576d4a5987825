//! Reading and checking a run's report.

use serde_json::Value;

use crate::{Fates, Report};

pub(crate) fn json(report: &Report) -> Value {
    serde_json::from_str(&report.to_json()).unwrap()
}

/// Returns the items of a JSON array.
#[track_caller]
pub(crate) fn items(array: &Value) -> std::slice::Iter<'_, Value> {
    array.as_array().unwrap().iter()
}

/// Returns the one incident that cost frames. Spikes are ignored, as a busy machine may add some.
#[track_caller]
pub(crate) fn only_miss(report: &Report) -> Value {
    let report = json(report);
    let misses: Vec<_> =
        items(&report["incidents"]).filter(|incident| incident["frames_missed"] != 0).collect();
    assert_eq!(misses.len(), 1, "{misses:?}");
    misses[0].clone()
}

/// Checks that each of the source's frames has exactly one fate.
///
/// `source_frames` must be known without the report: the number of frames that the source was told
/// to send, for example. The report's own total rises in step with the fates, and so proves nothing.
#[track_caller]
pub(crate) fn assert_adds_up(fates: Fates, source_frames: u64) {
    let Fates { total, on_time, late, skipped, lost, corrupt, failed } = fates;
    // The sum is wider than a count, so that a count that has wrapped around cannot cancel out.
    let sum: u128 = [on_time, late, skipped, lost, corrupt, failed].map(u128::from).iter().sum();
    assert_eq!(sum, u128::from(source_frames), "{fates:?}");
    assert_eq!(total, source_frames, "{fates:?}");
}

/// Checks that every miss has a cause, and an incident too unless records were dropped.
#[track_caller]
pub(crate) fn assert_causes_add_up(report: &Report) {
    let json = json(report);
    let frames_missed_in = |list: &str| -> u64 {
        items(&json[list])
            .filter(|entry| entry["against"] == "latency")
            .map(|entry| entry["frames_missed"].as_u64().unwrap())
            .sum()
    };
    assert_eq!(frames_missed_in("causes"), report.frames().missed(), "{report}");
    if json["records_dropped"] == 0 && json["incidents_omitted"] == 0 {
        assert_eq!(frames_missed_in("incidents"), report.frames().missed(), "{report}");
    }
}

/// Checks that the text contains every one of `parts`.
#[track_caller]
pub(crate) fn assert_says(text: impl ToString, parts: &[&str]) {
    let text = text.to_string();
    for part in parts {
        assert!(text.contains(part), "{text:?} lacks {part:?}");
    }
}

/// Checks that the recording at `path` gives the same `fields` as the live report.
#[track_caller]
pub(crate) fn assert_recording_agrees(path: &std::path::Path, live: &Report, fields: &[&str]) {
    let live = json(live);
    let replayed = json(crate::Recording::open(path).unwrap().report());
    for &field in fields {
        assert_eq!(live[field], replayed[field], "{field}");
    }
}

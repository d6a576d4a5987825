//! Notes on what a report's figures leave out.

use crate::base::time::{Micros, Nanos};
use crate::timing::{Assumption, RunInfo, SourceKind, Timestamp};

pub(super) fn unmeasured(info: &RunInfo, start_up_pause: Option<Nanos>) -> Vec<String> {
    let source = &info.source;
    let mut notes = Vec::new();
    if info.is_own_loop() && info.period().is_none() {
        notes.push("no rate was stated, so the time between frames is not measured".into());
    }
    if source.kind() == SourceKind::Pipe {
        notes.push(
            "a frame is timed from when it was read: any time that it spent queued in the pipe, or \
             before it, is not measured"
                .into(),
        );
    }
    if let Some(stamp) = source.gstreamer.as_ref().and_then(|gstreamer| gstreamer.stamp.as_ref()) {
        notes.push(format!("a frame is timed from its stamp, which is {stamp}"));
    }
    // A triggered source may pause at any time, so the notes on gaps do not apply to it.
    if source.triggered {
        return notes;
    }
    let sets_own_pace = info.period().is_some() && source.timestamp.point != Timestamp::SCHEDULE;
    if sets_own_pace && source.is_assumed(Assumption::Fps) == Some(true) {
        notes.push(
            "no rate was stated, so a gap is found only after half a second of even frames: give \
             --fps, or --triggered if there is none"
                .into(),
        );
    }
    if let Some(pause) = start_up_pause {
        notes.push(format!(
            "a pause of {} after the first frame was taken for a start-up, and is no gap",
            Micros::of(pause)
        ));
    }
    notes
}

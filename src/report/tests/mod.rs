//! Tests of the reports on invented runs.

mod comparison;
mod culprits;
mod history;
mod outputs;
mod verdict;

use serde_json::Value;

use super::Report;
use crate::base::time::MILLISECOND;
use crate::testing::invented::{self, Frame, Run};

/// Returns the report on a run in which `change` may alter each frame, given its number.
fn report_of(frames: u64, change: impl Fn(u64, &mut Frame)) -> Report {
    let mut run = Run::new(invented::info(), None);
    for number in 0..frames {
        run.frame(|frame| change(number, frame));
    }
    run.close()
}

/// Returns the report on a run in which frame 20 is late, and the 200 frames after it have loans
/// with these spans, in microseconds.
fn report_of_loans(deadline_ms: u64, spans: &[(&str, u64)]) -> Report {
    let mut info = invented::info();
    info.end_to_end_deadline = Some(deadline_ms * MILLISECOND);
    let mut run = Run::new(info, None);
    run.usual_frames(20);
    run.frame(|frame| frame.ran[2] = 9000);
    for _ in 0..200 {
        run.loan(spans);
    }
    run.close()
}

fn json(report: &Report) -> Value {
    serde_json::from_str(&report.to_json()).unwrap()
}

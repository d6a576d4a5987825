//! Tests of the text, the HTML page, the CSV and the trace.

use std::path::Path;

use serde_json::Value;

use super::report_of;
use crate::Recording;
use crate::testing::invented::{self, Run};

const SCRIPT: &str = "<script>alert('\"')</script>";
const FORMULA: &str = "=1+1";

/// Records 21 frames, of which the last is late in stage 2. That stage, the source and everything
/// else that can have a name is called `name`.
fn recording_with_name(name: &str, path: &Path) -> Recording {
    let mut info = invented::info();
    info.source.name = name.into();
    info.stages[2] = name.into();
    info.device = name.into();
    info.activities[3] = name.into();
    info.warnings.push(name.into());
    let mut run = Run::new(info, invented::writer(path, None));
    run.usual_frames(20);
    run.frame(|frame| frame.ran[2] = 9000);
    run.close();
    Recording::open(path).unwrap()
}

#[test]
fn names_are_escaped_in_the_page() {
    for (name, escaped) in [(SCRIPT, "&#60;script&#62;"), (FORMULA, FORMULA)] {
        let file = tempfile::NamedTempFile::new().unwrap();
        let page = recording_with_name(name, file.path()).report().to_html();
        assert!(!page.contains("<script"));
        assert!(page.matches(escaped).count() > 10);
    }
}

#[test]
fn names_are_never_formulas_in_the_csv() {
    for name in [SCRIPT, FORMULA] {
        let file = tempfile::NamedTempFile::new().unwrap();
        let mut bytes = Vec::new();
        recording_with_name(name, file.path()).write_csv(&mut bytes).unwrap();
        let reader = csv::ReaderBuilder::new().has_headers(false).from_reader(&bytes[..]);
        let rows: Vec<_> = reader.into_records().map(Result::unwrap).collect();
        assert!(rows.iter().flatten().all(|cell| !cell.starts_with('=')));
        for heading in ["source", "stage"] {
            let column = rows[0].iter().position(|cell| cell == heading).unwrap();
            assert_eq!(rows[21][column].trim_start_matches('\''), name);
        }
    }
}

#[test]
fn names_are_unchanged_in_the_trace() {
    for name in [SCRIPT, FORMULA] {
        let file = tempfile::NamedTempFile::new().unwrap();
        let mut bytes = Vec::new();
        recording_with_name(name, file.path()).write_trace(&mut bytes).unwrap();
        let trace: Value = serde_json::from_slice(&bytes).unwrap();
        let events = trace["traceEvents"].as_array().unwrap();
        let of_stage = events.iter().filter(|event| event["name"] == name && event["tid"] == 4);
        assert_eq!(of_stage.count(), 21);
    }
}

#[test]
fn the_page_stays_small_however_long_and_bad_the_run() {
    let report = report_of(200_000, |number, frame| {
        if number % 3 == 2 {
            frame.launch += 8000 + number % 5000;
        }
    });
    let page = report.to_html();
    assert!(page.len() < 400_000, "{} bytes", page.len());
    assert!(page.matches("<circle").count() > 500);
}

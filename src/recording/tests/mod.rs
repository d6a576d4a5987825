//! Tests that a recording gives its run's report, whatever has happened to the file.

mod compatibility;
mod damage;
mod retention;
mod writing;

use std::ops::Range;
use std::path::{Path, PathBuf};

use serde_json::Value;

use super::Reader;
use super::framing::{self, Deframer, MARKER, PREAMBLE_LENGTH, Piece};
use crate::report::replay;
use crate::testing::invented::{self, Run};
use crate::{Error, Report};

/// Adds frames of varying latency, of which one in `late_every` is late.
fn add_frames(run: &mut Run, numbers: Range<u64>, late_every: u64) {
    for number in numbers {
        run.frame(|frame| {
            frame.waking += number * 7 % 40;
            if number % late_every == late_every - 1 {
                frame.ran[1] += 8000 + number % 999;
            }
        });
        // Wait for the disk now and then, so that no block is dropped.
        if number % 2000 == 1999 {
            drain(run);
        }
    }
}

/// Closes the open block, and waits for the disk to write it.
fn drain(run: &mut Run) {
    run.analyzer.writer.as_mut().unwrap().drain(&run.analyzer.analyses);
}

/// Returns a recording with ten frames in each block.
fn small_recording(blocks: u64) -> Vec<u8> {
    let file = tempfile::NamedTempFile::new().unwrap();
    let mut run = Run::new(invented::info(), invented::writer(file.path(), None));
    for block in 0..blocks {
        add_frames(&mut run, 10 * block..10 * block + 10, 13);
        drain(&mut run);
    }
    run.close();
    std::fs::read(file.path()).unwrap()
}

fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/recordings/version-1").join(name)
}

/// Returns a recording's report, and the numbers of the frames that have records.
fn read(bytes: &[u8]) -> Result<(Report, Vec<u64>), Error> {
    let mut numbers = Vec::new();
    let reader = Reader::new(bytes, "test.sfr".into())?;
    let report = replay(reader, Path::new("test.sfr"), |record| numbers.push(record.number))?;
    Ok((report, numbers))
}

fn report_of(bytes: &[u8]) -> Report {
    let (report, _) = read(bytes).unwrap();
    report
}

fn json(report: &Report) -> Value {
    serde_json::from_str(&report.to_json()).unwrap()
}

/// Returns the report without the part on the recording, which differs between run and replay.
fn json_of_run(report: &Report) -> Value {
    let mut json = json(report);
    json["recording"] = Value::Null;
    json
}

struct RawEntry {
    kind: u8,
    payload: Vec<u8>,
    /// The offset in the file just after the entry.
    end: usize,
}

/// Splits an undamaged recording into its entries.
fn raw_entries(bytes: &[u8]) -> Vec<RawEntry> {
    let mut entries = Vec::new();
    let mut offset = PREAMBLE_LENGTH;
    let mut deframer = Deframer::new(&bytes[offset..]);
    while let Piece::Entry { kind, payload } = deframer.next().unwrap() {
        if bytes[offset..].starts_with(MARKER) {
            offset += MARKER.len();
        }
        let mut framed = Vec::new();
        framing::append_entry(&mut framed, kind, payload);
        offset += framed.len();
        entries.push(RawEntry { kind, payload: payload.to_vec(), end: offset });
    }
    entries
}

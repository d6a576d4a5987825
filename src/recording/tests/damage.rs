//! Tests of the reader on files that are cut off, damaged or followed by other bytes.

use super::{RawEntry, fixture, json_of_run, raw_entries, read, report_of, small_recording};
use crate::recording::framing::{self, MARKER, PREAMBLE_LENGTH};
use crate::recording::kind;
use crate::{Comparison, Recording};

#[test]
fn a_recording_cut_at_any_byte_gives_every_whole_record_before_the_cut() {
    let bytes = small_recording(2);
    let entries = raw_entries(&bytes);
    for length in 0..bytes.len() {
        let Ok((report, numbers)) = read(&bytes[..length]) else {
            assert!(length < entries[0].end, "refused at {length}, with a whole header");
            continue;
        };
        let is_whole_record = |entry: &&RawEntry| entry.kind == kind::RECORD && entry.end <= length;
        let whole_records = entries.iter().filter(is_whole_record).count() as u64;
        assert_eq!(numbers, Vec::from_iter(0..whole_records), "at {length}");
        assert_eq!(report.frames().total, whole_records, "at {length}");
        let text = report.to_string();
        assert!(text.contains("did not end cleanly"), "at {length}: {text}");
        assert!(!text.contains("damaged"), "at {length}: {text}");
    }
}

#[test]
fn a_recording_that_ends_before_its_first_record_does_not_claim_that_no_frame_came() {
    let bytes = small_recording(1);
    let end_of_headers = raw_entries(&bytes)[1].end;
    let text = report_of(&bytes[..end_of_headers]).to_string();
    assert!(text.contains("it is not known whether any came"), "{text}");
    assert!(!text.contains("No frame came"), "{text}");
}

#[test]
fn damage_to_any_byte_costs_at_most_its_block_and_is_reported() {
    let mut bytes = small_recording(3);
    let last_block = bytes.windows(MARKER.len()).rposition(|window| window == MARKER).unwrap();
    for at in (PREAMBLE_LENGTH..last_block).step_by(3) {
        bytes[at] ^= 0x55;
        let (report, numbers) = read(&bytes).unwrap();
        bytes[at] ^= 0x55;
        assert!(numbers.len() >= 20 && numbers.is_sorted(), "at {at}: {numbers:?}");
        assert_eq!(report.frames().total, 30, "at {at}");
        assert_eq!(report.frames().late, 2, "at {at}");
        let text = report.to_string();
        assert!(text.contains("damaged, and blocks were skipped: 1"), "at {at}: {text}");
    }
}

#[test]
fn what_follows_the_end_changes_no_figure() {
    let first = small_recording(2);
    let padded = [&first[..], &[0; 999]].concat();
    assert_eq!(json_of_run(&report_of(&padded)), json_of_run(&report_of(&first)));

    let two_runs = [first, small_recording(3)].concat();
    let (report, numbers) = read(&two_runs).unwrap();
    assert_eq!(report.frames().total, 20);
    assert_eq!(numbers.len(), 20);
    assert!(report.warnings()[0].contains("another run"));
}

/// Set `STEADYFRAME_FUZZ_CASES` to run more cases.
#[test]
fn no_mutation_makes_the_reader_or_a_report_panic() {
    let mut seeds = vec![raw_entries(&small_recording(2))];
    for name in ["thinned.sfr", "sets.sfr", "monitored.sfr"] {
        seeds.push(raw_entries(&std::fs::read(fixture(name)).unwrap()));
    }
    let usual_cases = 300 * seeds.len() as u64;
    let cases =
        std::env::var("STEADYFRAME_FUZZ_CASES").map_or(usual_cases, |cases| cases.parse().unwrap());
    let file = tempfile::NamedTempFile::new().unwrap();
    let mut opened = 0;
    for case in 0..cases {
        let mut random = fastrand::Rng::with_seed(case);
        let seed = &seeds[case as usize % seeds.len()];
        std::fs::write(&file, mutated_recording(seed, &mut random)).unwrap();
        let Ok(recording) = Recording::open(&file) else { continue };
        opened += 1;

        recording.write_csv(std::io::sink()).unwrap();
        recording.write_trace(std::io::sink()).unwrap();
        let report = recording.report();
        let outputs = [
            report.to_string(),
            report.to_html(),
            report.to_json(),
            Comparison::new(report, report).allowing(0.1).to_string(),
        ];
        assert!(outputs.iter().all(|output| output.len() < 5 << 20), "case {case}");
    }
    assert!(opened > cases / 2);
}

/// Mutates some payloads. Their checksums stay valid, or few mutations would reach the decoder.
fn mutated_recording(entries: &[RawEntry], random: &mut fastrand::Rng) -> Vec<u8> {
    let mut bytes = framing::preamble();
    for entry in entries {
        let mut payload = entry.payload.clone();
        let chance_in_256 = if payload.len() > 400 { 128 } else { 30 };
        if random.u8(..) < chance_in_256 {
            for _ in 0..random.usize(1..6) {
                mutate(&mut payload, random);
            }
        }
        bytes.extend(MARKER);
        framing::append_entry(&mut bytes, entry.kind, &payload);
    }
    bytes
}

/// Replaces one number with an extreme one, or one byte of a binary payload with any other.
fn mutate(payload: &mut Vec<u8>, random: &mut fastrand::Rng) {
    let at = random.usize(..payload.len());
    let extremes = [0, 1, 255, 1 << 32, 1 << 58, u64::MAX, random.u64(..1 << 58)];
    let extreme = extremes[random.usize(..extremes.len())];
    let is_json = payload[0] == b'{';
    if is_json {
        let digits = payload[at..].iter().take_while(|byte| byte.is_ascii_digit()).count();
        if digits > 0 {
            payload.splice(at..at + digits, extreme.to_string().bytes());
        }
    } else if random.bool() {
        payload[at] = random.u8(..);
    } else {
        let varint_length = 1 + payload[at..].iter().take_while(|&&byte| byte >= 128).count();
        let end = payload.len().min(at + varint_length);
        payload.splice(at..end, postcard::to_allocvec(&extreme).unwrap());
    }
}

//! A recording gives its run's report, whatever has happened to the file.

use std::io::Read;
use std::os::fd::OwnedFd;
use std::path::Path;

use serde_json::Value;

use super::disk::Disk;
use super::framing::{self, Deframer, MARKER, Piece};
use super::*;
use crate::base::output_file::OutputFile;
use crate::report::replay;
use crate::testing::invented::{self, Run};
use crate::{Comparison, Error, Recording, Report};

/// Frames vary, and one in `every` is late.
fn frames(run: &mut Run, numbers: std::ops::Range<u64>, every: u64) {
    for number in numbers {
        run.frame(|frame| {
            frame.waking += number * 7 % 40;
            frame.ran[1] += if number % every == every - 1 { 8000 + number % 999 } else { 0 };
        });
        // As fast as the disk, so that nothing is dropped.
        if number % 2000 == 1999 {
            flush(run);
        }
    }
}

fn flush(run: &mut Run) {
    run.analyzer.writer.iter_mut().for_each(|writer| writer.drain(&run.analyzer.analyses));
}

/// Blocks of ten frames.
fn small_recording(blocks: u64) -> Vec<u8> {
    let file = tempfile::NamedTempFile::new().unwrap();
    let mut run = Run::new(invented::info(), invented::writer(file.path(), None));
    for block in 0..blocks {
        frames(&mut run, 10 * block..10 * block + 10, 13);
        flush(&mut run);
    }
    run.close();
    std::fs::read(file.path()).unwrap()
}

/// The report, and the numbers of the frames that have records.
fn read(bytes: &[u8]) -> Result<(Report, Vec<u64>), Error> {
    let mut numbers = Vec::new();
    let each = |_, record: &Record, _: Option<&_>| {
        numbers.push(record.number);
        Ok::<_, Error>(())
    };
    Ok((replay(Reader::new(bytes, "it".into())?, Path::new("it"), each)?, numbers))
}

/// The report, and apart from it what it says of the recording.
fn json(report: &Report) -> (Value, Value) {
    let mut json: Value = serde_json::from_str(&report.to_json()).unwrap();
    let recording = json["recording"].take();
    (json, recording)
}

/// Each with its kind, and where it ends.
fn entries(bytes: &[u8]) -> Vec<(u8, Vec<u8>, usize)> {
    let mut end = framing::preamble().len();
    let mut entries = Vec::new();
    let mut deframer = Deframer::new(&bytes[end..]);
    while let Piece::Entry { kind, payload } = deframer.next().unwrap() {
        let mut framed = Vec::new();
        framing::append_entry(&mut framed, kind, payload);
        end += framed.len() + if bytes[end..].starts_with(MARKER) { MARKER.len() } else { 0 };
        entries.push((kind, payload.to_vec(), end));
    }
    entries
}

fn is_record(kind: u8, payload: &[u8]) -> bool {
    matches!(wire::decode(kind, payload), Some((_, Entry::Record(_))))
}

#[test]
fn a_recording_gives_the_live_report_even_where_records_were_dropped() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let mut run = Run::new(invented::info(), invented::writer(file.path(), None));
    frames(&mut run, 0..3000, 97);
    (0..5).for_each(|_| _ = run.dropped_frame(|frame| frame.launch = 20_000));
    frames(&mut run, 0..100, 97);
    let live = run.close();
    let (replayed, recording) = json(Recording::open(file.path()).unwrap().report());
    assert_eq!(json(&live).0, replayed);
    assert_eq!(
        (&recording["ended_cleanly"], &recording["records_read"]),
        (&true.into(), &3100.into())
    );
}

#[test]
fn a_recording_cut_at_any_byte_gives_every_whole_record_before_the_cut() {
    let bytes = small_recording(2);
    let entries = entries(&bytes);
    for length in 0..bytes.len() {
        let Ok((report, numbers)) = read(&bytes[..length]) else {
            assert!(length < entries[0].2, "refused at {length}");
            continue;
        };
        let whole = entries
            .iter()
            .filter(|(kind, payload, end)| *end <= length && is_record(*kind, payload))
            .count() as u64;
        assert_eq!((numbers, report.frames().total), ((0..whole).collect(), whole), "at {length}");
        let text = report.to_string();
        assert!(
            text.contains("did not end cleanly") && !text.contains("damaged"),
            "at {length}: {text}"
        );
    }
}

#[test]
fn damage_to_any_byte_costs_at_most_its_block_and_is_reported() {
    let mut bytes = small_recording(3);
    let last_block = bytes.windows(MARKER.len()).rposition(|window| window == MARKER).unwrap();
    for at in (framing::preamble().len()..last_block).step_by(3) {
        bytes[at] ^= 0x55;
        let (report, numbers) = read(&bytes).unwrap();
        bytes[at] ^= 0x55;
        assert!(numbers.len() >= 20 && numbers.is_sorted(), "at {at}: {numbers:?}");
        assert_eq!((report.frames().total, report.frames().late), (30, 2), "at {at}");
        assert!(
            report.to_string().contains("damaged, and blocks were skipped: 1"),
            "at {at}: {report}"
        );
    }
}

#[test]
fn what_follows_the_end_changes_no_figure() {
    let first = small_recording(2);
    let second = small_recording(3);
    assert_eq!(
        json(&read(&[&first[..], &[0; 999]].concat()).unwrap().0),
        json(&read(&first).unwrap().0)
    );
    let (report, numbers) = read(&[first, second].concat()).unwrap();
    assert!(
        report.frames().total == 20
            && numbers.len() == 20
            && report.warnings()[0].contains("another run")
    );
}

#[test]
fn what_a_later_release_may_add_is_passed_over_and_a_later_version_is_named() {
    let bytes = small_recording(2);
    let mut later = framing::preamble();
    for (index, (kind, mut payload, _)) in entries(&bytes).into_iter().enumerate() {
        match payload.first() {
            Some(b'{') if !is_record(kind, &payload) && payload.ends_with(b"}") => {
                drop(payload.splice(1..1, *br#""new":1,"#))
            }
            _ => payload.extend([1, 2, 3]),
        }
        framing::append_entry(&mut later, kind, &payload);
        (index > 0).then(|| framing::append_entry(&mut later, 200, b"unknown"));
    }
    assert_eq!(json(&read(&later).unwrap().0), json(&read(&bytes).unwrap().0));
    later[12] = 2;
    assert!(read(&later).unwrap_err().to_string().contains("format version 2"));
}

/// `STEADYFRAME_FUZZ_CASES` makes it longer. The checksums are made right, or few cases would get
/// past them.
#[test]
fn no_mutation_makes_the_reader_or_a_report_panic() {
    let seeds = [small_recording(2), std::fs::read(fixture("thinned.sfr")).unwrap()]
        .map(|bytes| entries(&bytes));
    let cases = std::env::var("STEADYFRAME_FUZZ_CASES").map_or(600, |cases| cases.parse().unwrap());
    let file = tempfile::NamedTempFile::new().unwrap();
    let mut opened = 0;
    for case in 0..cases {
        let mut random = fastrand::Rng::with_seed(case);
        let mut bytes = framing::preamble();
        for (kind, payload, _) in &seeds[case as usize % 2] {
            let is_mutated = random.u8(..) < if payload.len() > 400 { 128 } else { 30 };
            bytes.extend(MARKER);
            framing::append_entry(
                &mut bytes,
                *kind,
                &if is_mutated { mutated(payload, &mut random) } else { payload.clone() },
            );
        }
        std::fs::write(&file, bytes).unwrap();
        let Ok(recording) = Recording::open(&file) else { continue };
        let report = recording.report();
        recording.write_csv(std::io::sink()).and(recording.write_trace(std::io::sink())).unwrap();
        let pages = [
            report.to_string(),
            report.to_html(),
            report.to_json(),
            Comparison::new(report, report).allowing(0.1).to_string(),
        ];
        assert!(pages.iter().all(|page| page.len() < 5 << 20), "case {case}");
        opened += 1;
    }
    assert!(opened > cases / 2);
}

fn mutated(payload: &[u8], random: &mut fastrand::Rng) -> Vec<u8> {
    let mut payload = payload.to_vec();
    for _ in 0..random.usize(1..6) {
        let at = random.usize(..payload.len());
        let extreme =
            [0, 1, 255, 1 << 32, 1 << 58, u64::MAX, random.u64(..1 << 58)][random.usize(..7)];
        let digits = at..at + payload[at..].iter().take_while(|byte| byte.is_ascii_digit()).count();
        match payload[0] {
            b'{' if !digits.is_empty() => drop(payload.splice(digits, extreme.to_string().bytes())),
            b'{' => {}
            _ if random.bool() => payload[at] = random.u8(..),
            _ => {
                let number = at..payload
                    .len()
                    .min(at + 1 + payload[at..].iter().take_while(|&&byte| byte >= 128).count());
                drop(payload.splice(number, postcard::to_allocvec(&extreme).unwrap()));
            }
        }
    }
    payload
}

#[test]
fn a_limit_holds_and_keeps_the_totals_and_the_frames_around_incidents() {
    const LIMIT: u64 = 3_000_000;
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("run.sfr");
    let mut run = Run::new(invented::info(), invented::writer(&path, Some(LIMIT)));
    for thousand in 0..100 {
        frames(&mut run, 1000 * thousand..1000 * thousand + 1000, 20_011);
        assert!(path.metadata().unwrap().len() <= LIMIT / 3 * 2);
    }
    let live = run.close();
    let mut bytes = std::fs::read(&path).unwrap();
    let aggregates = bytes.windows(10).position(|window| window == b"statistics").unwrap();
    bytes[aggregates] = b'?';
    let (replayed, numbers) = read(&bytes).unwrap();
    assert_eq!(json(&live).0, json(&replayed).0);
    assert!(numbers.len() < 30_000 && folder.path().read_dir().unwrap().count() == 1);
    for late in (1..5).map(|turn| turn * 20_011 - 1).chain([99_900]) {
        assert!(
            (late - 60..late + 60).all(|number| numbers.binary_search(&number).is_ok()),
            "around {late}"
        );
    }
}

#[test]
fn a_disk_that_stalls_costs_records_and_they_are_counted() {
    let (mut unread, stalled) = std::io::pipe().unwrap();
    let disk = Disk::new(OutputFile::new(OwnedFd::from(stalled).into(), "stalled".into()), None);
    let mut run = Run::new(invented::info(), Some(Writer::new(disk).unwrap()));
    run.usual_frames(120_000);
    let warning = run.analyzer.writer.as_mut().unwrap().tick(&run.analyzer.analyses).unwrap();
    assert!(warning.contains("too slow"));

    let reader = std::thread::spawn(move || {
        let mut bytes = Vec::new();
        unread.read_to_end(&mut bytes).map(|_| bytes).unwrap()
    });
    while run.analyzer.writer.as_ref().unwrap().is_behind() {
        flush(&mut run);
    }
    let live = json(&run.close()).1;
    let (report, numbers) = read(&reader.join().unwrap()).unwrap();
    assert!(live["records_unwritten"].as_u64() > Some(0) && report.frames().on_time == 120_000);
    assert_eq!(live["records_unwritten"], 120_000 - numbers.len());
}

#[test]
fn a_limited_recording_whose_path_another_run_has_taken_is_kept_beside_it() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("run.sfr");
    let mut run = Run::new(invented::info(), invented::writer(&path, Some(3_000_000)));
    frames(&mut run, 0..2000, 999);
    std::fs::remove_file(&path).and_then(|()| std::fs::write(&path, "theirs")).unwrap();
    frames(&mut run, 2000..40_000, 999);
    let live = run.close();

    let kept = folder.path().join("run.kept-1.sfr");
    assert_eq!(std::fs::read(&path).unwrap(), b"theirs");
    assert_eq!(json(&live).1["path"], kept.to_str().unwrap());
    assert!(live.warnings()[0].contains("during the run: all of it is kept"), "{live}");
    assert_eq!(json(Recording::open(kept).unwrap().report()).0, json(&live).0);
}

#[test]
fn a_recording_that_ends_before_its_first_record_does_not_claim_that_no_frame_came() {
    let bytes = small_recording(1);
    let text = read(&bytes[..entries(&bytes)[1].2]).unwrap().0.to_string();
    assert!(text.contains("it is not known whether any came") && !text.contains("No frame came"));
}

fn fixture(name: &str) -> std::path::PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/recordings/version-1").join(name)
}

/// These files, and the reports that they gave, stay as they are for good.
#[test]
fn recordings_of_version_1_give_the_figures_that_they_always_gave() {
    fn assert_holds(then: &Value, now: &Value, place: &str) {
        match then {
            Value::Object(fields) => {
                // Words may get better.
                let figures = fields.iter().filter(|(name, _)| {
                    !["verdict", "explanation", "remedy", "path"].contains(&name.as_str())
                });
                figures.for_each(|(name, value)| {
                    assert_holds(value, &now[name], &format!("{place}.{name}"))
                });
            }
            Value::Array(items) => items
                .iter()
                .enumerate()
                .for_each(|(index, item)| assert_holds(item, &now[index], place)),
            _ => assert_eq!(then, now, "{place}"),
        }
    }
    for name in ["h200", "thinned", "crashed", "loans", "watched"] {
        let then =
            serde_json::from_slice(&std::fs::read(fixture(&format!("{name}.json"))).unwrap())
                .unwrap();
        let now = serde_json::from_str(
            &Recording::open(fixture(&format!("{name}.sfr"))).unwrap().report().to_json(),
        )
        .unwrap();
        assert_holds(&then, &now, name);
    }
}

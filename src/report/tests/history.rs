//! Reports on folders of invented runs, whose clocks the tests set.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde_json::{Value, json};

use crate::base::local_time::LocalTime;
use crate::base::span::{Activity, Spans};
use crate::base::time::SECOND;
use crate::base::wall_clock::ClockReading;
use crate::recording::{Budget, Destination, MARKER, Period};
use crate::report::model::history::HistorySummary;
use crate::report::{History, Recording};
use crate::testing::invented::Run;

/// The Unix time, in seconds, of every invented boot whose clock is right.
const BOOTED: i64 = 1_800_000_000;
/// Parts of this budget are just large enough to get a digest.
const BUDGET: Budget = Budget { bytes: Some(9_000_000), age: None };

/// Starts a run this many seconds after a boot that its clock puts at `booted`.
fn start(folder: &Path, budget: Option<Budget>, boot: &str, booted: i64, at: u64) -> Run {
    let destination = Destination { path: Some(folder.into()), budget, ..Destination::default() };
    let clocks =
        ClockReading { at: at * SECOND, unix_offset: booted * SECOND as i64, suspended: 0 };
    // Without a budget, a file is named after the present millisecond.
    std::thread::sleep(Duration::from_millis(2));
    Run::with_clocks(&destination, boot, clocks)
}

fn run_for(run: &mut Run, seconds: u64) {
    run.usual_frames(60 * seconds);
}

/// Holds a frame up for a second, which costs that frame and 59 more.
fn stall(run: &mut Run) {
    run.frame(|frame| frame.ran[1] = 1_001_000);
}

/// Takes the period's ends in seconds after [`BOOTED`].
fn between(since: f64, until: f64) -> Period {
    let time = |seconds: f64| LocalTime(BOOTED * 1000 + (seconds * 1e3) as i64);
    Period { since: time(since), until: time(until) }
}

fn history(folder: &Path, period: Period) -> History {
    History(HistorySummary::read(folder, period).unwrap())
}

fn json_of(folder: &Path, period: Period) -> Value {
    serde_json::from_str(&history(folder, period).to_json()).unwrap()
}

/// Returns a time of each item, in whole seconds after [`BOOTED`].
fn seconds(items: &Value, field: &str) -> Vec<i64> {
    let second = |item: &Value| item[field].as_i64().unwrap() / 1000 - BOOTED;
    items.as_array().unwrap().iter().map(second).collect()
}

fn column(items: &Value, field: &str) -> Value {
    items.as_array().unwrap().iter().map(|item| item[field].clone()).collect()
}

fn files_in(folder: &Path) -> Vec<PathBuf> {
    let mut paths: Vec<_> =
        fs::read_dir(folder).unwrap().map(|file| file.unwrap().path()).collect();
    paths.sort();
    paths
}

#[test]
fn a_run_in_parts_adds_up_to_its_live_report_whether_read_by_digests_or_by_records() {
    let folder = tempfile::tempdir().unwrap();
    let mut run = start(folder.path(), Some(BUDGET), "a", BOOTED, 100);
    for number in 0..30_000 {
        run.untaken += u64::from(number % 7000 == 6999);
        let inference = if number % 4000 == 3999 { 9000 } else { 1000 + number % 50 };
        run.loan(&[("decode", 3000), ("inference", inference)]);
        if number % 5000 == 4999 {
            stall(&mut run);
        }
    }
    let live: Value = serde_json::from_str(&run.close().to_json()).unwrap();
    let files = files_in(folder.path());
    assert!(files.len() >= 4, "{files:?}");

    let whole = json_of(folder.path(), Period::ALWAYS);
    for field in ["frames", "latency_us", "end_to_end_us"] {
        assert_eq!(whole[field], live[field], "{field}");
    }
    for field in ["on_time", "late", "not_taken"] {
        assert_eq!(whole["loans"][field], live["loans"][field], "{field}");
    }
    for field in ["time_unix_ms", "cause", "span", "frames_missed"] {
        assert_eq!(
            column(&whole["incidents"], field),
            column(&live["incidents"], field),
            "{field}"
        );
    }
    assert_eq!(column(&whole["runs"], "ending"), json!(["clean"]));
    assert_eq!(whole["warnings"], live["notes"]);

    let parts: Vec<_> = files.iter().map(|path| Recording::open(path).unwrap()).collect();
    let frames: u64 = parts.iter().map(|part| part.report().frames().total).sum();
    assert_eq!(frames, live["frames"]["total"]);
    let second_part = parts[1].report().to_string();
    assert!(second_part.contains("part 2 of a longer run") && !second_part.contains("not end"));

    // With its records gone, only the digest can tell what a part held.
    let mut bytes = fs::read(&files[1]).unwrap();
    bytes[100_000..900_000].fill(0);
    fs::write(&files[1], bytes).unwrap();
    assert_eq!(json_of(folder.path(), Period::ALWAYS), whole);
}

#[test]
fn a_period_has_its_own_frames_and_the_whole_of_a_stall_that_reaches_into_it() {
    for budget in [Some(BUDGET), None] {
        let folder = tempfile::tempdir().unwrap();
        let mut run = start(folder.path(), budget, "a", BOOTED, 100);
        for _ in 0..4 {
            run_for(&mut run, 249);
            stall(&mut run);
        }
        run_for(&mut run, 10);
        run.close();

        let calm = json_of(folder.path(), between(900.005, 1050.005));
        assert_eq!(
            (&calm["frames"]["total"], &calm["frames"]["on_time"]),
            (&json!(9000), &json!(9000))
        );
        assert_eq!((&calm["incidents"], &calm["warnings"]), (&json!([]), &json!([])));
        assert!(calm["latency_us"]["max"].as_f64().unwrap() < 1000.0);

        let edge = json_of(folder.path(), between(1090.0, 1099.5));
        assert_eq!(seconds(&edge["incidents"], "time_unix_ms"), [1099]);
        assert_eq!(column(&edge["incidents"], "frames_missed"), json!([60]));

        let mut csv = Vec::new();
        history(folder.path(), between(200.005, 400.005)).write_csv(&mut csv).unwrap();
        assert_eq!(String::from_utf8(csv).unwrap().lines().count(), 1 + 200 * 60 - 59);
    }
}

#[test]
fn a_period_inside_a_cameras_outage_names_it_although_its_record_is_in_a_later_part() {
    let folder = tempfile::tempdir().unwrap();
    let mut run = start(folder.path(), Some(BUDGET), "a", BOOTED, 100);
    run_for(&mut run, 10);
    for hour in 1..=3 {
        run.tick((100 + hour * 3600) * SECOND);
    }
    run.frame(|frame| frame.lost_before = 60 * 11_000);
    run_for(&mut run, 10);
    run.close();
    assert_eq!(files_in(folder.path()).len(), 4);

    let report = json_of(folder.path(), between(1000.0, 2000.0));
    assert_eq!(seconds(&report["incidents"], "time_unix_ms"), [110]);
    assert_eq!(column(&report["incidents"], "cause"), json!(["camera"]));
}

#[test]
fn a_late_loan_at_the_start_of_a_period_is_compared_with_the_loans_before_it() {
    let folder = tempfile::tempdir().unwrap();
    let mut run = start(folder.path(), None, "a", BOOTED, 100);
    for number in 0..1200 {
        run.untaken += u64::from(number == 300);
        run.loan(&[("decode", 6000), ("inference", if number == 600 { 3000 } else { 100 })]);
    }
    run.close();
    let report = json_of(folder.path(), between(109.995, 120.0));
    assert_eq!(column(&report["incidents"], "span"), json!(["inference"]));
    assert_eq!((&report["loans"]["late"], &report["loans"]["not_taken"]), (&json!(1), &json!(0)));
}

#[test]
fn a_period_that_ends_in_a_stall_has_the_frames_that_the_next_record_reports_lost() {
    let folder = tempfile::tempdir().unwrap();
    let mut run = start(folder.path(), None, "a", BOOTED, 100);
    run_for(&mut run, 5);
    stall(&mut run);
    // A pipe's frames count as lost only once no burst has made up for them.
    let mut record = run.dropped_frame(|_| {});
    record.spans = Spans::default();
    record.spans.add(Activity::WAITING.into(), record.dequeued_at, record.done_at);
    run.analyzer.analyze(0, &record, run.counters);
    run_for(&mut run, 20);
    run.close();
    let missed = |period| history(folder.path(), period).0.frames.missed();
    assert_eq!(missed(between(104.0, 105.5)), missed(Period::ALWAYS));
    assert_eq!(missed(between(104.0, 104.9)), 0);
}

#[test]
fn a_period_inside_a_hang_of_the_consumer_has_its_loan_and_the_results_left_untaken() {
    let in_short_parts = Budget { bytes: None, age: Some(Duration::from_secs(80)) };
    for budget in [None, Some(in_short_parts)] {
        let folder = tempfile::tempdir().unwrap();
        let mut run = start(folder.path(), budget, "a", BOOTED, 100);
        (0..300).for_each(|_| run.loan(&[("inference", 100)]));
        let held = run.dropped_frame(|_| {});
        run.analyzer.analyze(0, &held, run.counters);
        run_for(&mut run, 60);
        run.end_loan(&held, &[("inference", 60_000_000)]);
        run.untaken = 3600;
        (0..1200).for_each(|_| run.loan(&[("inference", 100)]));
        run.close();

        let loans = |period| {
            let loans = &json_of(folder.path(), period)["loans"];
            json!([loans["late"], loans["not_taken"]])
        };
        assert_eq!(loans(between(110.0, 120.0)), json!([1, 3600]), "{budget:?}");
        assert_eq!(loans(between(101.0, 104.0)), json!([0, 0]), "{budget:?}");
        assert_eq!(loans(between(170.0, 180.0)), json!([0, 0]), "{budget:?}");
        let text = history(folder.path(), Period::ALWAYS).to_string();
        assert!(text.contains("0 missed, 3601 missed end to end"), "{text}");
    }
}

#[test]
fn a_camera_that_is_still_out_is_a_gap_in_every_period_since() {
    let folder = tempfile::tempdir().unwrap();
    let mut run = start(folder.path(), Some(BUDGET), "a", BOOTED, 100);
    run_for(&mut run, 10);
    let wait_until = |run: &mut Run, second: u64| {
        (second - 10..=second).for_each(|second| run.tick(second * SECOND));
        let analyzer = &mut run.analyzer;
        analyzer.writer.as_mut().unwrap().drain(&analyzer.analyses);
    };
    let verdict = |period| history(folder.path(), period).0.verdict.text;
    wait_until(&mut run, 200);
    let alone = Recording::open(&files_in(folder.path())[0]).unwrap().report().to_string();
    assert!(alone.contains("There was a gap") && alone.contains("are not counted"), "{alone}");

    wait_until(&mut run, 5000);
    assert_eq!(files_in(folder.path()).len(), 2);
    for period in [Period::ALWAYS, between(150.0, 160.0), between(4995.0, 6000.0)] {
        let verdict = verdict(period);
        assert!(verdict.contains("no frame came from invented for 4890.00 s"), "{verdict}");
        assert!(!verdict.contains("All 600 frames"), "{verdict}");
    }
    assert!(!verdict(between(101.0, 109.0)).contains("gap"));

    run.frame(|frame| frame.lost_before = 60 * 4900);
    run_for(&mut run, 1);
    let analyzer = &mut run.analyzer;
    analyzer.writer.as_mut().unwrap().drain(&analyzer.analyses);
    assert_eq!(json_of(folder.path(), Period::ALWAYS)["warnings"], json!([]));
}

#[test]
fn the_misses_in_a_part_that_is_cut_off_are_named_although_they_cannot_be_counted() {
    let folder = tempfile::tempdir().unwrap();
    let mut run = start(folder.path(), Some(BUDGET), "a", BOOTED, 100);
    while files_in(folder.path()).len() < 3 {
        run_for(&mut run, 59);
        stall(&mut run);
    }
    let live = run.close().frames();
    let second = &files_in(folder.path())[1];
    fs::File::options().write(true).open(second).unwrap().set_len(200_000).unwrap();

    let report = history(folder.path(), Period::ALWAYS).0;
    let absent = report.runs[1].absent;
    assert!(absent.missed >= 60);
    assert_eq!(report.frames.total + absent.total, live.total);
    assert_eq!(report.frames.missed() + absent.missed, live.missed());
    let verdict = &report.verdict.text;
    assert!(verdict.contains("There was 1 run. For"), "{verdict}");
    assert!(verdict.contains(&format!("with {} missed, which", absent.missed)), "{verdict}");
}

#[test]
fn a_file_with_another_appended_is_not_taken_for_that_one() {
    let folder = tempfile::tempdir().unwrap();
    for (at, seconds) in [(100, 1), (200, 300)] {
        let mut run = start(folder.path(), None, "a", BOOTED, at);
        run_for(&mut run, seconds);
        run.close();
    }
    let files = files_in(folder.path());
    let both = [fs::read(&files[0]).unwrap(), fs::read(&files[1]).unwrap()].concat();
    assert!(both.len() > 1_100_000);
    fs::write(&files[0], both).unwrap();
    fs::remove_file(&files[1]).unwrap();
    let report = history(folder.path(), Period::ALWAYS).0;
    assert_eq!(report.frames.total, 60);
    assert!(report.warnings[0].contains("another run follows"), "{:?}", report.warnings);
}

#[test]
fn a_period_beyond_the_recordings_says_so_even_if_their_end_is_nothing_but_markers() {
    let folder = tempfile::tempdir().unwrap();
    let mut run = start(folder.path(), None, "a", BOOTED, 100);
    run_for(&mut run, 10);
    run.close();
    let path = &files_in(folder.path())[0];
    let bytes = fs::read(path).unwrap();
    fs::write(path, [bytes, MARKER.repeat(100_000)].concat()).unwrap();

    let verdict = |period| history(folder.path(), period).0.verdict.text;
    assert!(verdict(between(101.0, 109.0)).ends_with("There was 1 run."));
    let [start, end] = [100, 109].map(|second| LocalTime((BOOTED + second) * 1000));
    let expected = format!("Nothing is recorded before {start}. Nothing is recorded after {end}.");
    assert!(
        verdict(between(50.0, 150.0)).ends_with(&expected),
        "{}",
        verdict(between(50.0, 150.0))
    );
}

#[test]
fn a_step_of_the_clock_dates_all_of_its_boot_and_no_other() {
    let folder = tempfile::tempdir().unwrap();
    let record = |boot, booted, at, step: i64| {
        let mut run = start(folder.path(), Some(BUDGET), boot, booted, at);
        run_for(&mut run, 5);
        stall(&mut run);
        run_for(&mut run, 1);
        run.clocks.as_mut().unwrap().unix_offset += step * SECOND as i64;
        run_for(&mut run, 3);
        run.close();
    };
    record("stepped", 0, 20, 0);
    record("stepped", 0, 40, BOOTED);
    record("next", BOOTED + 1000, 20, 0);
    record("never set", 0, 20, 0);

    let report = json_of(folder.path(), Period::ALWAYS);
    assert_eq!(seconds(&report["incidents"], "time_unix_ms"), [25 - BOOTED, 25, 45, 1025]);
    assert_eq!(seconds(&report["downtimes"], "until_unix_ms"), [40, 1020]);
    assert_eq!(column(&report["downtimes"], "rebooted"), json!([false, true]));
    assert_eq!(report["since_unix_ms"], (BOOTED + 20) * 1000);
    assert!(report["warnings"][0].as_str().unwrap().contains("never set during 1 run"));

    let before_the_step = json_of(folder.path(), between(24.0, 46.0));
    assert_eq!(seconds(&before_the_step["incidents"], "time_unix_ms"), [25, 45]);
    let alone = Recording::open(&files_in(folder.path())[1]).unwrap().report().to_string();
    assert!(alone.contains(&LocalTime((BOOTED + 45) * 1000).time_of_day()), "{alone}");
    assert!(alone.contains("set forward by 20833 d"), "{alone}");
}

#[test]
fn a_suspension_leaves_the_times_before_it_alone() {
    let folder = tempfile::tempdir().unwrap();
    let mut run = start(folder.path(), None, "a", BOOTED, 20);
    for _ in 0..2 {
        run_for(&mut run, 5);
        stall(&mut run);
        run_for(&mut run, 4);
        let clocks = run.clocks.as_mut().unwrap();
        clocks.unix_offset += 3600 * SECOND as i64;
        clocks.suspended += 3600 * SECOND;
    }
    run.close();
    let report = json_of(folder.path(), Period::ALWAYS);
    assert_eq!(seconds(&report["incidents"], "time_unix_ms"), [25, 3635]);
    let later = json_of(folder.path(), between(3000.0, 4000.0));
    assert_eq!(seconds(&later["incidents"], "time_unix_ms"), [3635]);
}

#[test]
fn a_period_between_two_runs_says_so_and_a_missing_part_is_no_restart() {
    let folder = tempfile::tempdir().unwrap();
    let hourly = Some(Budget { bytes: None, age: Some(Duration::from_secs(80_000)) });
    let mut run = start(folder.path(), hourly, "a", BOOTED, 100);
    for hour in 1..=2 {
        run.tick((100 + hour * 3600) * SECOND);
    }
    run.frame(|frame| frame.lost_before = 60 * 7300);
    run.close();
    fs::remove_file(&files_in(folder.path())[1]).unwrap();

    let text = history(folder.path(), between(4000.0, 5000.0)).to_string();
    assert!(text.contains("No run is recorded in this period"), "{text}");
    assert!(text.contains("1 h 0 min") && text.contains("files are missing"), "{text}");
    let report = json_of(folder.path(), Period::ALWAYS);
    assert_eq!(column(&report["runs"], "ending"), json!(["continued", "clean"]));
    assert_eq!(column(&report["runs"], "began_earlier"), json!([false, true]));
}

#[test]
fn a_file_that_is_cut_off_or_damaged_anywhere_never_fails_the_report() {
    let folder = tempfile::tempdir().unwrap();
    for at in [20, 40] {
        let mut run = start(folder.path(), Some(BUDGET), "a", BOOTED, at);
        run_for(&mut run, 3);
        run.close();
    }
    let path = &files_in(folder.path())[0];
    let intact = fs::read(path).unwrap();
    for position in (0..intact.len()).step_by(211) {
        let mut flipped = intact.clone();
        flipped[position] ^= 0x55;
        for bytes in [&intact[..position], &flipped] {
            fs::write(path, bytes).unwrap();
            for period in [Period::ALWAYS, between(21.0, 60.0)] {
                let history = history(folder.path(), period);
                assert!((180..=360).contains(&history.0.frames.total), "{position}: {history}");
                assert!(history.to_html().ends_with("</html>\n"));
            }
        }
    }
}

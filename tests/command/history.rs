//! `report FOLDER`, and the budget of a folder, on real runs.

use std::fs::{self, File};
use std::path::Path;
use std::time::{Duration, SystemTime};

use rustix::process::Signal;

use crate::harness::*;

const RECORDED: &str = "--size 32x32 --fps 50 --record flights --record-days 7";
/// India's zone, in a form that needs no database of zones.
const ZONE: &str = "IST-5:30";

fn unix_ms() -> i64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap().as_millis() as i64
}

fn time_of_day(unix_ms: i64) -> String {
    let seconds = (unix_ms / 1000 + 5 * 3600 + 1800) % 86_400;
    format!("{:02}:{:02}:{:02}", seconds / 3600, seconds / 60 % 60, seconds % 60)
}

fn report(folder: &Path, flags: &str) -> Finished {
    execute(command(folder, format!("report flights {flags}").trim()).env("TZ", ZONE))
}

fn column(list: &Value, field: &str) -> Value {
    items(list).iter().map(|item| item[field].clone()).collect()
}

/// Starts a run, and waits until the folder's report has frames of it.
fn start_run(folder: &Path, number: usize) -> Process {
    let process = spawn(folder, &format!("{SMALL} {RECORDED}"));
    eventually(|| {
        let finished = report(folder, "--json -");
        finished.status == Some(0)
            && finished.json()["runs"][number - 1]["frames"]["total"].as_u64() > Some(10)
    });
    process
}

#[test]
fn a_folders_report_gives_each_runs_end_and_a_stop_by_its_time_of_day() {
    let temp = temp_folder();
    let folder = temp.path();
    let process = start_run(folder, 1);
    let stopped_at = unix_ms();
    process.send(Signal::STOP);
    std::thread::sleep(Duration::from_secs(1));
    let continued_at = unix_ms();
    process.send(Signal::CONT);
    let is_the_stop = |incident: &&Value| incident["frames_missed"].as_u64() >= Some(40);
    eventually(|| {
        items(&report(folder, "--json -").json()["incidents"])
            .iter()
            .any(|incident| is_the_stop(&incident))
    });
    process.send(Signal::TERM);
    process.finish().exits(0);
    for (number, signal) in [(2, Signal::KILL), (3, Signal::ABORT)] {
        let process = start_run(folder, number);
        process.send(signal);
        process.finish();
    }
    let _running = start_run(folder, 4);

    let finished = report(folder, "--json - --html a.html --csv a.csv").exits(0);
    let json = finished.json();
    assert_eq!(column(&json["runs"], "ending"), json!(["clean", "cut_off", "crashed", "running"]));
    assert_eq!(column(&json["downtimes"], "after_run"), json!([1, 2, 3]));
    assert_eq!(json["runs"][2]["signal"], 6);

    let stop = items(&json["incidents"]).iter().find(is_the_stop).unwrap();
    let began_at = stop["time_unix_ms"].as_i64().unwrap();
    assert!((stopped_at - 500..continued_at - 500).contains(&began_at), "{stop}");
    assert_eq!(stop["run"], 1);
    let time = time_of_day(began_at);
    let cost = format!(" {} missed  frame", stop["frames_missed"]);
    let line = finished.stderr.lines().find(|line| line.contains(&cost));
    assert!(line.unwrap().starts_with(&format!("  {time}")), "{}", finished.stderr);
    finished.says(&["IST (UTC+05:30)", "crashed with signal 6", "no run, after a crash"]);
    let page = fs::read_to_string(folder.join("a.html")).unwrap();
    assert!(page.contains(&format!("<td>{time}<td>")) && page.contains("IST (UTC+05:30)"));
    let csv = fs::read_to_string(folder.join("a.csv")).unwrap();
    assert!(csv.lines().next().unwrap().ends_with(",run,local_time"));
    assert!(csv.lines().last().unwrap().contains(",4,20") && csv.ends_with("+05:30\n"));

    let flags = format!("--json - --since {time} --until {}", time_of_day(began_at + 3000));
    let period = report(folder, &flags).exits(0).json();
    assert_eq!(items(&period["incidents"]).iter().find(is_the_stop), Some(stop));
    let earlier = report(folder, "--since 3h --until 2h").exits(0).stdout;
    assert!(earlier.contains("No run is recorded in this period"), "{earlier}");
}

#[test]
fn what_is_no_recording_is_named_and_passed_over_and_every_release_is_read() {
    let temp = temp_folder();
    let flights = temp.path().join("flights");
    fs::create_dir_all(flights.join("older")).unwrap();
    fs::write(flights.join("<b>notes\n.txt"), "seen at 03:10").unwrap();
    fs::write(flights.join("empty.sfr"), "").unwrap();
    rustix::fs::mkfifoat(rustix::fs::CWD, flights.join("pipe"), rustix::fs::Mode::RUSR).unwrap();
    report(temp.path(), "").says(&["has no recording that can be read", "empty.sfr\" is empty"]);

    let stored = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/recordings/version-1");
    let mut frames = 0;
    for name in ["crashed", "h200", "loans", "thinned", "watched"] {
        let file = format!("{name}.sfr");
        fs::copy(stored.join(&file), flights.join(&file)).unwrap();
        let report = read_json(stored.join(format!("{name}.json")));
        frames += report["frames"]["total"].as_u64().unwrap_or(0);
    }
    fs::copy(flights.join("loans.sfr"), flights.join("loans2.sfr")).unwrap();
    fs::write(flights.join("cut.sfr"), &fs::read(stored.join("h200.sfr")).unwrap()[..200]).unwrap();

    let finished = report(temp.path(), "--json - --html flights/a.html --csv a.csv").exits(0);
    let json = finished.report_of(frames);
    assert_eq!(items(&json["runs"]).len(), 5);
    let passed_over = ["<b>notes\n.txt", "cut.sfr", "empty.sfr", "older", "pipe", "loans2.sfr"];
    assert_eq!(column(&json["passed_over"], "file"), json!(passed_over));
    finished.says(&[r#"<b>notes\n.txt" is not a recording"#, "is a copy of"]);
    assert!(!fs::read_to_string(flights.join("a.html")).unwrap().contains("<b>notes"));
}

/// These files, and the report that they gave, must never be changed.
#[test]
fn a_stored_run_of_two_files_gives_the_figures_that_it_always_gave() {
    let stored = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/recordings/version-1");
    let json = execute(&mut command(&stored, "report history --json -")).exits(0).json();
    let expected = read_json(stored.join("history.json"));
    for pointer in [
        "/frames/total",
        "/frames/on_time",
        "/frames/skipped",
        "/frames/lost",
        "/latency_us/p50",
        "/latency_us/max",
        "/causes/0/cause",
        "/causes/0/frames_missed",
        "/runs/0/files",
        "/runs/0/ending",
        "/runs/0/started_unix_ms",
        "/runs/0/ended_unix_ms",
    ] {
        assert_eq!(json.pointer(pointer).unwrap(), expected.pointer(pointer).unwrap(), "{pointer}");
    }
    assert_eq!(
        column(&json["incidents"], "time_unix_ms"),
        column(&expected["incidents"], "time_unix_ms")
    );
    assert_eq!(json["warnings"], json!([]));
}

#[test]
fn wrong_periods_and_budgets_are_refused_with_a_remedy() {
    let cases = [
        ("report . --since 0310", "as in 03:10"),
        ("report . --since 1h --until 2h", "give an --until that is later"),
        ("report . --trace a.json", "name that file"),
        ("run --record-budget 1GB", "--record <FILE>"),
        ("run --record a.sfr --record-days 7", "give --record a folder"),
        ("run --record a --record-budget 500", "1MB or more"),
        ("run --record a --record-days 0", "such as 7"),
        ("run --record a --record-days week", "number of days"),
    ];
    for (arguments, remedy) in cases {
        run(arguments).exits(2).says(&[remedy]);
    }
}

#[test]
fn a_kill_during_deletion_leaves_the_newest_files_and_the_next_run_goes_on() {
    const FILES: usize = 4000;
    let temp = temp_folder();
    let flights = temp.path().join("flights");
    let path_of = |index: usize| flights.join(format!("{index:06}-20270101T031000Z.sfr"));
    run_in(&temp, &format!("{SMALL} --size 32x32 --frames 3 --record a.sfr")).exits(0);
    fs::create_dir(&flights).unwrap();
    let recording = File::options().write(true).open(temp.path().join("a.sfr")).unwrap();
    recording.set_modified(SystemTime::now() - Duration::from_secs(8 * 86_400)).unwrap();

    // A kill can come too late on a busy machine, and is then tried again.
    let left = eventually_some(|| {
        for index in 0..FILES {
            let _ = fs::hard_link(temp.path().join("a.sfr"), path_of(index));
        }
        let mut process = spawn(&temp, &format!("{SMALL} {RECORDED}"));
        let give_up_at = std::time::Instant::now() + WAIT_LIMIT;
        while path_of(0).exists() && std::time::Instant::now() < give_up_at {}
        process.send(Signal::KILL);
        process.wait();
        let left: Vec<_> = (0..FILES).filter(|&index| path_of(index).exists()).collect();
        (!left.is_empty()).then_some(left)
    });
    assert!(left[0] > 0 && left == Vec::from_iter(left[0]..FILES));
    report(temp.path(), "").exits(0);

    run_in(&temp, &format!("{SMALL} {RECORDED} --frames 100")).exits(0);
    assert!(!path_of(FILES - 1).exists());
    let json = report(temp.path(), "--json -").exits(0).json();
    assert_eq!(items(&json["runs"]).last().unwrap()["frames"]["total"], 100);
}

#[test]
#[ignore = "needs the right to mount a file system: `make test-limits`"]
fn a_real_disk_is_never_filled_and_a_full_one_does_not_stop_the_run() {
    let temp = temp_folder();
    let script = r#"set -e
        mkdir disk; mount -t tmpfs -o size=8M tmpfs disk; mkdir disk/flights
        record() { "$0" "$@" --size 16x16 --fps 1000 --record disk/flights --record-budget 2MB; }
        free() { df --output=avail -B 1K disk | tail -n 1; }
        head -c 9M /dev/zero >disk/log || true
        record "$@" --frames 100 --json full.json >&2
        truncate -s 6900K disk/log
        record "$@" --frames 9000 --json tight.json >&2
        free
        "$0" report disk/flights --json folder.json >&2"#;
    let mut namespace = piped("unshare");
    namespace.args(["--mount", "sh", "-c", script, STEADYFRAME]).args(SMALL.split(' '));
    let finished = execute(namespace.current_dir(&temp)).exits(0);
    let free_kib: u64 = finished.stdout.trim().parse().unwrap();
    assert!((8192 / 20..800).contains(&free_kib), "{free_kib}");

    let full = read_json(temp.path().join("full.json"));
    assert_eq!(full["frames"]["total"], 100);
    assert!(full["warnings"].to_string().contains("the disk is nearly full"), "{full}");
    assert_eq!(read_json(temp.path().join("tight.json"))["recording"]["records_unwritten"], 0);
    let run = &read_json(temp.path().join("folder.json"))["runs"][0];
    assert_eq!((&run["began_earlier"], &run["ending"]), (&json!(true), &json!("clean")));
}

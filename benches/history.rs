//! Times `steadyframe report FOLDER` over a week of recordings at 30 fps, and over one hour of them.
//!
//! ```sh
//! cargo bench --features bench --bench history -- [FOLDER]
//! ```
//!
//! It needs GNU time, and 4 GB in the folder or else in the temporary one.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

const STEADYFRAME: &str = env!("CARGO_BIN_EXE_steadyframe");
const DAYS: u64 = 7;
const ONE_HOUR: [&str; 4] = ["--since", "75h 30min", "--until", "74h 30min"];

struct Measurement {
    seconds: f64,
    megabytes: f64,
    frames: u64,
}

fn files_in(folder: &Path) -> Vec<PathBuf> {
    fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect()
}

/// Makes the next reading come from the disk.
fn evict(folder: &Path) {
    for path in files_in(folder) {
        let file = File::open(path).unwrap();
        rustix::fs::fadvise(&file, 0, None, rustix::fs::Advice::DontNeed).unwrap();
    }
}

fn report(path: &Path, flags: &[&str]) -> Measurement {
    let memory = tempfile::NamedTempFile::new().unwrap();
    let mut command = Command::new("/usr/bin/time");
    command.args(["--format=%M", "--output"]).arg(memory.path());
    command.args([STEADYFRAME, "report"]).arg(path).args(flags).args(["--json", "-"]);
    let started = Instant::now();
    let output = command.stderr(Stdio::null()).output().unwrap();
    let seconds = started.elapsed().as_secs_f64();
    let json: serde_json::Value = serde_json::from_slice(&output.stdout).unwrap();
    let kibibytes: f64 = fs::read_to_string(memory.path()).unwrap().trim().parse().unwrap();
    let frames = json["frames"]["total"].as_u64().unwrap();
    Measurement { seconds, megabytes: kibibytes * 1024.0 / 1e6, frames }
}

fn print_row(name: &str, row: &Measurement, baseline: &Measurement) {
    let Measurement { seconds, megabytes, frames } = row;
    let ratio = seconds / baseline.seconds;
    println!("{name:<36}{frames:>10} frames{seconds:>8.2} s{megabytes:>6.0} MB{ratio:>8.3}×");
}

fn main() {
    let parent = std::env::args().skip(1).find(|argument| !argument.starts_with('-'));
    let scratch = tempfile::tempdir_in(parent.map_or(std::env::temp_dir(), PathBuf::from)).unwrap();
    let sample = scratch.path().join("sample.sfr");
    let mut run = Command::new(STEADYFRAME);
    run.args(["run", "--size", "640x480", "--fps", "30", "--duration", "10s", "--record"]);
    assert!(run.arg(&sample).stdout(Stdio::null()).status().unwrap().success());

    for (name, has_budget) in [("under a budget", true), ("in one file", false)] {
        let folder = scratch.path().join("week");
        let week = Duration::from_secs(DAYS * 86_400);
        let frames = steadyframe::prolong(&sample, week, &folder, has_budget).unwrap();
        let files = files_in(&folder);
        let bytes: u64 = files.iter().map(|path| path.metadata().unwrap().len()).sum();
        println!("{name}: {} files, {} MB a day", files.len(), bytes / DAYS / 1_000_000);

        evict(&folder);
        let mut every_record = Measurement { seconds: 0.0, megabytes: 0.0, frames: 0 };
        for file in files.iter().map(|path| report(path, &[])) {
            every_record.seconds += file.seconds;
            every_record.megabytes = every_record.megabytes.max(file.megabytes);
            every_record.frames += file.frames;
        }
        print_row("each file, record by record", &every_record, &every_record);
        evict(&folder);
        let whole = report(&folder, &[]);
        assert_eq!((whole.frames, every_record.frames), (frames, frames));
        print_row("the folder", &whole, &every_record);
        evict(&folder);
        print_row("one hour of the folder", &report(&folder, &ONE_HOUR), &every_record);
        fs::remove_dir_all(folder).unwrap();
    }
}

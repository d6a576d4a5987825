//! The command, as its users run it. No test depends on the machine's speed, or on a GPU.

mod bench;
mod board;
#[path = "../boards/mod.rs"]
mod boards;
mod config;
mod dump;
mod fleet;
mod input;
mod memory;
mod outputs;
mod page;
mod recording;
mod report;
mod selftest;
mod service;
mod sources;
mod watch;

use std::io::Write;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use serde_json::Value;

/// Small, quick, and never late.
const SMALL: &str = "run --backend cpu --tensor-size 32x32 --deadline 1h --hang-limit 1h";

struct Ran {
    status: Option<i32>,
    stdout: String,
    stderr: String,
}

/// `arguments` are split at spaces. In a cross build, `STEADYFRAME_RUNNER` names the emulator.
fn command(folder: &Path, arguments: &str) -> Command {
    let runner = std::env::var("STEADYFRAME_RUNNER").unwrap_or_default();
    let mut words = runner.split_whitespace().chain([env!("CARGO_BIN_EXE_steadyframe")]);
    let mut command = Command::new(words.next().unwrap());
    command.args(words).args(arguments.split(' ')).current_dir(folder);
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    command
}

fn spawn(folder: &Path, arguments: &str) -> Child {
    command(folder, arguments).spawn().unwrap()
}

/// Ends a process that would run for ever, even if its test fails.
struct Running(Child);

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// Far longer than any machine needs.
#[track_caller]
fn eventually<T>(mut look: impl FnMut() -> Option<T>) -> T {
    let found = (0..6000).find_map(|_| {
        look().or_else(|| {
            std::thread::sleep(Duration::from_millis(20));
            None
        })
    });
    found.expect("it never happened")
}

fn finish(child: Child) -> Ran {
    let output = child.wait_with_output().unwrap();
    let [stdout, stderr] =
        [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    Ran { status: output.status.code(), stdout, stderr }
}

fn run_in(folder: impl AsRef<Path>, arguments: &str) -> Ran {
    finish(spawn(folder.as_ref(), arguments))
}

fn run(arguments: &str) -> Ran {
    run_with_input(arguments, &[])
}

/// The input must fit a pipe's buffer.
fn run_with_input(arguments: &str, input: &[u8]) -> Ran {
    let folder = tempfile::tempdir().unwrap();
    let mut child = spawn(folder.path(), arguments);
    child.stdin.as_ref().unwrap().write_all(input).unwrap();
    child.stdin = None;
    finish(child)
}

/// Grey frames of 32×16, each of its own level.
fn clip(frames: u8) -> Vec<u8> {
    let frame = |level| [b"FRAME\n".as_slice(), &[level; 512]].concat();
    b"YUV4MPEG2 W32 H16 F500:1 Cmono\n".iter().copied().chain((0..frames).flat_map(frame)).collect()
}

impl Ran {
    #[track_caller]
    fn exits(self, status: i32) -> Self {
        assert_eq!(self.status, Some(status), "{}{}", self.stdout, self.stderr);
        self
    }

    #[track_caller]
    fn says(self, parts: &[&str]) -> Self {
        assert!(
            parts.iter().all(|part| self.stderr.contains(part)),
            "{:?} lacks some of {parts:?}",
            self.stderr
        );
        self
    }

    /// Of a run with `--json -`, whose fates must add up.
    #[track_caller]
    fn report(&self) -> Value {
        let report: Value = serde_json::from_str(&self.stdout).unwrap();
        let fates = ["on_time", "late", "skipped", "lost", "corrupt", "failed"];
        let sum: u64 = fates.iter().map(|fate| report["frames"][fate].as_u64().unwrap()).sum();
        assert_eq!(report["frames"]["total"], sum);
        report
    }
}

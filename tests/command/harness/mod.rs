//! What the tests of the command share: ways to start it, to feed it, and to check its output.

mod finished;
mod process;
#[path = "../../../src/testing/wait.rs"]
mod wait;

use std::fs;
use std::path::Path;
use std::process::{Command, Stdio};

pub(crate) use finished::Finished;
pub(crate) use process::{Process, read_until_line_with};
pub(crate) use serde_json::{Value, json};
pub(crate) use tempfile::TempDir;
pub(crate) use wait::{WAIT_LIMIT, eventually, eventually_some};

/// The arguments of a run that is small, quick and never late.
pub(crate) const SMALL: &str =
    "run --backend cpu --tensor-size 32x32 --deadline 1h --hang-limit 1h";

pub(crate) const STEADYFRAME: &str = env!("CARGO_BIN_EXE_steadyframe");

pub(crate) fn temp_folder() -> TempDir {
    tempfile::tempdir().unwrap()
}

/// Returns a command for any program, with a pipe for each standard stream.
pub(crate) fn piped(program: &str) -> Command {
    let mut command = Command::new(program);
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    command
}

/// Returns a command that runs `script` in a shell. Further arguments become `$0`, `$1` and so on.
pub(crate) fn shell(folder: impl AsRef<Path>, script: &str) -> Command {
    let mut command = piped("sh");
    command.args(["-c", script]).current_dir(folder);
    command
}

/// Returns the emulator that runs the command in a cross build, with its arguments. In a native
/// build the text is empty.
pub(crate) fn runner() -> String {
    std::env::var("STEADYFRAME_RUNNER").unwrap_or_default()
}

/// Returns a command that runs steadyframe in `folder`. `arguments` are split at spaces.
pub(crate) fn command(folder: impl AsRef<Path>, arguments: &str) -> Command {
    let runner = runner();
    let mut words = runner.split_whitespace().chain([STEADYFRAME]);
    let mut command = piped(words.next().unwrap());
    command.args(words).args(arguments.split(' ')).current_dir(folder);
    command
}

pub(crate) fn spawn(folder: impl AsRef<Path>, arguments: &str) -> Process {
    Process::start(&mut command(folder, arguments))
}

/// Runs any command to its end.
pub(crate) fn execute(command: &mut Command) -> Finished {
    Process::start(command).finish()
}

pub(crate) fn run_in(folder: impl AsRef<Path>, arguments: &str) -> Finished {
    spawn(folder, arguments).finish()
}

/// Runs steadyframe in an empty folder.
pub(crate) fn run(arguments: &str) -> Finished {
    run_with_input(arguments, &[])
}

/// Runs steadyframe in an empty folder. The input must fit in a pipe's buffer.
pub(crate) fn run_with_input(arguments: &str, input: &[u8]) -> Finished {
    let folder = temp_folder();
    let mut process = spawn(&folder, arguments);
    process.write_input(input);
    process.finish()
}

/// Returns a Y4M file of grey 32×16 frames at 500 frames a second. Frame N has the level N.
pub(crate) fn clip(frames: u8) -> Vec<u8> {
    let mut bytes = b"YUV4MPEG2 W32 H16 F500:1 Cmono\n".to_vec();
    for level in 0..frames {
        bytes.extend(clip_frame(level));
    }
    bytes
}

/// Returns one frame, to append to a [`clip`].
pub(crate) fn clip_frame(level: u8) -> Vec<u8> {
    [b"FRAME\n".as_slice(), &[level; 32 * 16]].concat()
}

pub(crate) fn read_json(path: impl AsRef<Path>) -> Value {
    serde_json::from_slice(&fs::read(path).unwrap()).unwrap()
}

/// Returns the items of a JSON array.
#[track_caller]
pub(crate) fn items(array: &Value) -> &[Value] {
    array.as_array().unwrap_or_else(|| panic!("{array} is not an array"))
}

/// Returns the names in a folder, sorted.
pub(crate) fn names_in(folder: impl AsRef<Path>) -> Vec<String> {
    let mut names = Vec::new();
    for entry in fs::read_dir(folder).unwrap() {
        names.push(entry.unwrap().file_name().into_string().unwrap());
    }
    names.sort();
    names
}

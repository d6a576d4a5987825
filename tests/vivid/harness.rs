//! Loads the `vivid` module, and runs shell commands with a time limit.

use std::io::Read;
use std::process::{Child, Command, Stdio};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use serde_json::Value;

/// The longest that a test waits for anything. It is generous, because the guest is emulated.
const WAIT_LIMIT: Duration = Duration::from_secs(300);
const POLL_INTERVAL: Duration = Duration::from_millis(20);

/// Polls until `probe` returns a value, and panics if that takes longer than [`WAIT_LIMIT`].
#[track_caller]
fn eventually_some<T>(awaited: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let started_at = Instant::now();
    loop {
        if let Some(value) = probe() {
            return value;
        }
        assert!(started_at.elapsed() < WAIT_LIMIT, "timed out waiting for {awaited}");
        thread::sleep(POLL_INTERVAL);
    }
}

/// Polls until `condition` holds, and panics if that takes longer than [`WAIT_LIMIT`].
#[track_caller]
pub(crate) fn eventually(awaited: &str, mut condition: impl FnMut() -> bool) {
    eventually_some(awaited, || condition().then_some(()));
}

/// Keeps the `vivid` module loaded until it is dropped.
pub(crate) struct Vivid;

impl Vivid {
    /// Creates one webcam, unless the module's `options` say otherwise.
    pub(crate) fn load(options: &str) -> Self {
        succeed(&format!(
            "modprobe vivid n_devs=1 node_types=0x1 num_inputs=1 input_types=0 {options}"
        ));
        Self
    }
}

impl Drop for Vivid {
    /// Unloading fails while any descriptor of a camera is open, so this also detects leaks.
    fn drop(&mut self) {
        let output = run("rmmod vivid");
        assert!(output.status == 0 || thread::panicking(), "{output:?}");
    }
}

#[derive(Debug)]
pub(crate) struct Output {
    pub(crate) status: i32,
    pub(crate) stdout: String,
    pub(crate) stderr: String,
}

/// A command that is running. Dropping it kills it, so that a failed test leaves no camera in use.
pub(crate) struct Process {
    line: String,
    child: Child,
}

impl Process {
    pub(crate) fn spawn(line: &str) -> Self {
        let child = Command::new("sh")
            .args(["-c", &format!("exec {line}")])
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        Self { line: line.into(), child }
    }

    pub(crate) fn id(&self) -> u32 {
        self.child.id()
    }

    /// Returns the lowest of several counts, because the search for culprits opens files briefly.
    pub(crate) fn lasting_descriptors(&self) -> usize {
        let count = |_| {
            thread::sleep(POLL_INTERVAL);
            std::fs::read_dir(format!("/proc/{}/fd", self.id())).unwrap().count()
        };
        (0..5).map(count).min().unwrap()
    }

    #[track_caller]
    pub(crate) fn assert_running(&mut self) {
        if self.child.try_wait().unwrap().is_some() {
            panic!("the command ended early: {:?}", self.wait());
        }
    }

    /// Blocks until the command has ended, for at most [`WAIT_LIMIT`].
    #[track_caller]
    pub(crate) fn wait(&mut self) -> Output {
        // The pipes are read meanwhile, or the command would block once one is full.
        let stdout = read_in_background(self.child.stdout.take().unwrap());
        let stderr = read_in_background(self.child.stderr.take().unwrap());
        let status = eventually_some(&format!("the end of `{}`", self.line), || {
            let is_all_read = stdout.is_finished() && stderr.is_finished();
            self.child.try_wait().unwrap().filter(|_| is_all_read)
        });
        Output {
            status: status.code().expect("the command was killed by a signal"),
            stdout: stdout.join().unwrap(),
            stderr: stderr.join().unwrap(),
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // Both calls do nothing if the command has been waited for.
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

fn read_in_background(pipe: impl Read + Send + 'static) -> JoinHandle<String> {
    thread::spawn(move || std::io::read_to_string(pipe).unwrap())
}

#[track_caller]
pub(crate) fn run(line: &str) -> Output {
    Process::spawn(line).wait()
}

/// Runs a command that must succeed, and returns its standard output.
#[track_caller]
pub(crate) fn succeed(line: &str) -> String {
    let output = run(line);
    assert_eq!(output.status, 0, "{line}: {}", output.stderr);
    output.stdout
}

/// Runs a command that must succeed, and parses its standard output.
#[track_caller]
pub(crate) fn succeed_with_json(line: &str) -> Value {
    parse_json(&succeed(line))
}

#[track_caller]
pub(crate) fn parse_json(text: &str) -> Value {
    serde_json::from_str(text).unwrap()
}

/// Asserts that a command exits with this `status`, and that its error has all these `phrases`.
#[track_caller]
pub(crate) fn assert_fails(line: &str, status: i32, phrases: &[&str]) {
    let output = run(line);
    assert_eq!(output.status, status, "{line}: {}", output.stderr);
    for phrase in phrases {
        assert!(output.stderr.contains(phrase), "{line}: no {phrase:?} in {}", output.stderr);
    }
}

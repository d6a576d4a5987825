//! A child process that cannot hang a test: each wait and each read fails after `WAIT_LIMIT`.

use std::io::{self, Read, Write};
use std::os::fd::AsFd;
use std::process::{Child, ChildStdin, ChildStdout, Command, ExitStatus};
use std::time::Instant;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Pid, Signal, kill_process};

use super::finished::Finished;
use super::wait::{WAIT_LIMIT, eventually_some};

/// A running child. Dropping it kills the child, so none outlives a test that fails.
pub(crate) struct Process(Child);

impl Process {
    pub(crate) fn start(command: &mut Command) -> Self {
        Self(command.spawn().unwrap_or_else(|error| panic!("cannot start {command:?}: {error}")))
    }

    pub(crate) fn id(&self) -> u32 {
        self.0.id()
    }

    /// Writes to standard input. The bytes must fit in the pipe's buffer, so that this cannot block.
    pub(crate) fn write_input(&mut self, bytes: &[u8]) {
        self.0.stdin.as_mut().unwrap().write_all(bytes).unwrap();
    }

    /// Takes standard input, which then stays open until the caller drops it.
    pub(crate) fn take_input(&mut self) -> ChildStdin {
        self.0.stdin.take().unwrap()
    }

    pub(crate) fn take_stdout(&mut self) -> ChildStdout {
        self.0.stdout.take().unwrap()
    }

    /// Reads standard output up to the first line that contains `words`, and returns that line.
    pub(crate) fn wait_for_output(&mut self, words: &str) -> String {
        read_until_line_with(self.0.stdout.as_mut().unwrap(), words)
    }

    /// Reads standard error up to the first line that contains `words`, and returns that line.
    pub(crate) fn wait_for_log(&mut self, words: &str) -> String {
        read_until_line_with(self.0.stderr.as_mut().unwrap(), words)
    }

    /// Returns whether the process has a thread of this name.
    pub(crate) fn has_thread(&self, name: &str) -> bool {
        let Ok(threads) = std::fs::read_dir(format!("/proc/{}/task", self.id())) else {
            return false;
        };
        threads.flatten().any(|thread| {
            std::fs::read_to_string(thread.path().join("comm"))
                .is_ok_and(|comm| comm.trim() == name)
        })
    }

    pub(crate) fn send(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.0), signal).unwrap();
    }

    pub(crate) fn try_wait(&mut self) -> Option<ExitStatus> {
        self.0.try_wait().unwrap()
    }

    /// Waits for the process to end. Its standard input stays open, and its output is not read.
    #[track_caller]
    pub(crate) fn wait(&mut self) -> ExitStatus {
        eventually_some(|| self.try_wait())
    }

    /// Closes standard input, reads the rest of the output, and waits for the process to end.
    pub(crate) fn finish(mut self) -> Finished {
        self.0.stdin = None;
        let stdout = self.0.stdout.take();
        let stderr = self.0.stderr.take();
        // Both pipes are read at once, because the process blocks when either is full.
        let stderr_reader = std::thread::spawn(move || read_to_end(stderr));
        let stdout = read_to_end(stdout);
        let stderr = stderr_reader.join().unwrap();
        Finished { status: self.wait().code(), stdout, stderr }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // This wait needs no limit, as no process can refuse SIGKILL.
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// Reads up to the first line that contains `words`, and returns that line. Nothing after the line
/// is consumed.
pub(crate) fn read_until_line_with(pipe: impl Read + AsFd, words: &str) -> String {
    let mut reader = TimeLimited::new(pipe);
    let mut line = Vec::new();
    loop {
        let mut byte = [0];
        if let Err(error) = reader.read_exact(&mut byte) {
            panic!("no line with {words:?} came: {error}");
        }
        if byte != *b"\n" {
            line.extend(byte);
            continue;
        }
        let text = String::from_utf8(std::mem::take(&mut line)).unwrap();
        if text.contains(words) {
            return text;
        }
    }
}

fn read_to_end(pipe: Option<impl Read + AsFd>) -> String {
    let mut text = String::new();
    if let Some(pipe) = pipe
        && let Err(error) = TimeLimited::new(pipe).read_to_string(&mut text)
    {
        panic!("the process's output did not end ({error}). So far it is:\n{text}");
    }
    text
}

/// A reader that fails once `WAIT_LIMIT` has passed since its creation.
struct TimeLimited<R> {
    pipe: R,
    deadline: Instant,
}

impl<R> TimeLimited<R> {
    fn new(pipe: R) -> Self {
        Self { pipe, deadline: Instant::now() + WAIT_LIMIT }
    }
}

impl<R: Read + AsFd> Read for TimeLimited<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let time_left = self.deadline.saturating_duration_since(Instant::now());
        let timeout = Timespec::try_from(time_left).unwrap();
        let ready = poll(&mut [PollFd::new(&self.pipe, PollFlags::IN)], Some(&timeout))?;
        if ready == 0 || time_left.is_zero() {
            return Err(io::ErrorKind::TimedOut.into());
        }
        self.pipe.read(buffer)
    }
}

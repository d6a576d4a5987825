//! The child processes that the drills start.

use std::io::{self, BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Command, Stdio};

use crate::base::error::{Error, ErrorKind, Result};
use crate::base::time::{MICROSECOND, Nanos};

/// The hidden subcommand that must pass its arguments to [`helper`](super::helper).
pub const HELPER: &str = "drill-helper";

/// Returns a command that runs this program's [`HELPER`] subcommand.
pub(super) fn helper_command() -> Result<Command> {
    let mut command = Command::new(std::env::current_exe().map_err(cannot("find this program"))?);
    command.arg(HELPER).env("STEADYFRAME_LOG", "off");
    Ok(command)
}

/// Returns a function that turns an I/O error into "cannot `what`: ...".
pub(super) fn cannot(what: &'static str) -> impl Fn(io::Error) -> Error {
    move |error| Error::new(ErrorKind::System, format!("cannot {what}: {error}"))
}

/// A process that causes stalls on request. It reads each stall's length as a line of microseconds,
/// writes a line whenever it is ready for the next, and exits at the end of its input.
pub(crate) struct ChildProcess {
    child: Child,
    replies: BufReader<ChildStdout>,
}

impl ChildProcess {
    /// Starts the process, and blocks until it is ready.
    pub(super) fn start(command: &mut Command) -> Result<Self> {
        command.stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut child = command.spawn().map_err(cannot("start a process"))?;
        let replies = BufReader::new(child.stdout.take().expect("the output is piped"));
        let mut process = Self { child, replies };
        process.wait_until_ready()?;
        Ok(process)
    }

    /// Asks for a stall of this length, and blocks until it is over.
    pub(super) fn stall(&mut self, length: Nanos) -> Result<()> {
        let request = format!("{}\n", length / MICROSECOND);
        let input = self.child.stdin.as_mut().expect("the input is piped");
        input.write_all(request.as_bytes()).map_err(cannot("write to a child process"))?;
        self.wait_until_ready()
    }

    fn wait_until_ready(&mut self) -> Result<()> {
        let reply = match self.replies.read_line(&mut String::new()) {
            Ok(0) => Err(io::ErrorKind::UnexpectedEof.into()),
            Ok(_) => Ok(()),
            Err(error) => Err(error),
        };
        reply.map_err(cannot("read from a child process"))
    }
}

impl Drop for ChildProcess {
    fn drop(&mut self) {
        // `wait` first closes the child's input, which makes it exit.
        let _ = self.child.wait();
    }
}

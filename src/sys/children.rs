//! Supervising a child process, and all the processes that it starts in turn.

use std::io;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, ExitStatus};

use rustix::process::{Pid, Signal, WaitOptions};

/// Makes this process a subreaper: a descendant whose parent ends becomes its child.
pub(crate) fn adopt_orphans() {
    // The call takes a flag, which `rustix` types as a process id. Any id means "on".
    let _ = rustix::process::set_child_subreaper(Some(Pid::INIT));
    // If SIGCHLD was inherited as ignored, Linux would discard the children's exit statuses.
    // SAFETY: the default action runs no code in this process.
    unsafe { libc::signal(libc::SIGCHLD, libc::SIG_DFL) };
}

/// Makes the `command` start with these `signals` ignored.
pub(crate) fn ignore_in(command: &mut Command, signals: Vec<i32>) {
    // SAFETY: the closure runs between fork and exec. It does not allocate, and `signal` is
    // async-signal-safe.
    unsafe {
        command.pre_exec(move || {
            for &signal in &signals {
                libc::signal(signal, libc::SIG_IGN);
            }
            Ok(())
        })
    };
}

/// Returns the id and status of a child that has ended, if one has, without blocking. Fails once
/// no children are left.
pub(crate) fn reap() -> io::Result<Option<(u32, ExitStatus)>> {
    let Some((id, status)) = rustix::process::wait(WaitOptions::NOHANG)? else { return Ok(None) };
    Ok(Some((id.as_raw_pid() as u32, ExitStatus::from_raw(status.as_raw()))))
}

/// Sends a standard (not a real-time) signal to a child. The child must not have been reaped, or
/// another process could have its `id`.
pub(crate) fn signal(id: u32, signal: i32) {
    if let Some(id) = Pid::from_raw(id as i32)
        && let Some(signal) = Signal::from_named_raw(signal)
    {
        let _ = rustix::process::kill_process(id, signal);
    }
}

//! The signal masks of the library's own threads. Signal handlers are left to the program.

use std::io;
use std::time::Duration;

/// Blocks every signal on this thread, except those of a fault, so that other threads handle them.
/// A signal that a call would raise, such as `SIGXFSZ` for a file that has grown too large, becomes
/// that call's error instead.
pub(crate) fn block_all() {
    // SAFETY: the set is filled before it is read, and only this thread's mask changes.
    unsafe {
        let mut signals = std::mem::zeroed();
        libc::sigfillset(&mut signals);
        for fault in [libc::SIGSEGV, libc::SIGBUS, libc::SIGILL, libc::SIGFPE] {
            libc::sigdelset(&mut signals, fault);
        }
        libc::pthread_sigmask(libc::SIG_BLOCK, &signals, std::ptr::null_mut());
    }
}

/// Sleeps, and returns whether the process was stopped and continued meanwhile, by a signal, a
/// debugger or a freezer.
///
/// Linux resumes other sleeps after a stop, but ends `sigtimedwait` with `EINTR`. On a thread that
/// has called [`block_all`], nothing else ends it early.
pub(crate) fn sleep_noticing_a_stop(duration: Duration) -> bool {
    let timeout =
        libc::timespec { tv_sec: duration.as_secs() as _, tv_nsec: duration.subsec_nanos().into() };
    // SAFETY: the set is emptied before it is read, and both it and the timeout outlive the call.
    unsafe {
        let mut no_signals = std::mem::zeroed();
        libc::sigemptyset(&mut no_signals);
        libc::sigtimedwait(&no_signals, std::ptr::null_mut(), &timeout);
    }
    // A wait for no signal always fails, so `errno` is that of this call.
    io::Error::last_os_error().kind() == io::ErrorKind::Interrupted
}

/// Returns whether the terminal sends this signal to this process alone. It sends a hang-up only to
/// the session's leader, and every other signal to the whole foreground process group.
#[cfg(feature = "watch")]
pub(crate) fn is_sent_only_to_this_process(signal: i32) -> bool {
    signal == libc::SIGHUP && is_session_leader()
}

/// The session's id is 0 if its leader is outside our PID namespace, as it can be in a container.
/// `rustix::process::getsid` assumes that the id is never 0, so this uses `libc`.
#[cfg(feature = "watch")]
fn is_session_leader() -> bool {
    // SAFETY: the call takes a number, and touches no memory.
    let session = unsafe { libc::getsid(0) };
    session == rustix::process::getpid().as_raw_pid()
}

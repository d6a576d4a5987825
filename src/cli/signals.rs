//! The command's handling of signals: interruptions, crashes, and what a watched program inherits.
#![allow(unsafe_code)]

use std::io;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use libc::{SIGABRT, SIGBUS, SIGCHLD, SIGFPE, SIGHUP, SIGILL, SIGINT, SIGPIPE, SIGSEGV, SIGTERM};
use rustix::process::{Resource, Rlimit, setrlimit};
use steadyframe::CrashNote;

/// Notes the signals after which a run should end with its report.
pub(crate) struct Interruption(Arc<AtomicBool>);

impl Interruption {
    /// Installs the signal handlers.
    pub(crate) fn catch() -> io::Result<Self> {
        let flag = Arc::new(AtomicBool::new(false));
        signal_hook::flag::register(SIGINT, flag.clone())?;
        signal_hook::flag::register(SIGTERM, flag.clone())?;
        // Under `nohup`, closing the terminal must not end the run.
        if !is_ignored(SIGHUP) {
            signal_hook::flag::register(SIGHUP, flag.clone())?;
        }
        Ok(Self(flag))
    }

    pub(crate) fn has_come(&self) -> bool {
        self.0.load(Relaxed)
    }
}

static WAS_SIGPIPE_IGNORED: AtomicBool = AtomicBool::new(false);

/// The loader runs this before `main`. By then Rust's runtime has set SIGPIPE to be ignored, and
/// the inherited setting is lost.
#[used]
#[unsafe(link_section = ".init_array")]
static NOTE_SIGPIPE: extern "C" fn() = {
    extern "C" fn note_sigpipe() {
        WAS_SIGPIPE_IGNORED.store(is_ignored(SIGPIPE), Relaxed);
    }
    note_sigpipe
};

/// Returns the signals that were ignored when this process started, among those whose handling it
/// changes. A watched program must find them ignored too.
pub(crate) fn inherited_as_ignored() -> Vec<i32> {
    let mut signals = Vec::new();
    if WAS_SIGPIPE_IGNORED.load(Relaxed) {
        signals.push(SIGPIPE);
    }
    if is_ignored(SIGCHLD) {
        signals.push(SIGCHLD);
    }
    signals
}

/// Ends this process by `signal`, as the watched program ended. There is no core dump, because it
/// would show the watcher and not the program.
pub(crate) fn terminate_by(signal: i32) {
    let _ = setrlimit(Resource::Core, Rlimit { current: Some(0), maximum: Some(0) });
    // SAFETY: both calls take only numbers, and the default action runs no code of this process.
    unsafe {
        libc::signal(signal, libc::SIG_DFL);
        libc::raise(signal);
    }
}

pub(crate) fn is_ignored(signal: i32) -> bool {
    // SAFETY: all zeros is a valid `sigaction`. Without a new action, the call only writes the
    // current one there.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &mut action);
        action.sa_sigaction == libc::SIG_IGN
    }
}

/// Makes a crash write `note` to the recording, and then end the process as it would have.
pub(crate) fn install_crash_handler(note: CrashNote) {
    static NOTE: OnceLock<CrashNote> = OnceLock::new();

    extern "C" fn handle_crash(signal: i32) {
        if let Some(note) = NOTE.get() {
            note.write(signal);
        }
        // SAFETY: `raise` is async-signal-safe. `SA_RESETHAND` has restored the default action, so
        // the signal does not come back here.
        unsafe { libc::raise(signal) };
    }

    NOTE.get_or_init(|| note);
    for signal in [SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGABRT] {
        // SAFETY: all zeros is a valid `sigaction`, and the handler is async-signal-safe.
        unsafe {
            let mut action: libc::sigaction = std::mem::zeroed();
            action.sa_sigaction = handle_crash as *const () as usize;
            action.sa_flags = libc::SA_ONSTACK | libc::SA_RESETHAND;
            libc::sigaction(signal, &action, std::ptr::null_mut());
        }
    }
}

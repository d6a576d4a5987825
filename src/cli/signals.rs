//! The signals that end a run.
#![allow(unsafe_code)]

use std::io;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use steadyframe::CrashNote;

/// The flag is set when the run should end with its report.
pub(crate) fn catch_interruptions() -> io::Result<Arc<AtomicBool>> {
    let interrupted = Arc::new(AtomicBool::new(false));
    // Under `nohup` a closed terminal is to change nothing.
    for signal in [SIGINT, SIGTERM].into_iter().chain((!is_ignored(SIGHUP)).then_some(SIGHUP)) {
        signal_hook::flag::register(signal, interrupted.clone())?;
    }
    Ok(interrupted)
}

static WAS_SIGPIPE_IGNORED: AtomicBool = AtomicBool::new(false);

/// Before `main`, by when Rust has had it ignored.
#[used]
#[unsafe(link_section = ".init_array")]
static NOTE_SIGPIPE: extern "C" fn() = {
    extern "C" fn note() {
        WAS_SIGPIPE_IGNORED.store(is_ignored(libc::SIGPIPE), Relaxed);
    }
    note
};

/// Of those that this process changes, the ones that it was started with ignored.
pub(crate) fn inherited_as_ignored() -> Vec<i32> {
    [(libc::SIGPIPE, WAS_SIGPIPE_IGNORED.load(Relaxed)), (libc::SIGCHLD, is_ignored(libc::SIGCHLD))]
        .into_iter()
        .filter_map(|(signal, was)| was.then_some(signal))
        .collect()
}

/// With no core dump, which would be ours.
pub(crate) fn die_of(signal: i32) {
    // SAFETY: the limit outlives its call, and the others take numbers.
    unsafe {
        libc::setrlimit(libc::RLIMIT_CORE, &libc::rlimit { rlim_cur: 0, rlim_max: 0 });
        libc::signal(signal, libc::SIG_DFL);
        libc::raise(signal);
    }
}

pub(crate) fn is_ignored(signal: i32) -> bool {
    // SAFETY: all zeros is a valid action, and with no new one the call only writes the old.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &mut action);
        action.sa_sigaction == libc::SIG_IGN
    }
}

/// From now on a crash completes the recording, and then takes its course.
pub(crate) fn note_crashes(note: CrashNote) {
    static NOTE: OnceLock<CrashNote> = OnceLock::new();
    extern "C" fn handle(signal: i32) {
        NOTE.get().inspect(|note| note.write(signal));
        // SAFETY: a handler may make this call. The default action is back in place.
        unsafe { libc::raise(signal) };
    }
    NOTE.get_or_init(|| note);
    for signal in [libc::SIGSEGV, libc::SIGBUS, libc::SIGILL, libc::SIGFPE, libc::SIGABRT] {
        // SAFETY: all zeros is a valid action, and the handler does only what a handler may.
        unsafe {
            let mut action: libc::sigaction = std::mem::zeroed();
            action.sa_sigaction = handle as *const () as usize;
            action.sa_flags = libc::SA_ONSTACK | libc::SA_RESETHAND;
            libc::sigaction(signal, &action, std::ptr::null_mut());
        }
    }
}

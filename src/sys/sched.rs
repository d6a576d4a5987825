//! The scheduler: priority, affinity and locked memory. A refusal comes with its remedy.

use std::io;
use std::thread::{self, JoinHandle};

use crate::base::error::{Error, ErrorKind, Result};

/// Below the interrupt threads of a real-time kernel (50), on which the camera and the GPU depend.
pub(crate) const PRIORITY: i32 = 45;

pub(crate) fn spawn<T: Send + 'static>(
    name: &str,
    body: impl FnOnce() -> T + Send + 'static,
) -> Result<JoinHandle<T>> {
    thread::Builder::new().name(format!("sf-{name}")).spawn(body).map_err(|error| {
        let remedy = "raise the limit on processes (ulimit -u, or TasksMax= in a systemd unit) or on memory (ulimit -v)";
        Error::new(ErrorKind::System, format!("cannot start the {name} thread: {error}; {remedy}"))
    })
}

fn checked(status: i32) -> io::Result<()> {
    if status == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}

/// By default Linux may wake this thread 50 µs late, to save power.
pub(crate) fn wake_punctually() {
    // SAFETY: the request takes a number, and touches no memory.
    unsafe { libc::prctl(libc::PR_SET_TIMERSLACK, 1 as libc::c_ulong) };
}

/// Puts the thread of this id under `SCHED_FIFO`. Id 0 is the calling thread.
pub(super) fn set_fifo(thread: i32, priority: i32) -> io::Result<()> {
    let parameters = libc::sched_param { sched_priority: priority };
    // SAFETY: `parameters` outlives the call.
    checked(unsafe { libc::sched_setscheduler(thread, libc::SCHED_FIFO, &parameters) })
}

/// Puts this thread under `SCHED_FIFO`.
pub(crate) fn run_first() -> Result<(), String> {
    set_fifo(0, PRIORITY).map_err(|error| {
        format!(
            "SCHED_FIFO was refused: {error}. Allow it with `ulimit -r {PRIORITY}`, or \
             LimitRTPRIO={PRIORITY} in a systemd unit; a container needs --cap-add SYS_NICE. Under \
             RT_GROUP_SCHED a cgroup without a real-time budget refuses even root: \
             `sudo sysctl -w kernel.sched_rt_runtime_us=-1`"
        )
    })
}

/// Which of the process's mappings have their pages kept in memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum LockedMappings {
    Current,
    CurrentAndFuture,
}

impl LockedMappings {
    /// Under a finite limit, locking future mappings would make `mmap`, `malloc` and new threads
    /// fail anywhere in the process once that is reached. `CAP_IPC_LOCK` lifts the limit only until
    /// the process drops it, so it does not count.
    fn safe_under(limit: libc::rlim_t) -> Self {
        if limit == libc::RLIM_INFINITY { Self::CurrentAndFuture } else { Self::Current }
    }

    /// Pages are locked as they are first touched. Faulting all of them in would read every mapped
    /// file, and commit every thread's whole stack.
    fn flags(self) -> i32 {
        match self {
            Self::Current => libc::MCL_ONFAULT | libc::MCL_CURRENT,
            Self::CurrentAndFuture => libc::MCL_ONFAULT | libc::MCL_CURRENT | libc::MCL_FUTURE,
        }
    }
}

/// The soft `RLIMIT_MEMLOCK`, or zero if it cannot be read.
fn lock_limit() -> libc::rlim_t {
    let mut limits = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: `limits` is valid for writing.
    unsafe { libc::getrlimit(libc::RLIMIT_MEMLOCK, &mut limits) };
    limits.rlim_cur
}

/// Locks as much of the process's memory as is safe.
pub(crate) fn lock_memory() -> Result<LockedMappings, String> {
    let mappings = LockedMappings::safe_under(lock_limit());
    // SAFETY: the call changes no memory's contents.
    let status = unsafe { libc::mlockall(mappings.flags()) };
    checked(status).map(|()| mappings).map_err(|error| {
        format!(
            "locking memory was refused: {error}. Allow it with `ulimit -l unlimited`, or \
             LimitMEMLOCK=infinity in a systemd unit; a container needs --cap-add IPC_LOCK"
        )
    })
}

/// The CPUs that this thread may run on.
pub(crate) fn allowed_cpus() -> Vec<usize> {
    // SAFETY: all zeros is an empty set; the call is given its size, and each index lies inside it.
    unsafe {
        let mut set: libc::cpu_set_t = std::mem::zeroed();
        libc::sched_getaffinity(0, size_of_val(&set), &mut set);
        (0..libc::CPU_SETSIZE as usize).filter(|&cpu| libc::CPU_ISSET(cpu, &set)).collect()
    }
}

/// Keeps this thread on one CPU.
pub(crate) fn pin_to(cpu: usize) -> Result<(), String> {
    // SAFETY: all zeros is an empty set, the index lies inside it, and the call is given its size.
    let status = unsafe {
        let mut set: libc::cpu_set_t = std::mem::zeroed();
        if cpu < libc::CPU_SETSIZE as usize {
            libc::CPU_SET(cpu, &mut set);
        }
        libc::sched_setaffinity(0, size_of_val(&set), &set)
    };
    checked(status).map_err(|_| {
        format!(
            "CPU {cpu} was refused: it is absent, offline or outside this process's cpuset. \
             Give --cpu one of {:?}",
            allowed_cpus()
        )
    })
}

/// The CPU that this thread is on.
pub(crate) fn current_cpu() -> u32 {
    // SAFETY: the call takes nothing.
    unsafe { libc::sched_getcpu() }.max(0) as u32
}

/// Linux's number for this thread. A signal handler may ask.
pub(crate) fn thread_id() -> u32 {
    // SAFETY: the call takes nothing. glibc has no wrapper before 2.30.
    unsafe { libc::syscall(libc::SYS_gettid) as u32 }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn future_mappings_are_locked_only_where_no_limit_could_make_them_fail() {
        let locks_future =
            |limit| LockedMappings::safe_under(limit).flags() & libc::MCL_FUTURE != 0;
        assert!(locks_future(libc::RLIM_INFINITY));
        assert!(!locks_future(64 << 10));
        assert!(!locks_future(1 << 40));
    }
}

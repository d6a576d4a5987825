//! Threads and the scheduler: priority, affinity and locked memory. Each error names its remedy.

use std::io;
use std::num::NonZeroU64;
use std::thread::{self, JoinHandle};

use rustix::mm::MlockAllFlags;
use rustix::process::Resource;
use rustix::thread::CpuSet;

use crate::base::error::{Error, ErrorKind, Result};

/// The `SCHED_FIFO` priority of the frame thread. It is below that of a real-time kernel's
/// interrupt threads (50), on which the camera and the GPU depend.
pub(crate) const PRIORITY: i32 = 45;

/// The name of each of the library's own threads begins with this.
pub(crate) const THREAD_PREFIX: &str = "sf-";

/// Starts a thread that is called `sf-{name}`.
pub(crate) fn spawn<T: Send + 'static>(
    name: &str,
    body: impl FnOnce() -> T + Send + 'static,
) -> Result<JoinHandle<T>> {
    thread::Builder::new().name(format!("{THREAD_PREFIX}{name}")).spawn(body).map_err(|error| {
        let remedy = "raise the limit on processes (ulimit -u, or TasksMax= in a systemd unit) or \
                      on memory (ulimit -v)";
        Error::new(ErrorKind::System, format!("cannot start the {name} thread: {error}; {remedy}"))
    })
}

/// Sets this thread's timer slack to 1 ns. By default Linux may wake a thread 50 µs late, to save
/// power.
pub(crate) fn minimize_timer_slack() {
    let _ = rustix::thread::set_current_timer_slack(Some(NonZeroU64::MIN));
}

/// Puts a thread under `SCHED_FIFO`. A `thread_id` of 0 means the calling thread.
pub(super) fn set_fifo(thread_id: i32, priority: i32) -> io::Result<()> {
    set_policy(thread_id, libc::SCHED_FIFO, priority)
}

/// Keeps this thread from preempting others when it wakes. It still gets its share of a CPU.
pub(crate) fn run_in_background() {
    let _ = set_policy(0, libc::SCHED_BATCH, 0);
}

/// Lets this thread run only on CPU time that no other wants. It cannot undo that without privileges.
#[cfg(feature = "run")]
pub(crate) fn run_when_idle() {
    let _ = set_policy(0, libc::SCHED_IDLE, 0);
}

fn set_policy(thread_id: i32, policy: i32, priority: i32) -> io::Result<()> {
    let parameters = libc::sched_param { sched_priority: priority };
    // SAFETY: `parameters` outlives the call, which only reads it.
    let status = unsafe { libc::sched_setscheduler(thread_id, policy, &parameters) };
    if status == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}

/// Puts this thread under `SCHED_FIFO`, at [`PRIORITY`].
pub(crate) fn set_realtime_priority() -> Result<(), String> {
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
    /// Returns the most that is safe to lock under this `RLIMIT_MEMLOCK`. `None` is no limit.
    ///
    /// Under a finite limit, locking future mappings would make `mmap`, `malloc` and new threads
    /// fail anywhere in the process once the limit is reached. `CAP_IPC_LOCK` does not count, as it
    /// lifts the limit only until the process drops the capability.
    fn safe_under(limit: Option<u64>) -> Self {
        match limit {
            None => Self::CurrentAndFuture,
            Some(_) => Self::Current,
        }
    }

    /// Returns the flags for `mlockall`. Pages are locked as they are first touched, since faulting
    /// all of them in would read every mapped file and commit every thread's whole stack.
    fn flags(self) -> MlockAllFlags {
        let current = MlockAllFlags::ONFAULT | MlockAllFlags::CURRENT;
        match self {
            Self::Current => current,
            Self::CurrentAndFuture => current | MlockAllFlags::FUTURE,
        }
    }
}

/// Locks as much of the process's memory as is safe, and returns how much that is.
pub(crate) fn lock_memory() -> Result<LockedMappings, String> {
    let soft_limit = rustix::process::getrlimit(Resource::Memlock).current;
    let mappings = LockedMappings::safe_under(soft_limit);
    rustix::mm::mlockall(mappings.flags()).map_err(|error| {
        format!(
            "locking memory was refused: {error}. Allow it with `ulimit -l unlimited`, or \
             LimitMEMLOCK=infinity in a systemd unit; a container needs --cap-add IPC_LOCK"
        )
    })?;
    Ok(mappings)
}

/// Returns the CPUs that this thread may run on.
pub(crate) fn allowed_cpus() -> Vec<usize> {
    let allowed = rustix::thread::sched_getaffinity(None).unwrap_or_default();
    (0..CpuSet::MAX_CPU).filter(|&cpu| allowed.is_set(cpu)).collect()
}

/// Returns how many CPUs the machine has, those that are offline included.
pub(crate) fn cpu_count() -> u32 {
    // SAFETY: the call takes a number, and touches no memory.
    let count = unsafe { libc::sysconf(libc::_SC_NPROCESSORS_CONF) };
    count.max(1) as u32
}

/// Returns whether a thread of any process may run on only one CPU.
pub(crate) fn is_pinned(thread_id: u32) -> bool {
    let Some(thread) = rustix::process::Pid::from_raw(thread_id as i32) else { return false };
    rustix::thread::sched_getaffinity(Some(thread)).is_ok_and(|allowed| allowed.count() == 1)
}

/// Keeps this thread on one CPU.
pub(crate) fn pin_to(cpu: usize) -> Result<(), String> {
    // A number beyond the set leaves it empty, which Linux refuses.
    let mut set = CpuSet::new();
    if cpu < CpuSet::MAX_CPU {
        set.set(cpu);
    }
    rustix::thread::sched_setaffinity(None, &set).map_err(|_| {
        format!(
            "CPU {cpu} was refused: it is absent, offline or outside this process's cpuset. \
             Give --cpu one of {:?}",
            allowed_cpus()
        )
    })
}

/// Returns the CPU that this thread is on.
///
/// The frame thread asks for each frame. On Arm, `rustix` always makes a system call for this,
/// while a recent glibc needs none.
pub(crate) fn current_cpu() -> u32 {
    // SAFETY: the call takes no arguments.
    let cpu = unsafe { libc::sched_getcpu() };
    cpu.max(0) as u32
}

/// Returns Linux's id for this thread. This is a bare system call, so it is async-signal-safe.
pub(crate) fn thread_id() -> u32 {
    rustix::thread::gettid().as_raw_pid() as u32
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn future_mappings_are_locked_only_where_no_limit_could_make_them_fail() {
        let locks_future =
            |limit| LockedMappings::safe_under(limit).flags().contains(MlockAllFlags::FUTURE);
        assert!(locks_future(None));
        assert!(!locks_future(Some(64 << 10)));
        assert!(!locks_future(Some(1 << 40)));
    }

    #[test]
    fn a_thread_is_pinned_to_an_allowed_cpu_and_to_no_other() {
        let pin_self = || {
            let cpu = allowed_cpus().pop().unwrap();
            pin_to(cpu).unwrap();
            assert_eq!(allowed_cpus(), [cpu]);
            assert!(pin_to(CpuSet::MAX_CPU).unwrap_err().contains("was refused"));
            assert_eq!(allowed_cpus(), [cpu]);
        };
        thread::spawn(pin_self).join().unwrap();
    }
}

//! A driver's kernel threads: how long they wait for a CPU, and raising their priority.

use std::fs::{self, File};
use std::path::Path;

use super::sched;
use super::stat::Stat;
use super::usage::read_schedstat;
use crate::base::time::Nanos;

/// Above the frame thread, which spins while it waits for their frame.
const PRIORITY: i32 = sched::PRIORITY + 1;
/// In the flags of `/proc/PID/stat`.
const PF_KTHREAD: u64 = 0x0020_0000;
/// Linux cuts a thread's name off there.
const LONGEST_NAME: usize = 15;

struct KernelThread {
    id: i32,
    schedstat: Option<File>,
    run_queue: Nanos,
}

#[derive(Default)]
pub(crate) struct KernelThreads(Vec<KernelThread>);

/// When it started, if `stat` is that of a kernel thread of this `name`.
fn start_time(stat: &str, name: &str) -> Option<u64> {
    let stat = Stat::parse(stat)?;
    let field = |number| stat.field(number)?.parse::<u64>().ok();
    let has_name =
        stat.name == name || stat.name.len() >= LONGEST_NAME && name.starts_with(stat.name);
    (has_name && field(9)? & PF_KTHREAD != 0).then(|| field(22))?
}

impl KernelThreads {
    /// The `count` threads of this `name` that started last. Several cameras' threads can have one
    /// name, so call this as soon as a stream has started. `root` is that of `/proc`.
    pub(crate) fn newest(root: &Path, name: &str, count: usize) -> Self {
        let find = |entry: fs::DirEntry| {
            let id: i32 = entry.file_name().to_str()?.parse().ok()?;
            let stat = fs::read_to_string(entry.path().join("stat")).ok()?;
            Some((start_time(&stat, name)?, id, entry.path()))
        };
        let entries = fs::read_dir(root.join("proc")).into_iter().flatten().flatten();
        let mut found: Vec<_> = entries.filter_map(find).collect();
        found.sort_unstable();
        let open = |(_, id, folder): (u64, i32, std::path::PathBuf)| KernelThread {
            id,
            schedstat: File::open(folder.join("schedstat")).ok(),
            run_queue: 0,
        };
        Self(found.into_iter().rev().take(count).map(open).collect())
    }

    pub(crate) fn is_measured(&self) -> bool {
        self.0.iter().any(|thread| thread.schedstat.is_some())
    }

    /// The longest that one of them spent on the run queue since the last lap. It allocates nothing.
    pub(crate) fn run_queue_lap(&mut self) -> Nanos {
        let lap = |thread: &mut KernelThread| {
            let [_, total, _] = read_schedstat(thread.schedstat.as_ref()?)?;
            Some(total.saturating_sub(std::mem::replace(&mut thread.run_queue, total)))
        };
        self.0.iter_mut().filter_map(lap).max().unwrap_or(0)
    }

    /// Puts them under `SCHED_FIFO`. They end with their stream, so nothing needs to be put back.
    pub(crate) fn run_first(&self) -> Result<(), String> {
        let raised = self.0.iter().try_for_each(|thread| sched::set_fifo(thread.id, PRIORITY));
        raised.map_err(|error| {
            format!(
                "the camera driver's threads keep their ordinary priority, so load can delay a \
                 frame: {error}. Run as root, or add CAP_SYS_NICE to the systemd unit's \
                 AmbientCapabilities and CapabilityBoundingSet"
            )
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const NAME: &str = "vi-output, imx219 9-0010";
    /// Linux gives no thread so high a number.
    const NO_THREAD: u32 = 5_000_000;

    fn add_thread(root: &Path, id: u32, name: &str, flags: u64, started: u64, run_queue: u64) {
        let folder = root.join(format!("proc/{id}"));
        fs::create_dir_all(&folder).unwrap();
        let stat =
            format!("{id} ({name}) S 2 0 0 0 -1 {flags} 0 0 0 0 0 0 0 0 20 0 1 0 {started} 0\n");
        fs::write(folder.join("stat"), stat).unwrap();
        fs::write(folder.join("schedstat"), format!("1 {run_queue} 1\n")).unwrap();
    }

    #[test]
    fn the_newest_kernel_threads_of_a_name_are_measured() {
        let root = tempfile::tempdir().unwrap();
        let add = |id, name, flags, started, run_queue| {
            add_thread(root.path(), NO_THREAD + id, name, flags, started, run_queue)
        };
        add(9, &NAME[..15], PF_KTHREAD, 100, 9000);
        add(1, &NAME[..15], PF_KTHREAD, 200, 10);
        add(2, NAME, PF_KTHREAD | 0x40, 200, 20);
        add(3, &NAME[..15], 0, 300, 9000);
        add(4, "vi", PF_KTHREAD, 300, 9000);
        let mut threads = KernelThreads::newest(root.path(), NAME, 2);
        assert_eq!(threads.run_queue_lap(), 20);
        add(1, &NAME[..15], PF_KTHREAD, 200, 510);
        assert_eq!([threads.run_queue_lap(), threads.run_queue_lap()], [500, 0]);
        assert!(threads.run_first().unwrap_err().contains("CAP_SYS_NICE"));
        assert!(!KernelThreads::newest(root.path(), "uvc", 2).is_measured());
    }

    #[test]
    fn a_thread_is_raised_exactly_if_this_process_has_the_right() {
        let raise_self = || {
            let root = tempfile::tempdir().unwrap();
            add_thread(root.path(), sched::thread_id(), NAME, PF_KTHREAD, 1, 0);
            let is_raised = KernelThreads::newest(root.path(), NAME, 2).run_first().is_ok();
            // SAFETY: the call takes a number, and touches no memory.
            let policy = unsafe { libc::sched_getscheduler(0) };
            assert_eq!(policy == libc::SCHED_FIFO, is_raised);
        };
        std::thread::spawn(raise_self).join().unwrap();
    }
}

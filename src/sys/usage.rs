//! What Linux counts for a thread. A reading takes three system calls, so it is made between
//! frames and never inside one.

use std::fs::File;
use std::os::unix::fs::FileExt;

use crate::base::time;
use crate::base::usage::Usage;

/// Measures the thread that made it.
pub(crate) struct Meter {
    schedstat: Option<File>,
    last: Usage,
}

impl Meter {
    pub(crate) fn new() -> Self {
        let mut meter = Self {
            schedstat: File::open("/proc/thread-self/schedstat").ok(),
            last: Usage::default(),
        };
        // Without the kernel's SCHED_INFO the file is missing, or says that we never ran.
        if meter.schedstat().is_none_or(|[.., time_slices]| time_slices == 0) {
            meter.schedstat = None;
        }
        meter.lap();
        meter
    }

    pub(crate) fn counts_run_queue(&self) -> bool {
        self.schedstat.is_some()
    }

    /// Its counts since the thread began.
    pub(crate) fn totals(&mut self) -> Usage {
        self.lap();
        self.last
    }

    /// All since the last lap, which counts as busy. It allocates nothing.
    pub(crate) fn lap(&mut self) -> Usage {
        // SAFETY: all zeros is a valid `rusage`, and the call only writes to it.
        let counts = unsafe {
            let mut counts: libc::rusage = std::mem::zeroed();
            libc::getrusage(libc::RUSAGE_THREAD, &mut counts);
            counts
        };
        let now = Usage {
            run_queue: self.schedstat().map_or(0, |[_, waited, _]| waited),
            busy: time::now(),
            on_cpu: time::on_cpu(),
            minor_faults: counts.ru_minflt as u64,
            major_faults: counts.ru_majflt as u64,
            sleeps: counts.ru_nvcsw as u64,
            preemptions: counts.ru_nivcsw as u64,
        };
        now.since(std::mem::replace(&mut self.last, now))
    }

    fn schedstat(&self) -> Option<[u64; 3]> {
        read_schedstat(self.schedstat.as_ref()?)
    }
}

/// A thread's time on a CPU, its time on the run queue, and its time slices. It allocates nothing.
pub(super) fn read_schedstat(file: &File) -> Option<[u64; 3]> {
    let mut text = [0; 64];
    let length = file.read_at(&mut text, 0).ok()?;
    let mut numbers =
        str::from_utf8(&text[..length]).ok()?.split_ascii_whitespace().map(str::parse);
    Some([numbers.next()?.ok()?, numbers.next()?.ok()?, numbers.next()?.ok()?])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lap_counts_what_happened_in_it() {
        let mut meter = Meter::new();
        let mut pages = memmap2::MmapMut::map_anon(64 << 12).unwrap();
        pages.fill(1);
        std::thread::sleep(std::time::Duration::from_millis(50));
        let usage = meter.lap();
        assert!(usage.minor_faults >= 4 && usage.sleeps >= 1 && usage.on_cpu > 0, "{usage:?}");
        assert!(usage.away() >= 40 * time::MILLISECOND, "{usage:?}");
    }
}

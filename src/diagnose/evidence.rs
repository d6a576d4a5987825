//! The measurements that can explain a delay.

use serde::{Deserialize, Serialize};

use crate::base::time::{MICROSECOND, MILLISECOND, Nanos};

/// The most that one minor page fault is assumed to cost. A fault may map sixteen pages, and may do
/// so under a hypervisor.
const MINOR_FAULT_COST: Nanos = 25 * MICROSECOND;

/// Returns the longest delay that this many minor page faults can explain.
pub(super) fn minor_fault_time(faults: u64) -> Nanos {
    faults.saturating_mul(MINOR_FAULT_COST)
}

/// The longest timer tick, which is the error of a thread's time in Linux.
const TICK: Nanos = 4 * MILLISECOND;

/// Like [`minor_fault_time`], for a span that spent `in_kernel` in Linux. A user's code often has
/// thousands of cheap faults, and their count alone would then explain any delay.
pub(super) fn minor_fault_time_within(faults: u64, in_kernel: Nanos) -> Nanos {
    // Clearing a huge page takes far longer than other faults. A few faults prove nothing, as they
    // come with any system call that takes long.
    const HUGE_FAULT_COST: Nanos = 2 * MILLISECOND;
    const FEWEST_HUGE_FAULTS: u64 = 64;

    let of_small_pages = minor_fault_time(faults).min(in_kernel.saturating_add(TICK));
    if faults < FEWEST_HUGE_FAULTS {
        return of_small_pages;
    }
    of_small_pages.max(faults.saturating_mul(HUGE_FAULT_COST).min(in_kernel))
}

/// Returns how much of a user's span its major page faults can explain. Their length is not
/// measured, so it is the span's time off the CPU, up to what a slow disk needs for that many.
pub(super) fn major_fault_time(faults: u64, off_cpu: Nanos) -> Nanos {
    const SLOWEST_READ: Nanos = 20 * MILLISECOND;
    off_cpu.min(faults.saturating_mul(SLOWEST_READ))
}

/// A measurement that accounts for a delay. Reports and recordings use the names of the variants
/// and of their fields, so those must not change.
///
/// A field `by_us` is the time beyond the usual. For `Overrun`, and in a steadily late run, it is
/// the whole time.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub(crate) enum Evidence {
    /// The thread was ready to run, and waited for a CPU. `cpu` is known only for the frame thread.
    RunQueue { waited_us: f64, cpu: Option<u32>, preemptions: u64 },
    /// The whole process was stopped, for at most this long.
    Stopped { at_most_us: f64 },
    /// The process's cgroup had used up its CPU quota, and was kept from running for this long.
    CpuQuota { throttled_us: f64 },
    /// A real-time thread waited for its CPU, whose real-time budget had been used up.
    RealtimeThrottled { waited_us: f64 },
    /// The thread was not running, although it had not chosen to sleep.
    Away { away_us: f64, preemptions: u64 },
    /// The thread had a major page fault, or enough minor ones to explain the delay.
    PageFaults { minor: u64, major: u64 },
    /// The thread slept inside a driver call.
    AsleepInCall { asleep_us: f64, sleeps: u64 },
    /// The thread kept running on the CPU inside a driver call.
    SpinningInCall { on_cpu_us: f64 },
    /// The kernels, or their last blocks, had to wait for the GPU.
    StartedLate { late_by_us: f64 },
    /// Several kernels ran longer than usual at once, as they do when they share the GPU.
    StretchedTogether { kernels: u32, by_us: f64 },
    /// One stage started on time, and ran longer than usual.
    RanLong { by_us: f64 },
    /// One stage ran longer than usual while another process ran kernels.
    TimeSliced { by_us: f64 },
    /// Stages ran longer than usual while other traffic crossed the GPU's PCIe link.
    BusTraffic { by_us: f64, mb_per_s: u64, usual_mb_per_s: u64 },
    /// Stages ran longer than usual while the memory controller was busier than usual.
    MemoryLoad { by_us: f64, busy_mhz: u64, usual_busy_mhz: u64 },
    /// The GPU's clock was lower than usual.
    GpuClock { mhz: u64, usual_mhz: u64, celsius: Option<f64> },
    /// The limit on the CPU's clock was lower than usual.
    CpuClock { mhz: u64, usual_mhz: u64, celsius: Option<f64> },
    /// Work ran long soon after the board had over-current events.
    OverCurrent { events: u64 },
    /// The kernels started late, and the GPU had been powered down.
    RailGated { late_by_us: f64 },
    /// Every slot had results that the consumer held or had yet to take.
    NoFreeSlot { slots: u32 },
    /// The source completed the frame after it was due.
    DeliveredLate { late_by_us: f64 },
    /// There was a gap: a frame was due, and none came for this long.
    Silent { for_us: f64 },
    /// The frame was due during a gap, and came after the gap.
    CatchingUp,
    /// The source left frames out, and no delay was measured that explains why.
    Lost { frames: u64 },
    /// The source sent incomplete or damaged frames.
    Damaged { frames: u64 },
    /// A thread of the camera's driver, or the thread that reads a pipe, waited for a CPU.
    DriverRunQueue { waited_us: f64 },
    /// MJPEG or packed samples took long to decode, or waited for the decoder.
    SlowDecoding { by_us: f64 },
    /// Frames are missing from the file of saved frames that is being played.
    NotSaved { frames: u64 },
    /// Frames came at more than twice their rate, so they had to wait or were skipped.
    Burst { frames: u64, within_us: f64 },
    /// The previous frame was still being processed.
    Overrun { by_us: f64 },
    /// A call was slow in the run's first frame.
    FirstFrame { in_call_us: f64 },
    /// A call had not returned when the hang limit was reached.
    GivenUp { after_us: f64 },

    // The evidence that only `stalls` gives, for a watched program.
    /// The call waited for the program's own GPU work.
    OwnGpuWork { by_us: f64 },
    /// The call waited longer than usual for GPU work, while other processes had the GPU open.
    SharedGpu { by_us: f64 },
    /// The program's kernel waited for another of its kernels.
    QueuedBehind { waited_us: f64 },
    /// An allocation or a free took the time itself, rather than waiting for GPU work.
    Allocating { by_us: f64 },
    /// The thread slept on a lock, or on another futex.
    SleptOnLock { by_us: f64, sleeps: u64 },
    /// The call initialised something, or was the first of its kind.
    FirstTime { in_call_us: f64 },

    // The evidence that only `loans` gives, for a consumer.
    /// The time went before the results were ready, in the frame's latency.
    SlowResults { by_us: f64 },
    /// The results were ready, and waited for the other frames of their set.
    AwaitedPartners { by_us: f64 },
    /// The results were ready, and waited for the consumer to take them.
    NotTaken { by_us: f64 },
    /// Newer results replaced those of this many frames before the consumer came for them.
    NeverTaken { frames: u64 },
    /// The consumer's own work took the time.
    OwnWork { by_us: f64 },
    /// The consumer's thread waited for a CPU.
    ConsumerRunQueue { waited_us: f64 },
    /// The consumer's thread had page faults.
    ConsumerPageFaults { minor: u64, major: u64 },
    /// These results came after a reader in another process had hung or died.
    ReaderGone { frames: u64 },

    // The evidence for a span that the user named, in a loan or in a monitored loop.
    /// The program's garbage collector ran during the span.
    GarbageCollection { for_us: f64 },

    // The evidence for a span of a monitored loop. A watched program's gaps have the first two.
    /// The thread ran on a CPU. `in_kernel_us` is the whole span's time in Linux.
    Computed { by_us: f64, in_kernel_us: f64 },
    /// The thread had chosen to sleep, as it does for I/O, a lock or a timer.
    Slept { by_us: f64, sleeps: u64 },
    /// The frame was on its way from one thread to another.
    HandedOver { by_us: f64 },
    /// The time went between the frame's capture and the start of the loop's work on it.
    Stale { by_us: f64 },
    /// The program said that its work on the frame had failed.
    MarkedFailed,
}

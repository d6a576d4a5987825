//! Causes, and the numbers behind them. A cause is derived from its evidence, so there is never
//! one without. Both are written to reports and recordings under these names.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Cause {
    Preempted,
    PageFault,
    DriverBlocked,
    GpuBusy,
    SlowKernel,
    Throttled,
    SlowConsumer,
    Camera,
    Backlog,
    Startup,
    Hang,
    Unknown,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub(crate) enum Evidence {
    /// `cpu` is not known for a branch of the CPU backend.
    RunQueue {
        waited_us: f64,
        cpu: Option<u32>,
        preemptions: u64,
    },
    /// The whole process was stopped, for at most this long.
    Stopped {
        at_most_us: f64,
    },
    /// The thread neither ran nor chose to sleep.
    Away {
        away_us: f64,
        preemptions: u64,
    },
    PageFaults {
        minor: u64,
        major: u64,
    },
    AsleepInCall {
        asleep_us: f64,
        sleeps: u64,
    },
    SpinningInCall {
        on_cpu_us: f64,
    },
    StartedLate {
        late_by_us: f64,
    },
    StretchedTogether {
        kernels: u32,
        by_us: f64,
    },
    RanLong {
        by_us: f64,
    },
    GpuClock {
        mhz: u64,
        usual_mhz: u64,
        celsius: Option<f64>,
    },
    CpuClock {
        mhz: u64,
        usual_mhz: u64,
        celsius: Option<f64>,
    },
    OverCurrent {
        events: u64,
    },
    RailGated {
        late_by_us: f64,
    },
    NoFreeSlot {
        slots: u32,
    },
    DeliveredLate {
        late_by_us: f64,
    },
    /// A gap: no frame came for so long after one was due.
    Silent {
        for_us: f64,
    },
    /// The frame was due in a gap, and came after it.
    CatchingUp,
    /// The source left these out, and no time that was measured says why.
    Lost {
        frames: u64,
    },
    Damaged {
        frames: u64,
    },
    /// The kernel threads that hand a camera's frames over, or the thread that reads a pipe.
    DriverRunQueue {
        waited_us: f64,
    },
    /// MJPEG or packed samples, with any wait for the decoder.
    SlowDecoding {
        by_us: f64,
    },
    NotSaved {
        frames: u64,
    },
    Burst {
        frames: u64,
        within_us: f64,
    },
    Overrun {
        by_us: f64,
    },
    FirstFrame {
        in_call_us: f64,
    },
    GivenUp {
        after_us: f64,
    },
    /// These three are of a watched program.
    OwnGpuWork {
        by_us: f64,
    },
    SharedGpu {
        by_us: f64,
    },
    FirstTime {
        in_call_us: f64,
    },
    /// The rest are of loans.
    SlowResults {
        by_us: f64,
    },
    NotTaken {
        by_us: f64,
    },
    /// Newer results replaced those of so many frames.
    NeverTaken {
        frames: u64,
    },
    OwnWork {
        by_us: f64,
    },
    ConsumerRunQueue {
        waited_us: f64,
    },
    ConsumerPageFaults {
        minor: u64,
        major: u64,
    },
}

impl Cause {
    pub(crate) const ALL: [Self; 12] = [
        Self::Preempted,
        Self::PageFault,
        Self::DriverBlocked,
        Self::GpuBusy,
        Self::SlowKernel,
        Self::Throttled,
        Self::SlowConsumer,
        Self::Camera,
        Self::Backlog,
        Self::Startup,
        Self::Hang,
        Self::Unknown,
    ];

    pub(crate) fn of(evidence: Option<Evidence>) -> Self {
        use Evidence::*;
        match evidence {
            Some(
                RunQueue { .. }
                | Stopped { .. }
                | Away { .. }
                | ConsumerRunQueue { .. }
                | DriverRunQueue { .. },
            ) => Self::Preempted,
            Some(PageFaults { .. } | ConsumerPageFaults { .. }) => Self::PageFault,
            Some(AsleepInCall { .. } | SpinningInCall { .. }) => Self::DriverBlocked,
            Some(StartedLate { .. } | StretchedTogether { .. } | SharedGpu { .. }) => Self::GpuBusy,
            Some(RanLong { .. } | OwnGpuWork { .. }) => Self::SlowKernel,
            Some(GpuClock { .. } | CpuClock { .. } | OverCurrent { .. } | RailGated { .. }) => {
                Self::Throttled
            }
            Some(NoFreeSlot { .. } | NotTaken { .. } | NeverTaken { .. } | OwnWork { .. }) => {
                Self::SlowConsumer
            }
            Some(
                DeliveredLate { .. }
                | Silent { .. }
                | CatchingUp
                | Lost { .. }
                | Damaged { .. }
                | SlowDecoding { .. }
                | NotSaved { .. }
                | Burst { .. },
            ) => Self::Camera,
            Some(Overrun { .. } | SlowResults { .. }) => Self::Backlog,
            Some(FirstFrame { .. } | FirstTime { .. }) => Self::Startup,
            Some(GivenUp { .. }) => Self::Hang,
            None => Self::Unknown,
        }
    }
}

impl std::fmt::Display for Cause {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.pad(serde_json::json!(self).as_str().unwrap_or_default())
    }
}

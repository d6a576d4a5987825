//! The causes of a delay, and which evidence stands for which cause.

use serde::{Deserialize, Serialize};

use super::Evidence;

/// Why a frame was delayed. A cause is always derived from [`Evidence`], so none is given without
/// a measurement to support it. Reports, metrics and recordings use these names, in snake case.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Cause {
    /// A thread had work, but was kept from running.
    Preempted,
    PageFault,
    /// A driver call took long, and GPU work of the caller's own does not explain that.
    DriverBlocked,
    /// Other work occupied the GPU.
    GpuBusy,
    /// A stage, or a watched program's own GPU work, ran long.
    SlowKernel,
    /// A clock was lowered, or the GPU was powered down.
    Throttled,
    SlowConsumer,
    /// The source was at fault, whether or not it is a camera.
    Camera,
    /// Earlier work on this frame, or on the one before, had not finished.
    Backlog,
    /// Something was slow because it happened for the first time.
    Startup,
    Hang,
    /// The program's garbage collector ran.
    GarbageCollection,
    /// The user's own code ran long on the CPU.
    SlowCode,
    /// The user's own code slept for long.
    Blocked,
    /// Stages ran long while other work loaded the memory or the bus.
    MemoryBusy,
    /// No evidence accounts for the delay.
    Unknown,
}

impl Cause {
    /// Every cause. The metrics have a series for each.
    pub(crate) const ALL: [Self; 16] = [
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
        Self::GarbageCollection,
        Self::SlowCode,
        Self::Blocked,
        Self::MemoryBusy,
        Self::Unknown,
    ];

    /// Returns the cause that the evidence stands for.
    pub(crate) fn of(evidence: Option<Evidence>) -> Self {
        use Evidence::*;
        let Some(evidence) = evidence else { return Self::Unknown };
        match evidence {
            RunQueue { .. }
            | Stopped { .. }
            | CpuQuota { .. }
            | RealtimeThrottled { .. }
            | Away { .. }
            | ConsumerRunQueue { .. }
            | DriverRunQueue { .. } => Self::Preempted,
            PageFaults { .. } | ConsumerPageFaults { .. } => Self::PageFault,
            AsleepInCall { .. } | SpinningInCall { .. } | Allocating { .. } => Self::DriverBlocked,
            StartedLate { .. }
            | StretchedTogether { .. }
            | SharedGpu { .. }
            | TimeSliced { .. }
            | QueuedBehind { .. } => Self::GpuBusy,
            BusTraffic { .. } | MemoryLoad { .. } => Self::MemoryBusy,
            RanLong { .. } | OwnGpuWork { .. } => Self::SlowKernel,
            GpuClock { .. } | CpuClock { .. } | OverCurrent { .. } | RailGated { .. } => {
                Self::Throttled
            }
            NoFreeSlot { .. }
            | NotTaken { .. }
            | NeverTaken { .. }
            | OwnWork { .. }
            | ReaderGone { .. } => Self::SlowConsumer,
            DeliveredLate { .. }
            | Silent { .. }
            | CatchingUp
            | Lost { .. }
            | Damaged { .. }
            | SlowDecoding { .. }
            | NotSaved { .. }
            | Burst { .. } => Self::Camera,
            Overrun { .. }
            | SlowResults { .. }
            | AwaitedPartners { .. }
            | HandedOver { .. }
            | Stale { .. } => Self::Backlog,
            FirstFrame { .. } | FirstTime { .. } => Self::Startup,
            GivenUp { .. } => Self::Hang,
            GarbageCollection { .. } => Self::GarbageCollection,
            Computed { .. } => Self::SlowCode,
            Slept { .. } | SleptOnLock { .. } => Self::Blocked,
            MarkedFailed => Self::Unknown,
        }
    }
}

impl std::fmt::Display for Cause {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.pad(serde_json::json!(self).as_str().unwrap_or_default())
    }
}

//! The kinds of drill, and the cause that each should be diagnosed with.

use crate::base::named::named_enum;
use crate::base::time::{MILLISECOND, Nanos};
use crate::diagnose::Cause;

/// The frame period of every drill's run.
pub(super) const PERIOD: Nanos = 5 * MILLISECOND;

named_enum! {
    /// A way to stall a frame.
    pub enum Drill as "drill" {
        /// Other threads spin on the frame thread's CPU.
        BusyThread = "busy-thread",
        /// The process gets SIGSTOP, and then SIGCONT.
        Sigstop = "sigstop",
        /// The driver's code is paged out, or on the CPU a capture buffer.
        EvictedPages = "evicted-pages",
        /// Another thread allocates and frees device memory.
        Malloc = "malloc",
        /// A long kernel fills the GPU from another stream.
        OtherStream = "other-stream",
        /// A long kernel fills the GPU from another process.
        OtherProcess = "other-process",
        /// `tensor` runs long.
        SlowKernel = "slow-kernel",
        /// The consumer has asked for every frame, and sleeps.
        SlowConsumer = "slow-consumer",
        /// The source sleeps before a frame.
        LateSource = "late-source",
        /// A kernel outlasts the hang limit.
        StuckCall = "stuck-call",
    }
}

impl Drill {
    /// Returns the cause that the diagnosis should find.
    pub(super) fn cause(self) -> Cause {
        match self {
            Self::BusyThread | Self::Sigstop => Cause::Preempted,
            Self::EvictedPages => Cause::PageFault,
            Self::Malloc => Cause::DriverBlocked,
            Self::OtherStream | Self::OtherProcess => Cause::GpuBusy,
            Self::SlowKernel => Cause::SlowKernel,
            Self::SlowConsumer => Cause::SlowConsumer,
            Self::LateSource => Cause::Camera,
            Self::StuckCall => Cause::Hang,
        }
    }

    pub(super) fn needs_gpu(self) -> bool {
        matches!(
            self,
            Self::Malloc
                | Self::OtherStream
                | Self::OtherProcess
                | Self::SlowKernel
                | Self::StuckCall
        )
    }
}

//! The public settings that choose a backend, and how it submits work and waits for it.

use crate::base::named::named_enum;

named_enum! {
    /// What computes the results.
    #[derive(Default)]
    pub enum Backend as "backend" {
        /// CUDA if its driver is installed, and otherwise the CPU. A driver that is there but
        /// fails is an error.
        #[default]
        Auto = "auto",
        /// The first visible GPU.
        Cuda = "cuda",
        /// The CPU, with a thread for each branch.
        Cpu = "cpu",
    }
}

named_enum! {
    /// The submit mode: how a frame's work is given to the GPU. All modes give the same results.
    #[derive(Default)]
    pub enum Submit as "way to submit" {
        /// The quickest mode that the driver supports. This is [`Armed`](Self::Armed) only for a
        /// pipeline that is [alone on the GPU](crate::Pipeline::alone_on_gpu).
        #[default]
        Auto = "auto",
        /// Makes a CUDA call for each launch, event and synchronize. Each call is timed, so the
        /// report can show which one stalls.
        Streams = "streams",
        /// Launches one CUDA graph for each frame. The host then polls the done words, and makes
        /// no further call.
        Graph = "graph",
        /// Makes no CUDA call between a frame's arrival and its results. The graph is launched in
        /// advance, and waits at a gate that one store to memory opens. While it waits, any
        /// device-wide synchronize in the process, including `cudaFree`, blocks until the next
        /// frame, or for 100 ms at most.
        Armed = "armed",
    }
}

named_enum! {
    /// How the frame thread waits.
    #[derive(Default)]
    pub enum Wait as "wait policy" {
        /// Sleeps until just before a frame is due, and spins from then until its results are ready.
        #[default]
        Hybrid = "hybrid",
        /// Never spins. This uses the least CPU time, and adds some tens of microseconds of latency.
        Sleep = "sleep",
        /// Spins between frames too. This gives the least latency, and uses a whole core.
        Spin = "spin",
    }
}

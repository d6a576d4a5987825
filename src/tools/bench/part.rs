//! The things that a benchmark can measure.

use crate::base::named::named_enum;

named_enum! {
    /// What can be measured.
    pub enum Part as "part" {
        /// `--submit streams` without zero-copy: the frame is copied to the GPU, and the results back.
        Copy = "copy",
        /// `--submit streams`.
        Streams = "streams",
        /// `--submit graph`.
        Graph = "graph",
        /// `--submit armed`.
        Armed = "armed",
        /// Each kernel alone, and a kernel that only reads the frame.
        Kernels = "kernels",
        /// The ways for the CPU to read the tensor.
        Reads = "reads",
    }
}

//! The kernels' arguments, as the host writes them.
//!
//! Each struct has a twin in `kernels/` or `include/steadyframe.cuh`, where its fields are
//! explained. A pointer there is a `u64` here, which holds the GPU's address. If you change a struct,
//! change its twin, the twin's assertions and the list in `tests.rs` too.

use bytemuck::{Pod, Zeroable};

use crate::image::{COLOUR_SHIFT, Levels};
use crate::plan::Geometry;

/// The threads in a block, for every kernel.
pub(super) const BLOCK: u32 = 256;
/// The warps in a block.
pub(super) const WARPS: u32 = BLOCK / 32;
/// The pixels of a row that a warp of `unpack` takes at a time.
pub(super) const RUN: u32 = 512;
/// The most pixels of a row that a warp of a tensor's kernel takes at a time.
pub(super) const SEGMENT: u32 = 128;

/// Everything that changes from frame to frame. A CUDA graph fixes its kernels' arguments, so the
/// kernels read these values from mapped memory.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Job {
    pub(crate) ticket: u32,
    pub(crate) skip: u32,
    pub(crate) input: u64,
    pub(crate) picture: u64,
    pub(crate) previous: u64,
    pub(crate) results: u64,
    /// For a frame of several planes, this holds the plane shifts instead.
    pub(crate) levels: Levels,
}

impl Job {
    /// Stores the plane shifts, which share their place with the levels.
    pub(super) fn set_plane_shifts(&mut self, shifts: [i64; 2]) {
        let shifts = bytemuck::bytes_of(&shifts);
        bytemuck::bytes_of_mut(&mut self.levels)[..shifts.len()].copy_from_slice(shifts);
    }
}

/// The copy of the job in device memory that `unpack` hands on to the other blocks and stages.
#[repr(C)]
pub(super) struct Relay {
    pub(super) job: Job,
    pub(super) first_pass_ran: u64,
    pub(super) ready: u32,
}

/// The first part of every kernel's argument.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Stage {
    pub(crate) job: u64,
    pub(crate) blocks_done: u64,
    pub(crate) index: u32,
    pub(crate) result_offset: u32,
}

/// The coefficients from YUV to RGB. Each is a whole number times a power of two, so a float holds it
/// exactly, and the kernel computes the same levels as the CPU backend.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Colour {
    pub(super) black: f32,
    pub(super) luma_gain: f32,
    pub(super) red_v: f32,
    pub(super) green_u: f32,
    pub(super) green_v: f32,
    pub(super) blue_u: f32,
}

impl From<crate::image::Colour> for Colour {
    /// Scales fixed-point coefficients for the kernel, which holds luma and the levels of RGB as
    /// fractions of 256.
    fn from(fixed: crate::image::Colour) -> Self {
        /// The kernel reads a luma sample as a float that is this much too large. Subtracting
        /// black removes the excess too.
        const BIAS: i32 = 1 << 23;
        let fraction = |coefficient: i32| coefficient as f32 / (256 << COLOUR_SHIFT) as f32;
        Self {
            black: -((BIAS + fixed.black) as f32) / 256.0,
            luma_gain: fraction(256 * fixed.luma_gain),
            red_v: fraction(fixed.red_v),
            green_u: fraction(fixed.green_u),
            green_v: fraction(fixed.green_v),
            blue_u: fraction(fixed.blue_u),
        }
    }
}

/// Where one plane lies in the frame, in bytes.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Plane {
    pub(super) offset: u32,
    pub(super) stride: u32,
}

/// The part of the frame that `unpack` reads.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Part {
    /// The width and height.
    pub(crate) size: [u32; 2],
    /// The column and row at which the picture begins within the part.
    pub(crate) skip: [u32; 2],
    /// Whether columns and whether rows are written in reverse.
    pub(crate) mirrors: [u32; 2],
    pub(crate) red: u32,
}

/// The planes that a pass of `unpack` writes.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Targets {
    pub(super) intermediate: u64,
    pub(super) writes_luma: u32,
    /// The RGB is written for each job whose ticket has any of these bits.
    pub(super) rgb_tickets: u32,
}

/// The rows that share a row of chroma, with a bit for each that is kept for the tensors.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct RowGroup {
    pub(super) top: u16,
    pub(super) kept: u16,
}

/// The argument of a pass of `unpack`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Unpack {
    pub(crate) stage: Stage,
    pub(crate) geometry: Geometry,
    pub(crate) mapped_job: u64,
    pub(crate) relay: u64,
    pub(crate) channel_sums: u64,
    pub(crate) tones: u64,
    pub(crate) row_groups: u64,
    pub(crate) kept_frame: u64,
    pub(crate) targets: Targets,
    pub(crate) planes: [Plane; 3],
    pub(crate) part: Part,
    pub(crate) colour: Colour,
    pub(crate) row_group_count: u32,
    pub(crate) is_last_pass: u32,
    /// Explicit padding.
    pub(crate) unused: u32,
}

/// Where a kernel finds the picture's pixels in device memory.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Reading {
    pub(super) words: u64,
    pub(super) origins: u64,
    pub(super) offsets: u64,
    pub(super) map_pitch: u32,
    pub(super) origin: i32,
    pub(super) step_x: i32,
    pub(super) step_y: i32,
}

/// The argument of the pass that makes the picture from the intermediate one.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Remap {
    pub(super) pass: Unpack,
    pub(super) reading: Reading,
}

/// The argument of that pass if it can also write the distorted picture.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct RemapBoth {
    pub(super) remap: Remap,
    pub(super) distorted: Reading,
    pub(super) offset: u32,
    pub(super) tickets: u32,
}

/// The shape of a tensor, and its elements.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct TensorOutput {
    /// The width and height of the whole tensor.
    pub(super) size: [u32; 2],
    /// The left and top of the rectangle that the picture fills.
    pub(super) offset: [u32; 2],
    /// The width and height of that rectangle.
    pub(super) inner: [u32; 2],
    pub(super) element_bytes: u32,
    pub(super) channels: u32,
    pub(super) is_interleaved: u32,
    pub(super) is_bgr: u32,
    pub(super) on_device: u32,
    pub(super) segment: u32,
    pub(super) scale: [f32; 3],
    pub(super) bias: [f32; 3],
}

/// The tables of a bilinear filter.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Taps {
    pub(super) columns: u64,
    pub(super) rows: u64,
    pub(super) blends_columns: u32,
    /// Explicit padding.
    pub(super) unused: u32,
}

/// The argument of the kernels `tensor` and `tensor_lens`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Tensor {
    pub(super) stage: Stage,
    pub(super) output: TensorOutput,
    pub(super) taps: Taps,
    pub(super) reading: Reading,
}

/// Where a colour component's samples lie in the frame.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Component {
    pub(super) offset: u32,
    pub(super) stride: u32,
    pub(super) byte: u32,
    pub(super) step: u32,
    pub(super) shift_x: u32,
    pub(super) shift_y: u32,
}

/// The argument of the kernels in `tensor_direct.cu`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Direct {
    pub(super) stage: Stage,
    pub(super) output: TensorOutput,
    pub(super) taps: Taps,
    pub(super) kept_frame: u64,
    pub(super) components: [Component; 3],
    pub(super) colour: Colour,
    pub(super) planes: u32,
    pub(super) group_shift: u32,
    pub(super) group_bytes: u32,
    /// Explicit padding.
    pub(super) unused: u32,
}

/// The argument of the kernel `tensor_antialias`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Antialias {
    pub(super) stage: Stage,
    pub(super) output: TensorOutput,
    pub(super) columns: u64,
    pub(super) rows: u64,
    pub(super) weights: u64,
    pub(super) reading: Reading,
}

/// The argument of the `corners` kernel.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Corners {
    pub(super) stage: Stage,
    pub(super) geometry: Geometry,
    pub(super) threshold: u32,
    /// Explicit padding.
    pub(super) unused: u32,
}

/// The argument of the `stats` kernel.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Stats {
    pub(super) stage: Stage,
    pub(super) geometry: Geometry,
    pub(super) totals: u64,
}

/// The argument of a custom branch's kernel.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Custom {
    pub(super) stage: Stage,
    pub(super) geometry: Geometry,
}

/// The faults that the selftest can switch on in the `faulty_tensor` kernel.
#[derive(Default)]
#[repr(C)]
pub(crate) struct Fault {
    pub(crate) signal_early: u32,
    pub(crate) trap: u32,
    pub(crate) delay_us: u32,
}

/// The argument of the `faulty_tensor` kernel.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Faulty {
    pub(crate) tensor: Tensor,
    pub(crate) fault: u64,
}

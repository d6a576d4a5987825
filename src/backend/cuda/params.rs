//! The kernels' arguments, field for field as in `kernels/`.

use bytemuck::{Pod, Zeroable};

use crate::image::{COLOUR_SHIFT, Levels};
use crate::plan::Geometry;

/// Threads a block, in every kernel.
pub(super) const BLOCK: u32 = 256;
pub(super) const WARPS: u32 = BLOCK / 32;
/// Pixels of a row that a warp of `unpack` takes at a time.
pub(super) const RUN: u32 = 512;

/// Everything that changes from frame to frame.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Job {
    pub(crate) ticket: u32,
    pub(crate) skip: u32,
    pub(crate) input: u64,
    pub(crate) picture: u64,
    pub(crate) previous: u64,
    pub(crate) results: u64,
    pub(crate) levels: Levels,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Stage {
    pub(crate) job: u64,
    pub(crate) blocks_done: u64,
    pub(crate) index: u32,
    pub(crate) result_offset: u32,
}

/// Each is exact, as it is a whole number times a power of two.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Colour([f32; 6]);

impl From<crate::image::Colour> for Colour {
    /// The kernel takes luma as a share of 256, from a float that is 2²³ too large, and gives its
    /// levels as shares of 256 too.
    fn from(it: crate::image::Colour) -> Self {
        let share = |fixed: i32| fixed as f32 / (256 << COLOUR_SHIFT) as f32;
        let black = -(((1 << 23) + it.black) as f32) / 256.0;
        Self([
            black,
            share(256 * it.luma_gain),
            share(it.red_v),
            share(it.green_u),
            share(it.green_v),
            share(it.blue_u),
        ])
    }
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Part {
    pub(crate) size: [u32; 2],
    pub(crate) skip: [u32; 2],
    pub(crate) is_turned: u32,
    pub(crate) red: u32,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Unpack {
    pub(crate) stage: Stage,
    pub(crate) geometry: Geometry,
    pub(crate) mapped_job: u64,
    pub(crate) relay: u64,
    pub(crate) channel_sums: u64,
    pub(crate) tones: u64,
    /// Each plane's offset and stride.
    pub(crate) planes: [[u32; 2]; 3],
    pub(crate) part: Part,
    pub(crate) colour: Colour,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Tensor {
    pub(super) stage: Stage,
    pub(super) geometry: Geometry,
    pub(super) taps: u64,
    pub(super) size: [u32; 2],
    pub(super) offset: [u32; 2],
    pub(super) inner: [u32; 2],
    pub(super) is_f32: u32,
    pub(super) on_device: u32,
    pub(super) scale: [f32; 3],
    pub(super) bias: [f32; 3],
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Corners {
    pub(super) stage: Stage,
    pub(super) geometry: Geometry,
    pub(super) threshold: u32,
    pub(super) unused: u32,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Stats {
    pub(super) stage: Stage,
    pub(super) geometry: Geometry,
    pub(super) totals: u64,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Custom {
    pub(super) stage: Stage,
    pub(super) geometry: Geometry,
}

#[cfg(test)]
mod tests {
    use std::mem::offset_of;

    use super::*;
    use crate::plan::Signal;

    macro_rules! offsets {
        ($type:ty: $($field:ident),+) => { [$(offset_of!($type, $field)),+] };
    }

    #[test]
    fn what_users_ptx_reads_and_writes_stays_where_it_is() {
        assert_eq!(offsets!(Job: ticket, skip, picture, previous, results), [0, 4, 16, 24, 32]);
        assert_eq!(offsets!(Stage: job, blocks_done, index, result_offset), [0, 8, 16, 20]);
        assert_eq!(offsets!(Geometry: width, height, pitch, rgb_offset), [0, 4, 8, 12]);
        assert_eq!(offsets!(Custom: stage, geometry), [0, 24]);
        assert_eq!(
            offsets!(Signal: started_at, last_block_at, ended_at, started, done),
            [0, 8, 16, 24, 28]
        );
        assert_eq!((size_of::<Custom>(), size_of::<Signal>(), BLOCK), (40, 64, 256));
    }
}

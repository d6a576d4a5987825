//! Access to the memory of a sample.

use super::abi::{MapInfo, VideoFrame};
use super::api::api;
use super::cuda;
use super::sample::Sample;

/// `GST_MAP_READ`.
const READ: u32 = 1;
/// `GST_MAP_CUDA`, which asks CUDA memory for the GPU's address.
const ON_GPU: u32 = 1 << 17;

/// Where one plane lies, in the CPU's or the GPU's address space.
#[derive(Clone, Copy, Debug)]
pub(crate) struct PlaneView {
    pub(crate) address: u64,
    pub(crate) stride: usize,
    /// How many bytes from `address` on are mapped.
    pub(crate) bytes: usize,
}

/// A sample whose memory is mapped for reading.
pub(crate) struct Mapping {
    /// These are boxed because an allocator may keep a mapping's address until it is unmapped.
    mapped: Mapped,
    sample: Sample,
}

enum Mapped {
    Video(Box<VideoFrame>),
    Bytes(Box<MapInfo>),
}

// SAFETY: any thread may read a mapping and end it.
unsafe impl Send for Mapping {}

impl Mapping {
    /// Maps raw video for the CPU, as its video meta or else its caps lay it out.
    pub(crate) fn video(sample: Sample) -> Option<Self> {
        Self::video_with(sample, READ)
    }

    /// Maps raw video in CUDA memory for the GPU, once the GPU has finished writing it.
    pub(crate) fn video_on_gpu(sample: Sample) -> Option<Self> {
        let mapping = Self::video_with(sample, READ | ON_GPU)?;
        cuda::wait_for_writes(&mapping.sample);
        Some(mapping)
    }

    fn video_with(sample: Sample, flags: u32) -> Option<Self> {
        let info = sample.video_info()?;
        // SAFETY: the buffer is live, and all zeros are a valid struct for the call to fill.
        unsafe {
            let mut frame = Box::new(std::mem::zeroed());
            let is_mapped =
                (api().gst_video_frame_map)(&mut *frame, &info, sample.buffer_ptr(), flags);
            (is_mapped != 0).then(|| Self { mapped: Mapped::Video(frame), sample })
        }
    }

    /// Maps the buffer as one run of bytes, which is returned as a plane without a stride.
    pub(crate) fn bytes(sample: Sample) -> Option<Self> {
        // SAFETY: the buffer is live, and all zeros are a valid struct for the call to fill.
        unsafe {
            let mut info = Box::new(std::mem::zeroed());
            let is_mapped = (api().gst_buffer_map)(sample.buffer_ptr(), &mut *info, READ);
            (is_mapped != 0).then(|| Self { mapped: Mapped::Bytes(info), sample })
        }
    }

    /// Returns the planes, in the order of the format. A negative stride is returned as zero.
    pub(crate) fn planes(&self) -> Vec<PlaneView> {
        let view = |start: *mut u8, stride: i32, map: &MapInfo| {
            let skipped = start.addr().checked_sub(map.data.addr());
            PlaneView {
                address: start.expose_provenance() as u64,
                stride: stride.max(0) as usize,
                bytes: skipped.map_or(0, |skipped| map.size.saturating_sub(skipped)),
            }
        };
        let frame = match &self.mapped {
            Mapped::Bytes(map) => return vec![view(map.data, 0, map)],
            Mapped::Video(frame) => frame,
        };
        // SAFETY: a mapped frame points to its format's description, which is static.
        let count = unsafe { (*frame.info.format).planes } as usize;
        let plane = |index: usize| {
            let map = &frame.maps[if frame.meta.is_null() { 0 } else { index }];
            view(frame.planes[index], frame.info.strides[index], map)
        };
        (0..count).map(plane).collect()
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: each call undoes the one that mapped the buffer, which is still alive.
        unsafe {
            match &mut self.mapped {
                Mapped::Video(frame) => (api().gst_video_frame_unmap)(&mut **frame),
                Mapped::Bytes(info) => {
                    (api().gst_buffer_unmap)(self.sample.buffer_ptr(), &mut **info)
                }
            }
        }
    }
}

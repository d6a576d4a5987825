//! A sample: one buffer, with its caps and its times.

use std::ffi::{CStr, c_void};
use std::ptr::NonNull;

use super::abi::{Buffer, FORMAT_TIME, NONE, Pointer, Segment, VideoInfo};
use super::api::{api, text};
use crate::base::time::Nanos;

/// One reference to a sample that has a buffer. The buffer is not reused while it lives.
pub(crate) struct Sample(NonNull<c_void>);

// SAFETY: a sample counts its references atomically, and is not written to while it is shared.
unsafe impl Send for Sample {}

/// What a sample's caps say of its picture.
pub(crate) struct Caps {
    /// The media type, such as `video/x-raw`.
    pub(crate) media: String,
    pub(crate) memory: MemoryKind,
    /// GStreamer's name of the pixel format. It is empty if the caps have none.
    pub(crate) format: String,
    pub(crate) size: (u32, u32),
    /// `None` if the rate is variable or unknown.
    pub(crate) fps: Option<f64>,
    /// Whether the caps state `matrix` and `is_full_range`. Otherwise both are GStreamer's defaults.
    pub(crate) has_colorimetry: bool,
    pub(crate) matrix: ColourMatrix,
    pub(crate) is_full_range: bool,
    pub(crate) is_interlaced: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum MemoryKind {
    /// Memory that is mapped for the CPU to read.
    System,
    Cuda,
    Nvmm,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum ColourMatrix {
    /// The picture is RGB or grey, or its matrix is unknown.
    None,
    Bt601,
    Bt709,
    /// BT.2020, or another that the kernels lack.
    Other,
}

impl Sample {
    /// # Safety
    /// `pointer` must be null, or a reference to a sample that the caller gives up.
    pub(super) unsafe fn adopt(pointer: Pointer) -> Option<Self> {
        let sample = Self(NonNull::new(pointer)?);
        (!sample.buffer_ptr().is_null()).then_some(sample)
    }

    pub(super) fn buffer_ptr(&self) -> *mut Buffer {
        // SAFETY: the sample is live.
        unsafe { (api().gst_sample_get_buffer)(self.0.as_ptr()) }
    }

    /// Returns the buffer's stamp as a running time of the pipeline, if it has one.
    pub(crate) fn running_time(&self) -> Option<Nanos> {
        let api = api();
        // SAFETY: the sample keeps its buffer and its segment alive.
        unsafe {
            let pts = (*self.buffer_ptr()).pts;
            let segment = (api.gst_sample_get_segment)(self.0.as_ptr());
            if pts == NONE || segment.cast::<Segment>().as_ref()?.format != FORMAT_TIME {
                return None;
            }
            let time = (api.gst_segment_to_running_time)(segment, FORMAT_TIME, pts);
            (time != NONE).then_some(time)
        }
    }

    /// Returns the number that the source gave the frame, if it numbers them.
    pub(crate) fn frame_number(&self) -> Option<u64> {
        // SAFETY: the sample keeps its buffer alive.
        let (offset, end) =
            unsafe { ((*self.buffer_ptr()).offset, (*self.buffer_ptr()).offset_end) };
        // Other elements put a position in bytes there.
        (offset != NONE && end == offset + 1).then_some(offset)
    }

    /// Returns whether a driver or a decoder has marked the frame as damaged.
    pub(crate) fn is_corrupted(&self) -> bool {
        /// `GST_BUFFER_FLAG_CORRUPTED`.
        const CORRUPTED: u32 = 1 << 8;
        // SAFETY: the sample keeps its buffer alive.
        unsafe { (*self.buffer_ptr()).mini_object.flags & CORRUPTED != 0 }
    }

    /// Returns the layout that the caps imply, if they are those of raw video.
    pub(super) fn video_info(&self) -> Option<VideoInfo> {
        let (caps, structure) = self.caps_ptr()?;
        // SAFETY: the caps are live, and all zeros are a valid struct for the call to fill.
        unsafe {
            if text((api().gst_structure_get_name)(structure))? != "video/x-raw" {
                return None;
            }
            let mut info = std::mem::zeroed();
            ((api().gst_video_info_from_caps)(&mut info, caps) != 0).then_some(info)
        }
    }

    /// Returns the caps and their structure, both of which the sample keeps alive.
    fn caps_ptr(&self) -> Option<(Pointer, Pointer)> {
        let api = api();
        // SAFETY: the sample is live, and the caps are checked to have a structure.
        unsafe {
            let caps = (api.gst_sample_get_caps)(self.0.as_ptr());
            let has_structure = !caps.is_null() && (api.gst_caps_get_size)(caps) > 0;
            has_structure.then(|| (caps, (api.gst_caps_get_structure)(caps, 0)))
        }
    }

    pub(crate) fn caps(&self) -> Option<Caps> {
        let api = api();
        let (caps, structure) = self.caps_ptr()?;
        // SAFETY: the structure is live, and owns the string.
        let string =
            |name: &CStr| unsafe { text((api.gst_structure_get_string)(structure, name.as_ptr())) };
        let number = |name: &CStr| {
            let mut value = 0;
            // SAFETY: the structure is live.
            unsafe { (api.gst_structure_get_int)(structure, name.as_ptr(), &mut value) };
            value.max(0) as u32
        };
        // SAFETY: the caps are live, and own their features.
        let has_feature = |name: &CStr| unsafe {
            (api.gst_caps_features_contains)((api.gst_caps_get_features)(caps, 0), name.as_ptr())
                != 0
        };
        let memory = if has_feature(c"memory:NVMM") {
            MemoryKind::Nvmm
        } else if has_feature(c"memory:CUDAMemory") {
            MemoryKind::Cuda
        } else {
            MemoryKind::System
        };
        let mut frames = 0;
        let mut seconds = 0;
        // SAFETY: the structure is live, and owns its name.
        let media = unsafe {
            (api.gst_structure_get_fraction)(
                structure,
                c"framerate".as_ptr(),
                &mut frames,
                &mut seconds,
            );
            text((api.gst_structure_get_name)(structure))?
        };
        let info = self.video_info();
        Some(Caps {
            media,
            memory,
            format: string(c"format").unwrap_or_default(),
            size: (number(c"width"), number(c"height")),
            fps: (frames > 0 && seconds > 0).then(|| f64::from(frames) / f64::from(seconds)),
            has_colorimetry: string(c"colorimetry").is_some(),
            // The numbers are those of `GstVideoColorMatrix`, `GstVideoColorRange` and
            // `GstVideoInterlaceMode`.
            matrix: match info.as_ref().map_or(0, |info| info.matrix) {
                0 | 1 => ColourMatrix::None,
                3 => ColourMatrix::Bt709,
                4 => ColourMatrix::Bt601,
                _ => ColourMatrix::Other,
            },
            is_full_range: info.as_ref().is_some_and(|info| info.range == 1),
            is_interlaced: info.is_some_and(|info| info.interlace_mode == 1),
        })
    }

    /// Returns the buffer's memory, if it has exactly one. The sample keeps it alive.
    pub(super) fn only_memory(&self) -> Option<Pointer> {
        let api = api();
        // SAFETY: the buffer is live, and is checked to have that memory.
        unsafe {
            let has_one = (api.gst_buffer_n_memory)(self.buffer_ptr()) == 1;
            has_one.then(|| (api.gst_buffer_peek_memory)(self.buffer_ptr(), 0))
        }
    }

    /// Returns a number that tells the buffer's one memory from all others, until that is freed.
    pub(crate) fn memory_id(&self) -> Option<usize> {
        self.only_memory().map(|memory| memory.addr())
    }

    /// Returns whether the buffer's one memory comes from an allocator of this type.
    pub(crate) fn has_memory_type(&self, name: &CStr) -> bool {
        // SAFETY: the memory is live.
        let is_of_type = |memory| unsafe { (api().gst_memory_is_type)(memory, name.as_ptr()) != 0 };
        self.only_memory().is_some_and(is_of_type)
    }

    /// Has `callback` run, on any thread, just before the buffer's one memory is freed. A pool's
    /// memory lives on through many frames.
    pub(crate) fn before_memory_is_freed<F: FnOnce() + Send + 'static>(&self, callback: F) {
        unsafe extern "C" fn notify<F: FnOnce()>(callback: Pointer, _memory: Pointer) {
            // SAFETY: the data is the box that is made below, and GStreamer calls this once.
            (unsafe { Box::from_raw(callback.cast::<F>()) })();
        }
        let Some(memory) = self.only_memory() else { return };
        let callback = Box::into_raw(Box::new(callback));
        // SAFETY: the memory is live, and `notify` takes the box back.
        unsafe { (api().gst_mini_object_weak_ref)(memory, notify::<F>, callback.cast()) }
    }
}

impl Clone for Sample {
    fn clone(&self) -> Self {
        // SAFETY: the sample is live, and the new reference goes to the clone.
        unsafe { (api().gst_mini_object_ref)(self.0.as_ptr()) };
        Self(self.0)
    }
}

impl Drop for Sample {
    fn drop(&mut self) {
        // SAFETY: this reference is ours.
        unsafe { (api().gst_mini_object_unref)(self.0.as_ptr()) }
    }
}

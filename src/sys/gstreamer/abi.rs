//! The public structs and constants of GStreamer and GLib that are used here. GStreamer keeps their
//! layout for all of its 1.x releases. A struct that is only read through a pointer ends after its
//! last field that is needed.

use std::ffi::{c_char, c_int, c_void};

/// Any object whose fields are not read.
pub(super) type Pointer = *mut c_void;
/// `gboolean`.
pub(super) type Bool = c_int;

/// `GST_CLOCK_TIME_NONE`, and `GST_BUFFER_OFFSET_NONE`.
pub(super) const NONE: u64 = u64::MAX;
/// `GST_FORMAT_TIME`.
pub(super) const FORMAT_TIME: c_int = 3;
/// `GST_VIDEO_MAX_PLANES`.
pub(super) const MAX_PLANES: usize = 4;

#[repr(C)]
pub(super) struct GError {
    pub(super) domain: u32,
    pub(super) code: c_int,
    pub(super) message: *const c_char,
}

#[derive(Default)]
#[repr(C)]
pub(super) struct GValue {
    pub(super) value_type: usize,
    pub(super) data: [i64; 2],
}

#[repr(C)]
pub(super) struct MiniObject {
    object_type: usize,
    references: c_int,
    lock_state: c_int,
    pub(super) flags: u32,
    private: [Pointer; 5],
}

#[repr(C)]
pub(super) struct Buffer {
    pub(super) mini_object: MiniObject,
    pool: Pointer,
    pub(super) pts: u64,
    dts: u64,
    duration: u64,
    pub(super) offset: u64,
    pub(super) offset_end: u64,
}

#[repr(C)]
pub(super) struct Segment {
    flags: u32,
    rates: [f64; 2],
    pub(super) format: c_int,
}

#[repr(C)]
pub(super) struct Message {
    mini_object: MiniObject,
    pub(super) kind: u32,
    timestamp: u64,
    pub(super) source: Pointer,
}

#[repr(C)]
pub(super) struct Query {
    mini_object: MiniObject,
    pub(super) kind: u32,
}

#[repr(C)]
pub(super) struct PadProbeInfo {
    kind: u32,
    id: usize,
    pub(super) data: Pointer,
}

#[repr(C)]
pub(super) struct MapInfo {
    memory: Pointer,
    flags: u32,
    pub(super) data: *mut u8,
    pub(super) size: usize,
    private: [Pointer; 9],
}

#[repr(C)]
pub(super) struct VideoFormatInfo {
    format: c_int,
    name: *const c_char,
    description: *const c_char,
    flags: u32,
    bits: u32,
    components: u32,
    shift_depth_and_pixel_stride: [u32; 12],
    pub(super) planes: u32,
}

#[repr(C)]
pub(super) struct VideoInfo {
    pub(super) format: *const VideoFormatInfo,
    pub(super) interlace_mode: c_int,
    flags: u32,
    width: c_int,
    height: c_int,
    size: usize,
    views: c_int,
    chroma_site: u32,
    pub(super) range: c_int,
    pub(super) matrix: c_int,
    transfer_and_primaries: [c_int; 2],
    aspect_ratio_and_rate: [c_int; 4],
    offsets: [usize; MAX_PLANES],
    pub(super) strides: [c_int; MAX_PLANES],
    private: [Pointer; 4],
}

#[repr(C)]
pub(super) struct VideoFrame {
    pub(super) info: VideoInfo,
    flags: u32,
    buffer: *mut Buffer,
    /// Null if the buffer has no video meta. One mapping then covers all the planes.
    pub(super) meta: Pointer,
    id: c_int,
    pub(super) planes: [*mut u8; MAX_PLANES],
    pub(super) maps: [MapInfo; MAX_PLANES],
    private: [Pointer; 4],
}

// The sizes of the structs that GStreamer writes to, as its headers give them on 64-bit Linux.
const _: () = {
    assert!(size_of::<MiniObject>() == 64);
    assert!(size_of::<MapInfo>() == 104);
    assert!(size_of::<VideoInfo>() == 152);
    assert!(size_of::<VideoFrame>() == 664);
};

//! One frame's results as C structs, and the functions that end its loan.

use std::ffi::{CString, c_char, c_void};
use std::ptr::null;
use std::time::UNIX_EPOCH;

use steadyframe::options::support::count_of;
use steadyframe::{ChannelOrder, DevicePicture, Overdue, TensorLayout};

use crate::boundary::{Result, Status, c_str_at, catch_errors, require_non_null, required};

/// The unpacked picture. The addresses are the GPU's. They are null with `--omit-picture`.
#[repr(C)]
#[derive(Default)]
pub struct Picture {
    pub width: u32,
    pub height: u32,
    /// The number of pixels from one row to the next, in both planes.
    pub pitch: u32,
    /// The luma plane, with one byte a pixel.
    pub luma: *const c_void,
    /// The colour plane, with four bytes a pixel: red, green, blue, and one to ignore.
    pub rgb: *const c_void,
    pub reserved: [u64; 4],
}

/// A neural network's input. Unless `--tensor` says otherwise, it is 1 x 3 x height x width, RGB.
#[repr(C)]
#[derive(Default)]
pub struct Tensor {
    /// The host's address of the tensor. It is null if the tensor is in device memory.
    pub host: *const c_void,
    /// The GPU's address of the tensor.
    pub device: *const c_void,
    pub width: u32,
    pub height: u32,
    /// 1 for `uint8_t`, 2 for half precision, and 4 for `float`.
    pub element_bytes: u32,
    /// Maps a point of the tensor to the sensor: `sensor = point * to_sensor_scale +
    /// to_sensor_offset`. Both arrays hold x and then y. They are NaN if the picture is undistorted or
    /// rotated by a quarter turn: use `steadyframe_to_sensor` then.
    pub to_sensor_scale: [f32; 2],
    pub to_sensor_offset: [f32; 2],
    pub reserved: [u64; 4],
}

/// A tensor with its name and its arrangement.
#[repr(C)]
pub struct NamedTensor {
    pub name: *const c_char,
    pub tensor: Tensor,
    /// The lengths of the four axes, in the order of the layout.
    pub shape: [u32; 4],
    /// 1 for grey, and otherwise 3.
    pub channels: u32,
    pub is_nhwc: bool,
    pub is_bgr: bool,
    pub reserved: [u64; 4],
}

/// The strongest corner in one cell of the picture.
#[repr(C)]
pub struct Corner {
    pub x: u32,
    pub y: u32,
    pub score: u32,
    pub reserved: u32,
}

/// The results of one frame. Everything that it points to is read-only, and stays valid until the
/// frame's loan ends. The fields of a result that the frame does not have are zero.
#[repr(C)]
#[derive(Default)]
pub struct Frame {
    /// The size of this struct in the library that made it. Later releases may add fields at its end.
    pub size: usize,
    pub source: usize,
    pub number: u64,
    /// The camera's own number for the frame.
    pub sequence: u64,
    pub captured_at_monotonic_ns: u64,
    pub captured_at_unix_ns: u64,
    pub latency_ns: u64,
    pub is_on_time: bool,
    pub picture: Picture,
    /// The first tensor.
    pub tensor: Tensor,
    pub corners: *const Corner,
    pub corner_count: usize,
    /// The number of pixels with each of the 256 levels of luma.
    pub histogram: *const u32,
    pub mean_rgb: [f64; 3],
    pub sharpness: f64,
    /// All the tensors, in the order of the `--tensor` flags. `steadyframe_tensor` finds one by name.
    /// An early frame has only its own.
    pub tensors: *const NamedTensor,
    pub tensor_count: usize,
}

/// A frame that C holds. C has a pointer to `head`, which as the first field of a `repr(C)` struct
/// is also a pointer to the whole.
#[repr(C)]
#[derive(Default)]
struct Loan {
    head: Frame,
    /// An overdue frame has no results, and so no frame of the library.
    frame: Option<steadyframe::Frame>,
    /// The memory that `head.corners` points to.
    corners: Vec<Corner>,
    /// The memory that `head.tensors` points to, and that of their names.
    tensors: Vec<NamedTensor>,
    tensor_names: Vec<CString>,
}

impl Loan {
    fn into_raw(self) -> *const Frame {
        Box::into_raw(Box::new(self)).cast()
    }
}

impl From<DevicePicture> for Picture {
    fn from(DevicePicture { width, height, pitch, luma, rgb, .. }: DevicePicture) -> Self {
        Self { width, height, pitch, luma: luma as _, rgb: rgb as _, reserved: [0; 4] }
    }
}

impl From<steadyframe::Tensor<'_>> for Tensor {
    fn from(tensor: steadyframe::Tensor) -> Self {
        let (width, height) = tensor.size();
        let letterbox = tensor.letterbox();
        let to_sensor = |x, y| {
            if letterbox.is_aligned_with_sensor() {
                letterbox.to_sensor(x, y)
            } else {
                (f32::NAN, f32::NAN)
            }
        };
        let (start_x, start_y) = to_sensor(0.0, 0.0);
        let (end_x, end_y) = to_sensor(width as f32, height as f32);
        Self {
            host: tensor.bytes().map_or(null(), |bytes| bytes.as_ptr().cast()),
            device: tensor.device_address() as _,
            width,
            height,
            element_bytes: tensor.element().bytes() as u32,
            to_sensor_scale: [(end_x - start_x) / width as f32, (end_y - start_y) / height as f32],
            to_sensor_offset: [start_x, start_y],
            reserved: [0; 4],
        }
    }
}

impl NamedTensor {
    fn new(tensor: steadyframe::Tensor, name: &CString) -> Self {
        Self {
            name: name.as_ptr(),
            tensor: tensor.into(),
            shape: tensor.shape().map(|length| length as u32),
            channels: if tensor.order() == ChannelOrder::Grey { 1 } else { 3 },
            is_nhwc: tensor.layout() == TensorLayout::Nhwc,
            is_bgr: tensor.order() == ChannelOrder::Bgr,
            reserved: [0; 4],
        }
    }
}

impl From<steadyframe::Corner> for Corner {
    fn from(steadyframe::Corner { x, y, score, .. }: steadyframe::Corner) -> Self {
        Self { x, y, score, reserved: 0 }
    }
}

/// Hands a frame to C, which must pass the pointer back to end the loan.
pub(crate) fn lend(frame: steadyframe::Frame) -> *const Frame {
    let since_epoch = frame.captured_at().duration_since(UNIX_EPOCH).unwrap_or_default();
    let mut head = Frame {
        size: size_of::<Frame>(),
        source: frame.source(),
        number: frame.number(),
        sequence: frame.sequence(),
        captured_at_monotonic_ns: frame.captured_at_monotonic().as_nanos() as u64,
        captured_at_unix_ns: since_epoch.as_nanos() as u64,
        latency_ns: frame.latency().as_nanos() as u64,
        is_on_time: frame.is_on_time(),
        picture: frame.device_picture().into(),
        ..Frame::default()
    };
    if let Some(tensor) = frame.tensor() {
        head.tensor = tensor.into();
    }
    let mut tensors = Vec::new();
    let mut tensor_names = Vec::new();
    for tensor in frame.tensors() {
        let name = CString::new(tensor.name()).unwrap_or_default();
        tensors.push(NamedTensor::new(tensor, &name));
        tensor_names.push(name);
    }
    if !tensors.is_empty() {
        head.tensors = tensors.as_ptr();
        head.tensor_count = tensors.len();
    }
    let mut corners = Vec::new();
    if let Some(found) = frame.corners() {
        corners.extend(found.map(Corner::from));
        head.corners = corners.as_ptr();
        head.corner_count = corners.len();
    }
    if let Some(stats) = frame.stats() {
        head.histogram = stats.histogram().as_ptr();
        head.mean_rgb = stats.mean_rgb();
        head.sharpness = stats.sharpness();
    }
    Loan { head, frame: Some(frame), corners, tensors, tensor_names }.into_raw()
}

/// Like `lend`, for a frame that has no results yet.
pub(crate) fn lend_overdue(Overdue { source, number, .. }: Overdue) -> *const Frame {
    let head = Frame { size: size_of::<Frame>(), source, number, ..Frame::default() };
    Loan { head, ..Loan::default() }.into_raw()
}

/// Returns the library's frame behind a pointer from C.
///
/// # Safety
/// `frame` must be null, or on loan for `'a`.
pub(crate) unsafe fn borrow<'a>(frame: *const Frame) -> Result<&'a steadyframe::Frame> {
    // SAFETY: each `Frame` on loan is the head of a `Loan`.
    let loan = required(unsafe { frame.cast::<Loan>().as_ref() })?;
    loan.frame.as_ref().ok_or_else(|| "a frame that is overdue has no results yet".into())
}

/// Frees what C holds, and returns the library's frame. Returns `None` for null, and for a frame
/// that was overdue.
///
/// # Safety
/// `frame` must be null, or on loan and not used again.
pub(crate) unsafe fn take_back(frame: *const Frame) -> Option<steadyframe::Frame> {
    if frame.is_null() {
        return None;
    }
    // SAFETY: each `Frame` on loan comes from `Loan::into_raw`.
    let loan = unsafe { Box::from_raw(frame.cast::<Loan>().cast_mut()) };
    loan.frame
}

/// Returns the result of your branch called `name`, whose size must be `bytes`. Returns null after
/// an error, and `steadyframe_error` then says why.
///
/// # Safety
/// The frame must be on loan.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn steadyframe_result(
    frame: *const Frame,
    name: *const c_char,
    bytes: usize,
) -> *const c_void {
    let mut address = null();
    catch_errors(|| {
        // SAFETY: the caller vouches that the frame is on loan.
        let frame = unsafe { borrow(frame) }?;
        // SAFETY: the caller vouches that the name is null or a C string.
        let name = required(unsafe { c_str_at(name) })?.to_string_lossy();
        let Some((_, result)) = frame.own_results().find(|&(branch, _)| branch == name) else {
            return Err(format!("this frame has no result called {name:?}: add that branch").into());
        };
        if result.len() != bytes {
            let actual = count_of(result.len() as u64, "byte");
            let message = format!(
                "the result of {name} has {actual}, not {bytes}: make the two structs alike"
            );
            return Err(message.into());
        }
        address = result.as_ptr().cast();
        Ok(Status::Ok)
    });
    address
}

/// Counts the loan's time from now on towards the span called `name`. If `name` is null, the time
/// counts towards no named span.
///
/// # Safety
/// The frame must be on loan.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn steadyframe_span(frame: *const Frame, name: *const c_char) -> Status {
    catch_errors(|| {
        // SAFETY: the caller vouches that the frame is on loan.
        let frame = unsafe { borrow(frame) }?;
        // SAFETY: the caller vouches that the name is null or a C string.
        let name = unsafe { c_str_at(name) }.map(|name| name.to_string_lossy());
        frame.span(name.as_deref());
        Ok(Status::Ok)
    })
}

/// Ends the loan, and with it the frame's end-to-end time. Null is ignored.
///
/// # Safety
/// The frame must be on loan, and must not be used again.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn steadyframe_finish(frame: *const Frame) {
    catch_errors(|| {
        // SAFETY: the caller vouches that the frame is on loan, and gives it up.
        if let Some(frame) = unsafe { take_back(frame) } {
            frame.finish();
        }
        Ok(Status::Ok)
    });
}

/// Like `steadyframe_finish`, but the loan ends once all the work that is now on the `cudaStream_t`
/// has ended. The call does not wait for that.
///
/// # Safety
/// As for `steadyframe_finish`. The stream must be valid and not being captured, and all work that
/// reads this frame must be on the stream, or joined to it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn steadyframe_finish_on(frame: *const Frame, stream: *mut c_void) -> Status {
    catch_errors(|| {
        require_non_null(frame)?;
        // SAFETY: the caller vouches that the frame is on loan, and gives it up.
        if let Some(frame) = unsafe { take_back(frame) } {
            // SAFETY: the caller vouches for the stream, and for the work that reads the frame.
            unsafe { frame.finish_on(stream) }?;
        }
        Ok(Status::Ok)
    })
}

/// Ends the loan. The frame's end-to-end time is measured only with `--end-to-end-deadline`, or if
/// `steadyframe_span` was called on it. Null is ignored.
///
/// # Safety
/// As for `steadyframe_finish`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn steadyframe_release(frame: *const Frame) {
    catch_errors(|| {
        // SAFETY: the caller vouches that the frame is on loan, and gives it up.
        drop(unsafe { take_back(frame) });
        Ok(Status::Ok)
    });
}

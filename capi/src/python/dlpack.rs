//! Lends an array in place, as a DLPack capsule. Its deleter is here, because one that is written in
//! Python crashes the interpreter if an array dies while an exception is being raised.

use std::ffi::{CStr, c_char, c_void};
use std::ptr::null_mut;
use std::sync::Arc;

use super::arrays::{Shape, name_at, shape_of};
use super::frame::{Frame, Work};
use super::hold::{Hold, NO_STREAM};
use super::interpreter::{Encapsulated, Object, encapsulate, object_or_false};
use crate::boundary::{Status, catch_errors};

// The values of `DLDeviceType`, `DLDataTypeCode` and a flag, from dlpack.h.
const CPU: i32 = 1;
const CUDA: i32 = 2;
const UNSIGNED: u8 = 1;
const FLOAT: u8 = 2;
const READ_ONLY: u64 = 1;

/// `DLTensor`.
#[repr(C)]
struct Tensor {
    data: u64,
    device_type: i32,
    device_id: i32,
    rank: i32,
    type_code: u8,
    bits: u8,
    lanes: u16,
    lengths: *const i64,
    strides: *const i64,
    byte_offset: u64,
}

/// What a [`Tensor`] points to. It follows the fields that DLPack knows.
struct Backing {
    _shape: Arc<Shape>,
    _hold: Arc<Hold>,
}

/// `DLManagedTensor`, for consumers from before DLPack 1.0.
#[repr(C)]
struct Legacy {
    tensor: Tensor,
    context: *mut c_void,
    deleter: unsafe extern "C" fn(*mut Self),
    backing: Backing,
}

/// `DLManagedTensorVersioned`.
#[repr(C)]
struct Versioned {
    version: [u32; 2],
    context: *mut c_void,
    deleter: unsafe extern "C" fn(*mut Self),
    flags: u64,
    tensor: Tensor,
    backing: Backing,
}

impl Encapsulated for Legacy {
    const NAME: Option<&'static CStr> = Some(c"dltensor");
}

impl Encapsulated for Versioned {
    const NAME: Option<&'static CStr> = Some(c"dltensor_versioned");
}

/// # Safety
/// `managed` must come from a capsule of this type that the caller has renamed.
unsafe extern "C" fn delete<T>(managed: *mut T) {
    catch_errors(|| {
        // SAFETY: a renamed capsule no longer owns its box, and its consumer calls this once.
        drop(unsafe { Box::from_raw(managed) });
        Ok(Status::Ok)
    });
}

fn describe(shape: &Shape, is_for_gpu: bool) -> Tensor {
    let [_, kind, bytes, _] = shape.element;
    Tensor {
        data: if is_for_gpu { shape.device } else { shape.host },
        device_type: if is_for_gpu { CUDA } else { CPU },
        // The pipeline uses the first GPU that is visible.
        device_id: 0,
        rank: shape.rank as i32,
        type_code: if kind == b'f' { FLOAT } else { UNSIGNED },
        bits: 8 * (bytes - b'0'),
        lanes: 1,
        lengths: shape.lengths.as_ptr(),
        strides: shape.strides.as_ptr(),
        byte_offset: 0,
    }
}

/// With the GIL. Returns a capsule that keeps the array's memory unchanged while it, or an array
/// that is made from it, lives. With no `streams` the array is for the host.
///
/// # Safety
/// `name` must end in a zero byte.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn steadyframe_python_export(
    frame: &Frame,
    name: *const c_char,
    streams: u8,
    is_versioned: bool,
) -> Object {
    let body = || {
        // SAFETY: the caller vouches for the name.
        let name = unsafe { name_at(name) }?;
        let (tensor, backing) = frame.with(|work| {
            // The shape is not in a box, because moving one invalidates pointers into it.
            let shape = Arc::new(shape_of(work, &name)?);
            let tensor = describe(&shape, streams != NO_STREAM);
            match work {
                Work::Loan(loan) if tensor.data != 0 => {
                    Ok((tensor, Backing { _shape: shape, _hold: loan.hold(streams) }))
                }
                _ => Err("this array cannot be read in place from there: copy it".into()),
            }
        })?;
        let context = null_mut();
        if is_versioned {
            let flags = READ_ONLY;
            let managed =
                Versioned { version: [1, 0], context, deleter: delete, flags, tensor, backing };
            // SAFETY: the caller holds the GIL.
            return Ok(unsafe { encapsulate(Box::new(managed)) }?.0);
        }
        // SAFETY: the caller holds the GIL.
        Ok(unsafe { encapsulate(Box::new(Legacy { tensor, context, deleter: delete, backing })) }?
            .0)
    };
    // SAFETY: the caller holds the GIL.
    unsafe { object_or_false(body) }
}

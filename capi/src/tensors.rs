//! The functions that find a frame's tensors, and map their points back to the sensor.

use std::ffi::{CStr, c_char};
use std::ptr::null;

use crate::boundary::{Result, Status, c_str_at, catch_errors, required};
use crate::frame::{Frame, NamedTensor, borrow};

/// Returns the tensor of this name, with its index among the frame's tensors.
fn find<'a>(
    frame: &'a steadyframe::Frame,
    name: &CStr,
) -> Result<(usize, steadyframe::Tensor<'a>)> {
    let name = name.to_string_lossy();
    frame.tensors().enumerate().find(|(_, tensor)| tensor.name() == name).ok_or_else(|| {
        let names: Vec<_> = frame.tensors().map(|tensor| tensor.name()).collect();
        format!("this frame has no tensor called {name:?}: use one of {names:?}").into()
    })
}

/// Returns the tensor called `name`. Returns null after an error, and `steadyframe_error` then says
/// why.
///
/// # Safety
/// The frame must be on loan.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn steadyframe_tensor(
    frame: *const Frame,
    name: *const c_char,
) -> *const NamedTensor {
    let mut address = null();
    catch_errors(|| {
        // SAFETY: the caller vouches that the frame is on loan.
        let results = unsafe { borrow(frame) }?;
        // SAFETY: the caller vouches that the name is null or a C string.
        let (index, _) = find(results, required(unsafe { c_str_at(name) })?)?;
        // SAFETY: `borrow` has ruled out null, and the frame's array has each of its tensors.
        address = unsafe { (*frame).tensors.add(index) };
        Ok(Status::Ok)
    });
    address
}

/// Maps a point of the tensor called `tensor` back to the sensor's pixels, in place. If `tensor` is
/// null, the point is one of the picture. Points count from the corner of the first pixel.
///
/// # Safety
/// The frame must be on loan.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn steadyframe_to_sensor(
    frame: *const Frame,
    tensor: *const c_char,
    x: Option<&mut f32>,
    y: Option<&mut f32>,
) -> Status {
    catch_errors(|| {
        // SAFETY: the caller vouches that the frame is on loan.
        let frame = unsafe { borrow(frame) }?;
        let x = required(x)?;
        let y = required(y)?;
        // SAFETY: the caller vouches that the name is null or a C string.
        (*x, *y) = match unsafe { c_str_at(tensor) } {
            Some(name) => find(frame, name)?.1.letterbox().to_sensor(*x, *y),
            None => frame.to_sensor(*x, *y),
        };
        Ok(Status::Ok)
    })
}

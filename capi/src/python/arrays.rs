//! A frame's results as arrays, under the names that the published layout gives them.

use std::borrow::Cow;
use std::ffi::c_char;

use serde_json::json;
use steadyframe::Sample;

use super::frame::{Frame, Work};
use super::reply::json_or_null;
use crate::boundary::{Result, Status, c_str_at, catch_errors, required};

const PICTURE: &str = "unpack.rgb";

/// An array's type, and its place if it can be read in place. `_library.py` declares the same struct.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct Shape {
    /// Zero if the host cannot read the array in place.
    pub(super) host: u64,
    /// Zero if a GPU cannot.
    pub(super) device: u64,
    pub(super) lengths: [i64; 4],
    /// In elements.
    pub(super) strides: [i64; 4],
    pub(super) rank: u32,
    /// As NumPy writes it, such as `<f4`, and then a zero byte.
    pub(super) element: [u8; 4],
}

impl Shape {
    fn new(element: &str, lengths: &[usize]) -> Result<Self> {
        let mut shape = Self { rank: lengths.len() as u32, ..Self::default() };
        if lengths.len() > shape.lengths.len() || element.len() >= shape.element.len() {
            return Err("this array is of a later release: upgrade the package".into());
        }
        shape.element[..element.len()].copy_from_slice(element.as_bytes());
        let mut stride = 1;
        for (axis, &length) in lengths.iter().enumerate().rev() {
            shape.lengths[axis] = length as i64;
            shape.strides[axis] = stride;
            stride *= length as i64;
        }
        Ok(shape)
    }
}

enum Contents<'a> {
    Bytes(Cow<'a, [u8]>),
    DeviceTensor(steadyframe::Tensor<'a>),
    Picture(&'a steadyframe::Frame),
}

/// Returns the array of this name. The empty name stands for the first tensor.
fn find<'a>(work: &'a Work, name: &str) -> Result<(Shape, Contents<'a>)> {
    let found = match work {
        Work::Loan(loan) if name == PICTURE => Some(picture(&loan.frame)?),
        Work::Loan(loan) => in_loan(&loan.frame, name)?,
        Work::Sample(sample) => in_sample(sample, name)?,
        Work::Monitored(_) => None,
    };
    found.ok_or_else(|| {
        let remedy = match name {
            "" => "tensor: add it to the branches".into(),
            PICTURE => "picture: give the publishing run --picture rgb".into(),
            "corners" => "corners: add them to the branches".into(),
            _ if name.starts_with("stats.") => "statistics: add stats to the branches".into(),
            _ => format!("result called {name:?}: add that tensor or kernel"),
        };
        format!("this frame has no {remedy}").into()
    })
}

pub(super) fn shape_of(work: &Work, name: &str) -> Result<Shape> {
    Ok(find(work, name)?.0)
}

fn picture(frame: &steadyframe::Frame) -> Result<(Shape, Contents<'_>)> {
    let picture = frame.device_picture();
    if picture.rgb == 0 {
        return Err("this pipeline omits the picture: give it picture=\"rgb\"".into());
    }
    let mut shape = Shape::new("|u1", &[picture.height as usize, picture.width as usize, 3])?;
    shape.strides = [4 * i64::from(picture.pitch), 4, 1, 0];
    if frame.is_on_gpu() {
        shape.device = picture.rgb;
    } else {
        shape.host = picture.rgb;
    }
    Ok((shape, Contents::Picture(frame)))
}

fn in_loan<'a>(frame: &'a steadyframe::Frame, name: &str) -> Result<Option<(Shape, Contents<'a>)>> {
    let tensor = if name.is_empty() { frame.tensor() } else { frame.named_tensor(name) };
    if let Some(tensor) = tensor {
        let mut shape = Shape::new(tensor.element().numpy_name(), &tensor.shape())?;
        shape.host = tensor.bytes().map_or(0, |bytes| bytes.as_ptr().expose_provenance() as u64);
        shape.device = if frame.is_on_gpu() { tensor.device_address() } else { 0 };
        let contents = tensor.bytes().map(|bytes| Contents::Bytes(bytes.into()));
        return Ok(Some((shape, contents.unwrap_or(Contents::DeviceTensor(tensor)))));
    }
    let (element, lengths, bytes): (_, _, Vec<u8>) = match (name, frame.stats(), frame.corners()) {
        ("corners", _, Some(corners)) => {
            let words = corners.flat_map(|corner| [corner.x, corner.y, corner.score]);
            let bytes: Vec<_> = words.flat_map(u32::to_le_bytes).collect();
            ("<u4", vec![bytes.len() / size_of::<[u32; 3]>(), 3], bytes)
        }
        ("stats.histogram", Some(stats), _) => {
            ("<u4", vec![256], stats.histogram().map(u32::to_le_bytes).concat())
        }
        ("stats.figures", Some(stats), _) => {
            ("<f8", vec![7], stats.figures().map(f64::to_le_bytes).concat())
        }
        ("stats.changes", Some(stats), _) => {
            let (across, down) = stats.tiles();
            ("<f8", vec![down, across], stats.changes().flat_map(f64::to_le_bytes).collect())
        }
        _ => match frame.own_results().find(|&(branch, _)| branch == name) {
            Some((_, bytes)) => ("|u1", vec![bytes.len()], bytes.into()),
            None => return Ok(None),
        },
    };
    Ok(Some((Shape::new(element, &lengths)?, Contents::Bytes(bytes.into()))))
}

/// Only a tensor has four axes.
fn tensors_of(sample: &Sample) -> impl Iterator<Item = steadyframe::Array<'_>> {
    sample.arrays().filter(|array| array.shape.len() == 4)
}

fn in_sample<'a>(sample: &'a Sample, name: &str) -> Result<Option<(Shape, Contents<'a>)>> {
    let array = if name.is_empty() { tensors_of(sample).next() } else { sample.array(name) };
    let Some(array) = array else { return Ok(None) };
    Ok(Some((Shape::new(array.element, &array.shape)?, Contents::Bytes(array.bytes.into()))))
}

/// # Safety
/// `name` must be null, or end in a zero byte and outlive `'a`.
pub(super) unsafe fn name_at<'a>(name: *const c_char) -> Result<Cow<'a, str>> {
    // SAFETY: this function has the same contract as the one that it calls.
    Ok(required(unsafe { c_str_at(name) })?.to_string_lossy())
}

/// With the GIL. Returns the names of the frame's tensors.
#[unsafe(no_mangle)]
pub extern "C" fn steadyframe_python_tensors(frame: &Frame) -> *const c_char {
    json_or_null(|| {
        frame.with(|work| {
            let names: Vec<_> = match work {
                Work::Loan(loan) => loan.frame.tensors().map(|tensor| tensor.name()).collect(),
                Work::Sample(sample) => tensors_of(sample).map(|array| array.name).collect(),
                Work::Monitored(_) => Vec::new(),
            };
            Ok(json!(names))
        })
    })
}

/// With the GIL. Describes an array.
///
/// # Safety
/// `name` must end in a zero byte.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn steadyframe_python_shape(
    frame: &Frame,
    name: *const c_char,
    shape: &mut Shape,
) -> Status {
    catch_errors(|| {
        // SAFETY: the caller vouches for the name.
        let name = unsafe { name_at(name) }?;
        *shape = frame.with(|work| shape_of(work, &name))?;
        Ok(Status::Ok)
    })
}

/// Copies an array, without any padding.
///
/// # Safety
/// `name` must end in a zero byte, and `to` must be valid for writing `bytes`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn steadyframe_python_copy(
    frame: &Frame,
    name: *const c_char,
    to: *mut u8,
    bytes: usize,
) -> Status {
    catch_errors(|| {
        // SAFETY: the caller vouches for both. NumPy's address is never null, even for no bytes.
        let (name, to) = unsafe { (name_at(name)?, std::slice::from_raw_parts_mut(to, bytes)) };
        frame.with(|work| {
            match find(work, &name)?.1 {
                Contents::Bytes(bytes) => to.copy_from_slice(&bytes),
                Contents::DeviceTensor(tensor) => to.copy_from_slice(&tensor.copy_bytes()?),
                Contents::Picture(frame) => frame.copy_rgb_to(to)?,
            }
            Ok(Status::Ok)
        })
    })
}

/// With the GIL. Maps points of a tensor, or with null of the picture, to the sensor in place.
///
/// # Safety
/// `tensor` must be null or end in a zero byte, and `points` must be valid for `count` points.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn steadyframe_python_to_sensor(
    frame: &Frame,
    tensor: *const c_char,
    points: *mut [f32; 2],
    count: usize,
) -> Status {
    catch_errors(|| {
        // SAFETY: the caller vouches for both. NumPy's address is never null, even for no points.
        let (tensor, points) =
            unsafe { (c_str_at(tensor), std::slice::from_raw_parts_mut(points, count)) };
        let tensor = tensor.map(|name| name.to_string_lossy());
        frame.with(|work| {
            let to_sensor = map_of(work, tensor.as_deref()).ok_or_else(|| {
                format!("this frame has no tensor called {:?}", tensor.as_deref().unwrap_or(""))
            })?;
            for point in points {
                *point = to_sensor(point[0], point[1]).into();
            }
            Ok(Status::Ok)
        })
    })
}

type Map<'a> = Box<dyn Fn(f32, f32) -> (f32, f32) + 'a>;

fn map_of<'a>(work: &'a Work, tensor: Option<&str>) -> Option<Map<'a>> {
    Some(match (work, tensor) {
        (Work::Loan(loan), None) => Box::new(|x, y| loan.frame.to_sensor(x, y)),
        (Work::Loan(loan), Some(name)) => {
            let letterbox = loan.frame.named_tensor(name)?.letterbox();
            Box::new(move |x, y| letterbox.to_sensor(x, y))
        }
        (Work::Sample(sample), _) => Box::new(sample.to_sensor(tensor)?),
        (Work::Monitored(_), _) => return None,
    })
}

//! The user's boxes, for the live page.

use std::ffi::c_char;

use steadyframe::run::Annotation;

use super::frame::{Frame, Work};
use super::session::Session;
use crate::boundary::{Status, c_str_at, catch_errors};

/// With the GIL. Replaces the boxes of the frame's source. They are in the pixels of `tensor`, or
/// of the picture if that is null. `labels` is a JSON list of strings.
///
/// # Safety
/// `boxes` must have `count` items, and each text must be null or end in a zero byte.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn steadyframe_python_annotate(
    session: &Session,
    frame: &Frame,
    tensor: *const c_char,
    boxes: *const [f32; 4],
    count: usize,
    labels: *const c_char,
) -> Status {
    catch_errors(|| {
        // SAFETY: the caller vouches for all three. NumPy's address is never null, even for no boxes.
        let (tensor, labels, boxes) = unsafe {
            (c_str_at(tensor), c_str_at(labels), std::slice::from_raw_parts(boxes, count))
        };
        let labels: Vec<String> = serde_json::from_slice(labels.unwrap_or(c"[]").to_bytes())
            .map_err(|error| format!("the labels are not text: {error}"))?;
        let (source, letterbox) = frame.with(|work| {
            let Work::Loan(loan) = work else { return Err("give a frame of this pipeline".into()) };
            let Some(name) = tensor.map(|name| name.to_string_lossy()) else {
                return Ok((loan.frame.source(), None));
            };
            let tensor = loan.frame.named_tensor(&name);
            let tensor =
                tensor.ok_or_else(|| format!("this frame has no tensor called {name:?}"))?;
            Ok((loan.frame.source(), Some(tensor.letterbox())))
        })?;

        let to_picture = |x, y| letterbox.map_or((x, y), |letterbox| letterbox.to_frame(x, y));
        let annotation = |(edges, label): (&[f32; 4], String)| {
            let [left, top, right, bottom] = *edges;
            let (left, top) = to_picture(left, top);
            let (right, bottom) = to_picture(right, bottom);
            Annotation { edges: [left, top, right, bottom], label }
        };
        if let Some(annotator) = session.annotator.get() {
            let labels = labels.into_iter().chain(std::iter::repeat(String::new()));
            annotator.set(source, boxes.iter().zip(labels).map(annotation));
        }
        Ok(Status::Ok)
    })
}

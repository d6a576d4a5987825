//! The messages of a pipeline's bus.

use std::ptr::null_mut;

use super::abi::{self, GError};
use super::api::{api, owned_text, text};
use super::element::Object;
use crate::base::time::Nanos;

// The values of `GstMessageType`.
const EOS: u32 = 1;
const ERROR: u32 = 1 << 1;
const WARNING: u32 = 1 << 2;
const TAG: u32 = 1 << 4;
const ELEMENT: u32 = 1 << 15;

pub(crate) enum Message {
    EndOfStream,
    Error(Complaint),
    Warning(Complaint),
    /// `decodebin` lacks an element, which this describes, as in "H.264 decoder".
    MissingPlugin(String),
    /// The stream's `image-orientation` tag, such as `rotate-90`.
    Orientation(String),
    Other,
}

/// An element's error or warning.
#[derive(Clone)]
pub(crate) struct Complaint {
    pub(crate) kind: ComplaintKind,
    pub(crate) element: String,
    pub(crate) message: String,
    /// What the element adds for developers, which often has the real reason.
    pub(crate) detail: Option<String>,
}

/// The errors that have a remedy of their own.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum ComplaintKind {
    MissingPlugin,
    NotAuthorized,
    NotFound,
    Other,
}

pub(super) fn pop(bus: &Object, timeout: Nanos) -> Option<Message> {
    let api = api();
    // SAFETY: the bus is live. The message is ours, and is given up once it has been read.
    unsafe {
        let raw = (api.gst_bus_timed_pop)(bus.as_ptr(), timeout);
        let message = match raw.as_ref()?.kind {
            EOS => Message::EndOfStream,
            ERROR => Message::Error(complaint(raw, api.gst_message_parse_error)),
            WARNING => Message::Warning(complaint(raw, api.gst_message_parse_warning)),
            TAG => orientation(raw).map_or(Message::Other, Message::Orientation),
            ELEMENT => missing_plugin(raw).map_or(Message::Other, Message::MissingPlugin),
            _ => Message::Other,
        };
        (api.gst_mini_object_unref)(raw.cast());
        Some(message)
    }
}

type Parse = unsafe extern "C" fn(*mut abi::Message, &mut *mut GError, &mut *mut std::ffi::c_char);

/// # Safety
/// `message` must be live, and of the type that `parse` is for.
unsafe fn complaint(message: *mut abi::Message, parse: Parse) -> Complaint {
    let api = api();
    let mut error = null_mut();
    let mut debug = null_mut();
    // SAFETY: the caller vouches for the message, which always has an error. That and the debug text
    // are copies, which are freed here.
    unsafe {
        parse(message, &mut error, &mut debug);
        let domain = text((api.g_quark_to_string)((*error).domain)).unwrap_or_default();
        let kind = match (domain.as_str(), (*error).code) {
            ("gst-core-error-quark", 12) | ("gst-stream-error-quark", 6) => {
                ComplaintKind::MissingPlugin
            }
            ("gst-resource-error-quark", 15) => ComplaintKind::NotAuthorized,
            ("gst-resource-error-quark", 3) => ComplaintKind::NotFound,
            _ => ComplaintKind::Other,
        };
        let element = Object::share((*message).source).map(|source| source.name());
        let message = text((*error).message).unwrap_or_default();
        (api.g_error_free)(error);
        // The debug text's first line is only the place in GStreamer's source code.
        let detail = owned_text(debug).and_then(|debug| Some(debug.lines().nth(1)?.to_owned()));
        Complaint { kind, element: element.unwrap_or_default(), message, detail }
    }
}

/// # Safety
/// `message` must be a live tag message.
unsafe fn orientation(message: *mut abi::Message) -> Option<String> {
    let api = api();
    let mut tags = null_mut();
    let mut value = null_mut();
    // SAFETY: the caller vouches for the message. The list and the value are copies, and are freed.
    unsafe {
        (api.gst_message_parse_tag)(message, &mut tags);
        (api.gst_tag_list_get_string)(tags, c"image-orientation".as_ptr(), &mut value);
        (api.gst_mini_object_unref)(tags);
        owned_text(value)
    }
}

/// # Safety
/// `message` must be a live element message.
unsafe fn missing_plugin(message: *mut abi::Message) -> Option<String> {
    let api = api();
    // SAFETY: the caller vouches for the message, which owns its structure and that one's strings.
    unsafe {
        let structure = (api.gst_message_get_structure)(message);
        if structure.is_null() || text((api.gst_structure_get_name)(structure))? != "missing-plugin"
        {
            return None;
        }
        text((api.gst_structure_get_string)(structure, c"name".as_ptr()))
    }
}

//! A pipeline: parsing its text, finding its elements, and starting and stopping it.

use std::ffi::c_int;
use std::ptr::null_mut;

use super::abi::{FORMAT_TIME, GValue, Pointer};
use super::api::{self, LoadError, api, c_string, text};
use super::bus::{self, Message};
use super::element::{Element, Object};
use crate::base::time::Nanos;

/// Why a text is no pipeline.
pub(crate) enum ParseError {
    Load(LoadError),
    MissingElement(String),
    /// GStreamer's own message.
    Invalid(String),
}

/// The values of `GstState` that are used.
pub(crate) enum State {
    /// Its devices and connections are closed.
    Null = 1,
    Paused = 3,
    Playing = 4,
}

#[derive(PartialEq)]
pub(crate) enum StateChange {
    Failed,
    Begun,
    /// The pipeline is paused, and has a live source, which makes no frame until it plays.
    NoPreroll,
}

/// A pipeline. It must be in [`State::Null`] when it is dropped.
pub(crate) struct Pipeline {
    pub(super) object: Object,
    bus: Object,
}

impl Pipeline {
    /// Parses a text of two or more elements, in the syntax of `gst-launch-1.0`.
    pub(crate) fn parse(description: &str) -> Result<Self, ParseError> {
        /// `GST_PARSE_FLAG_FATAL_ERRORS`. Without it, a pipeline with a part missing is returned.
        const FATAL_ERRORS: u32 = 1;
        let api = api::load().map_err(ParseError::Load)?;
        let description = c_string(description);
        let mut error = null_mut();
        // SAFETY: each pointer is checked before its use, and whatever a call gives away is freed once.
        unsafe {
            let context = (api.gst_parse_context_new)();
            let parsed = (api.gst_parse_launch_full)(
                description.as_ptr(),
                context,
                FATAL_ERRORS,
                &mut error,
            );
            let missing_names = (api.gst_parse_context_get_missing_elements)(context);
            let missing = missing_names.as_ref().and_then(|first| text(*first));
            (api.g_strfreev)(missing_names);
            (api.gst_parse_context_free)(context);

            let object = (!parsed.is_null()).then(|| (api.gst_object_ref_sink)(parsed));
            let object = object.and_then(|object| Object::adopt(object));
            if let Some(reported) = error.as_ref() {
                let reason = text(reported.message).unwrap_or_default();
                (api.g_error_free)(error);
                // An element that lacks a property is listed as missing too.
                let missing = missing.filter(|name| !api::has_element(name));
                return Err(missing.map_or(ParseError::Invalid(reason), ParseError::MissingElement));
            }
            // A lone element or bin has no bus.
            let bus = object.as_ref().map(|object| (api.gst_element_get_bus)(object.as_ptr()));
            match object.zip(bus.and_then(|bus| Object::adopt(bus))) {
                Some((object, bus)) => Ok(Self { object, bus }),
                None => Err(ParseError::Invalid("it is not a whole pipeline".into())),
            }
        }
    }

    /// Returns all of its elements at this moment, including those inside bins.
    pub(crate) fn elements(&self) -> Vec<Element> {
        const ITEM: c_int = 1;
        const CHANGED: c_int = 2;
        let api = api();
        let mut elements = Vec::new();
        // SAFETY: a pipeline is a bin. Each item is a live element until its value is unset.
        unsafe {
            let iterator = (api.gst_bin_iterate_recurse)(self.object.as_ptr());
            loop {
                let mut item = GValue::default();
                match (api.gst_iterator_next)(iterator, &mut item) {
                    ITEM => {
                        elements
                            .extend(Object::share((api.g_value_get_object)(&item)).map(Element));
                        (api.g_value_unset)(&mut item);
                    }
                    CHANGED => {
                        elements.clear();
                        (api.gst_iterator_resync)(iterator);
                    }
                    _ => break,
                }
            }
            (api.gst_iterator_free)(iterator);
        }
        elements
    }

    /// Has `configure` called for each element that a bin adds later, as `decodebin` adds a decoder.
    pub(crate) fn on_element_added(&self, configure: fn(&Element)) {
        unsafe extern "C" fn added(_: Pointer, _: Pointer, element: Pointer, configure: Pointer) {
            // SAFETY: the handler's data is the function that is connected below.
            let configure = unsafe { std::mem::transmute::<Pointer, fn(&Element)>(configure) };
            // SAFETY: the signal passes a live element.
            if let Some(object) = unsafe { Object::share(element) } {
                configure(&Element(object));
            }
        }
        let signal = c"deep-element-added".as_ptr();
        // SAFETY: the handler has the signal's signature, and its data is the function that it expects.
        unsafe {
            let connect = api().g_signal_connect_data;
            connect(
                self.object.as_ptr(),
                signal,
                added as Pointer,
                configure as Pointer,
                null_mut(),
                0,
            );
        }
    }

    /// Changes the pipeline's state. An element may block this for good.
    pub(crate) fn set_state(&self, state: State) -> StateChange {
        // SAFETY: the pipeline is live.
        match unsafe { (api().gst_element_set_state)(self.object.as_ptr(), state as c_int) } {
            0 => StateChange::Failed,
            3 => StateChange::NoPreroll,
            _ => StateChange::Begun,
        }
    }

    /// Seeks to the start, and returns false if the pipeline cannot.
    pub(crate) fn rewind(&self) -> bool {
        /// `GST_SEEK_FLAG_FLUSH`.
        const FLUSH: u32 = 1;
        // SAFETY: the pipeline is live.
        unsafe { (api().gst_element_seek_simple)(self.object.as_ptr(), FORMAT_TIME, FLUSH, 0) != 0 }
    }

    /// Returns how long the stream says that it lasts.
    pub(crate) fn duration(&self) -> Option<Nanos> {
        let mut duration = -1;
        // SAFETY: the pipeline is live.
        unsafe {
            (api().gst_element_query_duration)(self.object.as_ptr(), FORMAT_TIME, &mut duration)
        };
        duration.try_into().ok()
    }

    /// Takes the next message from the bus, and waits up to `timeout` for one.
    pub(crate) fn next_message(&self, timeout: Nanos) -> Option<Message> {
        bus::pop(&self.bus, timeout)
    }
}

//! The `appsink` at the end of a pipeline.

use std::ffi::c_int;
use std::ptr::null_mut;

use super::abi::{PadProbeInfo, Pointer, Query};
use super::api::api;
use super::element::{Element, Object};
use super::sample::Sample;
use crate::base::time::Nanos;

pub(crate) struct AppSink {
    pub(crate) element: Element,
    pad: Object,
}

impl AppSink {
    /// Returns `None` unless the element is an `appsink`.
    pub(crate) fn new(element: Element) -> Option<Self> {
        if element.factory_name() != "appsink" {
            return None;
        }
        // SAFETY: the element is live, and the call returns a reference of ours.
        let pad = unsafe {
            Object::adopt((api().gst_element_get_static_pad)(element.0.as_ptr(), c"sink".as_ptr()))
        }?;
        Some(Self { element, pad })
    }

    /// Tells the elements upstream that the sink reads the video meta. Otherwise a decoder whose rows
    /// are padded would copy each frame to the default layout.
    pub(crate) fn accept_video_meta(&self) {
        /// `GST_PAD_PROBE_TYPE_QUERY_DOWNSTREAM`.
        const DOWNSTREAM_QUERIES: u32 = 1 << 9;
        // SAFETY: the pad is live, and the probe needs no data.
        unsafe {
            let add_probe = api().gst_pad_add_probe;
            add_probe(self.pad.as_ptr(), DOWNSTREAM_QUERIES, answer_query, null_mut(), null_mut());
        }
    }

    /// Waits up to `timeout` for a sample. It does not wait before the start, or after the end.
    pub(crate) fn pull(&self, timeout: Nanos) -> Option<Sample> {
        // SAFETY: the element is a live `appsink`, and gives the sample away.
        unsafe {
            Sample::adopt((api().gst_app_sink_try_pull_sample)(self.element.0.as_ptr(), timeout))
        }
    }

    /// Returns whether the sink has no more samples to give. That is true before its start, too.
    pub(crate) fn has_ended(&self) -> bool {
        // SAFETY: the element is a live `appsink`.
        unsafe { (api().gst_app_sink_is_eos)(self.element.0.as_ptr()) != 0 }
    }

    /// Returns whether the frames come in real time, stamped by the pipeline's clock. Returns `None`
    /// if an element upstream cannot tell yet.
    pub(crate) fn is_live(&self) -> Option<bool> {
        let api = api();
        let mut is_live = 0;
        // SAFETY: the pad is live, and the query is ours until it is given up.
        unsafe {
            let query = (api.gst_query_new_latency)();
            let is_answered = (api.gst_pad_peer_query)(self.pad.as_ptr(), query) != 0;
            (api.gst_query_parse_latency)(query, &mut is_live, null_mut(), null_mut());
            (api.gst_mini_object_unref)(query);
            is_answered.then_some(is_live != 0)
        }
    }

    /// Returns the pipeline's running time at this moment, or `None` if it has no clock yet.
    pub(crate) fn running_time(&self) -> Option<Nanos> {
        let api = api();
        let element = self.element.0.as_ptr();
        // SAFETY: the element is live, and gives a reference to its clock away.
        unsafe {
            let clock = Object::adopt((api.gst_element_get_clock)(element))?;
            let base_time = (api.gst_element_get_base_time)(element);
            (api.gst_clock_get_time)(clock.as_ptr()).checked_sub(base_time)
        }
    }
}

/// The probe that answers the allocation query. It runs on a thread of GStreamer's.
unsafe extern "C" fn answer_query(_pad: Pointer, info: &PadProbeInfo, _data: Pointer) -> c_int {
    /// `GST_QUERY_ALLOCATION`.
    const ALLOCATION: u32 = 140 << 8 | 0b110;
    // The values of `GstPadProbeReturn`.
    const PASS_ON: c_int = 1;
    const HANDLED: c_int = 4;
    let api = api();
    // SAFETY: the probe is only for queries, and an allocation query is writable while it travels.
    unsafe {
        if (*info.data.cast::<Query>()).kind != ALLOCATION {
            return PASS_ON;
        }
        (api.gst_query_add_allocation_meta)(
            info.data,
            (api.gst_video_meta_api_get_type)(),
            null_mut(),
        );
    }
    HANDLED
}

//! What a pipeline's elements say of its frames' stamps, and of how it may end.

use crate::base::time::{MILLISECOND, Nanos};
use crate::sys::gstreamer::{Element, Pipeline};

/// The kind of element that makes a pipeline's frames.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Producer {
    Argus,
    V4l2,
    Network,
    Other,
}

impl Producer {
    fn of(element: &Element) -> Option<Self> {
        match element.factory_name().as_str() {
            "nvarguscamerasrc" => Some(Self::Argus),
            "v4l2src" => Some(Self::V4l2),
            _ => (element.is("Source") && element.is("Network")).then_some(Self::Network),
        }
    }

    /// Says what a live frame's stamp marks, and what lies before it.
    pub(super) fn stamp_meaning(self) -> &'static str {
        match self {
            Self::Argus => {
                "when Argus handed the frame over; its exposure, its readout and the image processor \
                 come before that, and are not measured"
            }
            Self::V4l2 => {
                "the stamp of the camera's driver; the frame's end is estimated from it, unless \
                 --readout gives that"
            }
            Self::Network => {
                "GStreamer's estimate of when the frame's packets arrived, without their jitter; the \
                 camera's exposure, its encoder and the network's least delay come before that, and \
                 are not measured"
            }
            Self::Other => {
                "the time that the source element gave the frame; anything before that is not measured"
            }
        }
    }
}

/// Returns how long an element may keep packets back, if it is an RTP jitter buffer.
pub(super) fn jitter_latency(element: &Element) -> Option<Nanos> {
    let is_jitter_buffer = element.factory_name() == "rtpjitterbuffer";
    Some(element.number("latency").filter(|_| is_jitter_buffer)? as Nanos * MILLISECOND)
}

/// The facts about a pipeline that has delivered a frame.
pub(super) struct Origin {
    pub(super) producer: Producer,
    /// Whether the source ends after `num-buffers` frames.
    pub(super) is_counted: bool,
    /// Whether the frames come from a container that states its duration, and does not estimate it.
    pub(super) has_exact_duration: bool,
    pub(super) decoder: Option<String>,
    /// The `latency` of an RTP jitter buffer, unless that is zero.
    pub(super) jitter_latency: Option<Nanos>,
    /// Whether an element may make CUDA calls of its own.
    pub(super) uses_cuda: bool,
}

impl Origin {
    pub(super) fn of(pipeline: &Pipeline) -> Self {
        let elements = pipeline.elements();
        let is_decoder = |element: &&Element| element.is("Decoder") && element.is("Codec");
        let is_nvidias = |element: &Element| {
            let name = element.factory_name();
            name.starts_with("nv") || name.starts_with("cuda")
        };
        Self {
            producer: elements.iter().find_map(Producer::of).unwrap_or(Producer::Other),
            is_counted: elements.iter().any(|element| element.number("num-buffers") >= Some(0)),
            has_exact_duration: elements.iter().any(|element| {
                ["qtdemux", "matroskademux", "avidemux"].contains(&element.factory_name().as_str())
            }),
            decoder: elements.iter().find(is_decoder).map(Element::factory_name),
            jitter_latency: elements.iter().filter_map(jitter_latency).find(|&latency| latency > 0),
            uses_cuda: elements.iter().any(is_nvidias),
        }
    }
}

//! Puts GStreamer's errors into words, each with its remedy.

use crate::base::error::Error;
use crate::source::location::Location;
use crate::sys::gstreamer::{Complaint, ComplaintKind, LoadError, ParseError};

const BASE: &str = "gstreamer1.0-plugins-base";
/// What demuxing, parsing and decoding the usual cameras and files takes.
const DECODER_PACKAGES: &str =
    "gstreamer1.0-plugins-good gstreamer1.0-plugins-bad gstreamer1.0-libav";

/// The packages of Debian, Ubuntu and JetPack, and how the names of their usual elements begin. The
/// first match counts.
const PACKAGES: [(&str, &str); 7] = [
    ("nvidia-l4t-gstreamer", "nvargus nvvidconv nvv4l2 nvjpeg nvcompositor"),
    ("gstreamer1.0-libav", "avdec_ avenc_ avdemux_"),
    ("gstreamer1.0-plugins-ugly", "x264enc mpeg2dec asfdemux"),
    (
        "gstreamer1.0-plugins-bad",
        "h264parse h265parse av1parse jpegparse tsdemux bayer2rgb cuda nvh26 openh264 srt shm rtmp hls sdpdemux",
    ),
    (
        "gstreamer1.0-plugins-good",
        "rtsp rtp udp v4l2 qt mp4 matroska avi flv jpeg png vp8 vp9 soup multi imagefreeze videoflip videocrop deinterlace",
    ),
    ("gstreamer1.0-gl", "gl"),
    (BASE, "app video decodebin uridecodebin parsebin tcp raw ogg theora compositor"),
];

/// Returns the package that has an element, if it is a well-known one.
pub(crate) fn package_of(element: &str) -> Option<&'static str> {
    let has_it = |starts: &str| starts.split(' ').any(|start| element.starts_with(start));
    PACKAGES.iter().find(|(_, starts)| has_it(starts)).map(|&(package, _)| package)
}

pub(super) fn for_loading(location: &Location, error: &LoadError) -> Error {
    let name = location.name();
    Error::input(format!(
        "{name} needs GStreamer, but {error}. Install it with `sudo apt install {BASE} {DECODER_PACKAGES}`"
    ))
}

pub(super) fn for_parsing(location: &Location, error: ParseError) -> Error {
    let name = location.name();
    match error {
        ParseError::Load(error) => for_loading(location, &error),
        ParseError::MissingElement(element) => {
            let element = location.sanitize(&element);
            let remedy = match package_of(&element) {
                Some(package) if package.starts_with("nvidia") => format!(
                    "It comes with JetPack: on a Jetson, `sudo apt install {package}`, and start a \
                     container with --runtime nvidia"
                ),
                Some(package) => {
                    format!("Check its spelling, or install it with `sudo apt install {package}`")
                }
                None => "Check its spelling with `gst-inspect-1.0`, or install its plug-in".into(),
            };
            Error::input(format!("{name}: GStreamer has no element \"{element}\". {remedy}"))
        }
        ParseError::Invalid(reason) => Error::input(format!(
            "{name}: {}. Give the elements as for gst-launch-1.0, up to raw video, and end them with \
             appsink or with no sink",
            location.sanitize(&reason)
        )),
    }
}

/// Returns an error or a warning as GStreamer gives it, without a full stop.
pub(super) fn reason(location: &Location, complaint: &Complaint) -> String {
    let Complaint { element, message, detail, .. } = complaint;
    let mut text = format!("{element}: {}", message.trim_end_matches('.'));
    if let Some(detail) = detail {
        text += &format!(" ({})", detail.trim_end_matches('.'));
    }
    location.sanitize(&text)
}

/// Returns the remedy for an error. `missing` describes the plug-ins that `decodebin` has asked for.
pub(super) fn for_complaint(
    location: &Location,
    complaint: &Complaint,
    missing: &[String],
) -> String {
    let detail = complaint.detail.as_deref().unwrap_or_default();
    match (complaint.kind, location) {
        (ComplaintKind::MissingPlugin, _) if missing.is_empty() => {
            "Check that it has video, as it may have only sound".into()
        }
        (ComplaintKind::MissingPlugin, _) => format!(
            "It lacks: {}. Install that with `sudo apt install {DECODER_PACKAGES}`",
            location.sanitize(&missing.join(", "))
        ),
        (ComplaintKind::NotAuthorized, Location::Rtsp(_) | Location::Launch(_)) => {
            "Check the user name and the password".into()
        }
        (ComplaintKind::NotFound, Location::Rtsp(_)) => {
            "Check the stream's path in the camera's manual".into()
        }
        // GStreamer 1.14 answers a 404 by trying to log in, and reports only that this failed.
        (_, Location::Rtsp(_)) if detail.contains("No supported authentication protocol") => {
            "Check the stream's path, the user name and the password".into()
        }
        (_, Location::Launch(_)) if detail.contains("not-negotiated") => {
            "Its elements agree on no format: check the caps, and that it ends in raw video".into()
        }
        (_, Location::Launch(_)) if detail.contains("not-linked") => {
            "Check that the stream has video, and that the pipeline decodes it, as decodebin does"
                .into()
        }
        _ => in_general(location).into(),
    }
}

/// Returns the remedy for a source that sends no frames, and gives no more exact reason.
pub(super) fn in_general(location: &Location) -> &'static str {
    match location {
        Location::Launch(_) => "Try the same elements with gst-launch-1.0 -v, and a fakesink",
        Location::Csi(_) => {
            "Check the sensor's number and cable, and that it has a mode of this --size and --fps; \
             then try `sudo systemctl restart nvargus-daemon`"
        }
        Location::Rtsp(_) => {
            "Check the address, and the camera's power and network; if it sends only UDP, use rtspu://"
        }
        Location::File(_) => "The file is damaged or unfinished: get it again",
    }
}

//! Where GStreamer gets a source's frames from, and how such a place is named.

use std::fmt;
use std::path::PathBuf;

use percent_encoding::percent_decode_str;

use crate::base::named::named_enum;
use crate::base::printable::printable;
use crate::base::secrets::{password_of_url, without_passwords, without_passwords_of};

/// A pipeline's text is cut to this many characters to make a source's name.
const MAX_NAME_CHARS: usize = 60;

named_enum! {
    /// How the kernels get at the buffers that GStreamer has in the GPU's memory.
    #[derive(Default)]
    pub enum GpuImport as "kind of import" {
        /// They are read in place. Each of a pool's buffers is imported once.
        #[default]
        Cached = "cached" | "on",
        /// They are read in place, and imported again for each frame.
        PerFrame = "per-frame" | "per_frame",
        /// They are copied through the CPU's memory.
        Off = "off",
    }
}

/// The text of a pipeline or a URL may have a password, so `Debug` prints only the name.
#[derive(Clone, PartialEq)]
pub(super) enum Location {
    /// A pipeline, in the syntax of `gst-launch-1.0`.
    Launch(String),
    /// The number of a sensor behind Argus.
    Csi(u32),
    Rtsp(String),
    File(PathBuf),
}

/// An RTSP URL, taken apart so that GStreamer's own messages cannot quote the password.
#[derive(Debug, PartialEq)]
pub(super) struct Login {
    pub(super) url: String,
    pub(super) user_and_password: Option<[Vec<u8>; 2]>,
}

impl Login {
    pub(super) fn of(url: &str) -> Self {
        let (scheme, rest) = url.trim().split_once("://").unwrap_or(("rtsp", url));
        let scheme = scheme.to_ascii_lowercase();
        let Some(password) = password_of_url(rest) else {
            return Self { url: format!("{scheme}://{rest}"), user_and_password: None };
        };
        let parts = [&rest[..password.start - 1], &rest[password.clone()]];
        Self {
            url: format!("{scheme}://{}", &rest[password.end + 1..]),
            user_and_password: Some(parts.map(|part| percent_decode_str(part).collect())),
        }
    }
}

impl Location {
    /// Returns the default name of the source, which has no password.
    pub(super) fn name(&self) -> String {
        match self {
            Self::Launch(text) => {
                let text =
                    Vec::from_iter(without_passwords(text).split_whitespace().map(printable))
                        .join(" ");
                let start: String = text.chars().take(MAX_NAME_CHARS).collect();
                let ellipsis = if start.len() < text.len() { "…" } else { "" };
                format!("gst:{start}{ellipsis}")
            }
            Self::Csi(sensor) => format!("csi://{sensor}"),
            Self::Rtsp(url) => printable(without_passwords(url)),
            Self::File(path) => printable(path),
        }
    }

    /// Returns a text of GStreamer's as one line, without this location's passwords.
    pub(super) fn sanitize(&self, text: &str) -> String {
        let location = match self {
            Self::Launch(text) | Self::Rtsp(text) => text,
            Self::Csi(_) | Self::File(_) => "",
        };
        let text = without_passwords_of(location, text);
        Vec::from_iter(text.split_whitespace().map(printable)).join(" ")
    }
}

impl fmt::Debug for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.name().fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_password_may_be_typed_escaped_or_as_it_is() {
        for url in ["rtsp://me:p@s/s%@cam:554/a?b", "RTSP://me:p%40s%2Fs%25@cam:554/a?b"] {
            let user_and_password = Some([b"me".into(), b"p@s/s%".into()]);
            assert_eq!(
                Login::of(url),
                Login { url: "rtsp://cam:554/a?b".into(), user_and_password }
            );
        }
        assert_eq!(Login::of("rtsp://cam:554/a").user_and_password, None);
    }

    #[test]
    fn neither_a_name_nor_debug_has_the_password() {
        let url = "rtsp://me:hunter2@cam/a";
        for source in
            [crate::Source::rtsp(url), crate::Source::gstreamer(format!("rtspsrc location={url}"))]
        {
            let text = format!("{source:?}");
            assert!(text.contains("rtsp://me:***@cam/a") && !text.contains("hunter2"), "{text}");
        }
    }
}

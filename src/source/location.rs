//! Where GStreamer gets a source's frames from, and how such a place is named.

use std::fmt;
use std::path::PathBuf;

use percent_encoding::percent_decode_str;

use crate::base::error::{Error, Result};
use crate::base::named::named_enum;
use crate::base::printable::printable;
use crate::base::secrets::{without_passwords, without_passwords_of};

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
    /// Fails if it is unclear where the password ends, as a guess could send it to the wrong host.
    pub(super) fn of(url: &str) -> Result<Self> {
        let (scheme, rest) = url.trim().split_once("://").unwrap_or(("rtsp", url));
        let scheme = scheme.to_ascii_lowercase();
        let authority = rest.split('/').next().unwrap_or_default();
        let login = rest.rsplit_once('@').filter(|_| !is_host_and_port(authority));
        let Some((login, address)) = login else {
            return Ok(Self { url: format!("{scheme}://{rest}"), user_and_password: None });
        };
        if authority.contains('@') && login.contains('/') {
            return Err(Error::settings(format!(
                "it is unclear which @ ends the password of {}: type the other as %40",
                printable(url)
            )));
        }
        let parts = <[&str; 2]>::from(login.split_once(':').unwrap_or((login, "")));
        Ok(Self {
            url: format!("{scheme}://{address}"),
            user_and_password: Some(parts.map(|part| percent_decode_str(part).collect())),
        })
    }
}

/// Returns whether the part of a URL before its path is valid as it is, and has no user.
fn is_host_and_port(authority: &str) -> bool {
    let after_ipv6 = authority.strip_prefix('[').and_then(|rest| rest.split_once(']'));
    let port = after_ipv6.map_or(authority, |(_, rest)| rest).split_once(':');
    !authority.contains('@') && port.is_none_or(|(_, port)| port.parse::<u16>().is_ok())
}

impl Location {
    /// Returns the default name of the source, which has no password.
    pub(super) fn name(&self) -> String {
        match self {
            Self::Launch(text) => {
                let text = as_one_line(&without_passwords(text));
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
        as_one_line(&without_passwords_of(location, text))
    }
}

fn as_one_line(text: &str) -> String {
    Vec::from_iter(text.split_whitespace().map(printable)).join(" ")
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
        for (typed, password) in
            [("p@s:s?%", "p@s:s?%"), ("p/s", "p/s"), ("12 3", "12 3"), ("1%2F%40%25", "1/@%")]
        {
            let user_and_password = Some([b"me".into(), password.into()]);
            assert_eq!(
                Login::of(&format!("RTSP://me:{typed}@cam:554/a?b")).unwrap(),
                Login { url: "rtsp://cam:554/a?b".into(), user_and_password }
            );
        }
    }

    #[test]
    fn an_at_sign_in_the_path_never_changes_the_host() {
        for url in ["rtsp://cam:554/password=p@ss", "rtsp://cam/a@b", "rtsp://[::1]:554/a@b"] {
            assert_eq!(Login::of(url).unwrap(), Login { url: url.into(), user_and_password: None });
        }
        let refusal = Login::of("rtsp://me:hunter2@cam/a@b").unwrap_err().to_string();
        assert!(refusal.contains("%40") && !refusal.contains("hunter2"), "{refusal}");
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

//! Knows compressed media by their first bytes, and says how to pipe them in.

use std::path::Path;

pub(in crate::source) const HEAD_BYTES: usize = 12;

/// Only signatures too long to turn up in raw pixels by chance.
pub(in crate::source) fn compressed_kind(head: &[u8]) -> Option<&'static str> {
    const SIGNATURES: [(usize, &[u8], &str); 8] = [
        (4, b"ftyp", "an MP4 or QuickTime video"),
        (4, b"moov", "a QuickTime video"),
        (0, b"\x1a\x45\xdf\xa3", "a Matroska or WebM video"),
        (8, b"AVI ", "an AVI video"),
        (0, b"OggS\0", "an Ogg video"),
        (0, b"\x89PNG\r\n", "a PNG image"),
        (6, b"JFIF\0", "JPEG"),
        (6, b"Exif\0", "JPEG"),
    ];
    let matches =
        |at: usize, signature| head.get(at..).is_some_and(|rest| rest.starts_with(signature));
    SIGNATURES.iter().find(|(at, signature, _)| matches(*at, signature)).map(|(.., kind)| *kind)
}

/// A command line that decodes `path`, safe to paste into a shell.
pub(in crate::source) fn ffmpeg_line(input_options: &str, path: Option<&Path>) -> String {
    let path = path.map_or("FILE".into(), Path::to_string_lossy);
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "/._-+,".contains(c);
    let quoted = if path.chars().all(is_plain) {
        path.into_owned()
    } else if path.contains(char::is_control) {
        let escaped = path.bytes().map(std::ascii::escape_default);
        format!("$'{}'", escaped.map(|byte| byte.to_string()).collect::<String>())
    } else {
        format!("'{}'", path.replace('\'', r"'\''"))
    };
    format!(
        "ffmpeg -v error {input_options} -i {quoted} -vf scale=out_color_matrix=bt709 \
         -pix_fmt yuv420p -f yuv4mpegpipe - | steadyframe run --source - --matrix bt709"
    )
}

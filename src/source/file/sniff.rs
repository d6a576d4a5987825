//! Recognizes compressed media by their first bytes or their names, and suggests a command that pipes
//! them in.

use std::path::Path;

/// The number of bytes that [`compressed_kind`] needs.
pub(super) const HEAD_BYTES: usize = 12;

struct Signature {
    offset: usize,
    bytes: &'static [u8],
    kind: &'static str,
}

/// Each signature is too long to turn up in raw pixels by chance.
const SIGNATURES: [Signature; 8] = [
    Signature { offset: 4, bytes: b"ftyp", kind: "an MP4 or QuickTime video" },
    Signature { offset: 4, bytes: b"moov", kind: "a QuickTime video" },
    Signature { offset: 0, bytes: b"\x1a\x45\xdf\xa3", kind: "a Matroska or WebM video" },
    Signature { offset: 8, bytes: b"AVI ", kind: "an AVI video" },
    Signature { offset: 0, bytes: b"OggS\0", kind: "an Ogg video" },
    Signature { offset: 0, bytes: b"\x89PNG\r\n", kind: "a PNG image" },
    Signature { offset: 6, bytes: b"JFIF\0", kind: "JPEG" },
    Signature { offset: 6, bytes: b"Exif\0", kind: "JPEG" },
];

/// Returns the kind of compressed media that begins with `head`, in words, if it is a known one.
pub(super) fn compressed_kind(head: &[u8]) -> Option<&'static str> {
    let is_found = |signature: &&Signature| {
        head.get(signature.offset..).is_some_and(|rest| rest.starts_with(signature.bytes))
    };
    SIGNATURES.iter().find(is_found).map(|signature| signature.kind)
}

/// Returns whether a file's name is that of a video. Some kinds have no signature that raw pixels
/// could not have too, and a damaged file may have lost its own.
pub(super) fn has_video_extension(path: &Path) -> bool {
    const EXTENSIONS: &str = "264 265 avi flv h264 h265 hevc ivf m2ts m4v mjpeg mjpg mkv mov mp4 mpeg mpg mts mxf ts webm wmv";
    let extension = path.extension().unwrap_or_default();
    EXTENSIONS.split(' ').any(|known| extension.eq_ignore_ascii_case(known))
}

/// Returns a command line that decodes `path` and pipes it in. It is safe to paste into a shell.
pub(in crate::source) fn ffmpeg_line(input_options: &str, path: Option<&Path>) -> String {
    let path = shell_quoted(&path.map_or("FILE".into(), Path::to_string_lossy));
    format!(
        "ffmpeg -v error {input_options} -i {path} -vf scale=out_color_matrix=bt709 \
         -pix_fmt yuv420p -f yuv4mpegpipe - | steadyframe run --source - --matrix bt709"
    )
}

fn shell_quoted(word: &str) -> String {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "/._-+,".contains(c);
    if word.chars().all(is_plain) {
        word.into()
    } else if word.contains(char::is_control) {
        format!("$'{}'", word.as_bytes().escape_ascii())
    } else {
        format!("'{}'", word.replace('\'', r"'\''"))
    }
}

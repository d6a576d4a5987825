//! Reads the text of a custom kernel, and cleans it for NVRTC or the driver.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use crate::base::error::{Error, Result};

const MAX_FILE_BYTES: u64 = 64 << 20;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Language {
    Cuda,
    Ptx,
}

impl Language {
    pub(super) fn of_file(path: &Path) -> Self {
        match path.extension() {
            Some(extension) if extension.eq_ignore_ascii_case("ptx") => Self::Ptx,
            _ => Self::Cuda,
        }
    }
}

/// Returns the contents of a kernel's file.
pub(super) fn read(path: &Path) -> Result<Vec<u8>> {
    let text = read_at_most(path, MAX_FILE_BYTES + 1).map_err(|error| {
        Error::input(format!("cannot read the kernel {path:?}: {error}; name a .cu or .ptx file"))
    })?;
    if text.len() as u64 > MAX_FILE_BYTES {
        return Err(Error::input(format!("{path:?} is over 64 MiB: name a .cu or .ptx file")));
    }
    Ok(text)
}

fn read_at_most(path: &Path, limit: u64) -> io::Result<Vec<u8>> {
    // Opening a pipe or a device could block for ever.
    if !path.metadata()?.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    let mut text = Vec::new();
    File::open(path)?.take(limit).read_to_end(&mut text)?;
    Ok(text)
}

/// Removes what an editor may have left in the text and the compilers reject.
///
/// Neither compiler takes a lone CR for the end of a line. The driver also rejects PTX with any
/// byte outside ASCII, even in a comment.
pub(super) fn normalize(text: &[u8], language: Language) -> Vec<u8> {
    const BYTE_ORDER_MARK: &str = "\u{feff}";
    let text = text.strip_prefix(BYTE_ORDER_MARK.as_bytes()).unwrap_or(text);
    // NVRTC ends its PTX with a zero, which may have been saved too.
    let text = text.strip_suffix(b"\0").unwrap_or(text);

    let mut normalized = Vec::with_capacity(text.len());
    for (index, &byte) in text.iter().enumerate() {
        normalized.push(match byte {
            b'\r' if text.get(index + 1) != Some(&b'\n') => b'\n',
            0x80.. if language == Language::Ptx => b' ',
            _ => byte,
        });
    }
    normalized
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_the_compilers_reject_is_removed() {
        let saved = "\u{feff}// é\ra;\r\nb;\0".as_bytes();
        assert_eq!(normalize(saved, Language::Cuda), "// é\na;\r\nb;".as_bytes());
        assert_eq!(normalize(saved, Language::Ptx), b"//   \na;\r\nb;");
    }
}

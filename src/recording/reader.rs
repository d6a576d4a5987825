//! Reads a recording's entries in order, in bounded memory, and skips any damage.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use super::entry::{Entry, Header};
use super::framing::{Deframer, MAGIC, PREAMBLE_LENGTH, Piece, VERSION};
use super::{kind, wire};
use crate::base::error::{Error, Result};
use crate::timing::MAX_SOURCES;

/// Returns whether the file begins as a recording does.
pub(crate) fn is_recording(path: &Path) -> bool {
    crate::sys::io::begins_with(path, MAGIC)
}

pub(crate) struct Reader<R> {
    /// The file's name, for errors.
    name: String,
    deframer: Deframer<R>,
    pub(crate) header: Header,
    /// The damaged blocks that were skipped so far. Consecutive ones count as one.
    pub(crate) damaged_blocks: u64,
}

impl Reader<File> {
    pub(crate) fn open(path: &Path) -> Result<Self> {
        let name = format!("{path:?}");
        let file = open_regular_file(path).map_err(|error| unreadable(&name, &error))?;
        Self::new(file, name)
    }
}

impl<R: Read> Reader<R> {
    /// Reads the preamble and the header.
    pub(crate) fn new(mut input: R, name: String) -> Result<Self> {
        let mut preamble = Vec::new();
        input
            .by_ref()
            .take(PREAMBLE_LENGTH as u64)
            .read_to_end(&mut preamble)
            .map_err(|error| unreadable(&name, &error))?;
        check_preamble(&preamble).map_err(|fault| Error::input(format!("{name} {fault}")))?;

        let mut deframer = Deframer::new(input);
        // The file starts with two copies of the header, of which the first may be damaged.
        for damaged_blocks in 0..2 {
            let piece = deframer.next().map_err(|error| unreadable(&name, &error))?;
            let Piece::Entry { kind, payload } = piece else { continue };
            let Some((_, Entry::Header(header))) = wire::decode(kind, payload) else { continue };
            let count = header.sources.len();
            if !(1..=MAX_SOURCES).contains(&count) {
                return Err(Error::input(format!(
                    "{name} has {count} sources, and this release reads 1 to {MAX_SOURCES}: \
                     upgrade steadyframe"
                )));
            }
            return Ok(Self { name, deframer, header, damaged_blocks });
        }
        Err(Error::input(format!(
            "{name} is cut off or damaged before its first frame, where the names and settings \
             are: use another copy"
        )))
    }

    /// Returns the next entry with the index of its source, or `None` at the end of the file.
    pub(crate) fn next(&mut self) -> Result<Option<(usize, Entry)>> {
        let read_error = |error| unreadable(&self.name, &error);
        let mut has_counted_damage = false;
        loop {
            match self.deframer.next().map_err(read_error)? {
                Piece::End => return Ok(None),
                Piece::Entry { kind, .. } if !kind::is_known(kind) => continue,
                Piece::Entry { kind, payload } => {
                    if let Some((source, entry)) = wire::decode(kind, payload)
                        && source < self.header.sources.len()
                    {
                        return Ok(Some((source, entry)));
                    }
                    // The rest of the block might depend on the invalid entry.
                    self.deframer.skip_to_next_block().map_err(read_error)?;
                }
                Piece::Damage => {}
            }
            if !has_counted_damage {
                self.damaged_blocks += 1;
                has_counted_damage = true;
            }
        }
    }
}

fn open_regular_file(path: &Path) -> io::Result<File> {
    if !path.metadata()?.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    File::open(path)
}

/// Checks a file's first bytes. The error is the rest of a sentence that starts with its name.
fn check_preamble(preamble: &[u8]) -> Result<(), String> {
    let version_bytes = preamble.strip_prefix(MAGIC).and_then(|rest| rest.try_into().ok());
    let fault = match version_bytes.map(u32::from_le_bytes) {
        Some(VERSION) => return Ok(()),
        Some(version) => &format!(
            "has format version {version}, and this release reads {VERSION}: upgrade steadyframe"
        ),
        None if preamble.is_empty() => "is empty: record the run again",
        None if preamble.starts_with(b"steadyframe fram") => {
            "holds saved frames, not a recording: play it with `steadyframe run --source`"
        }
        None if preamble.starts_with(b"{") => {
            "is JSON, not a recording: make one with `steadyframe run --record FILE`"
        }
        None => "is not a recording: make one with `steadyframe run --record FILE`",
    };
    Err(fault.into())
}

fn unreadable(name: &str, error: &io::Error) -> Error {
    Error::input(format!(
        "cannot read {name}: {error}; name a file that `steadyframe run --record` wrote"
    ))
}

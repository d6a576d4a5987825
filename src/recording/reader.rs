//! Reads a recording's entries in turn, in bounded memory, and past any damage.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use super::framing::{Deframer, MAGIC, Piece, VERSION};
use super::{Entry, Header, wire};
use crate::base::error::{Error, Result};
use crate::timing::MAX_SOURCES;

pub(crate) fn is_recording(path: &Path) -> bool {
    crate::sys::io::begins_with(path, MAGIC)
}

pub(crate) struct Reader<R> {
    name: String,
    deframer: Deframer<R>,
    pub(crate) header: Header,
    /// Blocks in a row count as one.
    pub(crate) damaged_blocks: u64,
}

fn unreadable(name: &str, error: &io::Error) -> Error {
    Error::input(format!(
        "cannot read {name}: {error}; name a file that `steadyframe run --record` wrote"
    ))
}

impl Reader<File> {
    pub(crate) fn open(path: &Path) -> Result<Self> {
        let name = format!("{path:?}");
        let not_a_file = || io::Error::other("it is not a regular file");
        let file = path
            .metadata()
            .and_then(|it| if it.is_file() { File::open(path) } else { Err(not_a_file()) });
        Self::new(file.map_err(|error| unreadable(&name, &error))?, name)
    }
}

impl<R: Read> Reader<R> {
    pub(crate) fn new(mut input: R, name: String) -> Result<Self> {
        let mut preamble = Vec::new();
        input
            .by_ref()
            .take(MAGIC.len() as u64 + 4)
            .read_to_end(&mut preamble)
            .map_err(|error| unreadable(&name, &error))?;
        let refuse = |fault: &str| Err(Error::input(format!("{name} {fault}")));
        match preamble
            .strip_prefix(MAGIC)
            .and_then(|rest| rest.try_into().ok())
            .map(u32::from_le_bytes)
        {
            Some(VERSION) => {}
            Some(version) => {
                return refuse(&format!(
                    "has format version {version}, and this release reads {VERSION}: upgrade steadyframe"
                ));
            }
            None if preamble.is_empty() => return refuse("is empty: record the run again"),
            None if preamble.starts_with(b"steadyframe fram") => {
                return refuse(
                    "holds saved frames, not a recording: play it with `steadyframe run --source`",
                );
            }
            None if preamble.starts_with(b"{") => {
                return refuse(
                    "is JSON, not a recording: make one with `steadyframe run --record FILE`",
                );
            }
            None => {
                return refuse("is not a recording: make one with `steadyframe run --record FILE`");
            }
        }

        let mut deframer = Deframer::new(input);
        // It is written twice, at the very start.
        for damaged_blocks in 0..2 {
            if let Piece::Entry { kind, payload } =
                deframer.next().map_err(|error| unreadable(&name, &error))?
                && let Some((_, Entry::Header(header))) = wire::decode(kind, payload)
            {
                return match header.sources.len() {
                    1..=MAX_SOURCES => Ok(Self { name, deframer, header, damaged_blocks }),
                    count => refuse(&format!(
                        "has {count} sources, and this release reads 1 to {MAX_SOURCES}: upgrade steadyframe"
                    )),
                };
            }
        }
        refuse(
            "is cut off or damaged before its first frame, where the names and settings are: use another copy",
        )
    }

    /// Each with the index of its source.
    pub(crate) fn next(&mut self) -> Result<Option<(usize, Entry)>> {
        let mut was_damaged = false;
        loop {
            match self.deframer.next().map_err(|error| unreadable(&self.name, &error))? {
                Piece::End => return Ok(None),
                Piece::Entry { kind, .. } if !wire::is_known(kind) => continue,
                Piece::Entry { kind, payload } => match wire::decode(kind, payload) {
                    Some(entry) if entry.0 < self.header.sources.len() => return Ok(Some(entry)),
                    // What follows might rest on it.
                    _ => {
                        _ = self
                            .deframer
                            .skip_block()
                            .map_err(|error| unreadable(&self.name, &error))?
                    }
                },
                Piece::Damage => {}
            }
            self.damaged_blocks += u64::from(!std::mem::replace(&mut was_damaged, true));
        }
    }
}

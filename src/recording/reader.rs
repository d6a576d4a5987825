//! Reads a recording's entries in order, in bounded memory, and skips any damage.

use std::fs::{File, TryLockError};
use std::io::{self, Read, Seek, SeekFrom};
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

/// Returns whether a run holds the lock that it takes on the file to which it writes.
pub(super) fn is_locked(file: &File) -> bool {
    let result = file.try_lock_shared();
    let _ = file.unlock();
    matches!(result, Err(TryLockError::WouldBlock))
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

    pub(super) fn file(&self) -> &File {
        self.deframer.input()
    }

    /// Returns whether a run is still writing to the file.
    pub(crate) fn is_being_written(&self) -> bool {
        is_locked(self.file())
    }

    pub(super) fn length(&self) -> Result<u64> {
        Ok(self.file().metadata().map_err(|error| self.unreadable(&error))?.len())
    }

    /// Returns the offset in the file of the next byte to be read.
    pub(super) fn offset(&self) -> Result<u64> {
        let taken = self.file().stream_position().map_err(|error| self.unreadable(&error))?;
        Ok(taken - self.deframer.bytes_ahead() as u64)
    }

    /// Moves on, or back, to the first block that begins at `offset` or later.
    pub(super) fn seek(&mut self, offset: u64) -> Result<()> {
        self.file().seek(SeekFrom::Start(offset)).map_err(|error| self.unreadable(&error))?;
        self.deframer.discard_ahead();
        self.damaged_blocks = 0;
        self.deframer.skip_to_next_block().map_err(|error| self.unreadable(&error))?;
        Ok(())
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

    pub(super) fn unreadable(&self, error: &io::Error) -> Error {
        unreadable(&self.name, error)
    }

    /// Returns the very next entry, or `None` if that is damaged.
    pub(super) fn next_intact(&mut self) -> Result<Option<Entry>> {
        match self.deframer.next().map_err(|error| unreadable(&self.name, &error))? {
            Piece::Entry { kind, payload } => {
                Ok(wire::decode(kind, payload).map(|(_, entry)| entry))
            }
            Piece::Damage | Piece::End => Ok(None),
        }
    }

    /// Returns whether the block that begins here has this file's digest, with no damage before it.
    pub(super) fn has_digest_in_block(&mut self) -> Result<bool> {
        let mut checkpoints = 0;
        while checkpoints < 2 {
            match self.deframer.next().map_err(|error| unreadable(&self.name, &error))? {
                Piece::Entry { kind: kind::DIGEST, payload } => {
                    let Some((_, Entry::Digest(digest))) = wire::decode(kind::DIGEST, payload)
                    else {
                        break;
                    };
                    return Ok(digest.began_at == self.header.clocks().at);
                }
                Piece::Entry { kind, .. } => checkpoints += u32::from(kind == kind::CHECKPOINT),
                Piece::Damage | Piece::End => break,
            }
        }
        Ok(false)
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
    let remedy = match error.kind() {
        io::ErrorKind::PermissionDenied => "use sudo, or join the file's group",
        _ => "name a file that `steadyframe run --record` wrote",
    };
    Error::input(format!("cannot read {name}: {error}; {remedy}"))
}

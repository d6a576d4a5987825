//! The framing of entries into blocks.
//!
//! Each entry has its own checksum, so a file that is cut off loses no whole entry. Each block
//! begins with a marker, so a reader can resynchronise after damage.

use std::io::{self, Read};
use std::ops::Range;

use super::kind;

pub(super) const MAGIC: &[u8; 12] = b"steadyframe\0";
pub(super) const VERSION: u32 = 1;
pub(super) const PREAMBLE_LENGTH: usize = MAGIC.len() + size_of::<u32>();
pub(crate) const MARKER: &[u8; 8] = b"\xffSFBLOCK";

/// The limit for an aggregates entry, which is several times the largest real one.
const MAX_AGGREGATES_PAYLOAD: usize = 32 << 20;
/// The limit for all other kinds. It is low so that a damaged length field cannot make the reader
/// checksum megabytes.
const MAX_PAYLOAD: usize = 256 << 10;
/// The kind takes one byte, and the length up to five.
const MAX_HEAD_LENGTH: usize = 6;
const CHECKSUM_LENGTH: usize = 4;
pub(super) const READ_SIZE: usize = 1 << 16;

/// Returns the first bytes of a recording.
pub(super) fn preamble() -> Vec<u8> {
    [&MAGIC[..], &VERSION.to_le_bytes()].concat()
}

/// Appends an entry's kind, length, payload and checksum to `block`.
pub(super) fn append_entry(block: &mut Vec<u8>, kind: u8, payload: &[u8]) {
    let start = block.len();
    let mut head = [0; MAX_HEAD_LENGTH];
    let head = postcard::to_slice(&(kind, payload.len() as u32), &mut head)
        .expect("six bytes hold any head");
    block.extend_from_slice(head);
    block.extend_from_slice(payload);
    let checksum = crc32fast::hash(&block[start..]);
    block.extend(checksum.to_le_bytes());
}

/// What a [`Deframer`] found next.
pub(super) enum Piece<'a> {
    Entry {
        kind: u8,
        payload: &'a [u8],
    },
    /// Damaged bytes, which were skipped up to the next block.
    Damage,
    /// The end of the file, which may be in the middle of an entry.
    End,
}

/// The result of parsing the bytes at the current position as an entry.
enum Parsed {
    /// `payload` is a range of the deframer's buffer.
    Entry {
        kind: u8,
        payload: Range<usize>,
    },
    /// The entry runs past the end of the input.
    CutOff,
    Invalid,
}

/// Splits a stream of bytes into entries.
pub(super) struct Deframer<R> {
    input: R,
    buffer: Vec<u8>,
    position: usize,
    /// The bytes that were checksummed in vain, less the valid bytes read since. Large payloads are
    /// refused while this is high, which keeps the time linear in the size of a damaged file.
    wasted_bytes: usize,
}

impl<R: Read> Deframer<R> {
    /// `input` must be positioned after the preamble.
    pub(super) fn new(input: R) -> Self {
        Self { input, buffer: Vec::new(), position: 0, wasted_bytes: 0 }
    }

    pub(super) fn input(&self) -> &R {
        &self.input
    }

    /// Returns how many bytes have been taken from the input, and not consumed yet.
    pub(super) fn bytes_ahead(&self) -> usize {
        self.buffer.len() - self.position
    }

    /// Drops those bytes. Call it after moving the input.
    pub(super) fn discard_ahead(&mut self) {
        self.position = self.buffer.len();
    }

    pub(super) fn next(&mut self) -> io::Result<Piece<'_>> {
        while self.peek(MARKER.len())?.starts_with(MARKER) {
            self.position += MARKER.len();
        }
        // Either nothing is left, or the file was cut off inside a marker.
        if MARKER.starts_with(self.peek(MARKER.len())?) {
            return Ok(Piece::End);
        }
        let is_cut_off = match self.parse_entry()? {
            Parsed::Entry { kind, payload } => {
                return Ok(Piece::Entry { kind, payload: &self.buffer[payload] });
            }
            Parsed::CutOff => true,
            Parsed::Invalid => false,
        };
        // If another block follows, the entry only seemed cut off because its length was damaged.
        let has_next_block = self.skip_to_next_block()?;
        Ok(if is_cut_off && !has_next_block { Piece::End } else { Piece::Damage })
    }

    /// Advances to the next marker. Returns false if there is none.
    pub(super) fn skip_to_next_block(&mut self) -> io::Result<bool> {
        loop {
            let ahead = self.peek(MARKER.len())?;
            let available = ahead.len();
            if let Some(offset) = ahead.windows(MARKER.len()).position(|window| window == MARKER) {
                self.position += offset;
                return Ok(true);
            }
            if available < MARKER.len() {
                self.position += available;
                return Ok(false);
            }
            // The last bytes could be the start of a marker.
            self.position += available - (MARKER.len() - 1);
        }
    }

    /// Parses the entry at the current position, and advances past it only if it is valid.
    fn parse_entry(&mut self) -> io::Result<Parsed> {
        let ahead = self.peek(MAX_HEAD_LENGTH)?;
        let ((kind, payload_length), rest) = match postcard::take_from_bytes::<(u8, u32)>(ahead) {
            Ok(head) => head,
            Err(postcard::Error::DeserializeUnexpectedEnd) => return Ok(Parsed::CutOff),
            Err(_) => return Ok(Parsed::Invalid),
        };
        let head_length = ahead.len() - rest.len();
        let payload_length = payload_length as usize;
        if payload_length > self.max_payload(kind) {
            return Ok(Parsed::Invalid);
        }

        let entry_length = head_length + payload_length + CHECKSUM_LENGTH;
        let failure = match self.peek(entry_length)?.get(..entry_length) {
            None => Some(Parsed::CutOff),
            Some(entry) if !has_valid_checksum(entry) => Some(Parsed::Invalid),
            Some(_) => None,
        };
        if let Some(failure) = failure {
            self.wasted_bytes += payload_length;
            return Ok(failure);
        }

        let payload_start = self.position + head_length;
        self.position += entry_length;
        self.wasted_bytes = self.wasted_bytes.saturating_sub(payload_length);
        Ok(Parsed::Entry { kind, payload: payload_start..payload_start + payload_length })
    }

    fn max_payload(&self, kind: u8) -> usize {
        if kind == kind::AGGREGATES && self.wasted_bytes < MAX_AGGREGATES_PAYLOAD {
            MAX_AGGREGATES_PAYLOAD
        } else {
            MAX_PAYLOAD
        }
    }

    /// Returns at least the next `count` bytes, or all that are left, without consuming them.
    fn peek(&mut self, count: usize) -> io::Result<&[u8]> {
        let missing = count.saturating_sub(self.buffer.len() - self.position);
        if missing > 0 {
            let mut more = Vec::new();
            self.input.by_ref().take(missing.max(READ_SIZE) as u64).read_to_end(&mut more)?;
            if !more.is_empty() {
                self.buffer.drain(..self.position);
                self.position = 0;
                self.buffer.append(&mut more);
            }
        }
        Ok(&self.buffer[self.position..])
    }
}

fn has_valid_checksum(entry: &[u8]) -> bool {
    let (body, checksum) = entry.split_at(entry.len() - CHECKSUM_LENGTH);
    // A fuzzer cannot guess a checksum, so it would never get past this check.
    cfg!(fuzzing) || crc32fast::hash(body).to_le_bytes() == checksum
}

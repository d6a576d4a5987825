//! Blocks of entries. Each entry has its own checksum, so a file that is cut loses none that is
//! whole; each block begins with a marker, so a reader finds its way again after damage.

use std::io::{self, Read};

pub(super) const MAGIC: &[u8; 12] = b"steadyframe\0";
pub(super) const VERSION: u32 = 1;
pub(super) const MARKER: &[u8; 8] = b"\xffSFBLOCK";
/// Several times the largest digest.
const MAX_PAYLOAD: usize = 32 << 20;
/// For all other kinds: a length that damage has made up must not cost megabytes of checksum.
const MAX_SMALL_PAYLOAD: usize = 256 << 10;
pub(super) const DIGEST: u8 = 9;
const CHUNK: usize = 1 << 20;

pub(super) fn preamble() -> Vec<u8> {
    [&MAGIC[..], &VERSION.to_le_bytes()].concat()
}

pub(super) fn append_entry(block: &mut Vec<u8>, kind: u8, payload: &[u8]) {
    let start = block.len();
    let mut head = [0; 6];
    let head = postcard::to_slice(&(kind, payload.len() as u32), &mut head)
        .expect("six bytes hold any head");
    block.extend_from_slice(head);
    block.extend_from_slice(payload);
    block.extend(crc32fast::hash(&block[start..]).to_le_bytes());
}

pub(super) enum Piece<'a> {
    Entry {
        kind: u8,
        payload: &'a [u8],
    },
    /// Bytes were skipped, up to the next block.
    Damage,
    End,
}

pub(super) struct Deframer<R> {
    input: R,
    buffer: Vec<u8>,
    position: usize,
    /// Bytes checksummed in vain, less those since read well. It keeps the time linear.
    wasted: usize,
    /// The file ended inside an entry.
    pub(super) is_cut: bool,
}

impl<R: Read> Deframer<R> {
    /// `input` is past the preamble.
    pub(super) fn new(input: R) -> Self {
        Self { input, buffer: Vec::new(), position: 0, wasted: 0, is_cut: false }
    }

    /// At least the next `count` bytes, or all that are left.
    fn ahead(&mut self, count: usize) -> io::Result<&[u8]> {
        let missing = count.saturating_sub(self.buffer.len() - self.position);
        if missing > 0 {
            let mut more = Vec::new();
            self.input.by_ref().take(missing.max(CHUNK) as u64).read_to_end(&mut more)?;
            if !more.is_empty() {
                self.buffer.drain(..std::mem::take(&mut self.position));
                self.buffer.append(&mut more);
            }
        }
        Ok(&self.buffer[self.position..])
    }

    pub(super) fn next(&mut self) -> io::Result<Piece<'_>> {
        while self.ahead(MARKER.len())?.starts_with(MARKER) {
            self.position += MARKER.len();
        }
        let ahead = self.ahead(MARKER.len())?;
        if MARKER.starts_with(ahead) {
            return Ok(Piece::End);
        }
        let head = postcard::take_from_bytes::<(u8, u32)>(ahead);
        let mut is_short =
            head.as_ref().is_err_and(|error| *error == postcard::Error::DeserializeUnexpectedEnd);
        if let Ok(((kind, length), rest)) = head {
            let start = ahead.len() - rest.len();
            let length = length as usize;
            let limit = if kind == DIGEST && self.wasted < MAX_PAYLOAD {
                MAX_PAYLOAD
            } else {
                MAX_SMALL_PAYLOAD
            };
            if length <= limit {
                let entry = self.ahead(start + length + 4)?.get(..start + length + 4);
                is_short = entry.is_none();
                if entry
                    .and_then(<[u8]>::split_last_chunk)
                    .is_some_and(|(body, sum)| is_sound(body, *sum))
                {
                    let payload = self.position + start..self.position + start + length;
                    (self.position, self.wasted) =
                        (payload.end + 4, self.wasted.saturating_sub(length));
                    return Ok(Piece::Entry { kind, payload: &self.buffer[payload] });
                }
                self.wasted += length;
            }
        }
        self.is_cut = !self.skip_block()? && is_short;
        Ok(if self.is_cut { Piece::End } else { Piece::Damage })
    }

    /// False if there is no further block.
    pub(super) fn skip_block(&mut self) -> io::Result<bool> {
        loop {
            let ahead = self.ahead(MARKER.len())?;
            let length = ahead.len();
            let found = ahead.windows(MARKER.len()).position(|window| window == MARKER);
            self.position += found.unwrap_or(if length < MARKER.len() {
                length
            } else {
                length + 1 - MARKER.len()
            });
            if found.is_some() || length < MARKER.len() {
                return Ok(found.is_some());
            }
        }
    }
}

/// A fuzzer cannot guess a checksum, and would never get further.
fn is_sound(body: &[u8], sum: [u8; 4]) -> bool {
    cfg!(fuzzing) || crc32fast::hash(body).to_le_bytes() == sum
}

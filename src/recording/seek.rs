//! Finds blocks in a file without reading all of it: the last ones, and the one for a given time.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use super::entry::{Checkpoint, Entry};
use super::framing::{MARKER, READ_SIZE};
use super::reader::Reader;
use crate::base::error::Result;
use crate::base::local_time::LocalTime;

/// A reader begins at least this far before the time that it wants, to learn the usual times of the
/// loans. It is about a quarter of an hour of one camera.
const LEAD_IN_BYTES: u64 = 4 << 20;
/// Each try for the last block costs a seek. A file whose end has more damage than this is read through.
const MAX_MARKERS_TRIED: usize = 64;

/// The last readable block of a file.
pub(crate) struct LastBlock {
    /// It is 0 if the block was not found from the end.
    pub(crate) offset: u64,
    pub(crate) checkpoint: Checkpoint,
    /// The entries after the checkpoint, each with the index of its source.
    pub(crate) entries: Vec<(usize, Entry)>,
}

impl Reader<File> {
    /// Returns `None` if the file has only its header. This moves the reader.
    pub(crate) fn last_block(&mut self) -> Result<Option<LastBlock>> {
        let mut end = self.length()?;
        for _ in 0..MAX_MARKERS_TRIED {
            let Some(offset) = self.block_before(end)? else { return Ok(None) };
            if let Some(checkpoint) = self.checkpoint_within(offset, end)? {
                let mut entries = Vec::new();
                // The file may be growing, so another block may follow by now.
                while let Some((source, entry)) = self.next()?
                    && !matches!(entry, Entry::Checkpoint(_))
                {
                    entries.push((source, entry));
                }
                return Ok(Some(LastBlock { offset, checkpoint, entries }));
            }
            end = offset;
        }
        self.last_block_from_start()
    }

    fn last_block_from_start(&mut self) -> Result<Option<LastBlock>> {
        self.seek(0)?;
        let mut last: Option<LastBlock> = None;
        while let Some((source, entry)) = self.next()? {
            match (entry, &mut last) {
                (Entry::Checkpoint(checkpoint), _) => {
                    last = Some(LastBlock { offset: 0, checkpoint, entries: Vec::new() });
                }
                (entry, Some(block)) => block.entries.push((source, entry)),
                (_, None) => {}
            }
        }
        Ok(last)
    }

    /// Moves the reader to the block with the file's digest, or to the start if there is no intact
    /// one. `last_block` is the offset of the file's last block, which follows that of a digest.
    pub(crate) fn seek_to_digest(&mut self, last_block: u64) -> Result<()> {
        let offset = self.block_before(last_block)?.unwrap_or(0);
        self.seek(offset)?;
        let has_digest = self.has_digest_in_block()?;
        self.seek(if has_digest { offset } else { 0 })
    }

    /// Moves the reader to a block that is well before `time`. Returns whether that passed over any
    /// of the file. `booted_unix` is the time of the boot, if that is known better than a block has it.
    pub(crate) fn seek_to(&mut self, time: LocalTime, booted_unix: Option<i64>) -> Result<bool> {
        let is_late = |Checkpoint { clocks, .. }: &Checkpoint| {
            clocks.unix_ms(booted_unix.unwrap_or(clocks.booted_unix())) >= time.0
        };
        let mut early = 0;
        let mut late = self.length()?;
        while late - early > READ_SIZE as u64 {
            let middle = early.midpoint(late);
            match self.checkpoint_within(middle, late)? {
                Some(checkpoint) if !is_late(&checkpoint) => early = middle,
                _ => late = middle,
            }
        }
        let offset = early.saturating_sub(LEAD_IN_BYTES);
        self.seek(offset)?;
        Ok(offset > 0)
    }

    /// Returns the checkpoint of the first block that begins in this range, unless it is damaged.
    fn checkpoint_within(&mut self, start: u64, end: u64) -> Result<Option<Checkpoint>> {
        self.seek(start)?;
        if self.offset()? >= end {
            return Ok(None);
        }
        match self.next_intact()? {
            Some(Entry::Checkpoint(checkpoint)) => Ok(Some(checkpoint)),
            _ => Ok(None),
        }
    }

    /// Returns the offset of the last marker that lies wholly before `end`.
    fn block_before(&self, end: u64) -> Result<Option<u64>> {
        marker_before(self.file(), end).map_err(|error| self.unreadable(&error))
    }
}

fn marker_before(file: &File, mut end: u64) -> io::Result<Option<u64>> {
    let mut buffer = vec![0; READ_SIZE];
    loop {
        let start = end.saturating_sub(READ_SIZE as u64);
        let chunk = &mut buffer[..(end - start) as usize];
        file.read_exact_at(chunk, start)?;
        if let Some(position) = chunk.windows(MARKER.len()).rposition(|window| window == MARKER) {
            return Ok(Some(start + position as u64));
        }
        if start == 0 {
            return Ok(None);
        }
        // The first bytes could be the end of a marker.
        end = start + MARKER.len() as u64 - 1;
    }
}

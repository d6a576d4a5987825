//! The open file of a recording: appends blocks, and thins the file out to stay within a limit.

use std::fs;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;

use super::reader::is_recording;
use super::thinning::{StoredBlock, blocks_to_keep};
use crate::base::output_file::OutputFile;

/// A marker and the entries after it, ready to be written.
pub(super) struct Block {
    pub(super) bytes: Vec<u8>,
    pub(super) records: u64,
    /// The severity of the block's worst frame, or zero if no frame was in trouble.
    pub(super) severity: u32,
    /// Whether the block sums up all earlier blocks, which may then be thinned out.
    pub(super) has_aggregates: bool,
    /// Whether these are the first bytes of a file.
    pub(super) is_header: bool,
}

impl Block {
    /// An empty block. It makes the disk thread check once more that the file is still in place,
    /// before the run's end is written.
    pub(super) const FINAL_CHECK: Self = Self::new(Vec::new());

    pub(super) const fn new(bytes: Vec<u8>) -> Self {
        Self { bytes, records: 0, severity: 0, has_aggregates: false, is_header: false }
    }

    pub(super) fn is_final_check(&self) -> bool {
        self.bytes.is_empty()
    }

    fn as_stored(&self) -> StoredBlock {
        StoredBlock {
            length: self.bytes.len() as u32,
            severity: self.severity,
            has_aggregates: self.has_aggregates,
        }
    }
}

pub(crate) struct Disk {
    pub(super) output: OutputFile,
    /// The size limit in bytes. The file may take two thirds of it, and its thinned copy the rest.
    pub(super) limit: Option<u64>,
    /// The blocks in the file after the header. They are tracked only under a limit.
    blocks: Vec<StoredBlock>,
    /// Warnings that the file was deleted or replaced, which the writer has yet to receive.
    pub(super) warnings: Vec<String>,
}

impl Disk {
    pub(super) fn new(output: OutputFile, limit: Option<u64>) -> Self {
        Self { output, limit, blocks: Vec::new(), warnings: Vec::new() }
    }

    /// Restores the file if it was deleted or replaced. See [`OutputFile::recover`].
    pub(super) fn recover(&mut self, on_progress: impl Fn()) {
        let Some(recovery) = self.output.recover(on_progress) else { return };
        if recovery.is_emptied {
            self.blocks.clear();
        }
        self.warnings.push(recovery.warning);
    }

    /// Appends a block. Under a limit, a block of aggregates thins the file out first.
    pub(super) fn append(&mut self, block: &Block) -> io::Result<()> {
        let Some(limit) = self.limit else { return self.output.append(&block.bytes) };
        if block.has_aggregates {
            return self.thin_out(block, limit / 3);
        }
        if self.output.length + block.bytes.len() as u64 > limit / 3 * 2 {
            return Err(io::Error::other("it is at its limit, and could not be thinned out"));
        }
        self.output.append(&block.bytes)?;
        self.blocks.push(block.as_stored());
        Ok(())
    }

    /// Replaces the file with a copy of at most `max_size` bytes that ends in `aggregates`. A crash
    /// before the final rename leaves the old file whole.
    fn thin_out(&mut self, aggregates: &Block, max_size: u64) -> io::Result<()> {
        let fixed_size = (self.output.start().len() + aggregates.bytes.len()) as u64;
        let is_kept = blocks_to_keep(&self.blocks, max_size.saturating_sub(fixed_size));

        let mut copy_path = self.output.absolute_path.clone().into_os_string();
        copy_path.push(".thinned");
        let copy_path = Path::new(&copy_path);
        // Remove a copy that a crash has left behind, but no other file of that name.
        if is_recording_or_empty(copy_path) {
            fs::remove_file(copy_path)?;
        }
        let copy = OutputFile::create(copy_path)?;
        let result = self.replace_with_copy(copy, &is_kept, aggregates);
        if result.is_err() {
            let _ = fs::remove_file(copy_path);
        }
        result
    }

    /// Fills `copy` with the kept blocks and the aggregates, and renames it over the file.
    fn replace_with_copy(
        &mut self,
        mut copy: OutputFile,
        is_kept: &[bool],
        aggregates: &Block,
    ) -> io::Result<()> {
        let mut copied_blocks = self.copy_blocks(&mut copy, is_kept)?;
        copy.append(&aggregates.bytes)?;
        copied_blocks.push(aggregates.as_stored());
        copy.file.set_permissions(self.output.file.metadata()?.permissions())?;
        copy.file.sync_data()?;
        // Another run may have taken the path during the copy.
        self.recover(|| {});
        self.output.replace_with(copy)?;
        self.blocks = copied_blocks;
        Ok(())
    }

    /// Copies the header and the kept blocks, and returns those blocks.
    fn copy_blocks(&self, copy: &mut OutputFile, is_kept: &[bool]) -> io::Result<Vec<StoredBlock>> {
        copy.write_start(self.output.start())?;
        let mut offset = copy.length;
        let mut copied_blocks = Vec::new();
        for (block, &is_kept) in self.blocks.iter().zip(is_kept) {
            if is_kept {
                let mut bytes = vec![0; block.length as usize];
                self.output.file.read_exact_at(&mut bytes, offset)?;
                copy.append(&bytes)?;
                copied_blocks.push(*block);
            }
            offset += u64::from(block.length);
        }
        Ok(copied_blocks)
    }
}

/// Returns whether the file holds nothing but, at most, a recording.
pub(super) fn is_recording_or_empty(path: &Path) -> bool {
    is_recording(path)
        || path.symlink_metadata().is_ok_and(|metadata| metadata.is_file() && metadata.len() == 0)
}

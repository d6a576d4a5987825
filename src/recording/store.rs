//! Where the disk thread puts a run's blocks: in one file, or in a series of parts under a budget.

use std::io;
use std::path::{Path, PathBuf};

use super::disk::{Block, Disk};
use super::retention::{Budget, Retention};
use crate::base::time::{self, Nanos, SECOND};
use crate::base::wall_clock::ClockReading;

/// A part is the unit of deletion, so a budget holds at least this many.
const PARTS_IN_A_BUDGET: u64 = 8;
/// These bound what a report has to read of a part that has no digest, or at the ends of a period.
const MAX_PART_AGE: Nanos = 3600 * SECOND;
const MAX_PART_BYTES: u64 = 64_000_000;

/// How large and how old a part may get before the next one begins.
#[derive(Clone, Copy, Debug)]
pub(super) struct PartLimits {
    pub(super) bytes: u64,
    pub(super) age: Nanos,
}

pub(crate) struct Store {
    /// The path for the report: that of the file, or under a budget that of the folder.
    pub(super) path: PathBuf,
    /// The open file. Under a budget it is `None` until there is room to create it.
    pub(super) disk: Option<Disk>,
    pub(super) retention: Option<Retention>,
    pub(super) part_limits: Option<PartLimits>,
    /// Whether a file ends with a digest, for a report on its whole folder.
    pub(super) has_digests: bool,
    /// The preamble and the header of the present file.
    header: Vec<u8>,
}

impl Store {
    pub(super) fn of_file(disk: Disk, has_digests: bool) -> Self {
        Self {
            path: disk.output.path.clone(),
            disk: Some(disk),
            retention: None,
            part_limits: None,
            has_digests,
            header: Vec::new(),
        }
    }

    /// `file_limit` is the most bytes that any one file may have.
    pub(super) fn of_parts(folder: &Path, budget: Budget, file_limit: Option<u64>) -> Self {
        let share = |whole: Option<u64>| whole.unwrap_or(u64::MAX) / PARTS_IN_A_BUDGET;
        // The other half of a file's limit is left for its digest.
        let bytes = share(budget.bytes).min(file_limit.unwrap_or(u64::MAX) / 2).min(MAX_PART_BYTES);
        let age = share(budget.age.map(time::nanos)).min(MAX_PART_AGE);
        Self {
            path: folder.into(),
            disk: None,
            retention: Some(Retention::new(folder, budget)),
            part_limits: Some(PartLimits { bytes, age }),
            has_digests: true,
            header: Vec::new(),
        }
    }

    /// Writes a block. `on_progress` is called now and then while a deleted file is being restored.
    pub(super) fn write(&mut self, block: Block, on_progress: impl Fn()) -> io::Result<()> {
        if block.is_header {
            if !self.header.is_empty() {
                self.close();
            }
            self.header = block.bytes;
            if let Some(retention) = &mut self.retention {
                retention.may_replace_lost_credit = true;
            }
            // If the disk is full now, each later block tries to write the header again.
            let _ = self.open(on_progress);
            return Ok(());
        }
        if let Some(disk) = self.disk.as_mut().filter(|_| block.is_final_check()) {
            disk.output.try_again();
        }
        self.open(on_progress)?;
        let disk = self.disk.as_mut().expect("the file has just been opened");
        if let Some(retention) = &mut self.retention {
            retention.make_room(
                Some(&disk.output),
                block.bytes.len() as u64,
                ClockReading::now(),
            )?;
        }
        let result = disk.append(&block);
        if self.retention.is_none() {
            self.path.clone_from(&disk.output.path);
        }
        result
    }

    /// Makes sure that there is a file, in its place and with its header.
    fn open(&mut self, on_progress: impl Fn()) -> io::Result<()> {
        if let (None, Some(retention)) = (&self.disk, &mut self.retention) {
            self.disk = Some(Disk::new(retention.create(self.header.len() as u64)?, None));
        }
        let disk = self.disk.as_mut().expect("only a store of parts is ever without a file");
        disk.recover(on_progress);
        // The lock tells a report, and another run's budget, that the file is being written. It is
        // taken each time, because the file may be a new one, or a reader may have been testing it.
        let _ = disk.output.file.try_lock();
        if disk.output.start().is_empty() {
            disk.output.write_start(&self.header)?;
        }
        Ok(())
    }

    /// Waits until the open file is on the disk, and closes it.
    pub(super) fn close(&mut self) {
        if let Some(disk) = self.disk.take() {
            let _ = disk.output.file.sync_data();
            // A child of `fork` may hold the file open.
            let _ = disk.output.file.unlock();
        }
    }
}

//! The thread that writes a recording's blocks. No other thread waits for the disk during a run.

use std::io;
use std::path::PathBuf;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use crossbeam_channel::{Receiver, Sender};

use super::disk::{Block, Disk};
use crate::sys::signals;

/// The disk thread's counters, which the writer reads.
#[derive(Default)]
pub(super) struct Progress {
    /// The blocks that have been handled, whether or not they could be written.
    pub(super) blocks_done: AtomicU64,
    /// This count rises while a deleted file is being restored, which shows that the disk works.
    pub(super) chunks_copied: AtomicU64,
    pub(super) records_written: AtomicU64,
    pub(super) records_unwritten: AtomicU64,
    pub(super) first_error: OnceLock<String>,
}

/// A notice that the file was deleted or replaced during the run.
pub(super) struct RecoveryNotice {
    /// Where the recording continues.
    pub(super) path: PathBuf,
    pub(super) warning: String,
}

/// Writes `blocks` until their sender is dropped. The first block is the preamble and the header.
pub(super) fn run(
    mut disk: Disk,
    blocks: &Receiver<Block>,
    progress: &Progress,
    notices: &Sender<RecoveryNotice>,
) {
    signals::block_all();
    let Ok(header) = blocks.recv() else { return };
    // If the disk is full now, each later block tries to write the header again.
    let _ = disk.output.write_start(&header.bytes);
    progress.blocks_done.fetch_add(1, SeqCst);

    for block in blocks {
        let result = write_block(&mut disk, &header, &block, progress);
        for warning in disk.warnings.drain(..) {
            let _ = notices.send(RecoveryNotice { path: disk.output.path.clone(), warning });
        }
        if let Err(error) = result {
            progress.first_error.get_or_init(|| error.to_string());
            progress.records_unwritten.fetch_add(block.records, SeqCst);
        } else {
            progress.records_written.fetch_add(block.records, SeqCst);
        }
        progress.blocks_done.fetch_add(1, SeqCst);
    }
    let _ = disk.output.file.sync_data();
}

fn write_block(
    disk: &mut Disk,
    header: &Block,
    block: &Block,
    progress: &Progress,
) -> io::Result<()> {
    if block.is_final_check() {
        disk.output.try_again();
    }
    disk.recover(|| {
        progress.chunks_copied.fetch_add(1, SeqCst);
    });
    let lacks_header = disk.output.start().is_empty();
    if lacks_header {
        disk.output.write_start(&header.bytes)?;
    }
    disk.append(block)
}

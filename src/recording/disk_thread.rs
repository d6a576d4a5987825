//! The thread that writes a recording's blocks. No other thread waits for the disk during a run.

use std::path::PathBuf;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use crossbeam_channel::{Receiver, Sender};

use super::disk::Block;
use super::store::Store;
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
    mut store: Store,
    blocks: &Receiver<Block>,
    progress: &Progress,
    notices: &Sender<RecoveryNotice>,
) {
    signals::block_all();
    for block in blocks {
        let records = block.records;
        let result = store.write(block, || {
            progress.chunks_copied.fetch_add(1, SeqCst);
        });
        for warning in store.disk.iter_mut().flat_map(|disk| disk.warnings.drain(..)) {
            let _ = notices.send(RecoveryNotice { path: store.path.clone(), warning });
        }
        if let Err(error) = result {
            progress.first_error.get_or_init(|| error.to_string());
            progress.records_unwritten.fetch_add(records, SeqCst);
        } else {
            progress.records_written.fetch_add(records, SeqCst);
        }
        progress.blocks_done.fetch_add(1, SeqCst);
    }
    store.close();
}

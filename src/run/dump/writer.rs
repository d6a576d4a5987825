//! Chooses the frames to dump, and writes them on a thread of its own. Each frame is first copied
//! out of its loan, so that a slow disk holds no slot.

use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::thread::JoinHandle;

use crate::Frame;
use crate::base::error::{Error, Result};
use crate::options::support::{count_of, was_or_were};
use crossbeam_channel::{Receiver, Sender};

use super::snapshot::Snapshot;
use crate::monitor::panic_error;
use crate::run::output::stderr;
use crate::sys::sched;

/// The most memory that snapshots may take while they wait for the disk.
const MAX_QUEUE_BYTES: usize = 256 << 20;
const MAX_QUEUE_LENGTH: usize = 1024;

/// The dump of one source.
pub(crate) struct Dump {
    folder: PathBuf,
    /// The numbers of the frames to write. If there are none, the first frame with results is written.
    wanted: Vec<RangeInclusive<u64>>,
    frames_taken: u64,
    /// The writer starts with the first snapshot, whose size sets the length of the queue.
    writer: Option<Writer>,
}

impl Dump {
    /// Creates the folder, and checks that files can be written in it.
    pub(crate) fn new(folder: &Path, wanted: &[RangeInclusive<u64>]) -> Result<Self> {
        let probed = std::fs::create_dir_all(folder).and_then(|()| tempfile::tempfile_in(folder));
        probed.map_err(|error| {
            Error::system(
                format!("--dump needs a folder that you can write to, which {folder:?} is not"),
                error,
            )
        })?;
        Ok(Self { folder: folder.into(), wanted: wanted.to_vec(), frames_taken: 0, writer: None })
    }

    /// Returns whether a write has failed. `finish` returns the error.
    pub(crate) fn has_failed(&self) -> bool {
        self.writer.as_ref().is_some_and(|writer| writer.thread.is_finished())
    }

    /// Copies the frame's results if the frame is wanted. Blocks while the queue is full.
    pub(crate) fn offer(&mut self, frame: &Frame) -> Result<()> {
        if !self.is_wanted(frame.number()) {
            return Ok(());
        }
        let snapshot = Snapshot::of(frame)?;
        let writer = match &mut self.writer {
            Some(writer) => writer,
            unstarted => unstarted.insert(Writer::start(self.folder.clone(), snapshot.bytes())?),
        };
        self.frames_taken += 1;
        // Sending fails only after a failed write, which `finish` reports.
        let _ = writer.queue.send(snapshot);
        Ok(())
    }

    /// Blocks until all files are written, and warns of wanted frames that are not among them.
    pub(crate) fn finish(self, total_frames: u64) -> Result<()> {
        if let Some(writer) = self.writer {
            writer.finish()?;
        }
        let unprocessed = count_below(&self.wanted, total_frames).saturating_sub(self.frames_taken);
        if unprocessed > 0 {
            log::warn!(
                "{unprocessed} of --dump-frames had no results to write: of a file or a pipe, \
                 --unpaced processes every frame"
            );
        }
        if self.wanted.iter().any(|range| *range.end() >= total_frames) {
            log::warn!(
                "--dump-frames goes past the end: the run had {}, numbered from 0",
                count_of(total_frames, "frame")
            );
        }
        Ok(())
    }

    fn is_wanted(&self, number: u64) -> bool {
        if self.wanted.is_empty() {
            return self.frames_taken == 0;
        }
        self.wanted.iter().any(|range| range.contains(&number))
    }
}

struct Writer {
    queue: Sender<Snapshot>,
    thread: JoinHandle<Result<()>>,
}

impl Writer {
    fn start(folder: PathBuf, snapshot_bytes: usize) -> Result<Self> {
        let queue_length = (MAX_QUEUE_BYTES / snapshot_bytes).min(MAX_QUEUE_LENGTH);
        let (sender, receiver) = crossbeam_channel::bounded(queue_length);
        let thread = sched::spawn("dump", move || write_queued(&receiver, &folder))?;
        Ok(Self { queue: sender, thread })
    }

    fn finish(self) -> Result<()> {
        drop(self.queue);
        self.thread.join().map_err(|_| panic_error())?
    }
}

/// The body of the writer's thread. At the end it warns of frames whose files have gone since.
fn write_queued(queue: &Receiver<Snapshot>, folder: &Path) -> Result<()> {
    let mut written = Vec::new();
    for snapshot in queue {
        written.push(snapshot.number);
        snapshot.write(folder)?;
    }
    let is_missing = |number: &&u64| !Snapshot::picture_path(folder, **number).exists();
    let missing = written.iter().filter(is_missing).count() as u64;
    if missing > 0 {
        stderr::warn(format_args!(
            "{missing} of {} in {folder:?} {} deleted or moved during the run",
            count_of(written.len() as u64, "frame"),
            was_or_were(missing)
        ));
    }
    Ok(())
}

/// Counts the numbers below `limit` that lie in any of the ranges, which may overlap.
fn count_below(ranges: &[RangeInclusive<u64>], limit: u64) -> u64 {
    let mut ranges = ranges.to_vec();
    ranges.sort_by_key(|range| *range.start());
    let mut count = 0;
    let mut counted_until = 0;
    for range in ranges {
        let start = counted_until.max(*range.start());
        let end = range.end().saturating_add(1).min(limit);
        count += end.saturating_sub(start);
        counted_until = counted_until.max(end);
    }
    count
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_frame_in_two_ranges_counts_once() {
        assert_eq!(super::count_below(&[5..=9, 0..=0, 7..=12, 8..=8, 90..=u64::MAX], 100), 19);
    }
}

//! Saves frames without delaying the frame thread.
//!
//! The frame thread only shares its capture buffer, through a [`SaveQueue`]. The copier thread copies
//! the frame at once, which frees the buffer. The saver thread writes the copies, and may block.
#![allow(unsafe_code)]

use std::io;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use crossbeam_channel::{Receiver, RecvTimeoutError, Sender};

use super::format::{FrameLabel, Header, MAGIC, VERSION, json_line};
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::output_file::OutputFile;
use crate::base::time::Nanos;
use crate::image::{FrameFormat, PixelFormat, RawSettings};
use crate::memory::HostBlock;
use crate::source::settings::Source;
use crate::sys::event_count::EventCount;
use crate::sys::{self, sched, signals};
use crate::timing::{Record, RunInfo, SourceInfo};

/// At most so many capture buffers wait to be copied, because the source must keep some to fill.
const MAX_BORROWED_BUFFERS: usize = 2;
/// The most memory that copies may take while they wait for the disk.
const MAX_QUEUE_BYTES: usize = 128 << 20;
const MAX_QUEUE_LENGTH: usize = 1024;
/// The end of a run stops waiting for a disk that has taken nothing for this long.
const DISK_TIMEOUT: Duration = Duration::from_secs(10);

/// A frame that is still in its capture buffer.
struct SharedFrame {
    label: FrameLabel,
    block: Arc<HostBlock>,
}

/// The state that all the threads share.
#[derive(Default)]
struct Progress {
    /// Wakes the copier thread.
    frame_queued: EventCount,
    has_ended: AtomicBool,
    written: AtomicU64,
    /// This count rises while a file that somebody deleted is copied to a new name.
    pieces_copied: AtomicU64,
    error: OnceLock<String>,
}

/// The frame thread's end. No method allocates, or takes a lock.
pub(crate) struct SaveQueue {
    ring: rtrb::Producer<SharedFrame>,
    progress: Arc<Progress>,
    /// The frames of an unpaced run have no times of their own, and are saved this far apart.
    period: Option<Nanos>,
    pixels: PixelFormat,
}

impl SaveQueue {
    pub(crate) fn is_full(&self) -> bool {
        self.ring.is_full()
    }

    /// Queues a frame for saving. A frame for which there is no room is left out.
    pub(crate) fn offer(&mut self, record: &Record, settings: RawSettings, block: Arc<HostBlock>) {
        let at_ns =
            self.period.map_or(record.complete_at, |period| period.saturating_mul(record.number));
        let label = FrameLabel::new(record.number, at_ns, self.pixels, settings);
        let _ = self.ring.push(SharedFrame { label, block });
        self.progress.frame_queued.notify();
    }
}

/// The other end of a [`SaveQueue`], before its file and its threads exist.
pub(crate) struct Saver {
    path: PathBuf,
    overwrite: bool,
    format: FrameFormat,
    ring: rtrb::Consumer<SharedFrame>,
    progress: Arc<Progress>,
}

impl Saver {
    /// Refuses a path that cannot be written, or that holds a file which must not be replaced.
    pub(crate) fn check(path: &Path, overwrite: bool) -> Result<()> {
        if let Ok(existing) = path.symlink_metadata() {
            let is_replaceable =
                existing.is_file() && (existing.len() == 0 || Source::is_saved_at(path));
            if !(is_replaceable && overwrite) {
                let remedy = if is_replaceable {
                    "add --overwrite, or"
                } else {
                    "it holds no saved frames, so"
                };
                return Err(Error::settings(format!(
                    "{path:?} exists already: {remedy} give --save another file"
                )));
            }
        }
        sys::io::check_creatable(path).map_err(|error| cannot_create(path, &error))
    }

    /// Returns the most memory that frames take while they wait for the disk.
    pub(crate) fn queue_bytes(frame_bytes: usize) -> usize {
        // Besides those in the queue, one frame is being copied and one is being written.
        (queue_length(frame_bytes) + 2) * frame_bytes
    }

    pub(crate) fn new(
        path: &Path,
        overwrite: bool,
        format: &FrameFormat,
        info: &RunInfo,
    ) -> (SaveQueue, Self) {
        let (producer, ring) = rtrb::RingBuffer::new(MAX_BORROWED_BUFFERS);
        let progress = Arc::<Progress>::default();
        let period = info.period().is_none().then_some((1e9 / info.source.fps) as Nanos);
        let queue =
            SaveQueue { ring: producer, progress: progress.clone(), period, pixels: format.pixels };
        (queue, Self { path: path.into(), overwrite, format: format.clone(), ring, progress })
    }

    /// Creates the file, and starts the threads.
    pub(crate) fn start(self, source: &SourceInfo) -> Result<Saving> {
        let Self { path, overwrite, format, ring, progress } = self;
        let first_lines = [MAGIC, &json_line(&VERSION), &json_line(&Header::new(source, &format))];
        let file = create_file(&path, overwrite, &first_lines.concat())?;
        let frame_bytes = format.frame_bytes();
        let (copy_sender, copies) = crossbeam_channel::bounded(queue_length(frame_bytes));
        let (warning_sender, recovery_warnings) = crossbeam_channel::unbounded();
        let (exit_guard, saver_exited) = crossbeam_channel::bounded(0);
        // This exists before the threads do, so that its drop ends the first if the second fails to start.
        let saving = Saving {
            path: path.clone(),
            progress: progress.clone(),
            recovery_warnings,
            saver_exited,
        };

        let copier_progress = progress.clone();
        sched::spawn("copier", move || {
            copy_frames(ring, frame_bytes, &copy_sender, &copier_progress);
        })?;
        sched::spawn("saver", move || {
            let _exit_guard: Sender<()> = exit_guard;
            if let Err(error) = write_frames(file, &copies, &progress, &warning_sender) {
                log::warn!("no more frames are saved to {path:?}: {error}");
                progress.error.get_or_init(|| error.to_string());
            }
        })?;
        Ok(saving)
    }
}

fn create_file(path: &Path, overwrite: bool, first_lines: &[u8]) -> Result<OutputFile> {
    // The path is checked again, as another run may have put its file there during the set-up.
    Saver::check(path, overwrite)?;
    if overwrite {
        // The old file is removed and not truncated, because another run may be playing it.
        let _ = std::fs::remove_file(path);
    }
    let mut file = OutputFile::create(path).map_err(|error| cannot_create(path, &error))?;
    file.write_start(first_lines).map_err(|error| cannot_create(path, &error))?;
    Ok(file)
}

fn queue_length(frame_bytes: usize) -> usize {
    (MAX_QUEUE_BYTES / frame_bytes).clamp(1, MAX_QUEUE_LENGTH)
}

fn cannot_create(path: &Path, error: &io::Error) -> Error {
    let remedy = "--save needs a folder that you can write to";
    Error::new(ErrorKind::System, format!("cannot create {path:?}: {error}; {remedy}"))
}

/// The body of the copier thread.
fn copy_frames(
    mut ring: rtrb::Consumer<SharedFrame>,
    frame_bytes: usize,
    copies: &Sender<Vec<u8>>,
    progress: &Progress,
) {
    signals::block_all();
    loop {
        progress.frame_queued.wait_for(|| progress.has_ended.load(SeqCst) || !ring.is_empty());
        // A frame stays in the ring until it is copied, so the ring bounds the buffers borrowed.
        let Ok(SharedFrame { label, block }) = ring.peek() else { return };
        // SAFETY: a source does not fill a buffer that is shared, and the ring holds this one's `Arc`.
        let bytes = unsafe { block.bytes() };
        let copy = [&json_line(label), &bytes[..frame_bytes]].concat();
        drop(ring.pop());
        let _ = copies.send(copy);
    }
}

/// The body of the saver thread.
fn write_frames(
    mut file: OutputFile,
    copies: &Receiver<Vec<u8>>,
    progress: &Progress,
    warnings: &Sender<String>,
) -> io::Result<()> {
    signals::block_all();
    let recover = |file: &mut OutputFile| {
        if let Some(recovery) = file.recover(|| _ = progress.pieces_copied.fetch_add(1, SeqCst)) {
            log::warn!("{}", recovery.warning);
            let _ = warnings.send(recovery.warning);
        }
    };
    for copy in copies {
        recover(&mut file);
        file.append(&copy)?;
        progress.written.fetch_add(1, SeqCst);
    }
    file.try_again();
    recover(&mut file);
    Ok(())
}

/// A handle on the running threads. Dropping it lets them end.
pub(crate) struct Saving {
    path: PathBuf,
    progress: Arc<Progress>,
    /// Warnings that the file was deleted, moved or replaced during the run.
    recovery_warnings: Receiver<String>,
    /// This channel is disconnected when the saver thread exits.
    saver_exited: Receiver<()>,
}

impl Saving {
    /// Blocks until the queued frames are written. Returns the last warning about the file, if any,
    /// and a warning if not all of the `processed` frames were saved.
    pub(crate) fn finish(self, processed: u64) -> Vec<String> {
        self.end();
        self.wait_for_disk();
        let mut warnings = Vec::from_iter(self.recovery_warnings.try_iter().last());
        let written = self.progress.written.load(SeqCst);
        if written < processed {
            let reason = match self.progress.error.get() {
                Some(error) => error,
                None => "they came faster than the disk or the CPU could take them",
            };
            warnings.push(format!(
                "{} of {processed} frames were not saved to {:?}: {reason}. Save to a faster or \
                 larger disk, or fewer frames",
                processed - written,
                self.path
            ));
        }
        warnings
    }

    /// Blocks until the saver thread has exited, or has made no progress for [`DISK_TIMEOUT`].
    fn wait_for_disk(&self) {
        let steps =
            || self.progress.written.load(SeqCst) + self.progress.pieces_copied.load(SeqCst);
        loop {
            let steps_before = steps();
            let is_running =
                self.saver_exited.recv_timeout(DISK_TIMEOUT) == Err(RecvTimeoutError::Timeout);
            if !is_running || steps() == steps_before {
                return;
            }
        }
    }

    fn end(&self) {
        self.progress.has_ended.store(true, SeqCst);
        self.progress.frame_queued.notify();
    }
}

impl Drop for Saving {
    fn drop(&mut self) {
        self.end();
    }
}

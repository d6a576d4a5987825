//! Saves frames. The frame thread only lends its buffer; one thread copies that out at once, and
//! another waits for the disk.
#![allow(unsafe_code)]

use std::io;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use crossbeam_channel::{Receiver, RecvTimeoutError, Sender};

use super::format::{Header, Label, MAGIC, VERSION, line};
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::output_file::OutputFile;
use crate::base::time::Nanos;
use crate::image::{FrameFormat, PixelFormat, RawSettings};
use crate::memory::HostBlock;
use crate::source::Source;
use crate::sys::event_count::EventCount;
use crate::sys::{self, sched, signals};
use crate::timing::{Record, RunInfo, SourceInfo};

/// The source must keep some buffers to fill.
const BUFFERS_LENT: usize = 2;
/// The most that copies may take while they wait for the disk.
const QUEUE_BYTES: usize = 128 << 20;
const LONGEST_QUEUE: usize = 1024;
/// A disk that takes no frame for so long is left behind.
const PATIENCE: Duration = Duration::from_secs(10);

#[derive(Default)]
struct Progress {
    offers: EventCount,
    has_ended: AtomicBool,
    written: AtomicU64,
    /// It rises while a file that was deleted is being copied.
    pieces_copied: AtomicU64,
    error: OnceLock<String>,
}

/// The frame thread's end. No method allocates, or takes a lock.
pub(crate) struct SaveQueue {
    ring: rtrb::Producer<(Label, Arc<HostBlock>)>,
    progress: Arc<Progress>,
    /// Unpaced frames have no times of their own, and are saved this far apart.
    period: Option<Nanos>,
    pixels: PixelFormat,
}

impl SaveQueue {
    pub(crate) fn is_full(&self) -> bool {
        self.ring.is_full()
    }

    /// A frame for which there is no room is left out.
    pub(crate) fn offer(&mut self, record: &Record, settings: RawSettings, block: Arc<HostBlock>) {
        let at_ns =
            self.period.map_or(record.complete_at, |period| period.saturating_mul(record.number));
        let _ = self.ring.push((Label::new(record.number, at_ns, self.pixels, settings), block));
        self.progress.offers.notify();
    }
}

/// The other end, which has yet to get its file.
pub(crate) struct Saver {
    path: PathBuf,
    overwrite: bool,
    format: FrameFormat,
    ring: rtrb::Consumer<(Label, Arc<HostBlock>)>,
    progress: Arc<Progress>,
}

impl Saver {
    /// Refuses a path that cannot be written, or whose file must stay.
    pub(crate) fn check(path: &Path, overwrite: bool) -> Result<()> {
        if let Ok(existing) = path.symlink_metadata() {
            let is_ours = existing.is_file() && (existing.len() == 0 || Source::is_saved_at(path));
            if !(is_ours && overwrite) {
                let remedy =
                    if is_ours { "add --overwrite, or" } else { "it holds no saved frames, so" };
                return Err(Error::settings(format!(
                    "{path:?} exists already: {remedy} give --save another file"
                )));
            }
        }
        sys::io::check_creatable(path).map_err(|error| cannot_create(path, &error))
    }

    /// The most memory that frames take while they wait for the disk.
    pub(crate) fn queue_bytes(frame_bytes: usize) -> usize {
        // One is being copied, and one is being written.
        (queue_length(frame_bytes) + 2) * frame_bytes
    }

    pub(crate) fn new(
        path: &Path,
        overwrite: bool,
        format: &FrameFormat,
        info: &RunInfo,
    ) -> (SaveQueue, Self) {
        let (producer, ring) = rtrb::RingBuffer::new(BUFFERS_LENT);
        let progress = Arc::<Progress>::default();
        let period = info.period().is_none().then_some((1e9 / info.source.fps) as Nanos);
        let offers =
            SaveQueue { ring: producer, progress: progress.clone(), period, pixels: format.pixels };
        (offers, Self { path: path.into(), overwrite, format: format.clone(), ring, progress })
    }

    /// Creates the file, and starts the threads.
    pub(crate) fn start(self, source: &SourceInfo) -> Result<Saving> {
        let Self { path, overwrite, format, ring, progress } = self;
        let start = [MAGIC, &line(&VERSION), &line(&Header::new(source, &format))].concat();
        let frame_bytes = format.frame_bytes();
        // Again, as another run may have put its file there during the set-up.
        Self::check(&path, overwrite)?;
        if overwrite {
            // Not truncated: another run may be playing it.
            let _ = std::fs::remove_file(&path);
        }
        let file =
            OutputFile::create(&path).and_then(|mut file| file.write_start(&start).map(|()| file));
        let file = file.map_err(|error| cannot_create(&path, &error))?;
        let (copies, copied) = crossbeam_channel::bounded(queue_length(frame_bytes));
        let (recovered, recovery) = crossbeam_channel::unbounded();
        let (alive, gone) = crossbeam_channel::bounded(0);
        let theirs = progress.clone();
        let disks = progress.clone();
        let saving = Saving { path: path.clone(), progress, recovery, gone };
        sched::spawn("copier", move || copy(ring, frame_bytes, &copies, &theirs))?;
        sched::spawn("saver", move || {
            let _alive: Sender<()> = alive;
            if let Err(error) = store(file, &copied, &disks, &recovered) {
                log::warn!("no more frames are saved to {path:?}: {error}");
                disks.error.get_or_init(|| error.to_string());
            }
        })?;
        Ok(saving)
    }
}

fn queue_length(frame_bytes: usize) -> usize {
    (QUEUE_BYTES / frame_bytes).clamp(1, LONGEST_QUEUE)
}

fn cannot_create(path: &Path, error: &io::Error) -> Error {
    let remedy = "--save needs a folder that you can write to";
    Error::new(ErrorKind::System, format!("cannot create {path:?}: {error}; {remedy}"))
}

fn copy(
    mut ring: rtrb::Consumer<(Label, Arc<HostBlock>)>,
    frame_bytes: usize,
    copies: &Sender<Vec<u8>>,
    progress: &Progress,
) {
    signals::block_all();
    loop {
        progress.offers.wait_for(|| progress.has_ended.load(SeqCst) || !ring.is_empty());
        // It keeps its place in the ring until it is copied, which bounds the buffers lent.
        let Ok((label, block)) = ring.peek() else { return };
        // SAFETY: a source does not fill a buffer that is shared.
        let copy = [&line(label), &unsafe { block.bytes() }[..frame_bytes]].concat();
        drop(ring.pop());
        let _ = copies.send(copy);
    }
}

fn store(
    mut file: OutputFile,
    copies: &Receiver<Vec<u8>>,
    progress: &Progress,
    recovered: &Sender<String>,
) -> io::Result<()> {
    signals::block_all();
    let recover = |file: &mut OutputFile| {
        if let Some(recovery) = file.recover(|| _ = progress.pieces_copied.fetch_add(1, SeqCst)) {
            log::warn!("{}", recovery.warning);
            let _ = recovered.send(recovery.warning);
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

/// Dropping it lets the threads end.
pub(crate) struct Saving {
    path: PathBuf,
    progress: Arc<Progress>,
    /// Warnings of what befell the file.
    recovery: Receiver<String>,
    gone: Receiver<()>,
}

impl Saving {
    /// Waits for the disk. It warns of what last befell the file, and unless all of the `processed`
    /// frames were saved.
    pub(crate) fn finish(self, processed: u64) -> Vec<String> {
        self.end();
        let written = || self.progress.written.load(SeqCst);
        let steps = || written() + self.progress.pieces_copied.load(SeqCst);
        let mut seen = None;
        while seen.replace(steps()) != Some(steps())
            && self.gone.recv_timeout(PATIENCE) == Err(RecvTimeoutError::Timeout)
        {}
        let reason = self
            .progress
            .error
            .get()
            .map_or("they came faster than the disk or the CPU could take them", String::as_str);
        let unsaved = (written() < processed).then(|| {
            format!("{} of {processed} frames were not saved to {:?}: {reason}. Save to a faster or larger disk, or fewer frames", processed - written(), self.path)
        });
        self.recovery.try_iter().last().into_iter().chain(unsaved).collect()
    }

    fn end(&self) {
        self.progress.has_ended.store(true, SeqCst);
        self.progress.offers.notify();
    }
}

impl Drop for Saving {
    fn drop(&mut self) {
        self.end();
    }
}

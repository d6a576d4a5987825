//! Gathers entries into blocks, for a thread that alone waits for the disk. A block that the disk
//! has no time or room for is dropped, and its records are counted.

use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, Sender};

use super::disk::{Block, Disk};
use super::framing::{self, MARKER};
use super::{Checkpoint, End, Entry, Header, Thread, wire};
use crate::diagnose::{Analysis, Finding};
use crate::error::Result;
use crate::ledger::{Record, RunInfo, Tally};
use crate::sys::{sched, signals};
use crate::time::{self, MILLISECOND, Nanos};

/// A kill loses the open block, and a little more for the write.
const LONGEST_BLOCK: Nanos = 500 * MILLISECOND;
const LARGEST_BLOCK: usize = 32 << 10;
/// At a camera's pace, two minutes of a stalled disk.
const QUEUE_BLOCKS: usize = 256;
/// How long the end of a run waits for the disk, twice over.
const PATIENCE: Duration = Duration::from_secs(2);

/// What the disk's thread tells of its work.
#[derive(Default)]
struct Progress {
    blocks_done: AtomicU64,
    records_written: AtomicU64,
    records_unwritten: AtomicU64,
    error: OnceLock<String>,
}

pub(crate) struct Writer {
    pub(crate) path: PathBuf,
    queue: Sender<Block>,
    progress: Arc<Progress>,
    open: Option<(Block, Nanos)>,
    /// As a reader will have them.
    totals: Tally,
    records: u64,
    blocks_sent: u64,
    /// Under a limit: the bytes between two digests, and how many are left until the next.
    digest_every: Option<(u64, u64)>,
    has_warned: bool,
    gone: Receiver<()>,
}

impl Writer {
    pub(crate) fn new(disk: Disk) -> Result<Self> {
        let ((queue, blocks), (alive, gone)) =
            (crossbeam_channel::bounded(QUEUE_BLOCKS), crossbeam_channel::bounded(0));
        // A block may pass the mark before the digest follows it.
        let third = disk.limit.map(|limit| (limit / 3).saturating_sub(2 * LARGEST_BLOCK as u64));
        let (path, progress) = (disk.path.clone(), Arc::<Progress>::default());
        let theirs = progress.clone();
        sched::spawn("disk", move || {
            let _alive: Sender<()> = alive;
            store(disk, &blocks, &theirs);
        })?;
        let (totals, digest_every) = (Tally::default(), third.map(|bytes| (bytes, 2 * bytes)));
        Ok(Self {
            path,
            queue,
            progress,
            open: None,
            totals,
            records: 0,
            blocks_sent: 0,
            digest_every,
            has_warned: false,
            gone,
        })
    }

    /// Call this first.
    pub(crate) fn start(&mut self, started_at: Nanos, info: &RunInfo, thread_id: u32) {
        let threads =
            vec![Thread { name: "sf-frames".into(), process_id: std::process::id(), thread_id }];
        let header = Entry::Header(Header {
            started_at,
            unix_offset: time::unix_offset(),
            sources: vec![info.clone()],
            threads,
        });
        let mut bytes = framing::preamble();
        // Nothing can be read without it, so there is a spare.
        for _ in 0..2 {
            bytes.extend(MARKER);
            wire::append(&mut bytes, &header);
        }
        self.send(Block { bytes, records: 0, severity: 0, has_digest: false });
    }

    /// `analysis` has yet to see the entry. A new block begins with all that is in force there.
    pub(crate) fn add(&mut self, entry: &Entry, analysis: &Analysis) {
        if self.open.as_ref().is_some_and(|(block, _)| block.bytes.len() >= LARGEST_BLOCK) {
            self.flush(analysis);
        }
        if self.open.is_none() {
            self.open = Some((self.new_block(analysis), time::now()));
        }
        self.append(entry);
    }

    fn append(&mut self, entry: &Entry) {
        self.open.iter_mut().for_each(|(block, _)| wire::append(&mut block.bytes, entry));
    }

    fn new_block(&self, analysis: &Analysis) -> Block {
        let records_unwritten = self.progress.records_unwritten.load(SeqCst);
        let checkpoint =
            Checkpoint { at: time::now(), unix_offset: time::unix_offset(), records_unwritten };
        let mut bytes = MARKER.to_vec();
        let entries = [Entry::Checkpoint(checkpoint), Entry::Totals(self.totals)].into_iter();
        entries
            .chain(analysis.circumstances().map(Entry::Circumstance))
            .for_each(|entry| wire::append(&mut bytes, &entry));
        Block { bytes, records: 0, severity: 0, has_digest: false }
    }

    /// Has `analysis` observe a frame, and records it. `totals` count the frame.
    pub(crate) fn observe(
        &mut self,
        record: &Record,
        totals: Tally,
        analysis: &mut Analysis,
    ) -> Option<Finding> {
        let mut implied = self.totals;
        implied.settle(record);
        // Records before this one were dropped.
        if implied != totals {
            self.add(&Entry::Totals(totals), analysis);
            self.totals = totals;
        }
        self.add(&Entry::Record(*record), analysis);
        (self.totals, self.records) = (totals, self.records + 1);
        let finding = analysis.observe(record);
        if let Some((block, _)) = &mut self.open {
            block.records += 1;
            block.severity = block.severity.max(finding.as_ref().map_or(0, severity));
        }
        finding
    }

    /// Call this often. It returns a warning, once, if records are being lost.
    pub(crate) fn tick(&mut self, analysis: &Analysis) -> Option<String> {
        if self.open.as_ref().is_some_and(|&(_, since)| time::now() >= since + LONGEST_BLOCK) {
            self.flush(analysis);
        }
        let is_news = !self.has_warned && self.progress.records_unwritten.load(SeqCst) > 0;
        self.has_warned |= is_news;
        is_news.then(|| self.loss("records are"))
    }

    fn loss(&self, what: &str) -> String {
        let reason = self.progress.error.get().map_or("the disk is too slow", String::as_str);
        format!(
            "{what} not written to {:?}: {reason}. Frames are not affected; make room, or record to another disk",
            self.path
        )
    }

    pub(crate) fn flush(&mut self, analysis: &Analysis) {
        let Some((block, _)) = self.open.take() else { return };
        let bytes = block.bytes.len() as u64;
        let sent = if self.send(block) { bytes } else { 0 };
        let Some((every, left)) = self.digest_every else { return };
        let mut left = left.saturating_sub(sent);
        if left == 0 && !self.queue.is_full() {
            let mut block = Block { has_digest: true, ..self.new_block(analysis) };
            wire::append(&mut block.bytes, &Entry::Digest(Box::new(analysis.digest.clone())));
            // The history before it has no other copy.
            block.bytes.extend_from_within(..);
            self.send(block);
            left = every;
        }
        self.digest_every = Some((every, left));
    }

    fn send(&mut self, block: Block) -> bool {
        let records = block.records;
        let is_sent = self.queue.try_send(block).is_ok();
        self.blocks_sent += u64::from(is_sent);
        self.progress.records_unwritten.fetch_add(if is_sent { 0 } else { records }, SeqCst);
        is_sent
    }

    pub(super) fn is_behind(&self) -> bool {
        self.progress.blocks_done.load(SeqCst) < self.blocks_sent
    }

    /// Flushes, and waits a while for the disk.
    pub(crate) fn drain(&mut self, analysis: &Analysis) {
        self.flush(analysis);
        let give_up_at = Instant::now() + PATIENCE;
        while self.is_behind() && Instant::now() < give_up_at {
            std::thread::sleep(Duration::from_millis(1));
        }
    }

    /// Writes the end of the run, to which it adds what was lost.
    pub(crate) fn finish(mut self, totals: Tally, end: &mut End, analysis: &Analysis) {
        self.drain(analysis);
        end.records_unwritten = self.records - self.progress.records_written.load(SeqCst);
        end.warnings.extend(
            (end.records_unwritten > 0)
                .then(|| self.loss(&format!("{} records were", end.records_unwritten))),
        );
        self.totals = totals;
        self.add(&Entry::End(end.clone()), analysis);
        self.open.take().map(|(block, _)| self.queue.try_send(block));
        drop(self.queue);
        let _ = self.gone.recv_timeout(PATIENCE);
    }
}

/// Any miss ranks above any spike, and then the longer delay does.
fn severity(finding: &Finding) -> u32 {
    u32::from(finding.missed() > 0) << 31
        | (finding.latency.max(finding.blame.span.took) / 1000).clamp(1, (1 << 31) - 1) as u32
}

fn store(mut disk: Disk, blocks: &Receiver<Block>, progress: &Progress) {
    signals::block_all();
    let Ok(Block { bytes: start, .. }) = blocks.recv() else { return };
    // If there is no room now, each block tries again.
    let _ = disk.write_start(&start);
    progress.blocks_done.fetch_add(1, SeqCst);
    for block in blocks {
        let started = if disk.has_start() { Ok(()) } else { disk.write_start(&start) };
        let stored = started.and_then(|()| disk.append(&block));
        let counter =
            if stored.is_ok() { &progress.records_written } else { &progress.records_unwritten };
        if let Err(error) = stored {
            progress.error.get_or_init(|| error.to_string());
        }
        counter.fetch_add(block.records, SeqCst);
        progress.blocks_done.fetch_add(1, SeqCst);
    }
    disk.sync();
}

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
use crate::base::error::Result;
use crate::base::time::{self, MILLISECOND, Nanos};
use crate::diagnose::{Analyses, Circumstance, Finding};
use crate::sys::{sched, signals};
use crate::timing::{FrameCounters, LoanRecord, Record};

/// A kill loses the open block, and a little more for the write.
const LONGEST_BLOCK: Nanos = 500 * MILLISECOND;
/// The first blocks are shorter, so that a run that is killed early has most of its frames too.
const SHORTEST_BLOCK: Nanos = 10 * MILLISECOND;
const LARGEST_BLOCK: usize = 32 << 10;
/// At a camera's pace, two minutes of a stalled disk.
const QUEUE_BLOCKS: usize = 256;
/// How long the end of a run waits for the disk, twice over.
const PATIENCE: Duration = Duration::from_secs(2);
/// Of a file that is deleted again and again, the report tells only of the last times.
const RECOVERIES_KEPT: usize = 4;

/// What the disk's thread tells of its work.
#[derive(Default)]
struct Progress {
    blocks_done: AtomicU64,
    /// It rises while a file that was deleted is being copied.
    pieces_copied: AtomicU64,
    records_written: AtomicU64,
    records_unwritten: AtomicU64,
    error: OnceLock<String>,
}

pub(crate) struct Writer {
    path: PathBuf,
    started_at: Nanos,
    /// Where the file is now, and the warning that says why.
    recoveries: Receiver<(PathBuf, String)>,
    recovery_warnings: Vec<String>,
    queue: Sender<Block>,
    progress: Arc<Progress>,
    open: Option<(Block, Nanos)>,
    /// Each source's, as a reader will have them.
    totals: Vec<FrameCounters>,
    records: u64,
    blocks_sent: u64,
    /// Under a limit: the bytes between two digests, and how many are left until the next.
    aggregates_every: Option<(u64, u64)>,
    has_warned: bool,
    gone: Receiver<()>,
}

impl Writer {
    pub(crate) fn new(disk: Disk) -> Result<Self> {
        let (queue, blocks) = crossbeam_channel::bounded(QUEUE_BLOCKS);
        let (alive, gone) = crossbeam_channel::bounded(0);
        // A block may pass the mark before the digest follows it.
        let third = disk.limit.map(|limit| (limit / 3).saturating_sub(2 * LARGEST_BLOCK as u64));
        let path = disk.output.path.clone();
        let progress = Arc::<Progress>::default();
        let theirs = progress.clone();
        let (recovered, recoveries) = crossbeam_channel::unbounded();
        sched::spawn("disk", move || {
            let _alive: Sender<()> = alive;
            store(disk, &blocks, &theirs, &recovered);
        })?;
        let totals = Vec::new();
        let aggregates_every = third.map(|bytes| (bytes, 2 * bytes));
        Ok(Self {
            path,
            started_at: 0,
            recoveries,
            recovery_warnings: Vec::new(),
            queue,
            progress,
            open: None,
            totals,
            records: 0,
            blocks_sent: 0,
            aggregates_every,
            has_warned: false,
            gone,
        })
    }

    /// Call this first, with each source's frame thread.
    pub(crate) fn start(
        &mut self,
        started_at: Nanos,
        analyses: &Analyses,
        thread_ids: impl Iterator<Item = u32>,
    ) {
        let thread = |thread_id| Thread {
            name: "sf-frames".into(),
            process_id: std::process::id(),
            thread_id,
        };
        self.started_at = started_at;
        self.totals = vec![FrameCounters::default(); analyses.each.len()];
        let header = Entry::Header(Header {
            started_at,
            unix_offset: time::unix_offset(),
            sources: analyses.each.iter().map(|analysis| (*analysis.info).clone()).collect(),
            threads: thread_ids.map(thread).collect(),
        });
        let mut bytes = framing::preamble();
        // Nothing can be read without it, so there is a spare.
        for _ in 0..2 {
            bytes.extend(MARKER);
            wire::append(&mut bytes, 0, &header);
        }
        self.send(Block { bytes, records: 0, severity: 0, has_aggregates: false });
    }

    /// `analyses` have yet to see the entry. A new block begins with all that is in force there.
    pub(crate) fn add(&mut self, source: usize, entry: &Entry, analyses: &Analyses) {
        if self.open.as_ref().is_some_and(|(block, _)| block.bytes.len() >= LARGEST_BLOCK) {
            self.flush(analyses);
        }
        if self.open.is_none() {
            self.open = Some((self.new_block(analyses), time::now()));
        }
        self.open.iter_mut().for_each(|(block, _)| wire::append(&mut block.bytes, source, entry));
    }

    fn new_block(&self, analyses: &Analyses) -> Block {
        let records_unwritten = self.progress.records_unwritten.load(SeqCst);
        let checkpoint =
            Checkpoint { at: time::now(), unix_offset: time::unix_offset(), records_unwritten };
        let mut bytes = MARKER.to_vec();
        wire::append(&mut bytes, 0, &Entry::Checkpoint(checkpoint));
        for (source, (&totals, analysis)) in self.totals.iter().zip(&analyses.each).enumerate() {
            let is_news =
                |it: &Circumstance| source == 0 || matches!(it, Circumstance::Baseline(_));
            let circumstances =
                analysis.circumstances().into_iter().filter(is_news).map(Entry::Circumstance);
            [Entry::Totals(totals)]
                .into_iter()
                .chain(circumstances)
                .for_each(|entry| wire::append(&mut bytes, source, &entry));
        }
        Block { bytes, records: 0, severity: 0, has_aggregates: false }
    }

    /// Has `analyses` observe a frame, and records it. `totals` count the frame.
    pub(crate) fn observe(
        &mut self,
        source: usize,
        record: &Record,
        totals: FrameCounters,
        analyses: &mut Analyses,
    ) -> Option<Finding> {
        let mut implied = self.totals[source];
        implied.settle(record);
        // Records before this one were dropped.
        if implied != totals {
            self.add(source, &Entry::Totals(totals), analyses);
            self.totals[source] = totals;
        }
        self.add(source, &Entry::Record(*record), analyses);
        self.totals[source] = totals;
        self.records += 1;
        self.open.iter_mut().for_each(|(block, _)| block.records += 1);
        analyses.observe(source, record).inspect(|finding| self.mark(severity(finding)))
    }

    #[cfg(feature = "watch")]
    pub(crate) fn add_stall(&mut self, stall: &crate::diagnose::Stall, analyses: &Analyses) {
        self.add(0, &Entry::Stall(stall.clone().into()), analyses);
        self.mark(u32::MAX);
    }

    /// The same for a loan that has ended.
    pub(crate) fn observe_loan(
        &mut self,
        source: usize,
        loan: &LoanRecord,
        analyses: &mut Analyses,
    ) -> Vec<Finding> {
        self.add(source, &Entry::Loan(loan.clone()), analyses);
        let findings = analyses.each[source].observe_loan(loan);
        findings.iter().for_each(|finding| self.mark(severity(finding)));
        findings
    }

    fn mark(&mut self, severity: u32) {
        self.open.iter_mut().for_each(|(block, _)| block.severity = block.severity.max(severity));
    }

    /// Call this often. It returns a warning if something befell the file, and once if records are
    /// being lost.
    pub(crate) fn tick(&mut self, analyses: &Analyses) -> Option<String> {
        let length_from = |since: Nanos| {
            (since.saturating_sub(self.started_at) / 4).clamp(SHORTEST_BLOCK, LONGEST_BLOCK)
        };
        if self.open.as_ref().is_some_and(|&(_, since)| time::now() >= since + length_from(since)) {
            self.flush(analyses);
        }
        if let Some(warning) = self.next_recovery() {
            return Some(warning);
        }
        let is_news = !self.has_warned && self.progress.records_unwritten.load(SeqCst) > 0;
        self.has_warned |= is_news;
        is_news.then(|| self.loss("records are"))
    }

    fn next_recovery(&mut self) -> Option<String> {
        let (path, warning) = self.recoveries.try_recv().ok()?;
        self.path = path;
        if self.recovery_warnings.len() == RECOVERIES_KEPT {
            self.recovery_warnings.remove(0);
        }
        self.recovery_warnings.push(warning.clone());
        Some(warning)
    }

    fn loss(&self, what: &str) -> String {
        let reason = self.progress.error.get().map_or("the disk is too slow", String::as_str);
        format!(
            "{what} not written to {:?}: {reason}. Frames are not affected; make room, or record to another disk",
            self.path
        )
    }

    pub(crate) fn flush(&mut self, analyses: &Analyses) {
        let Some((block, _)) = self.open.take() else { return };
        let bytes = block.bytes.len() as u64;
        let sent = if self.send(block) { bytes } else { 0 };
        let Some((every, left)) = self.aggregates_every else { return };
        let mut left = left.saturating_sub(sent);
        if left == 0 && !self.queue.is_full() {
            let mut block = Block { has_aggregates: true, ..self.new_block(analyses) };
            for (source, analysis) in analyses.each.iter().enumerate() {
                wire::append(
                    &mut block.bytes,
                    source,
                    &Entry::Aggregates(Box::new(analysis.aggregates.clone())),
                );
            }
            // The history before it has no other copy.
            block.bytes.extend_from_within(..);
            self.send(block);
            left = every;
        }
        self.aggregates_every = Some((every, left));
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
    pub(crate) fn drain(&mut self, analyses: &Analyses) {
        self.flush(analyses);
        let mut give_up_at = Instant::now() + PATIENCE;
        let mut pieces_seen = self.progress.pieces_copied.load(SeqCst);
        while self.is_behind() && Instant::now() < give_up_at {
            std::thread::sleep(Duration::from_millis(1));
            let pieces = self.progress.pieces_copied.load(SeqCst);
            if std::mem::replace(&mut pieces_seen, pieces) != pieces {
                give_up_at = Instant::now() + PATIENCE;
            }
        }
    }

    /// Writes each source's end, and adds to the first what was lost. Returns where the file is.
    pub(crate) fn finish(
        mut self,
        ends: &mut [(FrameCounters, End)],
        analyses: &Analyses,
    ) -> PathBuf {
        self.flush(analyses);
        self.send(Block::LAST_LOOK);
        self.drain(analyses);
        while self.next_recovery().is_some() {}
        ends[0].1.warnings.append(&mut self.recovery_warnings);
        let unwritten = self.records - self.progress.records_written.load(SeqCst);
        ends[0]
            .1
            .warnings
            .extend((unwritten > 0).then(|| self.loss(&format!("{unwritten} records were"))));
        self.totals = ends.iter().map(|(totals, _)| *totals).collect();
        for (source, (_, end)) in ends.iter_mut().enumerate() {
            end.records_unwritten = unwritten;
            self.add(source, &Entry::End(end.clone()), analyses);
        }
        self.open.take().map(|(block, _)| self.queue.try_send(block));
        drop(self.queue);
        let _ = self.gone.recv_timeout(PATIENCE);
        self.path
    }
}

/// Any miss ranks above any spike, and then the longer delay does.
fn severity(finding: &Finding) -> u32 {
    u32::from(finding.missed() > 0) << 31 | (finding.delay() / 1000).clamp(1, (1 << 31) - 1) as u32
}

fn store(
    mut disk: Disk,
    blocks: &Receiver<Block>,
    progress: &Progress,
    recovered: &Sender<(PathBuf, String)>,
) {
    signals::block_all();
    let Ok(Block { bytes: start, .. }) = blocks.recv() else { return };
    // If there is no room now, each block tries again.
    let _ = disk.output.write_start(&start);
    progress.blocks_done.fetch_add(1, SeqCst);
    for block in blocks {
        let is_last_look = block.bytes.is_empty();
        if is_last_look {
            disk.output.try_again();
        }
        disk.recover(|| _ = progress.pieces_copied.fetch_add(1, SeqCst));
        let has_start = !disk.output.start().is_empty();
        let started = if has_start { Ok(()) } else { disk.output.write_start(&start) };
        let stored = started.and_then(|()| disk.append(&block));
        for warning in disk.warnings.drain(..) {
            let _ = recovered.send((disk.output.path.clone(), warning));
        }
        let counter =
            if stored.is_ok() { &progress.records_written } else { &progress.records_unwritten };
        if let Err(error) = stored {
            progress.error.get_or_init(|| error.to_string());
        }
        counter.fetch_add(block.records, SeqCst);
        progress.blocks_done.fetch_add(1, SeqCst);
    }
    let _ = disk.output.file.sync_data();
}

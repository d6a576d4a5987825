//! Gathers entries into blocks on the recorder thread, and queues the blocks for the disk thread.
//!
//! A block for which the disk has no time or no room is dropped, and its records are counted.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, Sender};

use super::disk::Block;
use super::disk_thread::{self, Progress, RecoveryNotice};
use super::entry::{Checkpoint, End, Entry, Header, Thread};
use super::framing::{self, MARKER};
use super::parts::CurrentPart;
use super::store::{PartLimits, Store};
use super::wire;
use crate::base::error::Result;
use crate::base::time::{MILLISECOND, Nanos, SECOND};
use crate::base::wall_clock::ClockReading;
use crate::board;
use crate::diagnose::{Analyses, Finding};
use crate::sys::sched;
use crate::timing::{FrameCounters, LoanRecord, Record};

/// How long a block stays open. SIGKILL loses the open block, and any that is still being written.
const MAX_BLOCK_AGE: Nanos = 500 * MILLISECOND;
/// The first blocks close sooner, so that a run that is killed early keeps most of its frames too.
const FIRST_BLOCK_AGE: Nanos = 10 * MILLISECOND;
/// While nothing happens, an empty block is written this often. It shows that the run was alive, and
/// carries a reading of the clocks.
const EMPTY_BLOCK_INTERVAL: Nanos = 5 * SECOND;
const MAX_BLOCK_BYTES: usize = 32 << 10;
/// At a camera's rate, this queue outlasts a disk that stalls for two minutes.
const QUEUE_BLOCKS: usize = 256;
/// The end of a run waits this long for the queue to drain, and as long again for the last block.
const DISK_TIMEOUT: Duration = Duration::from_secs(2);
/// If the file is deleted again and again, the report has only the last few warnings.
const MAX_RECOVERY_WARNINGS: usize = 4;

pub(crate) struct Writer {
    path: PathBuf,
    started_at: Nanos,
    recovery_notices: Receiver<RecoveryNotice>,
    recovery_warnings: Vec<String>,
    queue: Sender<Block>,
    progress: Arc<Progress>,
    open_block: Option<OpenBlock>,
    /// The time of the latest block's checkpoint.
    last_block_at: Nanos,
    /// Each source's totals, as a reader of the entries so far would compute them.
    totals: Vec<FrameCounters>,
    records_added: u64,
    blocks_sent: u64,
    /// `None` unless the file has a size limit.
    aggregates_schedule: Option<AggregatesSchedule>,
    has_digests: bool,
    /// `None` unless the file is to have a digest.
    part: Option<CurrentPart>,
    /// `None` unless the run is split into parts.
    part_limits: Option<PartLimits>,
    /// Invented runs set this, to stand for the machine's clocks.
    pub(crate) invented_clocks: Option<ClockReading>,
    pub(crate) boot_id: Option<String>,
    has_warned_of_loss: bool,
    /// This channel carries nothing, and disconnects when the disk thread ends.
    disk_thread_exit: Receiver<()>,
}

/// The block to which entries are being added.
struct OpenBlock {
    block: Block,
    opened_at: Nanos,
}

/// When to write the next block of aggregates, which makes the disk thread thin the file out.
#[derive(Clone, Copy)]
struct AggregatesSchedule {
    interval_bytes: u64,
    bytes_left: u64,
}

impl AggregatesSchedule {
    /// A thinned file takes up to a third of the limit, and may then grow by another third.
    fn for_limit(limit: u64) -> Self {
        // The margin allows for the block that crosses the threshold before the aggregates follow.
        let interval_bytes = (limit / 3).saturating_sub(2 * MAX_BLOCK_BYTES as u64);
        Self { interval_bytes, bytes_left: 2 * interval_bytes }
    }
}

impl Writer {
    /// Starts the disk thread.
    pub(crate) fn new(store: Store) -> Result<Self> {
        let (queue, blocks) = crossbeam_channel::bounded(QUEUE_BLOCKS);
        let (exit_guard, disk_thread_exit) = crossbeam_channel::bounded::<()>(0);
        let (notice_sender, recovery_notices) = crossbeam_channel::unbounded();
        let aggregates_schedule =
            store.disk.as_ref().and_then(|disk| disk.limit).map(AggregatesSchedule::for_limit);
        let path = store.path.clone();
        let Store { has_digests, part_limits, .. } = store;
        let progress = Arc::<Progress>::default();
        let thread_progress = progress.clone();
        sched::spawn("disk", move || {
            let _exit_guard = exit_guard;
            disk_thread::run(store, &blocks, &thread_progress, &notice_sender);
        })?;
        Ok(Self {
            path,
            started_at: 0,
            recovery_notices,
            recovery_warnings: Vec::new(),
            queue,
            progress,
            open_block: None,
            last_block_at: 0,
            totals: Vec::new(),
            records_added: 0,
            blocks_sent: 0,
            aggregates_schedule,
            has_digests,
            part: None,
            part_limits,
            invented_clocks: None,
            boot_id: board::boot_id("/".as_ref()),
            has_warned_of_loss: false,
            disk_thread_exit,
        })
    }

    /// Writes the header, with the id of each source's frame thread. Call this first.
    pub(crate) fn start(
        &mut self,
        started_at: Nanos,
        analyses: &Analyses,
        thread_ids: impl Iterator<Item = u32>,
    ) {
        let frame_thread = |thread_id| Thread {
            name: "sf-frames".into(),
            process_id: std::process::id(),
            thread_id,
        };
        self.started_at = started_at;
        self.last_block_at = started_at;
        self.totals = vec![FrameCounters::default(); analyses.each.len()];
        let ClockReading { unix_offset, suspended, .. } = self.clocks();
        self.begin_file(Header {
            started_at,
            unix_offset,
            suspended,
            sources: analyses.each.iter().map(|analysis| (*analysis.info).clone()).collect(),
            threads: thread_ids.map(frame_thread).collect(),
            boot_id: self.boot_id.clone(),
            part: None,
        });
    }

    fn clocks(&self) -> ClockReading {
        self.invented_clocks.unwrap_or_else(ClockReading::now)
    }

    fn begin_file(&mut self, header: Header) {
        self.part = self.has_digests.then(|| CurrentPart::new(header.clone()));
        let header = Entry::Header(header);
        let mut bytes = framing::preamble();
        // Nothing can be read without the header, so it is written twice.
        for _ in 0..2 {
            bytes.extend(MARKER);
            wire::append(&mut bytes, 0, &header);
        }
        self.send(Block { is_header: true, ..Block::new(bytes) });
    }

    /// Ends the present part and begins the next, if that is due.
    fn begin_next_part_if_due(&mut self, analyses: &Analyses) {
        /// The open block, the digest, the last block and the next header.
        const BLOCKS_SENT: usize = 4;
        let Some((part, limits)) = self.part.as_ref().zip(self.part_limits) else { return };
        let now = self.clocks();
        if !part.is_full(limits, now.at) || self.queue.len() + BLOCKS_SENT > QUEUE_BLOCKS {
            return;
        }
        let header = part.next_header(analyses, &self.totals, now);
        self.send_digest(analyses);
        self.add(0, &Entry::Continued, analyses);
        self.flush(analyses);
        self.begin_file(header);
    }

    /// Flushes, and queues the file's digest if it gets one. Only the last block may follow that.
    fn send_digest(&mut self, analyses: &Analyses) {
        self.flush(analyses);
        let entries = self.part.as_ref().map(CurrentPart::digest).unwrap_or_default();
        if entries.is_empty() {
            return;
        }
        let mut block = self.new_block(analyses);
        for (source, entry) in &entries {
            wire::append(&mut block.bytes, *source, entry);
        }
        self.send(block);
    }

    /// Adds an entry. Call this before `analyses` see the entry, because a new block starts with a
    /// snapshot of their state.
    pub(crate) fn add(&mut self, source: usize, entry: &Entry, analyses: &Analyses) {
        if self.open_block.as_ref().is_some_and(|open| open.block.bytes.len() >= MAX_BLOCK_BYTES) {
            self.flush(analyses);
        }
        wire::append(&mut self.open(analyses).bytes, source, entry);
        if let Some(part) = &mut self.part {
            part.follow(source, entry);
        }
    }

    /// Returns the open block, which is begun if there is none.
    fn open(&mut self, analyses: &Analyses) -> &mut Block {
        let open = self.open_block.take().unwrap_or_else(|| OpenBlock {
            block: self.new_block(analyses),
            opened_at: self.clocks().at,
        });
        &mut self.open_block.insert(open).block
    }

    /// Records a frame, passes it to `analyses`, and returns their finding. `totals` must already
    /// count the frame.
    pub(crate) fn observe(
        &mut self,
        source: usize,
        record: &Record,
        totals: FrameCounters,
        analyses: &mut Analyses,
    ) -> Option<Finding> {
        let mut readers_totals = self.totals[source];
        readers_totals.settle(record);
        // The totals differ if earlier records were dropped, and a reader must then be given them.
        if readers_totals != totals {
            self.add(source, &Entry::Totals(totals), analyses);
            self.totals[source] = totals;
        }
        self.add(source, &Entry::Record(*record), analyses);
        self.totals[source] = totals;
        self.records_added += 1;
        if let Some(open) = &mut self.open_block {
            open.block.records += 1;
        }

        let finding = analyses.observe(source, record)?;
        self.raise_severity(severity(&finding));
        Some(finding)
    }

    /// Records a loan that has ended, passes it to `analyses`, and returns their findings.
    pub(crate) fn observe_loan(
        &mut self,
        source: usize,
        loan: &LoanRecord,
        analyses: &mut Analyses,
    ) -> Vec<Finding> {
        self.add(source, &Entry::Loan(loan.clone()), analyses);
        let findings = analyses.each[source].observe_loan(loan);
        for finding in &findings {
            self.raise_severity(severity(finding));
        }
        findings
    }

    /// Records a watched program's stall, in a block that thinning keeps before any other.
    #[cfg(feature = "watch")]
    pub(crate) fn add_stall(&mut self, stall: &crate::diagnose::Stall, analyses: &Analyses) {
        self.add(0, &Entry::Stall(stall.clone().into()), analyses);
        self.raise_severity(u32::MAX);
    }

    /// Flushes the open block if it is old enough. Call this often.
    ///
    /// Returns a warning each time that the file was deleted or replaced, and once when records
    /// begin to be lost.
    pub(crate) fn tick(&mut self, analyses: &Analyses) -> Option<String> {
        if self.is_open_block_due() {
            self.flush(analyses);
        }
        self.begin_next_part_if_due(analyses);
        if self.clocks().at >= self.last_block_at + EMPTY_BLOCK_INTERVAL {
            self.open(analyses);
        }
        if let Some(warning) = self.receive_recovery_warning() {
            return Some(warning);
        }
        if self.has_warned_of_loss || self.progress.records_unwritten.load(SeqCst) == 0 {
            return None;
        }
        self.has_warned_of_loss = true;
        Some(self.loss_warning("records are"))
    }

    /// Queues the open block for the disk, and the aggregates after it if they are due.
    pub(crate) fn flush(&mut self, analyses: &Analyses) {
        let Some(OpenBlock { block, .. }) = self.open_block.take() else { return };
        let length = block.bytes.len() as u64;
        let is_sent = self.send(block);

        let Some(mut schedule) = self.aggregates_schedule else { return };
        if is_sent {
            schedule.bytes_left = schedule.bytes_left.saturating_sub(length);
        }
        if schedule.bytes_left == 0 && !self.queue.is_full() {
            let block = self.aggregates_block(analyses);
            self.send(block);
            schedule.bytes_left = schedule.interval_bytes;
        }
        self.aggregates_schedule = Some(schedule);
    }

    /// Flushes, and blocks until the disk has caught up or [`DISK_TIMEOUT`] has passed. The timeout
    /// starts again while a deleted file is being restored.
    pub(crate) fn drain(&mut self, analyses: &Analyses) {
        self.flush(analyses);
        let mut give_up_at = Instant::now() + DISK_TIMEOUT;
        let mut chunks_seen = self.progress.chunks_copied.load(SeqCst);
        while self.is_disk_behind() && Instant::now() < give_up_at {
            std::thread::sleep(Duration::from_millis(1));
            let chunks_copied = self.progress.chunks_copied.load(SeqCst);
            if chunks_copied != chunks_seen {
                chunks_seen = chunks_copied;
                give_up_at = Instant::now() + DISK_TIMEOUT;
            }
        }
    }

    /// Writes each source's end, and returns the file's final path. Warnings about the recording
    /// itself are added to the first source's end.
    pub(crate) fn finish(
        mut self,
        ends: &mut [(FrameCounters, End)],
        analyses: &Analyses,
    ) -> PathBuf {
        self.send_digest(analyses);
        self.send(Block::FINAL_CHECK);
        self.drain(analyses);
        while self.receive_recovery_warning().is_some() {}

        let (_, first_end) = &mut ends[0];
        first_end.warnings.append(&mut self.recovery_warnings);
        let unwritten = self.records_added - self.progress.records_written.load(SeqCst);
        if unwritten > 0 {
            first_end.warnings.push(self.loss_warning(&format!("{unwritten} records were")));
        }

        self.totals = ends.iter().map(|(totals, _)| *totals).collect();
        for (source, (_, end)) in ends.iter_mut().enumerate() {
            end.records_unwritten = unwritten;
            self.add(source, &Entry::End(end.clone()), analyses);
        }
        if let Some(open) = self.open_block.take() {
            let _ = self.queue.try_send(open.block);
        }
        drop(self.queue);
        let _ = self.disk_thread_exit.recv_timeout(DISK_TIMEOUT);
        self.path
    }

    /// Returns whether the disk thread still has blocks to write.
    pub(super) fn is_disk_behind(&self) -> bool {
        self.progress.blocks_done.load(SeqCst) < self.blocks_sent
    }

    /// Starts a block with all that a reader needs to diagnose it without the blocks before it.
    fn new_block(&mut self, analyses: &Analyses) -> Block {
        let records_unwritten = self.progress.records_unwritten.load(SeqCst);
        let checkpoint = Checkpoint { clocks: self.clocks(), records_unwritten };
        self.last_block_at = checkpoint.clocks.at;
        let mut bytes = MARKER.to_vec();
        let mut append = |source, entry| {
            wire::append(&mut bytes, source, &entry);
            if let Some(part) = &mut self.part {
                part.follow(source, &entry);
            }
        };
        append(0, Entry::Checkpoint(checkpoint));
        for (source, (&totals, analysis)) in self.totals.iter().zip(&analyses.each).enumerate() {
            append(source, Entry::Totals(totals));
            for circumstance in analysis.circumstances() {
                if source == 0 || !circumstance.is_shared() {
                    append(source, Entry::Circumstance(circumstance));
                }
            }
        }
        Block::new(bytes)
    }

    fn aggregates_block(&mut self, analyses: &Analyses) -> Block {
        let mut block = Block { has_aggregates: true, ..self.new_block(analyses) };
        for (source, analysis) in analyses.each.iter().enumerate() {
            let entry = Entry::Aggregates(Box::new(analysis.aggregates.clone()));
            wire::append(&mut block.bytes, source, &entry);
        }
        // The block is written twice, because nothing else holds the history that is thinned out.
        block.bytes.extend_from_within(..);
        block
    }

    fn is_open_block_due(&self) -> bool {
        let Some(open) = &self.open_block else { return false };
        let run_age = open.opened_at.saturating_sub(self.started_at);
        let max_age = (run_age / 4).clamp(FIRST_BLOCK_AGE, MAX_BLOCK_AGE);
        self.clocks().at >= open.opened_at + max_age
    }

    fn raise_severity(&mut self, severity: u32) {
        if let Some(open) = &mut self.open_block {
            open.block.severity = open.block.severity.max(severity);
        }
    }

    /// Queues a block without blocking. Returns false if the queue is full and the block is lost.
    fn send(&mut self, block: Block) -> bool {
        let records = block.records;
        if let Some(part) = &mut self.part {
            part.bytes += block.bytes.len() as u64;
        }
        let is_sent = self.queue.try_send(block).is_ok();
        if is_sent {
            self.blocks_sent += 1;
        } else {
            self.progress.records_unwritten.fetch_add(records, SeqCst);
        }
        is_sent
    }

    /// Takes the disk thread's next notice, if any. Its warning is returned and kept for the report.
    fn receive_recovery_warning(&mut self) -> Option<String> {
        let RecoveryNotice { path, warning } = self.recovery_notices.try_recv().ok()?;
        self.path = path;
        if self.recovery_warnings.len() == MAX_RECOVERY_WARNINGS {
            self.recovery_warnings.remove(0);
        }
        self.recovery_warnings.push(warning.clone());
        Some(warning)
    }

    /// `subject` starts the sentence, as in "3 records were".
    fn loss_warning(&self, subject: &str) -> String {
        let reason = self.progress.first_error.get().map_or("the disk is too slow", String::as_str);
        format!(
            "{subject} not written to {:?}: {reason}. Frames are not affected; make room, or \
             record to another disk",
            self.path
        )
    }
}

/// Ranks a finding for thinning. Any miss ranks above any spike, and then the longer delay wins.
fn severity(finding: &Finding) -> u32 {
    const MISS_BIT: u32 = 1 << 31;
    let delay_us = (finding.delay() / 1000).clamp(1, u64::from(MISS_BIT - 1)) as u32;
    if finding.missed() > 0 { MISS_BIT | delay_us } else { delay_us }
}

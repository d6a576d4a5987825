//! The frame thread's end of a camera: it dequeues all that is ready, and keeps the newest. It
//! allocates nothing and takes no lock; a stream that breaks goes to the keeper.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use super::buffer_cache::BufferCache;
use super::clock::{Placed, Verdict};
use super::reconnector::{Broken, Connection, Outage};
use super::state::CameraState;
use crate::base::span;
use crate::base::time::{self, MILLISECOND, Nanos};
use crate::memory::{FrameInput, HostBlock};
use crate::source::cadence::{PeriodFinder, left_unnumbered};
use crate::source::{CapturedFrame, FrameReceiver, FrameWait, Idle, SourceControl};
use crate::sys::v4l2::Dequeued;
use crate::timing::{SHORTEST_GAP, SourceCounts};

/// How soon a stop is noticed.
const LONGEST_WAIT: Nanos = 50 * MILLISECOND;

pub(super) struct CameraReceiver {
    pub(super) state: Arc<CameraState>,
    pub(super) connection: Option<Box<Connection>>,
    pub(super) broken: rtrb::Producer<Broken>,
    pub(super) mended: rtrb::Consumer<Box<Connection>>,
    /// The frames numbered so far.
    pub(super) source_counts: SourceCounts,
    pub(super) finder: PeriodFinder,
    /// The buffer that the backend is reading.
    pub(super) held: Option<Dequeued>,
    /// When the last frame, good or bad, was complete. Zero before the run.
    pub(super) last_at: Nanos,
    /// When the wait for a good frame began.
    pub(super) awaited_since: Nanos,
    /// The frame that was taken last did not decode, so that wait goes on.
    pub(super) was_last_corrupt: bool,
    /// So that it is freed with the run, and not when this camera fails.
    pub(super) _cache: Arc<BufferCache>,
}

impl CameraReceiver {
    fn count(&mut self, lost: u64, is_inferred: bool) {
        let lost = lost.min(self.state.limit - self.source_counts.total);
        self.source_counts.total += lost;
        self.source_counts.lost += lost;
        self.state.inferred.fetch_add(if is_inferred { lost } else { 0 }, SeqCst);
    }

    pub(super) fn bytes_used(&self) -> usize {
        self.held.map_or(0, |frame| frame.bytes_used[0] as usize)
    }

    /// For a frame that was taken, and then proved to be damaged.
    pub(super) fn count_last_as_corrupt(&mut self) {
        self.source_counts.corrupt += 1;
        self.state.publish(self.source_counts, self.last_at);
        self.was_last_corrupt = true;
        if self.is_silent(time::now()) {
            self.give_up(Outage::Silent);
        }
    }

    /// Damaged frames do not break a silence: a grabber whose signal has shrunk sends only those.
    fn is_silent(&self, now: Nanos) -> bool {
        now.saturating_sub(self.awaited_since) > self.state.longest_silence
    }

    /// Frames from before the start, or from a new stream's proof, are no part of the run.
    fn discard_waiting_frames(&mut self) -> io::Result<()> {
        let Some(connection) = self.connection.as_deref_mut() else { return Ok(()) };
        let Connection { stream, stamper, .. } = connection;
        for _ in 0..stream.buffer_count() {
            let Some(frame) = stream.dequeue()? else { break };
            stream.queue(frame.index)?;
        }
        stamper.arrivals.note_empty_queue(time::now());
        Ok(())
    }

    /// Dequeues all that is ready, and holds the newest good frame.
    fn take_newest(
        &mut self,
        dequeued_at: Nanos,
        seen_empty_at: Nanos,
        newest: &mut Option<CapturedFrame>,
    ) -> io::Result<()> {
        // Frames that fell due while this thread was away are in the queue, or counted by the driver.
        let was_awaited = seen_empty_at >= self.awaited_since + SHORTEST_GAP;
        for _ in 0..self.connection.as_ref().map_or(0, |it| it.stream.buffer_count()) {
            let Some(connection) = self.connection.as_deref_mut() else { break };
            let Connection { stream, stamper, losses, rate, .. } = connection;
            let Some(frame) = stream.dequeue()? else {
                stamper.arrivals.note_empty_queue(dequeued_at);
                break;
            };
            let is_whole = stream.is_whole(&frame);
            if !is_whole && self.state.is_triggered && losses.is_stale(frame.stamp) {
                // The driver tired of waiting for the trigger.
                self.requeue(Some(frame))?;
                continue;
            }
            let queued_at = stream.queued_at(frame.index);
            // A buffer that Tegra returns after a timeout has no fresh stamp.
            let Placed { complete_at, readout, verdict } = if is_whole {
                stamper.place(frame.stamp, queued_at)
            } else {
                Placed { complete_at: dequeued_at, readout: 0, verdict: Verdict::Sound }
            };
            let complete_at = complete_at.min(dequeued_at);
            if verdict == Verdict::Stepped {
                losses.forget_stamps();
            }
            let is_rejected = verdict == Verdict::Rejected;
            let due = match self.state.gap_rule().filter(|_| is_whole && was_awaited) {
                Some(rule) => rule
                    .gap_after(self.source_counts.total, self.last_at, complete_at)
                    .map_or(0, |gap| rule.frames_in(gap.length())),
                None => 0,
            };
            let earlier = if due > 0 { losses.restart_after_gap() } else { 0 };
            let (numbered, is_inferred) =
                losses.before(frame.sequence, (!is_rejected).then_some(frame.stamp));
            let unnumbered = earlier + left_unnumbered(due, numbered);
            let lost = numbered + unnumbered;
            if is_whole {
                self.finder.observe(complete_at.saturating_sub(self.last_at));
                self.state.known_period.store(self.finder.period().unwrap_or(0), SeqCst);
            }
            if self.source_counts.total < self.state.limit {
                self.state.rejected_stamps.fetch_add(is_rejected.into(), SeqCst);
            }
            if is_whole && !self.state.is_triggered {
                let window = rate.observe(self.source_counts.total + lost, complete_at, queued_at);
                self.state.shortfall.add(window);
            }
            let pending_since = if lost > 0 && !self.state.is_triggered {
                complete_at.min(self.last_at + self.state.period)
            } else {
                complete_at
            };
            self.count(numbered, is_inferred);
            self.count(unnumbered, true);

            let before = self.source_counts;
            let is_in_run = self.source_counts.total < self.state.limit;
            // A damaged frame stands for one period, so that a driver's timeouts hide no lost frames.
            self.last_at = if is_whole {
                complete_at
            } else {
                complete_at.min(self.last_at + self.state.period)
            };
            self.source_counts.total += u64::from(is_in_run);
            self.source_counts.corrupt += u64::from(is_in_run && !is_whole);
            let unwanted = match is_whole && is_in_run {
                true => {
                    let (pending_since, delivered_at) = newest
                        .map_or((pending_since, complete_at), |it| {
                            (it.pending_since, it.delivered_at)
                        });
                    *newest = Some(CapturedFrame {
                        number: before.total,
                        sequence: frame.sequence.into(),
                        before,
                        complete_at,
                        readout,
                        pending_since,
                        delivered_at,
                        dequeued_at,
                        ..CapturedFrame::default()
                    });
                    self.held.replace(frame)
                }
                false => Some(frame),
            };
            self.requeue(unwanted)?;
        }
        Ok(())
    }

    fn requeue(&mut self, frame: Option<Dequeued>) -> io::Result<()> {
        frame
            .zip(self.connection.as_mut())
            .map_or(Ok(()), |(frame, it)| it.stream.hand_back(frame.index))
    }

    fn give_up(&mut self, outage: Outage) {
        self.held = None;
        self.state.silent_since.store(self.last_at + self.state.period, SeqCst);
        self.state.is_out.store(true, SeqCst);
        // The ring is empty, as there is one stream at most.
        self.connection.take().map(|connection| self.broken.push((connection, outage)));
        self.state.reconnector.notify();
    }

    /// Returns when the stream is back, or it is time to look at the limits again.
    fn await_stream(&mut self) {
        let epoch = self.state.frame_thread.epoch();
        self.connection = self.mended.pop().ok();
        if self.connection.is_none() {
            return self.state.frame_thread.wait(epoch, Some(time::now() + LONGEST_WAIT));
        }
        let discarded = self.discard_waiting_frames();
        self.count_outage();
        self.awaited_since = time::now();
        self.state.is_out.store(false, SeqCst);
        discarded.unwrap_or_else(|error| self.give_up(Outage::Failed(error)));
    }

    fn count_outage(&mut self) {
        self.count(self.state.frames_missing_since(self.last_at), true);
        self.last_at = time::now();
        self.state.publish(self.source_counts, self.last_at);
    }

    fn is_over(&self) -> bool {
        let missing = if self.connection.is_none() {
            self.state.frames_missing_since(self.last_at)
        } else {
            0
        };
        self.state.is_stopped() || self.source_counts.total + missing >= self.state.limit
    }
}

impl FrameReceiver for CameraReceiver {
    fn next(&mut self, frame_wait: &mut FrameWait, idle: Idle) -> Option<CapturedFrame> {
        let idle_since = time::now();
        let mut first_missing_at = None;
        if !std::mem::take(&mut self.was_last_corrupt) {
            self.awaited_since = idle_since;
        }
        if self.last_at == 0 {
            self.last_at = idle_since;
            self.state.known_period.store(self.finder.period().unwrap_or(0), SeqCst);
            self.state.publish(self.source_counts, self.last_at);
            self.discard_waiting_frames()
                .unwrap_or_else(|error| self.give_up(Outage::Failed(error)));
        }
        // The first look does not wait, as a frame that is there already needs no getting ready for.
        let mut patience = 0;
        let mut seen_empty_at = 0;
        while !self.is_over() {
            let Some(connection) = &mut self.connection else {
                first_missing_at.get_or_insert(self.last_at + self.state.period);
                frame_wait.sleep(|| self.await_stream());
                continue;
            };
            let timeout = patience.min(connection.stamper.longest_wait());
            let look = || connection.stream.device.wait(timeout);
            let timed_out_at = time::now() + timeout;
            let is_ready = if timeout == 0 { look() } else { frame_wait.sleep(look) };
            let now = time::now();
            let mut newest = None;
            if is_ready {
                connection.stamper.arrivals.note_wake_up(timeout, now);
            } else {
                // The thread may have been held up since it looked.
                seen_empty_at = timed_out_at.min(now);
                connection.stamper.arrivals.note_empty_queue(seen_empty_at);
            }

            let is_silent = self.is_silent(now);
            if !is_ready {
                let wanted_in = idle().map_or(LONGEST_WAIT, |at| at.saturating_sub(time::now()));
                let due_at = (!self.state.is_triggered).then(|| self.last_at + self.state.period);
                patience =
                    frame_wait.patience(time::now(), due_at).min(wanted_in).min(LONGEST_WAIT);
                if is_silent {
                    self.give_up(Outage::Silent);
                }
                continue;
            }
            span::begin(now);
            let counted = self.source_counts;
            let due_at = self.last_at + self.state.period;
            let taken = self.take_newest(now, seen_empty_at, &mut newest);
            self.state.publish(self.source_counts, self.last_at);
            match (taken, newest, self.held, &mut self.connection) {
                (Err(error), ..) => self.give_up(Outage::Failed(error)),
                (Ok(()), Some(arrival), Some(frame), Some(connection)) => {
                    connection.stream.prepare(frame.index);
                    let first_due_at = first_missing_at.filter(|_| !self.state.is_triggered);
                    let pending_since =
                        arrival.pending_since.min(first_due_at.unwrap_or(Nanos::MAX));
                    return Some(
                        CapturedFrame { pending_since, ..arrival }.absent_until(seen_empty_at),
                    );
                }
                (.., Some(connection)) if connection.stream.device.has_signal_changed() => {
                    self.give_up(Outage::SignalChanged)
                }
                _ if is_silent => self.give_up(Outage::Silent),
                _ if self.source_counts != counted => _ = first_missing_at.get_or_insert(due_at),
                // A driver that says "ready" with nothing to give must not make us spin.
                _ => frame_wait.sleep(|| std::thread::sleep(std::time::Duration::from_micros(200))),
            }
        }
        if self.connection.is_none() {
            self.count_outage();
        }
        None
    }

    fn input(&self) -> FrameInput<'_> {
        let (connection, frame) = self.connection.as_ref().zip(self.held).expect("a frame is held");
        FrameInput::Block(connection.stream.block(frame.index))
    }

    fn share(&self) -> Option<Arc<HostBlock>> {
        self.connection.as_ref()?.stream.share(self.held?.index)
    }

    fn driver_run_queue(&mut self) -> Nanos {
        self.connection.as_mut().map_or(0, |it| it.driver_threads.run_queue_lap())
    }

    fn release(&mut self) {
        let held = self.held.take();
        self.requeue(held).unwrap_or_else(|error| self.give_up(Outage::Failed(error)));
    }
}

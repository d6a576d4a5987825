//! The state that the feeder thread and the frame thread share.
// The lock is between the feeder and whoever stops it. The frame thread's methods never take it.
#![allow(clippy::disallowed_types)]

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use super::pace::Pace;
use crate::base::error::Error;
use crate::base::span;
use crate::base::time::{self, Nanos};
use crate::memory::{Filling, FrameInput, HostBlock, Pool, Shortage, Stamps, Taken, is_shared};
use crate::source::cadence::SharedCadence;
use crate::source::{CapturedFrame, FrameReceiver, FrameWait, Idle, SourceControl};
use crate::sys::event_count::EventCount;
use crate::timing::{Observed, SourceCounts};

/// What only the feeder knows. It stands still from the moment of a stop.
#[derive(Default)]
pub(super) struct Progress {
    /// The number after the last frame delivered.
    pub(super) offered: u64,
    pub(super) lost: u64,
    /// How many whole frames the input had, once it has ended.
    pub(super) whole_frames: Option<u64>,
    pub(super) is_cut_off: bool,
    pub(super) warnings: Vec<String>,
    pub(super) error: Option<Error>,
}

pub(crate) struct Playback {
    pub(super) pool: Pool,
    pub(super) pace: Pace,
    /// When a schedule's first frame is due.
    pub(super) first_at: OnceLock<Nanos>,
    pub(super) limit: u64,
    /// No frame from this number on belongs to the run.
    pub(super) end: AtomicU64,
    /// The number after the last frame taken.
    pub(super) wanted: AtomicU64,
    /// The number after the last frame that has been handed back.
    pub(super) released: AtomicU64,
    /// The frames lost before the last one taken, the corrupt ones, and the end of the last gap before it.
    pub(super) lost_seen: AtomicU64,
    pub(super) corrupt_seen: AtomicU64,
    pub(super) gap_seen: AtomicU64,
    /// Of a pipe, once its feeder runs.
    pub(super) cadence: OnceLock<Arc<SharedCadence>>,
    /// How long the feeder waited for a CPU, until the frame thread has asked.
    pub(super) run_queue: AtomicU64,
    pub(super) stopped: AtomicBool,
    pub(super) finished: AtomicBool,
    pub(super) arrivals: EventCount,
    pub(super) vacancies: EventCount,
    pub(super) progress: Mutex<Progress>,
}

struct PlaybackReceiver {
    playback: Arc<Playback>,
    held: Option<Taken>,
    /// Frames that another thread was still reading.
    owed: Vec<Taken>,
}

impl FrameReceiver for PlaybackReceiver {
    fn next(&mut self, frame_wait: &mut FrameWait, idle: Idle) -> Option<CapturedFrame> {
        let (frame, arrival) = self.playback.next(frame_wait, idle)?;
        span::begin(arrival.dequeued_at);
        self.held = Some(frame);
        Some(arrival)
    }

    fn input(&self) -> FrameInput<'_> {
        FrameInput::Block(self.playback.pool.block(self.held.as_ref().expect("a frame is held")))
    }

    fn share(&self) -> Option<Arc<HostBlock>> {
        self.held.as_ref().map(|frame| self.playback.pool.block(frame).clone())
    }

    fn driver_run_queue(&mut self) -> Nanos {
        self.playback.run_queue.swap(0, SeqCst)
    }

    fn release(&mut self) {
        let pool = &self.playback.pool;
        self.owed.extend(self.held.take());
        self.owed
            .extract_if(.., |frame| !is_shared(pool.block(frame)))
            .for_each(|frame| pool.release(frame));
        self.playback.released.store(self.playback.wanted.load(SeqCst), SeqCst);
        self.playback.vacancies.notify();
    }
}

impl Playback {
    pub(crate) fn new(pool: Pool, pace: Pace, limit: Option<u64>) -> Arc<Self> {
        Arc::new(Self {
            pool,
            pace,
            first_at: OnceLock::new(),
            limit: limit.unwrap_or(u64::MAX),
            end: AtomicU64::new(limit.unwrap_or(u64::MAX)),
            wanted: AtomicU64::new(0),
            released: AtomicU64::new(0),
            lost_seen: AtomicU64::new(0),
            corrupt_seen: AtomicU64::new(0),
            gap_seen: AtomicU64::new(0),
            cadence: OnceLock::new(),
            run_queue: AtomicU64::new(0),
            stopped: AtomicBool::new(false),
            finished: AtomicBool::new(false),
            arrivals: EventCount::default(),
            vacancies: EventCount::default(),
            progress: Mutex::default(),
        })
    }

    pub(crate) fn receiver(self: &Arc<Self>) -> Box<dyn FrameReceiver> {
        Box::new(PlaybackReceiver {
            playback: self.clone(),
            held: None,
            owed: Vec::with_capacity(Pool::BUFFERS),
        })
    }

    /// The frames up to the last one taken.
    pub(in crate::source) fn taken(&self) -> SourceCounts {
        let [total, lost, corrupt] =
            [&self.wanted, &self.lost_seen, &self.corrupt_seen].map(|count| count.load(SeqCst));
        SourceCounts { total, lost, corrupt }
    }

    /// When a frame is due, if there is a schedule and it has begun.
    pub(super) fn due_at(&self, number: u64) -> Option<Nanos> {
        let Pace::Scheduled(timetable) = &self.pace else { return None };
        Some(self.first_at.get()? + timetable.offset_of(number))
    }

    /// How many frames have been due, likewise.
    pub(super) fn due_by_now(&self) -> Option<u64> {
        let Pace::Scheduled(timetable) = &self.pace else { return None };
        Some(
            time::now()
                .checked_sub(*self.first_at.get()?)
                .map_or(0, |offset| timetable.due_by(offset)),
        )
    }

    /// For the frame thread: waits for a frame, or `None` at the end. No lock, no allocation.
    fn next(&self, frame_wait: &mut FrameWait, idle: Idle) -> Option<(Taken, CapturedFrame)> {
        let first = self.wanted.load(SeqCst);
        loop {
            let epoch = self.arrivals.epoch();
            let is_over = self.finished.load(SeqCst) || self.is_stopped();
            let reach = match self.pace {
                Pace::Unpaced => self.pool.oldest().map_or(0, |oldest| oldest + 1),
                _ => u64::MAX,
            };
            let now = time::now();
            match self.pool.take(first..reach.min(self.end.load(SeqCst)), now) {
                Ok(frame) => {
                    let arrival = self.arrival(&frame, first, now);
                    return Some((frame, arrival));
                }
                Err(Shortage { until: None }) if is_over => return None,
                Err(Shortage { until }) => {
                    match (frame_wait.patience(now, until.map(|at| at.max(now))), idle()) {
                        (0, _) => std::hint::spin_loop(),
                        (patience, wanted_at) => {
                            let until =
                                until.map(|_| now + patience).into_iter().chain(wanted_at).min();
                            frame_wait.sleep(|| self.arrivals.wait(epoch, until));
                        }
                    }
                }
            }
        }
    }

    fn arrival(&self, frame: &Taken, first: u64, dequeued_at: Nanos) -> CapturedFrame {
        let Stamps { number, complete_at, readout, saved, .. } = frame.stamps;
        let oldest = frame.oldest;
        self.wanted.store(number + 1, SeqCst);
        if frame.freed > 0 {
            self.vacancies.notify();
        }
        let lost = frame.stamps.lost_before;
        let corrupt = frame.stamps.corrupt_before;
        let before = SourceCounts { total: number, lost, corrupt };
        self.corrupt_seen.store(corrupt, SeqCst);
        let [gap_start, gap_end] = frame.stamps.last_gap;
        let ends_gap =
            self.gap_seen.swap(gap_end, SeqCst) != gap_end && oldest.filled_at >= gap_end;
        // After frames that never came, one that was filled ahead could still not be had before its time.
        let follows_a_loss = self.lost_seen.swap(lost, SeqCst) < oldest.lost_before;
        let delivered_at =
            oldest.filled_at.max(if follows_a_loss { oldest.complete_at } else { 0 });
        let arrival = CapturedFrame {
            number,
            sequence: frame.stamps.sequence,
            before,
            complete_at,
            readout,
            saved,
            delivered_at,
            dequeued_at,
            is_free_running: true,
            is_overdue: frame.stamps.is_overdue != 0,
            ..CapturedFrame::default()
        };
        match self.pace {
            Pace::Unpaced => {
                CapturedFrame { complete_at: dequeued_at, pending_since: dequeued_at, ..arrival }
            }
            _ if oldest.delivered_at > 0 => {
                let Stamps { pending_since, delivered_at, filled_at, .. } = oldest;
                CapturedFrame { pending_since, delivered_at, decoded_at: filled_at, ..arrival }
            }
            _ if ends_gap => CapturedFrame { pending_since: gap_start, ..arrival },
            _ => CapturedFrame {
                pending_since: self.due_at(first).unwrap_or(oldest.complete_at),
                ..arrival
            },
        }
    }

    pub(super) fn progress(&self) -> MutexGuard<'_, Progress> {
        self.progress.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(in crate::source) fn finish(&self) {
        self.finished.store(true, SeqCst);
        self.arrivals.notify();
    }

    /// Waits for a buffer to fill, or `None` after a stop.
    pub(in crate::source) fn claim(&self) -> Option<Filling<'_>> {
        loop {
            let epoch = self.vacancies.epoch();
            if self.is_stopped() {
                return None;
            }
            if let Some(buffer) = self.pool.claim_free() {
                return Some(buffer);
            }
            let overtaken = match self.pace {
                Pace::Unpaced => Err(Shortage { until: None }),
                _ => self.pool.claim_overtaken(time::now()),
            };
            match overtaken {
                Ok(buffer) => {
                    // The frame thread may have been counting on that frame.
                    self.arrivals.notify();
                    return Some(buffer);
                }
                Err(Shortage { until }) => self.vacancies.wait(epoch, until),
            }
        }
    }

    pub(in crate::source) fn publish(&self, buffer: Filling, stamps: Stamps) {
        buffer.publish(stamps);
        // A frame thread that sleeps until an earlier frame is due need not hear of this one.
        if stamps.complete_at <= stamps.filled_at || self.pool.ready_from(0) == 1 {
            self.arrivals.notify();
        }
    }
}

impl SourceControl for Playback {
    /// Ends the source now. Frames that are already complete can still be taken.
    fn stop(&self) {
        let progress = self.progress();
        if let Some(cadence) = self.cadence.get() {
            cadence.stop(time::now());
        }
        let complete = match self.pace {
            // With the frames that a saved run lacks, if the feeder has passed over the last ones.
            Pace::Unpaced if self.finished.load(SeqCst) && self.pool.ready_from(0) == 0 => u64::MAX,
            Pace::Unpaced => self.wanted.load(SeqCst),
            _ => self.due_by_now().or(progress.whole_frames).unwrap_or(progress.offered),
        };
        let complete = complete.min(progress.whole_frames.unwrap_or(u64::MAX));
        self.end.fetch_min(complete, SeqCst);
        self.stopped.store(true, SeqCst);
        self.arrivals.notify();
        self.vacancies.notify();
    }

    fn close(&self) -> (SourceCounts, Vec<String>, Option<Error>) {
        self.stop();
        let progress = self.progress();
        let whole = self.end.load(SeqCst).max(self.wanted.load(SeqCst));
        // Frames that were filled ahead, and the gaps before them, may lie past the end.
        let filled = (progress.offered - progress.lost).saturating_sub(self.pool.ready_from(whole));
        let lost = whole - filled;
        let corrupt = u64::from(progress.is_cut_off && progress.whole_frames == Some(whole));
        let owed = self.cadence.get().map_or(0, |cadence| cadence.owed(time::now()));
        let owed = owed.min(self.limit.saturating_sub(whole + corrupt));
        let source_counts =
            SourceCounts { total: whole + corrupt + owed, lost: lost + owed, corrupt };
        (source_counts, progress.warnings.clone(), progress.error.clone())
    }

    fn is_stopped(&self) -> bool {
        self.stopped.load(SeqCst)
    }

    fn is_past_its_limit(&self) -> bool {
        let frames_left = self.limit.saturating_sub(self.wanted.load(SeqCst));
        self.cadence.get().is_some_and(|cadence| cadence.has_missed(frames_left, time::now()))
    }

    fn observed(&self) -> Observed {
        self.cadence.get().map(|cadence| cadence.observed(time::now())).unwrap_or_default()
    }
}

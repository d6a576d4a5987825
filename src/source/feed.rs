//! Makes a file, a pipe or a drawing act like a camera: a thread fills the capture buffers, on a
//! schedule that does not wait for the pipeline, and the frame thread takes the newest frame.
// The lock is between the feeder and whoever stops it. The frame thread's methods never take it.
#![allow(clippy::disallowed_types)]

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use super::{Arrival, Fetched, Frames, Intake, Started, Supply};
use crate::error::{Error, Result};
use crate::ledger::Census;
use crate::memory::{Filling, HostBlock, Pool, Shortage, Stamps, Taken};
use crate::span;
use crate::sys::bell::Bell;
use crate::time::{self, MILLISECOND, Nanos, Schedule};

/// The most that the first frame is put off, to let the buffers behind it fill.
const LONGEST_LEAD: Nanos = 50 * MILLISECOND;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Pace {
    /// A frame is complete when a camera at this rate would have delivered it.
    Scheduled { fps: f64 },
    /// A frame is complete with its last byte.
    Own,
    /// Every frame in turn, each complete when it is taken.
    Unpaced,
}

/// What only the feeder knows. It stands still from the moment of a stop.
#[derive(Default)]
struct Progress {
    /// The number after the last frame delivered.
    offered: u64,
    lost: u64,
    /// How many whole frames the input had, once it has ended.
    whole_frames: Option<u64>,
    is_cut_off: bool,
    warnings: Vec<String>,
    error: Option<Error>,
}

pub(crate) struct Feed {
    pool: Pool,
    pace: Pace,
    schedule: OnceLock<Schedule>,
    /// No frame from this number on belongs to the run.
    end: AtomicU64,
    /// The number after the last frame taken.
    wanted: AtomicU64,
    stopped: AtomicBool,
    finished: AtomicBool,
    arrivals: Bell,
    vacancies: Bell,
    progress: Mutex<Progress>,
}

struct FeedIntake {
    feed: Arc<Feed>,
    held: Option<Taken>,
}

impl Intake for FeedIntake {
    fn next(&mut self, spin: bool) -> Option<Arrival> {
        let (frame, arrival) = self.feed.next(spin)?;
        span::begin(arrival.dequeued_at);
        self.held = Some(frame);
        Some(arrival)
    }

    fn block(&self) -> &HostBlock {
        self.feed.pool.block(self.held.as_ref().expect("a frame is held"))
    }

    fn release(&mut self) {
        self.held.take().into_iter().for_each(|frame| self.feed.pool.release(frame));
        self.feed.vacancies.ring();
    }
}

impl Feed {
    pub(crate) fn start(
        pool: Pool,
        pace: Pace,
        limit: Option<u64>,
        mut frames: Box<dyn Frames>,
    ) -> Started {
        let feed = Arc::new(Self {
            pool,
            pace,
            schedule: OnceLock::new(),
            end: AtomicU64::new(limit.unwrap_or(u64::MAX)),
            wanted: AtomicU64::new(0),
            stopped: AtomicBool::new(false),
            finished: AtomicBool::new(false),
            arrivals: Bell::default(),
            vacancies: Bell::default(),
            progress: Mutex::default(),
        });
        let (intake, supply) =
            (Box::new(FeedIntake { feed: feed.clone(), held: None }), feed.clone());
        Started { intake, supply, helper: Box::new(move || feed.fill_from(frames.as_mut())) }
    }

    /// For the frame thread: waits for a frame, or `None` at the end. No lock, no allocation.
    fn next(&self, spin: bool) -> Option<(Taken, Arrival)> {
        let (first, mut sleeps) = (self.wanted.load(SeqCst), 0);
        loop {
            let heard = self.arrivals.listen();
            let is_over = self.finished.load(SeqCst) || self.is_stopped();
            let reach = if self.pace == Pace::Unpaced { first + 1 } else { u64::MAX };
            let now = time::now();
            match self.pool.take(first..reach.min(self.end.load(SeqCst)), now) {
                Ok(frame) => {
                    let arrival = Arrival { sleeps, ..self.arrival(&frame, first, now) };
                    return Some((frame, arrival));
                }
                Err(Shortage { until: None }) if is_over => return None,
                Err(_) if spin => std::hint::spin_loop(),
                Err(Shortage { until }) => {
                    self.arrivals.wait(heard, until);
                    sleeps += 1;
                }
            }
        }
    }

    fn arrival(&self, frame: &Taken, first: u64, dequeued_at: Nanos) -> Arrival {
        let Stamps { number, lost_before, complete_at, .. } = frame.stamps;
        self.wanted.store(number + 1, SeqCst);
        if frame.freed > 0 {
            self.vacancies.ring();
        }
        let (complete_at, pending_since) = match (self.pace, self.schedule.get()) {
            (Pace::Unpaced, _) => (dequeued_at, dequeued_at),
            (_, Some(schedule)) => (complete_at, schedule.due_at(first)),
            (_, None) => (complete_at, frame.oldest.complete_at),
        };
        let (before, delivered_at) =
            (Census { total: number, lost: lost_before, corrupt: 0 }, frame.oldest.filled_at);
        Arrival {
            number,
            before,
            complete_at,
            readout: 0,
            pending_since,
            delivered_at,
            dequeued_at,
            sleeps: 0,
        }
    }

    fn progress(&self) -> MutexGuard<'_, Progress> {
        self.progress.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The feeder thread's body. All of a cold file's page faults land here.
    fn fill_from(&self, frames: &mut dyn Frames) {
        let mut number = 0;
        let ending = self.deliver(frames, &mut number);
        let mut progress = self.progress();
        if !self.is_stopped() {
            progress.whole_frames = Some(number);
            progress.is_cut_off = matches!(ending, Ok(Fetched::CutOff));
            progress.error = ending.err();
        }
        self.finished.store(true, SeqCst);
        self.arrivals.ring();
    }

    fn deliver(&self, frames: &mut dyn Frames, number: &mut u64) -> Result<Fetched> {
        while *number < self.end.load(SeqCst) {
            let Some(mut buffer) = self.claim() else { break };
            // A camera does not catch up: frames that we were too slow to fill are lost.
            let due = self.schedule.get().map_or(0, |schedule| schedule.due_by(time::now()));
            while *number + 1 < due.min(self.end.load(SeqCst)) {
                match self.fetch(frames, None)? {
                    Fetched::Frame => *number += 1,
                    ending => return Ok(ending),
                }
            }
            match self.fetch(frames, Some(buffer.bytes_mut()))? {
                Fetched::Frame => self.publish(buffer, *number),
                ending => return Ok(ending),
            }
            *number += 1;
        }
        Ok(Fetched::End)
    }

    fn fetch(&self, frames: &mut dyn Frames, into: Option<&mut [u8]>) -> Result<Fetched> {
        let fetched = frames.next(into, &self.stopped);
        if let Some(warning) = frames.take_warning() {
            log::warn!("{warning}");
            self.progress().warnings.push(warning);
        }
        fetched
    }

    /// Waits for a buffer to fill, or `None` after a stop.
    fn claim(&self) -> Option<Filling<'_>> {
        loop {
            let heard = self.vacancies.listen();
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
                    self.arrivals.ring();
                    return Some(buffer);
                }
                Err(Shortage { until }) => self.vacancies.wait(heard, until),
            }
        }
    }

    fn publish(&self, buffer: Filling, number: u64) {
        let mut progress = self.progress();
        if self.is_stopped() {
            return;
        }
        let filled_at = time::now();
        let complete_at = match self.pace {
            Pace::Scheduled { fps } => {
                let first_at = filled_at + LONGEST_LEAD.min((1e9 / fps) as Nanos);
                self.schedule.get_or_init(|| Schedule { first_at, fps }).due_at(number)
            }
            Pace::Own | Pace::Unpaced => filled_at,
        };
        progress.lost += number - progress.offered;
        progress.offered = number + 1;
        buffer.publish(Stamps { number, complete_at, filled_at, lost_before: progress.lost });
        // A frame thread that sleeps until an earlier frame is due need not hear of this one.
        if complete_at <= filled_at || self.pool.ready_count() == 1 {
            self.arrivals.ring();
        }
    }
}

impl Supply for Feed {
    /// Ends the source now. Frames that are already complete can still be taken.
    fn stop(&self) {
        let progress = self.progress();
        let complete = match (self.pace, self.schedule.get()) {
            (Pace::Unpaced, _) => self.wanted.load(SeqCst),
            (_, Some(schedule)) => schedule.due_by(time::now()),
            (_, None) => progress.offered,
        };
        self.end.fetch_min(complete.min(progress.whole_frames.unwrap_or(u64::MAX)), SeqCst);
        self.stopped.store(true, SeqCst);
        self.arrivals.ring();
        self.vacancies.ring();
    }

    fn close(&self) -> (Census, Vec<String>, Option<Error>) {
        self.stop();
        let progress = self.progress();
        let whole = self.end.load(SeqCst).max(self.wanted.load(SeqCst));
        let lost = progress.lost + whole.saturating_sub(progress.offered);
        let corrupt = u64::from(progress.is_cut_off && progress.whole_frames == Some(whole));
        let census = Census { total: whole + corrupt, lost, corrupt };
        (census, progress.warnings.clone(), progress.error.clone())
    }

    fn is_stopped(&self) -> bool {
        self.stopped.load(SeqCst)
    }
}

//! The feeder thread's work. All of a cold file's page faults land here.

use std::ops::ControlFlow::{self, Break, Continue};
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use super::pace::Pace;
use super::reader::{Backlog, Fetched, FrameReader};
use super::state::Playback;
use crate::base::error::Result;
use crate::base::time::{self, MILLISECOND, Nanos};
use crate::memory::{Filling, Stamps};
use crate::source::cadence::{Cadence, Timing};
use crate::sys::usage::Meter;

/// The most that the first frame is put off, to let the buffers behind it fill.
const LONGEST_LEAD: Nanos = 50 * MILLISECOND;

pub(crate) struct Filler {
    playback: Arc<Playback>,
    frames: Box<dyn FrameReader>,
    /// Of the next frame.
    number: u64,
    pipe: Option<Pipe>,
}

/// What it takes to find a pipe's gaps, and to tell whether this thread caused one itself.
struct Pipe {
    cadence: Cadence,
    meter: Meter,
    backlog: Backlog,
    /// Its start and its end.
    last_gap: [Nanos; 2],
}

impl Filler {
    /// Call this on the thread that is to fill.
    pub(crate) fn new(playback: Arc<Playback>, frames: Box<dyn FrameReader>) -> Self {
        let mut pipe = None;
        if let Pace::FreeRunning(rate) = playback.pace {
            let cadence = Cadence::new(rate);
            playback.cadence.get_or_init(|| cadence.shared());
            pipe = Some(Pipe {
                cadence,
                meter: Meter::new(),
                backlog: frames.backlog(),
                last_gap: [0; 2],
            });
        }
        Self { playback, frames, number: 0, pipe }
    }

    pub(super) fn run(mut self) {
        while self.step().is_continue() {}
    }

    /// Delivers one frame, or ends the feed.
    pub(crate) fn step(&mut self) -> ControlFlow<()> {
        let ending = match self.deliver() {
            Ok(Fetched::Frame) if self.number < self.playback.end.load(SeqCst) => {
                return Continue(());
            }
            ending => ending,
        };
        if let Some(cadence) = self.playback.cadence.get() {
            cadence.end(time::now());
        }
        let mut progress = self.playback.progress();
        if !self.playback.stopped.load(SeqCst) {
            progress.whole_frames = Some(self.number);
            progress.is_cut_off = matches!(ending, Ok(Fetched::CutOff));
            progress.error = ending.err();
        }
        self.playback.finish();
        Break(())
    }

    fn deliver(&mut self) -> Result<Fetched> {
        let playback = self.playback.clone();
        let Some(mut buffer) = playback.claim() else { return Ok(Fetched::End) };
        // A camera does not catch up: frames that we were too slow to fill are lost.
        let due = playback.due_by_now().unwrap_or(0);
        let end = playback.end.load(SeqCst);
        self.number += self.frames.pass_missing();
        while self.number + 1 < due.min(end) {
            match self.fetch(None)? {
                Fetched::Frame => self.number += 1 + self.frames.pass_missing(),
                ending => return Ok(ending),
            }
        }
        if self.number >= end {
            self.sleep_until(playback.due_at(end.saturating_sub(1)));
            return Ok(Fetched::End);
        }
        let fetched = self.fetch(Some(buffer.bytes_mut()))?;
        if fetched == Fetched::Frame {
            self.take_turns_at_start();
            self.publish(buffer);
        }
        Ok(fetched)
    }

    /// The frames that a pipe queued during the set-up come at once, and would overtake one another.
    /// So each waits until the one before has been processed, unless that takes more than a period.
    fn take_turns_at_start(&mut self) {
        let Some(Pipe { backlog, .. }) = &mut self.pipe else { return };
        let give_up_at = time::now() + backlog.period;
        while self.number < backlog.frames {
            let epoch = self.playback.vacancies.epoch();
            if self.playback.released.load(SeqCst) >= self.number
                || self.playback.stopped.load(SeqCst)
            {
                return;
            }
            if time::now() >= give_up_at {
                backlog.frames = 0;
                return;
            }
            self.playback.vacancies.wait(epoch, Some(give_up_at));
        }
    }

    /// Or until a stop.
    fn sleep_until(&self, moment: Option<Nanos>) {
        let playback = &self.playback;
        loop {
            let epoch = playback.vacancies.epoch();
            if playback.stopped.load(SeqCst) || moment.is_none_or(|moment| time::now() >= moment) {
                return;
            }
            playback.vacancies.wait(epoch, moment);
        }
    }

    fn fetch(&mut self, into: Option<&mut [u8]>) -> Result<Fetched> {
        let fetched = self.frames.next(into, &self.playback.stopped);
        if let Some(warning) = self.frames.take_warning() {
            log::warn!("{warning}");
            self.playback.progress().warnings.push(warning);
        }
        fetched
    }

    fn publish(&mut self, buffer: Filling) {
        let playback = &self.playback;
        let mut progress = playback.progress();
        if playback.stopped.load(SeqCst) {
            return;
        }
        let filled_at = time::now();
        if let Pace::Scheduled(timetable) = &playback.pace {
            playback.first_at.get_or_init(|| filled_at + LONGEST_LEAD.min(timetable.period()));
        }
        let timing =
            self.pipe.as_mut().map_or(Timing::default(), |pipe| pipe.time(playback, filled_at));
        let timing = timing.within(playback.limit - self.number - 1);
        let number = self.number + timing.lost;
        progress.lost += number - progress.offered;
        progress.offered = number + 1;
        self.number = number + 1;
        let stamps = Stamps {
            number,
            sequence: number,
            complete_at: playback.due_at(number).unwrap_or(filled_at),
            filled_at,
            lost_before: progress.lost,
            saved: self.frames.saved_settings(),
            last_gap: self.pipe.as_ref().map_or([0; 2], |pipe| pipe.last_gap),
            is_overdue: timing.is_overdue.into(),
            ..Stamps::default()
        };
        playback.publish(buffer, stamps);
        // After the frame is out, where reading the counters delays nothing.
        if let Some(pipe) = &mut self.pipe {
            playback.run_queue.fetch_max(pipe.meter.lap().run_queue, SeqCst);
        }
    }
}

impl Pipe {
    fn time(&mut self, playback: &Playback, filled_at: Nanos) -> Timing {
        let timing = self.cadence.observe(filled_at, 0);
        if let Some(gap) = timing.gap {
            self.last_gap = [gap.start, gap.end];
            playback.run_queue.store(self.meter.lap().run_queue, SeqCst);
        }
        timing
    }
}

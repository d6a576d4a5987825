//! The thread that fills capture buffers from a [`FrameReader`]. Its name is `sf-feeder`. It does
//! all the reading, so the page faults of a file that is not cached never reach the frame thread.

use std::ops::ControlFlow::{self, Break, Continue};
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use super::pace::Pace;
use super::reader::{Backlog, Fetched, FrameReader};
use super::state::Playback;
use crate::base::error::Result;
use crate::base::time::{self, MILLISECOND, Nanos};
use crate::memory::{Filling, Stamps};
use crate::source::cadence::{Cadence, GapEffect};
use crate::sys::usage::Meter;

/// A schedule starts one period after its first frame is filled, or this long after if that is
/// sooner. The delay lets the other buffers fill.
const MAX_START_DELAY: Nanos = 50 * MILLISECOND;

/// The state of the filler thread.
pub(crate) struct Filler {
    playback: Arc<Playback>,
    reader: Box<dyn FrameReader>,
    next_number: u64,
    pipe: Option<Pipe>,
}

/// The extra state for a pipe, which sets its own pace.
struct Pipe {
    cadence: Cadence,
    /// Measures this thread's waits for a CPU, which show whether it caused a gap itself.
    meter: Meter,
    backlog: Backlog,
    /// The start and the end of the last gap.
    last_gap: [Nanos; 2],
}

impl Filler {
    /// Call this on the filler thread, because a pipe's meter measures the thread that creates it.
    pub(crate) fn new(playback: Arc<Playback>, reader: Box<dyn FrameReader>) -> Self {
        let mut pipe = None;
        if let Pace::FreeRunning(rate) = playback.pace {
            let cadence = Cadence::new(rate);
            playback.cadence.get_or_init(|| cadence.shared());
            pipe = Some(Pipe {
                cadence,
                meter: Meter::new(),
                backlog: reader.backlog(),
                last_gap: [0; 2],
            });
        }
        Self { playback, reader, next_number: 0, pipe }
    }

    /// Delivers frames until the input ends, the run has all its frames, or the source is stopped.
    pub(super) fn run(mut self) {
        while self.step().is_continue() {}
    }

    /// Delivers one frame. Returns `Break` once playback has finished.
    pub(crate) fn step(&mut self) -> ControlFlow<()> {
        let result = self.deliver();
        if matches!(result, Ok(Fetched::Frame)) && self.next_number < self.playback.end.load(SeqCst)
        {
            return Continue(());
        }
        self.finish(result);
        Break(())
    }

    fn finish(&self, last_result: Result<Fetched>) {
        if let Some(cadence) = self.playback.cadence.get() {
            cadence.mark_ended(time::now());
        }
        let mut progress = self.playback.lock_progress();
        if !self.playback.stopped.load(SeqCst) {
            progress.whole_frames = Some(self.next_number);
            progress.is_cut_off = matches!(last_result, Ok(Fetched::CutOff));
            progress.error = last_result.err();
        }
        self.playback.finish();
    }

    /// Claims a buffer, fills it with the next frame that is still wanted, and publishes it.
    fn deliver(&mut self) -> Result<Fetched> {
        let playback = self.playback.clone();
        let Some(mut buffer) = playback.claim() else { return Ok(Fetched::End) };
        let due = playback.due_by_now().unwrap_or(0);
        let end = playback.end.load(SeqCst);
        self.next_number += self.reader.pass_missing();
        // Like a camera, playback does not catch up. Frames that it was too slow to fill are lost.
        while self.next_number + 1 < due.min(end) {
            match self.fetch(None)? {
                Fetched::Frame => self.next_number += 1 + self.reader.pass_missing(),
                ending => return Ok(ending),
            }
        }
        if self.next_number >= end {
            // The run's last frames are missing from the input. It still lasts until they were due.
            if let Some(last_due_at) = playback.due_at(end.saturating_sub(1)) {
                self.sleep_until(last_due_at);
            }
            return Ok(Fetched::End);
        }
        let fetched = self.fetch(Some(buffer.bytes_mut()))?;
        if fetched == Fetched::Frame {
            self.throttle_backlog();
            self.publish(buffer);
        }
        Ok(fetched)
    }

    /// Holds back a frame of a pipe's backlog until the frame before it has been processed.
    ///
    /// The frames that a pipe queued during the set-up come at once, and would overtake one another.
    /// If a frame has to wait for more than a period, no later one waits.
    fn throttle_backlog(&mut self) {
        let Some(Pipe { backlog, .. }) = &mut self.pipe else { return };
        let playback = &self.playback;
        let give_up_at = time::now() + backlog.period;
        while self.next_number < backlog.frames {
            let epoch = playback.buffer_freed.epoch();
            let is_previous_released = playback.released_end.load(SeqCst) >= self.next_number;
            if is_previous_released || playback.stopped.load(SeqCst) {
                return;
            }
            if time::now() >= give_up_at {
                backlog.frames = 0;
                return;
            }
            playback.buffer_freed.wait(epoch, Some(give_up_at));
        }
    }

    /// Blocks until `moment`, or until a stop.
    fn sleep_until(&self, moment: Nanos) {
        let playback = &self.playback;
        loop {
            let epoch = playback.buffer_freed.epoch();
            if playback.stopped.load(SeqCst) || time::now() >= moment {
                return;
            }
            playback.buffer_freed.wait(epoch, Some(moment));
        }
    }

    /// Reads or skips one frame, and passes on any warning of the reader's.
    fn fetch(&mut self, into: Option<&mut [u8]>) -> Result<Fetched> {
        let fetched = self.reader.next(into, &self.playback.stopped);
        if let Some(warning) = self.reader.take_warning() {
            log::warn!("{warning}");
            self.playback.lock_progress().warnings.push(warning);
        }
        fetched
    }

    /// Numbers and stamps a filled buffer, and offers it to the frame thread.
    fn publish(&mut self, buffer: Filling) {
        let playback = &self.playback;
        let mut progress = playback.lock_progress();
        if playback.stopped.load(SeqCst) {
            return;
        }
        let filled_at = time::now();
        if let Pace::Scheduled(timetable) = &playback.pace {
            let start_delay = MAX_START_DELAY.min(timetable.period());
            playback.first_due_at.get_or_init(|| timetable.start.settle(filled_at + start_delay));
        }
        let effect = match &mut self.pipe {
            Some(pipe) => pipe.observe(playback, filled_at),
            None => GapEffect::default(),
        };
        let effect = effect.limited_to(playback.limit - self.next_number - 1);
        let number = self.next_number + effect.lost;
        progress.lost += number - progress.published_end;
        progress.published_end = number + 1;
        self.next_number = number + 1;
        let stamps = Stamps {
            number,
            sequence: number,
            complete_at: playback.due_at(number).unwrap_or(filled_at),
            filled_at,
            lost_before: progress.lost,
            saved: self.reader.saved_settings(),
            last_gap: self.pipe.as_ref().map_or([0; 2], |pipe| pipe.last_gap),
            is_overdue: effect.is_overdue.into(),
            ..Stamps::default()
        };
        playback.publish(buffer, stamps);
        // The meter is read after the frame is published, so that reading it delays nothing.
        if let Some(pipe) = &mut self.pipe {
            playback.note_run_queue(pipe.meter.lap().run_queue);
        }
    }
}

impl Pipe {
    /// Notes a frame's time. If the frame ends a gap, the meter is read at once, because the
    /// diagnosis of that gap needs it.
    fn observe(&mut self, playback: &Playback, filled_at: Nanos) -> GapEffect {
        let effect = self.cadence.observe(filled_at, 0);
        if let Some(gap) = effect.gap {
            self.last_gap = [gap.start, gap.end];
            playback.run_queue.store(self.meter.lap().run_queue, SeqCst);
        }
        effect
    }
}

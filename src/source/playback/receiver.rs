//! The frame thread's side of playback: it waits for the newest complete frame, and takes it.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use super::pace::Pace;
use super::state::Playback;
use crate::base::span::{self, Activity};
use crate::base::time::{self, Nanos};
use crate::memory::{ExternalFrame, FrameInput, HostBlock, Pool, Shortage, Taken, is_shared};
use crate::source::frame_wait::FrameWait;
use crate::source::receiver::{CapturedFrame, FrameReceiver, Idle, SourceControl};
use crate::timing::SourceCounts;

struct PlaybackReceiver {
    playback: Arc<Playback>,
    held: Option<Taken>,
    /// Released frames that cannot go back to the pool yet, because another thread still reads them.
    still_shared: Vec<Taken>,
}

impl Playback {
    /// Returns the frame thread's end of this playback.
    pub(crate) fn receiver(self: &Arc<Self>) -> Box<dyn FrameReceiver> {
        Box::new(PlaybackReceiver {
            playback: self.clone(),
            held: None,
            still_shared: Vec::with_capacity(Pool::BUFFERS),
        })
    }
}

impl FrameReceiver for PlaybackReceiver {
    fn next(&mut self, frame_wait: &mut FrameWait, idle: Idle) -> Option<CapturedFrame> {
        let first_wanted = self.playback.taken_end.load(SeqCst);
        let (taken, dequeued_at) = self.wait_and_take(first_wanted, frame_wait, idle)?;
        self.playback.taken_end.store(taken.stamps.number + 1, SeqCst);
        if taken.freed > 0 {
            self.playback.buffer_freed.notify();
        }
        let frame = self.account_for(&taken, first_wanted, dequeued_at);
        span::begin(dequeued_at);
        self.held = Some(taken);
        Some(frame)
    }

    fn input(&self) -> FrameInput<'_> {
        let held = self.held.as_ref().expect("a frame is held");
        let external: ExternalFrame = bytemuck::cast(held.stamps.external);
        match external.address {
            0 => FrameInput::Block(self.playback.pool.block(held)),
            _ => FrameInput::External(external),
        }
    }

    fn share(&self) -> Option<Arc<HostBlock>> {
        self.held.as_ref().map(|held| self.playback.pool.block(held).clone())
    }

    fn driver_run_queue(&mut self) -> Nanos {
        self.playback.run_queue.swap(0, SeqCst)
    }

    fn release(&mut self) {
        let playback = &*self.playback;
        let pool = &playback.pool;
        if let Some(held) = self.held.take() {
            self.still_shared.push(held);
        }
        for taken in self.still_shared.extract_if(.., |taken| !is_shared(pool.block(taken))) {
            pool.release(taken);
        }
        playback.released_end.store(playback.taken_end.load(SeqCst), SeqCst);
        playback.buffer_freed.notify();
    }
}

impl PlaybackReceiver {
    /// Blocks until a frame from `first_wanted` on is complete. Returns the frame and the moment at
    /// which it was taken, or `None` at the end of the source.
    fn wait_and_take(
        &self,
        first_wanted: u64,
        frame_wait: &mut FrameWait,
        idle: Idle,
    ) -> Option<(Taken, Nanos)> {
        let playback = &*self.playback;
        loop {
            let epoch = playback.frame_ready.epoch();
            let is_over = playback.finished.load(SeqCst) || playback.is_stopped();
            // The pool gives the newest frame in a range. An unpaced run skips none, so its range
            // ends with the oldest.
            let wanted_end = match playback.pace {
                Pace::Unpaced => playback.pool.oldest().map_or(0, |oldest| oldest + 1),
                _ => u64::MAX,
            };
            let now = time::now();
            let wanted = first_wanted..wanted_end.min(playback.end.load(SeqCst));
            let due_at = match playback.pool.take(wanted, now) {
                Ok(taken) => return Some((taken, now)),
                Err(Shortage { until: None }) if is_over => return None,
                Err(Shortage { until }) => until,
            };

            let sleep_limit = frame_wait.sleep_limit(now, due_at.map(|due_at| due_at.max(now)));
            let next_idle_at = idle();
            if sleep_limit == 0 {
                std::hint::spin_loop();
                continue;
            }
            let wake_at = earlier(due_at.map(|_| now + sleep_limit), next_idle_at);
            frame_wait.sleep(|| playback.frame_ready.wait(epoch, wake_at));
        }
    }

    /// Notes the losses and the gap before a frame that was just taken, and describes the frame.
    fn account_for(&self, taken: &Taken, first_wanted: u64, dequeued_at: Nanos) -> CapturedFrame {
        let playback = &*self.playback;
        let stamps = &taken.stamps;
        // The wait for this frame began with the oldest frame that was skipped in its favour.
        let oldest = &taken.oldest;

        playback.corrupt_seen.store(stamps.corrupt_before, SeqCst);
        let [gap_start, gap_end] = stamps.last_gap;
        let is_new_gap = playback.gap_end_seen.swap(gap_end, SeqCst) != gap_end;
        let ends_gap = is_new_gap && oldest.filled_at >= gap_end;
        let lost_seen = playback.lost_seen.swap(stamps.lost_before, SeqCst);
        let follows_a_loss = lost_seen < oldest.lost_before;

        let mut frame = CapturedFrame {
            number: stamps.number,
            sequence: stamps.sequence,
            before: SourceCounts {
                total: stamps.number,
                lost: stamps.lost_before,
                corrupt: stamps.corrupt_before,
            },
            complete_at: stamps.complete_at,
            readout: stamps.readout,
            saved: stamps.saved,
            delivered_at: oldest.filled_at,
            dequeued_at,
            is_free_running: true,
            is_overdue: stamps.is_overdue != 0,
            ..CapturedFrame::default()
        };
        if follows_a_loss {
            // The frames that were due never came. The next one may have been filled ahead, but it
            // could not be taken before it was due.
            frame.delivered_at = oldest.filled_at.max(oldest.complete_at);
        }
        if matches!(playback.pace, Pace::Unpaced) {
            frame.complete_at = dequeued_at;
            frame.pending_since = dequeued_at;
            return frame;
        }
        frame.pending_since = playback.due_at(first_wanted).unwrap_or(oldest.complete_at);
        let is_decoded = oldest.delivered_at > 0;
        if is_decoded {
            // `filled_at` also covers the frames that were overwritten, whose other times are gone.
            frame.pending_since = oldest.pending_since.min(oldest.filled_at);
            frame.delivered_at = oldest.delivered_at.min(oldest.filled_at);
            frame.decoded_at = oldest.filled_at;
            frame.decoding = Activity(oldest.helper_activity as u8);
        }
        if ends_gap {
            frame.pending_since = gap_start;
        }
        frame
    }
}

/// Returns the earlier of two moments. `None` means never.
fn earlier(first: Option<Nanos>, second: Option<Nanos>) -> Option<Nanos> {
    match (first, second) {
        (Some(first), Some(second)) => Some(first.min(second)),
        _ => first.or(second),
    }
}

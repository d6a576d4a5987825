//! Counts each frame, and hands it to the frame thread: as a copy, or in place. A frame that is read
//! in place is held here until the kernels have read it.

use std::sync::Arc;

use super::backlog::BacklogDetector;
use super::copy::FrameCopier;
use super::mapper::MappedFrame;
use super::state::{Progress, StreamState};
use super::timing::{Arrival, FrameTimes, Timing};
use crate::base::time::{self, MILLISECOND, Nanos};
use crate::image::FrameFormat;
use crate::memory::{Pool, Stamps};
use crate::source::cadence::Cadence;
use crate::source::receiver::SourceControl;
use crate::sys;
use crate::sys::gstreamer::MemoryKind;
use crate::sys::usage::Meter;

/// A wait for the frame thread checks this often whether the source has been closed.
const RELEASE_POLL_INTERVAL: Nanos = 20 * MILLISECOND;

/// It is made and used on the puller's thread.
pub(super) struct Publisher {
    state: Arc<StreamState>,
    /// The run's format and memory, which every frame must have.
    format: FrameFormat,
    memory: MemoryKind,
    copier: FrameCopier,
    pub(super) timing: Timing,
    cadence: Cadence,
    /// The start and the end of the last gap.
    last_gap: [Nanos; 2],
    backlog: BacklogDetector,
    /// Measures this thread's waits for a CPU, which show whether it delayed a frame itself.
    pub(super) meter: Meter,
    /// For each of the pool's buffers, the frame that is read in its place.
    held: [Option<MappedFrame>; Pool::BUFFERS],
}

impl Publisher {
    pub(super) fn new(
        state: Arc<StreamState>,
        format: FrameFormat,
        memory: MemoryKind,
        timing: Timing,
        cadence: Cadence,
        period: Nanos,
    ) -> Self {
        state.progress().is_ahead_of_time = !matches!(timing, Timing::Live(_));
        let copied_bytes = if memory == MemoryKind::System { format.frame_bytes() } else { 0 };
        Self {
            copier: FrameCopier::new(copied_bytes),
            state,
            format,
            memory,
            timing,
            cadence,
            last_gap: [0; 2],
            backlog: BacklogDetector::new(period),
            meter: Meter::new(),
            held: Default::default(),
        }
    }

    /// Describes how a frame differs from the run's, if it cannot be one of them.
    pub(super) fn mismatch(&self, frame: &MappedFrame) -> Option<String> {
        let picture = |format: &FrameFormat| {
            (format.pixels, format.width, format.height, format.matrix, format.range)
        };
        let describe =
            |format: &FrameFormat| format!("{format} ({}, {} range)", format.matrix, format.range);
        let has_same_planes =
            frame.in_place.is_none() || frame.format.planes() == self.format.planes();
        if picture(&frame.format) != picture(&self.format) || !has_same_planes {
            return Some(format!(
                "it sends {} rather than {}",
                describe(&frame.format),
                describe(&self.format)
            ));
        }
        (frame.memory != self.memory)
            .then(|| "its frames have moved to another kind of memory".into())
    }

    /// Counts a frame that came damaged.
    pub(super) fn count_damaged(&mut self, arrival: Arrival) {
        let times = self.timing.times_of(arrival);
        let state = self.state.clone();
        let mut progress = state.progress();
        if !state.is_stopped() {
            self.count(&mut progress, arrival, times);
            progress.counts.corrupt += 1;
        }
    }

    /// Hands a frame over. Unless the source is live, this blocks until there is room for it. Returns
    /// the frame's delay if that shows a steady backlog.
    pub(super) fn publish(&mut self, frame: MappedFrame, arrival: Arrival) -> Option<Nanos> {
        let state = self.state.clone();
        let playback = &state.playback;
        let times = self.timing.times_of(arrival);
        let mut buffer = playback.claim()?;
        let in_place = frame.in_place;
        // A frame that has been copied is given back only after the frame thread has been woken.
        let _given_back = if in_place.is_some() {
            self.held[buffer.index()].replace(frame)
        } else {
            self.copier.copy(&frame.planes_to_copy(), buffer.bytes_mut(), self.format.planes());
            Some(frame)
        };
        playback.note_run_queue(self.meter.lap().run_queue);

        let mut progress = state.progress();
        if state.is_stopped() {
            buffer.cancel();
            return None;
        }
        let mut stamps = self.count(&mut progress, arrival, times);
        stamps.external = bytemuck::cast(in_place.unwrap_or_default());
        progress.published_end = stamps.number + 1;
        playback.publish(buffer, stamps);
        drop(progress);

        if !matches!(self.timing, Timing::Live(_)) {
            return None;
        }
        // A hardware pool has few buffers, so none is kept for a frame that will not be processed.
        if in_place.is_some() {
            playback.discard_overtaken();
        }
        let delay = arrival.at - times.complete_at;
        self.backlog.observe(delay, arrival.at).then_some(delay)
    }

    /// Counts a frame and those that were lost before it, and returns its stamps.
    fn count(&mut self, progress: &mut Progress, arrival: Arrival, times: FrameTimes) -> Stamps {
        let counts = &mut progress.counts;
        // Lost frames count towards the limit, and this frame must still fit under it.
        let room = self.state.limit - counts.total - 1;
        let dropped = times.dropped_before.min(room);
        let effect = self.cadence.observe(times.complete_at, dropped).limited_to(room - dropped);
        // Behind a backlog every frame is old, so a silence counts from the last arrival.
        self.state.cadence.mark_active(arrival.at);
        if let Some(gap) = effect.gap {
            self.last_gap = [gap.start, gap.end];
        }
        let number = counts.total + dropped + effect.lost;
        counts.total = number + 1;
        counts.lost += dropped + effect.lost;
        progress.inferred_losses += effect.lost + if times.is_drop_inferred { dropped } else { 0 };
        progress.rejected_stamps += u64::from(times.is_stamp_rejected);

        let mut stamps = Stamps {
            number,
            sequence: number,
            complete_at: times.complete_at,
            filled_at: time::now(),
            lost_before: counts.lost,
            corrupt_before: counts.corrupt,
            last_gap: self.last_gap,
            is_overdue: effect.is_overdue.into(),
            readout: times.readout,
            ..Stamps::default()
        };
        if matches!(self.timing, Timing::Live(_)) {
            stamps.sequence = arrival.frame_number.unwrap_or(number);
            stamps.pending_since = times.complete_at;
            stamps.delivered_at = arrival.at;
            stamps.helper_activity = sys::TAKING.0.into();
        }
        stamps
    }

    /// Gives the frames that the kernels have read back to GStreamer. Returns whether none is left.
    pub(super) fn release_finished(&mut self) -> bool {
        for (index, held) in self.held.iter_mut().enumerate() {
            if held.is_some() && self.state.playback.is_free(index) {
                *held = None;
            }
        }
        self.held.iter().all(Option::is_none)
    }

    /// Gives frames back, and waits briefly to do so if one is held for each buffer. The converter's pool
    /// has no more than that, so no sample can come until then.
    pub(super) fn make_room(&mut self) {
        let epoch = self.state.playback.buffer_freed.epoch();
        self.release_finished();
        if self.held.iter().all(Option::is_some) {
            let until = time::now() + RELEASE_POLL_INTERVAL;
            self.state.playback.buffer_freed.wait(epoch, Some(until));
            self.release_finished();
        }
    }

    /// Blocks until every frame has been given back, and returns true. Returns false if the GPU has
    /// faulted or hung with one, which it may then read at any time.
    pub(super) fn release_all(&mut self) -> bool {
        let state = self.state.clone();
        loop {
            let epoch = state.playback.buffer_freed.epoch();
            let is_closed = state.is_closed();
            if state.is_stopped() {
                state.playback.discard_ready();
            }
            if self.release_finished() {
                return true;
            }
            if is_closed {
                return false;
            }
            state.playback.buffer_freed.wait(epoch, Some(time::now() + RELEASE_POLL_INTERVAL));
        }
    }
}

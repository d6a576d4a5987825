//! Frames that the program has already. It hands over one at a time, and waits until that has been read.
#![allow(unsafe_code)]

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU64};
use std::time::Duration;

use super::cadence::{Cadence, Rate, SharedCadence};
use super::{CapturedFrame, FrameReceiver, FrameWait, Idle, SourceControl, Started};
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::span;
use crate::base::time::{self, Nanos, SECOND};
use crate::memory::{Allocator, ExternalFrame, FrameInput, HostBlock};
use crate::sys::event_count::EventCount;
use crate::timing::{Observed, RunInfo, SourceCounts, SourceInfo, Timestamp};

const EMPTY: u8 = 0;
const OFFERED: u8 = 1;
const TAKEN: u8 = 2;
/// A time further from now than this is on another clock.
const FURTHEST: Nanos = 60 * SECOND;
/// A sequence number that leaps further has been reset.
const LONGEST_GAP: u64 = 1 << 31;

struct Handoff {
    /// The frames are copied to it, unless they are read in place.
    buffer: Option<HostBlock>,
    frame_bytes: usize,
    limit: u64,
    state: AtomicU8,
    /// The address, the sequence number, the time of the capture, and that of the offer.
    offer: [AtomicU64; 4],
    total: AtomicU64,
    lost: AtomicU64,
    cadence: Arc<SharedCadence>,
    has_feeder: AtomicBool,
    stopped: AtomicBool,
    closed: AtomicBool,
    offered: EventCount,
    returned: EventCount,
}

/// Feeds a [`Source::fed`](crate::Source::fed), from any thread. Dropping it ends that source.
///
/// Each frame has a `sequence` number, in which gaps count as lost frames, and the time at which it
/// was complete, on `CLOCK_MONOTONIC`; `None` is now. Latency counts from that time. Unless the source
/// is [triggered](crate::Source::triggered), the frames that are due while none is fed are missed too.
pub struct Feeder(Arc<Handoff>);

struct FedReceiver {
    handoff: Arc<Handoff>,
    held: Option<ExternalFrame>,
    cadence: Cadence,
    is_triggered: bool,
    /// The last frame's sequence number, and its time.
    last: Option<(u64, Nanos)>,
}

pub(crate) fn start(
    allocator: &Allocator,
    frame_bytes: usize,
    is_in_place: bool,
    rate: Rate,
    limit: Option<u64>,
    info: &mut RunInfo,
) -> Result<Started> {
    let buffer = (!is_in_place).then(|| allocator.host(frame_bytes)).transpose()?;
    info.copied_bytes_per_frame = if is_in_place { 0 } else { frame_bytes as u64 };
    info.source.capture_route = SourceInfo::FED.into();
    info.source.timestamp.point = Timestamp::END_OF_FRAME.into();
    let ([total, lost], [has_feeder, stopped, closed], [offered, returned]) = Default::default();
    let limit = limit.unwrap_or(u64::MAX);
    let state = EMPTY.into();
    let offer = Default::default();
    let cadence = Cadence::new(rate);
    let handoff = Arc::new(Handoff {
        cadence: cadence.shared(),
        buffer,
        frame_bytes,
        limit,
        state,
        offer,
        total,
        lost,
        has_feeder,
        stopped,
        closed,
        offered,
        returned,
    });
    let receiver = Box::new(FedReceiver {
        handoff: handoff.clone(),
        held: None,
        cadence,
        is_triggered: rate == Rate::None,
        last: None,
    });
    Ok(Started { receiver, control: handoff, helpers: Vec::new() })
}

impl Feeder {
    /// Copies a frame from host memory, and returns when it has had its fate.
    ///
    /// # Errors
    /// [`ErrorKind::Ended`] once the source has ended; others if the frame or its time is wrong.
    pub fn feed(
        &mut self,
        frame: &[u8],
        sequence: u64,
        complete_at: Option<Duration>,
    ) -> Result<()> {
        let Handoff { buffer, frame_bytes, state, .. } = &*self.0;
        let complete_at = moment(complete_at)?;
        let buffer = buffer.as_ref().ok_or_else(|| {
            Error::settings("this source reads frames in place: use feed_in_place, or Source::fed")
        })?;
        if frame.len() != *frame_bytes {
            return Err(Error::input(format!(
                "the frame has {} bytes, but this source's have {frame_bytes}: set its size, format and stride",
                frame.len()
            )));
        }
        if state.load(SeqCst) != EMPTY {
            return Err(ended());
        }
        // SAFETY: the backend reads the buffer only while it is on offer or taken, and there is one feeder.
        unsafe { buffer.bytes_unchecked_mut() }.copy_from_slice(frame);
        self.0.hand_over(buffer.address(), sequence, complete_at)
    }

    /// The same with no copy, for a [`Source::fed_in_place`](crate::Source::fed_in_place). `address` is
    /// the GPU's for device memory or for mapped host memory; on the CPU backend it is the host's.
    ///
    /// # Safety
    /// It is trusted that a whole frame lies there, that all writes to it have ended, and that it stays
    /// unchanged until this returns. After [`ErrorKind::Cuda`] it must stay until
    /// [`Live::stop`](crate::Live::stop) has returned, and for good if that tells of a hang.
    ///
    /// The GPU reads in aligned units of 16 bytes, so the memory must be readable from the multiple
    /// of 16 at or below the frame's start to the one at or above its end. The extra bytes affect no
    /// result, and may change meanwhile. They lie in the frame's own pages, so any mapping has them.
    pub unsafe fn feed_in_place(
        &mut self,
        address: u64,
        sequence: u64,
        complete_at: Option<Duration>,
    ) -> Result<()> {
        match (&self.0.buffer, address) {
            (Some(_), _) => Err(Error::settings(
                "this source copies its frames: use feed, or Source::fed_in_place",
            )),
            (_, 0) => Err(Error::input("the frame's address is null: give that of its first byte")),
            _ => self.0.hand_over(address, sequence, moment(complete_at)?),
        }
    }
}

fn ended() -> Error {
    Error::new(
        ErrorKind::Ended,
        "the source has ended, and takes no more frames: stopping the run says why",
    )
}

fn moment(given: Option<Duration>) -> Result<Nanos> {
    let now = time::now();
    match given.map_or(now, time::nanos) {
        given if given <= now + SECOND && now <= given + FURTHEST => Ok(given.min(now)),
        given => Err(Error::input(format!(
            "the frame's time is {} s, but CLOCK_MONOTONIC stands at {} s: convert it to that clock, or give none",
            given / SECOND,
            now / SECOND
        ))),
    }
}

impl Handoff {
    fn swap(&self, from: u8, to: u8) -> bool {
        self.state.compare_exchange(from, to, SeqCst, SeqCst).is_ok()
    }

    fn hand_over(&self, address: u64, sequence: u64, complete_at: Nanos) -> Result<()> {
        let values = [address, sequence, complete_at, time::now()];
        let before = self.total.load(SeqCst);
        self.offer.iter().zip(values).for_each(|(word, value)| word.store(value, SeqCst));
        if self.is_stopped() || !self.swap(EMPTY, OFFERED) {
            return Err(ended());
        }
        self.offered.notify();
        self.returned.wait_for(|| self.state.load(SeqCst) == EMPTY || self.closed.load(SeqCst));
        if self.swap(OFFERED, EMPTY) || self.state.load(SeqCst) == EMPTY {
            return if self.total.load(SeqCst) > before { Ok(()) } else { Err(ended()) };
        }
        match self.buffer {
            Some(_) => Err(ended()),
            None => Err(Error::new(
                ErrorKind::Cuda,
                "the run failed while the GPU had this frame, and may still read it: stopping it says why",
            )),
        }
    }
}

impl FrameReceiver for FedReceiver {
    fn next(&mut self, frame_wait: &mut FrameWait, idle: Idle) -> Option<CapturedFrame> {
        let handoff = &*self.handoff;
        loop {
            let epoch = handoff.offered.epoch();
            if handoff.is_stopped() || handoff.total.load(SeqCst) >= handoff.limit {
                return None;
            }
            if handoff.swap(OFFERED, TAKEN) {
                break;
            }
            match (frame_wait.patience(time::now(), None), idle()) {
                (0, _) => std::hint::spin_loop(),
                (_, wanted_at) => frame_wait.sleep(|| handoff.offered.wait(epoch, wanted_at)),
            }
        }
        let dequeued_at = time::now();
        let total = handoff.total.load(SeqCst);
        span::begin(dequeued_at);
        let [address, sequence, complete_at, delivered_at] =
            handoff.offer.each_ref().map(|word| word.load(SeqCst));
        let last = self.last.replace((sequence, complete_at));
        let left_out = last.and_then(|(last, _)| sequence.checked_sub(last)?.checked_sub(1));
        let left_out = left_out.filter(|&frames| frames < LONGEST_GAP).unwrap_or(0);
        let room = handoff.limit - total - 1;
        let timing =
            self.cadence.observe(complete_at, left_out).within(room.saturating_sub(left_out));
        let lost = left_out.min(room) + timing.lost;
        // When the first of those that are missing would have come.
        let pending_since = match (timing.gap, last) {
            (Some(gap), _) => gap.start,
            (None, Some((_, at))) if !self.is_triggered => {
                complete_at.min(at + complete_at.saturating_sub(at) / (left_out + 1))
            }
            _ => complete_at,
        };
        let before = SourceCounts {
            total: total + lost,
            lost: handoff.lost.fetch_add(lost, SeqCst) + lost,
            corrupt: 0,
        };
        handoff.total.store(before.total + 1, SeqCst);
        self.held = Some(ExternalFrame { address, bytes: handoff.frame_bytes });
        Some(CapturedFrame {
            number: before.total,
            sequence,
            before,
            complete_at,
            pending_since,
            delivered_at,
            dequeued_at,
            is_overdue: timing.is_overdue,
            ..CapturedFrame::default()
        })
    }

    fn input(&self) -> FrameInput<'_> {
        FrameInput::External(self.held.expect("a frame is held"))
    }

    fn share(&self) -> Option<Arc<HostBlock>> {
        None
    }

    fn release(&mut self) {
        self.held = None;
        // The program could feed no frame until now.
        self.handoff.cadence.hear(time::now());
        self.handoff.state.store(EMPTY, SeqCst);
        self.handoff.returned.notify();
    }
}

impl SourceControl for Handoff {
    fn stop(&self) {
        self.cadence.stop(time::now());
        self.stopped.store(true, SeqCst);
        self.offered.notify();
    }

    fn is_stopped(&self) -> bool {
        self.stopped.load(SeqCst)
    }

    fn close(&self) -> (SourceCounts, Vec<String>, Option<Error>) {
        self.stop();
        self.closed.store(true, SeqCst);
        self.returned.notify();
        let total = self.total.load(SeqCst);
        let owed = self.cadence.owed(time::now()).min(self.limit - total);
        let source_counts =
            SourceCounts { total: total + owed, lost: self.lost.load(SeqCst) + owed, corrupt: 0 };
        (source_counts, Vec::new(), None)
    }

    fn is_past_its_limit(&self) -> bool {
        self.cadence.has_missed(self.limit - self.total.load(SeqCst), time::now())
    }

    fn observed(&self) -> Observed {
        self.cadence.observed(time::now())
    }

    fn feeder(self: Arc<Self>) -> Option<Feeder> {
        (!self.has_feeder.swap(true, SeqCst)).then(|| Feeder(self))
    }
}

impl Drop for Feeder {
    fn drop(&mut self) {
        self.0.cadence.end(time::now());
        self.0.stop();
    }
}

impl std::fmt::Debug for Feeder {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Feeder").finish_non_exhaustive()
    }
}

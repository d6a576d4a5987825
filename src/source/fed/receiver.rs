//! The pipeline's end of a fed source.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use super::feeder::{EMPTY, Feeder, Handoff, OFFERED, TAKEN};
use crate::base::error::{Error, Result};
use crate::base::span;
use crate::base::time::{self, Nanos};
use crate::memory::{Allocator, ExternalFrame, FrameInput, HostBlock};
use crate::source::cadence::{Cadence, Rate};
use crate::source::{CapturedFrame, FrameReceiver, FrameWait, Idle, SourceControl, Started};
use crate::timing::{Observed, RunInfo, SourceCounts, SourceInfo, Timestamp};

/// A sequence number that leaps further has been reset.
const LONGEST_GAP: u64 = 1 << 31;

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
        self.request_stop();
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

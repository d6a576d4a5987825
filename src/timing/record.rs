//! All that is known of one frame. It has a fixed size, so the frame thread can hand it on.

use serde::{Deserialize, Serialize};

use super::{Calibration, Gap, Names, Role, SHORTEST_GAP};
use crate::base::span::{Activity, MAX_STAGES, Span, Spans, UNPACK};
use crate::base::time::Nanos;
use crate::base::usage::Usage;

/// How the frame thread's work on a frame ended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Outcome {
    /// A scratch frame: it has no fate, but it shows what is usual.
    #[default]
    WarmUp,
    OnTime,
    Late,
    NoSlot,
    Failed,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Interval {
    pub(crate) start: Nanos,
    pub(crate) end: Nanos,
}

impl Interval {
    pub(crate) fn of(span: &Span) -> Self {
        Self { start: span.start, end: span.start + span.took }
    }

    pub(crate) fn length(&self) -> Nanos {
        self.end.saturating_sub(self.start)
    }

    pub(crate) fn overlap(&self, other: &Self) -> Nanos {
        self.end.min(other.end).saturating_sub(self.start.max(other.start))
    }
}

/// A stage's own stamps.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Kernel {
    pub(crate) start: Nanos,
    /// When the block that ended last began. Until then the kernel was waiting for room.
    pub(crate) last_block: Nanos,
    pub(crate) end: Nanos,
}

impl Kernel {
    pub(crate) fn interval(&self) -> Interval {
        Interval { start: self.start, end: self.end }
    }

    pub(super) fn stamps(&mut self) -> [&mut Nanos; 3] {
        [&mut self.start, &mut self.last_block, &mut self.end]
    }

    pub(crate) fn ran(&self) -> Nanos {
        self.end.saturating_sub(self.last_block)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Record {
    pub(crate) number: u64,
    pub(crate) outcome: Outcome,
    /// The frames since the last record.
    pub(crate) gap: Gap,
    pub(crate) complete_at: Nanos,
    /// How long before that the camera stamped it.
    pub(crate) readout: Nanos,
    pub(crate) dequeued_at: Nanos,
    pub(crate) done_at: Nanos,
    /// They tile the time up to `done_at`: from `complete_at`, or after a gap from its first frame.
    pub(crate) spans: Spans,
    /// On the backend's own clock, `unpack` first.
    pub(crate) kernels: [Kernel; MAX_STAGES],
    /// Zero for a frame with no results.
    pub(crate) stages: usize,
    /// The frame thread's, since the last record.
    pub(crate) usage: Usage,
    pub(crate) cpu: u32,
    /// Of the CPU backend's branch that ended last.
    pub(crate) helper: Usage,
    /// The longest that a thread of the camera's driver, or a pipe's reader, waited for a CPU,
    /// since the last record.
    pub(crate) driver_run_queue: Nanos,
}

impl Record {
    pub(crate) fn has_results(&self) -> bool {
        !matches!(self.outcome, Outcome::NoSlot | Outcome::Failed)
    }

    /// The frames that were not on time: those of the gap, and perhaps this one.
    pub(crate) fn missed(&self) -> u64 {
        self.gap.frames() + u64::from(self.outcome != Outcome::OnTime)
    }

    pub(crate) fn kernels(&self) -> &[Kernel] {
        &self.kernels[..self.stages]
    }

    /// The spans that tile this frame's own latency, without the time of a gap before it.
    pub(crate) fn own_spans(&self) -> impl Iterator<Item = Span> + Clone {
        self.spans.as_slice().iter().map(|span| {
            let before = self.complete_at.saturating_sub(span.start).min(span.took);
            Span { start: span.start + before, took: span.took - before, ..*span }
        })
    }

    /// Whether the source sent nothing, after a frame was due, for long enough to make a gap.
    pub(crate) fn follows_silence(&self) -> bool {
        let waiting = self.spans.as_slice().iter().find(|span| span.key == Activity::SOURCE.into());
        let before_frame = Interval { start: 0, end: self.complete_at };
        waiting.is_some_and(|span| Interval::of(span).overlap(&before_frame) >= SHORTEST_GAP)
    }

    pub(crate) fn latency(&self) -> Nanos {
        self.done_at.saturating_sub(self.complete_at)
    }

    pub(crate) fn work(&self) -> Interval {
        Interval { start: self.dequeued_at, end: self.done_at }
    }

    pub(crate) fn processing(&self) -> Nanos {
        self.work().length()
    }

    pub(crate) fn on_host_clock(&self, calibration: Option<Calibration>) -> Self {
        let mut record = *self;
        let kernels = &mut record.kernels[..self.stages];
        match calibration {
            Some(calibration) => calibration.translate(self.work(), kernels),
            None => kernels
                .iter_mut()
                .flat_map(Kernel::stamps)
                .for_each(|at| *at = self.done_at.min(*at)),
        }
        record
    }

    /// From when a stage had been launched, and had its input, until all of it had room to run. The
    /// kernels must be on the host's clock.
    pub(crate) fn queued(&self, stage: usize, names: &Names) -> Nanos {
        let launches_it = |span: &&Span| {
            names.role(span.key.activity) == Role::Launch
                && span.key.stage.is_none_or(|its| usize::from(its) == stage)
        };
        let launched_at =
            self.spans.as_slice().iter().rfind(launches_it).map(|span| Interval::of(span).end);
        let input_at = if stage == UNPACK { self.dequeued_at } else { self.kernels[UNPACK].end };
        self.kernels[stage].last_block.saturating_sub(input_at.max(launched_at.unwrap_or(0)))
    }
}

/// The board's state around some moment. What it does not tell is `None`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Conditions {
    pub(crate) gpu_hz: Option<u64>,
    /// The lowest ceiling of any CPU's clock.
    pub(crate) cpu_limit_khz: Option<u64>,
    /// Of the hottest sensor, in Celsius.
    pub(crate) millidegrees: Option<i64>,
    pub(crate) over_current_events: Option<u64>,
    pub(crate) was_rail_gated: bool,
}

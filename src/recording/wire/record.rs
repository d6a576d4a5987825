//! The binary form of a frame's record. Moments are stored as differences, which make short varints.

use serde::{Deserialize, Serialize};

use super::bounds::{all_bounded, bounded};
use super::key::WireKey;
use crate::base::span::{MAX_SPANS, MAX_STAGES};
use crate::base::usage::Usage;
use crate::timing::{Gap, Kernel, Outcome, Record};

/// An outcome's number in the file is its index here.
const OUTCOMES: [Outcome; 4] = [Outcome::OnTime, Outcome::Late, Outcome::NoSlot, Outcome::Failed];

#[derive(Serialize, Deserialize)]
pub(super) struct WireRecord {
    number: u64,
    outcome: u32,
    /// The frames that were skipped, lost and corrupt before this one.
    gap: [u64; 3],
    complete_at: u64,
    to_dequeue: u64,
    to_done: u64,
    spans: Vec<WireSpan>,
    /// A moment on the backend's clock, from which the kernels' stamps count.
    origin: u64,
    /// Each kernel's start, the start of its last block, and its end.
    kernels: Vec<[i64; 3]>,
    cpu: u32,
    usage: [u64; Usage::WORDS],
    helper: Option<[u64; Usage::WORDS]>,
}

#[derive(Serialize, Deserialize)]
struct WireSpan {
    key: WireKey,
    /// The start, counted from the end of the previous span. The first counts from `complete_at`.
    start_offset: i64,
    took: u64,
}

impl From<&Record> for WireRecord {
    fn from(record: &Record) -> Self {
        let mut spans = Vec::with_capacity(record.spans.as_slice().len());
        let mut previous_end = record.complete_at;
        for span in record.spans.as_slice() {
            let start_offset = span.start.wrapping_sub(previous_end) as i64;
            spans.push(WireSpan { key: span.key.into(), start_offset, took: span.took });
            previous_end = span.start + span.took;
        }
        let origin = record.kernels[0].start;
        let stamps = |kernel: &Kernel| {
            [kernel.start, kernel.last_block, kernel.end].map(|at| at.wrapping_sub(origin) as i64)
        };
        let outcome = OUTCOMES.iter().position(|&outcome| outcome == record.outcome);
        Self {
            number: record.number,
            outcome: outcome.unwrap_or(0) as u32,
            gap: [record.gap.skipped, record.gap.lost, record.gap.corrupt],
            complete_at: record.complete_at,
            to_dequeue: record.dequeued_at.saturating_sub(record.complete_at),
            to_done: record.processing(),
            spans,
            origin,
            kernels: record.kernels().iter().map(stamps).collect(),
            cpu: record.cpu,
            usage: bytemuck::cast(record.usage),
            helper: (record.helper != Usage::default()).then(|| bytemuck::cast(record.helper)),
        }
    }
}

impl WireRecord {
    /// Returns `None` if a number is out of range.
    pub(super) fn decode(self) -> Option<Record> {
        if self.kernels.len() > MAX_STAGES || self.spans.len() > MAX_SPANS {
            return None;
        }
        let [skipped, lost, corrupt] = all_bounded(self.gap)?;
        let dequeued_at = self.complete_at.checked_add(self.to_dequeue)?;
        let mut record = Record {
            number: bounded(self.number)?,
            outcome: *OUTCOMES.get(self.outcome as usize)?,
            gap: Gap { skipped, lost, corrupt },
            complete_at: self.complete_at,
            dequeued_at,
            done_at: bounded(dequeued_at.checked_add(self.to_done)?)?,
            stages: self.kernels.len(),
            cpu: self.cpu,
            usage: bytemuck::cast(self.usage),
            helper: bytemuck::cast(self.helper.unwrap_or_default()),
            ..Record::default()
        };
        let mut previous_end = self.complete_at;
        for span in self.spans {
            let start = previous_end.checked_add_signed(span.start_offset)?;
            let end = bounded(start.checked_add(span.took)?)?;
            record.spans.add(span.key.decode()?, start, end);
            previous_end = end;
        }
        for (kernel, stamps) in record.kernels.iter_mut().zip(self.kernels) {
            let [start, last_block, end] =
                stamps.map(|offset| self.origin.wrapping_add_signed(offset));
            *kernel = Kernel { start, last_block, end };
        }
        Some(record)
    }
}

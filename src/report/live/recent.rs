//! What a source has done lately, in bounded memory. The recorder adds each frame and each loan.

use std::collections::VecDeque;

use super::window::Window;
use crate::base::span::{Activity, Span};
use crate::base::time::{MILLISECOND, Nanos};
use crate::diagnose::{Analysis, FrameTimeline, Incident, Trouble};
use crate::report::model::Against;
use crate::timing::{LoanRecord, Record};

pub(super) const SLICE: Nanos = 250 * MILLISECOND;
pub(super) const SLICES_KEPT: u64 = 240;
/// The two are limited separately, so that frequent spikes cannot push the misses out.
const MISSES_KEPT: usize = 12;
const SPIKES_KEPT: usize = 3;

/// The frames of a quarter of a second.
#[derive(Clone, Copy, Default)]
pub(super) struct Slice {
    /// The slice's moment, divided by its length.
    pub(super) index: u64,
    /// The least and the greatest latency, if any frame had results.
    pub(super) latency: Option<(Nanos, Nanos)>,
    pub(super) max_end_to_end: Option<Nanos>,
    pub(super) missed: u64,
}

pub(super) struct RecentIncident {
    /// It tells the incident from all others of its source, and stays the same as it grows.
    pub(super) id: u64,
    pub(super) against: Against,
    pub(super) incident: Incident,
    /// The timeline of the frame that is blamed. `None` for results that were never taken.
    pub(super) timeline: Option<FrameTimeline>,
}

#[derive(Default)]
pub(crate) struct Recent {
    /// The oldest first, as are the incidents.
    pub(super) slices: VecDeque<Slice>,
    pub(super) incidents: Vec<RecentIncident>,
    pub(super) latencies: Window,
    pub(super) end_to_end_times: Window,
    next_id: u64,
}

impl Recent {
    /// Takes a frame that `analysis` has just diagnosed.
    pub(crate) fn add_frame(&mut self, record: &Record, analysis: &Analysis) {
        let slice = self.slice_at(record.done_at);
        slice.missed += record.missed();
        if record.has_results() {
            let latency = record.latency();
            let (min, max) = slice.latency.unwrap_or((latency, latency));
            slice.latency = Some((min.min(latency), max.max(latency)));
            self.latencies.add(record.done_at, latency);
        }
        if let Some(incident) = analysis.aggregates.incidents.under_way() {
            let is_blamed = incident.main.frame == record.number;
            let timeline = is_blamed.then(|| timeline_of_frame(&analysis.on_host_clock(record)));
            self.update(Against::Latency, incident, timeline);
        }
    }

    /// Takes a loan that `analysis` has just diagnosed.
    pub(crate) fn add_loan(&mut self, loan: &LoanRecord, analysis: &Analysis) {
        let ended_at = loan.complete_at + loan.end_to_end();
        self.end_to_end_times.add(ended_at, loan.end_to_end());
        let slice = self.slice_at(ended_at);
        slice.max_end_to_end = slice.max_end_to_end.max(Some(loan.end_to_end()));
        slice.missed += u64::from(loan.end_to_end() > analysis.info.loan_deadline());
        if let Some(incident) = analysis.aggregates.loans.incidents.under_way() {
            let main = &incident.main;
            let is_blamed = main.frame == loan.number && main.trouble == Some(Trouble::Late);
            let timeline = is_blamed.then(|| timeline_of_loan(loan, analysis));
            self.update(Against::EndToEnd, incident, timeline);
        }
    }

    fn slice_at(&mut self, moment: Nanos) -> &mut Slice {
        let index = moment / SLICE;
        while self.slices.front().is_some_and(|oldest| oldest.index + SLICES_KEPT < index) {
            self.slices.pop_front();
        }
        let position = self.slices.partition_point(|slice| slice.index < index);
        if self.slices.get(position).is_none_or(|slice| slice.index != index) {
            self.slices.insert(position, Slice { index, ..Slice::default() });
        }
        &mut self.slices[position]
    }

    /// Adds the incident that is under way, or replaces its earlier state.
    fn update(&mut self, against: Against, incident: &Incident, timeline: Option<FrameTimeline>) {
        let is_same = |known: &&mut RecentIncident| {
            known.against == against && known.incident.first_frame == incident.first_frame
        };
        if let Some(known) = self.incidents.iter_mut().rfind(is_same) {
            if known.incident.main.frame != incident.main.frame {
                known.timeline = timeline;
            }
            known.incident.clone_from(incident);
        } else {
            let incident = incident.clone();
            self.incidents.push(RecentIncident { id: self.next_id, against, incident, timeline });
            self.next_id += 1;
        }
        for (is_spike, most) in [(true, SPIKES_KEPT), (false, MISSES_KEPT)] {
            let is_of_kind =
                |known: &RecentIncident| (known.incident.frames_missed == 0) == is_spike;
            if self.incidents.iter().filter(|known| is_of_kind(known)).count() > most
                && let Some(oldest) = self.incidents.iter().position(is_of_kind)
            {
                self.incidents.remove(oldest);
            }
        }
    }
}

/// After a gap, the timeline begins when the gap's first frame was due, so that it shows the delay.
fn timeline_of_frame(record: &Record) -> FrameTimeline {
    let spans = record.spans.as_slice();
    let start = spans.iter().map(|span| span.start).fold(record.complete_at, Nanos::min);
    FrameTimeline {
        frame: record.number,
        complete_at: start,
        latency: record.done_at.saturating_sub(start),
        spans: spans.into(),
        kernels: record.kernels().into(),
    }
}

fn timeline_of_loan(loan: &LoanRecord, analysis: &Analysis) -> FrameTimeline {
    let names = &analysis.aggregates.loans.spans;
    let mut spans = Vec::new();
    let mut start = loan.complete_at;
    for span in &loan.spans {
        if let Some(index) = names.iter().position(|(name, _)| *name == span.name) {
            spans.push(Span { key: Activity(index as u8).into(), start, took: span.took });
        }
        start += span.took;
    }
    let LoanRecord { number: frame, complete_at, .. } = *loan;
    FrameTimeline { frame, complete_at, latency: loan.end_to_end(), spans, kernels: Vec::new() }
}

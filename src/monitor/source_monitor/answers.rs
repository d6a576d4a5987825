//! A source's answers to the live page and to the ROS node.

use super::{ClosedSource, SourceMonitor};
use crate::base::time::{self, MILLISECOND, Nanos, SECOND};
use crate::base::wall_clock::ClockReading;
use crate::monitor::analyzer::Analyzer;
use crate::monitor::source_status::{self, Signs};
use crate::monitor::source_warnings;
use crate::recording::End;
use crate::report::FinalState;
use crate::report::live::{Health, LiveSource, Present, Recent, SourceStatus, StatusKind};
use crate::timing::FrameCounters;

/// For how long a source may have no frame before the live page says so.
const PAGE_PATIENCE: Nanos = SECOND;
/// The same for the diagnostics, which must show an outage within a second.
const HEALTH_PATIENCE: Nanos = 400 * MILLISECOND;

impl SourceMonitor {
    pub(in crate::monitor) fn keep_recent(&mut self) {
        self.recent = Some(Recent::default());
    }

    pub(in crate::monitor) fn live(
        &mut self,
        analyzer: &Analyzer,
        started_at: Nanos,
    ) -> LiveSource {
        let status = self.status(started_at, PAGE_PATIENCE);
        let counters = self.counters();
        let analysis = &analyzer.analyses.each[self.index];
        let recent = self.recent.get_or_insert_default();
        LiveSource::new(
            analysis,
            recent,
            counters.fates(),
            self.untaken,
            status,
            &analyzer.clock,
            time::now(),
        )
    }

    pub(in crate::monitor) fn health(&mut self, analyzer: &Analyzer, started_at: Nanos) -> Health {
        let present = Present {
            status: self.status(started_at, HEALTH_PATIENCE),
            frames: self.counters().fates(),
            untaken: self.untaken,
            unmatched: self.set_signs.last_fault,
        };
        let analysis = &analyzer.analyses.each[self.index];
        Health::new(analysis, self.recent.get_or_insert_default(), present, &analyzer.clock)
    }

    fn counters(&self) -> FrameCounters {
        self.closed.as_ref().map_or(self.analyzed_counters, |closed| closed.counters)
    }

    fn status(&mut self, started_at: Nanos, patience: Nanos) -> SourceStatus {
        if let Some(closed) = &self.closed {
            return source_status::of_ended(closed.end.error.as_deref());
        }
        let now = time::now();
        // The records that are waiting may be of any frames.
        let since = |at: Option<Nanos>| {
            if self.records.is_empty() { now.saturating_sub(at.unwrap_or(started_at)) } else { 0 }
        };
        let unfinished_since = self.unfinished_since.filter(|_| self.info.measures_every_loan());
        let call = self.state.watched.current_call.read();
        let signs = Signs {
            silence: since(self.last_done_at),
            without_results: since(self.last_results_at),
            untaken_for: unfinished_since.map(|at| now.saturating_sub(at)),
            unmatched: self.set_signs.unmatched(now),
            is_in_gap: self.source.observe().0.gap.is_some(),
            call: call.map(|call| (call, now.saturating_sub(call.since))),
        };
        source_status::of_running(&self.info, &signs, patience)
    }

    pub(in crate::monitor) fn state_so_far(&mut self, started_at: Nanos) -> FinalState {
        if let Some(ClosedSource { counters, end, .. }) = &self.closed {
            return FinalState::new(*counters, started_at, end.clone());
        }
        let (observed, warnings) = source_warnings::observe(self.source.as_mut(), &self.info);
        let mut warnings: Vec<_> = warnings.into_iter().map(|(_, message)| message).collect();
        let status = self.status(started_at, PAGE_PATIENCE);
        let is_out = status.kind == StatusKind::Trouble;
        let open_gap = observed.gap.filter(|_| is_out);
        if is_out && open_gap.is_none() {
            warnings
                .push(format!("{} The frames that this costs are not counted yet", status.text));
        }
        let end = End {
            observed,
            warnings,
            untaken: Some(self.source.untaken_results()),
            readers: self.source.readers(),
            ..End::at(ClockReading::now())
        };
        FinalState {
            open_gap,
            is_running: true,
            ..FinalState::new(self.analyzed_counters, started_at, end)
        }
    }
}

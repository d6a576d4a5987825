//! The recorder's work for one source: it diagnoses the frames and loans, keeps the metrics and the
//! log, and closes the source's counts at the end.

mod answers;

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use crossbeam_channel::Receiver;

use super::analyzer::Analyzer;
use super::culprit_search::CulpritSearch;
use super::logger::AsyncLogger;
use super::monitored_source::MonitoredSource;
use super::records;
use super::source_state::{Crash, Ending, SourceState};
use super::source_status::SetSigns;
use super::source_warnings::{self, SourceWarnings};
use crate::base::error::Error;
use crate::base::span::{CallInProgress, Span};
use crate::base::time::{self, MILLISECOND, Nanos};
use crate::base::wall_clock::ClockReading;
use crate::board::Sensors;
use crate::diagnose::{Circumstance, Tail, TailReason};
use crate::recording::{CrashRecord, End, Entry};
use crate::report::live::Recent;
use crate::report::{Metrics, SourceMetrics, TroubleLog, log_message, unmatched_message};
use crate::timing::{FrameCounters, Interval, LoanRecord, Outcome, RunInfo};

/// A call that has taken this long is written to the recording, and again each time that as much
/// has passed. The recording then names the call even if the process is killed.
const STUCK_AFTER: Nanos = 200 * MILLISECOND;
/// With this many records waiting, the recorder polls again without sleeping.
const BACKLOG: usize = records::CAPACITY / 8;
/// A consumer that ends loans without pause must not keep the recorder from the frames.
const MAX_LOANS_PER_POLL: usize = records::CAPACITY;

/// What a frame loop gives the recorder.
pub(crate) struct SourceInputs {
    pub(crate) info: Arc<RunInfo>,
    pub(crate) state: Arc<SourceState>,
    pub(crate) source: Box<dyn MonitoredSource>,
    pub(crate) records: records::Consumer,
    pub(crate) loans: Receiver<LoanRecord>,
    /// The source is stopped this long after the start.
    pub(crate) duration: Option<Duration>,
    /// The longest wait for a draining loan after the run has been stopped.
    pub(crate) hang_limit: Duration,
}

/// The recorder's state for one source.
pub(crate) struct SourceMonitor {
    /// The source's position in the run.
    index: usize,
    pub(super) info: Arc<RunInfo>,
    pub(super) state: Arc<SourceState>,
    source: Box<dyn MonitoredSource>,
    records: records::Consumer,
    loans: Receiver<LoanRecord>,
    duration: Option<Duration>,
    hang_limit: Duration,
    log: TroubleLog,
    warnings: SourceWarnings,
    metrics: SourceMetrics,
    /// Whether the first record in the ring is waiting for the evidence on its culprits.
    is_record_held: bool,
    /// The loan that is waiting for such evidence.
    held_loan: Option<LoanRecord>,
    stuck_call_recorded_at: Nanos,
    /// When the last frame that has been analyzed was done.
    last_done_at: Option<Nanos>,
    /// The counts up to that frame.
    analyzed_counters: FrameCounters,
    /// When the last such frame with results was done.
    last_results_at: Option<Nanos>,
    /// When the first results were done since the consumer last ended a loan.
    unfinished_since: Option<Nanos>,
    /// The results that the consumer and the readers have not taken so far.
    untaken: u64,
    set_signs: SetSigns,
    /// `None` until the run's state is to be shown, as on the live page.
    recent: Option<Recent>,
    closed: Option<ClosedSource>,
}

/// A source's final figures.
pub(super) struct ClosedSource {
    pub(super) counters: FrameCounters,
    pub(super) end: End,
    /// The error that ended the source, with the source's label.
    pub(super) error: Option<Error>,
}

impl SourceMonitor {
    /// Registers the source with `metrics`. `index` is its position in the run.
    pub(crate) fn new(index: usize, inputs: SourceInputs, metrics: &Metrics) -> Self {
        let SourceInputs { info, state, source, records, loans, duration, hang_limit } = inputs;
        Self {
            index,
            metrics: metrics.of_source(&info),
            info,
            state,
            source,
            records,
            loans,
            duration,
            hang_limit,
            log: TroubleLog::new(),
            warnings: SourceWarnings::default(),
            is_record_held: false,
            held_loan: None,
            stuck_call_recorded_at: 0,
            last_done_at: None,
            analyzed_counters: FrameCounters::default(),
            last_results_at: None,
            unfinished_since: None,
            untaken: 0,
            set_signs: SetSigns::default(),
            recent: None,
            closed: None,
        }
    }

    pub(super) fn is_closed(&self) -> bool {
        self.closed.is_some()
    }

    pub(super) fn awaits_evidence(&self) -> bool {
        self.is_record_held
    }

    pub(super) fn threads(&self) -> Vec<u32> {
        self.source.threads()
    }

    pub(super) fn has_backlog(&self) -> bool {
        !self.is_closed() && self.records.slots() >= BACKLOG
    }

    /// Whether a loan's record is queued, or is worth waiting for, in a run that has been stopped.
    pub(super) fn has_pending_loans(&self, stopped_at: Nanos) -> bool {
        let may_wait =
            time::now() < stopped_at + time::nanos(self.hang_limit) && !self.state.has_failed();
        // A loan sends its record before it stops draining, so the queue is checked second.
        let is_under_way = self.source.has_draining_loans() || self.source.awaits_readers();
        (is_under_way && may_wait) || !self.loans.is_empty() || self.held_loan.is_some()
    }

    /// Lets the source do its own periodic work.
    pub(super) fn tick(&mut self, logger: &AsyncLogger) {
        for message in self.source.tick() {
            logger.warn(self.state.labelled(message));
        }
    }

    /// Diagnoses, counts and logs the frames whose records are in the ring.
    pub(super) fn analyze_frames(
        &mut self,
        analyzer: &mut Analyzer,
        sensors: &mut Sensors,
        search: &mut CulpritSearch,
        logger: &AsyncLogger,
    ) {
        if self.is_closed() {
            return;
        }
        search.may_wait &= !self.has_backlog();
        let Ok(chunk) = self.records.read_chunk(self.records.slots()) else { return };
        let (first, second) = chunk.as_slices();
        let records = || first.iter().chain(second);

        // The names are read after the ring, so that they cover every record in the chunk.
        if let Some(names) = self.source.new_activities(self.info.activities.len()) {
            analyzer.note_for(self.index, Circumstance::Activities(names));
            self.info = analyzer.analyses.each[self.index].info.clone();
        }

        // The sensors are read at once after a delay, since its cause is judged by their values. For
        // the same reason, a record that is held keeps those that it had.
        let analysis = &analyzer.analyses.each[self.index];
        let has_trouble = records().any(|(record, _)| analysis.trouble_with(record).is_some());
        if let Some(conditions) = sensors.sample(time::now(), has_trouble)
            && conditions != *analysis.conditions()
            && !self.is_record_held
        {
            analyzer.note(Circumstance::Conditions(conditions));
        }

        let info = &self.info;
        let frame_thread = self.state.frame_thread_id();
        let mut analyzed = 0;
        for (record, counters) in records() {
            if !self.is_record_held
                && let Some(usage) = self.source.next_span_usage()
            {
                analyzer.note_for(self.index, Circumstance::SpanUsage(usage));
            }
            self.is_record_held = !search
                .prepare(self.index, analyzer, |analysis| analysis.inquiry(record, frame_thread));
            if self.is_record_held {
                break;
            }
            analyzed += 1;
            let finding = analyzer.analyze(self.index, record, *counters);
            if record.outcome != Outcome::WarmUp {
                let incident = analyzer.analyses.each[self.index].aggregates.incidents.under_way();
                self.metrics.observe(info, record, finding.as_ref(), incident);
                self.metrics.count_unexamined(info, counters);
                self.last_done_at = Some(record.done_at);
                self.analyzed_counters = *counters;
                if record.has_results() {
                    self.last_results_at = Some(record.done_at);
                    if info.sets.is_none() {
                        self.unfinished_since.get_or_insert(record.done_at);
                    }
                }
                if let Some(recent) = &mut self.recent {
                    recent.add_frame(record, &analyzer.analyses.each[self.index]);
                }
            }
            let Some(finding) = &finding else { continue };
            let message = || log_message(info, finding);
            if let Some(line) = self.log.offer_finding(finding, info.period(), time::now(), message)
            {
                logger.warn(self.state.labelled(line));
            }
        }
        chunk.commit(analyzed);
        self.metrics.follow(&self.state.watched.counters.read());
    }

    /// Diagnoses, counts and logs the loans that the consumer has ended.
    pub(super) fn analyze_loans(
        &mut self,
        analyzer: &mut Analyzer,
        search: &mut CulpritSearch,
        logger: &AsyncLogger,
    ) {
        let info = &self.info;
        search.may_wait &= self.loans.len() < BACKLOG;
        for loan in
            self.held_loan.take().into_iter().chain(self.loans.try_iter().take(MAX_LOANS_PER_POLL))
        {
            if !search.prepare(self.index, analyzer, |analysis| analysis.inquiry_on_loan(&loan)) {
                self.held_loan = Some(loan);
                break;
            }
            let findings = analyzer.analyze_loan(self.index, &loan);
            self.metrics.observe_loan(info, &loan);
            self.unfinished_since.take_if(|_| loan.reader.is_none());
            if let Some(recent) = &mut self.recent {
                recent.add_loan(&loan, &analyzer.analyses.each[self.index]);
            }
            let loans = &analyzer.analyses.each[self.index].aggregates.loans;
            for finding in &findings {
                self.metrics.count_culprits(info, &finding.culprits, finding.missed());
                let message =
                    || format!("end to end, {}", log_message(&loans.view_of(info), finding));
                if let Some(line) =
                    self.log.offer_finding(finding, info.period(), time::now(), message)
                {
                    logger.warn(self.state.labelled(line));
                }
            }
        }
        let loans = &analyzer.analyses.each[self.index].aggregates.loans;
        let mut untaken = loans.readers.untaken;
        untaken += self.source.readers().map_or(0, |readers| readers.left_behind);
        if loans.is_consumer_measured(info) {
            untaken += self.source.untaken_results();
        }
        self.metrics.follow_untaken(info, untaken);
        self.untaken = untaken;
    }

    /// Counts and logs what has become of the frames in the run's frame sets.
    pub(super) fn analyze_sets(
        &mut self,
        analyzer: &mut Analyzer,
        is_last: bool,
        logger: &AsyncLogger,
    ) {
        for record in self.source.set_records(is_last) {
            analyzer.analyze_set(self.index, &record);
            self.metrics.observe_set(&self.info, &record);
            self.set_signs.add(&record, time::now());
            if record.is_offered() {
                self.unfinished_since.get_or_insert(time::now());
            }
            let Some(mismatch) = record.fault() else { continue };
            // An outage has a message of its own, and one for each frame would only repeat it.
            if self.set_signs.is_repeated_silence() {
                continue;
            }
            let message = || unmatched_message(&self.info, record.number, mismatch);
            if let Some(line) = self.log.offer_unmatched(time::now(), message) {
                logger.warn(self.state.labelled(line));
            }
        }
    }

    /// Writes a crash, or else a call that seems stuck, to the recording if there is one.
    pub(super) fn record_crash_or_stuck_call(
        &mut self,
        crash: Option<Crash>,
        analyzer: &mut Analyzer,
    ) {
        let Analyzer { writer: Some(writer), analyses, .. } = analyzer else { return };
        if let Some(crash) = crash {
            let entry = self.crash_entry(Some(crash.signal), crash.last_begun, crash.call);
            writer.add(self.index, &entry, analyses);
            writer.drain(analyses);
            self.state.crash.is_written.store(true, SeqCst);
        } else if let Some(call) = self.stuck_call() {
            self.stuck_call_recorded_at = time::now();
            let last_begun = self.state.watched.counters.last_begun();
            let entry = self.crash_entry(None, last_begun, Some(call));
            writer.add(self.index, &entry, analyses);
            writer.flush(analyses);
        }
    }

    fn stuck_call(&self) -> Option<CallInProgress> {
        if self.is_closed() {
            return None;
        }
        let call = self.state.watched.current_call.read()?;
        let due_at = call.since.max(self.stuck_call_recorded_at) + STUCK_AFTER;
        (time::now() >= due_at).then_some(call)
    }

    fn crash_entry(
        &self,
        signal: Option<i32>,
        last_begun: Option<u64>,
        call: Option<CallInProgress>,
    ) -> Entry {
        let at = time::now();
        let frame = self.state.watched.counters.read().unsettled(last_begun);
        let call = call.map(|call| Span {
            key: call.key,
            start: call.since,
            took: at.saturating_sub(call.since),
        });
        Entry::CrashRecord(CrashRecord { at, signal, frame, call })
    }

    /// Logs the summaries of rate-limited messages that are due, and the source's new warnings.
    pub(super) fn log_warnings(&mut self, logger: &AsyncLogger) {
        for summary in self.log.summaries_due(time::now()) {
            logger.warn(self.state.labelled(summary));
        }
        if !self.is_closed() {
            for warning in self.warnings.poll(self.source.as_mut(), &self.info) {
                logger.warn(self.state.labelled(warning));
            }
        }
    }

    pub(super) fn stop_if_time_is_up(&self, started_at: Nanos) {
        let has_run_its_duration =
            self.duration.is_some_and(|duration| time::now() >= started_at + time::nanos(duration));
        if has_run_its_duration || self.source.is_past_last_frame() {
            self.source.stop();
        }
    }

    /// Closes the source and its counts, once its frame loop has ended or hung. Returns the error
    /// that ended it, if any.
    pub(super) fn close(
        &mut self,
        ending: Ending,
        started_at: Nanos,
        analyzer: &Analyzer,
    ) -> Option<Error> {
        // The loop's counters are read before the source's. The source's count then covers every
        // frame in them, even if a hung frame thread comes back and counts another.
        let mut counters = self.state.watched.counters.read();
        let last_begun = self.state.watched.counters.last_begun();
        let source_end = self.source.close();
        let after_last_frame = counters.close(source_end.counts, last_begun);
        let clocks = ClockReading::now();
        let ended_at = clocks.at;

        let mut warnings = source_end.warnings;
        let run_time = ended_at - started_at;
        warnings.extend(source_warnings::pipe_rate_warning(&self.info, counters.fates(), run_time));
        let (observed, observed_warnings) =
            source_warnings::observe(self.source.as_mut(), &self.info);
        warnings.extend(observed_warnings.into_iter().map(|(_, message)| message));

        let since_last_frame =
            Interval { start: self.last_done_at.unwrap_or(started_at), end: ended_at };
        let mut tail = Tail::of_source(after_last_frame, &counters, since_last_frame, observed.gap);
        let mut hung_call = None;
        let error = match ending {
            Ending::Finished => source_end.error,
            Ending::Failed(error) => {
                tail.reason = TailReason::Failure;
                Some(error)
            }
            Ending::Hung(hang) => {
                tail.reason = TailReason::Hang;
                hung_call = hang.frame.map(|frame| (frame, hang.span));
                Some(hang.error)
            }
        };
        let last_findings = analyzer.analyses.each[self.index].last_findings(hung_call, tail);
        self.metrics.close(&self.info, &counters, &last_findings);
        self.state.set_failed(error.is_some());

        let end = End {
            warnings,
            error: error.as_ref().map(ToString::to_string),
            hang: hung_call,
            observed,
            tail,
            untaken: Some(self.source.untaken_results()),
            ..End::at(clocks)
        };
        let error = error.map(|error| Error::new(error.kind(), self.state.labelled(error)));
        self.closed = Some(ClosedSource { counters, end, error: error.clone() });
        error
    }

    /// Logs the last summaries, waits for the source's files, and returns its final figures.
    pub(super) fn finish(mut self, logger: &AsyncLogger) -> ClosedSource {
        for summary in self.log.last_summaries() {
            logger.warn(self.state.labelled(summary));
        }
        let mut closed = self.closed.expect("the recorder closes every source before it finishes");
        if self.source.has_draining_loans() {
            closed.end.warnings.push(
                "work on a loan had not ended when the run did, so its memory is not freed: look \
                 for a hang or a fault on that stream"
                    .into(),
            );
        }
        closed.end.readers = self.source.readers();
        // A set can be replaced after one of its sources has ended.
        closed.end.untaken = Some(self.source.untaken_results());
        let frames_processed = closed.counters.fates().processed();
        closed.end.warnings.extend(self.source.finish(frames_processed));
        closed
    }
}

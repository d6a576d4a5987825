//! The recorder thread: it examines the frame threads' records, reads the board's sensors, logs
//! trouble, feeds the recording, and closes the accounts. It needs no other thread to be alive.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use crossbeam_channel::Receiver;

use super::Failure;
use super::frame_thread::SourceResources;
use super::observer::Observer;
use super::shared::{Ending, Shared};
use crate::base::error::Error;
use crate::base::span::{CallInProgress, Span};
use crate::base::time::{self, MILLISECOND, Nanos};
use crate::board::Sensors;
use crate::diagnose::{Analysis, Circumstance, Tail, TailReason};
use crate::memory::Slots;
use crate::monitor::analyzer::Analyzer;
use crate::monitor::logger::AsyncLogger;
use crate::recording::{CrashRecord, End, Entry, Writer};
use crate::report::{Meters, Metrics, Report, TroubleLog, log_message};
use crate::source::{Saving, SourceControl};
use crate::sys::signals;
use crate::sys::usage::Meter;
use crate::timing::{
    Assumption, Fates, FrameCounters, Interval, LoanRecord, Outcome, Record, RunInfo, Timestamp,
};

/// Waking this thread would cost the frame thread a system call, so it looks by itself.
const PERIOD: Duration = Duration::from_millis(10);
/// At 1000 frames a second, the recorder may fall four seconds behind.
const RING_RECORDS: usize = 4096;
pub(super) const RING_BYTES: usize = RING_RECORDS * size_of::<Settled>();
/// A call that takes this long is noted in the recording, and again each time as much has passed.
const STUCK: Nanos = 200 * MILLISECOND;
/// A wait that overruns by this much means that the process was stopped: no timer is so late.
const UNSEEN_STOP: Nanos = 100 * MILLISECOND;

/// A record, and the totals that count it.
pub(super) type Settled = (Record, FrameCounters);

/// The ring for records, with all its pages touched.
pub(super) fn ring() -> (rtrb::Producer<Settled>, rtrb::Consumer<Settled>) {
    let (mut producer, mut consumer) = rtrb::RingBuffer::new(RING_RECORDS);
    while producer.push(Settled::default()).is_ok() {}
    while consumer.pop().is_ok() {}
    (producer, consumer)
}

/// What the recorder has of one source.
pub(super) struct Account {
    info: Arc<RunInfo>,
    shared: Arc<Shared>,
    control: Arc<dyn SourceControl>,
    records: rtrb::Consumer<Settled>,
    loans: Receiver<LoanRecord>,
    slots: Arc<Slots>,
    stop_after: Option<Duration>,
    hang_limit: Duration,
    pub(super) saving: Option<Saving>,
    log: TroubleLog,
    observer: Observer,
    meters: Meters,
    /// When a stuck call was last noted.
    noted_at: Nanos,
    /// When the last frame that was examined had its fate.
    last_done_at: Option<Nanos>,
    closed: Option<(FrameCounters, End, Option<Error>)>,
}

pub(super) struct Recorder {
    pub(super) accounts: Vec<Account>,
    pub(super) sensors: Sensors,
    pub(super) logger: AsyncLogger,
    /// When the consumer ended the run. Until then it may still finish loans.
    pub(super) halted_at: Arc<OnceLock<Nanos>>,
}

impl Recorder {
    pub(super) fn run(
        mut self,
        started_at: Nanos,
        writer: Option<Writer>,
    ) -> Result<Report, Failure> {
        signals::block_all();
        let sources: Vec<_> = self.accounts.iter().map(|account| account.info.clone()).collect();
        let mut analyzer = Analyzer::new(&sources, writer);
        if let Some(writer) = &mut analyzer.writer {
            let threads = self.accounts.iter().map(|it| it.shared.crash.frame_thread.load(SeqCst));
            writer.start(started_at, &analyzer.analyses, threads);
        }
        let mut meter = Meter::new();
        loop {
            let is_over = self
                .halted_at
                .get()
                .is_some_and(|&at| self.accounts.iter().all(|account| !account.awaits_loans(at)));
            (0..sources.len()).for_each(|source| self.attend_to(source, &mut analyzer, started_at));
            let warning =
                analyzer.writer.as_mut().and_then(|writer| writer.tick(&analyzer.analyses));
            warning.into_iter().for_each(|warning| self.logger.warn(warning));
            if is_over && self.accounts.iter().all(|account| account.closed.is_some()) {
                return self.close(analyzer, started_at);
            }
            let now = time::now();
            let is_calm =
                |it: &Account| it.closed.is_some() || it.records.slots() < RING_RECORDS / 8;
            if self.accounts.iter().all(is_calm) && was_stopped_in_sleep(&mut meter) {
                analyzer.note(Circumstance::Stop(Interval { start: now, end: time::now() }));
            }
        }
    }

    fn attend_to(&mut self, source: usize, analyzer: &mut Analyzer, started_at: Nanos) {
        let Account { shared, closed, .. } = &self.accounts[source];
        let ending = shared.ending().cloned();
        let crash = shared.crash.take();
        let is_open = closed.is_none();
        if is_open {
            self.examine_new_records(source, analyzer);
        }
        self.examine_loans(source, analyzer);
        let account = &mut self.accounts[source];
        if let Analyzer { writer: Some(writer), analyses, .. } = analyzer {
            if let Some((signal, frame, call)) = crash {
                writer.add(source, &account.crash_record(Some(signal), frame, call), analyses);
                writer.drain(analyses);
                account.shared.crash.is_written.store(true, SeqCst);
            } else if let Some(call) = account.stuck_call() {
                account.noted_at = time::now();
                let begun = account.shared.watched.counters.last_begun();
                writer.add(source, &account.crash_record(None, begun, Some(call)), analyses);
                writer.flush(analyses);
            }
        }
        for summary in account.log.summaries_due(time::now()) {
            self.logger.warn(account.shared.labelled(summary));
        }
        if is_open {
            for message in account.observer.news() {
                self.logger.warn(account.shared.labelled(message));
            }
        }
        let is_time_up =
            account.stop_after.is_some_and(|after| time::now() >= started_at + time::nanos(after));
        if is_time_up || account.control.is_past_its_limit() {
            account.control.stop();
        }
        let analysis = &analyzer.analyses.each[source];
        let error = ending
            .filter(|_| is_open)
            .and_then(|ending| account.close(ending, started_at, analysis));
        if let Some(error) = error.filter(|_| self.accounts.iter().any(|it| it.closed.is_none())) {
            self.logger.warn(format!(
                "{}\nThe other sources go on",
                self.accounts[source].shared.labelled(error)
            ));
        }
    }

    fn examine_new_records(&mut self, source: usize, analyzer: &mut Analyzer) {
        let Account { records, log, meters, info, shared, last_done_at, .. } =
            &mut self.accounts[source];
        let Ok(records) = records.read_chunk(records.slots()) else { return };
        let (first, second) = records.as_slices();
        let analysis = &analyzer.analyses.each[source];
        // A troubled frame is judged by how the board stood after it.
        let is_urgent =
            first.iter().chain(second).any(|(record, _)| analysis.trouble_with(record).is_some());
        let conditions = self.sensors.sample(time::now(), is_urgent);
        if let Some(changed) = conditions.filter(|conditions| conditions != analysis.conditions()) {
            analyzer.note(Circumstance::Conditions(changed));
        }
        for (record, totals) in first.iter().chain(second) {
            let finding = analyzer.examine(source, record, *totals);
            if record.outcome != Outcome::WarmUp {
                let under_way = analyzer.analyses.each[source].aggregates.incidents.under_way();
                meters.observe(info, record, finding.as_ref(), under_way);
                meters.count_unexamined(info, totals);
                *last_done_at = Some(record.done_at);
            }
            if let Some(finding) = &finding
                && let Some(message) =
                    log.offer_finding(finding, info.period(), time::now(), || {
                        log_message(info, finding)
                    })
            {
                self.logger.warn(shared.labelled(message));
            }
        }
        records.commit_all();
        meters.follow(&shared.watched.counters.read());
    }

    fn examine_loans(&mut self, source: usize, analyzer: &mut Analyzer) {
        let Account { loans, log, meters, info, shared, slots, .. } = &mut self.accounts[source];
        for loan in loans.try_iter().take(RING_RECORDS) {
            let findings = analyzer.examine_loan(source, &loan);
            meters.observe_loan(info, &loan);
            let view = || analyzer.analyses.each[source].aggregates.loans.view_of(info);
            for finding in &findings {
                let message = || format!("end to end, {}", log_message(&view(), finding));
                if let Some(message) =
                    log.offer_finding(finding, info.period(), time::now(), message)
                {
                    self.logger.warn(shared.labelled(message));
                }
            }
        }
        meters.follow_untaken(info, slots.untaken());
    }

    fn close(self, analyzer: Analyzer, started_at: Nanos) -> Result<Report, Failure> {
        let mut ends = Vec::new();
        let mut errors = Vec::new();
        for Account { closed, saving, shared, slots, mut log, .. } in self.accounts {
            log.last_summaries().for_each(|summary| self.logger.warn(shared.labelled(summary)));
            let (counters, mut end, error) = closed.expect("every account is closed");
            end.warnings.extend(slots.is_draining().then(|| "work on a loan had not ended when the run did, so its memory is not freed: look for a hang or a fault on that stream".into()));
            end.warnings.extend(
                saving.into_iter().flat_map(|saving| saving.finish(counters.fates().processed())),
            );
            errors.extend(error.map(|error| Error::new(error.kind(), shared.labelled(error))));
            ends.push((counters, end));
        }
        let report = analyzer.close(started_at, ends);
        match errors.into_iter().next() {
            Some(error) => Err(Failure { error, report }),
            None => Ok(report),
        }
    }
}

impl Account {
    pub(super) fn new(
        shared: Arc<Shared>,
        resources: &SourceResources,
        (records, loans): (rtrb::Consumer<Settled>, Receiver<LoanRecord>),
        (stop_after, hang_limit): (Option<Duration>, Duration),
        metrics: &Metrics,
    ) -> Self {
        let info = resources.info.clone();
        let control = resources.control.clone();
        let log = TroubleLog::new();
        Self {
            meters: metrics.of_source(&info),
            observer: Observer::new(resources),
            info,
            shared,
            control,
            records,
            loans,
            slots: resources.slots.clone(),
            stop_after,
            hang_limit,
            saving: None,
            log,
            noted_at: 0,
            last_done_at: None,
            closed: None,
        }
    }

    fn awaits_loans(&self, halted_at: Nanos) -> bool {
        let has_patience = time::now() < halted_at + time::nanos(self.hang_limit)
            && !self.shared.has_failed.load(SeqCst);
        self.slots.is_draining() && has_patience || !self.loans.is_empty()
    }

    fn stuck_call(&self) -> Option<CallInProgress> {
        let call = self.shared.watched.current_call.read().filter(|_| self.closed.is_none());
        call.filter(|call| time::now() >= call.since.max(self.noted_at) + STUCK)
    }

    fn crash_record(
        &self,
        signal: Option<i32>,
        begun: Option<u64>,
        call: Option<CallInProgress>,
    ) -> Entry {
        let at = time::now();
        let frame = self.shared.watched.counters.read().unsettled(begun);
        let call = call.map(|call| Span {
            key: call.key,
            start: call.since,
            took: at.saturating_sub(call.since),
        });
        Entry::CrashRecord(CrashRecord { at, signal, frame, call })
    }

    /// Returns what ended the source, if that was an error.
    fn close(&mut self, ending: Ending, started_at: Nanos, analysis: &Analysis) -> Option<Error> {
        // The tally before the census, which then covers all of it even if a lost thread returns.
        let mut counters = self.shared.watched.counters.read();
        let begun = self.shared.watched.counters.last_begun();
        let (source_counts, mut warnings, source_error) = self.control.close();
        let after_last_frame = counters.close(source_counts, begun);
        let at = time::now();
        let unix_offset = time::unix_offset();
        warnings.extend(pipe_pace_warning(&self.info, counters.fates(), at - started_at));
        let (observed, observed_warnings) = self.observer.close();
        warnings.extend(observed_warnings);

        let since_last_frame = Interval { start: self.last_done_at.unwrap_or(started_at), end: at };
        let mut tail = Tail::of_source(after_last_frame, &counters, since_last_frame, observed.gap);
        let (error, hang) = match ending {
            Ending::Finished => (source_error, None),
            Ending::Failed(error) => {
                tail.reason = TailReason::Failure;
                (Some(error), None)
            }
            Ending::Hung(hang) => {
                tail.reason = TailReason::Hang;
                (Some(hang.error), hang.frame.zip(Some(hang.span)))
            }
        };
        self.meters.close(&self.info, &counters, &analysis.last_findings(hang, tail));
        self.shared.has_failed.store(error.is_some(), SeqCst);
        self.shared.consumer.notify();
        let said = error.as_ref().map(ToString::to_string);
        let end = End {
            at,
            unix_offset,
            records_unwritten: 0,
            warnings,
            error: said,
            hang,
            process: None,
            observed,
            tail,
            untaken: Some(self.slots.untaken()),
        };
        self.closed = Some((counters, end, error.clone()));
        error
    }
}

/// Sleeps for a period. A stop does not interrupt a sleep whose time is up while the thread still
/// waits for a CPU, but it shows as time that is neither sleep nor wait.
fn was_stopped_in_sleep(meter: &mut Meter) -> bool {
    meter.lap();
    let since = time::now();
    if signals::sleep_noticing_a_stop(PERIOD) {
        return true;
    }
    let overslept = (time::now() - since).saturating_sub(time::nanos(PERIOD));
    overslept >= UNSEEN_STOP && meter.counts_run_queue() && meter.lap().run_queue < overslept / 2
}

/// A pipe has no schedule, so a writer that races shows only in its rate. So does a slow one, if no
/// rate was stated for it to fall short of.
fn pipe_pace_warning(info: &RunInfo, fates: Fates, took: Nanos) -> Option<String> {
    let source = &info.source;
    if source.timestamp.point != Timestamp::LAST_BYTE {
        return None;
    }
    let nominal = source.fps;
    let fps = fates.total as f64 * 1e9 / took as f64;
    let shortfall = nominal * took as f64 / 1e9 - fates.total as f64;
    let has_assumed_rate = source.is_assumed(Assumption::Fps) == Some(true) && !source.triggered;
    let remedy = if fates.skipped > 0 && fps > 1.5 * nominal {
        "pace the writer (ffmpeg -re), or process every frame with --unpaced"
    } else if has_assumed_rate && fps < 0.9 * nominal && shortfall > nominal {
        "give the rate that the writer is to keep as --fps"
    } else {
        return None;
    };
    Some(format!("frames came at {fps:.1} fps rather than {nominal:.1}: {remedy}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pipe_that_races_or_is_slower_than_assumed_is_pointed_out() {
        let mut info = RunInfo::default();
        info.source.fps = 20.0;
        info.source.timestamp.point = Timestamp::LAST_BYTE.into();
        info.source.assumed = Some(vec![Assumption::Fps]);
        let in_5_s = |total, skipped| {
            pipe_pace_warning(&info, Fates { total, skipped, ..Fates::default() }, 5 * time::SECOND)
        };
        assert_eq!([in_5_s(97, 1), in_5_s(900, 0)], [None, None]);
        assert!(in_5_s(900, 1).unwrap().contains("ffmpeg -re"));
        assert!(in_5_s(20, 0).unwrap().contains("as --fps"));
    }
}

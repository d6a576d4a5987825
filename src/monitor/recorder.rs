//! The recorder thread. It polls each source's records, has them diagnosed, logged and recorded,
//! and makes the report at the end. It waits for no other thread, so a hang cannot lose the report.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use crossbeam_channel::Receiver;

use super::analyzer::Analyzer;
use super::contention::Gatherer;
use super::culprit_search::CulpritSearch;
use super::failure::Failure;
use super::live::{LiveHandle, LiveRequest, ReportSoFar};
use super::logger::AsyncLogger;
use super::source_monitor::SourceMonitor;
use super::source_state::Ending;
use crate::base::time::{self, MILLISECOND, Nanos};
use crate::base::wall_clock::ClockReading;
use crate::board::Sensors;
use crate::diagnose::Circumstance;
use crate::recording::Writer;
use crate::report::Report;
use crate::sys::signals;
use crate::sys::usage::Meter;
use crate::timing::Interval;

/// The recorder polls, because waking it would cost the frame thread a system call for each frame.
const POLL_INTERVAL: Duration = Duration::from_millis(10);
/// No timer is this late, so a sleep that overruns by this much means that the process was stopped.
const OVERSLEEP_OF_A_STOP: Nanos = 100 * MILLISECOND;

/// The recorder thread's state. A run has one, for all of its sources.
pub(crate) struct Recorder {
    pub(crate) sources: Vec<SourceMonitor>,
    pub(crate) sensors: Sensors,
    /// `None` if no culprits are looked for.
    pub(crate) gatherer: Option<Gatherer>,
    pub(crate) logger: AsyncLogger,
    /// Set when the consumer stops the run. Until then it may still finish loans.
    pub(crate) stopped_at: Arc<OnceLock<Nanos>>,
    /// `None` until [`serve_requests`](Self::serve_requests) is called.
    pub(crate) live: Option<Receiver<LiveRequest>>,
}

impl Recorder {
    /// Makes the recorder answer requests about the run. Without a live page, it keeps the recent
    /// frames and incidents only from the first request on.
    pub(crate) fn serve_requests(&mut self, has_live_page: bool) -> LiveHandle {
        let (handle, requests) = LiveHandle::new();
        self.live = Some(requests);
        if has_live_page {
            self.sources.iter_mut().for_each(SourceMonitor::keep_recent);
        }
        handle
    }

    /// Runs until the run has been stopped and every source has ended, and returns the report.
    pub(crate) fn run(
        mut self,
        started_at: Nanos,
        writer: Option<Writer>,
    ) -> Result<Report, Failure> {
        signals::block_all();
        let mut analyzer = self.start_analyzer(started_at, writer);
        let mut meter = Meter::new();
        if let Some(Err(error)) = self.gatherer.as_mut().map(Gatherer::start) {
            self.logger.warn(format!("other processes cannot be named as culprits: {error}"));
        }
        loop {
            analyzer.note_clocks(ClockReading::now());
            if let Some(gatherer) = &mut self.gatherer {
                gatherer.poll(self.sources.iter().map(SourceMonitor::threads).collect());
            }
            // Checked before the poll, so that the poll sees every loan that this check did.
            let is_consumer_done = self.is_consumer_done();
            for index in 0..self.sources.len() {
                self.poll_source(index, &mut analyzer, started_at);
            }
            if let Some(writer) = &mut analyzer.writer
                && let Some(warning) = writer.tick(&analyzer.analyses)
            {
                self.logger.warn(warning);
            }
            self.answer_request(&analyzer, started_at);
            if is_consumer_done && self.sources.iter().all(SourceMonitor::is_closed) {
                return self.finish(analyzer, started_at);
            }
            if !self.sources.iter().any(SourceMonitor::has_backlog)
                && let Some(stop) = sleep_and_detect_stop(&mut meter, self.gatherer.as_mut())
            {
                analyzer.note(Circumstance::Stop(stop));
            }
        }
    }

    fn start_analyzer(&self, started_at: Nanos, writer: Option<Writer>) -> Analyzer {
        let infos: Vec<_> = self.sources.iter().map(|source| source.info.clone()).collect();
        let mut analyzer = Analyzer::new(&infos, writer);
        if let Some(writer) = &mut analyzer.writer {
            let frame_threads = self.sources.iter().map(|source| source.state.frame_thread_id());
            writer.start(started_at, &analyzer.analyses, frame_threads);
        }
        analyzer
    }

    /// Whether the run has been stopped, and no loan's record is still to come.
    fn is_consumer_done(&self) -> bool {
        let Some(&stopped_at) = self.stopped_at.get() else { return false };
        !self.sources.iter().any(|source| source.has_pending_loans(stopped_at))
    }

    fn poll_source(&mut self, index: usize, analyzer: &mut Analyzer, started_at: Nanos) {
        let source = &mut self.sources[index];
        source.tick(&self.logger);
        // Both are read before the records, so that every record that precedes them is seen first.
        let ending = source.state.ending().cloned();
        let crash = source.state.crash.take();

        // After a crash, a failure or a hang, nothing may put the recording or the report off.
        let may_wait = crash.is_none() && matches!(ending, None | Some(Ending::Finished));
        let mut search = CulpritSearch { gatherer: self.gatherer.as_mut(), may_wait };
        source.analyze_frames(analyzer, &mut self.sensors, &mut search, &self.logger);
        source.analyze_sets(analyzer, false, &self.logger);
        source.analyze_loans(analyzer, &mut search, &self.logger);
        source.record_crash_or_stuck_call(crash, analyzer);
        source.log_warnings(&self.logger);
        source.stop_if_time_is_up(started_at);

        if let Some(ending) = ending
            && !source.is_closed()
            && !source.awaits_evidence()
            && let Some(error) = source.close(ending, started_at, analyzer)
        {
            // The last source's error is the run's, and is the caller's to print.
            if !self.sources.iter().all(SourceMonitor::is_closed) {
                self.logger.warn(format!("{error}\nThe other sources go on"));
            }
        }
    }

    fn answer_request(&mut self, analyzer: &Analyzer, started_at: Nanos) {
        let Some(Ok(request)) = self.live.as_ref().map(Receiver::try_recv) else { return };
        let sources = self.sources.iter_mut();
        match request {
            LiveRequest::Sources(reply) => {
                let _ =
                    reply.send(sources.map(|source| source.live(analyzer, started_at)).collect());
            }
            LiveRequest::Health(reply) => {
                let _ =
                    reply.send(sources.map(|source| source.health(analyzer, started_at)).collect());
            }
            LiveRequest::Report(reply) => {
                let _ = reply.send(ReportSoFar {
                    analyses: analyzer.analyses.copy_totals(),
                    clock: analyzer.clock.clone(),
                    states: sources.map(|source| source.state_so_far(started_at)).collect(),
                });
            }
        }
    }

    fn finish(self, mut analyzer: Analyzer, started_at: Nanos) -> Result<Report, Failure> {
        let mut ends = Vec::new();
        let mut first_error = None;
        for mut source in self.sources {
            source.analyze_sets(&mut analyzer, true, &self.logger);
            let closed = source.finish(&self.logger);
            ends.push((closed.counters, closed.end));
            first_error = first_error.or(closed.error);
        }
        let report = analyzer.close(started_at, ends);
        match first_error {
            Some(error) => Err(Failure { error, report }),
            None => Ok(report),
        }
    }
}

/// Sleeps for one poll interval. Returns the sleep's bounds if the process was stopped during it,
/// as by SIGSTOP or a debugger.
fn sleep_and_detect_stop(meter: &mut Meter, gatherer: Option<&mut Gatherer>) -> Option<Interval> {
    let start = time::now();
    meter.lap();
    let asleep_since = time::now();
    let was_interrupted = signals::sleep_noticing_a_stop(POLL_INTERVAL);
    let was_stopped = was_interrupted || {
        // A stop does not interrupt a sleep that has expired while its thread waits for a CPU. Such
        // a stop shows as time that was spent neither asleep nor in the run queue.
        let overslept = (time::now() - asleep_since).saturating_sub(time::nanos(POLL_INTERVAL));
        overslept >= OVERSLEEP_OF_A_STOP
            && meter.counts_run_queue()
            && meter.lap().run_queue < overslept / 2
    };
    let sleep = Interval { start, end: time::now() };
    if let Some(gatherer) = gatherer.filter(|_| was_interrupted) {
        gatherer.note_interruption(sleep);
    }
    was_stopped.then_some(sleep)
}

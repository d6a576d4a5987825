//! Follows one watched process. It turns its threads' observations into stalls, frames and hangs,
//! and in the end into a report.

use std::cmp::Reverse;
use std::collections::{BTreeSet, HashMap, VecDeque};
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::sync::Arc;

use super::Watch;
use super::bounded::push_bounded;
use super::errors::Errors;
use super::events::Call;
use super::frames::Frame;
use super::host_memory::HostMemory;
use super::procfs::{self, State};
use super::reader::Reader;
use super::thread::{ConcurrentCall, Observation, SlowCall, Thread};
use super::thresholds::{LONG_FIRST_CALL, is_reportable};
use super::tracing::Tracing;
use crate::base::time::{self, Nanos, SECOND};
use crate::base::wall_clock::ClockReading;
use crate::diagnose::{CallKind, Cause, Stall};
use crate::monitor::analyzer::Analyzer;
use crate::recording::{End, Writer};
use crate::report::{self, Report, TroubleLog};
use crate::timing::{
    self, CallInfo, Distribution, FrameCounters, Outcome, ProcessEnd, Record, RunInfo,
};

/// In the rate-limited log, a hang outranks any stall that is not this many times as long.
const HANG_WEIGHT: u64 = 1000;
/// The hang limit for a call that creates a context or compiles code, which can rightly take long.
const SET_UP_HANG_LIMIT: Nanos = 60 * SECOND;
/// A slow call is held for ten deadlines, within these bounds, to learn whether its frame is late.
const SHORTEST_HOLD: Nanos = SECOND;
const LONGEST_HOLD: Nanos = 60 * SECOND;
/// For this long after a process is first seen, a slow first call is put down to initialisation.
const START_UP_TIME: Nanos = 10 * SECOND;
/// How long a list of the GPU's users is reused. Making one reads every process's descriptors.
const GPU_USERS_LIFETIME: Nanos = SECOND;
const OTHER_THREADS_SHOWN: usize = 4;
const ENDED_THREADS_SHOWN: usize = 16;

pub(super) struct Process {
    pid: u32,
    info: Arc<RunInfo>,
    tracing: Tracing,
    threads: Vec<Thread>,
    analyzer: Analyzer,
    started_at: Nanos,
    last_poll_at: Nanos,
    /// Since when neither the process nor the watcher has been stopped. Hangs count from here.
    running_since: Nanos,
    counters: FrameCounters,
    /// Slow calls and gaps whose frames may have yet to end.
    held: Vec<Stall>,
    memory: HostMemory,
    gpu_users: Vec<timing::Process>,
    gpu_users_listed_at: Nanos,
    log: TroubleLog,
    /// The messages that have yet to be logged.
    messages: Vec<String>,
    /// The warnings for the process's report and recording.
    warnings: BTreeSet<String>,
    errors: Errors,
    records_lost: u64,
    /// The last calls of each of the threads that ended most recently.
    ended_threads: VecDeque<Vec<CallInfo>>,
    /// The times of each driver function, over the threads that have ended.
    times: HashMap<String, Distribution>,
}

impl Process {
    pub(super) fn new(pid: u32, info: RunInfo, writer: Option<Writer>, watch: &Watch) -> Self {
        let info = Arc::new(info);
        let started_at = time::now();
        let mut analyzer = Analyzer::new(std::slice::from_ref(&info), writer);
        if let Some(writer) = &mut analyzer.writer {
            writer.start(started_at, &analyzer.analyses, [pid].into_iter());
        }
        Self {
            pid,
            info,
            tracing: Tracing::new(watch.calls_only),
            threads: Vec::new(),
            analyzer,
            started_at,
            last_poll_at: started_at,
            running_since: 0,
            counters: FrameCounters::default(),
            held: Vec::new(),
            memory: HostMemory::new(pid),
            gpu_users: Vec::new(),
            gpu_users_listed_at: 0,
            log: TroubleLog::new(),
            messages: Vec::new(),
            warnings: BTreeSet::new(),
            errors: Errors::default(),
            records_lost: 0,
            ended_threads: VecDeque::new(),
            times: HashMap::new(),
        }
    }

    pub(super) fn add_ring(&mut self, reader: Reader, watch: &Watch) {
        if reader.thread_id() != 0 {
            return self.threads.push(Thread::new(reader));
        }
        // A second ring for the process follows an `exec`, after which CUPTI's ids and the names'
        // offsets begin again.
        if self.tracing.has_ring() {
            self.end_tracing();
            self.tracing = Tracing::new(watch.calls_only);
        }
        self.tracing.set_ring(reader);
    }

    /// Reports every stall that is still held, with the GPU's records that have come.
    fn end_tracing(&mut self) {
        self.release_held(Nanos::MAX);
        self.tracing.poll();
        self.report_traced(Nanos::MAX);
    }

    pub(super) fn add_warning(&mut self, warning: String) {
        self.warnings.insert(warning);
    }

    /// Returns the messages for the log that have accumulated since the last call.
    pub(super) fn take_messages(&mut self) -> Vec<String> {
        std::mem::take(&mut self.messages)
    }

    /// Reads and diagnoses everything that the process has done since the last poll.
    pub(super) fn poll(&mut self, watch: &Watch) {
        // All threads are read first, so that a stall can be compared with what the others did.
        let mut by_thread = Vec::new();
        for thread in &mut self.threads {
            by_thread.push((thread.id, thread.poll(watch.frame_mark())));
        }
        let now = time::now();
        let has_frames = watch.frames.is_some();
        for (thread_id, observations) in by_thread {
            for observation in observations {
                self.handle(thread_id, observation, has_frames, now);
            }
        }

        let hold = self.info.deadline.saturating_mul(10).clamp(SHORTEST_HOLD, LONGEST_HOLD);
        self.release_held(if has_frames { now.saturating_sub(hold) } else { Nanos::MAX });
        self.tracing.poll();
        self.report_traced(now);
        let long_copy = self.long_calls_in_progress(now).find(|call| call.address != 0);
        if let Some(copy) = long_copy {
            self.memory.remember(copy.host_address());
        }
        self.report_hangs(time::nanos(watch.hang_limit), now);
        self.messages.extend(self.log.summaries_due(now));
        self.remove_ended_threads();
        self.analyzer.note_clocks(ClockReading::now());
        if let Some(writer) = &mut self.analyzer.writer {
            self.messages.extend(writer.tick(&self.analyzer.analyses));
        }
    }

    fn handle(&mut self, thread_id: u32, observation: Observation, has_frames: bool, now: Nanos) {
        match observation {
            Observation::Slow(slow) if is_reportable(&slow.stall) => {
                let stall = self.with_context(*slow, now);
                self.held.push(stall);
            }
            // A call that is not unusual may still be the longest part of a late frame.
            Observation::Slow(slow) if has_frames => self.held.push(slow.stall),
            Observation::Slow(_) => {}
            Observation::Frame(interval) => {
                let number = self.counters.fates().total;
                self.end_frame(&Frame {
                    number,
                    thread_id,
                    interval,
                    deadline: self.info.deadline,
                });
            }
            Observation::Error(call) => self.note_error(*call, now),
            Observation::Launched(launch) => self.tracing.timeline.add_launch(launch),
            Observation::Untraced(at) => self.tracing.timeline.note_untraced(at),
            Observation::Registered { address, bytes } => self.memory.register(address, bytes),
            Observation::Unregistered { address } => self.memory.unregister(address),
            Observation::Lost(count) => {
                self.records_lost += count;
                self.tracing.timeline.note_loss();
            }
        }
    }

    fn note_error(&mut self, call: CallInfo, now: Nanos) {
        let launched = self.threads.iter().flat_map(Thread::outstanding_kernels);
        if let Some(message) = self.errors.add(call, launched, now) {
            self.log_line(&message);
        }
    }

    fn log_line(&mut self, text: &str) {
        self.messages.push(format!("{}: {text}", self.info.source.name));
    }

    /// Reports the stalls and the fault for which the GPU's records have come, or are overdue at `now`.
    fn report_traced(&mut self, now: Nanos) {
        while let Some(stall) = self.tracing.next_ready(now) {
            self.report(stall);
        }
        if let Some(fault) = self.errors.newly_explained_fault(&self.tracing, now) {
            let message = format!("fault on the GPU: {}", report::watched::describe_fault(fault));
            self.log_line(&message);
        }
        if let Some(warning) = self.tracing.take_warning()
            && self.warnings.insert(warning.clone())
        {
            self.log_line(&warning);
        }
    }

    /// Reports a stall, once the GPU's records of its time have come if it needs those.
    fn report_when_traced(&mut self, mut stall: Stall) {
        if !self.tracing.is_needed_for(&stall) {
            return self.report(stall);
        }
        let now = time::now();
        if stall.is_steady && stall.kind.can_wait() {
            stall.gpu_users = self.other_gpu_users(now);
        }
        self.tracing.hold(stall, now);
    }

    fn long_calls_in_progress(&self, now: Nanos) -> impl Iterator<Item = Call> {
        let calls = self.threads.iter().filter_map(|thread| thread.current);
        calls.filter(move |call| now >= call.start + LONG_FIRST_CALL)
    }

    /// Adds to a stall what its own thread cannot know: the other threads' calls and launches, the
    /// kind of its memory, and the GPU's other users.
    fn with_context(&mut self, slow: SlowCall, now: Nanos) -> Stall {
        let SlowCall { mut stall, host_address } = slow;
        let interval = stall.call.interval();
        let mut concurrent = Vec::new();
        for thread in self.threads.iter().filter(|thread| thread.id != stall.call.thread_id) {
            concurrent.extend(thread.call_during(interval, now));
            if stall.outstanding.is_none() {
                stall.outstanding = thread.launch_before(interval.start);
            }
        }
        concurrent.sort_by_key(|other| Reverse(other.overlap));
        concurrent.truncate(OTHER_THREADS_SHOWN);
        for ConcurrentCall { mut call, host_address, .. } in concurrent {
            self.memory.describe(&mut call, host_address);
            stall.others.push(call);
        }
        self.memory.describe(&mut stall.call, host_address);
        if stall.kind.can_wait() {
            stall.gpu_users = self.other_gpu_users(now);
        }
        stall
    }

    fn other_gpu_users(&mut self, now: Nanos) -> Vec<timing::Process> {
        if now >= self.gpu_users_listed_at + GPU_USERS_LIFETIME {
            self.gpu_users = crate::board::gpu_users(Path::new("/")).0;
            self.gpu_users_listed_at = now;
        }
        self.gpu_users.iter().filter(|user| user.pid != self.pid).cloned().collect()
    }

    /// Counts a frame, and reports its stalls.
    fn end_frame(&mut self, frame: &Frame) {
        let start = frame.interval.start;
        let record = Record {
            number: frame.number,
            outcome: if frame.is_late() { Outcome::Late } else { Outcome::OnTime },
            complete_at: start,
            dequeued_at: start,
            done_at: start + frame.latency(),
            ..Record::default()
        };
        self.counters.settle(&record);
        self.analyzer.analyze(0, &record, self.counters);

        let slow = self.held.extract_if(.., |stall| frame.contains(&stall.call)).collect();
        for stall in frame.stalls_to_report(slow) {
            self.report_when_traced(stall);
        }
    }

    /// Stops holding the calls that ended before `moment`. They belong to no frame.
    fn release_held(&mut self, moment: Nanos) {
        let released: Vec<_> =
            self.held.extract_if(.., |stall| stall.call.interval().end < moment).collect();
        for stall in released {
            if is_reportable(&stall) {
                self.report_when_traced(stall);
            }
        }
    }

    fn report_hangs(&mut self, limit: Nanos, now: Nanos) {
        // A long time between two polls means that the watcher was stopped, as by Ctrl-Z.
        let was_watcher_stopped = now - self.last_poll_at > (limit / 2).max(SECOND / 4);
        self.last_poll_at = now;
        if was_watcher_stopped || self.is_stopped_in_call(now) {
            self.running_since = now;
        }
        for index in 0..self.threads.len() {
            if let Some(hang) = self.new_hang(&self.threads[index], limit, now) {
                self.threads[index].reported_hang_start = hang.stall.call.start;
                let stall = self.with_context(hang, now);
                self.report(stall);
            }
        }
    }

    fn is_stopped_in_call(&self, now: Nanos) -> bool {
        self.long_calls_in_progress(now).next().is_some()
            && !matches!(procfs::state(self.pid), State::Running)
    }

    /// Returns the thread's call in progress, if that is a hang that has not been reported yet.
    fn new_hang(&self, thread: &Thread, limit: Nanos, now: Nanos) -> Option<SlowCall> {
        let start = thread.current?.start;
        if start == thread.reported_hang_start || now < start.max(self.running_since) + limit {
            return None;
        }
        let hang = thread.current_as_hang(now)?;
        let allowed = match hang.stall.kind {
            CallKind::SetUp => SET_UP_HANG_LIMIT,
            _ => 2 * hang.stall.usual.unwrap_or(0),
        };
        (hang.stall.call.took >= allowed).then_some(hang)
    }

    /// Adds a stall to the log, the recording and the report.
    fn report(&mut self, mut stall: Stall) {
        stall.is_early = stall.call.start < self.started_at + START_UP_TIME;
        let cause = stall.cause();
        let is_serious = stall.frames_missed > 0 || cause == Cause::Hang;
        if is_serious || cause != Cause::Startup {
            // A hang is weighted, because its length is only how long it has lasted so far.
            let weight = if cause == Cause::Hang { HANG_WEIGHT } else { 1 };
            let severity = stall.call.took.max(stall.latency).saturating_mul(weight);
            let message = || report::watched::message(&stall, &self.info);
            self.messages.extend(self.log.offer(is_serious, severity, time::now(), message));
        }
        if let Some(writer) = &mut self.analyzer.writer {
            writer.add_stall(&stall, &self.analyzer.analyses);
        }
        self.analyzer.analyses.each[0].aggregates.stalls.add(stall);
    }

    fn remove_ended_threads(&mut self) {
        let ended: Vec<_> = self.threads.extract_if(.., |thread| thread.has_ended).collect();
        for thread in ended {
            let last_calls = thread.last_calls(time::now());
            push_bounded(&mut self.ended_threads, last_calls, ENDED_THREADS_SHOWN);
            self.add_times_of(thread);
        }
    }

    fn add_times_of(&mut self, thread: Thread) {
        for (function, times) in thread.into_times() {
            self.times.entry(function).or_default().join(&times);
        }
    }

    /// Stops following the process. Returns its report, and its last messages for the log.
    pub(super) fn close(mut self, state: State) -> (Report, Vec<String>) {
        self.end_tracing();
        self.messages.extend(self.log.last_summaries());
        let mut last_calls = Vec::new();
        for thread in std::mem::take(&mut self.threads) {
            last_calls.extend(thread.last_calls(time::now()));
            self.add_times_of(thread);
        }
        last_calls.extend(self.ended_threads.into_iter().flatten());

        let called_exit = self.tracing.has_called_exit();
        let status = if let State::Ended(status) = state { status } else { None };
        let process_end = ProcessEnd {
            how: describe_end(state, called_exit),
            exit_status: status.and_then(|status| status.code()),
            signal: status.and_then(|status| status.signal()),
            first_error: self.errors.first,
            fault: self.errors.fault,
            last_calls,
            records_lost: self.records_lost,
            calls: self.times.into_iter().collect(),
        };
        let end = End {
            warnings: self.warnings.into_iter().collect(),
            process: Some(process_end),
            ..End::at(ClockReading::now())
        };
        let report = self.analyzer.close(self.started_at, vec![(self.counters, end)]);
        (report, self.messages)
    }
}

/// Says how a process ended. `called_exit` is whether it ran its exit handlers.
fn describe_end(state: State, called_exit: bool) -> String {
    match state {
        State::Running | State::Stopped => "it was still running".into(),
        State::Ended(None) if called_exit => ProcessEnd::CLEAN.into(),
        State::Ended(None) => {
            "it ended by a signal or by _exit; only its parent process knows which".into()
        }
        State::Ended(Some(status)) => match status.code() {
            Some(0) if called_exit => ProcessEnd::CLEAN.into(),
            Some(code) if called_exit => format!("it exited with status {code}"),
            Some(code) => format!("it called _exit({code}), which runs no exit handlers"),
            None => format!("it was ended by {status}"),
        },
    }
}

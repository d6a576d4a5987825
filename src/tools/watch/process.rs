//! One watched process: from its threads' slow calls to stalls, frames and a report.

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::ExitStatus;
use std::sync::Arc;
use std::sync::atomic::Ordering::Acquire;

use super::proc::Memory;
use super::reader::{Call, Reader};
use super::thread::{Sighting, Thread};
use super::{Watch, proc};
use crate::base::time::{self, MICROSECOND, MILLISECOND, Nanos, SECOND};
use crate::diagnose::{CallKind, Cause, Stall};
use crate::monitor::analyzer::Analyzer;
use crate::recording::{End, Writer};
use crate::report::{self, Report, TroubleLog};
use crate::timing::{
    self, CallInfo, Distribution, FrameCounters, Interval, Outcome, ProcessEnd, Record, RunInfo,
};

/// In the log, a hang outranks any stall that is not this many times as long.
const HANG_WEIGHT: u64 = 1000;
/// A spike takes at least twice its usual time, and this much more.
const SPIKE_EXCESS: Nanos = 500 * MICROSECOND;
/// With no usual time to go by.
const FIRST_SPIKE: Nanos = 5 * MILLISECOND;
/// Making a context or compiling can rightly take this long.
const SET_UP_LIMIT: Nanos = 60 * SECOND;
/// A slow call waits ten deadlines, within these bounds, to learn whether its frame was late.
const HOLDS: [Nanos; 2] = [SECOND, 60 * SECOND];
/// So long, a call that is slow the first time is taken for initialisation.
const START_UP: Nanos = 10 * SECOND;
const OTHERS_SHOWN: usize = 4;
const ENDED_THREADS_SHOWN: usize = 16;

pub(super) struct Process {
    pub(super) id: u32,
    info: Arc<RunInfo>,
    /// The ring that stands for the whole process.
    pub(super) own: Option<Reader>,
    pub(super) threads: Vec<Thread>,
    pub(super) status: Option<ExitStatus>,
    analyzer: Analyzer,
    started_at: Nanos,
    /// When it was last followed, and since when neither it nor we have been stopped.
    followed_at: Nanos,
    awake_since: Nanos,
    counters: FrameCounters,
    /// Slow calls whose frames have yet to end.
    held: Vec<Stall>,
    registered: BTreeMap<u64, u64>,
    /// The address and the kind of memory of a long copy, which may be gone once that has returned.
    long_copy: (u64, Option<Memory>),
    gpu_users: (Nanos, Vec<timing::Process>),
    log: TroubleLog,
    pub(super) messages: Vec<String>,
    /// For its report and its recording.
    pub(super) warnings: BTreeSet<String>,
    end: ProcessEnd,
    ended_threads: VecDeque<Vec<CallInfo>>,
    times: HashMap<String, Distribution>,
}

fn is_long(stall: &Stall) -> bool {
    stall.is_hang
        || stall.call.took
            >= stall.usual.map_or(FIRST_SPIKE, |usual| usual + usual.max(SPIKE_EXCESS))
}

fn is_spike(stall: &Stall) -> bool {
    // A program may pause as it likes.
    is_long(stall)
        && (stall.kind != CallKind::Gap || stall.usual.is_some() && stall.evidence().is_some())
}

impl Process {
    pub(super) fn new(id: u32, info: RunInfo, writer: Option<Writer>) -> Self {
        let info = Arc::new(info);
        let started_at = time::now();
        let mut analyzer = Analyzer::new(std::slice::from_ref(&info), writer);
        analyzer
            .writer
            .iter_mut()
            .for_each(|writer| writer.start(started_at, &analyzer.analyses, [id].into_iter()));
        let (threads, counters, held, registered, gpu_users, messages, end, ended_threads, times) =
            Default::default();
        Self {
            id,
            info,
            own: None,
            threads,
            status: None,
            analyzer,
            started_at,
            followed_at: started_at,
            awake_since: 0,
            counters,
            held,
            registered,
            long_copy: (0, None),
            gpu_users,
            log: TroubleLog::new(),
            messages,
            warnings: BTreeSet::new(),
            end,
            ended_threads,
            times,
        }
    }

    pub(super) fn follow(&mut self, watch: &Watch) {
        let mut sightings = Vec::new();
        let of_thread = |thread: &mut Thread| {
            thread.follow(watch.frames.as_ref().map(|(mark, _)| mark), &mut sightings);
            (thread.id, std::mem::take(&mut sightings))
        };
        // All threads first, so that each stall is judged by what the others were doing.
        let each = Vec::from_iter(self.threads.iter_mut().map(of_thread));
        let now = time::now();
        for (thread, sighting) in
            each.into_iter().flat_map(|(thread, all)| all.into_iter().map(move |it| (thread, it)))
        {
            match sighting {
                Sighting::Slow(stall, address) if watch.frames.is_some() || is_spike(&stall) => {
                    let stall = if is_spike(&stall) {
                        self.with_scene(*stall, address, now)
                    } else {
                        *stall
                    };
                    self.held.push(stall);
                }
                Sighting::Slow(..) => {}
                Sighting::Frame(interval) => self.end_frame(thread, interval),
                Sighting::Error(call) => self.note_error(*call),
                Sighting::Registered(address, 0) => _ = self.registered.remove(&address),
                Sighting::Registered(address, bytes) => _ = self.registered.insert(address, bytes),
                Sighting::Lost(count) => self.end.records_lost += count,
            }
        }
        self.release(if watch.frames.is_some() {
            now.saturating_sub(self.info.deadline.saturating_mul(10).clamp(HOLDS[0], HOLDS[1]))
        } else {
            Nanos::MAX
        });
        let is_long = |call: &Call| call.address != 0 && now >= call.start + FIRST_SPIKE;
        let address = self
            .threads
            .iter()
            .find_map(|thread| thread.current.filter(is_long))
            .map(|call| call.host_address());
        if let Some(address) = address.filter(|&address| address != self.long_copy.0) {
            self.long_copy = (address, self.memory_at(address));
        }
        self.look_for_hangs(time::nanos(watch.hang_limit), now);
        self.messages.extend(self.log.summaries_due(now));
        self.threads
            .extract_if(.., |thread| thread.has_ended)
            .collect::<Vec<_>>()
            .into_iter()
            .for_each(|thread| self.retire(thread));
        self.messages.extend(
            self.analyzer.writer.as_mut().and_then(|writer| writer.tick(&self.analyzer.analyses)),
        );
    }

    fn note_error(&mut self, call: CallInfo) {
        if self.end.first_error.is_none() {
            self.messages.push(format!(
                "{}: the first CUDA error is {}, from {call}",
                self.info.source.name, call.result
            ));
        }
        self.end.first_error = self
            .end
            .first_error
            .take()
            .into_iter()
            .chain([call])
            .min_by_key(|call| call.start + call.took);
    }

    fn memory_at(&self, address: u64) -> Option<Memory> {
        let is_registered = self
            .registered
            .range(..=address)
            .next_back()
            .is_some_and(|(start, bytes)| address - start < *bytes);
        let seen_earlier = || self.long_copy.1.clone().filter(|_| self.long_copy.0 == address);
        match address {
            0 => None,
            _ if is_registered => Some(Memory::Pinned),
            _ => proc::memory_at(self.id, address).or_else(seen_earlier),
        }
    }

    fn with_memory(&self, call: CallInfo, address: u64) -> CallInfo {
        let (memory, path) = self.memory_at(address).map(Memory::describe).unzip();
        CallInfo { memory, memory_path: path.flatten(), ..call }
    }

    fn with_scene(&mut self, mut stall: Stall, address: u64, now: Nanos) -> Stall {
        let during = Interval { start: stall.call.start, end: stall.call.start + stall.call.took };
        let other_threads =
            || self.threads.iter().filter(|thread| thread.id != stall.call.thread_id);
        let mut others: Vec<_> =
            other_threads().filter_map(|thread| thread.inside_during(during, now)).collect();
        others.sort_by_key(|(overlap, ..)| std::cmp::Reverse(*overlap));
        let launched_by_another = other_threads().find_map(|thread| {
            Some(
                thread
                    .describe(&thread.unawaited.filter(|launch| launch.start < during.start)?, now)
                    .span,
            )
        });
        stall.others = others
            .into_iter()
            .take(OTHERS_SHOWN)
            .map(|(_, call, address)| self.with_memory(call, address))
            .collect();
        stall.outstanding = stall.outstanding.or(launched_by_another);
        stall.call = self.with_memory(stall.call, address);
        if stall.kind.can_wait() {
            if now >= self.gpu_users.0 + SECOND {
                self.gpu_users = (now, crate::board::gpu_users(Path::new("/")).0);
            }
            stall.gpu_users =
                self.gpu_users.1.iter().filter(|user| user.pid != self.id).cloned().collect();
        }
        stall
    }

    fn end_frame(&mut self, thread: u32, Interval { start, end }: Interval) {
        let number = self.counters.fates().total;
        let latency = end.saturating_sub(start);
        let is_late = latency > self.info.deadline;
        let outcome = if is_late { Outcome::Late } else { Outcome::OnTime };
        let record = Record {
            number,
            outcome,
            complete_at: start,
            dequeued_at: start,
            done_at: start + latency,
            ..Record::default()
        };
        self.counters.settle(&record);
        self.analyzer.examine(0, &record, self.counters);

        let is_in_it = |stall: &mut Stall| {
            stall.call.thread_id == thread
                && stall.call.start + stall.call.took > start
                && stall.call.start < end
        };
        let mut its: Vec<_> = self.held.extract_if(.., is_in_it).collect();
        let usual_latency =
            latency.saturating_sub(its.iter().filter(|it| is_long(it)).map(Stall::excess).sum());
        // Where the usual times alone miss the deadline, a little excess is not the reason.
        let is_too_slow = usual_latency > self.info.deadline && latency / 2 < usual_latency;
        its.sort_by_key(|stall| {
            std::cmp::Reverse(if is_long(stall) && !is_too_slow {
                (true, stall.excess())
            } else {
                (false, stall.call.took)
            })
        });
        let whole = || {
            let call = CallInfo {
                span: "the whole frame".into(),
                thread_id: thread,
                start,
                took: latency,
                has_returned: true,
                ..CallInfo::default()
            };
            Stall { call, is_steady: true, ..Stall::default() }
        };
        let mut its = its.into_iter().map(|stall| Stall { is_steady: !is_long(&stall), ..stall });
        let culprit =
            is_late.then(|| Stall { frames_missed: 1, ..its.next().unwrap_or_else(whole) });
        for stall in culprit.into_iter().chain(its.filter(is_spike)) {
            self.tell(Stall { frame: Some(number), latency, ..stall });
        }
    }

    /// Those that ended before that moment belong to no frame.
    fn release(&mut self, before: Nanos) {
        let old: Vec<_> =
            self.held.extract_if(.., |stall| stall.call.start + stall.call.took < before).collect();
        old.into_iter().filter(is_spike).for_each(|stall| self.tell(stall));
    }

    fn look_for_hangs(&mut self, limit: Nanos, now: Nanos) {
        let was_away =
            now - std::mem::replace(&mut self.followed_at, now) > (limit / 2).max(SECOND / 4);
        let is_inside = self
            .threads
            .iter()
            .any(|thread| thread.current.is_some_and(|call| now >= call.start + FIRST_SPIKE));
        if was_away || is_inside && !matches!(proc::state(self.id), proc::State::Running) {
            self.awake_since = now;
        }
        for index in 0..self.threads.len() {
            let thread = &self.threads[index];
            let is_long = thread.current.is_some_and(|call| {
                call.start != thread.hang_told && now >= call.start.max(self.awake_since) + limit
            });
            let Some((stall, address)) = is_long.then(|| thread.stuck(now)).flatten() else {
                continue;
            };
            let allowed = if stall.kind == CallKind::SetUp {
                SET_UP_LIMIT
            } else {
                2 * stall.usual.unwrap_or(0)
            };
            if stall.call.took >= allowed {
                self.threads[index].hang_told = stall.call.start;
                let stall = self.with_scene(stall, address, now);
                self.tell(stall);
            }
        }
    }

    fn tell(&mut self, stall: Stall) {
        let stall = Stall { is_early: stall.call.start < self.started_at + START_UP, ..stall };
        let is_grave = stall.frames_missed > 0 || stall.cause() == Cause::Hang;
        if is_grave || stall.cause() != Cause::Startup {
            // A hang's length is only how long it has lasted so far.
            let weight = if stall.cause() == Cause::Hang { HANG_WEIGHT } else { 1 };
            let severity = stall.call.took.max(stall.latency).saturating_mul(weight);
            let message = || report::watched::message(&stall, &self.info);
            self.messages.extend(self.log.offer(is_grave, severity, time::now(), message));
        }
        self.analyzer
            .writer
            .iter_mut()
            .for_each(|writer| writer.add_stall(&stall, &self.analyzer.analyses));
        self.analyzer.analyses.each[0].aggregates.stalls.add(stall);
    }

    fn retire(&mut self, thread: Thread) {
        self.ended_threads.drain(..usize::from(self.ended_threads.len() == ENDED_THREADS_SHOWN));
        let last_calls = self.absorb(thread);
        self.ended_threads.push_back(last_calls);
    }

    /// Adds a thread's times to the process's, and returns its last calls.
    fn absorb(&mut self, thread: Thread) -> Vec<CallInfo> {
        let last_calls = thread.last_calls(time::now());
        thread
            .into_times()
            .for_each(|(name, times)| self.times.entry(name).or_default().join(&times));
        last_calls
    }

    /// Returns its last messages too.
    pub(super) fn close(mut self, has_ended: bool) -> (Report, Vec<String>) {
        self.release(Nanos::MAX);
        self.messages.extend(self.log.last_summaries());
        let mut last_calls = Vec::new();
        for thread in std::mem::take(&mut self.threads) {
            last_calls.extend(self.absorb(thread));
        }
        last_calls.extend(self.ended_threads.into_iter().flatten());
        let exit_status = self.status.and_then(|it| it.code());
        let signal = self.status.and_then(|it| it.signal());
        let called_exit = self.own.is_some_and(|own| own.ring().has_ended.load(Acquire) != 0);
        let how = match (exit_status, self.status, called_exit) {
            _ if !has_ended => "it was still running".into(),
            (Some(0), _, true) | (_, None, true) => ProcessEnd::CLEAN.into(),
            (Some(code), _, true) => format!("it exited with status {code}"),
            (Some(code), ..) => format!("it called _exit({code}), which runs no exit handlers"),
            (_, Some(status), _) => format!("it was ended by {status}"),
            _ => "it ended by a signal or by _exit; only its own parent was told which".into(),
        };
        let process = Some(ProcessEnd {
            how,
            exit_status,
            signal,
            last_calls,
            calls: self.times.into_iter().collect(),
            ..self.end
        });
        let end = End {
            at: time::now(),
            unix_offset: time::unix_offset(),
            warnings: self.warnings.into_iter().collect(),
            process,
            ..End::default()
        };
        (self.analyzer.close(self.started_at, vec![(self.counters, end)]), self.messages)
    }
}

//! The report's parts on another program's process.

use std::cmp::Reverse;
use std::fmt::{self, Formatter};

use serde::ser::Error;
use serde::{Serialize, Serializer};
use serde_json::{Map, Value, json};

use super::loans::Against;
use super::summary::{Blamed, IncidentSummary, Row, Summary};
use super::text::line;
use super::verdict::RankedCause;
use super::{explanation, remedy};
use crate::base::time::{Micros, micros};
use crate::diagnose::{Blame, Cause, Evidence, Stall, period_between};
use crate::timing::{CallInfo, Process, ProcessEnd, RunInfo};

/// The fields of a summary that are measured in a watched process.
const FIELDS: [&str; 15] = [
    "schema",
    "version",
    "verdict",
    "causes",
    "warnings",
    "machine",
    "board",
    "started_unix_ms",
    "duration_us",
    "spans",
    "incidents",
    "incidents_omitted",
    "records_dropped",
    "recording",
    "process",
];
/// And those that need its frames marked.
const FRAME_FIELDS: [&str; 4] = ["frames", "longest_miss_run", "latency_us", "jitter_us"];

#[derive(Clone, Debug, Serialize)]
pub(super) struct ProcessSummary {
    #[serde(flatten)]
    process: Process,
    /// `None` if a recording ends before it did.
    ending: Option<String>,
    exit_status: Option<i32>,
    signal: Option<i32>,
    first_error: Option<Value>,
    last_calls: Vec<Value>,
    #[serde(skip)]
    end: ProcessEnd,
}

/// What an incident has besides its blame.
#[derive(Clone, Debug, Serialize)]
pub(super) struct Scene {
    is_steady: bool,
    call: Value,
    other_threads: Vec<Value>,
    outstanding: Option<String>,
    gpu_users: Vec<Process>,
}

fn call_json(it: &CallInfo) -> Value {
    json!({ "span": it.span, "thread_id": it.thread_id, "thread": it.thread, "kernel": it.kernel, "bytes": it.bytes, "memory": it.memory, "memory_path": it.memory_path, "library": it.library, "took_us": micros(it.took), "result": it.has_returned.then_some(it.result) })
}

fn explanation(stall: &Stall, info: &RunInfo) -> String {
    let mut text = match stall.evidence() {
        Some(Evidence::RunQueue { waited_us, .. }) => {
            format!("{} on the run queue", Micros(waited_us))
        }
        Some(Evidence::AsleepInCall { asleep_us, .. }) => {
            format!("{} asleep in the call", Micros(asleep_us))
        }
        Some(Evidence::SpinningInCall { on_cpu_us }) => {
            let more = if stall.is_steady { "" } else { " more" };
            format!("{}{more} on the CPU in the call", Micros(on_cpu_us))
        }
        evidence => explanation::explanation(&Blame { evidence, ..Blame::default() }, info),
    };
    match (stall.cause(), &stall.outstanding) {
        (Cause::Hang | Cause::SlowKernel, Some(work)) => {
            text += &format!("; {work} was launched before it, and no wait had seen that end")
        }
        (Cause::Hang, None) => text += "; no GPU work is outstanding",
        (Cause::GpuBusy, _) => {
            text += &format!(
                "; the GPU's other users: {}",
                Vec::from_iter(stall.gpu_users.iter().map(ToString::to_string)).join(", ")
            )
        }
        _ => {}
    }
    text.extend(stall.others.iter().map(|other| format!("; meanwhile {other}")));
    text
}

fn remedy(stall: &Stall, info: &RunInfo) -> String {
    match stall.cause() {
        Cause::Preempted => "Give the thread a real-time priority with `chrt`, or a CPU of its own with `taskset`",
        Cause::PageFault => "It is not the GPU: read or lock that memory beforehand, and copy from pinned memory",
        Cause::DriverBlocked => "Move allocations, frees and first launches to start-up, and keep other threads' blocking calls short",
        Cause::Hang if stall.outstanding.is_some() => "Look for a kernel that does not end",
        Cause::Hang => "Look for the driver's messages in `sudo dmesg`, and at the other threads",
        Cause::Unknown => "The time is the program's own: try a CPU profiler",
        _ => return remedy::remedy(&Blame { evidence: stall.evidence(), ..Blame::default() }, info),
    }
    .into()
}

fn blamed(stall: &Stall, info: &RunInfo) -> Blamed {
    let Stall { call, usual, .. } = stall;
    Blamed {
        span: call.span.clone(),
        stage: call.kernel.clone(),
        took_us: micros(call.took),
        usual_us: usual.map(micros),
        cause: stall.cause(),
        evidence: stall.evidence(),
        explanation: explanation(stall, info),
        remedy: remedy(stall, info),
    }
}

/// For the log.
#[cfg(feature = "watch")]
pub(crate) fn message(stall: &Stall, info: &RunInfo) -> String {
    let Blamed { cause, explanation, remedy, .. } = blamed(stall, info);
    let late = stall.frame.filter(|_| stall.frames_missed > 0).map(|frame| {
        format!(
            "frame {frame} late: {} against a deadline of {}\n",
            Micros::of(stall.latency),
            Micros::of(info.deadline)
        )
    });
    let usual = stall.usual.map(|usual| format!(", usually {}", Micros::of(usual)));
    let verb = if stall.call.has_returned { "took" } else { "has been stuck for" };
    format!(
        "{}: {}{} {verb} {}{}\ncause: {cause}, {explanation}. {remedy}",
        info.source.name,
        late.unwrap_or_default(),
        stall.call,
        Micros::of(stall.call.took),
        usual.unwrap_or_default()
    )
}

impl Serialize for Summary {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if self.process.is_none() {
            return Self::serialize(self, serializer);
        }
        let mut all =
            Self::serialize(self, serde_json::value::Serializer).map_err(S::Error::custom)?;
        let mut fields = Map::from_iter(FIELDS.map(|name| (name.into(), all[name].take())));
        let deadline = (self.info.deadline > 0).then(|| micros(self.info.deadline));
        fields.extend(
            FRAME_FIELDS.map(|name| (name.into(), deadline.map(|_| all[name].take()).into())),
        );
        fields.insert("deadline_us".into(), deadline.into());
        fields.serialize(serializer)
    }
}

impl Summary {
    /// Puts a watched process's stalls and calls in the place of the pipeline's.
    pub(super) fn with_process(mut self, end: Option<ProcessEnd>) -> Self {
        let info = &*self.info;
        let stalls = &self.aggregates.stalls;
        let Some(process) = info.watched.clone() else { return self };
        let mut kept: Vec<_> = stalls.kept.iter().collect();
        kept.sort_by_key(|stall| stall.call.start);
        let incident = |stall: &&Stall| {
            let frame = stall.frame;
            let others = stall.others.iter().map(call_json).collect();
            let scene = Scene {
                is_steady: stall.is_steady,
                call: call_json(&stall.call),
                other_threads: others,
                outstanding: stall.outstanding.clone(),
                gpu_users: stall.gpu_users.clone(),
            };
            IncidentSummary {
                source: info.source.name.clone(),
                frame,
                time_unix_ms: self.unix_ms(stall.call.start),
                blamed: blamed(stall, info),
                against: Against::Latency,
                first_frame: frame,
                last_frame: frame,
                frames_missed: stall.frames_missed,
                latency_us: frame.map(|_| micros(stall.latency)),
                scene: Some(scene),
            }
        };
        let ranked = stalls.costs.iter().map(|(&cause, cost)| {
            let moments: Vec<_> = kept
                .iter()
                .filter(|stall| stall.cause() == cause)
                .map(|stall| stall.call.start)
                .collect();
            RankedCause {
                cause,
                against: Against::Latency,
                frames_missed: cost.frames_missed,
                incidents: cost.incidents,
                period_us: period_between(&moments, 0).map(micros),
                worst_source: info.source.name.clone(),
                worst_frame: cost.worst.frame,
                see: Some(cost.worst.call.to_string()),
                worst: blamed(&cost.worst, info),
            }
        });
        let incidents = kept.iter().map(incident).collect();
        let mut causes = Vec::from_iter(ranked);
        causes.sort_by_key(|it| {
            (it.cause == Cause::Startup, Reverse((it.frames_missed, it.incidents)))
        });
        let has_ended = end.is_some();
        let end = end.unwrap_or_default();
        self.spans = end
            .calls
            .iter()
            .map(|(name, times)| Row { name: name.clone(), took_us: times.figures() })
            .collect();
        self.spans
            .sort_by(|a, b| b.took_us.max.unwrap_or(0.0).total_cmp(&a.took_us.max.unwrap_or(0.0)));

        let counts = causes
            .iter()
            .map(|it| (it.cause, stalls.costs[&it.cause].stalls))
            .filter(|&(cause, count)| cause != Cause::Startup && count > 0);
        let main =
            counts.clone().next().map(|(cause, count)| format!(" Main cause: {cause} ({count})."));
        let count = counts.map(|(_, count)| count).fold(0, u64::saturating_add);
        let frames = if self.frames.total > 0 {
            format!("{} ", self.verdict.verdict)
        } else {
            String::new()
        };
        self.verdict.verdict =
            format!("{frames}Stalls after the start-up: {count}.{}", main.unwrap_or_default());
        self.verdict.causes = causes;
        self.verdict.steadily_late = None;
        self.incidents = incidents;
        self.incidents_omitted = stalls.omitted;
        self.records_dropped = end.records_lost;
        self.process = Some(ProcessSummary {
            process,
            ending: has_ended.then(|| end.how.clone()),
            exit_status: end.exit_status,
            signal: end.signal,
            first_error: end.first_error.as_ref().map(call_json),
            last_calls: end.last_calls.iter().map(call_json).collect(),
            end,
        });
        self
    }
}

impl ProcessSummary {
    /// The last calls only if something went wrong.
    pub(super) fn write(&self, f: &mut Formatter) -> fmt::Result {
        let ProcessEnd { first_error, last_calls, .. } = &self.end;
        self.ending.iter().try_for_each(|how| line(f, "ending", how))?;
        first_error.iter().try_for_each(|call| {
            line(f, "error", format_args!("the first was {} in {call}", call.result))
        })?;
        let describe = |call: &CallInfo| match call.has_returned {
            true => format!("{call}: {}", Micros::of(call.took)),
            false => format!("{call}: still in progress"),
        };
        match self.end.how == ProcessEnd::CLEAN && first_error.is_none() || last_calls.is_empty() {
            true => Ok(()),
            false => line(f, "last", Vec::from_iter(last_calls.iter().map(describe)).join("\n")),
        }
    }
}

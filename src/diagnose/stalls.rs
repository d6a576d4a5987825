//! A watched program's stalls: the rules for one call or gap, and the worst of a whole run.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::rules::MINOR_FAULT;
use super::{Cause, Evidence};
use crate::base::time::{Nanos, micros};
use crate::base::usage::Usage;
use crate::timing::{CallInfo, Interval, Process};

const KEPT: usize = 1000;

/// All that is known of one, from which its cause follows.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Stall {
    pub(crate) call: CallInfo,
    pub(crate) kind: CallKind,
    /// `None` the first time.
    pub(crate) usual: Option<Nanos>,
    /// It is no stall, only the longest part of a late frame, so all its time is to be explained.
    pub(crate) is_steady: bool,
    /// In the process's first seconds.
    pub(crate) is_early: bool,
    /// It is told once while it lasts, and again if it returns.
    pub(crate) is_hang: bool,
    /// The thread's, from just before it.
    pub(crate) usage: Usage,
    /// What the other threads were inside meanwhile, the longest first.
    pub(crate) others: Vec<CallInfo>,
    /// The last work that was launched before it, unless a wait has seen that end.
    pub(crate) outstanding: Option<String>,
    pub(crate) gpu_users: Vec<Process>,
    pub(crate) frame: Option<u64>,
    pub(crate) frames_missed: u64,
    /// Of that frame.
    pub(crate) latency: Nanos,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum CallKind {
    /// The program's own time.
    #[default]
    Gap,
    /// Making a context, or loading code.
    SetUp,
    Launch,
    Synchronize,
    /// It may wait for the GPU too, as may a free.
    Copy,
    Free,
    Other,
}

impl CallKind {
    pub(crate) fn of(function: &str) -> Self {
        const SET_UP_FAMILIES: [&str; 5] =
            ["cuCtxCreate", "cuModuleLoad", "cuLibraryLoad", "cuLinkAdd", "cuGraphInstantiate"];
        match function {
            _ if SET_UP_FAMILIES.iter().any(|start| function.starts_with(start)) => Self::SetUp,
            "cuInit" | "cuDevicePrimaryCtxRetain" | "cuLinkCreate" | "cuLinkComplete" => {
                Self::SetUp
            }
            // Code is loaded lazily, by whichever of these first needs it.
            "cuFuncLoad"
            | "cuKernelGetFunction"
            | "cuModuleGetFunction"
            | "cuModuleGetGlobal"
            | "cuLibraryGetKernel"
            | "cuLibraryGetModule"
            | "cuLibraryGetGlobal"
            | "cuLibraryGetManaged" => Self::SetUp,
            _ if function.contains("Launch") => Self::Launch,
            _ if function.contains("Synchronize") => Self::Synchronize,
            _ if function.starts_with("cuMemcpy") => Self::Copy,
            "cuMemFree" | "cuMemFreeHost" => Self::Free,
            _ => Self::Other,
        }
    }

    pub(crate) fn can_wait(self) -> bool {
        matches!(self, Self::Synchronize | Self::Copy | Self::Free)
    }
}

impl Stall {
    pub(crate) fn excess(&self) -> Nanos {
        self.call.took.saturating_sub(self.usual.filter(|_| !self.is_steady).unwrap_or(0))
    }

    fn is_explained_by(&self, time: Nanos) -> bool {
        time > 0 && time >= self.excess() / 2
    }

    /// Another thread's call that lasted through most of this one.
    fn has_blocker(&self) -> bool {
        let interval =
            |call: &CallInfo| Interval { start: call.start, end: call.start + call.took };
        self.others.iter().any(|other| {
            other.start < self.call.start
                && CallKind::of(&other.span) != CallKind::SetUp
                && self.is_explained_by(interval(other).overlap(&interval(&self.call)))
        })
    }

    pub(crate) fn evidence(&self) -> Option<Evidence> {
        let Self { call, kind, usage, .. } = self;
        let by_us = micros(self.excess());
        let Usage { minor_faults: minor, major_faults: major, sleeps, preemptions, .. } = *usage;
        let away = usage.away();
        let away_us = micros(usage.away());
        // Read-ahead turns most faults on a cold file into minor ones that sleep.
        let is_reading =
            call.memory.as_deref() == Some(CallInfo::MAPPED_FILE) && minor > 0 && sleeps > 0;
        let is_paging = (major > 0 || is_reading)
            && (*kind != CallKind::Gap || self.is_explained_by(away))
            || self.is_explained_by(minor.saturating_mul(MINOR_FAULT));
        let is_asleep = sleeps > 0 && self.is_explained_by(away);
        let is_first = self.usual.is_none();
        let is_waiting = kind.can_wait() && self.outstanding.is_some();
        Some(match kind {
            _ if self.is_hang => Evidence::GivenUp { after_us: micros(call.took) },
            _ if self.is_explained_by(usage.run_queue) => {
                Evidence::RunQueue { waited_us: micros(usage.run_queue), cpu: None, preemptions }
            }
            CallKind::Gap | CallKind::Copy if is_paging => Evidence::PageFaults { minor, major },
            CallKind::Gap => return None,
            _ if is_asleep && !is_waiting && self.has_blocker() => {
                Evidence::AsleepInCall { asleep_us: away_us, sleeps }
            }
            _ if is_waiting && !is_first && !self.is_steady && !self.gpu_users.is_empty() => {
                Evidence::SharedGpu { by_us }
            }
            _ if is_waiting => Evidence::OwnGpuWork { by_us },
            // Each load is of other code, so an earlier one's time says little.
            CallKind::SetUp if self.is_early && !call.span.starts_with("cuGraph") => {
                Evidence::FirstTime { in_call_us: micros(call.took) }
            }
            // Code is loaded when it is first needed, whenever that comes.
            _ if is_first
                && (self.is_early && *kind != CallKind::Synchronize
                    || matches!(kind, CallKind::SetUp | CallKind::Launch)) =>
            {
                Evidence::FirstTime { in_call_us: micros(call.took) }
            }
            _ if is_paging => Evidence::PageFaults { minor, major },
            _ if is_asleep => Evidence::AsleepInCall { asleep_us: away_us, sleeps },
            _ if self.is_explained_by(away) => Evidence::Away { away_us, preemptions },
            _ => Evidence::SpinningInCall { on_cpu_us: by_us },
        })
    }

    pub(crate) fn cause(&self) -> Cause {
        Cause::of(self.evidence())
    }

    fn severity(&self) -> (u64, Nanos) {
        (self.frames_missed, self.excess())
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Stalls {
    /// The worst first.
    pub(crate) kept: Vec<Stall>,
    pub(crate) omitted: u64,
    pub(crate) costs: BTreeMap<Cause, StallCost>,
}

/// Of one cause.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct StallCost {
    pub(crate) incidents: u64,
    /// Those of them that were not steady.
    pub(crate) stalls: u64,
    pub(crate) frames_missed: u64,
    pub(crate) worst: Stall,
}

impl Stalls {
    pub(crate) fn add(&mut self, stall: Stall) {
        let is_same = |other: &mut Stall| {
            other.is_hang
                && (other.call.thread_id, other.call.start)
                    == (stall.call.thread_id, stall.call.start)
        };
        let is_new = !stall.is_hang || self.kept.extract_if(.., is_same).count() == 0;
        let first = || StallCost { worst: stall.clone(), ..StallCost::default() };
        let cost = self.costs.entry(stall.cause()).or_insert_with(first);
        cost.incidents = cost.incidents.saturating_add(is_new.into());
        cost.stalls = cost.stalls.saturating_add((is_new && !stall.is_steady).into());
        cost.frames_missed = cost.frames_missed.saturating_add(stall.frames_missed);
        if stall.severity() > cost.worst.severity() {
            cost.worst = stall.clone();
        }
        self.kept
            .insert(self.kept.partition_point(|worse| worse.severity() >= stall.severity()), stall);
        self.omitted += self.kept.drain(self.kept.len().min(KEPT)..).count() as u64;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::time::MILLISECOND as MS;

    /// Of a call that took 10 ms on the CPU, and usually none.
    fn cause(function: &str, change: impl Fn(&mut Stall)) -> Cause {
        let call = CallInfo {
            span: function.into(),
            start: 100 * MS,
            took: 10 * MS,
            has_returned: true,
            ..CallInfo::default()
        };
        let kind = if function.is_empty() { CallKind::Gap } else { CallKind::of(function) };
        let mut stall = Stall {
            call,
            kind,
            usual: Some(0),
            usage: Usage { busy: 10 * MS, on_cpu: 10 * MS, ..Usage::default() },
            ..Stall::default()
        };
        change(&mut stall);
        stall.cause()
    }

    fn sleep(stall: &mut Stall) {
        stall.usage.on_cpu = 0;
        stall.usage.sleeps = 1;
    }

    #[test]
    fn the_threads_counters_come_before_any_other_explanation() {
        for function in ["", "cuLaunchKernel", "cuCtxSynchronize"] {
            assert_eq!(
                cause(function, |it| (it.usage.run_queue, it.outstanding) =
                    (9 * MS, Some("a".into()))),
                Cause::Preempted
            );
        }
        for function in ["", "cuMemcpyHtoD"] {
            assert_eq!(
                cause(function, |it| (_, it.usage.major_faults) = (sleep(it), 1)),
                Cause::PageFault
            );
        }
        let copy_from = |memory: &str| {
            cause("cuMemcpyHtoD", |it| {
                (_, it.usage.minor_faults, it.call.memory) = (sleep(it), 1, Some(memory.into()))
            })
        };
        assert_eq!(
            [CallInfo::MAPPED_FILE, "pageable"].map(copy_from),
            [Cause::PageFault, Cause::DriverBlocked]
        );
        assert_eq!(cause("", sleep), Cause::Unknown);
        assert_eq!(cause("", |it| it.usage.major_faults = 1), Cause::Unknown);
    }

    #[test]
    fn a_wait_is_the_programs_own_unless_the_same_work_met_other_users() {
        let wait = |usual, users: u32| {
            let users = Vec::from_iter((0..users).map(|pid| Process { pid, name: None }));
            cause("cuStreamSynchronize", |it| {
                (it.outstanding, it.usual, it.gpu_users) = (Some("a".into()), usual, users.clone())
            })
        };
        assert_eq!(
            [wait(Some(0), 0), wait(None, 1), wait(Some(0), 1)],
            [Cause::SlowKernel, Cause::SlowKernel, Cause::GpuBusy]
        );
        assert_eq!(cause("cuStreamSynchronize", |_| {}), Cause::DriverBlocked);
    }

    #[test]
    fn setting_something_up_is_start_up_only_at_first() {
        let first = |function| cause(function, |it| it.usual = None);
        for function in
            ["cuGraphInstantiateWithFlags", "cuModuleLoadData", "cuDevicePrimaryCtxRetain"]
        {
            assert_eq!(
                [first(function), cause(function, |_| {})],
                [Cause::Startup, Cause::DriverBlocked]
            );
        }
        let early = |function| cause(function, |it| it.is_early = true);
        assert_eq!(
            ["cuLibraryLoadData", "cuGraphInstantiate"].map(early),
            [Cause::Startup, Cause::DriverBlocked]
        );
        for function in [
            "cuModuleUnload",
            "cuLibraryUnload",
            "cuLinkDestroy",
            "cuDevicePrimaryCtxGetState",
            "cuDevicePrimaryCtxRelease",
        ] {
            assert_eq!(first(function), Cause::DriverBlocked, "{function}");
        }
    }

    #[test]
    fn a_first_call_is_start_up_unless_another_threads_held_it_up() {
        let first =
            |function, is_early| cause(function, |it| (it.usual, it.is_early) = (None, is_early));
        assert_eq!(first("cuMemAlloc", true), Cause::Startup);
        assert_eq!(
            [first("cuMemAlloc", false), first("cuEventSynchronize", true)],
            [Cause::DriverBlocked; 2]
        );
        let beside = |span: &str, start| {
            let other = CallInfo {
                span: span.into(),
                start: start * MS,
                took: 20 * MS,
                ..CallInfo::default()
            };
            cause("cuLaunchKernel", |it| {
                (_, it.usual, it.others) = (sleep(it), None, vec![other.clone()])
            })
        };
        assert_eq!(beside("cuMemcpyDtoH", 95), Cause::DriverBlocked);
        assert_eq!(
            [beside("cuMemcpyDtoH", 81), beside("cuMemcpyDtoH", 101), beside("cuModuleLoad", 95)],
            [Cause::Startup; 3]
        );
    }
}

//! The rules for a long wait for results: the stages started late or ran long, or the frame thread
//! was slow to notice that they had ended.

use super::case::{Case, Delay};
use super::{host, throttling};
use crate::base::span::{Activity, Span, SpanKey, UNPACK};
use crate::base::time::{Nanos, micros};
use crate::base::usage::Usage;
use crate::diagnose::{Blame, Evidence};
use crate::timing::{Interval, Measure};

/// Where the time of a wait went, along the path from `unpack` to the stage that was awaited.
struct Breakdown {
    /// How much longer than usual the stages on the path were queued, in all.
    started_late_by: Nanos,
    /// The stage on the path whose run time grew the most, and by how much.
    slowest_stage: usize,
    ran_long_by: Nanos,
    /// How long the wait went on after the awaited stage had ended.
    unnoticed_for: Nanos,
}

impl Breakdown {
    fn new(case: &Case, delay: Delay, awaited: usize) -> Self {
        let path: &[usize] = if awaited == UNPACK { &[UNPACK] } else { &[UNPACK, awaited] };
        let mut started_late_by = 0;
        let mut slowest_stage = UNPACK;
        let mut ran_long_by = 0;
        for &stage in path {
            let queued = case.record.queued(stage, case.roles);
            started_late_by += delay.excess_of(Measure::Queued(stage as u8), queued);
            let extra = extra_run_time(case, delay, stage);
            if extra >= ran_long_by {
                slowest_stage = stage;
                ran_long_by = extra;
            }
        }
        let wait = Interval::of(&delay.span);
        let unnoticed_for =
            wait.end.saturating_sub(case.record.kernels[awaited].end.max(wait.start));
        Self { started_late_by, slowest_stage, ran_long_by, unnoticed_for }
    }
}

/// Explains a wait for results. If one stage ran long, that stage is blamed in place of the wait.
pub(super) fn explain_wait(case: &Case, delay: Delay) -> Blame {
    let Some(awaited) = awaited_stage(case, delay) else { return case.blame(delay.span, None) };
    let breakdown = Breakdown::new(case, delay, awaited);
    let Breakdown { started_late_by, ran_long_by, unnoticed_for, .. } = breakdown;

    if unnoticed_for >= started_late_by.max(ran_long_by) {
        let is_explained = delay.is_explained_by(unnoticed_for);
        let evidence = if is_explained { host::frame_thread(case, delay) } else { None };
        return case.blame(delay.span, evidence);
    }
    if !delay.is_explained_by(started_late_by + ran_long_by) {
        return case.blame(delay.span, None);
    }
    if case.info.is_on_gpu() {
        explain_gpu_stages(case, delay, &breakdown)
    } else {
        explain_cpu_branch(case, delay, awaited)
    }
}

/// Returns the stage that the wait names, or else the one that ended last.
fn awaited_stage(case: &Case, delay: Delay) -> Option<usize> {
    let record = case.record;
    match delay.span.key.stage.map(usize::from) {
        Some(stage) if stage < record.stages => Some(stage),
        _ => (0..record.stages).max_by_key(|&stage| record.kernels[stage].end),
    }
}

fn extra_run_time(case: &Case, delay: Delay, stage: usize) -> Nanos {
    delay.excess_of(Measure::Ran(stage as u8), case.record.kernels[stage].ran())
}

fn explain_gpu_stages(case: &Case, delay: Delay, breakdown: &Breakdown) -> Blame {
    let &Breakdown { started_late_by, slowest_stage, ran_long_by, .. } = breakdown;
    if started_late_by > ran_long_by {
        let late_by_us = micros(started_late_by);
        let evidence = if case.context.conditions.was_rail_gated {
            Evidence::RailGated { late_by_us }
        } else {
            Evidence::StartedLate { late_by_us }
        };
        return case.blame(delay.span, Some(evidence));
    }
    let slowest_ran = case.record.kernels[slowest_stage].ran();
    if let Some(throttled) = throttling::gpu(case, delay, slowest_ran) {
        return case.blame(delay.span, Some(throttled));
    }
    // Several kernels that slow down at once are sharing the GPU with other work.
    let ran_long = |&stage: &usize| extra_run_time(case, delay, stage) >= ran_long_by / 2;
    let kernels = (0..case.record.stages).filter(ran_long).count() as u32;
    if kernels > 1 && !delay.is_steady {
        let evidence = Evidence::StretchedTogether { kernels, by_us: micros(ran_long_by) };
        return case.blame(delay.span, Some(evidence));
    }
    blame_stage(case, slowest_stage, ran_long_by)
}

/// Explains a wait for a branch of the CPU backend, which is a thread with counters of its own.
fn explain_cpu_branch(case: &Case, delay: Delay, awaited: usize) -> Blame {
    if let Some(evidence) = branch_thread(case, delay, awaited) {
        return case.blame(delay.span, Some(evidence));
    }
    let record = case.record;
    if delay.is_steady {
        let longest = (0..record.stages).max_by_key(|&stage| usual_run_time(case, stage));
        let longest = longest.unwrap_or(awaited);
        return blame_stage(case, longest, record.kernels[longest].ran());
    }
    let computed = record.helper.on_cpu.min(record.kernels[awaited].ran());
    let extra = delay.excess_of(Measure::Ran(awaited as u8), computed);
    if delay.is_explained_by(extra) {
        return blame_stage(case, awaited, extra);
    }
    case.blame(delay.span, None)
}

/// Returns evidence that the awaited branch's thread was held up, or ran on a slower clock.
fn branch_thread(case: &Case, delay: Delay, awaited: usize) -> Option<Evidence> {
    let record = case.record;
    let usage = record.helper;
    let mut run_queue = usage.run_queue;
    if delay.is_steady {
        // With few CPUs the branches wait for one another, which is not preemption by other work.
        let siblings = (1..record.stages).filter(|&stage| stage != awaited);
        run_queue =
            run_queue.saturating_sub(siblings.map(|stage| usual_run_time(case, stage)).sum());
    }
    let counted = Usage { run_queue, ..usage };
    if let Some(evidence) = host::counters(delay, counted, Measure::HelperRunQueue, None) {
        return Some(evidence);
    }
    let away = usage.away().saturating_sub(usage.run_queue);
    if !delay.is_within_noise() && delay.is_explained_by(away) {
        return Some(Evidence::Away { away_us: micros(away), preemptions: usage.preemptions });
    }
    throttling::cpu(case, delay, record.kernels[awaited].ran())
}

/// Returns the stage's usual run time, but no more than it took in this frame.
fn usual_run_time(case: &Case, stage: usize) -> Nanos {
    let usual = case.baseline().of(Measure::Ran(stage as u8)).unwrap_or(0);
    usual.min(case.record.kernels[stage].ran())
}

/// Blames a stage that ran `extra` longer than usual, as the span `kernel(NAME)`.
fn blame_stage(case: &Case, stage: usize, extra: Nanos) -> Blame {
    let kernel = case.record.kernels[stage];
    let key = SpanKey::of_stage(Activity::KERNEL, stage);
    Blame {
        span: Span { key, start: kernel.last_block, took: kernel.ran() },
        usual: case.baseline().of(Measure::Ran(stage as u8)),
        evidence: Some(Evidence::RanLong { by_us: micros(extra) }),
        is_steady: false,
    }
}

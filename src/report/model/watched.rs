//! Turns a summary into the report on a watched program, whose stalls and CUDA calls take the place
//! of a pipeline's incidents and spans.

use std::cmp::Reverse;

use super::blame::{Against, BlameSummary};
use super::causes::RankedCause;
use super::incidents::IncidentSummary;
use super::process::{ProcessSummary, StallContext};
use super::summary::Summary;
use super::times::NamedTimes;
use super::verdict::Verdict;
use crate::base::local_time::LocalTime;
use crate::base::time::micros;
use crate::diagnose::{Cause, Stall, period_between};
use crate::timing::ProcessEnd;

/// Does nothing unless the summary's source is a watched process.
pub(super) fn apply(summary: &mut Summary, end: Option<ProcessEnd>) {
    let Some(process) = summary.info.watched.clone() else { return };
    let process = ProcessSummary::new(process, end);
    let mut stalls: Vec<_> = summary.aggregates.stalls.kept.iter().collect();
    stalls.sort_by_key(|stall| stall.call.start);

    let causes = ranked_causes(summary, &stalls);
    summary.verdict = Verdict { text: verdict_text(summary, &causes), steadily_late: None, causes };
    summary.incidents = stalls.iter().map(|stall| incident(summary, stall)).collect();
    summary.incidents_omitted = summary.aggregates.stalls.omitted;
    summary.spans = calls_slowest_first(&process.end);
    summary.records_dropped = process.end.records_lost;
    summary.process = Some(process);
}

/// Ranks the causes by their cost. `startup` comes last, since every program has those stalls.
fn ranked_causes(summary: &Summary, stalls_in_order: &[&Stall]) -> Vec<RankedCause> {
    let mut causes = Vec::new();
    for (&cause, cost) in &summary.aggregates.stalls.costs {
        let of_this_cause = stalls_in_order.iter().filter(|stall| stall.cause() == cause);
        let starts: Vec<_> = of_this_cause.map(|stall| stall.call.start).collect();
        causes.push(RankedCause {
            cause,
            against: Against::Latency,
            frames_missed: cost.frames_missed,
            incidents: cost.incidents,
            period_us: period_between(&starts, 0).map(micros),
            worst_source: summary.info.source.name.clone(),
            worst_frame: cost.worst.frame,
            example: Some(cost.worst.call.to_string()),
            worst: BlameSummary::of_stall(&summary.info, &cost.worst),
        });
    }
    causes.sort_by_key(|entry| {
        (entry.cause == Cause::Startup, Reverse((entry.frames_missed, entry.incidents)))
    });
    causes
}

fn verdict_text(summary: &Summary, ranked: &[RankedCause]) -> String {
    let mut total = 0_u64;
    let mut main_cause = None;
    for entry in ranked {
        let stalls = summary.aggregates.stalls.costs[&entry.cause].stalls;
        if entry.cause != Cause::Startup && stalls > 0 {
            total = total.saturating_add(stalls);
            main_cause.get_or_insert((entry.cause, stalls));
        }
    }

    let mut sentences = Vec::new();
    // The verdict on the frames applies only if the program's frames were marked.
    if summary.frames.total > 0 {
        sentences.push(summary.verdict.text.clone());
    }
    sentences.push(format!("Stalls after the start-up: {total}."));
    if let Some((cause, stalls)) = main_cause {
        sentences.push(format!("Main cause: {cause} ({stalls})."));
    }
    sentences.join(" ")
}

fn incident(summary: &Summary, stall: &Stall) -> IncidentSummary {
    IncidentSummary {
        source: summary.info.source.name.clone(),
        frame: stall.frame,
        time: LocalTime(summary.unix_ms(stall.call.start)),
        blame: BlameSummary::of_stall(&summary.info, stall),
        against: Against::Latency,
        first_frame: stall.frame,
        last_frame: stall.frame,
        frames_missed: stall.frames_missed,
        latency_us: stall.frame.map(|_| micros(stall.latency)),
        stall: Some(StallContext::of(stall)),
    }
}

fn calls_slowest_first(end: &ProcessEnd) -> Vec<NamedTimes> {
    let mut calls: Vec<_> =
        end.calls.iter().map(|(name, times)| NamedTimes::new(name, times)).collect();
    let max_us = |call: &NamedTimes| call.took_us.max.unwrap_or(0.0);
    calls.sort_by(|a, b| max_us(b).total_cmp(&max_us(a)));
    calls
}

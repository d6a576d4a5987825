//! The rules for a user's own loop, whose every span has its own counters.

use super::case::{Case, Delay};
use super::{host, throttling};
use crate::base::span::{Activity, Span};
use crate::base::time::{Nanos, micros};
use crate::diagnose::evidence::{major_fault_time, minor_fault_time_within};
use crate::diagnose::{Blame, Evidence};
use crate::timing::{Measure, Outcome, Record, SpanUsage};

type Usages = [(Activity, SpanUsage)];

/// Explains what was wrong with a frame, and with any gap before it.
pub(super) fn blame_trouble(case: &Case) -> Blame {
    let record = case.record;
    if record.outcome == Outcome::Failed {
        return blame_failure(case);
    }
    if record.gap.frames() == 0 {
        return blame_latency(case);
    }
    let for_gap = blame_gap(case);
    if record.outcome == Outcome::OnTime {
        return for_gap;
    }
    // A late frame's blame cannot name a span of the frame before, which has its own finding.
    let for_latency = blame_latency(case);
    let is_gap_worse =
        for_gap.key().activity == Activity::SOURCE && for_gap.excess() > for_latency.excess();
    if is_gap_worse { for_gap } else { for_latency }
}

/// Explains the frame's own latency.
pub(super) fn blame_latency(case: &Case) -> Blame {
    let is_steady = is_usually_over(case, case.record, case.info.deadline);
    match largest_delay(case, case.record.own_spans(), is_steady) {
        Some(delay) => explain(case, delay, &case.context.span_usage),
        None => Blame::default(),
    }
}

/// Blames the span that was given up, or else the slowest span of a frame that the program failed.
fn blame_failure(case: &Case) -> Blame {
    let usages = &case.context.span_usage;
    if let Some(span) = stuck_span(case.record, usages) {
        return explain(case, Delay::new(span, case.baseline(), false), usages);
    }
    Blame { evidence: Some(Evidence::MarkedFailed), is_steady: false, ..blame_latency(case) }
}

/// Returns the span in which a frame was given up, if it was.
pub(in crate::diagnose) fn stuck_span(record: &Record, usages: &Usages) -> Option<Span> {
    record.spans.as_slice().iter().copied().find(|&span| usage_of(span, usages).stuck > 0)
}

/// Explains why no frame began when one was due: by the previous frame, or by the time since.
fn blame_gap(case: &Case) -> Blame {
    let record = case.record;
    let period = case.info.period().unwrap_or(0);
    let none = Span { key: Activity::SOURCE.into(), start: record.complete_at, took: 0 };
    let spans = record.spans.as_slice();
    let between = spans.iter().copied().find(|span| span.key == none.key).unwrap_or(none);

    if let Some((previous, usages)) = &case.context.previous_frame {
        let spans = previous.spans.as_slice().iter().copied();
        let spans = spans.filter(|span| !case.info.is_before_dequeue(span.key.activity));
        let length: Nanos = spans.clone().map(|span| span.took).sum();
        // In a loop whose frames overlap, a long frame need not hold the next one up.
        let was_in_the_way =
            previous.done_at <= record.dequeued_at && length > period.max(between.took);
        let is_steady = was_in_the_way && is_usually_over(case, previous, period);
        let missed_time = period.saturating_mul(record.gap.frames());
        let least_excess = missed_time.max(between.took) / 2;
        if let Some(delay) = largest_delay(case, spans, is_steady)
            && (was_in_the_way || delay.excess >= least_excess)
        {
            return explain(case, delay, usages);
        }
    }
    let delay = Delay::new(between, case.baseline(), false);
    Blame { usual: None, ..explain(case, delay, &case.context.span_usage) }
}

/// Returns whether the usual frame takes longer than `limit`, and this one was not far slower.
fn is_usually_over(case: &Case, record: &Record, limit: Nanos) -> bool {
    let usual = case.baseline().of(Measure::Latency);
    usual.is_some_and(|usual| usual > limit && record.latency() < 2 * usual)
}

fn largest_delay<'a>(
    case: &'a Case,
    spans: impl Iterator<Item = Span>,
    is_steady: bool,
) -> Option<Delay<'a>> {
    spans.map(|span| Delay::new(span, case.baseline(), is_steady)).max_by_key(|delay| delay.excess)
}

fn usage_of(span: Span, usages: &Usages) -> SpanUsage {
    let entry = usages.iter().find(|(activity, _)| *activity == span.key.activity);
    entry.map(|&(_, usage)| usage).unwrap_or_default()
}

fn explain(case: &Case, delay: Delay, usages: &Usages) -> Blame {
    let evidence = evidence(case, delay, &usage_of(delay.span, usages));
    Blame { is_steady: delay.is_steady, ..case.blame(delay.span, evidence) }
}

/// Tries each rule in turn. A thread also sleeps for a stop, a major fault or a garbage collector's
/// lock, and also runs for minor faults or its own collection, so those rules come first.
fn evidence(case: &Case, delay: Delay, usage: &SpanUsage) -> Option<Evidence> {
    let key = delay.span.key;
    if usage.stuck > 0 {
        return Some(Evidence::GivenUp { after_us: micros(usage.stuck) });
    }
    if let Some(stopped) = host::stopped(case, delay) {
        return Some(stopped);
    }
    if delay.is_explained_by(usage.collecting) {
        return Some(Evidence::GarbageCollection { for_us: micros(usage.collecting) });
    }
    match key.activity {
        Activity::PREVIOUS_FRAME => {
            return Some(Evidence::Overrun { by_us: micros(delay.span.took) });
        }
        Activity::WAKING => return Some(Evidence::Stale { by_us: micros(delay.excess) }),
        // A named span that changed threads may have done anything on either of them.
        Activity::OWN_CODE if delay.is_explained_by(usage.across_threads) => {
            return Some(Evidence::HandedOver { by_us: micros(delay.excess) });
        }
        _ => {}
    }

    let SpanUsage { minor_faults: minor, major_faults: major, sleeps, preemptions, .. } = *usage;
    let run_queue = delay.excess_of(Measure::SpanRunQueue(key), usage.run_queue);
    let on_cpu = delay.excess_of(Measure::SpanOnCpu(key), usage.on_cpu);
    let off_cpu = delay.excess_of(Measure::SpanOffCpu(key), usage.off_cpu);
    let more_faults = delay.excess_of(Measure::SpanFaults(key), minor);
    // A major fault on swap that is compressed in memory costs CPU time, as a minor one does.
    let faulting = minor_fault_time_within(more_faults.saturating_add(major), usage.in_kernel);
    let fault_time = faulting.min(on_cpu).saturating_add(major_fault_time(major, off_cpu));

    if delay.is_explained_by(run_queue) {
        Some(Evidence::RunQueue { waited_us: micros(usage.run_queue), cpu: None, preemptions })
    } else if delay.is_explained_by(fault_time) {
        Some(Evidence::PageFaults { minor, major })
    } else if delay.is_explained_by(on_cpu) {
        let computed =
            Evidence::Computed { by_us: micros(on_cpu), in_kernel_us: micros(usage.in_kernel) };
        Some(throttling::cpu(case, delay, usage.on_cpu).unwrap_or(computed))
    } else if !delay.is_explained_by(off_cpu) || is_run_queue_unknown(case, usage) {
        None
    } else if sleeps > 0 {
        Some(Evidence::Slept { by_us: micros(off_cpu), sleeps })
    } else {
        Some(Evidence::Away { away_us: micros(off_cpu), preemptions })
    }
}

/// Where Linux does not count a thread's waits for a CPU, they cannot be told from its sleeps.
fn is_run_queue_unknown(case: &Case, usage: &SpanUsage) -> bool {
    !case.info.counts_run_queue() && usage.sleeps > 0 && usage.preemptions > 0
}

//! From a frame's spans, kernels and counters to a span and its evidence. Evidence counts only if
//! it accounts for a good part of the delay: no evidence beats a guess.

use super::{Blame, Cause, Evidence, Finding};
use crate::base::span::{Activity, Span, SpanKey, UNPACK};
use crate::base::time::{MICROSECOND, Nanos, micros};
use crate::base::usage::Usage;
use crate::timing::{
    Baseline, Conditions, Interval, Measure, Names, Outcome, Record, Role, RunInfo, SourceKind,
    Timestamp,
};

/// A smaller delay is within the noise of cold caches, so only a counter can explain it.
const LEAST_INFERRED: Nanos = 100 * MICROSECOND;
/// The most that a minor fault is taken to cost. It may map sixteen pages, under a hypervisor.
pub(super) const MINOR_FAULT: Nanos = 25 * MICROSECOND;

/// Tegra's losses are counted once its pace is back, which can take so many frames.
const STALL_SHADOW: u32 = 8;

/// What is known beside a frame's record.
#[derive(Default)]
pub(super) struct Surroundings {
    pub(super) baseline: Baseline,
    pub(super) conditions: Conditions,
    /// The process was last stopped at some time within this.
    pub(super) stop: Interval,
    /// The counters of the frame before, if nothing was wrong with that.
    pub(super) calm_before: Option<Usage>,
    /// When the frame before was complete.
    pub(super) previous_at: Option<Nanos>,
    /// For so many more records, lost frames may be the late count of a stall of our own.
    pub(super) stall_shadow: u32,
}

impl Surroundings {
    pub(super) fn move_past(&mut self, record: &Record, finding: Option<&Finding>) {
        self.calm_before = finding.is_none().then_some(record.usage);
        self.previous_at = Some(record.complete_at);
        let is_own_stall = finding.is_some_and(|it| {
            it.missed() > 0 && it.blame.span.took > 0 && it.blame.cause() != Cause::Camera
        });
        self.stall_shadow =
            if is_own_stall { STALL_SHADOW } else { self.stall_shadow.saturating_sub(1) };
    }
}

pub(super) struct Case<'a> {
    /// Its kernels are on the host's clock.
    pub(super) record: &'a Record,
    pub(super) info: &'a RunInfo,
    pub(super) names: &'a Names,
    pub(super) around: &'a Surroundings,
}

/// The time to be explained.
#[derive(Clone, Copy)]
struct Delay<'a> {
    span: Span,
    excess: Nanos,
    /// What the excess is over: nothing, in a pipeline that is steadily late.
    usual: &'a Baseline,
    is_steady: bool,
}

impl Delay<'_> {
    fn is_explained_by(&self, time: Nanos) -> bool {
        time > 0 && time >= self.excess / 2
    }
}

impl Case<'_> {
    /// For what was wrong with this frame, and with those that were missed just before it.
    pub(super) fn blame_for_trouble(&self) -> Blame {
        let all_spans = self.record.spans.as_slice().iter().copied();
        self.overdue().or_else(|| self.only_lost()).unwrap_or_else(|| self.blame(all_spans))
    }

    /// For this frame alone.
    pub(super) fn blame_for_latency(&self) -> Blame {
        self.overdue().unwrap_or_else(|| self.blame(self.record.own_spans()))
    }

    /// Picks one of `spans`: the one with the largest excess over its usual time.
    fn blame(&self, spans: impl Iterator<Item = Span>) -> Blame {
        let record = self.record;
        let baseline = &self.around.baseline;
        let nothing = Baseline::default();
        let over_usual = |span: &Span| baseline.excess(Measure::Span(span.key), span.took);
        // Where the usual times alone miss the deadline or the next frame, a little excess is not
        // the reason.
        let usual_time = |spans: &mut dyn Iterator<Item = Span>| {
            spans.map(|span| span.took - over_usual(&span)).sum::<Nanos>()
        };
        let usual_latency = usual_time(&mut record.own_spans());
        let is_decoding = |span: &Span| self.names.role(span.key.activity) == Role::Decoding;
        let is_work =
            |span: &Span| !self.info.is_before_dequeue(span.key.activity) && !is_decoding(span);
        // The decoder works on one frame while this thread works on the one before.
        let usual_work = usual_time(&mut record.own_spans().filter(is_work))
            .max(usual_time(&mut record.own_spans().filter(is_decoding)));
        let is_too_slow = usual_latency > self.info.deadline
            || self.info.period().is_some_and(|period| usual_work > period);
        let is_steady =
            is_too_slow && record.latency() < 2 * usual_latency && !record.follows_silence();
        let usual = if is_steady { &nothing } else { baseline };
        let rank = |span: &Span| {
            (
                span.key.activity == Activity::NO_SLOT,
                usual.excess(Measure::Span(span.key), span.took),
            )
        };
        let Some(span) = spans.max_by_key(rank) else { return Blame::default() };

        let delay = Delay { span, excess: rank(&span).1, usual, is_steady };
        Blame { is_steady, ..self.explain(delay) }
    }

    /// A frame that is late within its deadline was due in a gap.
    fn overdue(&self) -> Option<Blame> {
        let record = self.record;
        let is_overdue = record.outcome == Outcome::Late
            && record.latency() <= self.info.deadline
            && !record.follows_silence();
        is_overdue.then(|| self.without_delay(Some(Evidence::CatchingUp)))
    }

    /// For lost frames whose time no span covers, as they were counted after it.
    fn only_lost(&self) -> Option<Blame> {
        let record = self.record;
        let is_only_lost = record.outcome == Outcome::OnTime
            && record.gap.lost > 0
            && record.gap.corrupt == 0
            && !self.info.source.saved
            && !record.follows_silence()
            && self.time_before_frame() < self.info.period()? / 2;
        let evidence = Some(Evidence::Lost { frames: record.gap.lost });
        is_only_lost.then(|| self.without_delay(evidence.filter(|_| self.around.stall_shadow == 0)))
    }

    fn without_delay(&self, evidence: Option<Evidence>) -> Blame {
        let span = Span { key: Activity::SOURCE.into(), start: self.record.complete_at, took: 0 };
        Blame { span, usual: None, evidence, is_steady: false }
    }

    /// From when the first frame of those before it was due.
    fn time_before_frame(&self) -> Nanos {
        let first_start = self.record.spans.as_slice().iter().map(|span| span.start).min();
        first_start.map_or(0, |start| self.record.complete_at.saturating_sub(start))
    }

    fn explain(&self, delay: Delay) -> Blame {
        let record = self.record;
        let span = delay.span;
        let is_wait = span.key.activity == Activity::WAITING
            || self.names.role(span.key.activity) == Role::Synchronize;
        let burst = self.burst(span);
        match span.key.activity {
            _ if record.outcome == Outcome::Failed => self.on(span, None),
            Activity::NO_SLOT => {
                self.on(span, Some(Evidence::NoFreeSlot { slots: self.info.work.slots }))
            }
            _ if self.info.source.saved
                && record.gap.lost > 0
                && record.outcome == Outcome::OnTime =>
            {
                self.on(span, Some(Evidence::NotSaved { frames: record.gap.lost }))
            }
            _ if self.was_stopped(delay) => self.on(
                span,
                Some(Evidence::Stopped { at_most_us: micros(self.around.stop.length()) }),
            ),
            Activity::SOURCE if record.follows_silence() => {
                let silent = Evidence::Silent { for_us: micros(span.took) };
                self.on(span, Some(self.starved_source(delay).unwrap_or(silent)))
            }
            _ if record.outcome == Outcome::OnTime && record.gap.corrupt > record.gap.skipped => {
                self.on(span, Some(Evidence::Damaged { frames: record.gap.corrupt }))
            }
            _ if burst.is_some() => self.on(span, burst),
            Activity::SOURCE => self.on(span, Some(self.delivered_late(delay, span.took))),
            activity if self.names.role(activity) == Role::Decoding => {
                self.on(span, Some(Evidence::SlowDecoding { by_us: micros(delay.excess) }))
            }
            Activity::PREVIOUS_FRAME => self.on(span, Some(self.overrun(delay))),
            _ if is_wait => self.wait(delay),
            _ => self.on(span, self.on_host(delay)),
        }
    }

    fn on(&self, span: Span, evidence: Option<Evidence>) -> Blame {
        Blame {
            span,
            usual: self.around.baseline.of(Measure::Span(span.key)),
            evidence,
            is_steady: false,
        }
    }

    fn was_stopped(&self, delay: Delay) -> bool {
        delay.is_explained_by(self.around.stop.overlap(&Interval::of(&delay.span)))
    }

    /// It is the source's doing, unless the threads that hand its frames over were kept from a CPU.
    fn delivered_late(&self, delay: Delay, by: Nanos) -> Evidence {
        self.starved_source(delay).unwrap_or(Evidence::DeliveredLate { late_by_us: micros(by) })
    }

    fn starved_source(&self, delay: Delay) -> Option<Evidence> {
        let waited = self.record.driver_run_queue;
        delay
            .is_explained_by(waited)
            .then_some(Evidence::DriverRunQueue { waited_us: micros(waited) })
    }

    /// Frames came far quicker than their rate, and so were skipped or had to wait for one another.
    fn burst(&self, span: Span) -> Option<Evidence> {
        let record = self.record;
        let skipped = record.gap.skipped;
        let is_quick = |time: Nanos, intervals| {
            time.checked_div(intervals)
                .zip(self.info.period())
                .is_some_and(|(each, period)| each < period / 2)
        };
        let has_waited = span.key.activity == Activity::PREVIOUS_FRAME;
        let has_only_skipped = skipped > 0 && record.outcome == Outcome::OnTime;
        if !has_waited && !has_only_skipped
            || self.info.source.timestamp.point == Timestamp::SCHEDULE
        {
            return None;
        }
        let since_previous =
            self.around.previous_at.map(|at| record.complete_at.saturating_sub(at));
        let (frames, within) = match since_previous {
            _ if self.info.source.kind() == SourceKind::Pipe
                && is_quick(self.time_before_frame(), skipped) =>
            {
                (skipped + 1, self.time_before_frame())
            }
            Some(time) if is_quick(time, skipped + 1) => (skipped + 2, time),
            _ => return None,
        };
        Some(self.unread(frames).unwrap_or(Evidence::Burst { frames, within_us: micros(within) }))
    }

    /// A burst of so many `frames` is not their writer's doing, if they lay in the pipe while we
    /// could not read it.
    fn unread(&self, frames: u64) -> Option<Evidence> {
        let due_in = self.info.period()?.saturating_mul(frames);
        let end = self.record.complete_at;
        let stop = self.around.stop;
        let waited = self.record.driver_run_queue;
        if stop.overlap(&Interval { start: end.saturating_sub(due_in), end }) > due_in / 2 {
            return Some(Evidence::Stopped { at_most_us: micros(stop.length()) });
        }
        (waited > due_in / 2).then_some(Evidence::DriverRunQueue { waited_us: micros(waited) })
    }

    /// After a calm frame, the time went between its results and the wait for this one.
    fn overrun(&self, delay: Delay) -> Evidence {
        let counted = |usage| self.counted(delay, usage, Measure::RunQueue, Some(self.record.cpu));
        let between_frames = self
            .around
            .calm_before
            .and_then(|before| counted(before).or(counted(self.record.usage)));
        between_frames.unwrap_or(Evidence::Overrun { by_us: micros(delay.span.took) })
    }

    /// What Linux has counted outright.
    fn counted(
        &self,
        delay: Delay,
        usage: Usage,
        run_queue: Measure,
        cpu: Option<u32>,
    ) -> Option<Evidence> {
        let Usage { minor_faults: minor, major_faults: major, preemptions, .. } = usage;
        if delay.is_explained_by(delay.usual.excess(run_queue, usage.run_queue)) {
            return Some(Evidence::RunQueue {
                waited_us: micros(usage.run_queue),
                cpu,
                preemptions,
            });
        }
        let is_paging = major > 0 || delay.is_explained_by(minor.saturating_mul(MINOR_FAULT));
        is_paging.then_some(Evidence::PageFaults { minor, major })
    }

    /// The time was the frame thread's own.
    fn on_host(&self, delay: Delay) -> Option<Evidence> {
        let usage = self.record.usage;
        let activity = delay.span.key.activity;
        if let Some(counted) = self.counted(delay, usage, Measure::RunQueue, Some(self.record.cpu))
        {
            return Some(counted);
        }
        if delay.excess < LEAST_INFERRED {
            return None;
        }
        let away = self.around.baseline.excess(Measure::Away, usage.away());
        let sleeps = self.around.baseline.excess(Measure::Sleeps, usage.sleeps);
        let is_call = self.names.role(activity) != Role::Ours;
        let away_us = micros(away);
        let on_cpu_us = micros(delay.excess.saturating_sub(away));
        match (delay.is_explained_by(away), is_call) {
            (true, true) if usage.sleeps > 0 => Some(self.in_call(
                delay,
                Evidence::AsleepInCall { asleep_us: away_us, sleeps: sleeps.max(1) },
            )),
            // A camera's driver may hand a frame over well after its stamp.
            (true, _)
                if activity == Activity::WAKING
                    && self.info.source.driver.is_some()
                    && usage.preemptions == 0 =>
            {
                Some(self.delivered_late(delay, away))
            }
            (true, _) => Some(Evidence::Away { away_us, preemptions: usage.preemptions }),
            (false, _) if activity == Activity::WAKING => None,
            (false, _) => self.cpu_throttled(delay.span.took, delay).or(match activity {
                Activity::COMPUTING => Some(Evidence::RanLong { by_us: on_cpu_us }),
                _ if is_call && !delay.is_steady => {
                    Some(self.in_call(delay, Evidence::SpinningInCall { on_cpu_us }))
                }
                _ => None,
            }),
        }
    }

    /// In a run's first frame the driver may still have things to set up.
    fn in_call(&self, delay: Delay, evidence: Evidence) -> Evidence {
        if self.around.baseline.frames == 0 {
            Evidence::FirstFrame { in_call_us: micros(delay.span.took) }
        } else {
            evidence
        }
    }

    /// A wait is as long as the work that it waits for, or else the thread was slow to see the end.
    fn wait(&self, delay: Delay) -> Blame {
        let record = self.record;
        let span = delay.span;
        let last = || (0..record.stages).max_by_key(|&stage| record.kernels[stage].end);
        let Some(awaited) =
            span.key.stage.map(usize::from).filter(|&stage| stage < record.stages).or_else(last)
        else {
            return self.on(span, None);
        };
        let path = || [UNPACK].into_iter().chain((awaited != UNPACK).then_some(awaited));
        let late_by: Nanos = path()
            .map(|stage| {
                delay.usual.excess(Measure::Queued(stage as u8), record.queued(stage, self.names))
            })
            .sum();
        let (stretch, longest) =
            path().map(|stage| (self.stretch(delay, stage), stage)).max().unwrap_or_default();
        let unseen_for =
            Interval::of(&span).end.saturating_sub(record.kernels[awaited].end.max(span.start));

        if unseen_for >= late_by.max(stretch) {
            return self
                .on(span, self.on_host(delay).filter(|_| delay.is_explained_by(unseen_for)));
        }
        if !delay.is_explained_by(late_by + stretch) {
            return self.on(span, None);
        }
        if !self.info.is_on_gpu() {
            return self.on_helper(delay, awaited);
        }
        if late_by > stretch {
            let late_by_us = micros(late_by);
            let is_waking_up = self.around.conditions.was_rail_gated;
            return self.on(
                span,
                Some(if is_waking_up {
                    Evidence::RailGated { late_by_us }
                } else {
                    Evidence::StartedLate { late_by_us }
                }),
            );
        }
        if let Some(throttled) = self.gpu_throttled(record.kernels[longest].ran(), delay) {
            return self.on(span, Some(throttled));
        }
        let kernels = (0..record.stages)
            .filter(|&stage| self.stretch(delay, stage) >= stretch / 2)
            .count() as u32;
        match kernels > 1 && !delay.is_steady {
            true => {
                self.on(span, Some(Evidence::StretchedTogether { kernels, by_us: micros(stretch) }))
            }
            false => self.on_kernel(longest, stretch),
        }
    }

    fn stretch(&self, delay: Delay, stage: usize) -> Nanos {
        delay.usual.excess(Measure::Ran(stage as u8), self.record.kernels[stage].ran())
    }

    fn on_kernel(&self, stage: usize, stretch: Nanos) -> Blame {
        let kernel = self.record.kernels[stage];
        Blame {
            span: Span {
                key: SpanKey::of_stage(Activity::KERNEL, stage),
                start: kernel.last_block,
                took: kernel.ran(),
            },
            usual: self.around.baseline.of(Measure::Ran(stage as u8)),
            evidence: Some(Evidence::RanLong { by_us: micros(stretch) }),
            is_steady: false,
        }
    }

    /// The CPU backend's branches are threads, with counters of their own.
    fn on_helper(&self, delay: Delay, awaited: usize) -> Blame {
        let record = self.record;
        let usage = self.record.helper;
        let ran = |stage: usize| record.kernels[stage].ran();
        // With few CPUs the branches queue behind one another, which is nobody else's doing.
        let usual_ran = |stage: usize| {
            self.around.baseline.of(Measure::Ran(stage as u8)).unwrap_or(0).min(ran(stage))
        };
        let siblings: Nanos =
            (1..record.stages).filter(|&stage| stage != awaited).map(usual_ran).sum();
        let counted = if delay.is_steady {
            Usage { run_queue: usage.run_queue.saturating_sub(siblings), ..usage }
        } else {
            usage
        };
        let away = usage.away().saturating_sub(usage.run_queue);
        let is_away = delay.excess >= LEAST_INFERRED && delay.is_explained_by(away);
        let evidence = (self.counted(delay, counted, Measure::HelperRunQueue, None))
            .or(is_away
                .then(|| Evidence::Away { away_us: micros(away), preemptions: usage.preemptions }))
            .or_else(|| self.cpu_throttled(ran(awaited), delay));

        let computed =
            delay.usual.excess(Measure::Ran(awaited as u8), usage.on_cpu.min(ran(awaited)));
        let longest = (0..record.stages).max_by_key(|&stage| usual_ran(stage)).unwrap_or(awaited);
        match evidence {
            None if delay.is_steady => self.on_kernel(longest, ran(longest)),
            None if delay.is_explained_by(computed) => self.on_kernel(awaited, computed),
            evidence => self.on(delay.span, evidence),
        }
    }

    fn gpu_throttled(&self, took: Nanos, delay: Delay) -> Option<Evidence> {
        let slower = self.slower_clock(self.around.conditions.gpu_hz, Measure::GpuHz, took, delay);
        let evidence = |(hz, usual): (u64, u64)| Evidence::GpuClock {
            mhz: hz / 1_000_000,
            usual_mhz: usual / 1_000_000,
            celsius: self.celsius(),
        };
        slower.map(evidence).or(self.over_current())
    }

    fn cpu_throttled(&self, took: Nanos, delay: Delay) -> Option<Evidence> {
        let slower = self.slower_clock(
            self.around.conditions.cpu_limit_khz,
            Measure::CpuLimitKhz,
            took,
            delay,
        );
        let evidence = |(khz, usual): (u64, u64)| Evidence::CpuClock {
            mhz: khz / 1000,
            usual_mhz: usual / 1000,
            celsius: self.celsius(),
        };
        slower.map(evidence).or(self.over_current())
    }

    /// The clock and its usual rate, if at the usual one the delay would have been saved.
    fn slower_clock(
        &self,
        clock: Option<u64>,
        measure: Measure,
        took: Nanos,
        delay: Delay,
    ) -> Option<(u64, u64)> {
        let (clock, usual) = clock.zip(self.around.baseline.of(measure))?;
        let saved = took as f64 * (1.0 - clock as f64 / usual as f64);
        delay.is_explained_by(saved as Nanos).then_some((clock, usual))
    }

    /// The hardware cuts the clocks by itself then, too briefly for any file to show it.
    fn over_current(&self) -> Option<Evidence> {
        self.around
            .conditions
            .over_current_events
            .filter(|&events| events > 0)
            .map(|events| Evidence::OverCurrent { events })
    }

    fn celsius(&self) -> Option<f64> {
        self.around.conditions.millidegrees.map(|heat| heat as f64 / 1e3)
    }
}

//! Learns the usual times of a run, against which the diagnosis measures a delay.
//!
//! The baseline is a snapshot that is renewed only now and then, rather than with every frame. A
//! recording can therefore store each one, and any block of a recording can be diagnosed without
//! the blocks before it.

use std::collections::BTreeMap;

use super::{Calibration, Conditions, GpuClock, Names, Outcome, Record, RunInfo, SpanUsage};
use crate::base::span::{Activity, SpanKey};

/// A usual value is the median of this many frames. A stall does not move it, but a lasting change
/// does.
const WINDOW: usize = 128;
/// The number of frames between two baselines.
const RENEW_EVERY: u64 = 64;
/// Each of a run's first frames gives a new baseline, because the medians still change quickly.
const RENEW_EACH_UNTIL: u64 = 16;

/// A quantity that is measured for each frame. Times are in nanoseconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Measure {
    Latency,
    Span(SpanKey),
    /// For one stage, the time from when it could have started until its last block did.
    Queued(u8),
    /// For one stage, the time from the start of its last block until it ended.
    Ran(u8),
    /// The time during which the frame thread had work but was not running.
    Away,
    /// The time that the frame thread waited for a CPU.
    RunQueue,
    /// The frame thread's voluntary context switches.
    Sleeps,
    /// The time that the CPU backend's slowest branch waited for a CPU.
    HelperRunQueue,
    GpuHz,
    CpuLimitKhz,
    /// This and the next three are the fields of a [`SpanUsage`], for a span of a monitored loop.
    SpanOnCpu(SpanKey),
    SpanRunQueue(SpanKey),
    SpanOffCpu(SpanKey),
    SpanFaults(SpanKey),
}

/// The usual value of each measure, at one point of a run.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Baseline {
    /// How many frames had been learned from, not counting the warm-up.
    pub(crate) frames: u64,
    /// `None` if the stages run on the host.
    pub(crate) calibration: Option<Calibration>,
    pub(crate) usual: BTreeMap<Measure, u64>,
}

impl Baseline {
    /// Returns the measure's usual value, or `None` if no frame has had one.
    pub(crate) fn of(&self, measure: Measure) -> Option<u64> {
        self.usual.get(&measure).copied()
    }

    /// Returns by how much `value` exceeds the usual value, or all of `value` if there is none.
    pub(crate) fn excess(&self, measure: Measure, value: u64) -> u64 {
        value.saturating_sub(self.of(measure).unwrap_or(0))
    }
}

/// Turns one source's records into a series of baselines.
pub(crate) struct BaselineEstimator {
    roles: Names,
    frames: u64,
    /// `None` if the stages run on the host.
    clock: Option<GpuClock>,
    medians: BTreeMap<Measure, MovingMedian>,
}

impl BaselineEstimator {
    pub(crate) fn new(info: &RunInfo) -> Self {
        Self {
            roles: Names::new(info),
            frames: 0,
            clock: info.is_on_gpu().then(GpuClock::default),
            medians: BTreeMap::new(),
        }
    }

    /// Learns from the spans of a monitored loop's frame. Call it before [`learn`](Self::learn).
    pub(crate) fn learn_span_usage(&mut self, usages: &[(Activity, SpanUsage)]) {
        let mut add = |measure, value| self.medians.entry(measure).or_default().add(value);
        // The time between frames is measured only before a gap, so it has no usual value.
        for (activity, usage) in usages.iter().filter(|(other, _)| *other != Activity::SOURCE) {
            let key = SpanKey::from(*activity);
            add(Measure::SpanOnCpu(key), usage.on_cpu);
            add(Measure::SpanRunQueue(key), usage.run_queue);
            add(Measure::SpanOffCpu(key), usage.off_cpu);
            add(Measure::SpanFaults(key), usage.minor_faults);
        }
    }

    /// Learns from one frame, and returns a new baseline if one is due.
    pub(crate) fn learn(&mut self, record: &Record, conditions: &Conditions) -> Option<Baseline> {
        if !record.has_results() {
            return None;
        }
        let old_calibration = self.calibration();
        if let Some(clock) = &mut self.clock {
            clock.learn(record.work(), record.kernels());
        }
        let calibration = self.calibration();
        self.add_measures(&record.on_host_clock(calibration), conditions);

        let is_due = self.frames <= RENEW_EACH_UNTIL
            || self.frames.is_multiple_of(RENEW_EVERY)
            || calibration != old_calibration;
        if !is_due {
            return None;
        }
        let usual = self.medians.iter().map(|(&measure, values)| (measure, values.median()));
        Some(Baseline { frames: self.frames, calibration, usual: usual.collect() })
    }

    /// The record's kernel stamps must be on the host's clock.
    fn add_measures(&mut self, record: &Record, conditions: &Conditions) {
        let mut add = |measure, value| self.medians.entry(measure).or_default().add(value);
        for span in record.own_spans() {
            add(Measure::Span(span.key), span.took);
        }
        for (stage, kernel) in record.kernels().iter().enumerate() {
            add(Measure::Queued(stage as u8), record.queued(stage, &self.roles));
            add(Measure::Ran(stage as u8), kernel.ran());
        }
        if let Some(hz) = conditions.gpu_hz {
            add(Measure::GpuHz, hz);
        }
        if let Some(khz) = conditions.cpu_limit_khz {
            add(Measure::CpuLimitKhz, khz);
        }
        // Warm-up frames run back to back, and so are quicker than any frame that is waited for.
        if record.outcome != Outcome::WarmUp {
            add(Measure::Latency, record.latency());
            add(Measure::Away, record.usage.away());
            add(Measure::RunQueue, record.usage.run_queue);
            add(Measure::Sleeps, record.usage.sleeps);
            add(Measure::HelperRunQueue, record.helper.run_queue);
            self.frames += 1;
        }
    }

    fn calibration(&self) -> Option<Calibration> {
        self.clock.as_ref()?.calibration()
    }
}

/// The median of the last `WINDOW` values.
struct MovingMedian {
    values: [u64; WINDOW],
    count: usize,
}

impl Default for MovingMedian {
    fn default() -> Self {
        Self { values: [0; WINDOW], count: 0 }
    }
}

impl MovingMedian {
    fn add(&mut self, value: u64) {
        self.values[self.count % WINDOW] = value;
        self.count += 1;
    }

    /// Panics if no value has been added.
    fn median(&self) -> u64 {
        let mut values = self.values;
        let count = self.count.min(WINDOW);
        let (_, median, _) = values[..count].select_nth_unstable((count - 1) / 2);
        *median
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stalls_do_not_move_what_is_usual_and_a_lasting_change_does() {
        let mut recent = MovingMedian::default();
        for sample in 0..1000 {
            recent.add(if sample % 3 == 2 { 9000 } else { 10 });
            assert_eq!(recent.median(), 10);
        }
        for _ in 0..WINDOW {
            recent.add(50);
        }
        assert_eq!(recent.median(), 50);
    }
}

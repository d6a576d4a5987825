//! What is usual. Frames are judged against a baseline that changes only now and then, so that a
//! recording can hold it, and any block of one gives its verdicts without those before.

use std::collections::BTreeMap;

use super::{Calibration, Conditions, GpuClock, Names, Outcome, Record, RunInfo};
use crate::base::span::SpanKey;

/// "Usual" is the median of so many frames, which a stall does not move and a lasting change does.
const WINDOW: usize = 128;
const RENEW_EVERY: u64 = 64;
/// At first each frame teaches much.
const RENEW_EACH_UNTIL: u64 = 16;

/// Something that each frame has a number for. Times are in nanoseconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Measure {
    Latency,
    Span(SpanKey),
    /// From when a stage could have started until its last block did.
    Queued(u8),
    /// From then until it ended.
    Ran(u8),
    Away,
    RunQueue,
    Sleeps,
    /// Of the CPU backend's slowest branch.
    HelperRunQueue,
    GpuHz,
    CpuLimitKhz,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Baseline {
    /// How many frames it has seen, the warm-up's aside.
    pub(crate) frames: u64,
    /// `None` if the stages run on the host.
    pub(crate) calibration: Option<Calibration>,
    pub(crate) usual: BTreeMap<Measure, u64>,
}

impl Baseline {
    pub(crate) fn of(&self, measure: Measure) -> Option<u64> {
        self.usual.get(&measure).copied()
    }

    pub(crate) fn excess(&self, measure: Measure, value: u64) -> u64 {
        value.saturating_sub(self.of(measure).unwrap_or(0))
    }
}

pub(crate) struct BaselineEstimator {
    names: Names,
    frames: u64,
    clock: Option<GpuClock>,
    recent: BTreeMap<Measure, Recent>,
}

impl BaselineEstimator {
    pub(crate) fn new(info: &RunInfo) -> Self {
        Self {
            names: Names::new(info),
            frames: 0,
            clock: info.is_on_gpu().then(GpuClock::default),
            recent: BTreeMap::new(),
        }
    }

    /// Returns a new baseline when one is due.
    pub(crate) fn learn(&mut self, record: &Record, conditions: &Conditions) -> Option<Baseline> {
        if !record.has_results() {
            return None;
        }
        let before = self.calibration();
        self.clock.iter_mut().for_each(|clock| clock.learn(record.work(), record.kernels()));
        let calibration = self.calibration();
        let record = record.on_host_clock(calibration);

        let mut add = |measure, value| self.recent.entry(measure).or_default().add(value);
        record.own_spans().for_each(|span| add(Measure::Span(span.key), span.took));
        for (stage, kernel) in record.kernels().iter().enumerate() {
            add(Measure::Queued(stage as u8), record.queued(stage, &self.names));
            add(Measure::Ran(stage as u8), kernel.ran());
        }
        conditions.gpu_hz.inspect(|&hz| add(Measure::GpuHz, hz));
        conditions.cpu_limit_khz.inspect(|&khz| add(Measure::CpuLimitKhz, khz));
        // Warm-up frames run back to back, and so are quicker than any frame that is waited for.
        if record.outcome != Outcome::WarmUp {
            add(Measure::Latency, record.latency());
            add(Measure::Away, record.usage.away());
            add(Measure::RunQueue, record.usage.run_queue);
            add(Measure::Sleeps, record.usage.sleeps);
            add(Measure::HelperRunQueue, record.helper.run_queue);
            self.frames += 1;
        }

        let is_due = self.frames <= RENEW_EACH_UNTIL
            || self.frames.is_multiple_of(RENEW_EVERY)
            || calibration != before;
        let usual =
            || self.recent.iter().map(|(&measure, recent)| (measure, recent.median())).collect();
        is_due.then(|| Baseline { frames: self.frames, calibration, usual: usual() })
    }

    fn calibration(&self) -> Option<Calibration> {
        self.clock.as_ref()?.calibration()
    }
}

struct Recent {
    values: [u64; WINDOW],
    count: usize,
}

impl Default for Recent {
    fn default() -> Self {
        Self { values: [0; WINDOW], count: 0 }
    }
}

impl Recent {
    fn add(&mut self, value: u64) {
        self.values[self.count % WINDOW] = value;
        self.count += 1;
    }

    fn median(&self) -> u64 {
        let mut values = self.values;
        let count = self.count.min(WINDOW);
        *values[..count].select_nth_unstable((count - 1) / 2).1
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stalls_do_not_move_what_is_usual_and_a_lasting_change_does() {
        let mut recent = Recent::default();
        for sample in 0..1000 {
            recent.add(if sample % 3 == 2 { 9000 } else { 10 });
            assert_eq!(recent.median(), 10);
        }
        (0..WINDOW).for_each(|_| recent.add(50));
        assert_eq!(recent.median(), 50);
    }
}

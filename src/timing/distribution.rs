//! Any number of times, in bounded memory.

use hdrhistogram::Histogram;
use serde::{Deserialize, Serialize};

use crate::base::time::{Nanos, micros};

/// Keeps three significant digits, and the maximum exactly.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(from = "Stored", into = "Stored")]
pub(crate) struct Distribution {
    histogram: Histogram<u64>,
    max: Nanos,
}

/// In a recording.
#[derive(Serialize, Deserialize)]
struct Stored {
    max: Nanos,
    /// Each time less the one before, and how often it came.
    counts: Vec<(Nanos, u64)>,
}

impl From<Distribution> for Stored {
    fn from(Distribution { histogram, max }: Distribution) -> Self {
        let mut last = 0;
        let counts = histogram.iter_recorded().map(|step| {
            let time = step.value_iterated_to();
            (time - std::mem::replace(&mut last, time), step.count_at_value())
        });
        Self { max, counts: counts.collect() }
    }
}

impl From<Stored> for Distribution {
    fn from(Stored { max, counts }: Stored) -> Self {
        let mut distribution = Self { max, ..Self::default() };
        let mut time = 0_u64;
        for (step, count) in counts {
            time = time.saturating_add(step).min(1 << 60);
            // No real count comes near this, and their sum must not overflow.
            let _ = distribution.histogram.record_n(
                time,
                count.min((1_u64 << 60).saturating_sub(distribution.histogram.len())),
            );
        }
        distribution
    }
}

/// In microseconds. A percentile is `None` until at least one sample lies beyond it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub(crate) struct Figures {
    pub(crate) count: u64,
    pub(crate) p50: Option<f64>,
    pub(crate) p90: Option<f64>,
    pub(crate) p99: Option<f64>,
    pub(crate) p99_9: Option<f64>,
    pub(crate) p99_99: Option<f64>,
    pub(crate) max: Option<f64>,
}

impl Default for Distribution {
    fn default() -> Self {
        Self { histogram: Histogram::new(3).expect("three digits are allowed"), max: 0 }
    }
}

impl Distribution {
    pub(crate) fn add(&mut self, time: Nanos) {
        // It grows to take any time below some 290 years.
        let _ = self.histogram.record(time);
        self.max = self.max.max(time);
    }

    pub(crate) fn join(&mut self, other: &Self) {
        let _ = self.histogram.add(&other.histogram);
        self.max = self.max.max(other.max);
    }

    /// In microseconds, if there are as many `samples`.
    pub(crate) fn exceeded_by_one_in(&self, samples: u64) -> Option<f64> {
        let count = self.histogram.len();
        // By rank, since a quantile times the count can round to the wrong sample.
        let quantile = ((count - count / samples) as f64 - 0.5) / count as f64;
        (count >= samples).then(|| micros(self.histogram.value_at_quantile(quantile).min(self.max)))
    }

    pub(crate) fn figures(&self) -> Figures {
        let count = self.histogram.len();
        let [p50, p90, p99, p99_9, p99_99] =
            [2, 10, 100, 1000, 10_000].map(|samples| self.exceeded_by_one_in(samples));
        Figures { count, p50, p90, p99, p99_9, p99_99, max: (count > 0).then(|| micros(self.max)) }
    }

    /// The standard deviation, in microseconds.
    pub(crate) fn deviation(&self) -> Option<f64> {
        (self.histogram.len() > 1).then(|| micros(self.histogram.stdev().round() as Nanos))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn figures(times: impl IntoIterator<Item = Nanos>) -> Figures {
        let mut distribution = Distribution::default();
        times.into_iter().for_each(|time| distribution.add(time));
        distribution.figures()
    }

    #[test]
    fn a_percentile_needs_a_sample_beyond_it() {
        assert_eq!(figures([]), Figures::default());
        assert_eq!(figures(1..=99).p99, None);
        assert_eq!(figures(1..=100).p99, Some(0.099));
        let thousand = figures(1..=1000);
        assert_eq!((thousand.p50, thousand.p99_9, thousand.p99_99), (Some(0.5), Some(0.999), None));
    }

    #[test]
    fn the_maximum_is_exact_and_no_percentile_exceeds_it() {
        let figures = figures([123_456_789_012; 10]);
        assert_eq!([figures.p50, figures.p90, figures.max], [Some(123_456_789.012); 3]);
    }
}

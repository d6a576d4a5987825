//! A histogram of durations, which holds any number of samples in bounded memory.

use hdrhistogram::Histogram;
use serde::{Deserialize, Serialize};

use crate::base::time::{Nanos, micros};

/// The limit on a stored time and on the sum of the stored counts. No real value comes near it, but
/// those of a damaged recording must not overflow.
const MAX_STORED: u64 = 1 << 60;

/// A distribution of durations. It keeps three significant digits of each, and the exact maximum.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(from = "Stored", into = "Stored")]
pub(crate) struct Distribution {
    histogram: Histogram<u64>,
    max: Nanos,
}

/// The form in which a recording stores a [`Distribution`].
#[derive(Serialize, Deserialize)]
struct Stored {
    max: Nanos,
    /// For each duration, in ascending order: its difference from the one before, and its count.
    counts: Vec<(Nanos, u64)>,
}

impl From<Distribution> for Stored {
    fn from(Distribution { histogram, max }: Distribution) -> Self {
        let mut counts = Vec::new();
        let mut previous = 0;
        for bucket in histogram.iter_recorded() {
            let time = bucket.value_iterated_to();
            counts.push((time - previous, bucket.count_at_value()));
            previous = time;
        }
        Self { max, counts }
    }
}

impl From<Stored> for Distribution {
    fn from(Stored { max, counts }: Stored) -> Self {
        let mut distribution = Self { max, ..Self::default() };
        let mut time = 0_u64;
        for (step, count) in counts {
            time = time.saturating_add(step).min(MAX_STORED);
            let room = MAX_STORED.saturating_sub(distribution.histogram.len());
            let _ = distribution.histogram.record_n(time, count.min(room));
        }
        distribution
    }
}

/// The percentiles of a distribution, in microseconds. A percentile is `None` until there are enough
/// samples for at least one to lie beyond it.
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
        // The histogram grows as needed, and refuses only a time above about 290 years.
        let _ = self.histogram.record(time);
        self.max = self.max.max(time);
    }

    pub(crate) fn count(&self) -> u64 {
        self.histogram.len()
    }

    /// Adds all samples of `other`.
    pub(crate) fn join(&mut self, other: &Self) {
        let _ = self.histogram.add(&other.histogram);
        self.max = self.max.max(other.max);
    }

    /// Returns the time, in microseconds, that one in `samples` exceeds: the median for 2, or the
    /// 99th percentile for 100. Returns `None` if the distribution has fewer samples than that.
    pub(crate) fn exceeded_by_one_in(&self, samples: u64) -> Option<f64> {
        let count = self.histogram.len();
        if count < samples {
            return None;
        }
        // Aim at the middle of the wanted rank. The exact quantile times the count could round to
        // the next sample.
        let rank = count - count / samples;
        let quantile = (rank as f64 - 0.5) / count as f64;
        Some(micros(self.histogram.value_at_quantile(quantile).min(self.max)))
    }

    pub(crate) fn figures(&self) -> Figures {
        let count = self.histogram.len();
        Figures {
            count,
            p50: self.exceeded_by_one_in(2),
            p90: self.exceeded_by_one_in(10),
            p99: self.exceeded_by_one_in(100),
            p99_9: self.exceeded_by_one_in(1000),
            p99_99: self.exceeded_by_one_in(10_000),
            max: (count > 0).then(|| micros(self.max)),
        }
    }

    /// Returns the standard deviation, in microseconds.
    pub(crate) fn deviation(&self) -> Option<f64> {
        (self.histogram.len() > 1).then(|| micros(self.histogram.stdev().round() as Nanos))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn figures(times: impl IntoIterator<Item = Nanos>) -> Figures {
        let mut distribution = Distribution::default();
        for time in times {
            distribution.add(time);
        }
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

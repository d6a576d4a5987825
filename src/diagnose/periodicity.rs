//! Detects incidents that come at regular intervals, which points to a timer.

use crate::base::time::Nanos;

const FEWEST_INCIDENTS: usize = 6;
/// The most periods that one interval may span. Now and then a stall costs no frame, which leaves
/// an interval of several periods between two incidents.
const LONGEST_MULTIPLE: f64 = 4.0;

/// Returns the period at which incidents recur, or `None` if they are not regular.
///
/// `moments` must be sorted. A stall is noticed only through a frame, so each moment is uncertain by
/// `frame_period`.
pub(crate) fn period_between(moments: &[Nanos], frame_period: Nanos) -> Option<Nanos> {
    if moments.len() < FEWEST_INCIDENTS {
        return None;
    }
    let mut intervals: Vec<_> =
        moments.windows(2).map(|pair| pair[1].saturating_sub(pair[0]) as f64).collect();
    intervals.sort_by(f64::total_cmp);
    // The shortest intervals may involve unrelated incidents, and the longest are multiples.
    let guess = intervals[intervals.len() / 3];
    let tolerance = (0.03 * guess).max(1.25 * frame_period as f64);
    // With a wider tolerance than this, any interval would fit.
    if tolerance > 0.15 * guess {
        return None;
    }

    let mut fitting = 0;
    let mut single_periods = 0;
    let mut total_time = 0.0;
    let mut total_periods = 0.0;
    for &interval in &intervals {
        let multiple = (interval / guess).round().clamp(1.0, LONGEST_MULTIPLE);
        if (interval - multiple * guess).abs() <= tolerance {
            fitting += 1;
            single_periods += usize::from(multiple == 1.0);
            total_time += interval;
            total_periods += multiple;
        }
    }
    let is_regular = 4 * fitting >= 3 * intervals.len()
        && single_periods >= (intervals.len() / 2).max(FEWEST_INCIDENTS - 1);
    is_regular.then(|| (total_time / total_periods) as Nanos)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::time::SECOND;

    const FRAME: Nanos = SECOND / 60;

    #[test]
    fn a_period_is_found_despite_missing_and_unrelated_incidents() {
        let turns = (0..60_u64)
            .filter(|turn| turn % 5 != 2)
            .map(|turn| (turn * 1_010_000_000).next_multiple_of(FRAME));
        let mut moments: Vec<_> = turns.chain([7_400_000_000, 33_500_000_000]).collect();
        moments.sort();
        assert!(period_between(&moments, FRAME).unwrap().abs_diff(1_010_000_000) < 2_000_000);
        assert_eq!(period_between(&moments[..5], FRAME), None);
    }

    #[test]
    fn random_incidents_have_no_period() {
        let mut random = fastrand::Rng::with_seed(4);
        let found = (0..2000).filter(|&turn| {
            let mut moments: Vec<_> =
                (0..6 + turn % 40).map(|_| random.u64(..1800) * FRAME).collect();
            moments.sort();
            period_between(&moments, FRAME).is_some()
        });
        assert_eq!(found.count(), 0);
    }
}

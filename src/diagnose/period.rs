//! Do incidents come at regular intervals? Then a timer is behind them.

use crate::base::time::Nanos;

const FEWEST_INCIDENTS: usize = 6;
/// A stall may cost no frame now and then, which leaves an interval of several periods.
const LONGEST_MULTIPLE: f64 = 4.0;

/// `moments` are in order. A stall is only noticed by a frame, so each is in doubt by `frame_period`.
pub(crate) fn period_between(moments: &[Nanos], frame_period: Nanos) -> Option<Nanos> {
    let mut intervals: Vec<_> =
        moments.windows(2).map(|pair| pair[1].saturating_sub(pair[0]) as f64).collect();
    intervals.sort_by(f64::total_cmp);
    let guess =
        *intervals.get(intervals.len() / 3).filter(|_| moments.len() >= FEWEST_INCIDENTS)?;
    let tolerance = (0.03 * guess).max(1.25 * frame_period as f64);
    // With more doubt than this, any interval would fit.
    if tolerance > 0.15 * guess {
        return None;
    }
    let fit = |&interval: &f64| {
        let multiple = (interval / guess).round().clamp(1.0, LONGEST_MULTIPLE);
        ((interval - multiple * guess).abs() <= tolerance).then_some((interval, multiple))
    };
    let fits: Vec<_> = intervals.iter().filter_map(fit).collect();
    let singles = fits.iter().filter(|(_, multiple)| *multiple == 1.0).count();
    let (time, periods) = fits.iter().fold((0.0, 0.0), |sum, fit| (sum.0 + fit.0, sum.1 + fit.1));
    let is_regular = 4 * fits.len() >= 3 * intervals.len()
        && singles >= (intervals.len() / 2).max(FEWEST_INCIDENTS - 1);
    is_regular.then(|| (time / periods) as Nanos)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::time::SECOND;

    const FRAME: Nanos = SECOND / 60;

    #[test]
    fn a_timer_is_found_though_it_misses_turns_and_others_come_between() {
        let turns = (0..60_u64)
            .filter(|turn| turn % 5 != 2)
            .map(|turn| (turn * 1_010_000_000).next_multiple_of(FRAME));
        let mut moments: Vec<_> = turns.chain([7_400_000_000, 33_500_000_000]).collect();
        moments.sort();
        assert!(period_between(&moments, FRAME).unwrap().abs_diff(1_010_000_000) < 2_000_000);
        assert_eq!(period_between(&moments[..5], FRAME), None);
    }

    #[test]
    fn chance_is_not_taken_for_a_timer() {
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

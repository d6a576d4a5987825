//! Bounded waiting, so that a test whose condition never holds fails instead of hanging.

use std::time::{Duration, Instant};

/// The longest that a test waits for anything. It is generous, because CI also runs under emulation.
pub(crate) const WAIT_LIMIT: Duration = Duration::from_secs(120);

const POLL_INTERVAL: Duration = Duration::from_millis(1);

/// Polls until `probe` returns a value, and panics if that takes longer than [`WAIT_LIMIT`].
#[track_caller]
pub(crate) fn eventually_some<T>(probe: impl FnMut() -> Option<T>) -> T {
    poll_for(WAIT_LIMIT, probe).expect("the condition did not hold within the time limit")
}

/// Polls until `condition` holds, and panics if that takes longer than [`WAIT_LIMIT`].
#[track_caller]
pub(crate) fn eventually(mut condition: impl FnMut() -> bool) {
    eventually_some(|| condition().then_some(()));
}

fn poll_for<T>(limit: Duration, mut probe: impl FnMut() -> Option<T>) -> Option<T> {
    let started_at = Instant::now();
    loop {
        let value = probe();
        if value.is_some() || started_at.elapsed() >= limit {
            return value;
        }
        std::thread::sleep(POLL_INTERVAL);
    }
}

#[test]
fn polling_ends_with_the_first_value_or_at_the_limit() {
    let mut answers = [None, None, Some(3), Some(4)].into_iter();
    assert_eq!(eventually_some(|| answers.next().flatten()), 3);
    assert_eq!(poll_for(5 * POLL_INTERVAL, || None::<()>), None);

    let mut polls = 0;
    eventually(|| {
        polls += 1;
        polls == 2
    });
    assert_eq!(polls, 2);
}

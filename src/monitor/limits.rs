//! Checks the time limits that a user sets for a monitored loop.

use std::time::Duration;

use crate::base::error::{Error, Result};

pub(crate) const DEFAULT_HANG_LIMIT: Duration = Duration::from_secs(5);
const SHORTEST_HANG_LIMIT: Duration = Duration::from_millis(10);

/// Refuses a deadline that no frame can meet, and a hang limit that an ordinary call would reach.
pub(crate) fn check_times(deadlines: &[Option<Duration>], hang_limit: Duration) -> Result<()> {
    if deadlines.contains(&Some(Duration::ZERO)) {
        return Err(Error::settings(
            "no frame can meet a deadline of zero: give a --deadline such as 8ms",
        ));
    }
    if hang_limit < SHORTEST_HANG_LIMIT {
        return Err(Error::settings(format!(
            "an ordinary call would pass for a hang: give a --hang-limit of \
             {SHORTEST_HANG_LIMIT:?} or more"
        )));
    }
    Ok(())
}

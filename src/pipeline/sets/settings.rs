//! The settings of frame sets, and their limits.

use std::ops::RangeInclusive;
use std::time::Duration;

use crate::base::error::{Error, Result};
use crate::base::printable::printable;
use crate::base::time::{self, Micros};
use crate::timing::{RunInfo, SetInfo};

const DEFAULT_TIMEOUT: Duration = Duration::from_millis(200);
const LONGEST_TIME: Duration = Duration::from_secs(60);
const DEFAULT_DEPTH: usize = 4;
const DEPTHS: RangeInclusive<usize> = 2..=64;

/// The run has frame sets if there is a tolerance.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct SetSettings {
    pub(crate) tolerance: Option<Duration>,
    pub(crate) timeout: Option<Duration>,
    pub(crate) depth: Option<usize>,
}

impl SetSettings {
    /// Fills in what these settings leave open from `other`.
    pub(crate) fn or(self, other: Self) -> Self {
        Self {
            tolerance: self.tolerance.or(other.tolerance),
            timeout: self.timeout.or(other.timeout),
            depth: self.depth.or(other.depth),
        }
    }

    /// Returns how many results can wait in a source's slots, or `None` if the run has no sets.
    pub(crate) fn depth(&self) -> Option<usize> {
        self.tolerance.map(|_| self.depth.unwrap_or(DEFAULT_DEPTH))
    }

    pub(crate) fn check(&self, source_count: usize) -> Result<()> {
        let problem = match self.tolerance {
            None if self.timeout.is_some() || self.depth.is_some() => {
                "--sync-timeout and --sync-depth are for frame sets: add --sync-tolerance".into()
            }
            None => return Ok(()),
            Some(_) if source_count < 2 => {
                "a frame set needs several sources: add a --source, or leave out --sync-tolerance"
                    .into()
            }
            Some(tolerance) if tolerance.max(self.timeout.unwrap_or_default()) > LONGEST_TIME => {
                format!("--sync-tolerance and --sync-timeout can be up to {LONGEST_TIME:?}")
            }
            Some(_) if self.timeout == Some(Duration::ZERO) => {
                "with a --sync-timeout of 0 no frame waits for its partners: raise it".into()
            }
            Some(_) if self.depth.is_some_and(|depth| !DEPTHS.contains(&depth)) => {
                format!("--sync-depth can be {} to {}", DEPTHS.start(), DEPTHS.end())
            }
            Some(_) => return Ok(()),
        };
        Err(Error::settings(problem))
    }

    /// Adds the sets to each source's description, once the sources' rates are known.
    pub(crate) fn describe(&self, sources: &mut [&mut RunInfo]) -> Result<()> {
        let Some((tolerance, depth)) = self.tolerance.zip(self.depth()) else { return Ok(()) };
        let sets = SetInfo {
            tolerance: time::nanos(tolerance),
            timeout: time::nanos(self.timeout.unwrap_or(DEFAULT_TIMEOUT)),
            depth,
            sources: sources.iter().map(|info| info.source.name.clone()).collect(),
        };
        // Any two sources have frames within half a period of each other, and three within 2/3.
        let count = sources.len() as u64;
        for info in sources {
            info.sets = Some(sets.clone());
            let Some(period) = info.known_period() else { continue };
            let enough = period - period / count;
            let remedy = format!("{} is enough for sources of that rate", Micros::of(enough));
            if sets.tolerance >= period {
                return Err(Error::settings(format!(
                    "a --sync-tolerance of {} would put frames of different moments together, as \
                     those of {} are {} apart: lower it. {remedy}",
                    Micros::of(sets.tolerance),
                    printable(&info.source.name),
                    Micros::of(period)
                )));
            }
            // The margin allows for a tolerance that has been rounded up, such as 17 ms at 30 fps.
            if sets.tolerance > enough + period / 20 {
                info.warnings.push(format!(
                    "with this --sync-tolerance a frame can have two partners, and gets the \
                     earlier one even if the later is nearer: lower it. {remedy}"
                ));
            }
        }
        Ok(())
    }
}

//! The summary of a whole run, together with that of each source.

use super::merge::merge;
use super::summarize::{FinalState, summarize};
use super::summary::Summary;
use crate::base::wall_clock::WallClock;
use crate::diagnose::Analyses;

#[derive(Clone, Debug)]
pub(crate) struct Summaries {
    /// The summary of all sources together.
    pub(crate) combined: Box<Summary>,
    /// Empty if there is only one source, since `combined` is then that source's summary.
    per_source: Vec<Summary>,
}

impl Summaries {
    /// Takes the analysis and the final state of each source.
    pub(crate) fn new(
        analyses: Analyses,
        mut clock: WallClock,
        states: impl Iterator<Item = FinalState>,
    ) -> Self {
        let states: Vec<_> = states.collect();
        if let Some(last) = states.iter().max_by_key(|state| state.end.at) {
            clock.observe(last.end.clocks());
        }
        let mut per_source = Vec::new();
        for (analysis, state) in analyses.finish().into_iter().zip(states) {
            per_source.push(summarize(analysis, state, clock.clone()));
        }
        if per_source.len() == 1 {
            return Self::single(per_source.remove(0));
        }
        Self { combined: Box::new(merge(&per_source)), per_source }
    }

    pub(crate) fn single(summary: Summary) -> Self {
        Self { combined: Box::new(summary), per_source: Vec::new() }
    }

    pub(crate) fn has_several_sources(&self) -> bool {
        !self.per_source.is_empty()
    }

    /// Returns the summary of each source. There is at least one.
    pub(crate) fn sources(&self) -> &[Summary] {
        if self.has_several_sources() {
            &self.per_source
        } else {
            std::slice::from_ref(&self.combined)
        }
    }
}

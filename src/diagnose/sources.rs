//! A run's analyses, one for each source, and the skew between the sources' stamps.

use std::collections::VecDeque;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Analysis, Circumstance, Finding};
use crate::base::time::Nanos;
use crate::timing::{Distribution, Record, RunInfo};

/// How many stamps of one source wait for those of another.
const STAMPS_KEPT: usize = 4096;

/// From each of a source's stamps to the nearest of the first source's.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Skew {
    pub(crate) distances: Distribution,
    /// With their signs: it is positive if this source's stamps are the later.
    pub(crate) sum: f64,
}

pub(crate) struct Analyses {
    pub(crate) each: Vec<Analysis>,
    /// The first source's latest, and those of each other source that have yet to be paired.
    stamps: Vec<VecDeque<Nanos>>,
}

impl Analyses {
    pub(crate) fn new(sources: &[Arc<RunInfo>]) -> Self {
        let each = sources.iter().cloned().map(Analysis::new).collect();
        Self { each, stamps: vec![VecDeque::new(); sources.len()] }
    }

    /// Only a baseline is one source's own.
    pub(crate) fn note(&mut self, source: usize, circumstance: Circumstance) {
        match circumstance {
            Circumstance::Baseline(_) => self.each[source].note(circumstance),
            _ => self.each.iter_mut().for_each(|analysis| analysis.note(circumstance.clone())),
        }
    }

    pub(crate) fn observe(&mut self, source: usize, record: &Record) -> Option<Finding> {
        if self.each.len() > 1 && self.each[source].info.period().is_some() {
            let stamps = &mut self.stamps[source];
            stamps.drain(..usize::from(stamps.len() == STAMPS_KEPT));
            stamps.push_back(record.complete_at.saturating_sub(record.readout));
            self.pair_up_to(self.stamps[0].back().copied().unwrap_or(0));
        }
        self.each[source].observe(record)
    }

    /// A stamp with none of the first source's within half a period has lost its partner.
    fn pair_up_to(&mut self, moment: Nanos) {
        let reach = self.each[0].info.period().unwrap_or(0) / 2;
        let Some((first, others)) = self.stamps.split_first_mut() else { return };
        for (stamps, analysis) in others.iter_mut().zip(&mut self.each[1..]) {
            while let Some(&stamp) = stamps.front().filter(|&&stamp| stamp <= moment) {
                stamps.pop_front();
                let after = first.partition_point(|&other| other < stamp);
                let around = first.iter().skip(after.saturating_sub(1)).take(2);
                let nearest = around.min_by_key(|other| other.abs_diff(stamp));
                if let Some(&other) = nearest.filter(|other| other.abs_diff(stamp) <= reach) {
                    analysis.aggregates.skew.distances.add(other.abs_diff(stamp));
                    analysis.aggregates.skew.sum += stamp.wrapping_sub(other) as i64 as f64;
                }
            }
        }
    }

    pub(crate) fn finish(mut self) -> Vec<Analysis> {
        self.pair_up_to(Nanos::MAX);
        self.each
    }
}

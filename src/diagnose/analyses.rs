//! The diagnosis of a whole run: one analysis for each source, and the skew between the sources.

use std::collections::VecDeque;
use std::sync::Arc;

use super::{Analysis, Circumstance, Finding};
use crate::base::time::Nanos;
use crate::timing::{Record, RunInfo};

/// The most stamps of one source that are kept while they wait for those of another.
const STAMPS_KEPT: usize = 4096;

pub(crate) struct Analyses {
    /// The analysis of each source, in the order of the sources.
    pub(crate) each: Vec<Analysis>,
    /// For the first source, its latest stamps. For each other source, its unpaired stamps.
    stamps: Vec<VecDeque<Nanos>>,
}

impl Analyses {
    pub(crate) fn new(sources: &[Arc<RunInfo>]) -> Self {
        let each = sources.iter().cloned().map(Analysis::new).collect();
        Self { each, stamps: vec![VecDeque::new(); sources.len()] }
    }

    /// Returns analyses that have the same totals, from which a report can be made.
    pub(crate) fn copy_totals(&self) -> Self {
        let infos: Vec<_> = self.each.iter().map(|analysis| analysis.info.clone()).collect();
        let mut copy = Self::new(&infos);
        for (to, from) in copy.each.iter_mut().zip(&self.each) {
            to.aggregates = from.aggregates.clone();
        }
        copy
    }

    /// Applies a circumstance to `source`, or to every source if it is shared.
    pub(crate) fn note(&mut self, source: usize, circumstance: Circumstance) {
        if !circumstance.is_shared() {
            self.each[source].note(circumstance);
            return;
        }
        for analysis in &mut self.each {
            analysis.note(circumstance.clone());
        }
    }

    /// Diagnoses the next frame of `source`. Returns a finding if anything was wrong with it.
    pub(crate) fn observe(&mut self, source: usize, record: &Record) -> Option<Finding> {
        if self.each.len() > 1 && self.each[source].info.period().is_some() {
            self.add_stamp(source, record.complete_at.saturating_sub(record.readout));
        }
        self.each[source].observe(record)
    }

    fn add_stamp(&mut self, source: usize, stamp: Nanos) {
        let stamps = &mut self.stamps[source];
        if stamps.len() == STAMPS_KEPT {
            stamps.pop_front();
        }
        stamps.push_back(stamp);
        // A later stamp must wait, because the first source may yet deliver a nearer partner.
        let latest_of_first = self.stamps[0].back().copied().unwrap_or(0);
        self.pair_stamps_up_to(latest_of_first);
    }

    /// Pairs each other source's stamps up to `moment` with the nearest stamp of the first source.
    /// A stamp with no partner within half a period is dropped: the first source missed that frame.
    fn pair_stamps_up_to(&mut self, moment: Nanos) {
        let max_distance = self.each[0].info.period().unwrap_or(0) / 2;
        let Some((first, others)) = self.stamps.split_first_mut() else { return };
        for (stamps, analysis) in others.iter_mut().zip(&mut self.each[1..]) {
            while let Some(&stamp) = stamps.front()
                && stamp <= moment
            {
                stamps.pop_front();
                if let Some(partner) = nearest(first, stamp)
                    && partner.abs_diff(stamp) <= max_distance
                {
                    analysis.aggregates.skew.add(stamp, partner);
                }
            }
        }
    }

    /// Pairs the remaining stamps, and returns the analysis of each source.
    pub(crate) fn finish(mut self) -> Vec<Analysis> {
        self.pair_stamps_up_to(Nanos::MAX);
        self.each
    }
}

/// Returns the element of `sorted` that is nearest to `stamp`.
fn nearest(sorted: &VecDeque<Nanos>, stamp: Nanos) -> Option<Nanos> {
    let after = sorted.partition_point(|&other| other < stamp);
    let neighbours = sorted.iter().skip(after.saturating_sub(1)).take(2);
    neighbours.copied().min_by_key(|other| other.abs_diff(stamp))
}

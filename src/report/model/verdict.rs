//! What a whole run comes to: its causes ranked, and the patterns in them.

use std::cmp::Reverse;

use serde::Serialize;

use super::gaps::GapSummary;
use super::loans::{Against, LoanSummary};
use super::steady;
use super::summary::Blamed;
use crate::base::time::{Micros, micros};
use crate::diagnose::{Aggregates, Cause, Cost, Incidents, Trouble, period_between};
use crate::timing::{Fates, RunInfo};

#[derive(Clone, Debug, Serialize)]
pub(super) struct Verdict {
    /// A few sentences.
    pub(super) verdict: String,
    /// What the usual frame cannot keep, if anything.
    pub(super) steadily_late: Option<String>,
    pub(super) causes: Vec<RankedCause>,
}

#[derive(Clone, Debug, Serialize)]
pub(super) struct RankedCause {
    pub(super) cause: Cause,
    pub(super) against: Against,
    pub(super) frames_missed: u64,
    pub(super) incidents: u64,
    /// If they come at regular intervals.
    pub(super) period_us: Option<f64>,
    /// The source of that frame.
    pub(super) worst_source: String,
    pub(super) worst_frame: Option<u64>,
    /// That frame or call, in words.
    #[serde(skip)]
    pub(super) see: Option<String>,
    pub(super) worst: Blamed,
}

fn ranked(info: &RunInfo, all: &Incidents, against: Against) -> Vec<RankedCause> {
    let incidents = all.in_order();
    let ranked = |Cost { incidents: count, frames_missed, worst }| {
        let cause = worst.culprit.blame.cause();
        let blames = incidents
            .iter()
            // A consumer that is a little too slow leaves frames out at regular intervals, with no timer.
            .filter(|incident| incident.culprit.trouble != Some(Trouble::NotTaken))
            .map(|incident| incident.culprit.blame)
            .filter(|blame| blame.cause() == cause);
        let period = period_between(
            &blames.map(|blame| blame.span.start).collect::<Vec<_>>(),
            info.period().unwrap_or(0),
        );
        RankedCause {
            cause,
            against,
            frames_missed,
            incidents: count,
            period_us: period.map(micros),
            worst_source: info.source.name.clone(),
            worst_frame: Some(worst.culprit.blamed_frame(info)),
            see: Some(format!("frame {}", worst.culprit.blamed_frame(info))),
            worst: Blamed::new(info, &worst.culprit),
        }
    };
    all.causes_ranked().into_iter().map(ranked).collect()
}

/// What a verdict rests on, beside the causes.
#[derive(Clone, Copy)]
pub(super) struct Facts<'a> {
    pub(super) frames: Fates,
    pub(super) loans: Option<&'a LoanSummary>,
    pub(super) gaps: Option<&'a GapSummary>,
    pub(super) has_failed: bool,
    /// The recording has no end, so its last frames may be missing.
    pub(super) is_cut_short: bool,
}

impl Verdict {
    pub(super) fn new(info: &RunInfo, aggregates: &Aggregates, facts: Facts) -> Self {
        let mut causes = ranked(info, &aggregates.incidents, Against::Latency);
        let unexamined = facts.frames.missed().saturating_sub(aggregates.incidents.frames_missed());
        // A watched program's misses have their causes in its stalls.
        if unexamined > 0 && info.watched.is_none() {
            causes.push(RankedCause::of_unexamined(info, unexamined));
        }
        causes.extend(ranked(
            &aggregates.loans.view_of(info),
            &aggregates.loans.incidents,
            Against::EndToEnd,
        ));
        let steadily_late = steady::slow_pipeline(info, &aggregates.statistics)
            .filter(|_| facts.frames.missed() > 0);
        let mut verdict = Self::of(causes, steadily_late, facts, Some(info));
        verdict.add_source_faults(info, aggregates);
        verdict
    }

    /// `only` is the source, unless there are several.
    pub(super) fn of(
        causes: Vec<RankedCause>,
        steadily_late: Option<String>,
        facts: Facts,
        only: Option<&RunInfo>,
    ) -> Self {
        let causes = rank(causes);
        let deadline = match only {
            Some(info) => format!("the deadline of {}", Micros::of(info.deadline)),
            None => "their source's deadline".into(),
        };
        let mut sentences = Vec::new();
        if facts.has_failed {
            sentences.push("The run did not end well. Until then:".into());
        }
        let of_loans = |are_missed: bool| {
            let loans = facts.loans.filter(|loans| (loans.missed() > 0) == are_missed);
            loans.map(|loans| loans.sentence(only.is_some()))
        };
        sentences.extend(of_loans(true));
        sentences.push(of_frames(facts, &deadline));
        if let Some(main) = main_cause(&causes) {
            sentences.push(format!("Main cause: {} ({}).", main.cause, main.frames_missed));
        }
        sentences.extend(of_loans(false));
        sentences.extend(facts.gaps.map(GapSummary::sentence));
        if steadily_late.is_some() {
            sentences.push("The pipeline is steadily too slow.".into());
        }
        Self { verdict: sentences.join(" "), steadily_late, causes }
    }

    /// Frames that a slow source never took miss no deadline, so the count alone would hide them.
    pub(super) fn add_source_faults(&mut self, info: &RunInfo, aggregates: &Aggregates) {
        let slow_rate = info.source.slow_rate.as_ref().map(|rate| rate.sentence(&info.source));
        let early_silence = info.source.early_silence_us.map(|silence| {
            format!(
                "While its rate was not known, no frame came from {} for {}: give --fps, or --triggered.",
                info.source.name,
                Micros(silence)
            )
        });
        let late_source = steady::late_source(info, &aggregates.statistics);
        for sentence in [late_source, slow_rate, early_silence].into_iter().flatten() {
            self.verdict += &format!(" {sentence}");
        }
    }
}

/// Joins those of one cause and one deadline, and ranks all by the frames that they cost.
fn rank(mut causes: Vec<RankedCause>) -> Vec<RankedCause> {
    // Of those that are joined, the costliest gives the example.
    causes.sort_by_key(|it| {
        (it.against, it.cause, it.see.is_none(), Reverse((it.frames_missed, it.incidents)))
    });
    causes.dedup_by(|other, kept| {
        let is_same = (other.against, other.cause) == (kept.against, kept.cause);
        if is_same {
            kept.frames_missed = kept.frames_missed.saturating_add(other.frames_missed);
            kept.incidents = kept.incidents.saturating_add(other.incidents);
        }
        is_same
    });
    causes.sort_by_key(|it| (Reverse(it.frames_missed), it.against, Reverse(it.incidents)));
    causes
}

fn main_cause(ranked: &[RankedCause]) -> Option<&RankedCause> {
    let mut costly = ranked.iter().filter(|it| it.frames_missed > 0);
    // A loan that was late since its results were only points to the cause of those.
    let is_pointer =
        |it: &&RankedCause| (it.against, it.cause) == (Against::EndToEnd, Cause::Backlog);
    let is_of_results = |it: &&RankedCause| it.against == Against::Latency;
    let first = costly.next()?;
    Some(if is_pointer(&first) { costly.find(is_of_results).unwrap_or(first) } else { first })
}

fn of_frames(facts: Facts, deadline: &str) -> String {
    let total = facts.frames.total;
    let is_all_well = facts.gaps.is_none() && facts.loans.is_none_or(|loans| loans.missed() == 0);
    match (total, facts.frames.missed()) {
        (0, _) if facts.is_cut_short => {
            "No frame was recorded, so it is not known whether any came.".into()
        }
        (0, _) => "No frame came.".into(),
        (_, 0) if !is_all_well => format!("The results themselves kept {deadline}."),
        (1, 0) => format!("The one frame kept {deadline}."),
        (_, 0) => format!("All {total} frames kept {deadline}."),
        (_, missed) => format!("{missed} of {total} frames missed {deadline}."),
    }
}

impl RankedCause {
    /// For misses that only the totals tell of.
    fn of_unexamined(info: &RunInfo, frames_missed: u64) -> Self {
        let worst = Blamed {
            span: "not recorded".into(),
            stage: None,
            took_us: 0.0,
            usual_us: None,
            cause: Cause::Unknown,
            evidence: None,
            explanation: "these frames have no record to examine".into(),
            remedy: "The notes and warnings below say why".into(),
        };
        Self {
            cause: Cause::Unknown,
            against: Against::Latency,
            frames_missed,
            incidents: 0,
            period_us: None,
            worst_source: info.source.name.clone(),
            worst_frame: None,
            see: None,
            worst,
        }
    }

    /// "3 frames in 2 incidents, every 1.00 s".
    pub(super) fn cost(&self) -> String {
        let count = |count, noun| format!("{count} {noun}{}", if count == 1 { "" } else { "s" });
        let cost = match self.frames_missed {
            0 => format!("no frame, but {}", count(self.incidents, "spike")),
            frames if self.incidents == 0 => count(frames, "frame"),
            frames => {
                format!("{} in {}", count(frames, "frame"), count(self.incidents, "incident"))
            }
        };
        let period = self
            .period_us
            .map(|period| format!(", every {}: look for a timer with that period", Micros(period)));
        cost + if self.against == Against::EndToEnd { ", end to end" } else { "" }
            + &period.unwrap_or_default()
    }
}

//! The verdict: a few sentences that sum a run up.

use serde::Serialize;

use super::causes::{self, RankedCause};
use super::gaps::GapSummary;
use super::loans::LoanSummary;
use super::sets::SetSummary;
use super::steady;
use crate::base::plural::{count_of, was_or_were};
use crate::base::time::Micros;
use crate::diagnose::{Aggregates, Cause};
use crate::timing::{Fates, Readers, RunInfo};

#[derive(Clone, Debug, Serialize)]
pub(crate) struct Verdict {
    #[serde(rename = "verdict")]
    pub(crate) text: String,
    /// Why the pipeline is too slow even for the usual frame, if it is.
    pub(crate) steadily_late: Option<String>,
    pub(crate) causes: Vec<RankedCause>,
}

/// What a verdict rests on, besides the causes.
#[derive(Clone, Copy)]
pub(super) struct RunFacts<'a> {
    pub(super) frames: Fates,
    pub(super) loans: Option<&'a LoanSummary>,
    pub(super) sets: Option<&'a SetSummary>,
    pub(super) gaps: Option<&'a GapSummary>,
    pub(super) readers: Option<Readers>,
    pub(super) has_failed: bool,
    /// Whether the recording has no end, in which case its last frames may be missing.
    pub(super) is_cut_short: bool,
    pub(super) is_running: bool,
}

impl Verdict {
    pub(super) fn of_source(info: &RunInfo, aggregates: &Aggregates, facts: RunFacts) -> Self {
        let causes = causes::of_source(info, aggregates, facts.frames);
        let costs = aggregates.incidents.culprits.ranked();
        let of_main_culprit = costs.first().map_or(0, |cost| cost.frames_missed);
        let is_others_fault =
            causes::main_cause(&causes::rank(causes.clone())).is_some_and(|main| {
                [Cause::Preempted, Cause::GpuBusy, Cause::MemoryBusy].contains(&main.cause)
            });
        let steadily_late = match facts.frames.missed() {
            0 => None,
            // The usual frame is late because a culprit is usually there, and not for its own work.
            missed if is_others_fault && of_main_culprit > missed / 2 => None,
            _ => steady::slow_pipeline(info, &aggregates.statistics),
        };
        let mut verdict = Self::new(causes, steadily_late, facts, Some(info));
        verdict.add_source_faults(info, aggregates);
        verdict
    }

    /// `only_source` is `None` for the verdict on several sources together.
    pub(super) fn new(
        causes: Vec<RankedCause>,
        steadily_late: Option<String>,
        facts: RunFacts,
        only_source: Option<&RunInfo>,
    ) -> Self {
        let causes = causes::rank(causes);
        let mut sentences = Vec::new();
        if facts.has_failed {
            sentences.push("The run did not end well. Until then:".into());
        } else if facts.is_running {
            sentences.push("The run is still going. So far:".into());
        }
        // The sets and the loans come first if they went wrong, and otherwise after the frames.
        sentences.extend(facts.sets.filter(|sets| sets.has_fault()).map(SetSummary::sentence));
        if let Some(loans) = facts.loans.filter(|loans| loans.missed() > 0) {
            sentences.push(loans.sentence(only_source.is_some()));
        }
        sentences.push(frames_sentence(facts, only_source));
        if let Some(main) = causes::main_cause(&causes) {
            sentences.push(format!("Main cause: {} ({}).", main.cause, main.frames_missed));
        }
        if let Some(loans) = facts.loans.filter(|loans| loans.missed() == 0) {
            sentences.push(loans.sentence(only_source.is_some()));
        }
        sentences.extend(facts.sets.filter(|sets| !sets.has_fault()).map(SetSummary::sentence));
        sentences.extend(facts.readers.and_then(readers_sentence));
        if let Some(gaps) = facts.gaps {
            sentences.push(gaps.sentence());
        }
        if steadily_late.is_some() {
            let is_own_loop = only_source.is_some_and(RunInfo::is_own_loop);
            let subject = if is_own_loop { "loop" } else { "pipeline" };
            sentences.push(format!("The {subject} is steadily too slow."));
        }
        Self { text: sentences.join(" "), steadily_late, causes }
    }

    /// Adds a sentence for each lasting fault of a source. The counts alone could hide these, since
    /// a frame that a slow source never captured misses no deadline.
    pub(super) fn add_source_faults(&mut self, info: &RunInfo, aggregates: &Aggregates) {
        let source = &info.source;
        if let Some(sentence) = steady::late_source(info, &aggregates.statistics) {
            self.add_sentence(&sentence);
        }
        if let Some(slow_rate) = &source.slow_rate {
            self.add_sentence(&slow_rate.sentence(source));
        }
        if let Some(silence_us) = source.early_silence_us {
            self.add_sentence(&format!(
                "While its rate was not known, no frame came from {} for {}: give --fps, or \
                 --triggered.",
                source.name,
                Micros(silence_us)
            ));
        }
    }

    pub(super) fn add_sentence(&mut self, sentence: &str) {
        self.text.push(' ');
        self.text.push_str(sentence);
    }
}

/// Says which readers the verdict leaves out, or that it counts a frame more than once.
fn readers_sentence(readers: Readers) -> Option<String> {
    match (readers.measured, readers.not_measured) {
        (0, _) => Some("Readers in other processes were not measured: none reported.".into()),
        (1, 0) => None,
        (measured, 0) => Some(format!(
            "There were {measured} readers, and a frame counts once for each that was there."
        )),
        (_, silent) => Some(format!(
            "{} did not report, and {} not measured.",
            count_of(silent, "other reader"),
            was_or_were(silent)
        )),
    }
}

fn frames_sentence(facts: RunFacts, only_source: Option<&RunInfo>) -> String {
    let deadline = match only_source {
        Some(info) => format!("the deadline of {}", Micros::of(info.deadline)),
        None if facts.frames.total == 1 => "its source's deadline".into(),
        None => "their source's deadline".into(),
    };
    let total = facts.frames.total;
    let missed = facts.frames.missed();
    let has_other_trouble = facts.gaps.is_some()
        || facts.sets.is_some_and(SetSummary::has_fault)
        || facts.loans.is_some_and(|loans| loans.missed() > 0);
    match (total, missed) {
        (0, _) if facts.is_cut_short && facts.gaps.is_some() => "No frame was recorded.".into(),
        (0, _) if facts.is_cut_short => {
            "No frame was recorded, so it is not known whether any came.".into()
        }
        (0, _) => "No frame came.".into(),
        (_, 0) if has_other_trouble => format!("The results themselves kept {deadline}."),
        (1, 0) => format!("The one frame kept {deadline}."),
        (_, 0) => format!("All {total} frames kept {deadline}."),
        _ => format!("{missed} of {} missed {deadline}.", count_of(total, "frame")),
    }
}

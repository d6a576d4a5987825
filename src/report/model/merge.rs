//! Merges the summaries of several sources into one.

use super::blame::Against;
use super::culprits::RankedCulprit;
use super::gaps::GapSummary;
use super::incidents::WorstFrame;
use super::loans::LoanSummary;
use super::recording::RecordingSummary;
use super::sets::SetSummary;
use super::summary::Summary;
use super::times::{ExactMaxima, NamedTimes, Times};
use super::verdict::{RunFacts, Verdict};
use crate::diagnose::WORST_FRAMES;
use crate::timing::{Distribution, Readers};

/// Returns the summary of all `sources` together. Its settings are those of the first source.
pub(super) fn merge(sources: &[Summary]) -> Summary {
    let sum = |field: fn(&Summary) -> u64| sources.iter().map(field).fold(0, u64::saturating_add);
    let max = |field: fn(&Summary) -> u64| sources.iter().map(field).max().unwrap_or(0);

    let mut all = sources[0].clone();
    all.error = labelled(sources, |source| source.error.as_slice()).into_iter().next();
    all.warnings = labelled(sources, |source| &source.warnings);
    all.notes = labelled(sources, |source| &source.notes);
    all.has_failed = sources.iter().any(|source| source.has_failed);
    all.is_running = sources.iter().any(|source| source.is_running);
    all.recording = merge_recordings(sources);

    all.copied_bytes_per_frame = max(|source| source.copied_bytes_per_frame);
    all.duration_us = longest(sources, |source| Some(source.duration_us)).unwrap_or(0.0);
    all.ended = sources.iter().map(|source| source.ended).fold(all.ended, Ord::max);
    all.frames = sources.iter().map(|source| source.frames).sum();
    all.longest_miss_run = max(|source| source.longest_miss_run);
    all.records_dropped = sum(|source| source.records_dropped);
    all.gaps = sources.iter().filter_map(|source| source.gaps.clone()).reduce(GapSummary::merge);
    all.loans = sources.iter().filter_map(|source| source.loans.clone()).reduce(LoanSummary::merge);
    all.sets = sources.iter().filter_map(|source| source.sets.clone()).reduce(SetSummary::merge);
    all.readers = sources.iter().filter_map(|source| source.readers).reduce(merge_readers);
    all.sources = sources.iter().flat_map(|source| source.sources.clone()).collect();

    all.times = merge_times(sources);
    all.spans = merge_spans(sources);
    all.kernels = merge_kernels(sources);
    all.overlap = None;

    all.worst_frames = worst_frames(sources, Against::Latency);
    all.worst_frames.extend(worst_frames(sources, Against::EndToEnd));
    all.incidents = sources.iter().flat_map(|source| source.incidents.clone()).collect();
    all.incidents.sort_by_key(|incident| incident.time);
    all.incidents_omitted = sum(|source| source.incidents_omitted);

    all.culprits = RankedCulprit::all(sources.iter().map(|source| &source.aggregates));
    all.verdict = merge_verdicts(sources, &all);
    all
}

/// `all` must have every merged field but the verdict.
fn merge_verdicts(sources: &[Summary], all: &Summary) -> Verdict {
    let is_cut_short = all.recording.as_ref().is_some_and(|recording| !recording.ended_cleanly);
    let facts = RunFacts {
        frames: all.frames,
        loans: all.loans.as_ref(),
        sets: all.sets.as_ref(),
        gaps: all.gaps.as_ref(),
        readers: all.readers,
        has_failed: all.has_failed,
        is_cut_short,
        is_running: all.is_running,
    };
    let causes = sources.iter().flat_map(|source| source.verdict.causes.clone()).collect();
    let steadily_late = labelled(sources, |source| source.verdict.steadily_late.as_slice());
    let mut verdict = Verdict::new(causes, steadily_late.into_iter().next(), facts, None);
    for source in sources {
        if source.frames.total == 0 && all.frames.total > 0 {
            let verb = if is_cut_short { "was recorded" } else { "came" };
            verdict.add_sentence(&format!("No frame {verb} from {}.", source.info.source.name));
        }
        verdict.add_source_faults(&source.info, &source.aggregates);
    }
    verdict
}

/// Returns the messages of all sources, each with its source's name in front.
fn labelled(sources: &[Summary], messages_of: fn(&Summary) -> &[String]) -> Vec<String> {
    let mut labelled = Vec::new();
    for source in sources {
        for message in messages_of(source) {
            labelled.push(format!("{}: {message}", source.info.source.name));
        }
    }
    labelled
}

fn longest(sources: &[Summary], time_of: fn(&Summary) -> Option<f64>) -> Option<f64> {
    sources.iter().filter_map(time_of).reduce(f64::max)
}

fn merge_readers(a: Readers, b: Readers) -> Readers {
    Readers {
        // The verdict tells by this how often one frame may count.
        measured: a.measured.max(b.measured),
        not_measured: a.not_measured.saturating_add(b.not_measured),
        left_behind: a.left_behind.saturating_add(b.left_behind),
    }
}

fn merge_times(sources: &[Summary]) -> Times {
    let maxima = ExactMaxima {
        latency_us: longest(sources, |source| source.times.latency_us.max),
        processing_us: longest(sources, |source| source.times.processing_us.max),
    };
    let aggregates: Vec<_> =
        sources.iter().map(|source| (&*source.info, &source.aggregates)).collect();
    Times::of(&aggregates, maxima)
}

fn merge_spans(sources: &[Summary]) -> Vec<NamedTimes> {
    let mut merged = DistributionsByName::default();
    for source in sources {
        for (row, (_, times)) in source.spans.iter().zip(&source.aggregates.statistics.spans) {
            merged.add(&row.name, times);
        }
    }
    merged.into_rows()
}

fn merge_kernels(sources: &[Summary]) -> Vec<NamedTimes> {
    let mut merged = DistributionsByName::default();
    for source in sources {
        for (row, times) in source.kernels.iter().zip(&source.aggregates.statistics.kernels) {
            merged.add(&row.name, times);
        }
    }
    merged.into_rows()
}

/// Distributions that are joined by name, in the order in which the names first came.
#[derive(Default)]
struct DistributionsByName<'a>(Vec<(&'a str, Distribution)>);

impl<'a> DistributionsByName<'a> {
    fn add(&mut self, name: &'a str, times: &Distribution) {
        match self.0.iter_mut().find(|(known, _)| *known == name) {
            Some((_, joined)) => joined.join(times),
            None => self.0.push((name, times.clone())),
        }
    }

    fn into_rows(self) -> Vec<NamedTimes> {
        self.0.into_iter().map(|(name, times)| NamedTimes::new(name, &times)).collect()
    }
}

fn worst_frames(sources: &[Summary], against: Against) -> Vec<WorstFrame> {
    let all = sources.iter().flat_map(|source| &source.worst_frames);
    let mut worst: Vec<_> = all.filter(|frame| frame.against == against).cloned().collect();
    worst.sort_by(|a, b| b.time_us().total_cmp(&a.time_us()));
    worst.truncate(WORST_FRAMES);
    worst
}

/// All sources share one file. This describes it as the source does that knows most about a crash.
fn merge_recordings(sources: &[Summary]) -> Option<RecordingSummary> {
    let recordings: Vec<_> =
        sources.iter().filter_map(|source| source.recording.as_ref()).collect();
    let most_informative = *recordings
        .iter()
        .max_by_key(|recording| (!recording.ended_cleanly, recording.call_in_progress.is_some()))?;
    Some(RecordingSummary {
        records_read: recordings.iter().map(|recording| recording.records_read).sum(),
        ..most_informative.clone()
    })
}

//! Several sources' summaries as one. Its settings are the first source's.

use super::gaps::GapSummary;
use super::loans::{Against, LoanSummary};
use super::summary::{RecordingSummary, Row, Summary, Times, WorstFrame};
use super::verdict::{Facts, Verdict};
use crate::diagnose::WORST_FRAMES;
use crate::timing::{Distribution, Fates};

pub(super) fn join(parts: &[Summary]) -> Summary {
    let labelled = |of: fn(&Summary) -> Vec<String>| -> Vec<_> {
        let label = |part: &Summary| {
            of(part)
                .iter()
                .map(|text| format!("{}: {text}", part.info.source.name))
                .collect::<Vec<_>>()
        };
        parts.iter().flat_map(label).collect()
    };
    let longest = |of: fn(&Summary) -> Option<f64>| parts.iter().filter_map(of).reduce(f64::max);
    let total = |of: fn(&Summary) -> u64| parts.iter().map(of).fold(0, u64::saturating_add);
    let (frames, has_failed): (Fates, _) =
        (parts.iter().map(|part| part.frames).sum(), parts.iter().any(|part| part.has_failed));
    let steadily_late =
        labelled(|part| Vec::from_iter(part.verdict.steadily_late.clone())).into_iter().next();
    let aggregates: Vec<_> = parts.iter().map(|part| (&*part.info, &part.aggregates)).collect();

    let mut whole = parts[0].clone();
    whole.loans = parts.iter().filter_map(|part| part.loans.clone()).reduce(LoanSummary::join);
    whole.gaps = parts.iter().filter_map(|part| part.gaps.clone()).reduce(GapSummary::join);
    whole.recording = recording(parts);
    let is_cut_short = whole.recording.as_ref().is_some_and(|it| !it.ended_cleanly);
    let facts = Facts {
        frames,
        loans: whole.loans.as_ref(),
        gaps: whole.gaps.as_ref(),
        has_failed,
        is_cut_short,
    };
    let causes = parts.iter().flat_map(|part| part.verdict.causes.clone()).collect();
    whole.verdict = Verdict::of(causes, steadily_late, facts, None);
    for part in parts {
        if part.frames.total == 0 && frames.total > 0 {
            let verb = if is_cut_short { "was recorded" } else { "came" };
            whole.verdict.verdict += &format!(" No frame {verb} from {}.", part.info.source.name);
        }
        whole.verdict.add_source_faults(&part.info, &part.aggregates);
    }
    whole.frames = frames;
    whole.has_failed = has_failed;
    whole.error = labelled(|part| Vec::from_iter(part.error.clone())).into_iter().next();
    whole.warnings = labelled(|part| part.warnings.clone());
    whole.notes = labelled(|part| part.notes.clone());
    whole.copied_bytes_per_frame =
        parts.iter().map(|part| part.copied_bytes_per_frame).max().unwrap_or(0);
    whole.duration_us = longest(|part| Some(part.duration_us)).unwrap_or(0.0);
    whole.longest_miss_run = parts.iter().map(|part| part.longest_miss_run).max().unwrap_or(0);
    whole.times = Times::of(
        &aggregates,
        longest(|it| it.times.latency_us.max),
        longest(|it| it.times.processing_us.max),
    );
    whole.sources = parts.iter().flat_map(|part| part.sources.clone()).collect();
    whole.spans = rows(parts.iter().flat_map(|part| {
        part.spans.iter().zip(part.aggregates.statistics.spans.iter().map(|(_, times)| times))
    }));
    whole.kernels = rows(
        parts.iter().flat_map(|part| part.kernels.iter().zip(&part.aggregates.statistics.kernels)),
    );
    whole.overlap = None;
    whole.worst_frames =
        [Against::Latency, Against::EndToEnd].map(|against| worst_frames(parts, against)).concat();
    whole.incidents = parts.iter().flat_map(|part| part.incidents.clone()).collect();
    whole.incidents.sort_by_key(|incident| incident.time_unix_ms);
    whole.incidents_omitted = total(|part| part.incidents_omitted);
    whole.records_dropped = total(|part| part.records_dropped);
    whole
}

fn worst_frames(parts: &[Summary], against: Against) -> Vec<WorstFrame> {
    let all = parts.iter().flat_map(|part| &part.worst_frames);
    let mut worst: Vec<_> = all.filter(|frame| frame.against == against).cloned().collect();
    worst.sort_by(|a, b| b.time_us().total_cmp(&a.time_us()));
    worst.truncate(WORST_FRAMES);
    worst
}

fn rows<'a>(each: impl Iterator<Item = (&'a Row, &'a Distribution)>) -> Vec<Row> {
    let mut joined: Vec<(&String, Distribution)> = Vec::new();
    for (Row { name, .. }, times) in each {
        match joined.iter_mut().find(|(other, _)| *other == name) {
            Some((_, all)) => all.join(times),
            None => joined.push((name, times.clone())),
        }
    }
    joined
        .iter()
        .map(|(name, times)| Row { name: name.to_string(), took_us: times.figures() })
        .collect()
}

/// As the source tells it that knows most of an unclean end.
fn recording(parts: &[Summary]) -> Option<RecordingSummary> {
    let each = || parts.iter().filter_map(|part| part.recording.as_ref());
    let telling = each().max_by_key(|it| (!it.ended_cleanly, it.call_in_progress.is_some()))?;
    Some(RecordingSummary {
        records_read: each().map(|it| it.records_read).sum(),
        ..telling.clone()
    })
}

//! Holds each finished loan against the end-to-end deadline, and blames a late one on a span. It
//! does the same for the results that the consumer never took.

use serde::{Deserialize, Serialize};

use super::rules::MINOR_FAULT;
use super::{Blame, Evidence, Finding, Incidents, Trouble, WORST_FRAMES};
use crate::base::span::{Activity, Span};
use crate::base::time::{Nanos, micros};
use crate::timing::{Distribution, Gap, LoanRecord, LoanSpan, RunInfo};

/// A span's activity is its place in `Loans::spans`, which begins with these. The second has the
/// number of `Activity::PREVIOUS_FRAME`, so it never takes the blame from the loan that it waited for.
const FIRST_SPANS: [&str; 3] = [LoanRecord::LATENCY, LoanRecord::WAITING, LoanRecord::UNNAMED];
const SPANS_BEFORE_LOAN: usize = 2;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Loans {
    pub(crate) end_to_end: Distribution,
    pub(crate) late: u64,
    pub(crate) spans: Vec<(String, Distribution)>,
    pub(crate) incidents: Incidents,
    /// Not known of release 1's runs.
    #[serde(default)]
    pub(crate) untaken: Option<u64>,
    /// The latest of the late ones first, each with the latency of its results.
    #[serde(default)]
    pub(crate) worst: Vec<(Finding, Nanos)>,
    #[serde(default)]
    last: Option<LastLoan>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
struct LastLoan {
    /// Of the consumer's own.
    longest_span: Span,
    ended_at: Nanos,
}

fn median(times: &Distribution) -> Option<Nanos> {
    times.exceeded_by_one_in(2).map(|us| (us * 1e3) as Nanos)
}

impl Loans {
    /// The run as its loans see it, which gives their findings names and a deadline.
    pub(crate) fn view_of(&self, info: &RunInfo) -> RunInfo {
        RunInfo {
            deadline: info.loan_deadline(),
            activities: self.spans.iter().map(|(name, _)| name.clone()).collect(),
            ..info.clone()
        }
    }

    /// Returns what was wrong with the results before this loan, and with the loan itself.
    pub(crate) fn observe(&mut self, loan: &LoanRecord, deadline: Nanos) -> Vec<Finding> {
        let places: Vec<_> = loan.spans.iter().map(|span| self.place_of(&span.name)).collect();
        let spans = tile(loan, &places);
        let own_spans = spans.get(SPANS_BEFORE_LOAN..).unwrap_or_default();
        let taken_at = own_spans.first().map_or(loan.complete_at, |span| span.start);
        let untaken = self.observe_untaken(loan.untaken, loan.number, taken_at);
        let late = (loan.end_to_end() > deadline).then(|| Finding {
            frame: loan.number,
            trouble: Some(Trouble::Late),
            gap: Gap::default(),
            latency: loan.end_to_end(),
            blame: self.blame(loan, &spans, deadline),
        });
        match late {
            Some(finding) => self.add_late(finding, spans.first().map_or(0, |span| span.took)),
            None if untaken.is_none() => self.incidents.close(),
            None => {}
        }
        self.end_to_end.add(loan.end_to_end());
        loan.spans.iter().zip(places).for_each(|(span, place)| self.spans[place].1.add(span.took));
        let ended_at = loan.complete_at + loan.end_to_end();
        let longest_span = own_spans.iter().max_by_key(|span| span.took);
        self.last = longest_span.map(|&longest_span| LastLoan { longest_span, ended_at });
        untaken.into_iter().chain(late).collect()
    }

    fn add_late(&mut self, finding: Finding, latency: Nanos) {
        self.late += 1;
        self.incidents.extend(&finding, None);
        let place = self.worst.partition_point(|(worse, _)| worse.latency >= finding.latency);
        self.worst.insert(place, (finding, latency));
        self.worst.truncate(WORST_FRAMES);
    }

    /// The consumer had left `total` results when it came back, at that moment and for that frame.
    pub(crate) fn observe_untaken(
        &mut self,
        total: Option<u64>,
        next_frame: u64,
        back_at: Nanos,
    ) -> Option<Finding> {
        let known = self.untaken.unwrap_or(0);
        // Loans may end in another order than they began.
        let frames = total?.saturating_sub(known);
        self.untaken = Some(known + frames);
        if frames == 0 {
            return None;
        }
        let away_since = self.last.map_or(back_at, |last| last.ended_at.min(back_at));
        let waiting = Activity(self.place_of(LoanRecord::WAITING) as u8);
        let away = Span { key: waiting.into(), start: away_since, took: back_at - away_since };
        let at_work = self.last.map(|last| last.longest_span).filter(|span| span.took > away.took);
        let evidence = Some(Evidence::NeverTaken { frames });
        let finding = Finding {
            frame: next_frame.saturating_sub(1),
            trouble: Some(Trouble::NotTaken),
            gap: Gap { skipped: frames, ..Gap::default() },
            latency: 0,
            blame: Blame { span: at_work.unwrap_or(away), usual: None, evidence, is_steady: false },
        };
        self.incidents.extend(&finding, None);
        Some(finding)
    }

    /// Whether the run held loans against a deadline at all.
    pub(crate) fn are_measured(&self, info: &RunInfo) -> bool {
        info.end_to_end_deadline.is_some() || self.end_to_end.figures().count > 0
    }

    fn place_of(&mut self, name: &str) -> usize {
        let missing = FIRST_SPANS.iter().skip(self.spans.len());
        self.spans.extend(missing.map(|&name| (name.into(), Distribution::default())));
        let place =
            self.spans.iter().position(|(other, _)| other == name).unwrap_or(self.spans.len());
        if place >= LoanRecord::MOST_SPANS {
            return FIRST_SPANS.len() - 1;
        }
        self.spans
            .extend((place == self.spans.len()).then(|| (name.into(), Distribution::default())));
        place
    }

    fn blame(&self, loan: &LoanRecord, spans: &[Span], deadline: Nanos) -> Blame {
        let usual_total = median(&self.end_to_end).unwrap_or(0);
        let is_steady = usual_total > deadline && loan.end_to_end() < 2 * usual_total;
        let candidate = |(counted, &span): (&LoanSpan, &Span)| {
            let usual = median(&self.spans[usize::from(span.key.activity.0)].1);
            let excess = span.took.saturating_sub(usual.filter(|_| !is_steady).unwrap_or(0));
            let evidence = Some(evidence(counted, excess));
            (excess, Blame { span, usual, evidence, is_steady })
        };
        let candidates = loan.spans.iter().zip(spans).map(candidate);
        candidates.max_by_key(|&(excess, _)| excess).unwrap_or_default().1
    }
}

/// Its spans, one after another from when the frame was complete.
fn tile(loan: &LoanRecord, places: &[usize]) -> Vec<Span> {
    let mut next_start = loan.complete_at;
    let span = |(span, &place): (&LoanSpan, &usize)| {
        let start = next_start;
        next_start += span.took;
        Span { key: Activity(place as u8).into(), start, took: span.took }
    };
    loan.spans.iter().zip(places).map(span).collect()
}

fn evidence(span: &LoanSpan, excess: Nanos) -> Evidence {
    let &LoanSpan { run_queue, minor_faults: minor, major_faults: major, .. } = span;
    let by_us = micros(excess);
    match span.name.as_str() {
        LoanRecord::LATENCY => Evidence::SlowResults { by_us },
        LoanRecord::WAITING => Evidence::NotTaken { by_us },
        _ if run_queue > excess / 2 => Evidence::ConsumerRunQueue { waited_us: micros(run_queue) },
        _ if major > 0 || minor.saturating_mul(MINOR_FAULT) > excess / 2 => {
            Evidence::ConsumerPageFaults { minor, major }
        }
        _ => Evidence::OwnWork { by_us },
    }
}

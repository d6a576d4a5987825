//! Holds each finished loan against the end-to-end deadline, and blames a late one on a span.

use serde::{Deserialize, Serialize};

use super::rules::MINOR_FAULT;
use super::{Blame, Evidence, Finding, Incidents, Trouble};
use crate::ledger::{Distribution, LoanRecord, LoanSpan, RunInfo};
use crate::span::{Activity, Span};
use crate::time::{Nanos, micros};

/// A span's activity is its place in `Loans::spans`, which begins with these. The second has the
/// number of `Activity::PREVIOUS_FRAME`, so it never takes the blame from the loan that it waited for.
const FIRST_SPANS: [&str; 3] = [LoanRecord::LATENCY, LoanRecord::WAITING, LoanRecord::UNNAMED];

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Loans {
    pub(crate) end_to_end: Distribution,
    pub(crate) late: u64,
    pub(crate) spans: Vec<(String, Distribution)>,
    pub(crate) incidents: Incidents,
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

    pub(crate) fn observe(&mut self, loan: &LoanRecord, deadline: Nanos) -> Option<Finding> {
        let places: Vec<_> = loan.spans.iter().map(|span| self.place_of(&span.name)).collect();
        let finding = (loan.end_to_end() > deadline).then(|| Finding {
            frame: loan.number,
            trouble: Some(Trouble::Late),
            gap: Default::default(),
            latency: loan.end_to_end(),
            blame: self.blame(loan, &places, deadline),
        });
        match &finding {
            Some(finding) => self.incidents.extend(finding, None),
            None => self.incidents.close(),
        }
        self.late += u64::from(finding.is_some());
        self.end_to_end.add(loan.end_to_end());
        loan.spans.iter().zip(places).for_each(|(span, place)| self.spans[place].1.add(span.took));
        finding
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

    fn blame(&self, loan: &LoanRecord, places: &[usize], deadline: Nanos) -> Blame {
        let usual_total = median(&self.end_to_end).unwrap_or(0);
        let is_steady = usual_total > deadline && loan.end_to_end() < 2 * usual_total;
        let mut start = loan.complete_at;
        let candidate = |(span, &place): (&LoanSpan, &usize)| {
            let usual = median(&self.spans[place].1);
            let excess = span.took.saturating_sub(usual.filter(|_| !is_steady).unwrap_or(0));
            let evidence = Some(evidence(span, excess));
            start += span.took;
            let span = Span {
                key: Activity(place as u8).into(),
                start: start - span.took,
                took: span.took,
            };
            (excess, Blame { span, usual, evidence, is_steady })
        };
        loan.spans
            .iter()
            .zip(places)
            .map(candidate)
            .max_by_key(|&(excess, _)| excess)
            .unwrap_or_default()
            .1
    }
}

fn evidence(span: &LoanSpan, excess: Nanos) -> Evidence {
    let (&LoanSpan { run_queue, minor_faults: minor, major_faults: major, .. }, by_us) =
        (span, micros(excess));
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

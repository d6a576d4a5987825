//! Diagnoses the consumer. Each finished loan is checked against the end-to-end deadline, and a late
//! one is blamed on one of its spans. Results that the consumer never took are explained here too.

use serde::{Deserialize, Serialize};

use super::evidence::{major_fault_time, minor_fault_time, minor_fault_time_within};
use super::{Blame, Evidence, Finding, Incidents, Trouble, WORST_FRAMES, attribution};
use crate::base::span::{Activity, Span};
use crate::base::time::{Nanos, micros};
use crate::timing::{Contention, Distribution, Gap, LoanRecord, LoanSpan, ReaderLoan, RunInfo};

/// The first entries of `Loans::spans`. A loan span's activity is its index in that list.
///
/// `WAITING` must come second, where it has the number of `Activity::PREVIOUS_FRAME`. In an
/// incident, a loan that only waited then never takes the blame from the loan that it waited for.
const FIXED_SPANS: [&str; 3] = [LoanRecord::LATENCY, LoanRecord::WAITING, LoanRecord::UNNAMED];
const UNNAMED_INDEX: usize = 2;
/// The previous loan is remembered for this many readers, which is more than can read at once.
const READERS_KEPT: usize = 16;

/// The totals of one source's loans.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Loans {
    pub(crate) end_to_end: Distribution,
    pub(crate) late: u64,
    /// The name and the times of each kind of span.
    pub(crate) spans: Vec<(String, Distribution)>,
    pub(crate) incidents: Incidents,
    /// How many results the consumer never took. `None` for a run of release 1.
    #[serde(default)]
    pub(crate) untaken: Option<u64>,
    /// The slowest of the late loans, the worst first. Each comes with its frame's latency.
    #[serde(default)]
    pub(crate) worst: Vec<(Finding, Nanos)>,
    #[serde(default)]
    last: Option<LastLoan>,
    #[serde(default)]
    pub(crate) readers: ReaderTotals,
    /// The loans whose results had missed the frames' own deadline.
    #[serde(default)]
    of_late_results: u64,
    /// The late loans whose results had kept that deadline.
    #[serde(default)]
    late_after_timely_results: u64,
    /// The most consecutive results that one consumer left untaken, or finished late.
    #[serde(default)]
    pub(crate) longest_miss_run: u64,
    #[serde(default)]
    earlier: EarlierLoans,
}

/// What is carried over from the loans before, if the totals begin in the middle of a run.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
struct EarlierLoans {
    /// The consumer's count of untaken results at that point.
    untaken: u64,
    usual_end_to_end: Option<Nanos>,
    /// The usual time of each of `Loans::spans`.
    usual_spans: Vec<Option<Nanos>>,
}

/// The part of the loans that readers in other processes had.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct ReaderTotals {
    pub(crate) loans: u64,
    /// The results that a reader never took, counted once for each such reader.
    pub(crate) untaken: u64,
    /// The id and the previous loan of each recent reader.
    last: Vec<(u32, LastLoan)>,
}

impl ReaderTotals {
    /// Counts a reader's loan, and returns its previous one.
    fn take_loan(&mut self, reader: ReaderLoan) -> Option<LastLoan> {
        self.loans += 1;
        self.untaken = self.untaken.saturating_add(reader.untaken_before);
        let index = self.last.iter().position(|&(id, _)| id == reader.id)?;
        Some(self.last.remove(index).1)
    }

    fn set_last(&mut self, id: u32, last: LastLoan) {
        self.last.insert(0, (id, last));
        self.last.truncate(READERS_KEPT);
    }
}

/// The previous loan, which may explain why the results after it were not taken.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
struct LastLoan {
    /// The longest of the consumer's own spans.
    longest_span: Span,
    ended_at: Nanos,
    /// The consecutive results, up to this one, that were untaken or late end to end.
    #[serde(default)]
    miss_run: u64,
}

impl Loans {
    /// Returns totals of no loans, which diagnose the next loan as these would.
    pub(crate) fn emptied(&self) -> Self {
        let earlier = EarlierLoans {
            untaken: self.consumer_untaken_in_run(),
            usual_end_to_end: self.usual_end_to_end(),
            usual_spans: (0..self.spans.len()).map(|index| self.usual_span(index)).collect(),
        };
        let without_times = |(name, _): &(String, _)| (name.clone(), Distribution::default());
        Self {
            spans: self.spans.iter().map(without_times).collect(),
            last: self.last,
            readers: ReaderTotals { last: self.readers.last.clone(), ..ReaderTotals::default() },
            earlier,
            ..Self::default()
        }
    }

    /// Leaves the consumer's first `total` untaken results out of these totals.
    pub(crate) fn disregard_untaken(&mut self, total: u64) {
        self.earlier.untaken = total;
    }

    pub(crate) fn has_previous_loan(&self) -> bool {
        self.last.is_some() || !self.readers.last.is_empty()
    }

    /// Returns the earliest moment that can be blamed for the consumer's next finding.
    pub(crate) fn consumer_reaches_back_to(&self) -> Option<Nanos> {
        self.last.map(|last| last.longest_span.start)
    }

    /// Returns whether results were left untaken just before `loan`, which has not been observed.
    pub(crate) fn follows_untaken(&self, loan: &LoanRecord) -> bool {
        match loan.reader {
            Some(reader) => reader.untaken_before > 0,
            None => loan.untaken.is_some_and(|total| total > self.consumer_untaken_in_run()),
        }
    }

    fn consumer_untaken_in_run(&self) -> u64 {
        self.earlier.untaken.saturating_add(self.untaken.unwrap_or(0))
    }

    fn usual_end_to_end(&self) -> Option<Nanos> {
        usual_time(&self.end_to_end, self.earlier.usual_end_to_end)
    }

    fn usual_span(&self, index: usize) -> Option<Nanos> {
        let (_, times) = &self.spans[index];
        usual_time(times, self.earlier.usual_spans.get(index).copied().flatten())
    }

    /// Returns `info` with the loans' deadline and span names in place of the frames'. With that, a
    /// loan's finding can be described by the same code as a frame's.
    pub(crate) fn view_of(&self, info: &RunInfo) -> RunInfo {
        RunInfo {
            deadline: info.loan_deadline(),
            activities: self.spans.iter().map(|(name, _)| name.clone()).collect(),
            ..info.clone()
        }
    }

    /// Returns whether the run checked its loans against a deadline at all.
    pub(crate) fn are_measured(&self, info: &RunInfo) -> bool {
        info.measures_every_loan() || self.end_to_end.count() > 0 || self.readers.untaken > 0
    }

    /// Returns whether the loans to the consumer in the run's own process are measured.
    pub(crate) fn is_consumer_measured(&self, info: &RunInfo) -> bool {
        info.measures_every_loan() || self.end_to_end.count() > self.readers.loans
    }

    /// Returns how many results were never taken, or `None` if the run did not count them.
    pub(crate) fn all_untaken(&self) -> Option<u64> {
        let by_readers =
            (self.readers.loans > 0 || self.readers.untaken > 0).then_some(self.readers.untaken);
        [self.untaken, by_readers].into_iter().flatten().reduce(u64::saturating_add)
    }

    /// Returns how many frames missed only the end-to-end deadline. `late_results` is the number of
    /// frames whose results were late, which are misses already.
    pub(crate) fn further_misses(&self, late_results: u64) -> u64 {
        self.further_misses_with(self.all_untaken().unwrap_or(0), late_results)
    }

    /// As `further_misses`, for a count of `untaken` results that is newer than the last loan's.
    pub(crate) fn further_misses_with(&self, untaken: u64, late_results: u64) -> u64 {
        let late_and_untaken = late_results.saturating_sub(self.of_late_results);
        let timely_and_untaken = untaken.saturating_sub(late_and_untaken);
        self.late_after_timely_results.saturating_add(timely_and_untaken)
    }

    /// Diagnoses a loan that has ended. Returns a finding for any results that were left untaken
    /// before it, and then one for the loan itself if it was late.
    pub(crate) fn observe(
        &mut self,
        loan: &LoanRecord,
        info: &RunInfo,
        contention: Option<&Contention>,
    ) -> Vec<Finding> {
        let deadline = info.loan_deadline();
        let spans = self.spans_of(loan);
        let consumer_spans = spans.get(loan.spans_before_taken()..).unwrap_or_default();
        let taken_at = consumer_spans.first().map_or(loan.complete_at, |span| span.start);
        let is_late = loan.end_to_end() > deadline;
        let were_results_late = spans.first().is_some_and(|span| span.took > info.deadline);
        self.of_late_results += u64::from(were_results_late);
        self.late_after_timely_results += u64::from(is_late && !were_results_late);

        let (previous, untaken) = match loan.reader {
            Some(reader) => (self.readers.take_loan(reader), reader.untaken_before),
            None => (self.last, self.newly_untaken(loan.untaken)),
        };
        let mut findings =
            Vec::from_iter(self.add_untaken(previous, untaken, loan.number, taken_at));
        let mut miss_run = 0;
        if let Some(mut finding) = self.finding_if_late(loan, info) {
            if let Some(contention) = contention {
                attribution::attribute(&mut finding, info, contention);
            }
            self.add_late(&finding, &spans);
            findings.push(finding);
            miss_run = miss_run_after(previous, untaken).saturating_add(1);
            self.longest_miss_run = self.longest_miss_run.max(miss_run);
        }
        if findings.is_empty() {
            self.incidents.close();
        }

        self.end_to_end.add(loan.end_to_end());
        for span in &spans {
            let (_, times) = &mut self.spans[usize::from(span.key.activity.0)];
            times.add(span.took);
        }
        let ended_at = loan.complete_at + loan.end_to_end();
        let longest_span = consumer_spans.iter().max_by_key(|span| span.took);
        let last = longest_span.map(|&longest_span| LastLoan { longest_span, ended_at, miss_run });
        match (loan.reader, last) {
            (Some(reader), Some(last)) => self.readers.set_last(reader.id, last),
            (Some(_), None) => {}
            (None, _) => self.last = last,
        }
        findings
    }

    /// Returns the finding on a late loan, without its culprits. This does not count the loan.
    pub(super) fn finding_if_late(&mut self, loan: &LoanRecord, info: &RunInfo) -> Option<Finding> {
        let deadline = info.loan_deadline();
        if loan.end_to_end() <= deadline {
            return None;
        }
        let spans = self.spans_of(loan);
        Some(Finding {
            frame: loan.number,
            trouble: Some(Trouble::Late),
            gap: Gap::default(),
            latency: loan.end_to_end(),
            blame: self.blame(loan, &spans, deadline),
            culprits: Vec::new(),
        })
    }

    fn add_late(&mut self, finding: &Finding, spans: &[Span]) {
        self.late += 1;
        self.incidents.extend(finding, None);
        let frame_latency = spans.first().map_or(0, |span| span.took);
        let index = self.worst.partition_point(|(worse, _)| worse.latency >= finding.latency);
        self.worst.insert(index, (finding.clone(), frame_latency));
        self.worst.truncate(WORST_FRAMES);
    }

    /// Returns how many more results the consumer has left untaken, given its count for the whole run.
    fn newly_untaken(&mut self, total: Option<u64>) -> u64 {
        let Some(total) = total else { return 0 };
        let total = total.saturating_sub(self.earlier.untaken);
        let known = self.untaken.unwrap_or(0);
        // The total can go down, because loans may end in another order than they began.
        self.untaken = Some(known.max(total));
        total.saturating_sub(known)
    }

    /// Counts the results that the consumer left untaken after its last loan. `total` is its count
    /// for the whole run.
    pub(crate) fn observe_last_untaken(
        &mut self,
        total: Option<u64>,
        next_frame: u64,
        ended_at: Nanos,
    ) {
        let frames = self.newly_untaken(total);
        self.add_untaken(self.last, frames, next_frame, ended_at);
    }

    /// Counts, at the end of a run, the results that came after a reader had hung or died.
    pub(crate) fn observe_reader_gone(&mut self, frames: u64, next_frame: u64, ended_at: Nanos) {
        self.readers.untaken = self.readers.untaken.saturating_add(frames);
        self.longest_miss_run = self.longest_miss_run.max(frames);
        let span = self.longest_delay_until(None, ended_at);
        self.incidents.close();
        let finding = untaken_finding(frames, next_frame, span, Evidence::ReaderGone { frames });
        self.incidents.extend(&finding, None);
    }

    /// Returns a finding for any results that a consumer left untaken between its loan `last` and
    /// `back_at`, when it came back for `next_frame`.
    fn add_untaken(
        &mut self,
        last: Option<LastLoan>,
        frames: u64,
        next_frame: u64,
        back_at: Nanos,
    ) -> Option<Finding> {
        if frames == 0 {
            return None;
        }
        self.longest_miss_run = self.longest_miss_run.max(miss_run_after(last, frames));
        let span = self.longest_delay_until(last, back_at);
        let finding = untaken_finding(frames, next_frame, span, Evidence::NeverTaken { frames });
        self.incidents.extend(&finding, None);
        Some(finding)
    }

    /// Returns what kept a consumer until `back_at`: the longest span of its previous loan, or the
    /// time since that loan ended, whichever is longer.
    fn longest_delay_until(&mut self, last: Option<LastLoan>, back_at: Nanos) -> Span {
        let absent_since = last.map_or(back_at, |last| last.ended_at.min(back_at));
        let key = self.activity_named(LoanRecord::WAITING).into();
        let absence = Span { key, start: absent_since, took: back_at - absent_since };
        match last {
            Some(last) if last.longest_span.took > absence.took => last.longest_span,
            _ => absence,
        }
    }

    /// Returns the loan's spans, laid end to end from the moment at which its frame was complete.
    fn spans_of(&mut self, loan: &LoanRecord) -> Vec<Span> {
        let mut spans = Vec::with_capacity(loan.spans.len());
        let mut start = loan.complete_at;
        for span in &loan.spans {
            let key = self.activity_named(&span.name).into();
            spans.push(Span { key, start, took: span.took });
            start += span.took;
        }
        spans
    }

    /// Returns the activity for a span's name. A new name is added to `spans`, or counts as
    /// `UNNAMED` once that list is full.
    fn activity_named(&mut self, name: &str) -> Activity {
        for &fixed in FIXED_SPANS.iter().skip(self.spans.len()) {
            self.spans.push((fixed.into(), Distribution::default()));
        }
        let known = self.spans.iter().position(|(other, _)| other == name);
        let index = known.unwrap_or(self.spans.len());
        if index >= LoanRecord::MOST_SPANS {
            return Activity(UNNAMED_INDEX as u8);
        }
        if known.is_none() {
            self.spans.push((name.into(), Distribution::default()));
        }
        Activity(index as u8)
    }

    /// Blames the span with the largest excess, or the longest span if the loans are steadily late.
    fn blame(&self, loan: &LoanRecord, spans: &[Span], deadline: Nanos) -> Blame {
        let usual_total = self.usual_end_to_end().unwrap_or(0);
        let is_steady = usual_total > deadline && loan.end_to_end() < 2 * usual_total;
        let mut blame = Blame::default();
        let mut largest_excess = 0;
        for (measured, &span) in loan.spans.iter().zip(spans) {
            let usual = self.usual_span(usize::from(span.key.activity.0));
            let excess =
                if is_steady { span.took } else { span.took.saturating_sub(usual.unwrap_or(0)) };
            if excess >= largest_excess {
                largest_excess = excess;
                blame =
                    Blame { span, usual, evidence: Some(evidence(measured, excess)), is_steady };
            }
        }
        blame
    }
}

fn untaken_finding(frames: u64, next_frame: u64, span: Span, evidence: Evidence) -> Finding {
    Finding {
        frame: next_frame.saturating_sub(1),
        trouble: Some(Trouble::NotTaken),
        gap: Gap { skipped: frames, ..Gap::default() },
        latency: 0,
        blame: Blame { span, usual: None, evidence: Some(evidence), is_steady: false },
        culprits: Vec::new(),
    }
}

fn miss_run_after(last: Option<LastLoan>, untaken: u64) -> u64 {
    last.map_or(0, |last| last.miss_run).saturating_add(untaken)
}

/// Returns the median of `times`, or that of the `earlier` loans while there are only a few.
fn usual_time(times: &Distribution, earlier: Option<Nanos>) -> Option<Nanos> {
    const FEW: u64 = 100;
    let median = || times.exceeded_by_one_in(2).map(|us| (us * 1e3) as Nanos);
    earlier.filter(|_| times.count() < FEW).or_else(median)
}

/// The rules for a loan: returns the evidence for a span that took `excess` too long.
fn evidence(span: &LoanSpan, excess: Nanos) -> Evidence {
    let &LoanSpan { run_queue, minor_faults: minor, major_faults: major, .. } = span;
    let by_us = micros(excess);
    // A major fault on swap that is compressed in memory costs CPU time, as a minor one does.
    let faults = minor.saturating_add(major);
    let faulting = match span.in_kernel {
        Some(in_kernel) => minor_fault_time_within(faults, in_kernel),
        None => minor_fault_time(faults),
    };
    let paging_in = major_fault_time(major, span.off_cpu.unwrap_or(span.took));
    if span.name == LoanRecord::LATENCY {
        Evidence::SlowResults { by_us }
    } else if span.name == LoanRecord::PARTNERS {
        Evidence::AwaitedPartners { by_us }
    } else if span.collecting > excess / 2 {
        Evidence::GarbageCollection { for_us: micros(span.collecting) }
    } else if span.name == LoanRecord::WAITING {
        Evidence::NotTaken { by_us }
    } else if run_queue > excess / 2 {
        Evidence::ConsumerRunQueue { waited_us: micros(run_queue) }
    } else if faulting.saturating_add(paging_in) > excess / 2 {
        Evidence::ConsumerPageFaults { minor, major }
    } else {
        Evidence::OwnWork { by_us }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::time::MILLISECOND;
    use crate::timing::SpanUsage;

    #[test]
    fn major_faults_are_blamed_only_for_time_that_they_can_explain() {
        const EXCESS: Nanos = 30 * MILLISECOND;
        let is_paging = |major_faults, off_cpu, in_kernel| {
            let usage = SpanUsage { major_faults, off_cpu, in_kernel, ..SpanUsage::default() };
            let span = LoanSpan::new("inference".into(), EXCESS, &usage);
            matches!(evidence(&span, EXCESS), Evidence::ConsumerPageFaults { .. })
        };
        assert!(is_paging(1, EXCESS, 0));
        // The pages came from compressed swap.
        assert!(is_paging(2000, 0, EXCESS));
        // The network loaded one page of code, and then spun while it waited for the GPU.
        assert!(!is_paging(1, MILLISECOND, 0));
        assert!(!is_paging(0, EXCESS, 0));
    }
}

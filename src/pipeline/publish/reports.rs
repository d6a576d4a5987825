//! Takes the readers' reports, on the recorder thread, and keeps track of who is reading.

use std::sync::Arc;

use crossbeam_channel::Sender;
use iceoryx2::identifiers::UniquePublisherId;
use iceoryx2::port::subscriber::Subscriber;
use iceoryx2::prelude::*;

use super::report::Report;
use super::services::{Channel, Ipc, Services};
use crate::base::error::Result;
use crate::base::time::{self, Nanos, SECOND};
use crate::monitor::SourceState;
use crate::monitor::spans::stored_name;
use crate::timing::{LoanRecord, ReaderLoan, Readers};

/// A reader that sends reports without pause must not keep the recorder from the frames.
const MAX_REPORTS_PER_POLL: usize = 1024;

/// A reader that has a port for reports, or had one and took no leave.
struct KnownReader {
    port: UniquePublisherId,
    id: u32,
    /// The number of results up to the last one that it has reported on, or up to its arrival.
    results_seen: u64,
    /// Since when there have been later results, and no report.
    behind_since: Option<Nanos>,
    /// Whether its port has gone. Later results are its misses, until a new reader replaces it.
    is_gone: bool,
}

pub(in crate::pipeline) struct Reports {
    services: Services,
    inbox: Option<Subscriber<Ipc, [u8], ()>>,
    run: u64,
    /// A reader that is behind for this long without a report counts as hung.
    patience: Nanos,
    state: Arc<SourceState>,
    loans: Sender<LoanRecord>,
    known: Vec<KnownReader>,
    /// The ports of readers that have taken their leave, while those are still listed.
    leaving: Vec<UniquePublisherId>,
    /// The counts without what the known readers are behind by.
    totals: Readers,
    /// The readers without a port for reports at the last poll.
    last_silent: u64,
}

impl Reports {
    pub(super) fn new(
        channel: &Channel,
        services: Services,
        run: u64,
        deadline: Nanos,
        state: Arc<SourceState>,
        loans: Sender<LoanRecord>,
    ) -> Result<Self> {
        let inbox = services.reports.as_ref().map(|service| service.subscriber_builder().create());
        Ok(Self {
            inbox: inbox.transpose().map_err(|error| channel.error(&error))?,
            services,
            run,
            patience: deadline.saturating_mul(2).max(SECOND),
            state,
            loans,
            known: Vec::new(),
            leaving: Vec::new(),
            totals: Readers::default(),
            last_silent: 0,
        })
    }

    /// Passes on the loans that have been reported, and notices readers that have come or gone.
    pub(in crate::pipeline) fn poll(&mut self) {
        // The ports are listed first. The last message from one that has gone is then in the inbox.
        let ports = self.reporting_ports();
        self.leaving.retain(|port| ports.contains(port));
        for reader in &mut self.known {
            reader.is_gone = !ports.contains(&reader.port);
        }
        for _ in 0..MAX_REPORTS_PER_POLL {
            let Some(Ok(Some(message))) = self.inbox.as_ref().map(|inbox| inbox.receive()) else {
                break;
            };
            if let Some(report) = Report::decode(message.payload()) {
                self.add(message.origin(), report);
            }
        }

        let results = self.results();
        for &port in &ports {
            if !self.leaving.contains(&port) {
                self.index_of(port, results);
            }
        }
        let now = time::now();
        for reader in &mut self.known {
            let is_behind = reader.results_seen < results;
            reader.behind_since = is_behind.then(|| reader.behind_since.unwrap_or(now));
        }

        // The two kinds of port are not counted at the same moment, so one poll proves nothing.
        let silent = self.subscribers().saturating_sub(ports.len() as u64);
        self.totals.not_measured = self.totals.not_measured.max(silent.min(self.last_silent));
        self.last_silent = silent;
    }

    pub(in crate::pipeline) fn readers(&self) -> Readers {
        let results = self.results();
        let lost = self.known.iter().filter(|reader| !self.is_awaited(reader));
        let behind: u64 = lost.map(|reader| results.saturating_sub(reader.results_seen)).sum();
        Readers { left_behind: self.totals.left_behind + behind, ..self.totals }
    }

    /// Whether a reader that has not hung or died has yet to report on the newest results.
    pub(in crate::pipeline) fn awaits_a_reader(&self) -> bool {
        let results = self.results();
        self.known.iter().any(|reader| reader.results_seen < results && self.is_awaited(reader))
    }

    fn is_awaited(&self, reader: &KnownReader) -> bool {
        !reader.is_gone
            && reader.behind_since.is_none_or(|since| time::now() - since < self.patience)
    }

    /// Returns the index of a reader. A new one, which has seen this many results, takes the place of
    /// any that has gone.
    fn index_of(&mut self, port: UniquePublisherId, results_seen: u64) -> usize {
        if let Some(index) = self.known.iter().position(|reader| reader.port == port) {
            return index;
        }
        if let Some(index) = self.known.iter().position(|reader| reader.is_gone) {
            let gone = self.known.remove(index);
            self.totals.left_behind += results_seen.saturating_sub(gone.results_seen);
        }
        let id = self.totals.measured as u32;
        self.totals.measured += 1;
        self.known.push(KnownReader { port, id, results_seen, behind_since: None, is_gone: false });
        self.known.len() - 1
    }

    fn add(&mut self, port: UniquePublisherId, report: Report) {
        let Report::Loan { run, results_before, mut loan } = report else {
            self.known.retain(|reader| reader.port != port);
            self.leaving.push(port);
            return;
        };
        if run != self.run {
            return;
        }
        let results_before = results_before.min(self.results());
        let index = self.index_of(port, results_before);
        let reader = &mut self.known[index];
        reader.results_seen = reader.results_seen.max(results_before + 1);
        reader.behind_since = None;

        let untaken_before = loan.reader.map_or(0, |it| it.untaken_before).min(results_before);
        loan.reader = Some(ReaderLoan { id: reader.id, untaken_before });
        loan.untaken = None;
        for span in &mut loan.spans {
            span.name = stored_name(&span.name).into();
        }
        // The receiver is the recorder, which is running this.
        let _ = self.loans.send(loan);
    }

    fn results(&self) -> u64 {
        self.state.watched.counters.read().fates().processed()
    }

    fn subscribers(&self) -> u64 {
        self.services.samples.dynamic_config().number_of_subscribers() as u64
    }

    fn reporting_ports(&self) -> Vec<UniquePublisherId> {
        let mut ports = Vec::new();
        if let Some(service) = &self.services.reports {
            service.dynamic_config().list_publishers(|details| {
                ports.push(details.publisher_id);
                CallbackProgression::Continue
            });
        }
        ports
    }
}

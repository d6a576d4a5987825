//! Feeds the matcher from the frame threads, lends its sets to the consumer, and passes its records
//! to the recorder.
//!
//! The consumer runs the matcher itself, so that a set costs no further wake-up. The recorder does so
//! only while the consumer stays away, to keep the counts going.
// No frame thread takes the lock.
#![allow(clippy::disallowed_types)]

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use crossbeam_channel::{Receiver, Sender};

use super::frame_set::FrameSet;
use super::matcher::{Event, Match, Matcher, present};
use super::member::{Arrival, Arrivals};
use crate::base::time::{self, MILLISECOND, Nanos};
use crate::memory::{AtLoanCap, Slots};
use crate::monitor::{SourceState, records};
use crate::pipeline::consumer::Frame;
use crate::pipeline::source_runtime::SourceRuntime;
use crate::timing::SetRecord;

/// The recorder leaves the matcher to a consumer that has run it within this time. The consumer could
/// otherwise have to wait for a recorder that was preempted with the lock.
const CONSUMER_AWAY_AFTER: Nanos = 200 * MILLISECOND;

/// The matcher's end of one source's arrivals.
pub(crate) struct SetInput(rtrb::Consumer<Arrival>);

impl SetInput {
    pub(crate) fn new() -> (Arrivals, Self) {
        let (producer, consumer) = records::ring();
        (producer, Self(consumer))
    }
}

/// The outcome of polling for a set.
pub(super) enum SetPoll {
    Ready(FrameSet),
    /// Poll again when the consumer is notified, or at this moment.
    Pending {
        until: Option<Nanos>,
    },
    /// There is a set, but the consumer's GPU work still reads the loans of this source.
    Draining {
        source: usize,
    },
    /// There is a set, but the consumer holds as many loans of this source as it may.
    TooManyLoans {
        source: usize,
    },
    Ended,
}

pub(crate) struct SetQueue {
    matching: Mutex<Matching>,
    polled_at: AtomicU64,
}

struct Matching {
    matcher: Matcher,
    links: Vec<Link>,
}

/// One source's connections.
struct Link {
    arrivals: rtrb::Consumer<Arrival>,
    state: Arc<SourceState>,
    slots: Arc<Slots>,
    records: Sender<SetRecord>,
}

/// The recorder's end of one source's records.
pub(crate) struct SetRecords {
    queue: Arc<SetQueue>,
    records: Receiver<SetRecord>,
}

impl SetQueue {
    /// Returns `None` if the run has no sets. Otherwise `inputs` has an entry for each source, and so
    /// has the list that is returned.
    pub(crate) fn new(
        sources: &[SourceRuntime],
        inputs: Vec<SetInput>,
    ) -> Option<(Arc<Self>, Vec<SetRecords>)> {
        let periods = sources.iter().map(|source| source.resources.info.known_period());
        let matcher = Matcher::new(sources[0].resources.info.sets.as_ref()?, periods);
        let mut links = Vec::new();
        let mut receivers = Vec::new();
        for (source, SetInput(arrivals)) in sources.iter().zip(inputs) {
            let (records, receiver) = crossbeam_channel::unbounded();
            let slots = source.resources.slots.clone();
            links.push(Link { arrivals, state: source.state.clone(), slots, records });
            receivers.push(receiver);
        }
        let matching = Mutex::new(Matching { matcher, links });
        let queue = Arc::new(Self { matching, polled_at: AtomicU64::new(0) });
        let for_recorder = |records| SetRecords { queue: queue.clone(), records };
        let records = receivers.into_iter().map(for_recorder).collect();
        Some((queue, records))
    }

    fn lock(&self) -> MutexGuard<'_, Matching> {
        self.matching.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Finds out, without waiting for a frame, what there is for the consumer.
    pub(super) fn poll(&self, sources: &[SourceRuntime]) -> SetPoll {
        self.polled_at.store(time::now(), Relaxed);
        let mut matching = self.lock();
        let until = matching.catch_up();
        let has_room = match matching.lack_of_room() {
            None => true,
            // The work on a failed source's loans may never end, so the set is given up.
            Some(SetPoll::Draining { source }) if sources[source].state.has_failed() => false,
            Some(blocked) => return blocked,
        };
        if let Some(newest) = matching.matcher.newest.take() {
            if has_room && let Some(set) = lend(&newest, sources) {
                return SetPoll::Ready(set);
            }
            matching.matcher.count_not_taken(&newest);
            matching.pass_events_on();
        }
        if matching.matcher.have_all_ended() { SetPoll::Ended } else { SetPoll::Pending { until } }
    }
}

/// Borrows a set's slots. Returns `None` if newer results have replaced any of its frames.
fn lend(set: &Match, sources: &[SourceRuntime]) -> Option<FrameSet> {
    let mut loans = Vec::new();
    for (source, frame) in present(&set.frames) {
        loans.push((source, sources[source].resources.slots.lend_numbered(frame.number)?));
    }
    let timed = |(source, loan)| Frame::timed(loan, source, &sources[source], Some(set.ready_at));
    Some(FrameSet::new(loans.into_iter().map(timed).collect(), sources.len()))
}

impl Matching {
    /// Gives the matcher all that has happened so far. Returns when it next has to run.
    fn catch_up(&mut self) -> Option<Nanos> {
        // Both are read before the arrivals, so that none from before them is overlooked.
        let now = time::now();
        let has_ended = |&source: &usize| self.links[source].state.ending().is_some();
        let ended: Vec<_> = (0..self.links.len()).filter(has_ended).collect();

        while let Some((source, arrival)) = self.next_arrival() {
            self.matcher.add(source, arrival);
        }
        for source in ended {
            self.matcher.end(source);
        }
        let call_again_at = self.matcher.advance(now);
        self.pass_events_on();
        call_again_at
    }

    /// Takes the arrival that was done first.
    fn next_arrival(&mut self) -> Option<(usize, Arrival)> {
        let links = self.links.iter().enumerate();
        let next = links.filter_map(|(source, link)| Some((link.arrivals.peek().ok()?, source)));
        let (_, source) = next.min_by_key(|(arrival, _)| arrival.done_at)?;
        Some((source, self.links[source].arrivals.pop().ok()?))
    }

    fn pass_events_on(&mut self) {
        for (source, event) in self.matcher.events.drain(..) {
            let link = &self.links[source];
            match event {
                Event::Settled(record) => _ = link.records.send(record),
                Event::NotTaken => link.slots.count_untaken(),
            }
        }
    }

    /// Returns why the newest set cannot be lent now, if there is one and it cannot.
    fn lack_of_room(&self) -> Option<SetPoll> {
        for (source, _) in present(&self.matcher.newest.as_ref()?.frames) {
            match self.links[source].slots.can_lend(None) {
                Ok(true) => {}
                Ok(false) => return Some(SetPoll::Draining { source }),
                Err(AtLoanCap) => return Some(SetPoll::TooManyLoans { source }),
            }
        }
        None
    }
}

impl SetRecords {
    /// Returns the records since the last call. Give `is_last` once every source has ended.
    pub(crate) fn take(&self, is_last: bool) -> Vec<SetRecord> {
        if is_last {
            self.queue.lock().catch_up();
        } else if time::now() >= self.queue.polled_at.load(Relaxed) + CONSUMER_AWAY_AFTER
            && let Ok(mut matching) = self.queue.matching.try_lock()
        {
            matching.catch_up();
        }
        self.records.try_iter().collect()
    }
}

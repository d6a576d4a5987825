//! Makes days of recordings out of a short one, for `benches/history.rs`. The real analyzer and the
//! real writer get its frames again and again, each time a little slower or quicker.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use crate::base::error::{Error, Result};
use crate::base::time::{self, Nanos};
use crate::base::wall_clock::ClockReading;
use crate::monitor::analyzer::Analyzer;
use crate::recording::{Budget, Destination, End, Entry, Reader, Writer};
use crate::timing::{FrameCounters, Gap, Kernel, Outcome, Record};

/// One frame in this many is stretched past the deadline.
const LATE_ONE_IN: u32 = 5000;
/// The disk is waited for after this many frames, so that no block is dropped.
const FRAMES_PER_DRAIN: u64 = 1500;

/// Writes one run of this length into `folder`, which ends now. With `has_budget` it is split into
/// parts. Returns the number of its frames.
pub fn prolong(sample: &Path, length: Duration, folder: &Path, has_budget: bool) -> Result<u64> {
    let mut reader = Reader::open(sample)?;
    let info = Arc::new(reader.header.sources[0].clone());
    let mut samples = Vec::new();
    while let Some((_, entry)) = reader.next()? {
        match entry {
            Entry::Record(record) if record.missed() == 0 => samples.push(record),
            _ => {}
        }
    }
    let period = info.period().filter(|_| !samples.is_empty());
    let period =
        period.ok_or_else(|| Error::input("the sample needs paced frames that are on time"))?;

    let now = ClockReading::now();
    let unix_offset = now.unix_offset - time::nanos(length) as i64;
    let mut clocks = ClockReading { unix_offset, ..now };
    let budget = has_budget.then_some(Budget { bytes: Some(u64::MAX), age: None });
    let destination = Destination { path: Some(folder.join("")), budget, ..Destination::default() };
    let writer = destination.create()?.map(Writer::new).transpose()?;
    let mut analyzer = Analyzer::new(std::slice::from_ref(&info), writer);
    if let Some(writer) = &mut analyzer.writer {
        writer.invented_clocks = Some(clocks);
        writer.start(now.at, &analyzer.analyses, 1..2);
    }

    let frames = time::nanos(length) / period;
    let mut counters = FrameCounters::default();
    let mut random = fastrand::Rng::with_seed(1);
    for (number, sample) in (0..frames).zip(samples.iter().cycle()) {
        let factor = match random.u32(..LATE_ONE_IN) {
            0 => 1.2 * info.deadline as f64 / sample.latency() as f64,
            _ => 0.8 + 0.4 * random.f64(),
        };
        let mut record = stretched(sample, now.at + number * period, factor);
        record.number = number;
        record.outcome =
            if record.latency() > info.deadline { Outcome::Late } else { Outcome::OnTime };
        counters.settle(&record);
        analyzer.analyze(0, &record, counters);
        clocks.at = clocks.at.max(record.done_at);
        if let Some(writer) = &mut analyzer.writer {
            writer.invented_clocks = Some(clocks);
            writer.tick(&analyzer.analyses);
            if number % FRAMES_PER_DRAIN == 0 {
                writer.drain(&analyzer.analyses);
            }
        }
    }
    analyzer.close(now.at, vec![(counters, End::at(clocks))]);
    Ok(frames)
}

/// Returns the record as if it had been complete at another moment, and `factor` times as slow.
fn stretched(sample: &Record, complete_at: Nanos, factor: f64) -> Record {
    let moved = |moment: Nanos| {
        complete_at + (moment.saturating_sub(sample.complete_at) as f64 * factor) as Nanos
    };
    let mut record = Record {
        gap: Gap::default(),
        complete_at,
        dequeued_at: moved(sample.dequeued_at),
        done_at: moved(sample.done_at),
        spans: Default::default(),
        ..*sample
    };
    for span in sample.own_spans() {
        record.spans.add(span.key, moved(span.start), moved(span.start + span.took));
    }
    // A GPU's stamps are on a clock of its own, so they count from the first of them.
    let origin = sample.kernels[0].start;
    let stamp = |at: Nanos| moved(sample.dequeued_at + at.saturating_sub(origin));
    for kernel in &mut record.kernels[..sample.stages] {
        let Kernel { start, last_block, end } = *kernel;
        *kernel = Kernel { start: stamp(start), last_block: stamp(last_block), end: stamp(end) };
    }
    record
}

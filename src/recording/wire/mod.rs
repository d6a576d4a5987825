//! The payload of each kind of entry. Frequent kinds are in `postcard`'s binary format, and rare
//! ones are JSON.
//!
//! `postcard` stores fields in their order and without names, so the order of the fields in every
//! `Wire` struct is part of the file format. The decoder ignores trailing fields that it does not
//! know, and refuses numbers that no run has.

mod bounds;
mod circumstances;
mod key;
mod loan;
mod record;

use bounds::{all_bounded, bounded, is_json_bounded};
use circumstances::{WireBaseline, WireConditions};
pub(crate) use loan::decode as decode_loan;
use record::WireRecord;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::entry::{Checkpoint, Entry};
use super::{framing, kind};
use crate::base::span::{Activity, MAX_SPANS};
use crate::base::wall_clock::ClockReading;
use crate::diagnose::Circumstance;
use crate::timing::{
    FrameCounters, Interval, LoanRecord, Record, SetOutcome, SetRecord, SpanUsage,
};

/// A JSON payload with the index of its source as one more field.
#[derive(Serialize, Deserialize)]
struct WithSource<T> {
    #[serde(default)]
    source: u32,
    #[serde(flatten)]
    body: T,
}

/// Encodes an entry and appends it to `block`. Kinds that belong to no source ignore `source`.
pub(super) fn append(block: &mut Vec<u8>, source: usize, entry: &Entry) {
    let source = source as u32;
    let (kind, payload) = match entry {
        Entry::Header(header) => (kind::HEADER, to_json(header)),
        Entry::Checkpoint(Checkpoint { clocks, records_unwritten }) => {
            let fields = (clocks.at, clocks.unix_offset, records_unwritten, clocks.suspended);
            (kind::CHECKPOINT, to_binary(&fields))
        }
        Entry::Totals(counters) => (kind::TOTALS, to_binary(&(source, counters))),
        Entry::Circumstance(Circumstance::Baseline(baseline)) => {
            (kind::BASELINE, to_binary(&(source, WireBaseline::from(baseline))))
        }
        Entry::Circumstance(Circumstance::Conditions(conditions)) => {
            (kind::CONDITIONS, to_binary(&WireConditions::from(conditions)))
        }
        Entry::Circumstance(Circumstance::Stop(stop)) => {
            (kind::STOP, to_binary(&[stop.start, stop.end]))
        }
        Entry::Circumstance(Circumstance::Activities(names)) => {
            (kind::ACTIVITIES, to_binary(&(source, names)))
        }
        Entry::Circumstance(Circumstance::SpanUsage(usages)) => {
            let words = |&(activity, usage): &(Activity, SpanUsage)| {
                (activity, bytemuck::cast::<_, [u64; SpanUsage::WORDS]>(usage))
            };
            (kind::SPAN_USAGE, to_binary(&(source, Vec::from_iter(usages.iter().map(words)))))
        }
        Entry::Circumstance(Circumstance::Contention(body)) => {
            (kind::CONTENTION, to_json(&WithSource { source, body }))
        }
        Entry::Record(record) => {
            // Each source has one frame thread, which has the same index in the header.
            let thread = source;
            let trailing_fields = (record.readout, record.driver_run_queue);
            (kind::RECORD, to_binary(&(source, thread, WireRecord::from(record), trailing_fields)))
        }
        Entry::Loan(loan) => (kind::LOAN, to_binary(&(source, loan::encode(loan)))),
        Entry::Set(record) => (kind::SET, to_binary(&(source, record))),
        Entry::Stall(body) => (kind::STALL, to_json(&WithSource { source, body })),
        Entry::CrashRecord(body) => (kind::CRASH_RECORD, to_json(&WithSource { source, body })),
        Entry::Aggregates(body) => (kind::AGGREGATES, to_json(&WithSource { source, body })),
        Entry::Digest(body) => (kind::DIGEST, to_json(body)),
        Entry::Continued => (kind::CONTINUED, Vec::new()),
        Entry::End(body) => (kind::END, to_json(&WithSource { source, body })),
    };
    framing::append_entry(block, kind, &payload);
}

/// Returns the index of an entry's source and the entry, or `None` if the payload is invalid.
pub(super) fn decode(kind: u8, payload: &[u8]) -> Option<(usize, Entry)> {
    match kind {
        kind::HEADER => Some((0, Entry::Header(from_json(payload)?))),
        kind::CHECKPOINT => Some((0, decode_checkpoint(payload)?)),
        kind::CONDITIONS => Some((0, decode_conditions(payload)?)),
        kind::STOP => Some((0, decode_stop(payload)?)),
        kind::TOTALS => binary_with_source(payload, decode_totals),
        kind::BASELINE => binary_with_source(payload, decode_baseline),
        kind::RECORD => binary_with_source(payload, decode_record),
        kind::LOAN => binary_with_source(payload, |body| decode_loan(body).map(Entry::Loan)),
        kind::SET => binary_with_source(payload, decode_set),
        kind::ACTIVITIES => binary_with_source(payload, decode_activities),
        kind::SPAN_USAGE => binary_with_source(payload, decode_span_usage),
        kind::CONTENTION => {
            json_with_source(payload, |body| Entry::Circumstance(Circumstance::Contention(body)))
        }
        kind::STALL => json_with_source(payload, Entry::Stall),
        kind::CRASH_RECORD => json_with_source(payload, Entry::CrashRecord),
        kind::AGGREGATES => json_with_source(payload, Entry::Aggregates),
        kind::DIGEST => Some((0, Entry::Digest(from_json(payload)?))),
        kind::CONTINUED => Some((0, Entry::Continued)),
        kind::END => json_with_source(payload, Entry::End),
        _ => None,
    }
}

/// Decodes a binary payload that starts with the index of its source.
fn binary_with_source(
    payload: &[u8],
    decode_body: fn(&[u8]) -> Option<Entry>,
) -> Option<(usize, Entry)> {
    let (source, body) = postcard::take_from_bytes::<u32>(payload).ok()?;
    Some((source as usize, decode_body(body)?))
}

fn json_with_source<T: DeserializeOwned>(
    payload: &[u8],
    to_entry: fn(T) -> Entry,
) -> Option<(usize, Entry)> {
    let WithSource { source, body } = from_json(payload)?;
    Some((source as usize, to_entry(body)))
}

fn decode_checkpoint(payload: &[u8]) -> Option<Entry> {
    let ((at, unix_offset, records_unwritten), rest) = postcard::take_from_bytes(payload).ok()?;
    // An older recording ends before this field.
    let suspended = from_binary(rest).unwrap_or(0);
    let clocks = ClockReading { at: bounded(at)?, unix_offset, suspended: bounded(suspended)? };
    Some(Entry::Checkpoint(Checkpoint { clocks, records_unwritten }))
}

fn decode_conditions(payload: &[u8]) -> Option<Entry> {
    let conditions = from_binary::<WireConditions>(payload)?.decode();
    Some(Entry::Circumstance(Circumstance::Conditions(conditions)))
}

fn decode_stop(payload: &[u8]) -> Option<Entry> {
    let [start, end] = from_binary(payload)?;
    Some(Entry::Circumstance(Circumstance::Stop(Interval { start, end })))
}

fn decode_totals(body: &[u8]) -> Option<Entry> {
    let words: [u64; FrameCounters::WORDS] = all_bounded(from_binary(body)?)?;
    Some(Entry::Totals(words.try_into().ok()?))
}

fn decode_baseline(body: &[u8]) -> Option<Entry> {
    let baseline = from_binary::<WireBaseline>(body)?.decode()?;
    Some(Entry::Circumstance(Circumstance::Baseline(baseline)))
}

fn decode_record(body: &[u8]) -> Option<Entry> {
    let (_thread, rest) = postcard::take_from_bytes::<u32>(body).ok()?;
    let (record, rest) = postcard::take_from_bytes::<WireRecord>(rest).ok()?;
    // An older recording may end before either trailing field, which is then zero.
    let (readout, rest) = postcard::take_from_bytes(rest).unwrap_or_default();
    let driver_run_queue = from_binary(rest).unwrap_or(0);
    Some(Entry::Record(Record {
        readout: bounded(readout)?,
        driver_run_queue: bounded(driver_run_queue)?,
        ..record.decode()?
    }))
}

fn decode_set(body: &[u8]) -> Option<Entry> {
    let record: SetRecord = from_binary(body)?;
    let skew = match record.outcome {
        SetOutcome::Matched { skew } => skew,
        SetOutcome::Unmatched { .. } => 0,
    };
    all_bounded([record.number, record.stamp, skew]).map(|_| Entry::Set(record))
}

fn decode_activities(body: &[u8]) -> Option<Entry> {
    let names: Vec<String> = from_binary(body)?;
    let is_bounded = names.len() <= MAX_SPANS + Activity::NAMES.len()
        && names.iter().all(|name| name.len() <= LoanRecord::LONGEST_NAME);
    is_bounded.then_some(Entry::Circumstance(Circumstance::Activities(names)))
}

fn decode_span_usage(body: &[u8]) -> Option<Entry> {
    let mut usages = Vec::new();
    for (activity, words) in from_binary::<Vec<(Activity, [u64; SpanUsage::WORDS])>>(body)? {
        usages.push((activity, bytemuck::cast(all_bounded(words)?)));
    }
    (usages.len() <= MAX_SPANS).then_some(Entry::Circumstance(Circumstance::SpanUsage(usages)))
}

/// Encodes a loan's record as a recording stores it. A reader sends its reports in this form.
#[cfg(feature = "publish")]
pub(crate) fn encode_loan(loan: &LoanRecord) -> Vec<u8> {
    to_binary(&loan::encode(loan))
}

fn to_binary(value: &impl Serialize) -> Vec<u8> {
    postcard::to_extend(value, Vec::with_capacity(256)).expect("every list has a length")
}

fn from_binary<T: DeserializeOwned>(payload: &[u8]) -> Option<T> {
    postcard::from_bytes(payload).ok()
}

fn to_json(value: &impl Serialize) -> Vec<u8> {
    serde_json::to_vec(value).expect("every key is a string")
}

fn from_json<T: DeserializeOwned>(payload: &[u8]) -> Option<T> {
    let value: Value = serde_json::from_slice(payload).ok()?;
    if !is_json_bounded(&value) {
        return None;
    }
    serde_json::from_value(value).ok()
}

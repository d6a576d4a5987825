//! Each entry's payload. The frequent kinds are `postcard`, and the rare ones JSON. A reader
//! ignores kinds and trailing fields that it does not know, and refuses numbers that no run has.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::framing::{self, DIGEST};
use super::{Checkpoint, Entry};
use crate::base::span::{Activity, MAX_SPANS, MAX_STAGES, SpanKey};
use crate::base::usage::Usage;
use crate::diagnose::Circumstance;
use crate::timing::{
    Baseline, Calibration, Conditions, FrameCounters, Gap, Interval, Kernel, LoanRecord, Measure,
    Outcome, Record,
};

const HEADER: u8 = 1;
const CHECKPOINT: u8 = 2;
const TOTALS: u8 = 3;
const BASELINE: u8 = 4;
const CONDITIONS: u8 = 5;
const STOP: u8 = 6;
const RECORD: u8 = 7;
const LAST_WORDS: u8 = 8;
const END: u8 = 10;
const LOAN: u8 = 11;
const STALL: u8 = 12;

/// Nine years of nanoseconds. Sums of some dozens of such numbers cannot overflow.
const LARGEST: u64 = 1 << 58;

const OUTCOMES: [Outcome; 4] = [Outcome::OnTime, Outcome::Late, Outcome::NoSlot, Outcome::Failed];

/// An activity, and a stage counted from one.
type Key = (u32, u32);

#[derive(Serialize, Deserialize)]
struct Sourced<T> {
    #[serde(default)]
    source: u32,
    #[serde(flatten)]
    rest: T,
}

#[derive(Serialize, Deserialize)]
struct WireRecord {
    number: u64,
    outcome: u32,
    gap: [u64; 3],
    complete_at: u64,
    to_dequeue: u64,
    to_done: u64,
    /// Each start counts from the end of the span before, and the first from `complete_at`.
    spans: Vec<(Key, i64, u64)>,
    /// On the backend's clock. Each kernel's stamps count from it.
    origin: u64,
    kernels: Vec<[i64; 3]>,
    cpu: u32,
    usage: [u64; Usage::WORDS],
    helper: Option<[u64; Usage::WORDS]>,
}

#[derive(Serialize, Deserialize)]
struct WireBaseline {
    frames: u64,
    calibration: Option<(u64, u64, f64)>,
    usual: Vec<(u32, Key, u64)>,
}

type WireConditions = (Option<u64>, Option<u64>, Option<i64>, Option<u64>, bool);

/// An entry that is no one source's own ignores `source`.
pub(super) fn append(block: &mut Vec<u8>, source: usize, entry: &Entry) {
    fn binary(value: &impl Serialize) -> Vec<u8> {
        postcard::to_extend(value, Vec::with_capacity(256)).expect("every list has a length")
    }
    fn json(value: &impl Serialize) -> Vec<u8> {
        serde_json::to_vec(value).expect("every key is a string")
    }
    let source = source as u32;
    let (kind, payload) = match entry {
        Entry::Header(header) => (HEADER, json(header)),
        Entry::Checkpoint(it) => {
            (CHECKPOINT, binary(&(it.at, it.unix_offset, it.records_unwritten)))
        }
        Entry::Totals(counters) => {
            (TOTALS, binary(&(source, bytemuck::cast::<_, [u64; FrameCounters::WORDS]>(*counters))))
        }
        Entry::Circumstance(Circumstance::Baseline(baseline)) => {
            (BASELINE, binary(&(source, WireBaseline::from(baseline))))
        }
        Entry::Circumstance(Circumstance::Conditions(it)) => {
            let wire: WireConditions = (
                it.gpu_hz,
                it.cpu_limit_khz,
                it.millidegrees,
                it.over_current_events,
                it.was_rail_gated,
            );
            (CONDITIONS, binary(&wire))
        }
        Entry::Circumstance(Circumstance::Stop(stop)) => (STOP, binary(&[stop.start, stop.end])),
        // Each source has one thread, at the same index.
        Entry::Record(record) => {
            let additions = (record.readout, record.driver_run_queue);
            (RECORD, binary(&(source, source, WireRecord::from(record), additions)))
        }
        Entry::Loan(loan) => (LOAN, binary(&(source, loan, loan.untaken))),
        Entry::Stall(rest) => (STALL, json(&Sourced { source, rest })),
        Entry::CrashRecord(rest) => (LAST_WORDS, json(&Sourced { source, rest })),
        Entry::Aggregates(rest) => (DIGEST, json(&Sourced { source, rest })),
        Entry::End(rest) => (END, json(&Sourced { source, rest })),
    };
    framing::append_entry(block, kind, &payload);
}

pub(super) fn is_known(kind: u8) -> bool {
    (HEADER..=STALL).contains(&kind)
}

/// The entry and its source, or `None` if it makes no sense.
pub(super) fn decode(kind: u8, payload: &[u8]) -> Option<(usize, Entry)> {
    fn binary<T: DeserializeOwned>(payload: &[u8]) -> Option<T> {
        postcard::from_bytes(payload).ok()
    }
    fn sourced<T: DeserializeOwned>(payload: &[u8], source: &mut u32) -> Option<T> {
        json(payload).inspect(|it: &Sourced<T>| *source = it.source).map(|it| it.rest)
    }
    let (mut source, payload) = match kind {
        TOTALS | BASELINE | RECORD | LOAN => postcard::take_from_bytes(payload).ok()?,
        _ => (0, payload),
    };
    let entry = match kind {
        HEADER => Entry::Header(json(payload)?),
        CHECKPOINT => {
            let (at, unix_offset, records_unwritten) = binary(payload)?;
            Entry::Checkpoint(Checkpoint { at: bounded(at)?, unix_offset, records_unwritten })
        }
        TOTALS => Entry::Totals(FrameCounters::from_words(all_bounded(binary(payload)?)?)?),
        BASELINE => {
            Entry::Circumstance(Circumstance::Baseline(binary::<WireBaseline>(payload)?.checked()?))
        }
        CONDITIONS => {
            let (gpu_hz, cpu_limit_khz, millidegrees, over_current_events, was_rail_gated): WireConditions = binary(payload)?;
            let conditions = Conditions {
                gpu_hz,
                cpu_limit_khz,
                millidegrees,
                over_current_events,
                was_rail_gated,
            };
            Entry::Circumstance(Circumstance::Conditions(conditions))
        }
        STOP => {
            let [start, end] = binary(payload)?;
            Entry::Circumstance(Circumstance::Stop(Interval { start, end }))
        }
        RECORD => {
            let ((_thread, record), rest) =
                postcard::take_from_bytes::<(u32, WireRecord)>(payload).ok()?;
            let (readout, rest) = postcard::take_from_bytes(rest).unwrap_or_default();
            Entry::Record(Record {
                readout: bounded(readout)?,
                driver_run_queue: bounded(binary(rest).unwrap_or(0))?,
                ..record.checked()?
            })
        }
        LOAN => {
            let (loan, rest) = postcard::take_from_bytes(payload).ok()?;
            let loan = LoanRecord { untaken: binary(rest).flatten(), ..loan };
            Entry::Loan(Some(loan).filter(is_plausible)?)
        }
        STALL => Entry::Stall(sourced(payload, &mut source)?),
        LAST_WORDS => Entry::CrashRecord(sourced(payload, &mut source)?),
        DIGEST => Entry::Aggregates(sourced(payload, &mut source)?),
        END => Entry::End(sourced(payload, &mut source)?),
        _ => return None,
    };
    Some((source as usize, entry))
}

fn json<T: DeserializeOwned>(payload: &[u8]) -> Option<T> {
    fn is_bounded(value: &Value) -> bool {
        match value {
            Value::Array(items) => items.iter().all(is_bounded),
            // These are only ever shown or compared, and can be far larger.
            Value::Object(fields) => fields.iter().all(|(name, value)| {
                ["unix_offset", "deadline", "end_to_end_deadline"].contains(&name.as_str())
                    || is_bounded(value)
            }),
            _ => value.as_u64().is_none_or(|number| number <= LARGEST),
        }
    }
    serde_json::from_value(serde_json::from_slice(payload).ok().filter(is_bounded)?).ok()
}

fn is_plausible(loan: &LoanRecord) -> bool {
    let end = loan.spans.iter().try_fold(loan.complete_at, |at, span| at.checked_add(span.took));
    let has_fit_names = loan.spans.iter().all(|span| span.name.len() <= LoanRecord::LONGEST_NAME);
    end.and_then(bounded).and(bounded(loan.number)).is_some()
        && loan.spans.len() <= LoanRecord::MOST_SPANS
        && loan.untaken.is_none_or(|untaken| untaken <= LARGEST)
        && has_fit_names
}

fn bounded(number: u64) -> Option<u64> {
    (number <= LARGEST).then_some(number)
}

fn all_bounded<const N: usize>(numbers: [u64; N]) -> Option<[u64; N]> {
    numbers.iter().all(|&number| number <= LARGEST).then_some(numbers)
}

fn key_of(key: SpanKey) -> Key {
    (key.activity.0.into(), key.stage.map_or(0, |stage| u32::from(stage) + 1))
}

fn span_key((activity, stage): Key) -> Option<SpanKey> {
    Some(SpanKey {
        activity: Activity(activity.try_into().ok()?),
        stage: u8::try_from(stage).ok()?.checked_sub(1),
    })
}

impl From<&Record> for WireRecord {
    fn from(record: &Record) -> Self {
        let mut cursor = record.complete_at;
        let origin = record.kernels[0].start;
        let spans = record.spans.as_slice().iter().map(|span| {
            let from = std::mem::replace(&mut cursor, span.start + span.took);
            (key_of(span.key), span.start.wrapping_sub(from) as i64, span.took)
        });
        let stamps = |kernel: &Kernel| {
            [kernel.start, kernel.last_block, kernel.end].map(|at| at.wrapping_sub(origin) as i64)
        };
        Self {
            number: record.number,
            outcome: OUTCOMES.iter().position(|&outcome| outcome == record.outcome).unwrap_or(0)
                as u32,
            gap: [record.gap.skipped, record.gap.lost, record.gap.corrupt],
            complete_at: record.complete_at,
            to_dequeue: record.dequeued_at.saturating_sub(record.complete_at),
            to_done: record.processing(),
            spans: spans.collect(),
            origin,
            kernels: record.kernels().iter().map(stamps).collect(),
            cpu: record.cpu,
            usage: bytemuck::cast(record.usage),
            helper: (record.helper != Usage::default()).then(|| bytemuck::cast(record.helper)),
        }
    }
}

impl WireRecord {
    fn checked(self) -> Option<Record> {
        let [skipped, lost, corrupt] = all_bounded(self.gap)?;
        let dequeued_at = self.complete_at.checked_add(self.to_dequeue)?;
        let mut record = Record {
            number: bounded(self.number)?,
            outcome: *OUTCOMES.get(self.outcome as usize)?,
            gap: Gap { skipped, lost, corrupt },
            complete_at: self.complete_at,
            dequeued_at,
            done_at: bounded(dequeued_at.checked_add(self.to_done)?)?,
            stages: Some(self.kernels.len())
                .filter(|&stages| stages <= MAX_STAGES && self.spans.len() <= MAX_SPANS)?,
            cpu: self.cpu,
            usage: bytemuck::cast(self.usage),
            helper: bytemuck::cast(self.helper.unwrap_or_default()),
            ..Record::default()
        };
        let mut cursor = self.complete_at;
        for (key, after, took) in self.spans {
            let start = cursor.checked_add_signed(after)?;
            cursor = bounded(start.checked_add(took)?)?;
            record.spans.add(span_key(key)?, start, cursor);
        }
        for (kernel, stamps) in record.kernels.iter_mut().zip(self.kernels) {
            let [start, last_block, end] =
                stamps.map(|after| self.origin.wrapping_add_signed(after));
            *kernel = Kernel { start, last_block, end };
        }
        Some(record)
    }
}

/// A measure's number is its place here.
fn measures(key: SpanKey) -> [Measure; 10] {
    use Measure::*;
    let stage = key.stage.unwrap_or(0);
    [
        Latency,
        Span(key),
        Queued(stage),
        Ran(stage),
        Away,
        RunQueue,
        Sleeps,
        HelperRunQueue,
        GpuHz,
        CpuLimitKhz,
    ]
}

impl From<&Baseline> for WireBaseline {
    fn from(baseline: &Baseline) -> Self {
        let usual = baseline.usual.iter().filter_map(|(&measure, &value)| {
            let key = match measure {
                Measure::Span(key) => key,
                Measure::Queued(stage) | Measure::Ran(stage) => {
                    SpanKey { stage: Some(stage), ..SpanKey::default() }
                }
                _ => SpanKey::default(),
            };
            Some((
                measures(key).iter().position(|&other| other == measure)? as u32,
                key_of(key),
                value,
            ))
        });
        let calibration = baseline.calibration.map(|it| (it.host, it.gpu, it.rate));
        Self { frames: baseline.frames, calibration, usual: usual.collect() }
    }
}

impl WireBaseline {
    fn checked(self) -> Option<Baseline> {
        let calibration = self.calibration.map(|(host, gpu, rate)| Calibration { host, gpu, rate });
        let mut baseline = Baseline { frames: self.frames, calibration, ..Baseline::default() };
        for (number, key, value) in self.usual {
            let value = bounded(value)?;
            baseline.usual.extend(
                measures(span_key(key)?).get(number as usize).map(|&measure| (measure, value)),
            );
        }
        Some(baseline)
    }
}

//! The flight recorder's file: `docs/reference/recording-format.md` describes it byte for byte.

mod disk;
mod framing;
mod reader;
#[cfg(test)]
mod tests;
mod wire;
mod writer;

use serde::{Deserialize, Serialize};

pub(crate) use disk::Destination;
pub(crate) use reader::{Reader, is_recording};
pub(crate) use writer::Writer;

use crate::base::span::Span;
use crate::base::time::Nanos;
use crate::diagnose::{Aggregates, Circumstance, Stall, Tail};
use crate::timing::{FrameCounters, LoanRecord, Observed, ProcessEnd, Record, RunInfo};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Header {
    pub(crate) started_at: Nanos,
    /// Added to a moment, it gives Unix time.
    pub(crate) unix_offset: i64,
    /// A record's source is an index into these.
    pub(crate) sources: Vec<RunInfo>,
    /// And its thread, into these.
    pub(crate) threads: Vec<Thread>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Thread {
    pub(crate) name: String,
    pub(crate) process_id: u32,
    pub(crate) thread_id: u32,
}

/// The start of a block.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Checkpoint {
    pub(crate) at: Nanos,
    pub(crate) unix_offset: i64,
    /// So far.
    pub(crate) records_unwritten: u64,
}

/// Written while a call is stuck, and at a crash, in case nothing follows.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct CrashRecord {
    pub(crate) at: Nanos,
    pub(crate) signal: Option<i32>,
    pub(crate) frame: Option<u64>,
    pub(crate) call: Option<Span>,
}

/// How a run ended.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct End {
    pub(crate) at: Nanos,
    pub(crate) unix_offset: i64,
    pub(crate) records_unwritten: u64,
    pub(crate) warnings: Vec<String>,
    pub(crate) error: Option<String>,
    /// The frame and the call that were given up.
    pub(crate) hang: Option<(u64, Span)>,
    #[serde(default)]
    pub(crate) process: Option<ProcessEnd>,
    #[serde(default)]
    pub(crate) observed: Observed,
    #[serde(default)]
    pub(crate) tail: Tail,
    /// The results that newer ones replaced before the consumer took them.
    #[serde(default)]
    pub(crate) untaken: Option<u64>,
}

// A box would cost each record an allocation.
#[allow(clippy::large_enum_variant)]
#[derive(Clone, Debug)]
pub(crate) enum Entry {
    Header(Header),
    Checkpoint(Checkpoint),
    /// A record that these totals already count adds nothing to them.
    Totals(FrameCounters),
    Circumstance(Circumstance),
    Record(Record),
    Loan(LoanRecord),
    Stall(Box<Stall>),
    CrashRecord(CrashRecord),
    /// It stands for all records before it, of which some may have been dropped.
    Aggregates(Box<Aggregates>),
    End(End),
}

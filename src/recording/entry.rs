//! The entries of a recording, as they are in memory.

use serde::{Deserialize, Serialize};

use crate::base::span::Span;
use crate::base::time::Nanos;
use crate::base::wall_clock::{ClockReading, WallClock};
use crate::diagnose::{Aggregates, Circumstance, Loans, Stall, Tail};
use crate::timing::{
    FrameCounters, LoanRecord, Observed, ProcessEnd, Readers, Record, RunInfo, SetRecord,
};

/// One entry of a recording.
// Boxing the large variant would cost an allocation for each frame.
#[allow(clippy::large_enum_variant)]
#[derive(Clone, Debug)]
pub(crate) enum Entry {
    Header(Header),
    Checkpoint(Checkpoint),
    /// A source's counts so far. A later record that they already count adds nothing to them.
    Totals(FrameCounters),
    Circumstance(Circumstance),
    Record(Record),
    Loan(LoanRecord),
    Set(SetRecord),
    Stall(Box<Stall>),
    CrashRecord(CrashRecord),
    /// A summary that replaces all earlier records, some of which may have been thinned out.
    Aggregates(Box<Aggregates>),
    Digest(Box<Digest>),
    /// The file ends here, and the run goes on in its next part.
    Continued,
    End(End),
}

/// The description of the run, with which a recording starts.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Header {
    pub(crate) started_at: Nanos,
    /// Adding this offset to a monotonic moment gives Unix time.
    pub(crate) unix_offset: i64,
    /// How long the machine had been suspended since its boot.
    #[serde(default)]
    pub(crate) suspended: Nanos,
    /// An entry names its source by an index into this list.
    pub(crate) sources: Vec<RunInfo>,
    /// A record names its thread by an index into this list.
    pub(crate) threads: Vec<Thread>,
    /// Linux's id of the boot. The recordings of one boot share their monotonic clock.
    #[serde(default)]
    pub(crate) boot_id: Option<String>,
    /// `None` in the first or only file of a run.
    #[serde(default)]
    pub(crate) part: Option<Part>,
}

/// Where a later file of a run takes up from the one before.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Part {
    /// How many files of the run came before.
    pub(crate) number: u64,
    pub(crate) began_at: Nanos,
    /// No delay that this file explains began before this moment.
    pub(crate) reaches_back_to: Nanos,
    /// When each source's last frame before this file was complete, or else when the run started.
    pub(crate) last_frames: Vec<Nanos>,
    /// Each source's counts until then.
    pub(crate) totals: Vec<FrameCounters>,
    /// The state in which each source's loans begin.
    pub(crate) loans: Vec<Loans>,
}

/// Together with the aggregates in its block, this is all that a reader would have gathered from the
/// file so far.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Digest {
    /// When the file began, which tells its digest from that of a file that was appended to it.
    pub(crate) began_at: Nanos,
    pub(crate) clock: WallClock,
    /// For each source, the counts of the frames that have records in this file.
    pub(crate) recorded: Vec<FrameCounters>,
    pub(crate) records: Vec<u64>,
}

impl Header {
    /// Returns how many files of the run came before this one.
    pub(crate) fn part_number(&self) -> u64 {
        self.part.as_ref().map_or(0, |part| part.number)
    }

    pub(crate) fn is_copy_of(&self, other: &Self) -> bool {
        self.started_at == other.started_at && self.part_number() == other.part_number()
    }

    /// Returns the clocks at the beginning of this file.
    pub(crate) fn clocks(&self) -> ClockReading {
        let Self { unix_offset, suspended, .. } = *self;
        let at = self.part.as_ref().map_or(self.started_at, |part| part.began_at);
        ClockReading { at, unix_offset, suspended }
    }
}

/// A frame thread.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Thread {
    pub(crate) name: String,
    pub(crate) process_id: u32,
    pub(crate) thread_id: u32,
}

/// The first entry of a block.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Checkpoint {
    pub(crate) clocks: ClockReading,
    /// The records that could not be written so far.
    pub(crate) records_unwritten: u64,
}

/// Where the frame thread was at a crash. One is also written while a call is stuck, in case the
/// process is killed before the call returns.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct CrashRecord {
    pub(crate) at: Nanos,
    /// `None` for a stuck call.
    pub(crate) signal: Option<i32>,
    pub(crate) frame: Option<u64>,
    pub(crate) call: Option<Span>,
}

/// How one source's run ended.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct End {
    pub(crate) at: Nanos,
    pub(crate) unix_offset: i64,
    #[serde(default)]
    pub(crate) suspended: Nanos,
    pub(crate) records_unwritten: u64,
    pub(crate) warnings: Vec<String>,
    pub(crate) error: Option<String>,
    /// After a hang, the number of the frame and the call that was given up.
    pub(crate) hang: Option<(u64, Span)>,
    /// How a watched process ended.
    #[serde(default)]
    pub(crate) process: Option<ProcessEnd>,
    /// What the run learned about the source.
    #[serde(default)]
    pub(crate) observed: Observed,
    /// The frames that were missed after the last record.
    #[serde(default)]
    pub(crate) tail: Tail,
    /// The number of results that newer ones replaced before the consumer took them.
    #[serde(default)]
    pub(crate) untaken: Option<u64>,
    /// `None` unless the results were published.
    #[serde(default)]
    pub(crate) readers: Option<Readers>,
}

impl End {
    /// Returns an end with nothing to report but its time.
    pub(crate) fn at(ClockReading { at, unix_offset, suspended }: ClockReading) -> Self {
        Self { at, unix_offset, suspended, ..Self::default() }
    }

    pub(crate) fn clocks(&self) -> ClockReading {
        let Self { at, unix_offset, suspended, .. } = *self;
        ClockReading { at, unix_offset, suspended }
    }
}

//! The watcher's end of one ring. `injected/ring.rs` describes the layout and the protocol.
#![allow(unsafe_code)]

use std::fs::File;
use std::path::Path;
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::sync::atomic::{AtomicU64, fence};

use memmap2::MmapRaw;

use super::ring::{self, NAME_BITS, RECORDS, Ring, Words, call_word};
use crate::base::time::Nanos;
use crate::base::usage::Usage;

/// One driver call. Its names are offsets, which [`Reader::name`] resolves.
#[derive(Clone, Copy, Debug)]
pub(super) struct Call {
    pub(super) function: u32,
    pub(super) kernel: u32,
    pub(super) library: u32,
    pub(super) start: Nanos,
    /// `None` while the call is in progress.
    pub(super) end: Option<Nanos>,
    pub(super) result: u32,
    /// The start of the call's host memory, or zero if it has none.
    pub(super) address: u64,
    pub(super) bytes: u64,
}

impl Call {
    fn decode(words: Words<u64>) -> Self {
        let names = words[call_word::NAMES];
        let name = |index: u32| (names >> (index * NAME_BITS)) as u32 % (1 << NAME_BITS);
        let start = words[call_word::START];
        let end = words[call_word::END];
        Self {
            function: name(0),
            kernel: name(1),
            library: name(2),
            start,
            end: (end > 0).then_some(end.max(start)),
            result: words[call_word::RESULT] as u32,
            address: words[call_word::ADDRESS],
            bytes: words[call_word::BYTES],
        }
    }

    /// Returns an address in the call's host memory, or zero if it has none. The address is from the
    /// middle, because a static array can begin in a page that is mapped from the program's file.
    pub(super) fn host_address(&self) -> u64 {
        if self.address == 0 { 0 } else { self.address.wrapping_add(self.bytes / 2) }
    }
}

/// One record of a ring.
pub(super) enum Event {
    Call(Call),
    /// The thread's totals at the end of a gap. `busy` holds the time of the reading.
    CountersAfterGap(Usage),
    /// The thread's totals at the end of the call whose event comes next.
    CountersAfterCall(Usage),
    /// An NVTX range that marks a frame began at this time.
    FrameStart(Nanos),
    FrameEnd(Nanos),
    /// This many records were overwritten before they could be read.
    Lost(u64),
}

impl Event {
    /// Returns `None` for a kind of record that does not exist.
    fn decode(words: Words<u64>) -> Option<Self> {
        let [kind, at, on_cpu, run_queue, minor_faults, major_faults, sleeps, preemptions] = words;
        let totals =
            Usage { busy: at, on_cpu, run_queue, minor_faults, major_faults, sleeps, preemptions };
        match kind {
            ring::CALL => Some(Self::Call(Call::decode(words))),
            ring::COUNTERS_AFTER_GAP => Some(Self::CountersAfterGap(totals)),
            ring::COUNTERS_AFTER_CALL => Some(Self::CountersAfterCall(totals)),
            ring::FRAME_START => Some(Self::FrameStart(at)),
            ring::FRAME_END => Some(Self::FrameEnd(at)),
            _ => None,
        }
    }
}

pub(super) struct Reader {
    memory: MmapRaw,
    /// How many records have been read or given up as lost.
    read: u64,
}

fn load(words: &Words<AtomicU64>) -> Words<u64> {
    words.each_ref().map(|word| word.load(Relaxed))
}

impl Reader {
    /// Maps a ring's file. Returns `None` if its thread has not finished creating it.
    pub(super) fn open(path: &Path) -> Option<Self> {
        let file = File::options().read(true).write(true).open(path).ok()?;
        let memory = MmapRaw::map_raw(&file).ok()?;
        if memory.len() != size_of::<Ring>() {
            return None;
        }
        let reader = Self { memory, read: 0 };
        (reader.ring().process_id.load(Acquire) != 0).then_some(reader)
    }

    fn ring(&self) -> &Ring {
        // SAFETY: the mapping is page-aligned, and `open` has checked that it is as large as a ring.
        // A ring consists of atomics, for which any bytes are valid and concurrent writes are allowed.
        unsafe { &*self.memory.as_ptr().cast() }
    }

    pub(super) fn process_id(&self) -> u32 {
        self.ring().process_id.load(Relaxed)
    }

    /// Returns zero for the ring that stands for the whole process.
    pub(super) fn thread_id(&self) -> u32 {
        self.ring().thread_id.load(Relaxed)
    }

    /// Returns why the process cannot be watched, or zero if it can.
    pub(super) fn refusal(&self) -> u32 {
        self.ring().refusal.load(Relaxed)
    }

    /// Returns whether the ring's thread has ended, or its process has called `exit`.
    pub(super) fn has_ended(&self) -> bool {
        self.ring().has_ended.load(Acquire) != 0
    }

    /// Returns the name at an offset of the ring's table, or `None` for offset zero.
    pub(super) fn name(&self, offset: u32) -> Option<String> {
        let bytes = self.ring().names.get(offset as usize..)?.iter().map(|byte| byte.load(Relaxed));
        let bytes: Vec<_> = bytes.take_while(|&byte| byte != 0).collect();
        (!bytes.is_empty()).then(|| String::from_utf8_lossy(&bytes).replace(char::is_control, " "))
    }

    /// Returns the call that the thread is in, or `None` if it is in none or has just moved on.
    pub(super) fn current(&self) -> Option<Call> {
        // The start acts as the version of a sequence lock: if it is the same before and after, the
        // other words belong to that call.
        let load_start = || self.ring().current[call_word::START].load(Acquire);
        let start = load_start();
        let call = Call::decode(load(&self.ring().current));
        fence(Acquire);
        (start != 0 && start == load_start()).then_some(call)
    }

    /// Returns the events that have been written since the last call, in order.
    pub(super) fn drain(&mut self) -> Vec<Event> {
        let mut events = Vec::new();
        let written = self.ring().written.load(Acquire);
        let oldest_kept = self.read.max(written.saturating_sub(RECORDS as u64));
        let mut lost = oldest_kept - self.read;
        for index in oldest_kept..written {
            let Some(words) = self.read_record(index) else {
                lost += 1;
                continue;
            };
            if lost > 0 {
                events.push(Event::Lost(lost));
                lost = 0;
            }
            if let Some(event) = Event::decode(words) {
                events.push(event);
            }
        }
        if lost > 0 {
            events.push(Event::Lost(lost));
        }
        self.read = self.read.max(written);
        events
    }

    /// Returns a record, or `None` if the thread may have begun to overwrite it meanwhile.
    fn read_record(&self, index: u64) -> Option<Words<u64>> {
        let words = load(&self.ring().records[index as usize % RECORDS]);
        fence(Acquire);
        let is_intact = self.ring().written.load(Relaxed) < index + RECORDS as u64;
        is_intact.then_some(words)
    }
}

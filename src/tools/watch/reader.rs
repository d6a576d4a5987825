//! The watcher's end of one thread's ring.
#![allow(unsafe_code)]

use std::fs::File;
use std::path::Path;
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::sync::atomic::{AtomicU64, fence};

use memmap2::MmapRaw;

use super::ring::{self, NAME_BITS, RECORDS, Ring, Words};
use crate::base::time::Nanos;
use crate::base::usage::Usage;

/// Names are offsets, for `Reader::name`.
#[derive(Clone, Copy, Debug)]
pub(super) struct Call {
    pub(super) function: u32,
    pub(super) kernel: u32,
    pub(super) library: u32,
    pub(super) start: Nanos,
    /// `None` while it is in progress.
    pub(super) end: Option<Nanos>,
    pub(super) result: u32,
    pub(super) address: u64,
    pub(super) bytes: u64,
}

impl Call {
    /// Zero unless it has one. It is from the middle, as a static array can begin in the program's file.
    pub(super) fn host_address(&self) -> u64 {
        if self.address == 0 { 0 } else { self.address.wrapping_add(self.bytes / 2) }
    }
}

pub(super) enum Event {
    Call(Call),
    /// Totals, whose `busy` is the moment. They are from the end of the next call, or else of a gap.
    Counters {
        totals: Usage,
        is_after: bool,
    },
    Range {
        at: Nanos,
        begins: bool,
    },
    /// So many records were written over.
    Lost(u64),
}

pub(super) struct Reader {
    memory: MmapRaw,
    read: u64,
}

fn call_of([_, names, start, end, result, address, bytes, _]: Words<u64>) -> Call {
    let [function, kernel, library] =
        [0, 1, 2].map(|place| (names >> (place * NAME_BITS)) as u32 % (1 << NAME_BITS));
    Call {
        function,
        kernel,
        library,
        start,
        end: (end > 0).then_some(end.max(start)),
        result: result as u32,
        address,
        bytes,
    }
}

fn load(words: &Words<AtomicU64>) -> Words<u64> {
    words.each_ref().map(|word| word.load(Relaxed))
}

impl Reader {
    /// `None` while the file is still being made.
    pub(super) fn open(path: &Path) -> Option<Self> {
        let file = File::options().read(true).write(true).open(path).ok()?;
        let reader = Self {
            memory: MmapRaw::map_raw(&file).ok().filter(|it| it.len() == size_of::<Ring>())?,
            read: 0,
        };
        (reader.ring().process_id.load(Acquire) != 0).then_some(reader)
    }

    pub(super) fn ring(&self) -> &Ring {
        // SAFETY: the mapping is as large as a ring, whose fields are atomics that any bytes suit.
        unsafe { &*self.memory.as_ptr().cast() }
    }

    pub(super) fn name(&self, offset: u32) -> Option<String> {
        let bytes = self.ring().names.get(offset as usize..)?.iter().map(|byte| byte.load(Relaxed));
        let bytes: Vec<_> = bytes.take_while(|&byte| byte != 0).collect();
        (!bytes.is_empty()).then(|| String::from_utf8_lossy(&bytes).replace(char::is_control, " "))
    }

    pub(super) fn current(&self) -> Option<Call> {
        let started_at = || self.ring().current[2].load(Acquire);
        let start = started_at();
        let call = call_of(load(&self.ring().current));
        fence(Acquire);
        (start != 0 && start == started_at()).then_some(call)
    }

    /// All that is new.
    pub(super) fn drain(&mut self, events: &mut Vec<Event>) {
        let until = self.ring().written.load(Acquire);
        let mut lost = 0;
        let from = self.read.max(until.saturating_sub(RECORDS as u64));
        lost += from - self.read;
        for index in from..until {
            let words = load(&self.ring().records[index as usize % RECORDS]);
            fence(Acquire);
            if self.ring().written.load(Relaxed) >= index + RECORDS as u64 {
                lost += 1;
                continue;
            }
            events
                .extend(Some(std::mem::take(&mut lost)).filter(|&lost| lost > 0).map(Event::Lost));
            let [kind, at, on_cpu, run_queue, minor_faults, major_faults, sleeps, preemptions] =
                words;
            let totals = Usage {
                busy: at,
                on_cpu,
                run_queue,
                minor_faults,
                major_faults,
                sleeps,
                preemptions,
            };
            events.extend(match kind {
                ring::CALL => Some(Event::Call(call_of(words))),
                ring::COUNTERS_BEFORE | ring::COUNTERS_AFTER => {
                    Some(Event::Counters { totals, is_after: kind == ring::COUNTERS_AFTER })
                }
                ring::RANGE_BEGINS | ring::RANGE_ENDS => {
                    Some(Event::Range { at, begins: kind == ring::RANGE_BEGINS })
                }
                _ => None,
            });
        }
        events.extend((lost > 0).then_some(Event::Lost(lost)));
        self.read = self.read.max(until);
    }
}

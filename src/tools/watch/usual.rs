//! Learns how long each kind of call, and each kind of gap between calls, usually takes.

use std::collections::HashMap;

use crate::base::time::Nanos;

/// A usual time is the median of this many.
const WINDOW: usize = 31;
/// With this many keys, the table is cleared and learned afresh. That bounds the memory for a
/// program that keeps making new kernels.
const MAX_KEYS: usize = 1 << 14;

/// What calls must have in common to be compared. Names are offsets into the ring's table.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct CallKey {
    pub(super) function: u32,
    /// The kernel that the call launches, or the one that it may be waiting for.
    pub(super) kernel: u32,
    /// The base-2 logarithm of the call's size in bytes.
    pub(super) magnitude: u32,
}

/// What a gap can begin or end with.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Boundary {
    Call(CallKey),
    FrameStart,
    FrameEnd,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Key {
    Call(CallKey),
    Gap { from: Boundary, to: Boundary },
}

/// The last `WINDOW` times of one key.
#[derive(Default)]
struct History {
    times: [Nanos; WINDOW],
    count: usize,
}

/// One thread's usual times.
#[derive(Default)]
pub(super) struct UsualTimes(HashMap<Key, History>);

impl UsualTimes {
    /// Returns the usual time, or `None` if the key has not been seen.
    pub(super) fn of(&self, key: Key) -> Option<Nanos> {
        let history = self.0.get(&key)?;
        let mut times = history.times;
        let count = history.count.min(WINDOW);
        let (_, median, _) = times[..count].select_nth_unstable((count - 1) / 2);
        Some(*median)
    }

    pub(super) fn add(&mut self, key: Key, took: Nanos) {
        if self.0.len() == MAX_KEYS {
            self.0.clear();
        }
        let history = self.0.entry(key).or_default();
        history.times[history.count % WINDOW] = took;
        history.count += 1;
    }
}

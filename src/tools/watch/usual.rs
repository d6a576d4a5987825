//! How long each kind of call, and each gap, usually takes.

use std::collections::HashMap;

use super::ring::SLOW;
use crate::base::time::Nanos;

const WINDOW: usize = 31;
/// Then all is learned afresh, which bounds the memory for a program that keeps making new kernels.
const MOST_KINDS: usize = 1 << 14;

/// A function; its kernel, or the one that it may be waiting for; and the magnitude of its size.
pub(super) type Key = (u32, u32, u32);

#[derive(Default)]
pub(super) struct Usual(HashMap<(Key, Option<Key>), (usize, [Nanos; WINDOW])>);

impl Usual {
    /// The median of the last few. `after` is set for the gap between that call and this one.
    pub(super) fn of(&self, key: Key, after: Option<Key>) -> Option<Nanos> {
        let &(count, mut times) = self.0.get(&(key, after))?;
        let times = &mut times[..count.min(WINDOW)];
        Some(*times.select_nth_unstable((times.len() - 1) / 2).1)
    }

    /// If it was slow, returns what was usual until then.
    pub(super) fn learn(
        &mut self,
        key: Key,
        after: Option<Key>,
        took: Nanos,
    ) -> Option<Option<Nanos>> {
        let before = (took >= SLOW).then(|| self.of(key, after));
        if self.0.len() == MOST_KINDS {
            self.0.clear();
        }
        let (count, times) = self.0.entry((key, after)).or_default();
        times[*count % WINDOW] = took;
        *count += 1;
        before
    }
}

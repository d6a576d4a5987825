//! How long something usually takes: the median of late, which a stall does not move and a lasting
//! change soon does.

use crate::time::Nanos;

const WINDOW: usize = 128;
/// Finding the median for every sample would cost more than all the other accounting.
const REFRESH_EVERY: u64 = 32;

#[derive(Clone, Debug)]
pub(crate) struct Usual {
    recent: [Nanos; WINDOW],
    count: u64,
    median: Nanos,
}

impl Default for Usual {
    fn default() -> Self {
        Self { recent: [0; WINDOW], count: 0, median: 0 }
    }
}

impl Usual {
    pub(crate) fn add(&mut self, time: Nanos) {
        self.recent[self.count as usize % WINDOW] = time;
        self.count += 1;
        if self.count < REFRESH_EVERY || self.count.is_multiple_of(REFRESH_EVERY) {
            let (mut recent, count) = (self.recent, self.count.min(WINDOW as u64) as usize);
            self.median = *recent[..count].select_nth_unstable((count - 1) / 2).1;
        }
    }

    /// `None` until there are `samples`.
    pub(crate) fn after(&self, samples: u64) -> Option<Nanos> {
        (self.count >= samples).then_some(self.median)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stalls_do_not_move_it_and_a_lasting_change_does() {
        let mut usual = Usual::default();
        assert_eq!(usual.after(1), None);
        for sample in 0..1000 {
            usual.add(if sample % 3 == 2 { 9000 } else { 10 });
            assert_eq!(usual.after(1), Some(10));
        }
        (0..WINDOW).for_each(|_| usual.add(50));
        assert_eq!(usual.after(1), Some(50));
    }
}

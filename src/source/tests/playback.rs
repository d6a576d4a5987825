//! Tests playback with a filler and a frame thread that are each delayed at random.

use std::sync::atomic::AtomicBool;
use std::time::Duration;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use crate::base::error::Result;
use crate::memory::{Allocator, Pool};
use crate::source::{Fetched, FrameReader, Pace, Playback, Rate, Started, Timetable};
use crate::timing::{FrameCounters, Outcome, Record};

/// Each frame is filled with its own number.
struct NumberedFrames {
    next: u64,
    count: u64,
    ending: Fetched,
    delays_us: Vec<u64>,
}

fn sleep_for_frame(delays_us: &[u64], frame: u64) {
    std::thread::sleep(Duration::from_micros(delays_us[frame as usize % delays_us.len()]));
}

impl FrameReader for NumberedFrames {
    fn next(&mut self, into: Option<&mut [u8]>, _: &AtomicBool) -> Result<Fetched> {
        if self.next == self.count {
            return Ok(self.ending);
        }
        if let Some(frame) = into {
            sleep_for_frame(&self.delays_us, self.next);
            frame.fill(self.next as u8);
        }
        self.next += 1;
        Ok(Fetched::Frame)
    }
}

fn delays_us() -> impl Strategy<Value = Vec<u64>> {
    prop::collection::vec(prop_oneof![5 => Just(0), 1 => 0..3000_u64], 1..10)
}

fn paces() -> impl Strategy<Value = Pace> {
    prop::sample::select(vec![
        Pace::Scheduled(Timetable::even(5000.0)),
        Pace::Scheduled(Timetable::even(1e5)),
        Pace::FreeRunning(Rate::None),
        Pace::Unpaced,
    ])
}

proptest! {
    #![proptest_config(Config { cases: 128, rng_seed: RngSeed::Fixed(3), failure_persistence: None, ..Config::default() })]

    #[test]
    fn each_frame_is_accounted_for_and_none_changes_while_it_is_read(
        pace in paces(),
        count in 0..60_u64,
        limit in prop::option::of(1..60_u64),
        ending in prop::sample::select(&[Fetched::End, Fetched::CutOff][..]),
        filling_us in delays_us(),
        reading_us in delays_us(),
    ) {
        let pool = Pool::new(&Allocator::Plain, 64).unwrap();
        let frames = Box::new(NumberedFrames { next: 0, count, ending, delays_us: filling_us });
        let Started { mut receiver, control, mut helpers } = Playback::start(pool, pace.clone(), limit, frames);
        let mut counters = FrameCounters::default();
        let mut taken = Vec::new();
        std::thread::scope(|scope| {
            scope.spawn(helpers.remove(0).body);
            while let Some(frame) = receiver.next(&mut Default::default(), &mut || None) {
                let number = frame.number;
                let gap = counters.gap_to(frame.before);
                sleep_for_frame(&reading_us, frame.number);
                #[allow(unsafe_code)]
                // SAFETY: a taken buffer has no writer, which is what this tests.
                let is_intact = unsafe { receiver.input().block().unwrap().bytes() } == [frame.number as u8; 64];
                let is_timely = frame.pending_since <= frame.complete_at && frame.complete_at <= frame.dequeued_at;
                taken.push((frame.number, is_intact && is_timely));
                counters.settle(&Record { number, gap, outcome: Outcome::OnTime, ..Record::default() });
                receiver.release();
            }
        });
        counters.close(control.close().0, None);

        let fates = counters.fates();
        let limit = limit.unwrap_or(u64::MAX);
        let whole = count.min(limit);
        let is_cut = ending == Fetched::CutOff && count < limit;
        prop_assert!(taken.is_sorted_by(|a, b| a.0 < b.0));
        prop_assert!(taken.iter().all(|&(_, is_sound)| is_sound));
        prop_assert_eq!(fates.total, whole + u64::from(is_cut));
        prop_assert_eq!(fates.corrupt, u64::from(is_cut));
        prop_assert_eq!(fates.skipped + fates.lost, whole - taken.len() as u64);
        prop_assert!(fates.lost == 0 || matches!(pace, Pace::Scheduled(_)), "only a schedule loses frames");
        prop_assert!(fates.skipped == 0 || pace != Pace::Unpaced);
    }
}

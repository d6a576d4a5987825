//! Which frame the capture pool hands over, and which buffers it refills.

use std::ops::Range;

use crate::memory::{Allocator, Filling, Pool, Shortage, Stamps};

const ANY_FRAME: Range<u64> = 0..u64::MAX;

/// Publishes frame `number`, which is complete at `100 * number`.
fn publish(filling: Filling, number: u64) {
    filling.publish(Stamps { number, complete_at: 100 * number, ..Stamps::default() });
}

/// Returns a pool that holds frames 1 to 4.
fn full_pool() -> Pool {
    let pool = Pool::new(&Allocator::Plain, 16).unwrap();
    for number in 1..=4 {
        publish(pool.claim_free().unwrap(), number);
    }
    pool
}

#[test]
fn the_newest_complete_frame_is_taken_and_older_ones_are_freed() {
    let pool = full_pool();
    assert_eq!(pool.take(ANY_FRAME, 99).err(), Some(Shortage { until: Some(100) }));
    let taken = pool.take(ANY_FRAME, 350).unwrap();
    assert_eq!(taken.stamps.number, 3);
    assert_eq!(taken.oldest.complete_at, 100);
    assert_eq!(taken.freed, 2);
    assert_eq!(std::iter::from_fn(|| pool.claim_free()).count(), 2);
}

#[test]
fn a_source_that_was_late_still_shows_after_it_has_caught_up() {
    let pool = Pool::new(&Allocator::Plain, 16).unwrap();
    for number in 1..=6 {
        let filling = pool.claim_free().or_else(|| pool.claim_overtaken(650).ok()).unwrap();
        filling.publish(Stamps {
            number,
            complete_at: 100 * number,
            filled_at: 640 + number,
            ..Stamps::default()
        });
    }
    assert_eq!(pool.take(ANY_FRAME, 650).unwrap().oldest.filled_at, 641);
}

#[test]
fn a_buffer_being_read_is_never_refilled() {
    let pool = full_pool();
    let taken = pool.take(ANY_FRAME, 100).unwrap();
    assert_eq!(pool.claim_overtaken(299).err(), Some(Shortage { until: Some(300) }));
    for number in 5..50 {
        assert!(pool.claim_free().is_none());
        let mut filling = pool.claim_overtaken(100 * number).unwrap();
        assert_ne!(filling.bytes_mut().as_mut_ptr(), pool.block(&taken).as_ptr());
        publish(filling, number);
    }
    pool.release(taken);
    assert!(pool.claim_free().is_some());
}

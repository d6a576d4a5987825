//! The capture pool: a buffer is never filled while it is read, and a frame has its own stamps.

use std::ops::Range;
use std::sync::Arc;

use super::check;
use crate::base::time::Nanos;
use crate::memory::Allocator;
use crate::pool::{Filling, Pool, Stamps, Taken, is_shared};
use crate::stand_ins::os::spawn;

const ANY_FRAME: Range<u64> = 0..u64::MAX;
/// Every frame is complete by this moment.
const NOW: Nanos = 1_000;

fn stamps_of(number: u64) -> Stamps {
    Stamps { number, filled_at: 100 + number, ..Stamps::default() }
}

/// A frame is one byte: its number.
fn fill(mut buffer: Filling, number: u64) {
    buffer.bytes_mut()[0] = number as u8;
    buffer.publish(stamps_of(number));
}

/// Returns a pool that holds the frames from 1 to `count`.
fn pool_with_frames(count: u64) -> Arc<Pool> {
    let Ok(pool) = Pool::new(&Allocator, 1);
    for number in 1..=count {
        fill(pool.claim_free().unwrap(), number);
    }
    Arc::new(pool)
}

fn read_and_release(pool: &Pool, frame: Taken) {
    let number = frame.stamps.number;
    assert_eq!(frame.stamps, stamps_of(number));
    assert_eq!(pool.block(&frame).bytes.read(), [number as u8]);
    pool.release(frame);
}

/// The source refills a buffer that was released, or freed in favour of a newer frame.
#[test]
fn buffers_pass_back_and_forth() {
    check(3, || {
        let pool = pool_with_frames(1);
        let source = spawn({
            let pool = pool.clone();
            move || {
                for number in 2..=3 {
                    fill(pool.claim_free().unwrap(), number);
                }
            }
        });
        let mut next = 1;
        for _ in 0..2 {
            if let Ok(frame) = pool.take(next..u64::MAX, NOW) {
                next = frame.stamps.number + 1;
                read_and_release(&pool, frame);
            }
        }
        source.join().unwrap();
        assert!(next == 4 || pool.take(ANY_FRAME, NOW).is_ok_and(|it| it.stamps.number == 3));
    });
}

/// Both threads want the buffer of frame 1.
#[test]
fn taking_races_reclaiming() {
    check(3, || {
        let pool = pool_with_frames(2);
        let source = spawn({
            let pool = pool.clone();
            move || {
                if let Ok(buffer) = pool.claim_overtaken(NOW) {
                    fill(buffer, 3);
                }
            }
        });
        if let Ok(frame) = pool.take(1..2, NOW) {
            assert_eq!(frame.stamps.number, 1);
            read_and_release(&pool, frame);
        }
        source.join().unwrap();
    });
}

/// An unpaced run asks for the oldest frame, and must miss none.
#[test]
fn the_oldest_frame_is_never_passed_over() {
    check(4, || {
        let pool = pool_with_frames(0);
        let source = spawn({
            let pool = pool.clone();
            move || {
                for number in 1..=2 {
                    fill(pool.claim_free().unwrap(), number);
                }
            }
        });
        assert!(matches!(pool.oldest(), None | Some(1)));
        source.join().unwrap();
    });
}

/// Another thread copies a frame out to save it, and the buffer is refilled once it has let go.
#[test]
fn a_shared_buffer_is_refilled_after_its_reader() {
    check(4, || {
        let pool = pool_with_frames(1);
        let frame = pool.take(ANY_FRAME, NOW).unwrap();
        let copier = spawn({
            let block = pool.block(&frame).clone();
            move || assert_eq!(block.bytes.read(), [1])
        });
        if !is_shared(pool.block(&frame)) {
            pool.release(frame);
            fill(pool.claim_free().unwrap(), 2);
        }
        copier.join().unwrap();
    });
}

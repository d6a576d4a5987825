//! The slots: results never change during a loan, and the frame thread always finds a free slot.
//!
//! The frame thread writes the results itself here. `done_word.rs` covers their way from the GPU.

use std::sync::Arc;

use super::check;
use crate::loan::Loan;
use crate::memory::{Allocator, STAGES};
use crate::plan::Layout;
use crate::slots::{FrameMeta, InFlight, Slots};
use crate::stand_ins::os::spawn;
use crate::sync::JoinHandle;

/// Returns the slots for a consumer that may hold one loan.
fn slots(count: usize) -> Arc<Slots> {
    let Ok(slots) = Slots::new(&Allocator, Arc::new(Layout), count, 1);
    Arc::new(slots)
}

fn meta_of(number: u64) -> FrameMeta {
    FrameMeta { number, ..FrameMeta::default() }
}

fn claim(slots: &Slots) -> InFlight<'_> {
    slots.claim().expect("a slot is always free")
}

/// Runs a frame's job, which also reads the previous frame's slot, and publishes it.
fn process(slots: &Slots, number: u64, keep: bool) {
    let claim = claim(slots);
    if let Some(previous) = claim.previous() {
        assert_eq!(previous.results[0].read(), number - 1);
    }
    for result in &claim.slot().results {
        result.write(number);
    }
    claim.publish(meta_of(number), keep);
}

/// Checks that every result of the loan is its frame's, and returns the frame's number.
fn read(loan: &Loan) -> u64 {
    for stage in 0..STAGES {
        if loan.covers(stage) {
            assert_eq!(loan.slot().results[stage].read(), loan.meta.number);
        }
    }
    loan.meta.number
}

fn lend(slots: &Arc<Slots>) -> Option<Loan> {
    slots.lend().ok().expect("the consumer has room for a loan")
}

fn spawn_with<T: 'static>(slots: &Arc<Slots>, body: fn(&Arc<Slots>) -> T) -> JoinHandle<T> {
    let slots = slots.clone();
    spawn(move || body(&slots))
}

/// The frame thread must see either the first loan or the pin that replaces it.
#[test]
fn a_retained_loan_keeps_its_slot_when_the_first_one_ends() {
    check(3, || {
        let slots = slots(3);
        process(&slots, 0, false);
        let first = lend(&slots).unwrap();
        let frame_thread = spawn_with(&slots, |slots| {
            process(slots, 1, false);
            process(slots, 2, false);
        });
        let retained = first.retain();
        drop(first);
        assert_eq!(read(&retained), 0);
        frame_thread.join().unwrap();
    });
}

/// Three frames are enough for the first slot to be reused.
#[test]
fn each_frame_is_lent_whole_or_counted_as_untaken() {
    check(3, || {
        let slots = slots(3);
        process(&slots, 1, false);
        let frame_thread = spawn_with(&slots, |slots| {
            process(slots, 2, false);
            process(slots, 3, false);
        });
        let mut numbers = Vec::new();
        for _ in 0..2 {
            numbers.extend(lend(&slots).as_ref().map(read));
        }
        frame_thread.join().unwrap();
        numbers.extend(lend(&slots).as_ref().map(read));

        assert!(numbers.is_sorted_by(|earlier, later| earlier < later), "{numbers:?}");
        assert_eq!(numbers.last(), Some(&3));
        assert_eq!(numbers.len() as u64 + slots.untaken(), 3);
    });
}

/// Frames 1 and 2 wait for their partners, and frame 3 replaces frame 1 unless that has been lent.
#[test]
fn a_frame_of_a_set_is_lent_whole_and_only_the_oldest_is_replaced() {
    check(3, || {
        let Ok(slots) = Slots::new(&Allocator, Arc::new(Layout), 4, 1);
        let slots = Arc::new(slots.with_set_depth(Some(2)));
        process(&slots, 1, false);
        process(&slots, 2, false);
        let frame_thread = spawn_with(&slots, |slots| {
            process(slots, 3, false);
            process(slots, 4, false);
        });
        if let Some(loan) = slots.lend_numbered(1) {
            assert_eq!(read(&loan), 1);
        }
        frame_thread.join().unwrap();
        assert!(slots.lend_numbered(2).is_none());
        for number in [3, 4] {
            assert_eq!(read(&slots.lend_numbered(number).unwrap()), number);
        }
    });
}

#[test]
fn kept_frames_come_in_order() {
    check(4, || {
        let slots = slots(3);
        let frame_thread = spawn_with(&slots, |slots| {
            process(slots, 1, true);
            process(slots, 2, true);
        });
        if let Some(loan) = lend(&slots) {
            assert_eq!(read(&loan), 1);
        }
        frame_thread.join().unwrap();
    });
}

/// Stage 0 is offered while stage 1 is still being written. Frame 3 wants frame 1's slot.
#[test]
fn an_early_result_pins_its_slot() {
    check(3, || {
        let slots = slots(3);
        let frame_thread = spawn_with(&slots, |slots| {
            let claim = claim(slots);
            claim.slot().results[0].write(1);
            claim.offer_early(0, meta_of(1));
            claim.slot().results[1].write(1);
            claim.publish(meta_of(1), false);
            process(slots, 2, false);
            process(slots, 3, false);
        });
        if let Some(loan) = slots.lend_early(&mut 0) {
            assert_eq!(read(&loan), 1);
        }
        frame_thread.join().unwrap();
    });
}

/// Frame 3 wants frame 1's slot.
#[test]
fn a_copy_pins_its_slot() {
    check(3, || {
        let slots = slots(3);
        process(&slots, 1, false);
        let frame_thread = spawn_with(&slots, |slots| {
            process(slots, 2, false);
            process(slots, 3, false);
        });
        read(&slots.lend_for_copy().unwrap());
        frame_thread.join().unwrap();
    });
}

/// The driver's thread ends the loan, while the consumer asks for the next frame.
#[test]
fn a_draining_loan_is_never_an_error() {
    check(4, || {
        let slots = slots(3);
        process(&slots, 1, false);
        let mut loan = lend(&slots).unwrap();
        process(&slots, 2, false);
        let _undo = loan.drain();
        let driver = spawn(move || read(&loan));
        if let Some(next) = lend(&slots) {
            assert_eq!(read(&next), 2);
        }
        driver.join().unwrap();
        assert!(!slots.is_draining());
    });
}

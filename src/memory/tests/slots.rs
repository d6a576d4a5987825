//! Which slots are claimed, and which frames are lent.

use std::sync::Arc;

use crate::image::{FrameFormat, PixelFormat, TensorSpec};
use crate::memory::ticket::Ticket;
use crate::memory::{Allocator, FrameMeta, Loan, Slots};
use crate::plan::{Branch, Layout};

fn slots(count: usize, max_loans: usize) -> Arc<Slots> {
    let frame = FrameFormat::new(PixelFormat::Grey, (16, 16), None).unwrap();
    let layout = Layout::new(frame, &[Branch::Stats], TensorSpec::default(), 20).unwrap();
    Arc::new(Slots::new(&Allocator::Plain, Arc::new(layout), count, max_loans).unwrap())
}

/// Publishes frame `number`, and returns the index of its slot.
fn publish(slots: &Slots, number: u64, keep: bool) -> usize {
    let claim = slots.claim().expect("a slot is free");
    let index = claim.index;
    claim.publish(FrameMeta { number, ..FrameMeta::default() }, keep);
    index
}

fn lend(slots: &Arc<Slots>) -> Option<Loan> {
    slots.lend().ok().expect("the consumer has room for a loan")
}

#[test]
fn loans_kept_for_ever_are_never_claimed_and_never_stop_the_frames() {
    let slots = slots(4, 2);
    let loans = [0, 1].map(|number| {
        publish(&slots, number, false);
        lend(&slots).unwrap()
    });
    for number in 2..100 {
        let index = publish(&slots, number, false);
        assert!(loans.iter().all(|loan| loan.index != index));
    }
    assert!(slots.lend().is_err());
    drop(loans);
    assert_eq!(lend(&slots).unwrap().meta.number, 99);
    assert!(lend(&slots).is_none());
}

#[test]
fn kept_frames_wait_for_the_consumer_and_come_in_order() {
    let slots = slots(4, 2);
    for number in 0..=5 {
        let keep = [1, 3, 4].contains(&number);
        publish(&slots, number, keep);
    }
    assert!(slots.claim().is_none());
    assert!(slots.is_held_up_by_kept_frames());
    let loans = std::iter::from_fn(|| lend(&slots));
    let numbers: Vec<_> = loans.map(|loan| loan.meta.number).collect();
    assert_eq!(numbers, [1, 3, 4, 5]);
}

#[test]
fn a_slot_whose_work_never_finished_is_never_reused() {
    let slots = slots(3, 1);
    let unfinished = slots.claim().unwrap().index;
    for number in 0..10 {
        assert_ne!(publish(&slots, number, false), unfinished);
    }
}

#[test]
fn a_slot_that_is_being_copied_is_not_claimed() {
    let slots = slots(4, 1);
    assert!(slots.lend_for_copy().is_none());
    publish(&slots, 0, false);
    let copy = slots.lend_for_copy().unwrap();
    publish(&slots, 1, false);
    let _held = lend(&slots);
    for number in 2..10 {
        assert_ne!(publish(&slots, number, false), copy.index);
    }
    assert_eq!(slots.lend_for_copy().unwrap().meta.number, 9);
}

#[test]
fn a_ticket_is_never_zero() {
    let ticket = Ticket(u32::MAX.into());
    assert_eq!(ticket.advance(), 1);
}

//! Done words: a host that has acquired a stage's results sees all that its blocks wrote.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::{AcqRel, Relaxed};

use super::check;
use crate::stand_ins::memory::{Guarded, STAGES, Slot};
use crate::stand_ins::os::spawn;
use crate::sync::{AtomicU32, fence};

/// `__threadfence_system()`.
fn threadfence_system() {
    fence(AcqRel);
}

/// `signal_done` in `include/steadyframe.cuh`.
fn signal_done(slot: &Slot, stage: usize, ticket: u32) {
    threadfence_system();
    slot.signals[stage].done.store(ticket, Relaxed);
}

/// A kernel with a single block.
fn run_stage(slot: &Slot, stage: usize, ticket: u32) {
    slot.signals[stage].started.store(ticket, Relaxed);
    slot.results[stage].write(ticket.into());
    signal_done(slot, stage, ticket);
}

fn read_if_done(slot: &Slot, stages: Range<usize>, ticket: u32) {
    if slot.ticket.acquire_results(&slot.signals[stages.clone()]) {
        for result in &slot.results[stages] {
            assert_eq!(result.read(), u64::from(ticket));
        }
    }
}

/// The slot has been used before, so its done words hold an older ticket.
#[test]
fn results_are_whole_once_acquired() {
    check(4, || {
        let slot = Arc::new(Slot::default());
        let old_ticket = slot.ticket.advance();
        for stage in 0..STAGES {
            run_stage(&slot, stage, old_ticket);
        }

        let ticket = slot.ticket.advance();
        let kernels = [0, 1].map(|stage| {
            let slot = slot.clone();
            spawn(move || run_stage(&slot, stage, ticket))
        });
        read_if_done(&slot, 1..2, ticket);
        read_if_done(&slot, 0..STAGES, ticket);
        for kernel in kernels {
            kernel.join().unwrap();
        }
        assert!(slot.ticket.acquire_results(&slot.signals));
    });
}

/// Each block follows `is_last_block` in `include/steadyframe.cuh`.
#[test]
fn the_last_block_signals_for_all_blocks() {
    const BLOCKS: usize = 2;

    #[derive(Default)]
    struct Grid {
        slot: Slot,
        parts: [Guarded<u32>; BLOCKS],
        blocks_done: AtomicU32,
    }

    check(4, || {
        let grid = Arc::new(Grid::default());
        let ticket = grid.slot.ticket.advance();
        let blocks = [0, 1].map(|block| {
            let grid = grid.clone();
            spawn(move || {
                grid.parts[block].write(ticket);
                threadfence_system();
                if grid.blocks_done.fetch_add(1, Relaxed) as usize == BLOCKS - 1 {
                    signal_done(&grid.slot, 0, ticket);
                }
            })
        });
        if grid.slot.ticket.acquire_results(&grid.slot.signals[..1]) {
            assert_eq!(grid.parts.each_ref().map(Guarded::read), [ticket; BLOCKS]);
        }
        for block in blocks {
            block.join().unwrap();
        }
    });
}

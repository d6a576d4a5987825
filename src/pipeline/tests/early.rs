//! What a consumer learns of a frame that is still in flight: early results, and that it is overdue.
#![allow(unsafe_code)]

use super::support::script::{GRAPH_LAUNCH, start_blocked_in};
use super::*;

/// The step in which `--submit streams` waits for the tensor, after all kernels were launched.
const TENSOR_SYNCHRONIZE: &str = "cuStreamSynchronize(stream 1)";

fn wait_for_early_result(live: &mut Live) -> Frame {
    wait_for(live, |event| match event {
        Next::Early(frame) => Some(frame),
        _ => None,
    })
}

#[test]
fn a_branchs_result_is_lent_while_the_others_are_still_at_work() {
    for (submit, step) in [(Submit::Armed, "kernel(tensor)"), (Submit::Streams, TENSOR_SYNCHRONIZE)]
    {
        let pipeline = small(1).submit(submit).early(Branch::Corners);
        let (mut live, unblock) = start_blocked_in(step, pipeline);
        let Next::Early(early) = next_event(&mut live) else { panic!("no early result") };
        assert!(early.corners().is_some());
        assert!(early.tensor().is_none());
        assert!(early.stats().is_none());
        assert!(matches!(live.wait(Duration::from_millis(5)), Ok(Next::Timeout)));

        drop(unblock);
        let whole = wait_for_frame(&mut live, |_| true);
        assert!(whole.tensor().is_some());
        assert_eq!(whole.number(), early.number());
    }
}

#[test]
fn an_early_result_never_changes_and_costs_no_frame() {
    let mut live = small_on_cpu(u64::MAX).early("Stats").prepare().unwrap().start();
    let early = wait_for_early_result(&mut live);
    let histogram = *early.stats().unwrap().histogram();
    let rgb = early.copy_rgb().unwrap();

    wait_for_frame(&mut live, |frame| frame.number() >= early.number() + 200);
    assert_eq!(*early.stats().unwrap().histogram(), histogram);
    assert!(early.copy_rgb().unwrap() == rgb);
    assert_eq!(live.stop().unwrap().frames().missed(), 0);
}

#[test]
fn a_frame_is_called_overdue_once_while_the_frame_thread_is_stuck() {
    let pipeline =
        small(1).submit(Submit::Graph).deadline(Duration::from_millis(1)).tell_overdue(true);
    let (mut live, unblock) = start_blocked_in(GRAPH_LAUNCH, pipeline);
    let Next::Overdue(overdue) = next_event(&mut live) else { panic!("no overdue frame") };
    assert_eq!(overdue.number, 0);
    assert!(overdue.has_begun);
    assert!(matches!(live.wait(Duration::from_millis(5)), Ok(Next::Timeout)));

    drop(unblock);
    assert!(!next_frame(&mut live).is_on_time());
}

#[test]
fn work_on_an_early_loan_that_never_ends_holds_up_neither_the_wait_nor_the_stop() {
    let pipeline = small(3)
        .submit(Submit::Streams)
        .early(Branch::Corners)
        .max_loans(1)
        .hang_limit(Duration::from_secs(3));
    let (mut live, unblock) = start_blocked_in(TENSOR_SYNCHRONIZE, pipeline);
    let early = wait_for_early_result(&mut live);
    // SAFETY: the scripted driver ignores the stream.
    unsafe { early.finish_on(std::ptr::null_mut()) }.unwrap();

    drop(unblock);
    wait_for_end(&mut live);
    assert_says(live.stop().unwrap(), &["work on a loan had not ended"]);
}

#[test]
fn no_frame_comes_after_the_end_from_a_thread_that_was_given_up() {
    let pipeline = small(1).submit(Submit::Streams).hang_limit(Duration::from_secs(2));
    let (mut live, unblock) = start_blocked_in(TENSOR_SYNCHRONIZE, pipeline);
    assert!(matches!(next_event(&mut live), Next::End));

    drop(unblock);
    wait_for_fates(&live, 1);
    assert!(matches!(next_event(&mut live), Next::End));
}

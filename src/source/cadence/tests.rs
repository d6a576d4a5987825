//! Tests the counting of gaps with frames at invented times.

use super::*;
use crate::base::time::{MILLISECOND, SECOND};

const STATED: Rate = Rate::Stated(40 * MILLISECOND);

/// Returns the lost frames, the overdue frames and the gaps of a run that is stopped `last_ms`
/// after its last frame.
fn count(rate: Rate, intervals_ms: &[&[u64]], last_ms: u64) -> [u64; 3] {
    let mut cadence = Cadence::new(rate);
    let mut at = SECOND;
    let mut effects = vec![cadence.observe(at, 0)];
    for interval in intervals_ms.concat() {
        at += interval * MILLISECOND;
        effects.push(cadence.observe(at, 0));
    }
    let stopped_at = at + last_ms * MILLISECOND;
    cadence.shared().mark_stopped(stopped_at);
    let sum = |of: fn(&GapEffect) -> u64| effects.iter().map(of).sum::<u64>();
    [
        sum(|effect| effect.lost) + cadence.shared().owed(stopped_at),
        sum(|effect| effect.is_overdue.into()),
        sum(|effect| effect.gap.is_some().into())
            + u64::from(cadence.shared().open_gap(stopped_at).is_some()),
    ]
}

#[test]
fn each_frame_that_was_due_in_a_gap_is_lost_or_overdue_and_never_both() {
    assert_eq!(count(STATED, &[&[40; 9], &[2040], &[40; 9]], 0), [50, 0, 1]);
    assert_eq!(count(STATED, &[&[40; 9], &[2040], &[0; 50], &[40; 9]], 0), [0, 50, 1]);
    assert_eq!(count(STATED, &[&[40; 9], &[2040], &[0; 20], &[40; 9]], 0), [28, 22, 1]);
    let hiccup: [&[u64]; 6] = [&[40; 9], &[2040], &[0; 20], &[45], &[0; 30], &[40; 9]];
    assert_eq!(count(STATED, &hiccup, 0), [0, 50, 1]);
    assert_eq!(count(STATED, &[&[40; 9], &[2040, 440]], 0), [60, 0, 2]);
    assert_eq!(count(STATED, &[&[40; 9]], 2040), [50, 0, 1]);
    assert_eq!(count(STATED, &[], 2040), [50, 0, 1]);
}

#[test]
fn jitter_a_start_up_and_a_trigger_are_no_gap() {
    assert_eq!(count(STATED, &[&[0, 0, 120].repeat(30)], 100), [0; 3]);
    assert_eq!(count(STATED, &[&[3000, 900], &[40; 9]], 0), [0; 3]);
    assert_eq!(count(Rate::None, &[&[40; 99], &[9000]], 9000), [0; 3]);
    assert_eq!(count(STATED, &[&[9040], &[40; 9]], 0), [225, 0, 1], "too long for a start-up");
}

#[test]
fn an_unstated_rate_is_learned_from_even_frames_only() {
    assert_eq!(count(Rate::Unstated, &[&[500; 20]], 600), [0; 3]);
    assert_eq!(count(Rate::Unstated, &[&[10; 60], &[1010], &[10; 9]], 0), [100, 0, 1]);
    assert_eq!(count(Rate::Unstated, &[&[75, 5].repeat(20), &[2040], &[40]], 0), [50, 0, 1]);
    assert_eq!(count(Rate::Unstated, &[&[40; 5], &[2040], &[40; 30]], 0), [50, 0, 0]);
    assert_eq!(count(Rate::Unstated, &[&[30, 900, 200, 4000].repeat(9)], 9000), [0; 3]);
}

#[test]
fn a_silence_that_no_rate_can_judge_is_still_reported() {
    for (rate, reported) in [(Rate::Unstated, Some(3 * SECOND)), (Rate::None, None)] {
        let mut cadence = Cadence::new(rate);
        for at_ms in [1000, 1040, 1080, 4080, 4120] {
            cadence.observe(at_ms * MILLISECOND, 0);
        }
        assert_eq!(cadence.shared().observed(5 * SECOND).early_silence, reported);
    }
}

#[test]
fn a_long_start_up_is_reported() {
    let mut cadence = Cadence::new(STATED);
    for at_ms in [1000, 4000, 4040, 4080] {
        cadence.observe(at_ms * MILLISECOND, 0);
    }
    assert_eq!(cadence.shared().observed(4100 * MILLISECOND).start_up_pause, Some(3 * SECOND));
}

#[test]
fn a_producer_has_a_second_to_exit() {
    for (exit_ms, lost) in [(900, 0), (2040, 50)] {
        let mut cadence = Cadence::new(STATED);
        for number in 1..=25 {
            cadence.observe(number * 40 * MILLISECOND, 0);
        }
        cadence.shared().mark_ended(SECOND + exit_ms * MILLISECOND);
        cadence.shared().mark_stopped(99 * SECOND);
        assert_eq!(cadence.shared().owed(100 * SECOND), lost);
    }
}

#[test]
fn frames_that_the_sources_own_numbering_shows_as_lost_are_not_owed_again() {
    for (known_lost, owed) in [(48, 0), (1, 49)] {
        let mut cadence = Cadence::new(STATED);
        for number in 1..=25 {
            cadence.observe(number * 40 * MILLISECOND, 0);
        }
        assert!(cadence.observe(3040 * MILLISECOND, known_lost).gap.is_some());
        assert_eq!(cadence.observe(3080 * MILLISECOND, 0).lost, owed);
    }
}

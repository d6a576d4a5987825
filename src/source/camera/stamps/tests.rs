//! Tests of the [`Stamper`], against a simulated camera whose frames' true ends are known.

use super::clock::{Clock, TEGRA_OFFSET_FILE};
use super::{StampCheck, StampPoint, Stamper};
use crate::base::time::{self, MILLISECOND, Nanos, SECOND};

const PERIOD: Nanos = 33 * MILLISECOND;
const START: Nanos = 1000 * SECOND;
/// A millisecond, for signed errors.
const MS: i64 = MILLISECOND as i64;
const FRAMES: u64 = 300;
const BUFFERS: usize = 6;

/// A camera and a frame thread on a simulated clock. Frames are numbered from 1.
struct Simulation {
    clock: Clock,
    point: StampPoint,
    /// Returns when a frame is complete, from its number.
    complete_at: fn(u64) -> Nanos,
    /// Returns a frame's stamp, from its number and the moment at which it is complete.
    stamp: Box<dyn Fn(u64, Nanos) -> Nanos>,
    stall: Stall,
}

/// The frame thread is kept from its CPU, from the moment at which one frame is complete.
#[derive(Clone, Copy, Debug)]
struct Stall {
    frame: u64,
    length: Nanos,
}

struct Outcome {
    /// For each frame, by how much its wait in the queue was overestimated.
    errors: Vec<i64>,
    rejected: usize,
}

impl Simulation {
    fn with_stamps(stamp: impl Fn(u64, Nanos) -> Nanos + 'static) -> Self {
        Self {
            clock: Clock::Monotonic,
            point: StampPoint::EndOfFrame,
            complete_at: |number| START + number * PERIOD,
            stamp: Box::new(stamp),
            stall: Stall { frame: 200, length: 150 * MILLISECOND },
        }
    }

    /// Each stamp is off from its frame's end by the `error` for that frame's number.
    fn with_errors(error: impl Fn(u64) -> i64 + 'static) -> Self {
        Self::with_stamps(move |number, end| end.wrapping_add_signed(error(number)))
    }

    fn with_error_from(first: u64, error: i64) -> Self {
        Self::with_errors(move |number| if number >= first { error } else { 0 })
    }

    fn with_error_at(only: u64, error: i64) -> Self {
        Self::with_errors(move |number| if number == only { error } else { 0 })
    }

    fn run(self) -> Outcome {
        let first_stamp = (self.stamp)(0, START);
        let mut stamper = Stamper::with_clock(self.clock, first_stamp, self.point, PERIOD);
        let mut outcome = Outcome { errors: Vec::new(), rejected: 0 };
        // Each buffer is queued again as soon as it is dequeued.
        let mut dequeued_at = vec![START; BUFFERS];
        let mut now = START;
        for number in 1..=FRAMES {
            let complete_at = (self.complete_at)(number);
            while now < complete_at {
                stamper.arrivals.note_empty_queue(now);
                let timeout = stamper.max_poll_timeout().min(50 * MILLISECOND);
                now = complete_at.min(now + timeout);
                if now == complete_at && number == self.stall.frame {
                    now += self.stall.length;
                }
                stamper.arrivals.note_wake_up(timeout, now);
            }
            let stamp = (self.stamp)(number, complete_at);
            let age = now.wrapping_sub(stamp) as i64;
            let queued_at = dequeued_at[dequeued_at.len() - BUFFERS];
            let end = stamper.frame_end_at(stamp, queued_at, age, now);
            dequeued_at.push(now);
            outcome.errors.push(complete_at as i64 - end.complete_at as i64);
            outcome.rejected += usize::from(end.check == StampCheck::Rejected);
        }
        outcome
    }
}

impl Outcome {
    /// Asserts that no frame was made to look late, and that none of the stall was hidden.
    #[track_caller]
    fn assert_accurate_within(&self, tolerance: i64, case: &str) {
        let (number, error) = (1..).zip(&self.errors).max_by_key(|(_, error)| error.abs()).unwrap();
        assert!(error.abs() <= tolerance, "{case}: frame {number} is off by {error} ns");
    }
}

#[test]
fn good_stamps_are_exact() {
    let outcome = Simulation::with_errors(|_| 0).run();
    outcome.assert_accurate_within(0, "good");
    assert_eq!(outcome.rejected, 0);
}

#[test]
fn a_driver_that_hands_frames_over_late_is_believed() {
    // From the 51st on, the frames reach the thread 25 ms after their stamps.
    let outcome = Simulation::with_error_from(51, -25 * MS).run();
    assert_eq!(outcome.rejected, 0);
    assert!(outcome.errors[50..].iter().all(|&error| error == 25 * MS));
}

#[test]
fn stamps_that_cannot_be_true_neither_make_a_frame_late_nor_hide_a_late_one() {
    let all = FRAMES as usize;
    let cases = [
        ("constant", Simulation::with_stamps(|_, _| START), all),
        ("each twice", Simulation::with_stamps(|number, end| end - number % 2 * PERIOD), all / 2),
        ("running backwards", Simulation::with_stamps(|_, end| 2 * START - end), all),
        (
            "one is zero",
            Simulation::with_stamps(|number, end| if number == 50 { 0 } else { end }),
            1,
        ),
        ("one goes back", Simulation::with_error_at(50, -90 * MS), 1),
        ("one goes back in the stall", Simulation::with_error_at(201, -90 * MS), 1),
        ("one is from the future", Simulation::with_error_at(50, 3_600_000 * MS), 1),
        ("the clock steps back a little", Simulation::with_error_from(50, -35 * MS), 3),
        ("the clock steps back far", Simulation::with_error_from(50, -60_000 * MS), 3),
        ("the clock steps forward", Simulation::with_error_from(50, 40 * MS), 3),
        ("all are older than their buffers", Simulation::with_error_from(0, -700 * MS), 3),
    ];
    for (case, simulation, rejected) in cases {
        let outcome = simulation.run();
        outcome.assert_accurate_within(3 * MS, case);
        assert_eq!(outcome.rejected, rejected, "{case}");
    }
}

#[test]
fn without_stamps_a_camera_may_be_slower_than_its_mode_or_pause() {
    let slow: fn(u64) -> Nanos = |number| START + 2 * number * PERIOD;
    let pausing: fn(u64) -> Nanos = |number| {
        let pause = if number >= 199 { SECOND } else { 0 };
        START + number * PERIOD + pause
    };
    for (case, complete_at) in [("slow", slow), ("pausing", pausing)] {
        let unstamped = Simulation::with_stamps(|_, _| 0);
        let simulation = Simulation { complete_at, clock: Clock::Unknown, ..unstamped };
        simulation.run().assert_accurate_within(3 * MS, case);
    }
}

#[test]
fn an_estimate_is_spoilt_neither_by_a_short_frame_nor_by_a_stall_at_the_start() {
    // A frame takes 30 ms from its stamp to its end, but one in a hundred is cut short.
    let error = |number| if number % 100 == 2 { -MS } else { -30 * MS };
    let point = StampPoint::StartOfFrame { readout: None };
    for clock in [Clock::Monotonic, Clock::Unknown] {
        for frame in [1, 200] {
            let stall = Stall { frame, length: 100 * MILLISECOND };
            let simulation = Simulation { clock, stall, point, ..Simulation::with_errors(error) };
            let mut outcome = simulation.run();
            // The short frames unavoidably seem to end later, so only the odd frames are checked.
            outcome.errors = outcome.errors.into_iter().step_by(2).collect();
            outcome.assert_accurate_within(3 * MS, &format!("{clock:?}, {stall:?}"));
        }
    }
}

#[test]
fn stamps_of_a_buffers_arming_make_no_frame_late_after_a_drop_or_a_pause() {
    /// A frame is dropped after every 30, and the camera pauses after every 70.
    fn complete_at(number: u64) -> Nanos {
        START + (number + number / 30) * PERIOD + number / 70 * SECOND
    }
    let armed_at = |number: u64, _| complete_at(number.saturating_sub(2));
    let point = StampPoint::Arming;
    let outcome = Simulation { point, complete_at, ..Simulation::with_stamps(armed_at) }.run();
    outcome.assert_accurate_within(3 * MS, "arming");
    assert_eq!(outcome.rejected, 0);
}

#[test]
fn tegras_clock_is_found_with_its_offset_and_estimated_without() {
    // No counter of the machine that runs this test is so far ahead.
    const AHEAD: Nanos = 9_000_000 * SECOND;
    let fresh_stamp = || time::raw() + AHEAD - 12 * MILLISECOND;
    let root = tempfile::tempdir().unwrap();
    let new_stamper = |readout| {
        let point = StampPoint::StartOfFrame { readout };
        Stamper::new(fresh_stamp(), point, PERIOD, true, root.path())
    };

    let without_offset = new_stamper(None).describe();
    assert_eq!(without_offset.clock, "unknown");
    assert!(without_offset.estimated);

    crate::board::lay_out(root.path(), &[(TEGRA_OFFSET_FILE, &format!("{AHEAD}\n"))]);
    let mut stamper = new_stamper(Some(10 * MILLISECOND));
    let with_offset = stamper.describe();
    assert_eq!(with_offset.clock, "tsc");
    assert_eq!(with_offset.point, "start_of_frame");
    assert!(!with_offset.estimated);
    let end = stamper.frame_end(fresh_stamp(), 0);
    assert_eq!(end.readout, 10 * MILLISECOND);
    assert!(end.complete_at <= time::now() - 2 * MILLISECOND);
}

#[test]
fn no_stamp_gives_a_negative_or_absurd_latency() {
    let mut random = fastrand::Rng::with_seed(3);
    for clock in [Clock::Monotonic, Clock::Unknown] {
        let mut stamper = Stamper::with_clock(clock, START, StampPoint::EndOfFrame, PERIOD);
        for number in 1..5000 {
            let now = START + number * PERIOD;
            let stamps = [0, u64::MAX, 1 << 63, now, now, now, now, random.u64(..)];
            let stamp = random.choice(stamps).unwrap();
            let age = now.wrapping_sub(stamp) as i64;
            let queued_at = now - 5 * PERIOD;
            let end = stamper.frame_end_at(stamp, queued_at, age, now);
            assert!((queued_at - PERIOD..=now).contains(&end.complete_at), "{stamp}");
        }
    }
}

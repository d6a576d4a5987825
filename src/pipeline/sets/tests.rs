//! The matcher on invented arrivals. `pipeline/tests/sets.rs` has whole runs.

use std::collections::BTreeMap;

use super::matcher::{Event, Match, Matcher, present};
use super::member::Arrival;
use crate::base::time::{MICROSECOND, MILLISECOND, Nanos, SECOND};
use crate::timing::MismatchReason::{self, *};
use crate::timing::{SetInfo, SetOutcome};

const PERIOD: Nanos = 33 * MILLISECOND;
const TOLERANCE: Nanos = 2 * MILLISECOND;
const TIMEOUT: Nanos = 200 * MILLISECOND;

/// One source's frames, and its period if that is known.
#[derive(Clone)]
struct Camera(Vec<Arrival>, Option<Nanos>);

fn camera(
    period: Nanos,
    offset: Nanos,
    delay: Nanos,
    numbers: impl Iterator<Item = u64>,
) -> Camera {
    let arrival = |number| {
        let stamp = SECOND + offset + number * period;
        Arrival { number, stamp, done_at: stamp + delay, is_late: false }
    };
    Camera(numbers.map(arrival).collect(), Some(period))
}

fn steady(numbers: impl Iterator<Item = u64>) -> Camera {
    camera(PERIOD, 0, MILLISECOND, numbers)
}

#[derive(Default)]
struct Outcome {
    taken: Vec<Match>,
    events: Vec<(usize, Event)>,
}

impl Outcome {
    fn complete(&self) -> Vec<Vec<u64>> {
        let numbers = |set: &Match| set.frames.iter().map(|frame| Some((*frame)?.number)).collect();
        self.taken.iter().filter_map(numbers).collect()
    }

    /// Returns the frames of each source and reason, and the source that the reason is about.
    fn unmatched(&self) -> Vec<(usize, MismatchReason, u8, Vec<u64>)> {
        let mut groups = BTreeMap::<_, (MismatchReason, Vec<u64>)>::new();
        for &(source, event) in &self.events {
            if let Event::Settled(record) = event
                && let SetOutcome::Unmatched { mismatch, .. } = record.outcome
            {
                let key = (source, mismatch.reason as u8, mismatch.because_of);
                groups.entry(key).or_insert((mismatch.reason, Vec::new())).1.push(record.number);
            }
        }
        let flatten = |((source, _, other), (reason, frames))| (source, reason, other, frames);
        groups.into_iter().map(flatten).collect()
    }
}

/// Plays the cameras to a consumer that takes a set after every `stride` arrivals. With a stride of 1
/// it is also woken by the matcher's timer.
fn play(cameras: &[Camera], tolerance: Nanos, stride: usize) -> Outcome {
    let sets = SetInfo { tolerance, timeout: TIMEOUT, depth: 4, sources: Vec::new() };
    let mut matcher = Matcher::new(&sets, cameras.iter().map(|camera| camera.1));
    let mut arrivals = Vec::new();
    for (source, Camera(frames, _)) in cameras.iter().enumerate() {
        arrivals.extend(frames.iter().map(|&frame| (source, frame)));
    }
    arrivals.sort_by_key(|(_, frame)| frame.done_at);

    let mut taken = Vec::new();
    let mut wake_at = None;
    for (index, &(source, frame)) in arrivals.iter().enumerate() {
        while let Some(now) = wake_at.filter(|&at| stride == 1 && at < frame.done_at) {
            wake_at = matcher.advance(now);
            taken.extend(matcher.newest.take());
        }
        matcher.add(source, frame);
        wake_at = matcher.advance(frame.done_at);
        if (index + 1) % stride == 0 {
            taken.extend(matcher.newest.take());
        }
    }
    (0..cameras.len()).for_each(|source| matcher.end(source));
    assert_eq!(matcher.advance(0), None);
    taken.extend(matcher.newest.take());
    Outcome { taken, events: matcher.events }
}

fn play_at_once(cameras: &[Camera]) -> Outcome {
    play(cameras, TOLERANCE, 1)
}

/// Returns a camera with drops, jitter in its stamps and its latency, and a clock that drifts.
fn rough_camera(random: &mut fastrand::Rng, tolerance: Nanos) -> Camera {
    let period = [PERIOD, PERIOD, PERIOD / 2][random.usize(..3)];
    let drift = 1.0 + (random.f64() - 0.5) * [0.0, 1e-4, 4e-3][random.usize(..3)];
    let jitter = random.u64(..=tolerance.min(period / 5));
    let offset = random.u64(..=tolerance);
    let delay = random.u64(..15 * MILLISECOND);
    let drop_share = random.f64() * 0.2;

    let mut frames: Vec<Arrival> = Vec::new();
    for number in 0..150 * PERIOD / period {
        // Longer runs of drops are outages, which have tests of their own.
        let has_just_dropped = frames.last().map_or(0, |last| last.number) + 3 < number;
        if random.f64() < drop_share && !has_just_dropped {
            continue;
        }
        let stamp =
            SECOND + offset + ((number * period) as f64 * drift) as u64 + random.u64(..=jitter);
        let done_at = stamp + delay + random.u64(..10 * MILLISECOND);
        let done_at = done_at.max(frames.last().map_or(0, |last| last.done_at + 1));
        frames.push(Arrival { number, stamp, done_at, is_late: false });
    }
    Camera(frames, Some(period))
}

/// Returns every choice of one frame from each camera whose stamps are within the tolerance.
fn all_possible_sets(cameras: &[Camera], tolerance: Nanos) -> Vec<Vec<Arrival>> {
    let mut sets = vec![Vec::<Arrival>::new()];
    for Camera(frames, _) in cameras {
        let mut longer = Vec::new();
        for set in &sets {
            let fits =
                |frame: &&Arrival| set.iter().all(|it| it.stamp.abs_diff(frame.stamp) <= tolerance);
            longer.extend(frames.iter().filter(fits).map(|&frame| [&set[..], &[frame]].concat()));
        }
        sets = longer;
    }
    sets
}

/// Returns the length of the longest chain of sets in which every source's numbers rise.
fn most_sets(possible: &[Vec<Arrival>]) -> usize {
    let mut longest: Vec<usize> = Vec::new();
    for set in possible {
        let is_before = |other: &[Arrival]| other.iter().zip(set).all(|(a, b)| a.number < b.number);
        let before = possible.iter().zip(&longest).filter(|(other, _)| is_before(other));
        longest.push(1 + before.map(|(_, &length)| length).max().unwrap_or(0));
    }
    longest.into_iter().max().unwrap_or(0)
}

#[test]
fn under_drops_jitter_and_drift_every_possible_set_is_made_and_none_is_too_wide() {
    let mut totals = [0; 2];
    for seed in 0..300 {
        let random = &mut fastrand::Rng::with_seed(seed);
        let tolerance = random.u64(100 * MICROSECOND..PERIOD / 2);
        let cameras: Vec<_> =
            (0..random.usize(2..=4)).map(|_| rough_camera(random, tolerance)).collect();
        let outcome = play(&cameras, tolerance, 1);

        for set in &outcome.taken {
            let stamps = || present(&set.frames).map(|(_, frame)| frame.stamp);
            assert!(stamps().max().unwrap() - stamps().min().unwrap() <= tolerance, "seed {seed}");
        }
        let possible = all_possible_sets(&cameras, tolerance);
        assert_eq!(outcome.complete().len(), most_sets(&possible), "seed {seed}");

        // Each frame is settled exactly once, and in order.
        for (source, Camera(frames, _)) in cameras.iter().enumerate() {
            let settled = outcome.events.iter().filter(|event| event.0 == source);
            let numbers = settled.map(|(_, event)| match event {
                Event::Settled(record) => record.number,
                Event::NotTaken => panic!("seed {seed}: the consumer kept up"),
            });
            assert!(numbers.eq(frames.iter().map(|frame| frame.number)), "seed {seed}");
        }
        // A slow consumer gets fewer sets, but changes no frame's reason.
        let slow = play(&cameras, tolerance, 17);
        assert_eq!(slow.unmatched(), outcome.unmatched(), "seed {seed}");

        totals[0] += outcome.complete().len();
        totals[1] += outcome.unmatched().iter().map(|group| group.3.len()).sum::<usize>();
    }
    assert!(totals.iter().all(|&total| total > 10_000), "{totals:?}");
}

#[test]
fn a_slow_consumer_gets_the_newest_set_and_the_others_count_as_not_taken() {
    let outcome = play(&[steady(0..10), steady(0..10)], TOLERANCE, 10);
    assert_eq!(outcome.complete(), [[4, 4], [9, 9]]);
    assert_eq!(outcome.events.iter().filter(|event| event.1 == Event::NotTaken).count(), 16);
}

#[test]
fn a_lost_frame_is_blamed_on_its_own_source_by_both_others() {
    let with_loss = steady((0..6).filter(|&number| number != 0 && number != 3));
    let outcome =
        play_at_once(&[steady(0..6), with_loss, camera(PERIOD, 9, 5 * MILLISECOND, 0..6)]);
    assert_eq!(
        outcome.unmatched(),
        [(0, PartnerMissed, 1, vec![0, 3]), (2, PartnerMissed, 1, vec![0, 3])]
    );
}

#[test]
fn a_faster_source_has_surplus_frames_but_a_loss_is_still_told_from_them() {
    let slow = camera(2 * PERIOD, 0, MILLISECOND, [0, 1, 3].into_iter());
    let outcome = play_at_once(&[steady(0..7), slow]);
    assert_eq!(outcome.complete(), [[0, 0], [2, 1], [6, 3]]);
    assert_eq!(
        outcome.unmatched(),
        [(0, PartnerMissed, 1, vec![4]), (0, Surplus, 1, vec![1, 3, 5])]
    );
}

#[test]
fn a_source_whose_period_is_longer_than_the_timeout_is_not_silent() {
    let outcome = play_at_once(&[steady(0..61), camera(30 * PERIOD, 0, MILLISECOND, 0..3)]);
    assert_eq!(outcome.complete(), [[0, 0], [30, 1], [60, 2]]);
    assert!(outcome.unmatched().iter().all(|group| group.1 == Surplus));
}

#[test]
fn cameras_that_are_out_of_step_are_called_that_even_on_a_rare_trigger() {
    for (period, is_known) in [(PERIOD, true), (10 * SECOND, false)] {
        let cameras = [0, 5 * MILLISECOND].map(|offset| {
            Camera(camera(period, offset, MILLISECOND, 0..4).0, is_known.then_some(period))
        });
        let outcome = play_at_once(&cameras);
        assert!(outcome.taken.is_empty());
        let expected = [
            (0, OutOfTolerance, 1, vec![1, 2, 3]),
            (0, BeforeStart, 1, vec![0]),
            (1, OutOfTolerance, 0, vec![0, 1, 2]),
            (1, AfterEnd, 0, vec![3]),
        ];
        assert_eq!(outcome.unmatched(), expected);
    }
}

#[test]
fn frames_from_before_a_source_started_and_after_it_ended_are_no_fault() {
    let outcome = play_at_once(&[steady(0..6), camera(PERIOD, 2 * PERIOD, MILLISECOND, 0..3)]);
    assert_eq!(outcome.unmatched(), [(0, BeforeStart, 1, vec![0, 1]), (0, AfterEnd, 1, vec![5])]);
    assert_eq!(outcome.taken.len(), 3);
}

#[test]
fn a_source_may_start_seconds_late_but_not_stay_away() {
    let starting_after = |frames: u64| {
        play_at_once(&[steady(0..frames + 5), camera(PERIOD, frames * PERIOD, MILLISECOND, 0..5)])
    };
    assert_eq!(starting_after(60).unmatched(), [(0, BeforeStart, 1, Vec::from_iter(0..60))]);

    let unmatched = starting_after(300).unmatched();
    let five_seconds = 5 * SECOND / PERIOD;
    assert!(unmatched.contains(&(0, BeforeStart, 1, Vec::from_iter(0..five_seconds))));
    assert!(unmatched.contains(&(0, SourceSilent, 1, Vec::from_iter(five_seconds..=300))));
}

#[test]
fn a_source_that_has_ended_is_not_awaited_for_the_whole_timeout() {
    let sets =
        SetInfo { tolerance: TOLERANCE, timeout: 60 * SECOND, depth: 4, sources: Vec::new() };
    let mut matcher = Matcher::new(&sets, [Some(PERIOD); 2].into_iter());
    matcher.end(1);
    let Camera(frames, _) = steady(0..5);
    frames.iter().for_each(|&frame| matcher.add(0, frame));
    assert_eq!(matcher.newest.unwrap().frames, [Some(frames[4]), None]);
}

#[test]
fn sets_go_on_without_a_dead_camera_and_are_complete_from_its_first_frame_back() {
    let dying = camera(PERIOD, MILLISECOND, 4 * MILLISECOND, (0..10).chain(40..50));
    let outcome = play_at_once(&[steady(0..50), dying]);
    let complete: Vec<_> = outcome.complete().iter().map(|numbers| numbers[0]).collect();
    assert_eq!(complete, Vec::from_iter((0..10).chain(40..50)));
    assert_eq!(outcome.unmatched(), [(0, SourceSilent, 1, Vec::from_iter(10..40))]);

    // The frames that piled up during the timeout are passed over.
    let alone: Vec<_> = outcome.taken.iter().filter(|set| set.frames[1].is_none()).collect();
    let numbers: Vec<_> = alone.iter().map(|set| set.frames[0].unwrap().number).collect();
    assert_eq!(numbers, Vec::from_iter(16..40));
    let waited = |set: &&Match| set.ready_at - set.frames[0].unwrap().done_at;
    assert!(alone.iter().map(waited).all(|waited| waited <= 7 * MILLISECOND));
}

#[test]
fn whenever_the_timeout_runs_out_the_consumer_has_half_a_period_to_take_each_set() {
    for offset in (0..PERIOD / 2).step_by(MILLISECOND as usize) {
        for delay in [MILLISECOND, 10 * MILLISECOND, 20 * MILLISECOND] {
            let cameras = [steady(0..30), camera(PERIOD, offset, delay, 0..10)];
            let sets = play(&cameras, PERIOD / 2, 1).taken;
            let alone: Vec<_> = sets.iter().filter(|set| set.frames[1].is_none()).collect();
            let timed_out_at = cameras[1].0[9].done_at + PERIOD + TIMEOUT;
            assert!(alone.len() >= 10 && alone[0].ready_at >= timed_out_at, "{offset}, {delay}");
            assert!(alone.windows(2).all(|sets| sets[1].ready_at >= sets[0].ready_at + PERIOD / 2));
        }
    }
}

#[test]
fn a_source_that_lags_by_more_than_the_depth_or_the_timeout_is_too_late() {
    let lagging = |lag| play_at_once(&[steady(0..40), camera(PERIOD, 0, lag, 0..40)]);
    assert_eq!(lagging(4 * PERIOD).complete().len(), 40);

    let beyond_depth = lagging(5 * PERIOD).unmatched();
    assert_eq!(beyond_depth, [0, 1].map(|source| (source, TooLate, 1, Vec::from_iter(0..36))));

    // The first source goes on alone, and is not held up again by each frame that is too late.
    let beyond_timeout = lagging(10 * PERIOD);
    assert!(beyond_timeout.unmatched().contains(&(1, TooLate, 1, Vec::from_iter(0..40))));
    assert!(beyond_timeout.taken.len() >= 30);
}

//! A scripted HDMI receiver, whose format is that of its signal.

use super::camera::{camera, pipeline, prepare, refusal, run, source_of};
use super::modes::mode_in;
use super::raw::wait_until;
use super::*;
use crate::ErrorKind;
use crate::base::time::SECOND;
use crate::pipeline::Hooks;
use crate::testing::camera::{Driver, Event, Mode, ScriptedCamera, State};

const SMALL: Mode = Mode::new(b"BGR3", (128, 96), 30);
const LARGER: Mode = Mode::new(b"BGR3", (160, 120), 30);

fn receiving(signal: Mode, lacks_timings: bool) -> impl FnOnce(&mut State) {
    move |state| {
        state.driver = Driver::Hdmi;
        state.modes =
            [b"UYVY", b"BGR3", b"NV24"].map(|code| Mode::new(code, (640, 480), 60)).into();
        state.signal = Some(signal);
        state.lacks_timings = lacks_timings;
    }
}

#[test]
fn a_receiver_is_run_in_the_format_size_and_rate_of_its_signal() {
    let at_50_fps = Mode { fps: 50, ..SMALL };
    assert_eq!(mode_in(&source_of(camera(), receiving(at_50_fps, false))), "128x96 bgr24 50.0");
    assert_eq!(mode_in(&source_of(camera(), receiving(LARGER, true))), "160x120 bgr24 30.0");

    let unreadable = refusal(camera(), receiving(Mode { code: *b"NV24", ..SMALL }, false));
    assert_says(unreadable, &["Its signal is NV24", "set the sender to RGB"]);
    // The signal can change back, so a service is to try again.
    let other_size = refusal(camera().size(160, 120), receiving(SMALL, false));
    assert_eq!(other_size.kind(), ErrorKind::Input);
    assert_says(other_size, &["would give 128x96", "--format bgr24 --size 128x96"]);

    let unplugged = run(camera(), 1, |state| {
        receiving(SMALL, false)(state);
        state.signal = None;
    });
    assert_says(unplugged.unwrap(), &["has no signal"]);
}

#[test]
fn a_signal_that_stays_in_another_mode_fails_the_run() {
    for (source, changed, lacks_timings, words) in [
        (camera(), LARGER, false, "it gives 160x120 bgr24"),
        (camera(), LARGER, true, "it gives 160x120 bgr24"),
        (camera(), Mode { fps: 60, ..SMALL }, false, "at 60.00 fps now"),
        (camera().size(128, 96), LARGER, false, "would give 160x120"),
    ] {
        // Two minutes of frames, so that a run which only waits does end.
        let failure = run(source, 3600, |state| {
            receiving(SMALL, lacks_timings)(state);
            state.events = [Event::FrameReader(1), Event::Signal(Some(changed))].into();
        });
        let failure = failure.unwrap_err();
        assert_eq!(failure.error().kind(), ErrorKind::Input);
        assert!(failure.report().frames().total < 3600);
        assert_says(failure, &["start it again", words]);
    }
}

#[test]
fn only_damaged_frames_are_an_outage_as_when_a_signal_shrinks_unannounced() {
    for damaged in [Event::Short, Event::Flagged] {
        let ending = |count| {
            run(camera().reconnect(false), 60, |state| {
                state.modes = vec![Mode::new(b"GREY", (64, 64), 1)];
                state.interval = Some(SECOND);
                state.events = [vec![Event::FrameReader(1)], vec![damaged; count]].concat().into();
            })
        };
        assert_eq!(ending(2).unwrap().frames().corrupt, 2);
        assert_says(ending(50).unwrap_err(), &["has sent no good frame for 10.00 s"]);
    }
}

#[test]
fn a_change_that_leaves_the_mode_as_it_was_is_only_an_outage() {
    logged();
    let device = ScriptedCamera::new(|state| {
        receiving(SMALL, false)(state);
        state.events = [Event::FrameReader(1), Event::Signal(None)].into();
    });
    let source = Source::camera("/dev/grabber");
    let mut live = prepare(pipeline(source, u64::MAX), &device, Hooks::default()).unwrap().start();
    wait_until(&mut live, |frame| frame.number() > 2);
    assert_says(live.stop().unwrap(), &["outages of /dev/grabber: 1"]);
    assert!(logged().iter().any(|line| line.starts_with("the signal of /dev/grabber changed")));
}

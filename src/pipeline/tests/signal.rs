//! A scripted HDMI receiver, whose format is that of its signal.

use super::support::camera::*;
use super::*;
use crate::base::time::SECOND;
use crate::testing::camera::{Driver, Event, Mode, ScriptedCamera, State};
use crate::testing::logger::{capture_log, logged_with};

const SMALL: Mode = Mode::new(b"BGR3", (128, 96), 30);
const LARGER: Mode = Mode::new(b"BGR3", (160, 120), 30);

/// Returns a `configure` that makes the camera a receiver with this signal.
fn receiving(signal: Mode) -> impl FnOnce(&mut State) {
    move |state| {
        state.driver = Driver::Hdmi;
        state.modes =
            [b"UYVY", b"BGR3", b"NV42"].map(|fourcc| Mode::new(fourcc, (640, 480), 60)).into();
        state.signal = Some(signal);
    }
}

#[test]
fn a_receiver_is_run_in_the_format_size_and_rate_of_its_signal() {
    assert_eq!(chosen_mode(camera(), receiving(Mode { fps: 50, ..SMALL })), "128x96 bgr24 50.0");
    let without_timings = chosen_mode(camera(), |state| {
        receiving(LARGER)(state);
        state.lacks_timings = true;
    });
    assert_eq!(without_timings, "160x120 bgr24 30.0");

    let unreadable = set_up_error(camera(), receiving(Mode { code: *b"NV42", ..SMALL }));
    assert_says(unreadable, &["Its signal is NV42", "set the sender to RGB"]);

    // This is not an error in the settings: the signal can change back, so a service should retry.
    let other_size = set_up_error(camera().size(160, 120), receiving(SMALL));
    assert_eq!(other_size.kind(), ErrorKind::Input);
    assert_says(other_size, &["would give 128x96", "--format bgr24 --size 128x96"]);

    let unplugged = run_camera(camera(), 1, |state| {
        receiving(SMALL)(state);
        state.signal = None;
    });
    assert_says(unplugged.unwrap(), &["has no signal"]);
}

#[test]
fn a_signal_that_stays_in_another_mode_fails_the_run() {
    // These are two minutes of frames, so that a run which wrongly keeps waiting still ends.
    const FRAMES: u64 = 3600;
    for (source, new_signal, lacks_timings, expected) in [
        (camera(), LARGER, false, "it gives 160x120 bgr24"),
        (camera(), LARGER, true, "it gives 160x120 bgr24"),
        (camera(), Mode { fps: 60, ..SMALL }, false, "at 60.00 fps now"),
        (camera().size(128, 96), LARGER, false, "would give 160x120"),
    ] {
        let outcome = run_camera(source, FRAMES, |state| {
            receiving(SMALL)(state);
            state.lacks_timings = lacks_timings;
            state.events = [FRAME, Event::Signal(Some(new_signal))].into();
        });
        let failure = outcome.unwrap_err();
        assert_eq!(failure.error().kind(), ErrorKind::Input);
        assert!(failure.report().frames().total < FRAMES);
        assert_says(failure, &["start it again", expected]);
    }
}

/// This is what a receiver sends when its signal shrinks unannounced.
#[test]
fn a_long_series_of_damaged_frames_is_an_outage() {
    for damaged in [Event::Short, Event::Flagged] {
        let run_with_damaged = |count| {
            run_camera(camera().reconnect(false), 60, |state| {
                state.modes = vec![Mode::new(b"GREY", (64, 64), 1)];
                state.interval = Some(SECOND);
                state.events = [vec![FRAME], vec![damaged; count]].concat().into();
            })
        };
        assert_eq!(run_with_damaged(2).unwrap().frames().corrupt, 2);
        assert_says(run_with_damaged(50).unwrap_err(), &["has sent no good frame for 10.00 s"]);
    }
}

#[test]
fn a_change_that_leaves_the_mode_as_it_was_is_only_an_outage() {
    capture_log();
    let device = ScriptedCamera::new(|state| {
        receiving(SMALL)(state);
        state.events = [FRAME, Event::Signal(None)].into();
    });
    let pipeline = cpu_pipeline(Source::camera("/dev/grabber"), u64::MAX);
    let mut live = prepare_on(&device, pipeline).unwrap().start();
    wait_for_frame(&mut live, |frame| frame.number() > 2);
    assert_says(live.stop().unwrap(), &["outages of /dev/grabber: 1"]);
    assert!(!logged_with("the signal of /dev/grabber changed").is_empty());
}

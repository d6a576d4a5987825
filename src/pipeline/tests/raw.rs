//! Raw sensors, crops and rotation, in whole runs.

use super::camera::{camera, pipeline, prepare};
use super::consumer::contents;
use super::*;
use crate::pipeline::Hooks;
use crate::testing::camera::{Driver, Event, ScriptedCamera};
use crate::{ErrorKind, Frame, Live, Next, PixelFormat};

fn first_of<T>(source: Source, look: impl Fn(&Frame) -> T) -> (T, Report) {
    let mut seen = None;
    let report = pipeline(source, 1)
        .unpaced(true)
        .prepare()
        .unwrap()
        .run(|frame| seen = Some(look(frame)))
        .unwrap();
    (seen.unwrap(), report)
}

pub(super) fn wait_until(live: &mut Live, is_met: impl Fn(&Frame) -> bool) -> Frame {
    loop {
        match live.wait(HOUR).unwrap() {
            Next::Frame(frame) if is_met(&frame) => return frame,
            next => assert!(matches!(next, Next::Frame(_)), "the run ended first"),
        }
    }
}

#[test]
fn one_ramp_gives_one_picture_at_any_shift_and_a_wrong_one_is_noticed() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let mut pictures = Vec::new();
    let source = || Source::file(file.path()).size(1024, 16).format(PixelFormat::Rggb10);
    for shift in [0, 4, 5, 6] {
        let word = |at: u16| (at % 1024) << shift | (at % 1024) >> (10 - shift);
        std::fs::write(
            &file,
            (0..1024 * 16).flat_map(|at| word(at).to_le_bytes()).collect::<Vec<_>>(),
        )
        .unwrap();
        for source in [source(), source().shift(shift)] {
            let (picture, report) = first_of(source, |frame| frame.copy_rgb().unwrap());
            assert!(
                report.warnings().is_empty()
                    && json(&report)["sources"][0]["raw"]["shift"] == shift,
                "{report}"
            );
            pictures.push(picture);
        }
        let wrong = first_of(source().shift((shift + 2) % 7), |_| ()).1;
        assert_says(&wrong.warnings()[0], &[&format!("seem to need --shift {shift}")]);
    }
    assert!(pictures.iter().all(|picture| *picture == pictures[0]));
    assert_eq!([0, 512, 1023].map(|x| pictures[0][3 * (8 * 1024 + x) + 1]), [0, 128, 255]);
}

#[test]
fn a_crop_and_a_rotation_show_the_sensors_pixels_that_the_mappings_name() {
    for &pixels in PixelFormat::ALL {
        let source = || Source::synthetic().size(70, 50).format(pixels);
        let whole = first_of(source(), |frame| frame.copy_rgb().unwrap()).0;
        let look = |frame: &Frame| {
            let at = |index: usize| {
                frame.to_sensor((index % 37) as f32 + 0.5, (index / 37) as f32 + 0.5)
            };
            let expected = (0..37 * 22)
                .map(at)
                .flat_map(|(x, y)| &whole[3 * (70 * y as usize + x as usize)..][..3]);
            assert!(frame.copy_rgb().unwrap().iter().eq(expected), "{pixels}");
            (at(0), frame.tensor().unwrap().letterbox().to_sensor(16.0, 3.0))
        };
        let (points, report) = first_of(source().crop(7, 5, 37, 22).rotate(180), look);
        assert_eq!(points, ((43.5, 26.5), (7.0, 27.0)));
        let mapping = &json(&report)["sources"][0]["tensor_to_sensor"];
        let mapped = [(0, 16.0), (1, 3.0)].map(|(axis, at)| {
            at * mapping["scale"][axis].as_f64().unwrap()
                + mapping["offset"][axis].as_f64().unwrap()
        });
        assert!((mapped[0] - 7.0).abs() < 1e-9 && (mapped[1] - 27.0).abs() < 1e-9, "{mapping}");
    }
}

fn bayer_camera(shift: u32) -> ScriptedCamera {
    ScriptedCamera::new(|state| (state.driver, state.raw_shift) = (Driver::Tegra, Some(shift)))
}

fn is_mid_grey(frame: &Frame) -> bool {
    let [red, green, blue] = frame.stats().unwrap().mean_rgb();
    (110.0..126.0).contains(&green)
        && (red / green - 1.0).abs() < 0.03
        && (blue / green - 1.0).abs() < 0.03
}

#[test]
fn a_bayer_camera_comes_out_grey_and_well_exposed_and_so_again_after_an_outage() {
    let device = bayer_camera(6);
    let root = tempfile::tempdir().unwrap();
    crate::board::lay_out(
        root.path(),
        &[("proc/device-tree/compatible", "nvidia,p3767\0nvidia,tegra234\0")],
    );
    let hooks = Hooks { root: root.path().into(), ..Hooks::default() };
    let ready = prepare(pipeline(camera().crop(0, 0, 64, 64), 100_000), &device, hooks).unwrap();
    assert_says(
        ready.plan(),
        &[
            "shift 6 (as on Orin; the samples agree)",
            "black level 64, gamma srgb, white balance auto, exposure auto",
        ],
    );
    let mut live = ready.start();
    wait_until(&mut live, is_mid_grey);
    device.state().events.push_back(Event::Fails(libc::ENODEV));
    while live.progress().frames.lost == 0 {
        wait_until(&mut live, |_| true);
    }
    assert!(device.state().controls["Exposure"] > 10_000);
    wait_until(&mut live, is_mid_grey);

    live.set_white_balance(0, [1.0, 1.0, 4.0]).unwrap();
    let [red, _, blue] =
        wait_until(&mut live, |frame| frame.white_balance() == Some([1.0, 1.0, 4.0]))
            .stats()
            .unwrap()
            .mean_rgb();
    assert!(blue > 1.5 * red && live.set_white_balance(1, [1.0; 3]).is_err());
    live.stop().unwrap();
    assert_eq!(device.state().open_count, 0);
}

#[test]
fn what_is_set_by_hand_turns_its_own_loop_off_and_neutral_turns_all_off() {
    for (source, plan) in [
        (camera().control("Exposure", 900), "white balance auto, exposure off"),
        (camera().white_balance([2.0, 1.0, 1.5]), "white balance 2,1,1.5, exposure auto"),
        (camera().neutral(true), "black level 0, gamma linear, white balance 1,1,1, exposure off"),
        (
            camera().neutral(true).auto_exposure(true),
            "shift 4 (as the samples show, and not 6 as on Xavier and Orin",
        ),
    ] {
        assert_says(
            prepare(pipeline(source, 1), &bayer_camera(4), Hooks::default()).unwrap().plan(),
            &[plan],
        );
    }
}

#[test]
fn a_files_white_balance_is_the_same_in_every_run_and_is_saved_with_its_frames() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let results = |pipeline: Pipeline| {
        let mut results = Vec::new();
        pipeline
            .unpaced(true)
            .keep(..)
            .prepare()
            .unwrap()
            .run(|frame| results.push((frame.white_balance(), contents(frame))))
            .unwrap();
        results
    };
    let source =
        Source::synthetic().size(64, 48).format(PixelFormat::Gbrg12).crop(3, 1, 40, 40).rotate(180);
    let live =
        pipeline(source.black_level(99).gamma(crate::Gamma::Srgb).auto_white_balance(true), 12);
    let seen = results(live.clone().save(file.path()).overwrite(true));
    assert!(
        seen[0].0 != seen[1].0
            && seen == results(live)
            && seen == results(pipeline(Source::file(file.path()), 99))
    );
    let neutral = results(pipeline(Source::file(file.path()).neutral(true), 99));
    assert!(neutral.iter().all(|(gains, _)| *gains == Some([1.0; 3])));
}

#[test]
fn settings_that_do_not_suit_the_format_are_refused() {
    let raw = || Source::synthetic().size(64, 48).format(PixelFormat::Bggr10);
    let fed_y16 = Source::fed().size(64, 48).format(PixelFormat::Y16);
    for (pipeline, words) in [
        (Pipeline::new(raw().shift(7)), "6 or less"),
        (Pipeline::new(raw().black_level(4096)), "0 to 511"),
        (Pipeline::new(raw().white_balance([1.0, f32::NAN, 1.0])), "0.125 to 8"),
        (Pipeline::new(raw().auto_exposure(true)), "only a camera's"),
        (
            Pipeline::new(raw().auto_white_balance(true)).branches([crate::Branch::Tensor]),
            "the stats branch",
        ),
        (Pipeline::new(raw().crop(u32::MAX, 0, 16, 16)), "lies inside"),
        (Pipeline::new(raw().rotate(90)), "0 or 180"),
        (Pipeline::new(raw().level_window(300, 300)), "both from 0 to 1023"),
        (Pipeline::new(raw().level_window(300, 1024)), "both from 0 to 1023"),
        (Pipeline::new(raw().level_window(3, 90).black_level(3)), "leave out --black-level"),
        (Pipeline::new(raw().auto_level_window(true)), "is for y10, y12 and y16"),
        (Pipeline::new(fed_y16.auto_level_window(true)), "give its ends"),
        (Pipeline::new(Source::synthetic().level_window(3, 90)), "this is yuyv"),
        (Pipeline::new(Source::synthetic().shift(2)), "this is yuyv"),
    ] {
        let error = pipeline.prepare().unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Settings);
        assert_says(error, &[words]);
    }
}

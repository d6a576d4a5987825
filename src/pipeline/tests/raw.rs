//! Raw sensors, crops and rotation, in whole runs.

use super::support::camera::{camera, prepare_on, prepare_on_with};
use super::*;
use crate::Gamma;
use crate::board::lay_out;
use crate::testing::camera::{Driver, Event, ScriptedCamera};

/// Runs one frame, and returns what `read` made of it.
fn read_first_frame<T>(source: Source, read: impl Fn(&Frame) -> T) -> (T, Report) {
    let ready = cpu_pipeline(source, 1).unpaced(true).prepare().unwrap();
    let (mut values, report) = run_collecting(ready, read);
    (values.remove(0), report)
}

/// Returns a 10-bit frame of 1024×16 in which a sample equals its column. The samples are shifted
/// left, and their high bits are repeated below, as Tegra's hardware does.
fn ramp(shift: u32) -> Vec<u8> {
    let words = (0..1024_u16).map(|sample| sample << shift | sample >> (10 - shift));
    let row: Vec<_> = words.flat_map(u16::to_le_bytes).collect();
    row.repeat(16)
}

#[test]
fn one_ramp_gives_one_picture_at_any_shift_and_a_wrong_one_is_noticed() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let source = || Source::file(file.path()).size(1024, 16).format(PixelFormat::Rggb10);
    let mut pictures = Vec::new();
    for shift in [0, 4, 5, 6] {
        std::fs::write(&file, ramp(shift)).unwrap();
        for source in [source(), source().shift(shift)] {
            let (picture, report) = read_first_frame(source, |frame| frame.copy_rgb().unwrap());
            assert!(report.warnings().is_empty(), "{report}");
            assert_eq!(json(&report)["sources"][0]["raw"]["shift"], shift);
            pictures.push(picture);
        }

        let wrong_shift = (shift + 2) % 7;
        let (_, report) = read_first_frame(source().shift(wrong_shift), Frame::number);
        assert_says(&report.warnings()[0], &[&format!("seem to need --shift {shift}")]);
    }
    assert!(pictures.iter().all(|picture| *picture == pictures[0]));
    let green_in_row_8 = |x: usize| pictures[0][3 * (8 * 1024 + x) + 1];
    assert_eq!([0, 512, 1023].map(green_in_row_8), [0, 128, 255]);
}

/// Returns the frame's picture as `Frame::to_sensor` says it must be, given the sensor's whole one.
fn picture_by_mapping(frame: &Frame, sensor_rgb: &[u8], sensor_width: usize) -> Vec<u8> {
    let (width, height) = frame.size();
    let mut rgb = Vec::new();
    for y in 0..height {
        for x in 0..width {
            let (sensor_x, sensor_y) = frame.to_sensor(x as f32 + 0.5, y as f32 + 0.5);
            let pixel = sensor_width * sensor_y as usize + sensor_x as usize;
            rgb.extend(&sensor_rgb[3 * pixel..][..3]);
        }
    }
    rgb
}

#[test]
fn a_crop_and_a_rotation_show_the_sensors_pixels_that_the_mappings_name() {
    for &format in PixelFormat::ALL {
        let source = || Source::synthetic().size(70, 50).format(format);
        let (whole, _) = read_first_frame(source(), |frame| frame.copy_rgb().unwrap());

        let (_, report) = read_first_frame(source().crop(7, 5, 37, 22).rotate(180), |frame| {
            assert_eq!(frame.size(), (37, 22));
            assert!(frame.copy_rgb().unwrap() == picture_by_mapping(frame, &whole, 70), "{format}");
            assert_eq!(frame.to_sensor(0.5, 0.5), (43.5, 26.5));
            assert_eq!(frame.tensor().unwrap().letterbox().to_sensor(16.0, 3.0), (7.0, 27.0));
        });

        let mapping = &json(&report)["sources"][0]["tensor_to_sensor"];
        for (axis, in_tensor, on_sensor) in [(0, 16.0, 7.0), (1, 3.0, 27.0)] {
            let scale = mapping["scale"][axis].as_f64().unwrap();
            let offset = mapping["offset"][axis].as_f64().unwrap();
            assert!((in_tensor * scale + offset - on_sensor).abs() < 1e-9, "{mapping}");
        }
    }
}

/// Returns a Tegra camera that sees grey with a green cast.
fn bayer_camera(shift: u32) -> ScriptedCamera {
    ScriptedCamera::new(|state| {
        state.driver = Driver::Tegra;
        state.raw_shift = Some(shift);
    })
}

fn is_mid_grey(frame: &Frame) -> bool {
    let [red, green, blue] = frame.stats().unwrap().mean_rgb();
    let is_near_green = |channel: f64| (channel / green - 1.0).abs() < 0.03;
    (110.0..126.0).contains(&green) && is_near_green(red) && is_near_green(blue)
}

#[test]
fn a_bayer_camera_comes_out_grey_and_well_exposed_and_so_again_after_an_outage() {
    let device = bayer_camera(6);
    let orin = tempfile::tempdir().unwrap();
    lay_out(orin.path(), &[("proc/device-tree/compatible", "nvidia,p3767\0nvidia,tegra234\0")]);
    let pipeline = cpu_pipeline(camera().crop(0, 0, 64, 64), 100_000);
    let ready = prepare_on_with(&device, pipeline, rooted_at(orin.path())).unwrap();
    assert_says(
        ready.plan(),
        &[
            "shift 6 (as on Orin; the samples agree)",
            "black level 64, gamma srgb, white balance auto, exposure auto",
        ],
    );
    let mut live = ready.start();
    wait_for_frame(&mut live, is_mid_grey);

    device.state().events.push_back(Event::Fails(libc::ENODEV));
    eventually(|| {
        drop(next_frame(&mut live));
        live.progress().frames.lost > 0
    });
    assert!(device.state().controls["Exposure"] > 10_000);
    wait_for_frame(&mut live, is_mid_grey);

    let bluish = [1.0, 1.0, 4.0];
    live.set_white_balance(0, bluish).unwrap();
    let frame = wait_for_frame(&mut live, |frame| frame.white_balance() == Some(bluish));
    let [red, _, blue] = frame.stats().unwrap().mean_rgb();
    drop(frame);
    assert!(blue > 1.5 * red);
    assert!(live.set_white_balance(1, [1.0; 3]).is_err());

    live.stop().unwrap();
    assert_eq!(device.state().open_count, 0);
}

#[test]
fn what_is_set_by_hand_turns_its_own_loop_off_and_neutral_turns_all_off() {
    for (source, expected) in [
        (camera().control("Exposure", 900), "white balance auto, exposure off"),
        (camera().white_balance([2.0, 1.0, 1.5]), "white balance 2,1,1.5, exposure auto"),
        (camera().neutral(true), "black level 0, gamma linear, white balance 1,1,1, exposure off"),
        (
            camera().neutral(true).auto_exposure(true),
            "shift 4 (as the samples show, and not 6 as on Xavier and Orin",
        ),
    ] {
        let ready = prepare_on(&bayer_camera(4), cpu_pipeline(source, 1)).unwrap();
        assert_says(ready.plan(), &[expected]);
    }
}

#[test]
fn a_files_white_balance_is_the_same_in_every_run_and_is_saved_with_its_frames() {
    let gains_and_results = |pipeline: Pipeline| {
        let ready = pipeline.unpaced(true).keep(..).prepare().unwrap();
        let (frames, _) = run_collecting(ready, |it| (it.white_balance(), Results::of(it)));
        frames
    };
    let source = Source::synthetic()
        .size(64, 48)
        .format(PixelFormat::Gbrg12)
        .crop(3, 1, 40, 40)
        .rotate(180)
        .black_level(99)
        .gamma(Gamma::Srgb)
        .auto_white_balance(true);
    let pipeline = cpu_pipeline(source, 12);
    let saved = tempfile::NamedTempFile::new().unwrap();

    let original = gains_and_results(pipeline.clone().save(saved.path()).overwrite(true));
    assert_ne!(original[0].0, original[1].0, "the gains must change");
    assert!(gains_and_results(pipeline) == original);
    assert!(gains_and_results(cpu_pipeline(Source::file(saved.path()), 99)) == original);

    let neutral = gains_and_results(cpu_pipeline(Source::file(saved.path()).neutral(true), 99));
    assert!(neutral.iter().all(|(gains, _)| *gains == Some([1.0; 3])));
}

#[test]
fn settings_that_do_not_suit_the_format_are_refused() {
    let raw = || Source::synthetic().size(64, 48).format(PixelFormat::Bggr10);
    let fed_y16 = Source::fed().size(64, 48).format(PixelFormat::Y16);
    for (pipeline, expected) in [
        (Pipeline::new(raw().shift(7)), "6 or less"),
        (Pipeline::new(raw().black_level(4096)), "0 to 511"),
        (Pipeline::new(raw().white_balance([1.0, f32::NAN, 1.0])), "0.125 to 8"),
        (Pipeline::new(raw().auto_exposure(true)), "only a camera's"),
        (
            Pipeline::new(raw().auto_white_balance(true)).branches([Branch::Tensor]),
            "the stats branch",
        ),
        (Pipeline::new(raw().crop(u32::MAX, 0, 16, 16)), "lies inside"),
        (Pipeline::new(raw().rotate(45)), "0, 90, 180 or 270"),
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
        assert_says(error, &[expected]);
    }
}

//! The mode that a scripted camera is set to.

use super::camera::{camera, pipeline, prepare, refusal, source_of};
use super::*;
use crate::PixelFormat;
use crate::pipeline::Hooks;
use crate::testing::camera::{Mode, ScriptedCamera};

pub(super) fn mode_in(source: &Value) -> String {
    let format = source["format"].as_str().unwrap();
    format!("{}x{} {format} {}", source["width"], source["height"], source["fps"])
}

fn chosen(source: Source, modes: &[Mode]) -> String {
    mode_in(&source_of(source, |state| state.modes = modes.into()))
}

#[test]
fn a_thermal_camera_gives_its_finished_picture_unless_asked_otherwise() {
    let at_9_fps = |code, size| Mode::new(code, size, 9);
    let lepton = [
        at_9_fps(b"Y16 ", (160, 122)),
        at_9_fps(b"Y16 ", (160, 120)),
        at_9_fps(b"UYVY", (160, 120)),
    ];
    assert_eq!(chosen(camera(), &lepton), "160x120 uyvy 9.0");
    assert_eq!(chosen(camera(), &lepton[..2]), "160x120 y16 9.0");
    assert_eq!(chosen(camera().format(PixelFormat::Y16), &lepton), "160x120 y16 9.0");
    for raw_only in [camera().level_window(29_315, 31_015), camera().gamma(crate::Gamma::Srgb)] {
        assert_eq!(chosen(raw_only, &lepton), "160x120 y16 9.0");
    }
    assert_eq!(chosen(camera().size(160, 122), &lepton), "160x122 y16 9.0");

    let larger_counts = [Mode::new(b"Y16 ", (640, 512), 60), at_9_fps(b"GREY", (320, 256))];
    assert_eq!(chosen(camera(), &larger_counts), "320x256 grey 9.0");
    assert_eq!(chosen(camera().fps(60.0), &larger_counts), "640x512 y16 60.0");
    let stacked = [(256, 384), (256, 192)].map(|size| Mode::new(b"YUYV", size, 25));
    assert_eq!(chosen(camera(), &stacked), "256x192 yuyv 25.0");
    let wide_and_square = [(640, 240), (640, 480)].map(|size| Mode::new(b"YUYV", size, 30));
    assert_eq!(chosen(camera(), &wide_and_square), "640x480 yuyv 30.0");
}

#[test]
fn a_camera_of_any_size_gets_the_largest_up_to_1080p_that_reaches_30_fps() {
    let stepwise =
        |size, fps| [Mode { least_size: Some((32, 32)), ..Mode::new(b"GREY", size, fps) }];
    assert_eq!(chosen(camera(), &stepwise((2592, 1944), 15)), "1920x1080 grey 36.0");
    assert_eq!(chosen(camera(), &stepwise((2592, 1944), 6)), "1280x720 grey 32.0");
    assert_eq!(chosen(camera(), &stepwise((1600, 1200), 30)), "1600x1200 grey 30.0");
    assert_eq!(chosen(camera(), &stepwise((320, 240), 5)), "320x240 grey 5.0");
    assert_eq!(chosen(camera().size(1296, 972), &stepwise((2592, 1944), 15)), "1296x972 grey 60.0");

    let too_large =
        refusal(camera().size(640, 480), |it| it.modes = stepwise((320, 240), 5).into());
    assert_says(too_large, &["--format grey --size 320x240 --fps 5  # or sizes down to 32x32"]);

    // A receiver's range says nothing of the sensor behind it.
    let behind_a_receiver = source_of(camera(), |state| {
        state.modes = stepwise((8000, 8000), 1).into();
        state.only_size = Some((2000, 1000));
    });
    assert_eq!(mode_in(&behind_a_receiver), "2000x1000 grey 32.0");
}

#[test]
fn packed_samples_give_the_picture_of_their_unpacked_words() {
    let mut random = fastrand::Rng::with_seed(1);
    for (code, pixels, bits) in [
        (b"pRAA", PixelFormat::Rggb10, 10),
        (b"pRCC", PixelFormat::Rggb12, 12),
        (b"Y10P", PixelFormat::Y10, 10),
    ] {
        let samples: Vec<_> = (0..128 * 96).map(|_| random.u16(..1 << bits)).collect();
        let low_bits = bits - 8;
        let pack = |group: &[u16]| {
            let lows =
                group.iter().rev().fold(0, |lows, it| lows << low_bits | (it % (1 << low_bits)));
            group.iter().map(|it| (it >> low_bits) as u8).chain([lows as u8]).collect::<Vec<_>>()
        };
        let packed = samples.chunks(8 / low_bits).flat_map(pack).collect();
        let modes = vec![Mode::new(code, (128, 96), 30)];
        let device = ScriptedCamera::new(|state| {
            state.modes = modes.clone();
            state.contents = vec![packed];
        });
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, bytemuck::cast_slice(&samples)).unwrap();

        let mut pictures = Vec::new();
        let from_camera = prepare(pipeline(camera().neutral(true), 1), &device, Hooks::default());
        let from_file = pipeline(Source::file(file.path()).size(128, 96).format(pixels), 1);
        let [report, _] = [from_camera, from_file.prepare()]
            .map(|ready| ready.unwrap().run(|frame| pictures.push(frame.copy_rgb().unwrap())));
        assert!(pictures[0] == pictures[1], "{pixels}");
        assert_says(report.unwrap(), &["24576 bytes a frame, decoded from packed samples"]);
        let strict = refusal(camera().strict_zero_copy(true), |state| state.modes = modes);
        assert_says(strict, &["packed samples, whose decoding is a copy"]);
    }
}

#[test]
fn unpacked_samples_are_preferred_and_ffmpeg_is_named_only_for_what_it_reads() {
    let modes = [b"pRAA", b"RG10"].map(|code| Mode::new(code, (128, 96), 30));
    assert_eq!(source_of(camera(), |state| state.modes = modes.into())["packed"], false);
    for (code, is_for_ffmpeg) in [(b"H264", true), (b"RGBP", true), (b"ip3r", false)] {
        let refusal = refusal(camera(), |state| state.modes = vec![Mode::new(code, (64, 64), 30)]);
        assert_says(&refusal, &[str::from_utf8(code).unwrap()]);
        assert_eq!(refusal.to_string().contains("ffmpeg"), is_for_ffmpeg);
    }
}

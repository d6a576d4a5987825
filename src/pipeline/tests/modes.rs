//! Which of a scripted camera's modes is chosen.

use super::support::camera::{camera, chosen_mode, prepare_on, set_up_error, source_report};
use super::*;
use crate::Gamma;
use crate::testing::camera::{Mode, ScriptedCamera};

fn chosen_from(modes: &[Mode], source: Source) -> String {
    chosen_mode(source, |state| state.modes = modes.into())
}

#[test]
fn a_thermal_camera_gives_its_finished_picture_unless_asked_otherwise() {
    // The two extra rows of a Lepton's first mode hold telemetry.
    let lepton = [
        Mode::new(b"Y16 ", (160, 122), 9),
        Mode::new(b"Y16 ", (160, 120), 9),
        Mode::new(b"UYVY", (160, 120), 9),
    ];
    assert_eq!(chosen_from(&lepton, camera()), "160x120 uyvy 9.0");
    assert_eq!(chosen_from(&lepton[..2], camera()), "160x120 y16 9.0");
    assert_eq!(chosen_from(&lepton, camera().format(PixelFormat::Y16)), "160x120 y16 9.0");
    for needs_raw in [camera().level_window(29_315, 31_015), camera().gamma(Gamma::Srgb)] {
        assert_eq!(chosen_from(&lepton, needs_raw), "160x120 y16 9.0");
    }
    assert_eq!(chosen_from(&lepton, camera().size(160, 122)), "160x122 y16 9.0");

    let raw_is_larger = [Mode::new(b"Y16 ", (640, 512), 60), Mode::new(b"GREY", (320, 256), 9)];
    assert_eq!(chosen_from(&raw_is_larger, camera()), "320x256 grey 9.0");
    assert_eq!(chosen_from(&raw_is_larger, camera().fps(60.0)), "640x512 y16 60.0");

    // The taller mode stacks the picture on top of its temperatures.
    let stacked = [(256, 384), (256, 192)].map(|size| Mode::new(b"YUYV", size, 25));
    assert_eq!(chosen_from(&stacked, camera()), "256x192 yuyv 25.0");
    let not_stacked = [(640, 240), (640, 480)].map(|size| Mode::new(b"YUYV", size, 30));
    assert_eq!(chosen_from(&not_stacked, camera()), "640x480 yuyv 30.0");
}

/// Returns the mode of a camera that takes any size up to `largest`, where it reaches `fps`.
fn stepwise(largest: (u32, u32), fps: u32) -> [Mode; 1] {
    [Mode { least_size: Some((32, 32)), ..Mode::new(b"GREY", largest, fps) }]
}

#[test]
fn a_camera_of_any_size_gets_the_largest_up_to_1080p_that_reaches_30_fps() {
    for (modes, source, expected) in [
        (stepwise((2592, 1944), 15), camera(), "1920x1080 grey 36.0"),
        (stepwise((2592, 1944), 6), camera(), "1280x720 grey 32.0"),
        (stepwise((1600, 1200), 30), camera(), "1600x1200 grey 30.0"),
        (stepwise((320, 240), 5), camera(), "320x240 grey 5.0"),
        (stepwise((2592, 1944), 15), camera().size(1296, 972), "1296x972 grey 60.0"),
    ] {
        assert_eq!(chosen_from(&modes, source), expected);
    }

    let too_large =
        set_up_error(camera().size(640, 480), |state| state.modes = stepwise((320, 240), 5).into());
    assert_says(too_large, &["--format grey --size 320x240 --fps 5  # or sizes down to 32x32"]);

    // A receiver's range says nothing about the sensor behind it.
    let behind_a_receiver = chosen_mode(camera(), |state| {
        state.modes = stepwise((8000, 8000), 1).into();
        state.only_size = Some((2000, 1000));
    });
    assert_eq!(behind_a_receiver, "2000x1000 grey 32.0");
}

/// Packs samples as MIPI CSI-2 does: the high bytes of a group, then one byte with their low bits.
fn pack(samples: &[u16], bits: usize) -> Vec<u8> {
    let low_bits = bits - 8;
    let mut packed = Vec::new();
    for group in samples.chunks(8 / low_bits) {
        let mut lows = 0;
        for (index, sample) in group.iter().enumerate() {
            packed.push((sample >> low_bits) as u8);
            lows |= (sample % (1 << low_bits)) << (index * low_bits);
        }
        packed.push(lows as u8);
    }
    packed
}

#[test]
fn packed_samples_give_the_picture_of_their_unpacked_words() {
    let mut random = fastrand::Rng::with_seed(1);
    let copy_rgb = |frame: &Frame| frame.copy_rgb().unwrap();
    for (fourcc, format, bits) in [
        (b"pRAA", PixelFormat::Rggb10, 10),
        (b"pRCC", PixelFormat::Rggb12, 12),
        (b"Y10P", PixelFormat::Y10, 10),
    ] {
        let samples: Vec<_> = (0..128 * 96).map(|_| random.u16(..1 << bits)).collect();
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, bytemuck::cast_slice(&samples)).unwrap();
        let from_file = cpu_pipeline(Source::file(file.path()).size(128, 96).format(format), 1);
        let (expected, _) = run_collecting(from_file.prepare().unwrap(), copy_rgb);

        let modes = vec![Mode::new(fourcc, (128, 96), 30)];
        let device = ScriptedCamera::new(|state| {
            state.modes = modes.clone();
            state.contents = vec![pack(&samples, bits)];
        });
        let from_camera = prepare_on(&device, cpu_pipeline(camera().neutral(true), 1)).unwrap();
        let (pictures, report) = run_collecting(from_camera, copy_rgb);
        assert!(pictures[0] == expected[0], "{format}");
        assert_says(report, &["24576 bytes a frame, decoded from packed samples"]);

        let strict = set_up_error(camera().strict_zero_copy(true), |state| state.modes = modes);
        assert_says(strict, &["packed samples, whose decoding is a copy"]);
    }
}

#[test]
fn unpacked_samples_are_preferred() {
    let modes = [b"pRAA", b"RG10"].map(|fourcc| Mode::new(fourcc, (128, 96), 30));
    assert_eq!(source_report(camera(), |state| state.modes = modes.into())["packed"], false);
}

#[test]
fn ffmpeg_is_suggested_only_for_formats_that_it_reads() {
    for (fourcc, ffmpeg_reads_it) in [(b"H264", true), (b"RGBP", true), (b"ip3r", false)] {
        let modes = vec![Mode::new(fourcc, (64, 64), 30)];
        let error = set_up_error(camera(), |state| state.modes = modes);
        assert_says(&error, &[str::from_utf8(fourcc).unwrap()]);
        assert_eq!(error.to_string().contains("ffmpeg"), ffmpeg_reads_it);
    }
}

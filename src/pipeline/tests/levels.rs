//! Shifts and level windows that are found while a run goes on.

use std::ops::Range;

use super::support::camera::{camera, prepare_on};
use super::*;
use crate::PixelFormat::{Bggr12, Rggb10, Rggb12, Y10, Y12, Y16};
use crate::testing::camera::{Driver, Mode, ScriptedCamera};
use crate::{Gamma, Ready};

const WIDTH: u32 = 128;
const HEIGHT: u32 = 96;

/// The samples of a room, in a thermal camera's hundredths of a kelvin.
const THERMAL: Range<u16> = 29_315..31_015;

/// Returns a frame of noise that is spread evenly over `samples`, and then shifted left.
fn scene(samples: Range<u16>, shift: u32) -> Vec<u8> {
    let mut random = fastrand::Rng::with_seed(1);
    let words = (0..WIDTH * HEIGHT).map(|_| random.u16(samples.clone()) << shift);
    words.flat_map(u16::to_le_bytes).collect()
}

/// The brightness and contrast of one frame's picture.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Levels {
    mean: f64,
    /// How many of the 256 levels occur.
    used: usize,
}

impl Levels {
    fn of(frame: &Frame) -> Self {
        let stats = frame.stats().unwrap();
        let used = stats.histogram().iter().filter(|&&count| count > 0).count();
        Self { mean: stats.mean_luma(), used }
    }

    fn is_mid_grey(&self) -> bool {
        (self.mean - 128.0).abs() < 3.0
    }
}

fn prepare_playback(source: Source) -> Ready {
    cpu_pipeline(source, 999).unpaced(true).keep(..).prepare().unwrap()
}

/// Plays `frames` from a file, and returns the levels of each. `options` adds to the source.
fn play_file(
    format: PixelFormat,
    frames: &[Vec<u8>],
    options: impl FnOnce(Source) -> Source,
) -> (Vec<Levels>, Report) {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, frames.concat()).unwrap();
    let source = options(Source::file(file.path()).size(WIDTH, HEIGHT).format(format));
    run_collecting(prepare_playback(source), Levels::of)
}

/// Captures `frames` from a camera that then repeats the last one, and returns that one's levels.
fn capture(
    driver: Driver,
    fourcc: &[u8; 4],
    frames: Vec<Vec<u8>>,
    source: Source,
) -> (Levels, Report) {
    let pipeline = cpu_pipeline(source, frames.len() as u64 + 2);
    let device = ScriptedCamera::new(|state| {
        state.driver = driver;
        state.modes = vec![Mode::new(fourcc, (WIDTH, HEIGHT), 30)];
        state.contents = frames;
    });
    let (levels, report) = run_collecting(prepare_on(&device, pipeline).unwrap(), Levels::of);
    (*levels.last().unwrap(), report)
}

/// Returns what the JSON report says about the source's raw settings.
fn raw_settings(report: &Report) -> Value {
    json(report)["sources"][0]["raw"].clone()
}

#[test]
fn a_file_that_starts_black_or_dull_is_right_from_its_first_bright_frame() {
    for (format, shift, first_samples) in
        [(Rggb10, 6, 0..1), (Y10, 4, 0..1), (Bggr12, 4, 10..200), (Y12, 2, 10..900)]
    {
        let dark = scene(first_samples, shift);
        let bright = scene(0..1 << format.bits(), shift);
        let frames = [dark.clone(), dark, bright.clone(), bright];
        let (levels, report) = play_file(format, &frames, |source| source);

        assert!(levels[2..].iter().all(Levels::is_mid_grey), "{format}: {levels:?}");
        assert_eq!(raw_settings(&report)["shift"], shift);
        assert_eq!(raw_settings(&report)["shift_checked"], true);
        assert_says(&report.warnings()[0], &[&format!("from 0 to {shift} at frame 2")]);
        assert_says(format!("{report:#}"), &[&format!("shift {shift} (as the samples show")]);
    }
}

#[test]
fn a_camera_that_starts_black_gets_its_shift_and_its_black_level_from_the_scene() {
    for (driver, shift) in [(Driver::Tegra, 5), (Driver::Tegra, 0), (Driver::Uvc, 6)] {
        let mut frames = vec![scene(0..1, 0); 15];
        frames.push(scene(64..1024, shift));
        let source = camera().gamma(Gamma::Linear).auto_exposure(false);
        let (levels, report) = capture(driver, b"RG10", frames, source);

        assert!(levels.is_mid_grey(), "{levels:?}");
        assert_eq!(raw_settings(&report)["shift"], shift);
        assert_eq!(raw_settings(&report)["black_level"], 64);
    }
}

#[test]
fn a_shift_that_no_frame_settles_stays_the_default_and_is_said_to_be_unchecked() {
    // These are 8-bit samples that were widened to 12 bits, or a dark scene with a shift of 4.
    let (levels, report) = play_file(Rggb12, &[scene(28..228, 4)], |source| source);
    assert!(levels[0].is_mid_grey(), "{levels:?}");
    assert_eq!(raw_settings(&report)["shift_checked"], false);
    assert_says(&report, &["shift 0 (as V4L2 defines it; unchecked)", "fit 4 as well"]);

    let (_, report) = play_file(Y10, &[scene(64..65, 0)], |source| source);
    assert_says(&report.warnings()[0], &["0, is unchecked", "no frame so far"]);
    let (_, report) = play_file(Y10, &[scene(64..65, 6)], |source| source);
    assert_says(&report.warnings()[0], &["6, is a guess"]);
}

#[test]
fn a_shift_that_is_given_always_wins() {
    let (levels, report) = play_file(Y12, &[scene(28..228, 4)], |source| source.shift(4));
    assert!(levels[0].mean < 9.0, "{levels:?}");
    assert!(report.warnings().is_empty(), "{report}");

    let frames = vec![scene(0..1024, 6); 40];
    let (levels, report) = play_file(Y10, &frames, |source| source.shift(0));
    assert!(levels.iter().all(|levels| levels.mean > 250.0));
    assert_eq!(raw_settings(&report)["shift"], 0);
    assert_says(&report.warnings()[0], &["seem to need --shift 6, not 0"]);
}

#[test]
fn a_shift_that_was_checked_is_checked_again() {
    let frames = [vec![scene(0..1024, 0); 5], vec![scene(0..1024, 6); 40]].concat();
    let (levels, report) = play_file(Y10, &frames, |source| source);
    assert!(levels[34..].iter().all(Levels::is_mid_grey), "{levels:?}");
    assert_says(&report.warnings()[0], &["changed from 0 to 6"]);
}

#[test]
fn a_y16_camera_with_a_narrow_range_gets_a_window_and_says_so() {
    for samples in [THERMAL, 0..4096, 7000..9000] {
        let frames = vec![scene(0..1, 0), scene(samples, 0)];
        let (levels, report) = capture(Driver::Uvc, b"Y16 ", frames.clone(), camera());
        assert!(levels.is_mid_grey(), "{levels:?}");
        assert_eq!(levels.used, 256);
        assert_says(&report, &["level window auto", "an automatic level window stretches them"]);

        for without_window in [camera().neutral(true), camera().auto_level_window(false)] {
            let (levels, report) = capture(Driver::Uvc, b"Y16 ", frames.clone(), without_window);
            assert!(levels.used < 20, "{levels:?}");
            assert!(report.warnings().is_empty(), "{report}");
        }
    }
}

#[test]
fn a_y16_camera_that_only_started_in_the_dark_loses_its_window() {
    let frames = [vec![scene(0..900, 0); 15], vec![scene(0..50_000, 0); 14]].concat();
    let (levels, report) = capture(Driver::Uvc, b"Y16 ", frames, camera());
    assert!((levels.mean - 97.0).abs() < 2.0, "{levels:?}");
    assert!(raw_settings(&report)["level_window"].is_null());
    assert_says(&report.warnings()[0], &["had an automatic level window until frame"]);
}

#[test]
fn damaged_frames_do_not_cost_a_thermal_camera_its_window() {
    let thermal = scene(THERMAL, 0);
    let mut half_written = thermal.clone();
    half_written[thermal.len() / 2..].fill(0);
    for damaged in [half_written, scene(0..65_535, 0)] {
        let round = [vec![damaged; 8], vec![thermal.clone(); 30]].concat();
        let (levels, _) = capture(Driver::Uvc, b"Y16 ", [&round[..], &round].concat(), camera());
        assert!(levels.is_mid_grey(), "{levels:?}");
        assert!(levels.used > 240, "{levels:?}");
    }
}

#[test]
fn a_window_that_misses_the_scene_is_warned_of_with_the_scenes_own_range() {
    let warnings = |low, high| {
        let (_, report) = play_file(Y16, &[scene(THERMAL, 0)], |it| it.level_window(low, high));
        report.warnings().concat()
    };
    for (low, high) in [(20, 37), (40_000, 50_000)] {
        assert_says(warnings(low, high), &["outside the level window", "--level-window 293"]);
    }
    assert_eq!(warnings(30_900, 50_000), "");
}

#[test]
fn a_shift_that_is_given_for_packed_samples_is_warned_of() {
    let mut random = fastrand::Rng::with_seed(1);
    let packed = (0..WIDTH * HEIGHT * 5 / 4).map(|_| random.u8(..)).collect();
    let (_, report) = capture(Driver::Uvc, b"Y10P", vec![packed], camera().shift(6));
    assert_says(&report.warnings()[0], &["seem to need --shift 0, not 6"]);
}

#[test]
fn a_file_has_only_the_window_that_is_asked_for() {
    let thermal = [scene(THERMAL, 0)];
    let (levels, report) = play_file(Y16, &thermal, |source| source);
    assert!(levels[0].used < 9, "{levels:?}");
    assert_says(&report.warnings()[0], &["span only 293", "give --level-window auto or 293"]);

    let (levels, report) = play_file(Y16, &thermal, |source| source.auto_level_window(true));
    assert!(levels[0].is_mid_grey(), "{levels:?}");
    assert_eq!(levels[0].used, 256);
    assert!(report.warnings().is_empty());

    for (sample, level) in [(900, 0.0), (1000, 0.0), (1100, 51.0), (1500, 255.0), (4000, 255.0)] {
        let flat = [scene(sample..sample + 1, 4)];
        let (levels, report) = play_file(Y12, &flat, |it| it.shift(4).level_window(1000, 1500));
        assert_eq!(levels[0].mean, level);
        assert_eq!(raw_settings(&report)["level_window"], "1000:1500");
    }
}

#[test]
fn saved_frames_keep_the_shift_and_the_window_that_each_had() {
    let frames = [scene(0..1, 0), scene(100..600, 6), scene(500..1000, 6), scene(0..300, 6)];
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, frames.concat()).unwrap();
    let saved = tempfile::NamedTempFile::new().unwrap();
    let source = Source::file(file.path()).size(WIDTH, HEIGHT).format(Y10).auto_level_window(true);
    let saving = cpu_pipeline(source, 9).unpaced(true).keep(..).save(saved.path()).overwrite(true);
    let (original, _) = run_collecting(saving.prepare().unwrap(), Levels::of);
    assert_eq!(original.len(), 4);

    let replay = |source| run_collecting(prepare_playback(source), Levels::of);
    let (replayed, report) = replay(Source::file(saved.path()));
    assert_eq!(replayed, original);
    assert_eq!(raw_settings(&report)["level_window"], "saved");
    let (neutral, _) = replay(Source::file(saved.path()).neutral(true));
    assert!((neutral[2].mean - 187.0).abs() < 1.0, "{neutral:?}");

    // The last frame's shift is changed to 9, which 10-bit samples cannot have.
    const KEY: &[u8] = br#""shift":"#;
    let mut bytes = std::fs::read(&saved).unwrap();
    let last_key = bytes.windows(KEY.len()).rposition(|text| text == KEY).unwrap();
    bytes[last_key + KEY.len()] = b'9';
    std::fs::write(&saved, bytes).unwrap();
    let (replayed, report) = replay(Source::file(saved.path()));
    assert_eq!(replayed, original[..3]);
    assert_says(&report.warnings()[0], &["damaged after frame 2"]);
}

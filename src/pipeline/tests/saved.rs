//! Saving frames, and playing them back.

use tempfile::NamedTempFile;

use super::support::camera::{FRAME, camera, prepare_on};
use super::*;
use crate::testing::camera::Event::{self, Dropped, Flagged};
use crate::testing::camera::ScriptedCamera;
use crate::{Flip, Ready};

#[derive(PartialEq)]
struct NumberedResults {
    number: u64,
    results: Results,
}

fn run_keeping_results(ready: Ready) -> (Vec<NumberedResults>, Report) {
    run_collecting(ready, |it| NumberedResults { number: it.number(), results: Results::of(it) })
}

/// Returns a pipeline that gives the consumer every frame of the source.
fn every_frame_of(source: Source) -> Pipeline {
    cpu_pipeline(source, u64::MAX).unpaced(true).keep(..)
}

fn replay(file: &NamedTempFile) -> Pipeline {
    every_frame_of(Source::file(file.path()))
}

#[test]
fn a_cameras_frames_play_back_under_their_numbers_with_the_same_results_from_each_route() {
    // Each request for buffers that the driver refuses rules out one more route.
    for refusals in 0..3 {
        let file = NamedTempFile::new().unwrap();
        let device = ScriptedCamera::new(|state| {
            state.events = [Dropped, FRAME, Dropped, Event::Frames(2), Flagged].into();
            state.refusals = refusals;
            state.numbers_its_frames = true;
        });
        let saving = cpu_pipeline(camera().stride(1728), 12)
            .max_loans(12)
            .keep(..)
            .save(file.path())
            .overwrite(true);
        let (original, report) = run_keeping_results(prepare_on(&device, saving).unwrap());
        assert_eq!(original[1].number, 3);
        assert!(original[0].results != original[1].results);

        let (replayed, replay_report) = run_keeping_results(replay(&file).prepare().unwrap());
        assert!(replayed[..2] == original[..2]);
        // On a busy machine, saving may leave frames out. The statistics of the next frame then
        // differ too, because they include the change since the frame before.
        let all_were_saved = report.warnings().iter().all(|it| !it.contains("not saved"));
        assert_eq!(all_were_saved, replayed.len() == original.len());
        if all_were_saved {
            assert!(replayed == original);
        }
        let fates = replay_report.frames();
        assert_eq!(fates.lost, fates.total - replayed.len() as u64);
    }
}

#[test]
fn an_unpaced_run_saves_every_frame_and_a_cut_file_gives_its_whole_ones() {
    let file = NamedTempFile::new().unwrap();
    let source = Source::synthetic().size(17, 19).format(PixelFormat::Yuv420);
    let saving = every_frame_of(source).frames(200).save(file.path()).overwrite(true);
    let (original, _) = run_keeping_results(saving.prepare().unwrap());
    assert_eq!(original.len(), 200);
    let (replayed, _) = run_keeping_results(replay(&file).prepare().unwrap());
    assert!(replayed == original);

    // A frame ends where the label of the next one begins.
    let bytes = std::fs::read(&file).unwrap();
    let labels = (0..bytes.len()).filter(|&at| bytes[at..].starts_with(br#"{"frame":"#));
    let frame_ends: Vec<_> = labels.skip(1).collect();
    for length in (1..frame_ends[2]).step_by(7) {
        std::fs::write(&file, &bytes[..length]).unwrap();
        let whole_frames = frame_ends.iter().filter(|&&end| end <= length).count();
        let Ok(ready) = replay(&file).prepare() else {
            assert_eq!(whole_frames, 0, "at {length}");
            continue;
        };
        let (replayed, report) = run_keeping_results(ready);
        assert!(replayed == original[..whole_frames], "at {length}");
        assert_eq!(report.warnings().is_empty(), frame_ends.contains(&length), "at {length}");
    }
}

/// Returns a copy of a file that release 1 saved, and that must never be generated again. It has
/// frames 0, 1 and 4, with the levels 10, 20 and 30.
fn version_1_file() -> NamedTempFile {
    let file = NamedTempFile::new().unwrap();
    std::fs::write(&file, include_bytes!("../../../tests/recordings/version-1/grey.frames"))
        .unwrap();
    file
}

#[test]
fn saved_frames_of_version_1_keep_their_numbers_and_can_loop() {
    let file = version_1_file();
    let ready = every_frame_of(Source::file(file.path()).looped(true)).frames(8).prepare().unwrap();
    let (levels, report) =
        run_collecting(ready, |frame| (frame.number(), frame.stats().unwrap().mean_luma()));
    assert_eq!(levels, [(0, 10.0), (1, 20.0), (4, 30.0), (5, 10.0), (6, 20.0)]);
    assert_eq!(report.frames(), Fates { total: 8, on_time: 5, lost: 3, ..Fates::default() });
    assert_says(report, &["the 2 frames before it came too late from the file, or never"]);
}

#[test]
fn saved_frames_of_version_1_keep_their_times() {
    let file = version_1_file();
    let run_paced = |frames| {
        cpu_pipeline(Source::file(file.path()), frames).prepare().unwrap().run(|_| {}).unwrap()
    };
    let ending_in_the_gap = run_paced(4).frames();
    assert_adds_up(ending_in_the_gap, 4);
    assert!(ending_in_the_gap.lost >= 2);

    let whole = run_paced(99);
    assert_adds_up(whole.frames(), 5);
    // At the 1000 fps that its header states, the file would take 5 ms.
    assert!(json(&whole)["duration_us"].as_f64() > Some(150e3));
}

#[test]
fn saved_frames_of_version_1_keep_their_lens_and_their_view() {
    const SAVED: &[u8] = include_bytes!("../../../tests/recordings/version-1/lens.frames");
    const CALIBRATION: &str = "
        image_width: 48
        image_height: 32
        distortion_model: plumb_bob
        camera_matrix: [[40, 0, 23], [0, 41, 17], [0, 0, 1]]
        distortion_coefficients: [-0.3, 0.09, 0.01, -0.02, 0.005]
        rectification_matrix: [[0.96, -0.28, 0], [0.28, 0.96, 0], [0, 0, 1]]
        projection_matrix: [[36, 0, 24, -3.6], [0, 36, 16, 0], [0, 0, 1, 0]]";
    let file_of = |bytes: &[u8]| {
        let file = NamedTempFile::new().unwrap();
        std::fs::write(&file, bytes).unwrap();
        file
    };
    let saved = file_of(SAVED);
    let pixels = file_of(&SAVED[SAVED.len() - 48 * 32..]);
    let calibration = file_of(CALIBRATION.as_bytes());
    let results_of = |source| run_keeping_results(every_frame_of(source).prepare().unwrap()).0;

    let replayed = results_of(Source::file(saved.path()));
    let raw = Source::file(pixels.path()).size(48, 32).format(PixelFormat::Grey);
    let viewed = raw.crop(2, 4, 40, 24).rotate(90).flip(Flip::Horizontal);
    assert_eq!(replayed.len(), 1);
    assert!(replayed != results_of(viewed.clone()));
    assert!(replayed == results_of(viewed.undistort(calibration.path())));
}

#[test]
fn saving_replaces_neither_its_source_nor_another_kind_of_file_nor_anything_unasked() {
    let file = version_1_file();
    let error = |pipeline: Pipeline| pipeline.save(file.path()).prepare().unwrap_err();
    assert_says(error(replay(&file).overwrite(true)), &["overwrite a source"]);
    assert_says(error(small_on_cpu(1)), &["add --overwrite"]);

    std::fs::write(&file, "notes").unwrap();
    assert_says(error(small_on_cpu(1).overwrite(true)), &["holds no saved frames"]);
}

#[test]
fn a_wrong_header_is_explained() {
    let header = r#"{"source":"","width":16,"height":16,"format":"grey","planes":[[0,16]],"frame_bytes":256,"matrix":"bt601","range":"full","fps":30,"unix_offset_ns":0}"#;
    let label = r#"{"frame":0,"at_ns":0}"#;
    let pixels = " ".repeat(256);
    let file = NamedTempFile::new().unwrap();
    for (version, header, expected) in [
        (2, header.into(), "version 2"),
        (1, header.replace("[0,16]", "[0,15]"), "stride of 15"),
        (1, header.replace("[[0,16]]", "[]"), "stride of 0"),
        (1, header.replace("256", "9"), "does not take 9 bytes"),
        (1, header.replace("30", "0"), "damaged"),
    ] {
        let text = format!("steadyframe frames {version}\n{header}\n{label}\n{pixels}");
        std::fs::write(&file, text).unwrap();
        assert_says(replay(&file).prepare().unwrap_err(), &[expected]);
    }
}

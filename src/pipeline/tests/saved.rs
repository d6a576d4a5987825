//! Saving frames, and playing them back.

use std::path::Path;

use super::camera::{camera, pipeline, playing, prepare};
use super::consumer::contents;
use super::*;
use crate::pipeline::Hooks;
use crate::testing::camera::Event::*;
use crate::testing::camera::ScriptedCamera;
use crate::{PixelFormat, Ready};

fn results(ready: Ready) -> (Vec<(u64, impl PartialEq)>, Report) {
    let mut results = Vec::new();
    let report = ready.run(|frame| results.push((frame.number(), contents(frame)))).unwrap();
    (results, report)
}

fn replay(source: Source) -> Pipeline {
    pipeline(source, u64::MAX).unpaced(true).keep(..)
}

#[test]
fn a_cameras_frames_play_back_under_their_numbers_with_the_same_results_from_each_route() {
    for refusals in 0..3 {
        let file = tempfile::NamedTempFile::new().unwrap();
        let device = ScriptedCamera::new(|state| {
            playing(false, &[&[Dropped, FrameReader(1), Dropped, FrameReader(2), Flagged]])(state);
            state.refusals = refusals;
            state.numbers_its_frames = true;
        });
        let live = pipeline(camera().stride(1728), 12)
            .max_loans(12)
            .keep(..)
            .save(file.path())
            .overwrite(true);
        let (seen, report) = results(prepare(live, &device, Hooks::default()).unwrap());
        let (played, replayed) = results(replay(Source::file(file.path())).prepare().unwrap());

        // A copier that was held up leaves frames out, and the change since the last one differs.
        let is_whole = report.warnings().iter().all(|warning| !warning.contains("not saved"));
        assert_eq!(is_whole, played.len() == seen.len());
        assert!(played[..2] == seen[..2] && seen[1].0 == 3 && seen[0].1 != seen[1].1);
        assert!(played == seen || !is_whole);
        assert_eq!(replayed.frames().lost, replayed.frames().total - played.len() as u64);
    }
}

#[test]
fn an_unpaced_run_saves_every_frame_and_a_cut_file_gives_its_whole_ones() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let source = Source::synthetic().size(17, 19).format(PixelFormat::Yuv420);
    let (seen, _) =
        results(replay(source).frames(200).save(file.path()).overwrite(true).prepare().unwrap());
    assert!(
        results(replay(Source::file(file.path())).prepare().unwrap()).0 == seen
            && seen.len() == 200
    );

    let bytes = std::fs::read(&file).unwrap();
    let ends: Vec<_> =
        (0..bytes.len()).filter(|&at| bytes[at..].starts_with(b"{\"frame\":")).skip(1).collect();
    for length in (1..ends[2]).step_by(7) {
        std::fs::write(&file, &bytes[..length]).unwrap();
        let whole = ends.iter().filter(|&&end| end <= length).count();
        match replay(Source::file(file.path())).prepare().map(results) {
            Ok((played, report)) => assert!(
                played == seen[..whole] && report.warnings().is_empty() == ends.contains(&length)
            ),
            Err(_) => assert_eq!(whole, 0, "at {length}"),
        }
    }
}

/// The file stays as it is for good. Its frames 0, 1 and 4 are of the levels 10, 20 and 30.
#[test]
fn saved_frames_of_version_1_keep_their_times_and_can_loop() {
    let path = tempfile::NamedTempFile::new().unwrap().into_temp_path();
    std::fs::write(&path, include_bytes!("../../../tests/recordings/version-1/grey.frames"))
        .unwrap();
    let path = path.as_ref() as &Path;
    let mut played = Vec::new();
    let each =
        |frame: &crate::Frame| played.push((frame.number(), frame.stats().unwrap().mean_luma()));
    let report =
        replay(Source::file(path).looped(true)).frames(8).prepare().unwrap().run(each).unwrap();
    assert_eq!(played, [(0, 10.0), (1, 20.0), (4, 30.0), (5, 10.0), (6, 20.0)]);
    assert_eq!(report.frames(), Fates { total: 8, on_time: 5, lost: 3, ..Fates::default() });

    let into_the_gap = pipeline(Source::file(path), 4).prepare().unwrap().run(|_| {}).unwrap();
    assert!(into_the_gap.frames().total == 4 && into_the_gap.frames().lost >= 2);
    assert_says(report, &["the file lacks the 2 frames before it"]);
    assert_says(
        replay(Source::file(path)).save(path).overwrite(true).prepare().unwrap_err(),
        &["overwrite a source"],
    );
    let paced = pipeline(Source::file(path), 99).prepare().unwrap().run(|_| {}).unwrap();
    assert!(
        paced.frames().total == 5 && json(&paced)["duration_us"].as_f64() > Some(150e3),
        "at its 1000 fps it would take 5 ms"
    );
}

#[test]
fn what_is_no_saved_file_is_never_replaced_and_a_wrong_one_is_explained() {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, "notes").unwrap();
    assert_says(
        on_cpu(1).save(file.path()).overwrite(true).prepare().unwrap_err(),
        &["holds no saved frames"],
    );
    let header = r#"{"source":"","width":16,"height":16,"format":"grey","planes":[[0,16]],"frame_bytes":256,"matrix":"bt601","range":"full","fps":30,"unix_offset_ns":0}"#;
    for (version, header, words) in [
        (2, header.into(), "version 2"),
        (1, header.replace("[0,16]", "[0,15]"), "stride of 15"),
        (1, header.replace("[[0,16]]", "[]"), "stride of 0"),
        (1, header.replace("256", "9"), "does not take 9 bytes"),
        (1, header.replace("30", "0"), "damaged"),
    ] {
        std::fs::write(
            &file,
            format!(
                "steadyframe frames {version}\n{header}\n{{\"frame\":0,\"at_ns\":0}}\n{:256}",
                ""
            ),
        )
        .unwrap();
        assert_says(replay(Source::file(file.path())).prepare().unwrap_err(), &[words]);
    }
    assert_says(on_cpu(1).save(file.path()).prepare().unwrap_err(), &["add --overwrite"]);
}

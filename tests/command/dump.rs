//! `--dump`. `scripts/compare_with_opencv.py` checks the values in it.

use crate::harness::*;

#[test]
fn the_first_frame_is_written_by_default() {
    let folder = temp_folder();
    run_in(&folder, &format!("{SMALL} --size 64x48 --unpaced --frames 200 --dump a/b")).exits(0);
    let dump = folder.path().join("a/b");
    assert_eq!(
        names_in(&dump),
        ["corners.csv", "rgb.png", "stats.json", "tensor.npy"].map(|name| format!("000000.{name}"))
    );
    let read = |name| std::fs::read(dump.join(format!("000000.{name}"))).unwrap();
    assert!(read("corners.csv").starts_with(b"x,y,score\n"));
    assert!(read("rgb.png").starts_with(b"\x89PNG"));
    assert_eq!(read("tensor.npy").len(), 128 + 3 * 32 * 32 * 2);
}

#[test]
fn each_listed_frame_has_its_own_results() {
    let folder = temp_folder();
    std::fs::write(folder.path().join("clip.y4m"), clip(60)).unwrap();
    let options =
        "--source clip.y4m --unpaced --branches stats --dump out --dump-frames 59..70,2,20..40";
    run_in(&folder, &format!("{SMALL} {options}"))
        .exits(0)
        .says(&["past the end: the run had 60 frames"]);
    assert_eq!(names_in(folder.path().join("out")).len(), 2 * 23);
    for frame in [2, 59].into_iter().chain(20..=40) {
        let stats = read_json(folder.path().join(format!("out/{frame:06}.stats.json")));
        assert_eq!(stats["histogram"][frame], 512);
        assert_eq!(stats["changes"][0][0], 1.0);
    }
}

#[test]
fn a_file_that_cannot_be_written_ends_the_run_with_its_report() {
    let folder = temp_folder();
    std::fs::create_dir(folder.path().join("000000.rgb.png")).unwrap();
    let finished = run_in(&folder, &format!("{SMALL} --size 16x16 --unpaced --dump . --json -"));
    let report = finished.exits(1).says(&["--dump needs", "000000.rgb.png"]).json();
    assert!(report["frames"]["on_time"].as_u64() > Some(0));
}

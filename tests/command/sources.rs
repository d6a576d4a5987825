//! Several sources, their own settings, and saved frames.

use crate::harness::*;

#[test]
fn options_hold_for_every_source_unless_it_has_its_own() {
    let folder = temp_folder();
    std::fs::write(folder.path().join("a=b,c.y4m"), clip(5)).unwrap();
    let sources = "--source a=b,c.y4m \
                   --source left=synthetic,size=48x32,fps=200,deadline=2h \
                   --source clip=a=b,c.y4m,loop";
    let finished = run_in(&folder, &format!("{SMALL} {sources} --fps 100 --frames 9 --json -"));
    let report = finished.exits(0).says(&["skew      left is "]).report_of(5 + 9 + 9);

    let of_each_source = |pointer: &str| -> Value {
        let sources = items(&report["sources"]);
        sources.iter().map(|source| source.pointer(pointer).unwrap().clone()).collect()
    };
    assert_eq!(of_each_source("/name"), json!(["a=b,c.y4m", "left", "clip"]));
    assert_eq!(of_each_source("/width"), json!([32, 48, 32]));
    assert_eq!(of_each_source("/fps"), json!([100.0, 200.0, 100.0]));
    assert_eq!(of_each_source("/frames/total"), json!([5, 9, 9]));
    assert_eq!(of_each_source("/deadline_us"), json!([3.6e9, 7.2e9, 3.6e9]));
    assert!(report["sources"][0]["skew_us"].is_null());
}

#[test]
fn a_wrong_setting_of_a_source_is_named() {
    for (source, words) in [
        ("synthetic,speed=3", "\"speed\" is no setting"),
        ("synthetic,size=big", "as in 1920x1080"),
        ("synthetic,fps=1,fps=2", "multiple times"),
        ("- --source -", "name it once"),
    ] {
        run(&format!("run --source {source}")).exits(2).says(&[words]);
    }
}

#[test]
fn saved_frames_give_the_same_dump() {
    let folder = temp_folder();
    let run =
        |options: &str| run_in(&folder, &format!("{SMALL} --unpaced --dump-frames 11 {options}"));
    let both = "--source a=synthetic,size=64x48 \
                --source synthetic,size=32x32,format=nv12,matrix=bt709 \
                --frames 12 --save kept --dump live";
    run(both).exits(0);
    run(both).exits(2).says(&["add --overwrite"]);
    run("--source a=kept/a.frames --source kept/1.frames --dump again").exits(0);
    run("--json kept/a.frames --dump again").exits(2).says(&["overwrite saved frames"]);

    for source in ["a", "1"] {
        for suffix in ["rgb.png", "tensor.npy", "corners.csv", "stats.json"] {
            let file = format!("{source}/000011.{suffix}");
            let read_from = |dump| std::fs::read(folder.path().join(dump).join(&file)).unwrap();
            assert!(read_from("live") == read_from("again"), "{file}");
        }
    }
}

#[test]
fn a_source_that_gives_nothing_fails_the_run() {
    let line = format!(
        "{SMALL} --source synthetic,size=16x16 --source quiet=- --unpaced --frames 3 --json -"
    );
    run_with_input(&line, &clip(0))
        .exits(1)
        .says(&["No frame came from quiet.", "source 1, counted from 0"]);
}

#[test]
fn a_run_that_cannot_save_leaves_the_old_recording() {
    let folder = temp_folder();
    let run = |options: &str| {
        run_in(
            &folder,
            &format!("{SMALL} --size 16x16 --unpaced --frames 1 --record old.sfr {options}"),
        )
    };
    run("--overwrite").exits(0);
    let old = std::fs::read(folder.path().join("old.sfr")).unwrap();
    run("--overwrite --save absent/it").exits(1).says(&["--save needs a folder"]);
    assert_eq!(std::fs::read(folder.path().join("old.sfr")).unwrap(), old);
}

//! Several sources, their own settings, and saved frames.

use super::*;

#[test]
fn options_hold_for_every_source_unless_it_has_its_own() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("a=b,c.y4m"), clip(5)).unwrap();
    let sources = "--source a=b,c.y4m --source left=synthetic,size=48x32,fps=200,deadline=2h --source clip=a=b,c.y4m,loop";
    let report = run_in(&folder, &format!("{SMALL} {sources} --fps 100 --frames 9 --json -"))
        .exits(0)
        .says(&["skew      left is "])
        .report();
    let of_each = |field: &str| {
        report["sources"]
            .as_array()
            .unwrap()
            .iter()
            .map(|it| it.pointer(field).unwrap().to_string())
            .collect::<Vec<_>>()
            .join(" ")
    };
    assert_eq!(of_each("/name"), r#""a=b,c.y4m" "left" "clip""#);
    assert_eq!(
        [of_each("/width"), of_each("/fps"), of_each("/frames/total")],
        ["32 48 32", "100.0 200.0 100.0", "5 9 9"]
    );
    assert_eq!(of_each("/deadline_us"), "3600000000.0 7200000000.0 3600000000.0");
    assert!(report["frames"]["total"] == 23 && report["sources"][0]["skew_us"].is_null());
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
    let folder = tempfile::tempdir().unwrap();
    let run =
        |options: &str| run_in(&folder, &format!("{SMALL} --unpaced --dump-frames 11 {options}"));
    let both = "--source a=synthetic,size=64x48 --source synthetic,size=32x32,format=nv12,matrix=bt709 --frames 12 --save kept --dump live";
    run(both).exits(0);
    run(both).exits(2).says(&["add --overwrite"]);
    run("--source a=kept/a.frames --source kept/1.frames --dump again").exits(0);
    run("--json kept/a.frames --dump again").exits(2).says(&["overwrite saved frames"]);
    for file in ["a", "1"].into_iter().flat_map(|it| {
        ["rgb.png", "tensor.npy", "corners.csv", "stats.json"]
            .map(|end| format!("{it}/000011.{end}"))
    }) {
        let [live, again] = ["live", "again"]
            .map(|dump| std::fs::read(folder.path().join(dump).join(&file)).unwrap());
        assert!(live == again, "{file}");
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
    let folder = tempfile::tempdir().unwrap();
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

//! `--tensor` and `--undistort`, as flags and in a config file. `scripts/compare_geometry.py` checks
//! the values that they give.

use crate::harness::*;

const RUN: &str = "run --backend cpu --size 64x48 --frames 1 --deadline 1h --json -";

/// Returns each source's tensors, with the settings that `keys` name.
fn tensors_of(report: &Value, keys: &[&str]) -> Vec<String> {
    let describe = |tensor: &Value| {
        keys.iter()
            .map(|&key| tensor[key].to_string().replace('"', ""))
            .collect::<Vec<_>>()
            .join(" ")
    };
    let of_source = |source: &Value| {
        items(&source["work"]["tensors"]).iter().map(describe).collect::<Vec<_>>().join("; ")
    };
    items(&report["sources"]).iter().map(of_source).collect()
}

fn run_with_config(config: &str, flags: &str) -> Finished {
    let folder = temp_folder();
    std::fs::write(folder.path().join("a.toml"), config).unwrap();
    run_in(&folder, format!("{RUN} --config a.toml {flags}").trim())
}

#[test]
fn each_tensor_is_dumped_under_its_name_with_its_shape() {
    let folder = temp_folder();
    let tensors = "--tensor det,size=32x16,type=u8,layout=nhwc --tensor cls,size=8x8,order=grey";
    run_in(&folder, &format!("{RUN} --branches tensor --dump . {tensors}")).exits(0);
    assert_eq!(names_in(&folder), ["000000.cls.npy", "000000.det.npy", "000000.rgb.png"]);
    for (name, element, shape, bytes) in
        [("det", "|u1", "(1, 16, 32, 3)", 16 * 32 * 3), ("cls", "<f2", "(1, 1, 8, 8)", 8 * 8 * 2)]
    {
        let file = std::fs::read(folder.path().join(format!("000000.{name}.npy"))).unwrap();
        let header = String::from_utf8_lossy(&file[..128]);
        assert!(header.contains(element) && header.contains(shape), "{header}");
        assert_eq!(file.len(), 128 + bytes);
    }
}

#[test]
fn the_picture_is_stored_only_if_something_reads_it() {
    let planes = |flags: &str| {
        run(format!("{RUN} {flags}").trim()).exits(0).json()["work"]["picture"].take()
    };
    assert_eq!(planes("--branches tensor"), json!([]));
    assert_eq!(planes(""), json!(["luma"]));
    assert_eq!(planes("--branches none --tensor a,filter=antialias"), json!(["rgb"]));
    assert_eq!(planes("--branches tensor --dump out"), json!(["luma", "rgb"]));
}

#[test]
fn the_older_flags_are_the_defaults_of_named_tensors() {
    let flags = "--tensor-size 20x10 --tensor-mean 0.5 --tensor a --tensor b,SIZE=4X4,type=u8,";
    let report = run(&format!("{RUN} {flags}")).exits(0).json();
    let expected = "a 20x10 [0.5,0.5,0.5]; b 4x4 [0.0,0.0,0.0]";
    assert_eq!(tensors_of(&report, &["name", "size", "mean"]), [expected]);
}

#[test]
fn a_source_has_the_runs_tensors_unless_it_names_its_own() {
    let own = "synthetic,size=96x32,tensor=b,size=8x8,fit=crop,tensor=c,size=4x4,flip";
    let flags = format!("--tensor a,size=16x16 --source synthetic --source {own}");
    let from_flags = run(&format!("{RUN} {flags}")).exits(0).json();
    let config = "tensor = 'a,size=16x16'\n[[source]]\npath = 'synthetic'\n\
                  [[source]]\npath = 'synthetic'\nflip = true\n\
                  [[source.tensor]]\nname = 'b'\nsize = '8x8'\nfit = 'crop'\n\
                  [[source.tensor]]\nsize = '4x4'\nname = 'c'";
    let from_config = run_with_config(config, "").exits(0).json();
    for report in [&from_flags, &from_config] {
        let expected = ["a 16x16 letterbox", "b 8x8 crop; c 4x4 letterbox"];
        assert_eq!(tensors_of(report, &["name", "size", "fit"]), expected);
        assert_eq!(report["sources"][1]["view"]["flip"], "horizontal");
    }
    assert_eq!(from_flags["sources"][1]["width"], 96);

    let overridden = run_with_config(config, "--tensor z,size=2x2").exits(0).json();
    assert_eq!(tensors_of(&overridden, &["name"]), ["z", "z"]);
}

#[test]
fn a_source_can_take_one_of_the_runs_tensors_change_it_or_have_none() {
    let sources = "--source synthetic,tensor=a --source synthetic,tensor=b,type=u8 \
                   --source synthetic,tensor=none";
    let flags = format!("--tensor a,size=8x8 --tensor b,size=4x4,mean=0.4 --rotate -90 {sources}");
    let report = run(&format!("{RUN} {flags}")).exits(0).json();
    let expected = ["a 8x8 f16 [0.0,0.0,0.0]", "b 4x4 u8 [0.0,0.0,0.0]", ""];
    assert_eq!(tensors_of(&report, &["name", "size", "type", "mean"]), expected);
    assert_eq!(report["sources"][0]["view"]["rotation"], 270);
    let report = run_with_config("[[source]]\npath = 'synthetic'\ntensor = []", "").exits(0).json();
    assert_eq!(report["work"]["branches"], json!(["corners", "stats"]));

    for (source, parts) in [
        ("tensor=a,fps=10,size=32x32", ["unclear what \"size=32x32\"", "directly after"]),
        ("tensor=a,std=0.2", ["write deviation=", "standard deviation"]),
        ("tensor=a,region=99x9+0+0", ["rear: tensor a: the region", "which is 64x48"]),
        ("crop=99x99+0+0", ["rear: cannot crop", "before any rotation"]),
    ] {
        let flags = format!("--source synthetic --source rear=synthetic,{source}");
        run(&format!("{RUN} {flags}")).exits(2).says(&parts);
    }
}

#[test]
fn a_bad_tensor_gets_a_message_that_names_its_setting() {
    for (tensors, parts) in [
        ("size=8x8", ["begin with the tensor's name", "--tensor"]),
        ("a,szie=8x8", ["\"szie=8x8\" is no setting", "size, type"]),
        ("a,fit=fill", ["fit=fill", "letterbox, stretch, crop"]),
        ("a,size=8x8,size=9x9", ["size is given twice", "keep one"]),
        ("a,size=4097x8", ["tensor a:", "1 to 4096"]),
        ("a,pad=256", ["pad=256", "0 to 255"]),
        ("a,mean=0.4,0.5,0.6", ["values of mean", "colons"]),
        ("a,mean=123:116:103", ["tensor a:", "scale of 0 to 1"]),
        ("a,type=u8,mean=0.5", ["tensor a:", "leave out its mean"]),
        ("a,order=grey,mean=0.1:0.2:0.3", ["tensor a:", "one value each"]),
        ("a,region=64x48+1+0", ["tensor a: the region 64x48+1+0", "which is 64x48"]),
        ("../a", ["cannot name a tensor", "a letter"]),
        ("stats", ["called \"stats\" already", "another name"]),
        ("a --tensor a", ["two tensors are called \"a\"", "of its own"]),
        ("a --tensor b --tensor c --tensor d --tensor e --tensor f", ["up to 7 branches", "has 8"]),
    ] {
        run(&format!("{RUN} --tensor {tensors}")).exits(2).says(&parts);
    }
    for (config, parts) in [
        ("[[tensor]]\nsize = '8x8'", ["line 1", "has no name"]),
        ("[[tensor]]\nname = 'a,size=8x8'", ["line 2", "cannot name a tensor"]),
        ("[[tensor]]\nname = 'a'\nfit = 'crop,pad=0'", ["line 3", "unknown fit"]),
        ("[[tensor]]\nname = 'a'\nsize = [480, 640]", ["line 3", "1920x1080"]),
        ("[[tensor]]\nname = 'a'\nfps = 30", ["line 3", "no key of a tensor"]),
    ] {
        run_with_config(config, "").exits(2).says(&parts);
    }
}

#[test]
fn a_calibration_is_scaled_to_the_frame_or_refused_with_both_sizes() {
    let folder = temp_folder();
    let calibration = "image_width: 640\nimage_height: 480\ndistortion_model: equidistant\n\
                       K: [300, 0, 319.5, 0, 300, 239.5, 0, 0, 1]\nD: [0.1, 0, 0, 0]\n";
    std::fs::write(folder.path().join("lens.yaml"), calibration).unwrap();
    let run = |flags: &str| run_in(&folder, &format!("{RUN} --undistort lens.yaml {flags}"));

    let report = run("--source synthetic --source synthetic,undistort=none").exits(0).json();
    assert_eq!(report["sources"][0]["lens"]["camera"][0][0], 30.0);
    assert!(report["sources"][1]["lens"].is_null());
    run("--source synthetic,size=64x36").exits(2).says(&["lens.yaml", "640x480", "64x36"]);
    run_in(&folder, "run --undistort lens.yaml --json lens.yaml")
        .exits(2)
        .says(&["would overwrite"]);
}

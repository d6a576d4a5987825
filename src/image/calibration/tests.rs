//! Tests of the reader, on files as ROS, OpenCV and people write them.

use super::*;
use crate::base::error::ErrorKind;
use crate::image::LensModel;

const SIZE: (u32, u32) = (1280, 720);

const ROS: &str = "\
image_width: 1280
image_height: 720
camera_name: narrow_stereo/left
camera_matrix:
  rows: 3
  cols: 3
  data: [820.5 ,   0.  , 645.25,
           0.  , 818.75, 356.5 ,
           0.  ,   0.  ,   1.  ]
distortion_model: plumb_bob
distortion_coefficients:
  rows: 1
  cols: 5
  data: [-0.250000, 0.125000, 0.001000, -0.000500, 0.000000]
rectification_matrix:
  rows: 3
  cols: 3
  data: [0.9995, -0.010298, -0.029893, 0.009698, 0.99975, -0.020145, 0.030093, 0.019845, 0.99935]
projection_matrix:
  rows: 3
  cols: 4
  data: [700., 0., 630., -84., 0., 700., 365., 0., 0., 0., 1., 0.]
";

const ECHO: &str = r#"header:
  seq: 7
  frame_id: "left"
height: 720
width: 1280
distortion_model: "plumb_bob"
D: [-0.25, 0.125, 0.001, -0.0005, 0.0]
K: [820.5, 0.0, 645.25, 0.0, 818.75, 356.5, 0.0, 0.0, 1.0]
R: [0.9995, -0.010298, -0.029893, 0.009698, 0.99975, -0.020145, 0.030093, 0.019845, 0.99935]
P: [700.0, 0.0, 630.0, -84.0, 0.0, 700.0, 365.0, 0.0, 0.0, 0.0, 1.0, 0.0]
binning_x: 0
binning_y: 0
roi:
  x_offset: 0
  y_offset: 0
  height: 0
  width: 0
  do_rectify: False
---
"#;

const PLAIN: &str = "\
image_size: [1280, 720]
K: [[820.5, 0, 645.25], [0, 818.75, 356.5], [0, 0, 1]]
D: [[-.25, +.125, 1.e-3, -5E-4, 0.]]
";

// OpenCV 5.1's FileStorage wrote these three.
const OPENCV_YAML: &str = r#"%YAML 1.2
---
calibrationDate: "3 Dec, 10 o\'clock"
cameraResolution: [ 1280, 720 ]
# flags: +fix_k3
cameraMatrix: !!opencv-matrix
   rows: 3
   cols: 3
   dt: d
   data: [ 820.5, 0., 645.25, 0., 818.75, 356.5, 0., 0., 1. ]
dist_coeffs: !!opencv-nd-matrix
   sizes: [ 5 ]
   dt: d
   data: [ -0.25, 0.125, 0.001, -0.00050000000000000001, 0. ]
avg_reprojection_error: .Nan
"#;

const OPENCV_XML: &str = r#"<?xml version="1.0"?>
<opencv_storage>
<calibrationDate>"3 Dec, 10 o&apos;clock"</calibrationDate>
<cameraResolution>
  1280 720</cameraResolution>
<!-- flags: +fix_k3 -->
<cameraMatrix type_id="opencv-matrix">
  <rows>3</rows>
  <cols>3</cols>
  <dt>d</dt>
  <data>
    820.5 0. 645.25 0. 818.75 356.5 0. 0. 1.</data></cameraMatrix>
<dist_coeffs type_id="opencv-matrix">
  <rows>1</rows>
  <cols>5</cols>
  <dt>d</dt>
  <data>
    -0.25 0.125 0.001 -0.00050000000000000001 0.</data></dist_coeffs>
<avg_reprojection_error>.Nan</avg_reprojection_error>
</opencv_storage>
"#;

const OPENCV_JSON: &str = r#"{
    "calibrationDate": "3 Dec, 10 o'clock",
    "cameraResolution": [ 1280, 720 ]
    // flags: +fix_k3
    ,
    "cameraMatrix": {
        "type_id": "opencv-matrix",
        "rows": 3,
        "cols": 3,
        "dt": "d",
        "data": [ 820.5, 0.0, 645.25, 0.0, 818.75, 356.5, 0.0, 0.0, 1.0 ]
    },
    "dist_coeffs": {
        "type_id": "opencv-matrix",
        "rows": 1,
        "cols": 5,
        "dt": "d",
        "data": [ -0.25, 0.125, 0.001, -0.00050000000000000001, 0.0 ]
    },
    "avg_reprojection_error": .Nan
}
"#;

const FILES: [&str; 6] = [ROS, ECHO, PLAIN, OPENCV_YAML, OPENCV_XML, OPENCV_JSON];

#[track_caller]
fn lens_of(text: &str) -> Lens {
    let (lens, warnings) = parse_calibration(text, SIZE).unwrap();
    assert!(warnings.is_empty(), "{warnings:?}");
    lens
}

#[track_caller]
fn assert_refused(text: &str, expected: &str) {
    let message = parse_calibration(text, SIZE).unwrap_err().to_string();
    assert!(message.contains(expected), "{message}");
}

#[track_caller]
fn assert_warns(text: &str, expected: &str) {
    let (_, warnings) = parse_calibration(text, SIZE).unwrap();
    assert!(warnings.len() == 1 && warnings[0].contains(expected), "{warnings:?}");
}

/// Returns `PLAIN` with other coefficients, and with `line` added.
fn with_distortion(coefficients: &str, line: &str) -> String {
    let (start, _) = PLAIN.split_once("D:").unwrap();
    format!("{start}D: [{coefficients}]\n{line}")
}

#[test]
fn a_ros_file_is_rectified_as_opencv_rectifies_it() {
    // OpenCV 5.1's `initUndistortRectifyMap` takes the first pixel from (39.0081, 17.0117).
    let (x, y) = lens_of(ROS).to_sensor(0.5, 0.5).unwrap();
    assert!((x - 39.5081).hypot(y - 17.5117) < 3e-4, "{x}, {y}");
}

#[test]
fn an_echo_of_the_topic_gives_the_lens_of_the_file() {
    let ros2 = ECHO.to_lowercase().replace('[', "\n- ").replace(", ", "\n- ").replace(']', "");
    let binned = ECHO.replace("_x: 0", "_x: 2").replace("_y: 0", "_y: 2");
    let whole_roi = ECHO.replace("height: 0", "height: 720").replace("width: 0", "width: 1280");
    for text in [ECHO, &ECHO.repeat(3), &ros2, &binned, &whole_roi] {
        assert_eq!(lens_of(text), lens_of(ROS));
    }
}

#[test]
fn every_format_of_opencv_gives_the_same_lens() {
    let lens = lens_of(PLAIN);
    assert_eq!(lens.camera, [[820.5, 0.0, 645.25], [0.0, 818.75, 356.5], [0.0, 0.0, 1.0]]);
    assert_eq!(lens.distortion, [-0.25, 0.125, 0.001, -0.0005, 0.0, 0.0, 0.0, 0.0]);
    let (x, y) = lens.to_sensor(645.75, 357.0).unwrap();
    assert!((x - 645.75).hypot(y - 357.0) < 1e-9, "the principal point moved to {x}, {y}");

    let version_4 = OPENCV_YAML.replace("%YAML 1.2", "%YAML:1.0");
    let version_2 = version_4.replace("---\n", "");
    let minified = r#"{"width":1280,"height":720,"dist":[[-0.25,0.125,1e-3,-5e-4,0]],"mtx":
[[820.5,0,645.25],[0,818.75,356.5],[0,0,1]]}"#;
    for text in [OPENCV_YAML, &version_4, &version_2, OPENCV_XML, OPENCV_JSON, minified] {
        assert_eq!(lens_of(text), lens);
    }
}

#[test]
fn encodings_line_ends_and_tabs_change_nothing() {
    let file = tempfile::NamedTempFile::new().unwrap();
    for text in FILES {
        let windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
        let utf16 = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
        let tabbed = text.replace("\n  ", "\n\t").replace(": ", ":\t");
        let after_blank_line = format!("\n{text}");
        for bytes in [utf16, windows.into_bytes(), tabbed.into(), after_blank_line.into()] {
            std::fs::write(&file, bytes).unwrap();
            assert_eq!(read_calibration(file.path(), SIZE).unwrap().0, lens_of(text));
        }
    }
}

#[test]
fn the_rows_of_a_matrix_need_no_indentation() {
    assert_eq!(lens_of(&ROS.replace("\n           ", "\n  ")), lens_of(ROS));
    assert_eq!(lens_of(&PLAIN.replace(", ", ",\r\n")), lens_of(PLAIN));
}

#[test]
fn the_model_follows_from_its_name_the_fisheye_flag_or_the_count() {
    for (coefficients, line, model) in [
        ("", "", LensModel::PlumbBob),
        ("1, 2, 3, 4", "fisheye_model: 0", LensModel::PlumbBob),
        ("1, 2, 3, 4", "distortion_model: plumb_bob", LensModel::PlumbBob),
        ("1, 2, 3, 4", "fisheye_model: 1", LensModel::Equidistant),
        ("1, 2, 3, 4", "distortion_model: fisheye", LensModel::Equidistant),
        ("1, 2, 3, 4, 0", "distortion_model: equidistant", LensModel::Equidistant),
        ("1, 2, 3, 4, 5, 6, 7, 8", "", LensModel::RationalPolynomial),
        ("1, 2, 3, 4, 5, 6, 7, 8, 0, 0, 0, 0, 0, 0", "", LensModel::RationalPolynomial),
    ] {
        assert_eq!(lens_of(&with_distortion(coefficients, line)).model, model, "{line}");
    }
}

#[test]
fn coefficients_without_one_supported_model_are_refused() {
    for (coefficients, line, expected) in [
        ("1, 2, 3, 4", "", "add the line `distortion_model: equidistant`"),
        ("1, 2, 3", "", "`D` has 3 numbers"),
        ("1, 2, 3, 4, 5", "fisheye_model: true", "the 4 coefficients of equidistant"),
        ("1, 2, 3, 4, 5, 6, 7, 8", "distortion_model: plumb_bob", "to rational_polynomial"),
        ("1, 2, 3, 4, 5, 6, 7, 8, 9, 0, 0, 0", "", "without the thin prism"),
        ("1, 2, 3, 4", "distortion_model: fov", "\"fov\", which is not supported"),
        ("1, 2, 3, 4", "distortion_model: fisheye\nfisheye_model: 0", "contradicts"),
        ("1, 2, 3, 4", "xi: 1.2", "omnidirectional"),
    ] {
        assert_refused(&with_distortion(coefficients, line), expected);
    }
}

#[test]
fn a_missing_size_is_assumed_only_if_the_principal_point_suits_the_frame() {
    let (_, without_size) = PLAIN.split_once('\n').unwrap();
    assert_warns(without_size, "add `image_width: 1280` and `image_height: 720`");
    for size in [(1920, 1080), (1280, 960), (1024, 576)] {
        let error = parse_calibration(without_size, size).unwrap_err();
        assert!(error.to_string().contains("add the lines `image_width: WIDTH`"), "{error}");
    }
}

#[test]
fn the_lens_is_scaled_to_the_frame() {
    assert_eq!(parse_calibration(ROS, (640, 360)).unwrap().0.camera[0], [410.25, 0.0, 322.375]);
    assert_eq!(parse_calibration(ROS, (640, 480)).unwrap_err().kind(), ErrorKind::Settings);
}

#[test]
fn doubtful_values_get_a_warning() {
    assert_warns(&PLAIN.replace("820.5, 0", "820.5, 2"), "skew of 2");
    assert_warns(&PLAIN.replace("1280, 720", "2560, 1440"), "far from the centre of 2560x1440");
    assert_warns(&format!("{PLAIN}R: [0, 0, 0, 0, 0, 0, 0, 0, 0]"), "`R` is empty or all zeros");
}

#[test]
fn stereo_files_and_poses_are_refused() {
    assert_refused(&PLAIN.replace("K:", "M1:"), "`M1` belongs to a calibration of two cameras");
    assert_refused(&OPENCV_XML.replace("cameraMatrix", "cameraMatrixL"), "two cameras");
    assert_refused(&ECHO.replace("P:", "P2:"), "two cameras");
    assert_refused(&ECHO.replace("P:", "unused:"), "`R` may be a pose");
    assert_refused(&format!("T: [-0.12, 0, 0]\n{ECHO}"), "`R` may be a pose");
    let harmless = format!("{PLAIN}k1: -0.25\nR: [1, 0, 0, 0, 1, 0, 0, 0, 1]");
    assert_eq!(lens_of(&harmless), lens_of(PLAIN));
}

#[test]
fn wrong_values_are_refused_by_name() {
    for (text, from, to, expected) in [
        (PLAIN, "820.5", "0", "`K` is singular"),
        (PLAIN, "820.5", "1e308", "product is singular"),
        (PLAIN, "820.5", ".Nan", "`K` holds \".Nan\", which is not a finite number"),
        (PLAIN, "820.5", "1e999", "not a finite number"),
        (PLAIN, "820.5", "820,5", "`K` has 10 numbers"),
        (PLAIN, "820.5", "$base64$MWQg", "`K` is in Base64"),
        (PLAIN, "[0, 0, 1]", "[645, 356, 1]", "transpose it"),
        (PLAIN, "K: ", "K: [0, 0, 0, 0, 0, 0, 0, 0, 0] #", "uncalibrated"),
        (PLAIN, "K:", "Q:", "has no `camera_matrix`"),
        (PLAIN, "D:", "Q:", "has no `distortion_coefficients`"),
        (PLAIN, "D:", "K:", "has `K` twice"),
        (PLAIN, "D:", "mtx:", "has both `K` and `mtx`"),
        (PLAIN, "720]", "-720]", "`image_size` is not a size"),
        (PLAIN, "D:", "width: 640\nheight: 360\nD:", "`image_size` contradicts"),
        (ROS, "cols: 5", "cols: 8", "say 1x8"),
        (ROS, "0.99975", "9.9975", "`rectification_matrix` is not a rotation"),
        (ROS, "image_height: 720\n", "", "add `image_height`"),
        (ROS, "1280", "0", "`image_width` is 0"),
        (ROS, "name: narrow", "name: a: narrow", "at line 3"),
        (ROS, "  rows: 1", "\trows: 1", "in place of tabs"),
        (ECHO, "binning_x: 0", "binning_x: 2", "binning of 2x1"),
        (ECHO, "x_offset: 0", "x_offset: 8", "`roi` selects"),
        (ECHO, "---", &format!("---\n{PLAIN}"), "several documents"),
        (OPENCV_XML, "</rows>", "", "is not valid XML"),
    ] {
        assert_refused(&text.replace(from, to), expected);
    }
}

#[test]
fn aliases_and_deep_nesting_are_refused() {
    assert_refused("a: &a [1, 1]\nb: [*a, *a]", "alias");
    assert_refused(&"- ".repeat(50_000), "levels deep");
    assert_refused(&"[".repeat(50_000), "YAML");
    assert_refused(&("<a>".repeat(50_000) + &"</a>".repeat(50_000)), "levels deep");
    assert_refused("<!DOCTYPE a [<!ENTITY b 'c'>]><a>&b;</a>", "not valid XML");
}

#[test]
fn a_path_that_is_no_calibration_is_refused_by_name() {
    let folder = tempfile::tempdir().unwrap();
    let path_of = |name: &str| folder.path().join(name);
    std::fs::create_dir(path_of("folder")).unwrap();
    rustix::fs::mkfifoat(rustix::fs::CWD, path_of("pipe"), rustix::fs::Mode::RWXU).unwrap();
    File::create(path_of("huge")).unwrap().set_len(1 << 30).unwrap();
    std::fs::write(path_of("empty"), "").unwrap();
    std::fs::write(path_of("archive"), b"\x1f\x8b\x08\0").unwrap();
    for (name, cause) in [
        ("missing", "cannot be read"),
        ("folder", "is not a regular file"),
        ("pipe", "is not a regular file"),
        ("huge", "is over 16 MiB"),
        ("empty", "is empty"),
        ("archive", "is an archive"),
    ] {
        let error = read_calibration(&path_of(name), SIZE).unwrap_err();
        assert!(error.to_string().contains(&format!("{name}: {cause}")), "{error}");
    }
}

#[test]
fn no_cut_or_mutation_causes_a_panic() {
    let mut random = fastrand::Rng::with_seed(1);
    for text in FILES {
        for end in 0..text.len() {
            let _ = parse_calibration(&text[..end], SIZE);
            let mut mutated = text.to_owned();
            let character = char::from(random.u8(b' '..=b'~'));
            mutated.replace_range(end..=end, &character.to_string());
            let _ = parse_calibration(&mutated, SIZE);
        }
    }
}

#[test]
fn a_matrix_or_a_model_under_another_name_is_used_or_warned_of() {
    let (ros, _) = parse_calibration(ROS, SIZE).unwrap();
    let short_names = ROS.replace("ion_matrix", "ion");
    assert_eq!(parse_calibration(&short_names, SIZE).unwrap(), (ros, Vec::new()));
    for key in ["rectification_matrix", "projection_matrix"] {
        let (_, warnings) = parse_calibration(&ROS.replace(key, "other"), SIZE).unwrap();
        assert!(warnings[0].contains("\"other\" is not used"), "{warnings:?}");
    }
    let (lens, _) = parse_calibration(&format!("{PLAIN}model: fisheye"), SIZE).unwrap();
    assert_eq!(lens.model, LensModel::Equidistant);
}

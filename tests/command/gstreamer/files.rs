//! Video files, which ffmpeg writes.

use super::*;

/// 30 frames of a moving picture at a width that decoders pad, with sound.
const INPUT: &str =
    "-f lavfi -i testsrc2=size=336x240:rate=25:duration=1.2 -f lavfi -i sine=duration=1.2";

fn ffmpeg(folder: &TempDir, arguments: &str) {
    execute(piped("ffmpeg").args(["-v", "error"]).args(arguments.split(' ')).current_dir(folder))
        .exits(0);
}

fn seconds_of(report: &Value) -> f64 {
    report["duration_us"].as_f64().unwrap() / 1e6
}

#[test]
#[ignore = "needs GStreamer: `make test-gstreamer`"]
fn h264_has_ffmpegs_frames_and_pixels_in_each_container() {
    let folder = temp_folder();
    let tags = "-colorspace bt709 -color_primaries bt709 -color_trc bt709 -color_range tv";
    ffmpeg(&folder, &format!("{INPUT} -c:v libx264 -bf 2 -g 12 -pix_fmt yuv420p {tags} clip.mp4"));
    ffmpeg(&folder, "-i clip.mp4 clip.y4m");
    let (_, expected) = pictures(&folder, "clip.y4m", "--matrix bt709", 30);
    for name in ["clip.mp4", "clip.mkv", "clip.ts", "clip.h264"] {
        if name != "clip.mp4" {
            ffmpeg(&folder, &format!("-i clip.mp4 -c copy {name}"));
        }
        let (report, decoded) = pictures(&folder, name, "", 30);
        assert!(decoded == expected, "{name}");
        assert_eq!(report["sources"][0]["gstreamer"]["decoder"], "avdec_h264");
        // A stride beyond GStreamer's default of 336 shows that the video meta was read.
        assert!(report["sources"][0]["stride"].as_u64() > Some(336), "{}", report["sources"][0]);
        assert_eq!(report["warnings"], json!([]));
    }
}

#[test]
#[ignore = "needs GStreamer: `make test-gstreamer`"]
fn a_file_loops_and_its_name_is_never_part_of_a_pipeline() {
    let folder = temp_folder();
    ffmpeg(&folder, &format!("{INPUT} -t 0.2 -c:v png clip.mov"));
    let name = r#"a ! filesink location=written "b" \ %20,é.mov"#;
    fs::rename(folder.path().join("clip.mov"), folder.path().join(name)).unwrap();
    let (_, looped) = pictures(&folder, name, "--loop --frames 12", 12);
    assert!(looped[..7] == looped[5..] && looped[0] != looped[1]);
    assert_eq!(names_in(&folder), [name]);
}

#[test]
#[ignore = "needs GStreamer: `make test-gstreamer`"]
fn a_file_is_paced_by_its_stamps_unless_it_is_given_a_rate() {
    let folder = temp_folder();
    // The sixth frame comes half a minute after the fifth.
    ffmpeg(
        &folder,
        &format!(
            "{INPUT} -an -frames 6 -vf setpts=PTS+gte(N\\,5)*30/TB -vsync vfr -c:v png clip.mov"
        ),
    );
    let run = |flags| start(&folder, "clip.mov", flags).finish().exits(0);
    let report = run("--duration 2s").report_of(5);
    assert_eq!(report["sources"][0]["timestamp"]["point"], "schedule");
    assert!(seconds_of(&run("--fps 10").report_of(6)) >= 0.5);
}

#[test]
#[ignore = "needs GStreamer: `make test-gstreamer`"]
fn a_damaged_h264_file_is_refused_or_warned_of() {
    let folder = temp_folder();
    ffmpeg(&folder, &format!("{INPUT} -c:v libx264 -pix_fmt yuv420p index-last.mp4"));
    ffmpeg(&folder, "-i index-last.mp4 -c copy -movflags +faststart index-first.mp4");
    ffmpeg(&folder, "-i index-last.mp4 -c copy -vn sound.mp4");
    for name in ["index-last.mp4", "index-first.mp4"] {
        let bytes = fs::read(folder.path().join(name)).unwrap();
        fs::write(folder.path().join(name), &bytes[..bytes.len() / 3]).unwrap();
    }
    fs::write(folder.path().join("noise.mp4"), [0x81; 9999]).unwrap();
    let run = |name| start(&folder, name, "--unpaced").finish();
    run("index-last.mp4").exits(1).says(&["qtdemux", "damaged or unfinished"]);
    run("noise.mp4").exits(1).says(&["Could not determine type", "damaged or unfinished"]);
    run("sound.mp4").exits(1).says(&["only sound"]);
    assert_has(&run("index-first.mp4").exits(0).json()["warnings"], "may be cut off");
}

#[test]
#[ignore = "needs GStreamer: `make test-gstreamer`"]
fn a_missing_decoder_is_named_with_its_packages() {
    let folder = temp_folder();
    ffmpeg(&folder, &format!("{INPUT} -an -t 0.1 -c:v libx264 clip.mp4"));
    let mut command = command(&folder, &format!("{SMALL} --source clip.mp4"));
    // GStreamer 1.14 ignores this, and has no such decoder here anyway.
    command.env("GST_PLUGIN_FEATURE_RANK", "avdec_h264:0,openh264dec:0,nvh264dec:0,vah264dec:0");
    execute(environment::set_environment(&mut command))
        .exits(1)
        .says(&["H.264", "gstreamer1.0-libav"]);
}

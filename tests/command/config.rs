//! `run --config`: the file's encodings, its precedence, and its errors.

use crate::harness::*;

const SAMPLE: &str = include_str!("../configs/version-1.toml");

fn run_with(config: impl AsRef<[u8]>, flags: &str) -> Finished {
    let folder = temp_folder();
    std::fs::write(folder.path().join("a.toml"), config).unwrap();
    run_in(&folder, format!("run --config a.toml {flags}").trim())
}

/// Runs with a config file. Returns a summary of each source's settings, and then one of the run's.
fn settings(config: impl AsRef<[u8]>, flags: &str) -> Vec<String> {
    let report = run_with(config, &format!("--json - {flags}")).exits(0).json();
    let summarize = |object: &Value, pointers: &[&str]| {
        let values: Vec<_> =
            pointers.iter().map(|pointer| object.pointer(pointer).unwrap().to_string()).collect();
        values.join(" ").replace('"', "")
    };
    let mut summaries = Vec::new();
    for source in items(&report["sources"]) {
        summaries.push(summarize(source, &["/name", "/width", "/format", "/fps", "/deadline_us"]));
    }
    summaries.push(summarize(&report, &["/frames/total", "/work/branches", "/work/tensor"]));
    summaries
}

#[test]
fn a_file_means_the_same_however_it_was_saved() {
    let windows = format!("\u{feff}{}", SAMPLE.replace('\n', "\r\n"));
    let utf_16 = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let latin_1 = [b"# 8 \xb5s\n", SAMPLE.as_bytes()].concat();
    for bytes in [SAMPLE.into(), windows.clone().into_bytes(), utf_16, latin_1] {
        let expected = [
            "left 64 yuyv 29.97 3600000000.0",
            "right 96 nv12 30.0 7200000000.0",
            "6 [tensor,stats] 32x16 f16 host",
        ];
        assert_eq!(settings(bytes, ""), expected);
    }
}

#[test]
fn flags_win_over_the_file_and_its_tables() {
    let expected = [
        "left 32 yuyv 29.97 3600000000.0",
        "right 32 nv12 30.0 7200000000.0",
        "2 [corners] 32x16 f16 host",
    ];
    assert_eq!(settings(SAMPLE, "--size 32x32 --frames 1 --branches corners"), expected);
    assert_eq!(
        settings(SAMPLE, "--source only=synthetic")[..1],
        ["only 64 yuyv 30.0 3600000000.0"]
    );
    // A flag may need one that only the file has.
    run_with(format!("record = 'a.sfr'\n{SAMPLE}"), "--record-limit 100MB").exits(0);
}

#[test]
fn a_mistake_gets_its_line_and_its_remedy() {
    for (config, parts) in [
        ("\r\n\r\ndedline = '8ms'", ["a.toml, line 3", "nearest is \"deadline\""]),
        ("Deadline = '8ms'", ["line 1", "write \"Deadline\" as \"deadline\""]),
        ("[[Source]]\npath = 'x'", ["line 1", "write \"Source\" as \"source\""]),
        ("[[source]]\nPATH = 'x'", ["line 2", "write \"PATH\" as \"path\""]),
        ("Dedline = '8ms'", ["unknown key \"Dedline\"", "nearest is \"deadline\""]),
        ("fps = 1\rloop = true\r", ["line 1", "LF or CRLF"]),
        ("\ndeadline = '8M'", ["line 2", "M is ambiguous"]),
        ("record = '~robot/flights/'", ["line 1", "only ~/ is understood"]),
        ("[[source]]\npath = 'gst:a ! b/c,deadline=8ms'", ["line 2", "keys of their own"]),
        ("[[source]]\npth = 'x'", ["line 2", "nearest is \"path\""]),
        ("[[sources]]\npath = 'x'", ["line 1", "nearest is \"source\""]),
        ("[[source]]\npath = 'x'\nrealtime = true", ["line 3", "above the first [[source]]"]),
        ("fps = 1\n[[source]]\nfps = 2", ["line 2", "has no path"]),
        ("[[source]]\nname = '../up'", ["line 2", "begins with a letter"]),
        ("\ndeadline = 8ms", ["line 2", "deadline = \"8ms\""]),
        ("\ndeadline = 8", ["line 2", "with its unit"]),
        ("realtime = 'yes'", ["line 1", "true or false"]),
        ("max-missed = 1\nmax_missed = 2", ["line 2", "set twice"]),
        ("fps = 1\nloop = true\n", ["line 2", "there is no source"]),
        ("record = false", ["line 1", "leave it out"]),
        ("config = 'a.toml'", ["line 1", "unknown key"]),
        (&"[[source]]\npath = 'x'\n".repeat(17), ["line 33", "up to 16 sources"]),
        (&"#".repeat(2 << 20), ["--config needs", "over 1 MiB"]),
    ] {
        run_with(config, "").exits(2).says(&parts);
    }
    run("run --config absent.toml").exits(2).says(&["absent.toml", "cannot be read"]);
    run_with(SAMPLE, "--json a.toml").exits(2).says(&["would overwrite"]);
}

#[test]
fn the_options_of_a_consumer_are_refused_as_flags_and_as_keys() {
    for (name, value) in
        [("early", "stats"), ("max-loans", "3"), ("keep-all", "true"), ("tell-overdue", "true")]
    {
        run(&format!("{SMALL} --frames 1 --{name}")).exits(2).says(&["unexpected argument", name]);
        run_with(format!("{name} = '{value}'\n{SAMPLE}"), "").exits(2).says(&["unknown key", name]);
    }
}

#[test]
fn a_tilde_is_the_home_folder_in_every_path() {
    let home = temp_folder();
    let folder = temp_folder();
    std::fs::write(home.path().join("clip.y4m"), clip(2)).unwrap();
    let config = "json = '~/a.json'\nrecord = '~/flights/'\ndump = '~/dump'\nsource = [
        { path = '~/clip.y4m', save = '~/0.frames' }, 'right=~/clip.y4m,save=~/1.frames']";
    std::fs::write(folder.path().join("a.toml"), config).unwrap();
    let mut command = command(&folder, &format!("{SMALL} --unpaced --config a.toml"));
    execute(command.env("HOME", home.path())).exits(0);
    for name in ["a.json", "flights", "dump", "0.frames", "1.frames"] {
        assert!(home.path().join(name).exists(), "{name}");
    }
    assert_eq!(names_in(&folder), ["a.toml"]);
}

#[test]
fn a_path_with_control_characters_is_escaped_wherever_it_is_printed() {
    const NAME: &str = "a\x07\x1b[2J\nb";
    let folder = temp_folder();
    std::fs::write(folder.path().join(format!("{NAME}.y4m")), clip(2)).unwrap();
    std::fs::write(folder.path().join(format!("{NAME}.toml")), "nonsense = 1").unwrap();
    for arguments in [
        format!("{SMALL} --source {NAME}.y4m --record {NAME}.sfr"),
        format!("report {NAME}.sfr"),
        format!("report {NAME}.y4m"),
        format!("run --config {NAME}.toml"),
        format!("run --source {NAME},nonsense"),
        format!("{SMALL} --json {NAME}/absent"),
        format!("run {NAME}"),
        format!("cameras {NAME}"),
    ] {
        let Finished { stdout, stderr, .. } = run_in(&folder, &arguments);
        let said = stdout + &stderr;
        assert!(said.contains(r"a\u{7}\u{1b}[2J\nb"), "{said}");
        assert!(!said.contains(['\x07', '\x1b']), "{said:?}");
    }
}

#[test]
fn every_line_of_the_packages_file_can_be_switched_on() {
    let config = include_str!("../../jetson/steadyframe.toml")
        .replace("\n# ", "\n")
        .replace("/dev/video", "/dev/v4l/absent");
    run_with(config, "--metrics 0 --preview 0").exits(1).says(&["/dev/v4l/absent0"]);
}

//! `doctor` and the Jetson scripts, on file trees laid out as boards.

mod accept;
mod early_boot;
mod memory_clock;
mod realtime;
mod temperature;

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::boards::{BOARDS, NANO, ORIN, lay_out};
use crate::harness::*;

/// The findings that `steadyframe-tune` can mend.
const TUNED: [&str; 5] = ["cpu_clock", "gpu_clock", "memory_clock", "rail_gating", "idle_states"];
/// The findings that describe `doctor`'s own process, whatever `--root` is.
const NOT_FROM_FILES: [&str; 4] = ["cuda", "cupti", "gstreamer", "realtime"];

/// Returns the findings of `doctor` that come from the files under `root`, by name.
fn doctor(root: &Path) -> BTreeMap<String, Value> {
    let checkup = run_in(root, "doctor --root . --json -").exits(0).json();
    let mut findings = BTreeMap::new();
    for finding in items(&checkup["findings"]) {
        let name = finding["name"].as_str().unwrap();
        if !NOT_FROM_FILES.contains(&name) {
            findings.insert(name.to_owned(), finding.clone());
        }
    }
    findings
}

/// Returns a command that runs one of the scripts in `jetson/`.
fn script(name: &str) -> Command {
    let mut command = piped("sh");
    command.arg(Path::new(env!("CARGO_MANIFEST_DIR")).join("jetson").join(name));
    command
}

/// Shell scripts that take the place of programs.
struct StandIns(TempDir);

impl StandIns {
    fn new(programs: &[(&str, &str)]) -> Self {
        let folder = temp_folder();
        for (name, body) in programs {
            // A shell writes the script. If this process did, another test's child could inherit
            // the open file, and running the script would fail with "text file busy".
            let write = r#"printf '#!/bin/sh\n%s\n' "$2" >"$1" && chmod +x "$1""#;
            execute(shell(&folder, write).args(["sh", name, body])).exits(0);
        }
        Self(folder)
    }

    /// Runs `command` with the stand-ins first on its `PATH`.
    fn run(&self, command: &mut Command) -> Finished {
        let path = format!("{}:{}", self.0.path().display(), std::env::var("PATH").unwrap());
        execute(command.env("PATH", path))
    }
}

fn tune(root: &Path, arguments: &str) -> Finished {
    execute(script("steadyframe-tune").arg("--root").arg(root).args(arguments.split(' ')))
}

/// Returns the contents of every file under `folder`. Links to folders are not followed, so that
/// each file is listed once.
fn files(folder: &Path) -> BTreeMap<PathBuf, Option<Vec<u8>>> {
    let mut found = BTreeMap::new();
    for entry in folder.read_dir().unwrap() {
        let path = entry.unwrap().path();
        if path.is_dir() && !path.is_symlink() {
            found.extend(files(&path));
        } else {
            let contents = fs::read(&path).ok();
            found.insert(path, contents);
        }
    }
    found
}

fn read(root: &Path, file: &str) -> String {
    fs::read_to_string(root.join(file)).unwrap().trim().into()
}

fn write(root: &Path, file: &str, value: &str) {
    let path = root.join(file);
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, format!("{value}\n")).unwrap();
}

/// Returns one finding of `doctor`, as `status: found`.
fn finding(root: &Path, name: &str) -> String {
    let finding = &doctor(root)[name];
    format!("{}: {}", finding["status"].as_str().unwrap(), finding["found"].as_str().unwrap())
}

/// Replaces a file with a folder, which not even root can read as a file.
fn make_unreadable(path: &Path) {
    fs::remove_file(path).unwrap();
    fs::create_dir(path).unwrap();
}

#[test]
fn each_board_is_read_and_left_as_it_was() {
    let expected = [
        [
            "4.6;",
            "1, 5W",
            "nvpmodel -m 0",
            "76 to 614 MHz",
            "204 of 1600 MHz",
            "130 µs",
            "42 °C at GPU-therm",
            "Xorg (4711)",
            "isolate multi-user",
            "imx219",
        ],
        [
            "5;",
            "2, MODE_15W",
            "1190 to 2188 MHz",
            "114 to 675 MHz",
            "665 of 1331 MHz",
            "60 µs",
            "throttles at 90",
            "0 events",
            "Jetson-AGX, 2 CPUs",
            "--memlock",
        ],
        [
            "6.1 or 6.2;",
            "1, 25W",
            "nvpmodel -m 2",
            "306 to 918 MHz",
            "2133 of 3199 MHz",
            "5000 µs",
            "93 °C",
            "--fan",
            "12 events",
            "ps -f -p 812",
        ],
        [
            "7.0;",
            "0, MAXN",
            "972 to 2601 MHz",
            "315 to 1575 MHz",
            "665 to 4266 MHz",
            "1000 µs",
            "38 °C",
            "0 events",
            "fine     gpu_users     none",
            "warning  rail_gating   on",
        ],
    ];
    for ((_, board), parts) in BOARDS.into_iter().zip(expected) {
        let root = lay_out(board);
        let before = files(root.path());
        run_in(&root, "doctor --root . --json -").exits(0).says(&parts);
        assert_eq!(files(root.path()), before);
    }
}

#[test]
fn what_cannot_be_read_is_unknown_and_never_fine() {
    for (name, board) in BOARDS {
        for spoil in [
            make_unreadable,
            |path: &Path| fs::remove_file(path).unwrap(),
            |path: &Path| fs::write(path, b"\xff?").unwrap(),
        ] {
            let root = lay_out(board);
            tune(root.path(), "apply").exits(0);
            let is_kept = |path: &PathBuf| path.is_symlink() || path.ends_with("compatible");
            for path in files(root.path()).keys().filter(|path| !is_kept(path)) {
                spoil(path);
            }
            fs::remove_dir_all(root.path().join("dev")).unwrap();
            fs::rename(root.path().join("proc/1/fd"), root.path().join("proc/1/hidden")).unwrap();
            fs::write(root.path().join("proc/1/fd"), "").unwrap();
            for (what, finding) in doctor(root.path()) {
                let is_seen = what == "gpu_users" && ["nano", "orin"].contains(&name);
                assert_eq!(
                    finding["status"],
                    if is_seen { "warning" } else { "unknown" },
                    "{name}: {finding}"
                );
                assert!(finding["fix"].is_string() && finding["effect"].is_string());
            }
        }
    }
}

#[test]
fn tuning_mends_what_doctor_finds_and_is_undone_exactly() {
    for (name, board) in BOARDS {
        let tree = lay_out(board);
        let root = tree.path();
        let statuses = || {
            let findings = doctor(root);
            TUNED.map(|name| findings[name]["status"].clone())
        };
        let before = files(root);
        assert_eq!(statuses(), ["warning"; 5], "{name}");
        let shown = tune(root, "--dry-run").exits(0).stdout;
        assert_eq!(files(root), before);

        let applied = tune(root, "apply").exits(0).stdout;
        assert_eq!(shown, format!("{applied}A dry run: nothing was changed.\n"));
        assert!(
            !["state0", "policy6", "nvd", "vic/"].iter().any(|spared| applied.contains(spared)),
            "{applied}"
        );
        assert!(name != "xavier" || applied.contains("rate: 665600000 -> 1331200000"));
        assert_eq!(statuses(), ["fine"; 5], "{name}");

        // A setting changes, and the tuning is applied again. The original values must be restored.
        fs::write(
            root.join("sys/devices/system/cpu/cpufreq/policy0/scaling_governor"),
            "powersave\n",
        )
        .unwrap();
        tune(root, "apply").exits(0);
        tune(root, "restore").exits(0);
        assert!(tune(root, "restore").exits(0).stdout.contains("Nothing was applied"));
        fs::remove_dir_all(root.join("run")).unwrap();
        assert_eq!(files(root), before);
    }
}

#[test]
fn tuning_goes_on_past_files_that_are_missing_or_unreadable() {
    for (name, board) in BOARDS {
        let tree = lay_out(board);
        let root = tree.path();
        let cpus = root.join("sys/devices/system/cpu");
        make_unreadable(&cpus.join("cpufreq/policy0/scaling_governor"));
        fs::remove_dir_all(cpus.join("cpu1")).unwrap();
        let before = files(root);
        tune(root, "apply")
            .exits(1)
            .says(&["scaling_governor cannot be read", "1 of the settings"]);
        assert_eq!(doctor(root)["gpu_clock"]["status"], "fine", "{name}");

        let switch = cpus.join("cpu0/cpuidle/state1/disable");
        make_unreadable(&switch);
        tune(root, "restore").exits(1).says(&["disable refused 0"]);
        fs::remove_dir(&switch).unwrap();
        fs::write(&switch, "1\n").unwrap();
        tune(root, "restore").exits(0);
        fs::remove_dir_all(root.join("run")).unwrap();
        assert_eq!(files(root), before);
    }
    assert!(tune(temp_folder().path(), "apply").exits(0).stdout.contains("Nothing to change"));
}

#[test]
fn a_report_and_its_recording_have_the_boards_facts() {
    let folder = temp_folder();
    let live = run_in(&folder, &format!("{SMALL} --size 32x32 --frames 1 --record a.sfr --json -"))
        .exits(0)
        .report_of(1);
    let checkup = run("doctor --json -").json();
    let keys = |board: &Value| board.as_object().unwrap().keys().cloned().collect::<Vec<_>>();
    assert_eq!(keys(&live["board"]), keys(&checkup["board"]));
    assert_eq!(live["board"]["may_lock_memory"], checkup["board"]["may_lock_memory"]);
    assert_eq!(
        run_in(&folder, "report a.sfr --json -").exits(0).report_of(1)["board"],
        live["board"]
    );
}

//! `steadyframe watch`, with the real injected library and a scripted CUPTI.

use std::io::{BufRead, BufReader};
use std::os::unix::process::ExitStatusExt;

use serde_json::json;

use super::*;

const WATCH: &str = "watch --cupti libcupti-scripted.so --json report.json";
/// For the scripts that set the clock.
const TIMED: &str = "--frame-range frame --deadline 10s --hang-limit 1h";

pub(super) fn built() -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    let sources = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/watch");
    let build = "cc -Wall -Werror -shared -fPIC \"$0\"/scripted_cupti.c -o libcupti-scripted.so && cc -Wall -Werror -rdynamic \"$0\"/scripted_program.c \"$0\"/scripted_clock.c -o program -L. -lcupti-scripted -Wl,-rpath,\"$PWD\" -ldl -pthread";
    assert!(
        Command::new("sh")
            .args(["-c", build, sources])
            .current_dir(&folder)
            .status()
            .unwrap()
            .success()
    );
    folder
}

fn json_in(folder: &tempfile::TempDir) -> Value {
    serde_json::from_slice(&std::fs::read(folder.path().join("report.json")).unwrap()).unwrap()
}

fn longest(report: &Value, span: &str) -> Value {
    let incidents = report["incidents"].as_array().unwrap().iter().filter(|it| it["span"] == span);
    incidents
        .max_by_key(|it| it["took_us"].as_f64().unwrap() as u64)
        .unwrap_or_else(|| panic!("{report}"))
        .clone()
}

/// These fields of each incident that cost a frame.
fn blames(report: &Value, fields: &[&str]) -> Value {
    let costly =
        report["incidents"].as_array().unwrap().iter().filter(|it| it["frames_missed"] == 1);
    costly.map(|it| Value::from_iter(fields.iter().map(|&field| it[field].clone()))).collect()
}

fn await_line(pipe: impl std::io::Read, words: &str) -> String {
    BufReader::new(pipe).lines().map(Result::unwrap).find(|line| line.contains(words)).unwrap()
}

#[test]
fn output_and_status_pass_through_and_a_program_without_cuda_is_told() {
    assert_eq!(run("watch -- echo hello").exits(0).says(&["never used CUDA"]).stdout, "hello\n");
    run("watch false").exits(1);
    run("watch ./absent").exits(127).says(&["cannot start"]);
    run("watch --record absent/a.sfr true").exits(2).says(&["--record needs"]);
    run("watch --frame-call a true").exits(2).says(&["--deadline"]);
    run("watch --cupti absent true").exits(2).says(&["--cupti needs"]);
}

#[test]
#[ignore = "needs a native C compiler: `make test-watch`"]
fn a_late_frame_is_blamed_on_its_wait_live_and_in_the_recording() {
    let folder = built();
    for (mark, frames, late) in [
        ("--frame-range frame", 20, 15),
        ("--frame-call cuStreamSynchronize", 19, 14),
        ("--frame-call blur", 19, 15),
    ] {
        let arguments = format!(
            "{WATCH} {mark} --deadline 250ms --hang-limit 1h --record a.sfr --overwrite ./program frames linger"
        );
        run_in(&folder, &arguments).exits(0).says(&[&format!("frame {late} late"), "from program"]);
        let report = &json_in(&folder)["processes"][0];
        let stall = longest(report, "cuStreamSynchronize");
        assert_eq!(
            (&report["frames"]["total"], &stall["frame"], &stall["frames_missed"]),
            (&frames.into(), &late.into(), &1.into())
        );
        assert_eq!(stall["outstanding"], "cuLaunchKernel(blur)");
        // On a machine whose GPU has other users it is theirs.
        assert!(
            ["own_gpu_work", "shared_gpu"].contains(&stall["evidence"]["kind"].as_str().unwrap()),
            "{stall}"
        );
        let replayed = run_in(&folder, "report a.sfr --json - --html a.html").exits(0).report();
        assert!(
            ["incidents", "causes", "latency_us", "process", "spans"]
                .iter()
                .all(|key| replayed[key] == report[key])
        );
    }
}

#[test]
#[ignore = "needs a native C compiler: `make test-watch`"]
fn a_call_that_sleeps_behind_another_threads_names_that() {
    let folder = built();
    run_in(&folder, &format!("{WATCH} --hang-limit 1h ./program blocked linger")).exits(0);
    let stall = longest(&json_in(&folder)["processes"][0], "cuLaunchKernel(blur)");
    let other = &stall["other_threads"][0];
    assert_eq!(
        [&stall["cause"], &other["span"], &other["memory"]],
        ["driver_blocked", "cuMemcpyDtoH", "pageable"]
    );
    assert_eq!(other["bytes"], 4096);
}

#[test]
#[ignore = "needs a native C compiler: `make test-watch`"]
fn a_hang_is_told_while_it_lasts_and_a_signal_reaches_the_program() {
    let folder = built();
    let mut run =
        Running(spawn(folder.path(), &format!("{WATCH} --hang-limit 50ms ./program hang")));
    assert!(
        await_line(run.0.stderr.as_mut().unwrap(), "cause: hang")
            .contains("cuLaunchKernel(blur) was launched before it")
    );
    Command::new("sh").args(["-c", &format!("kill {}", run.0.id())]).status().unwrap();
    let _open = run.0.stdin.take();
    assert_eq!(run.0.wait().unwrap().signal(), Some(15));
    let process = &json_in(&folder)["processes"][0]["process"];
    assert_eq!(
        (&process["signal"], &process["last_calls"][1]["result"]),
        (&15.into(), &Value::Null)
    );
}

#[test]
#[ignore = "needs a native C compiler: `make test-watch`"]
fn a_hang_that_returns_is_one_stall_and_answers_for_its_frame() {
    let folder = built();
    let mut run = Running(spawn(
        folder.path(),
        &format!(
            "{WATCH} --frame-call cuStreamSynchronize --deadline 1s --hang-limit 1s ./program error hang"
        ),
    ));
    await_line(run.0.stderr.as_mut().unwrap(), "cause: hang");
    run.0.stdin.as_ref().unwrap().write_all(b"\n").unwrap();
    run.0.wait().unwrap();
    let report = &json_in(&folder)["processes"][0];
    let cause = &report["causes"][0];
    let stall = longest(report, "cuStreamSynchronize");
    assert_eq!([&cause["incidents"], &cause["frames_missed"], &stall["call"]["result"]], [1, 1, 0]);
    assert_eq!(cause["cause"], "hang");
}

#[test]
#[ignore = "needs a native C compiler: `make test-watch`"]
fn the_program_keeps_its_limits_and_ignored_signals_and_its_exit_handlers_are_seen() {
    let folder = built();
    let script = format!(
        "trap '' PIPE; exec \"$0\" {WATCH} sh -c 'ulimit -f 500; ./program frames && kill -PIPE $$ && exit 7'"
    );
    let mut shell = Command::new("sh");
    assert_eq!(
        shell
            .args(["-c", &script, env!("CARGO_BIN_EXE_steadyframe")])
            .current_dir(&folder)
            .output()
            .unwrap()
            .status
            .code(),
        Some(7)
    );
    run_in(&folder, &format!("{WATCH} ./program frames at-exit"))
        .exits(0)
        .says(&["the first was 700"]);
}

#[test]
#[ignore = "needs a native C compiler: `make test-watch`"]
fn the_program_outlives_its_watcher() {
    let folder = built();
    let mut run =
        Running(spawn(folder.path(), &format!("{WATCH} ./program say hang flood blocked say")));
    let mut stdout = BufReader::new(run.0.stdout.take().unwrap()).lines();
    let mut stdin = run.0.stdin.take().unwrap();
    stdout.next();
    drop(run);
    stdin.write_all(b"\n").unwrap();
    assert_eq!(stdout.next().unwrap().unwrap(), "still here");
}

#[test]
#[ignore = "needs a native C compiler: `make test-watch`"]
fn a_process_that_vanishes_leaves_its_end_its_first_error_and_its_last_calls() {
    let folder = built();
    run_in(&folder, &format!("{WATCH} ./program error flood _exit"))
        .exits(7)
        .says(&["_exit(7)", "cuLaunchKernel(blur)"]);
    let report = &json_in(&folder)["processes"][0];
    let counted: u64 = report["spans"]
        .as_array()
        .unwrap()
        .iter()
        .map(|row| row["took_us"]["count"].as_u64().unwrap())
        .sum();
    assert!(
        counted <= 1_000_002 && counted + report["records_dropped"].as_u64().unwrap() >= 1_000_002
    );
    run_in(&folder, &format!("{WATCH} ./program error abort"))
        .says(&["SIGABRT", "the first was 700 in cuStreamSynchronize"]);
}

#[test]
#[ignore = "needs a native C compiler: `make test-watch`"]
fn a_launchers_processes_are_reported_one_by_one_and_can_be_picked() {
    let folder = built();
    std::fs::write(
        folder.path().join("launch"),
        "cp program other; ./program frames linger & ./other error linger",
    )
    .unwrap();
    for (only, expected) in [("", &["other", "program"][..]), (" --only other", &["other"])] {
        run_in(&folder, &format!("{WATCH}{only} sh launch")).exits(0);
        let json = json_in(&folder);
        let mut names: Vec<_> = json["processes"]
            .as_array()
            .unwrap()
            .iter()
            .map(|it| it["process"]["name"].as_str().unwrap())
            .collect();
        names.sort();
        assert_eq!(names, expected);
    }
}

#[test]
#[ignore = "needs a native C compiler: `make test-watch`"]
fn a_process_that_ends_right_after_its_first_call_has_one_whole_report() {
    let folder = built();
    // Many, so that some make their ring and end while the watcher is busy with the others.
    let launch = "seq 200 | xargs -P 8 -I _ ./program error";
    std::fs::write(folder.path().join("launch"), launch).unwrap();
    run_in(&folder, &format!("{WATCH} sh launch")).exits(0);
    let json = json_in(&folder);
    let reports = json["processes"].as_array().unwrap();
    let errors = Vec::from_iter(reports.iter().map(|it| &it["process"]["first_error"]["result"]));
    assert_eq!(errors, [700; 200]);
}

#[test]
#[ignore = "needs a native C compiler: `make test-watch`"]
fn a_cupti_that_is_missing_or_refuses_is_explained_and_the_program_runs() {
    let folder = built();
    for (watch, code, words) in [
        (WATCH, 35, "as root"),
        (WATCH, 39, "another tool"),
        ("watch --cupti /proc/version", 0, "was not found"),
    ] {
        let ran = run_in(&folder, &format!("{watch} env SCRIPTED_REFUSAL={code} ./program say"))
            .says(&[words]);
        assert_eq!(ran.exits(0).stdout, "still here\n");
    }
}

/// A folder for `LD_LIBRARY_PATH`, with a driver and a CUPTI of each name and release. The program
/// is linked to none of them.
fn with_cuptis(releases: &[(&str, u32)]) -> tempfile::TempDir {
    let folder = built();
    let build = |source: &str, output: &str, release: u32| {
        let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/watch").join(source);
        let mut compiler = Command::new("cc");
        compiler.args(["-Wall", "-Werror", "-shared", "-fPIC", "-o", output]);
        compiler.arg(format!("-DRELEASE={release}")).arg(source).current_dir(&folder);
        assert!(compiler.status().unwrap().success());
    };
    build("scripted_driver.c", "libcuda.so.1", 0);
    for &(name, release) in releases {
        build("scripted_cupti.c", name, release);
    }
    folder
}

fn watch_with_driver(folder: &tempfile::TempDir, driver: u32, program: &str) -> Ran {
    let mut watch = command(folder.path(), &format!("watch {program}"));
    watch.env("LD_LIBRARY_PATH", folder.path());
    watch.env("SCRIPTED_DRIVER", driver.to_string());
    watch.env("SCRIPTED_LOG", "1");
    finish(watch.spawn().unwrap()).exits(0)
}

#[test]
#[ignore = "needs a native C compiler: `make test-watch`"]
fn the_drivers_cupti_is_preferred_to_a_newer_and_to_an_older_one() {
    let folder = with_cuptis(&[
        // As one that would run on the older driver, by minor version compatibility.
        ("libcupti.so.11.8", 11000),
        ("libcupti.so.11.4", 11040),
        ("libcupti.so.10.2", 10020),
    ]);
    watch_with_driver(&folder, 11040, "./program").says(&["CUPTI 11040 has a subscriber"]);
}

#[test]
#[ignore = "needs a native C compiler: `make test-watch`"]
fn the_search_goes_on_after_a_cupti_that_is_too_new_for_the_driver() {
    let folder = with_cuptis(&[("libcupti.so.11.8", 11080), ("libcupti.so.10.2", 10020)]);
    let ran =
        watch_with_driver(&folder, 11040, "./program").says(&["CUPTI 10020 has a subscriber"]);
    assert!(!ran.stderr.contains("refused"), "{}", ran.stderr);
}

#[test]
#[ignore = "needs a native C compiler: `make test-watch`"]
fn the_programs_own_profiler_is_named_by_every_release_and_ends_the_search() {
    for (name, release) in [("libcupti.so.10.2", 10020), ("libcupti.so.11.4", 11040)] {
        let folder = with_cuptis(&[(name, release), ("libcupti.so", 10000)]);
        let program = format!("env LD_PRELOAD={name} SCRIPTED_PROFILER=1 ./program");
        let ran = watch_with_driver(&folder, release, &program).says(&["another tool has CUPTI"]);
        assert!(!ran.stderr.contains("CUPTI 10000"), "{}", ran.stderr);
    }
}

#[test]
#[ignore = "needs a native C compiler: `make test-watch`"]
fn a_range_answers_for_all_of_its_own_time_and_no_other() {
    let folder = built();
    let blamed = |script| {
        run_in(&folder, &format!("{WATCH} {TIMED} ./program {script}")).exits(0);
        blames(&json_in(&folder)["processes"][0], &["span", "took_us"])
    };
    assert_eq!(blamed("long-waits"), json!(vec![("cuStreamSynchronize", 12e6); 5]));
    // In the second the wait is a stall too, but the lesser.
    assert_eq!(blamed("long-tail"), json!(vec![("before the frame's end", 50e6); 2]));
}

#[test]
#[ignore = "needs a native C compiler: `make test-watch`"]
fn what_is_always_too_slow_keeps_its_usual_time_and_is_no_stall() {
    let folder = built();
    // The one stall is the first wait, which has no usual time. The last frame would have been
    // late without its pause too.
    run_in(&folder, &format!("{WATCH} {TIMED} --record a.sfr ./program long-waits lesser-pause"))
        .exits(0)
        .says(&["took 12.00 s, usually 12.00 s", "Stalls after the start-up: 1."]);
    let mut expected = vec![json!(["cuStreamSynchronize", 12e6, true]); 6];
    expected[0] = json!(["cuStreamSynchronize", null, false]);
    let replayed = run_in(&folder, "report a.sfr --json -").exits(0).report();
    for report in [&json_in(&folder)["processes"][0], &replayed] {
        assert_eq!(blames(report, &["span", "usual_us", "is_steady"]), json!(expected));
    }
}

#[test]
#[ignore = "needs a native C compiler: `make test-watch`"]
fn a_terminals_hang_up_reaches_the_program_when_the_watcher_leads_the_session() {
    let folder = tempfile::tempdir().unwrap();
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/watch/hang_up.c");
    let script = "cc -Wall -Werror \"$0\" -o hang_up -lutil && ./hang_up \"$1\" watch --json report.json sh -c 'echo; exec sleep 120'";
    let mut shell = Command::new("sh");
    shell.args(["-c", script, source, env!("CARGO_BIN_EXE_steadyframe")]).current_dir(&folder);
    assert!(shell.status().unwrap().success());
    assert_eq!(json_in(&folder)["signal"], 1);
}

#[test]
#[ignore = "needs a native C compiler: `make test-watch`"]
fn threads_that_can_make_no_ring_are_told_of_with_the_remedy() {
    let folder = built();
    for (limit, remedy) in [("no-files", "`ulimit -f`"), ("no-descriptors", "`ulimit -n`")] {
        run_in(&folder, &format!("{WATCH} ./program error {limit} blocked"))
            .exits(0)
            .says(&[remedy]);
        let json = json_in(&folder);
        assert!(json["warnings"][0].as_str().unwrap().contains("are not watched"), "{json}");
        assert_eq!(json["processes"][0]["warnings"], json["warnings"]);
    }
    std::fs::write(folder.path().join("launch"), "ulimit -f 1; ./program frames").unwrap();
    let ran = run_in(&folder, &format!("{WATCH} sh launch")).exits(0).says(&["`ulimit -f`"]);
    assert!(!ran.stderr.contains("never used CUDA"), "{}", ran.stderr);

    let script = ["-c", "ulimit -f 1; exec \"$0\" watch true", env!("CARGO_BIN_EXE_steadyframe")];
    finish(Command::new("sh").args(script).stderr(Stdio::piped()).spawn().unwrap())
        .exits(1)
        .says(&["`ulimit -f`"]);
}

#[test]
#[ignore = "needs a native C compiler: `make test-watch`"]
fn a_watched_recording_has_no_csv_and_no_trace() {
    let folder = built();
    run_in(&folder, &format!("{WATCH} {TIMED} --record a.sfr ./program long-waits")).exits(0);
    for option in ["--csv", "--trace"] {
        let ran = run_in(&folder, &format!("report a.sfr --html page {option} export"));
        assert_eq!(ran.exits(2).says(&["watched", "use --json or --html"]).stdout, "");
        assert!(["page", "export"].iter().all(|name| !folder.path().join(name).exists()));
    }
}

#[test]
fn what_run_refuses_is_refused_before_the_program_starts() {
    let folder = tempfile::tempdir().unwrap();
    let notes = folder.path().join("notes.txt");
    std::fs::write(&notes, "mine").unwrap();
    for (options, words) in [
        ("--record -", "a file of its own"),
        ("--record a --json a", "a file of its own"),
        ("--record notes.txt", "it is no recording"),
        ("--record notes.txt --overwrite", "it is no recording"),
        ("--record notes.txt/folder/", "--record needs a folder"),
        ("--frame-call a --deadline 0s", "a deadline of zero"),
        ("--hang-limit 0s", "10ms or more"),
    ] {
        run_in(&folder, &format!("watch {options} touch started")).exits(2).says(&[words]);
    }
    assert_eq!(folder.path().read_dir().unwrap().count(), 1);
    assert_eq!(std::fs::read(notes).unwrap(), b"mine");
}

#[test]
#[ignore = "needs a native C compiler: `make test-watch`"]
fn each_process_gets_a_recording_of_its_own() {
    let folder = built();
    std::fs::write(folder.path().join("launch"), "./program error; ./program error").unwrap();
    std::fs::create_dir(folder.path().join("named")).unwrap();
    let record = |path| run_in(&folder, &format!("{WATCH} --record {path} sh launch"));
    for (path, place) in [("new/", "new"), ("named/a.sfr", "named")] {
        record(path).exits(0);
        assert_eq!(folder.path().join(place).read_dir().unwrap().count(), 2);
    }
    record("named/a.sfr").exits(2).says(&["add --overwrite"]);
}

#[test]
#[ignore = "needs a native C compiler: `make test-watch`"]
fn the_json_has_only_what_was_measured() {
    let folder = built();
    let of_frames = ["deadline_us", "frames", "longest_miss_run", "latency_us", "jitter_us"];
    let documented = include_str!("../../docs/guide/watch.md");
    for (options, has_frames) in [("--hang-limit 1h", false), (TIMED, true)] {
        run_in(&folder, &format!("{WATCH} {options} ./program frames")).exits(0);
        let report = &json_in(&folder)["processes"][0];
        for field in report.as_object().unwrap().keys() {
            assert!(documented.contains(&format!("`{field}`")), "{field}");
        }
        assert!(
            ["device", "scheduling", "sources"].iter().all(|field| report.get(field).is_none())
        );
        assert!(of_frames.iter().all(|field| report[field].is_null() != has_frames), "{report}");
    }
}

#[test]
#[ignore = "needs a native C compiler: `make test-watch`"]
fn a_copys_memory_has_a_kind_and_a_path() {
    let folder = built();
    let mut run =
        Running(spawn(folder.path(), &format!("{WATCH} --hang-limit 50ms ./program copy-a-file")));
    assert!(await_line(run.0.stderr.as_mut().unwrap(), "cuMemcpyHtoD").contains("(mapped file /"));
    run.0.wait().unwrap();
    let call = &longest(&json_in(&folder)["processes"][0], "cuMemcpyHtoD")["call"];
    assert_eq!(call["memory"], "mapped_file");
    assert!(call["memory_path"].as_str().unwrap().ends_with("/program"), "{call}");
}

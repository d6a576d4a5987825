//! From a board's files to the cause `throttled`, in a whole run.

#[path = "../../../tests/boards/mod.rs"]
mod boards;

use std::fs;
use std::path::Path;
use std::sync::{Arc, OnceLock};

use super::*;
use crate::Metrics;
use crate::base::time;
use crate::pipeline::Hooks;
use crate::testing::cuda::OK;
use crate::tools::doctor::Checkup;

/// The evidence for a kernel that is slow in frame 20, just after `change`.
fn evidence(root: &Path, change: impl Fn() + Send + Sync + 'static) -> Value {
    the_miss(&slowed_run(root, change))["evidence"].clone()
}

/// Does what the driver does at the GPU's first power-on, if that is still to come.
fn power_on(root: &Path) {
    let hidden = root.join(boards::DEVFREQ_TO_COME);
    if hidden.exists() {
        fs::rename(hidden, root.join(boards::DEVFREQ)).unwrap();
    }
}

fn slowed_run(root: &Path, change: impl Fn() + Send + Sync + 'static) -> Report {
    let board = root.to_owned();
    let metrics = Arc::new(OnceLock::<Metrics>::new());
    let theirs = metrics.clone();
    let script = Script::new(move |step| {
        if step.text == "cuInit()" {
            power_on(&board);
        }
        if let Some(metrics) =
            theirs.get().filter(|_| (step.text, step.repeat) == ("kernel(tensor)", 20))
        {
            // The calm frames must have been judged by the calm board.
            while !metrics.to_string().contains("latency_seconds_count{source=\"synthetic\"} 20") {
                std::thread::sleep(Duration::from_millis(2));
            }
            change();
            time::skip_ahead(time::nanos(2 * HOUR));
        }
        OK
    });
    // Then the kernels run during the wait for them, as on a GPU.
    script.state().hidden = Some(Vec::new());
    let ready = small(21)
        .submit(Submit::Graph)
        .prepare_with(Hooks { root: root.into(), ..script.driver() })
        .unwrap();
    script.take_log();
    metrics.get_or_init(|| ready.metrics());
    let report = ready.run(|_| {}).unwrap();
    let miss = the_miss(&report);
    assert_says(
        metrics.get().unwrap(),
        &[&format!("missed_frames_total{{cause={},source=\"synthetic\"}} 1", miss["cause"])],
    );
    report
}

#[test]
fn a_slow_kernel_is_throttled_only_if_the_boards_files_show_it() {
    for (name, board) in boards::BOARDS {
        // A folder in a file's place cannot be read, even by root.
        let after = |part: &str, ending: &str, text: Option<&'static str>| {
            let mut files = board.lines().filter_map(|line| line.split(' ').next());
            let root = boards::lay_out(board);
            let file = files.find(|file| file.contains(part) && file.ends_with(ending))?;
            let path = root.path().join(file);
            let change = move || match text {
                Some(text) => fs::write(&path, text).unwrap(),
                None => fs::remove_file(&path).and_then(|()| fs::create_dir(&path)).unwrap(),
            };
            Some(evidence(root.path(), change))
        };
        let slowed = after("devfreq", "cur_freq", Some("76800000")).unwrap();
        assert_eq!((&slowed["kind"], &slowed["mhz"]), (&"gpu_clock".into(), &76.into()), "{name}");
        let over_current =
            after("hwmon", "_cnt", Some("5")).map(|it| (it["kind"].clone(), it["events"].clone()));
        assert_eq!(
            over_current,
            (name != "nano").then(|| ("over_current".into(), 5.into())),
            "{name}"
        );
        assert_eq!(after("devfreq", "cur_freq", None).unwrap()["kind"], "ran_long", "{name}");
    }
    assert_eq!(evidence(tempfile::tempdir().unwrap().path(), || {})["kind"], "ran_long");
}

#[test]
fn a_gpu_that_only_opening_cuda_powers_on_is_in_the_evidence_and_the_report() {
    for (name, board) in boards::BOARDS {
        let root = boards::lay_out(board);
        boards::hide_devfreq(root.path());
        let mut files = board.lines().filter_map(|line| line.split(' ').next());
        let clock = files.find(|file| file.contains("devfreq") && file.ends_with("cur_freq"));
        let clock = root.path().join(clock.unwrap());
        let report = slowed_run(root.path(), move || fs::write(&clock, "76800000").unwrap());
        assert_eq!(the_miss(&report)["evidence"]["kind"], "gpu_clock", "{name}");

        let report = json(&report);
        assert_eq!(report["board"]["gpu_clock"]["governor"], "nvhost_podgov", "{name}");
        assert_eq!(report["board"]["rail_gating"], true, "{name}");
        assert!(!report["missing_evidence"].to_string().contains("gpu_clock"), "{name}");
    }
}

#[test]
fn doctor_reads_the_gpus_clock_and_temperature_once_it_has_opened_cuda() {
    let root = boards::lay_out(boards::ORIN);
    boards::hide_devfreq(root.path());
    let gpu_temperature = root.path().join("sys/class/thermal/thermal_zone1/temp");
    fs::remove_file(&gpu_temperature).unwrap();
    let open = || {
        power_on(root.path());
        fs::write(&gpu_temperature, "97000").unwrap();
        Ok("a GPU".into())
    };
    let checkup = Checkup::with_gpu(root.path(), open).unwrap();
    assert_says(checkup, &["306 to 918 MHz", "97 °C at gpu-thermal"]);
}

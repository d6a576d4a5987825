//! From a board's files to the cause `throttled`, in a whole run.

#[path = "../../../tests/boards/mod.rs"]
mod boards;

use std::fs;
use std::path::Path;
use std::sync::{Arc, OnceLock};

use super::*;
use crate::backend::cuda::scripted::OK;
use crate::pipeline::Hooks;
use crate::{Metrics, time};

/// The evidence for a kernel that is slow in frame 20, just after `change`.
fn evidence(root: &Path, change: impl Fn() + Send + Sync + 'static) -> Value {
    let metrics = Arc::new(OnceLock::<Metrics>::new());
    let theirs = metrics.clone();
    let script = Script::new(move |step| {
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
    let miss = the_miss(&ready.run(|_| {}).unwrap());
    assert_says(
        metrics.get().unwrap(),
        &[&format!("missed_frames_total{{cause={},source=\"synthetic\"}} 1", miss["cause"])],
    );
    miss["evidence"].clone()
}

#[test]
fn a_slow_kernel_is_throttled_only_if_the_boards_files_show_it() {
    for (name, board) in boards::BOARDS {
        // A folder in a file's place cannot be read, even by root.
        let after = |part: &str, ending: &str, text: Option<&'static str>| {
            let mut files = board.lines().filter_map(|line| line.split(' ').next());
            let (root, file) = (
                boards::lay_out(board),
                files.find(|file| file.contains(part) && file.ends_with(ending))?,
            );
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

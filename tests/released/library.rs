//! What the library promises besides its Rust API: its metrics and its Cargo features.

use std::time::{Duration, Instant};

use steadyframe::{Backend, Branch, NextSet, Pipeline, Source};
use toml::de::DeTable;

use crate::{Entries, assert_all_kept, in_repository};

/// Returns the metrics of a run that has incidents and finished frame sets, which some metrics need.
fn metrics_of_a_late_run() -> String {
    let camera = || {
        Pipeline::new(Source::synthetic().size(64, 48).fps(100.0))
            .backend(Backend::Cpu)
            .branches([Branch::Stats])
            .deadline(Duration::from_nanos(1))
            .end_to_end_deadline(Duration::from_nanos(1))
            .hang_limit(Duration::from_secs(3600))
    };
    let ready =
        camera().beside(camera()).sync_tolerance(Duration::from_millis(2)).prepare().unwrap();
    let metrics = ready.metrics();
    let mut live = ready.start();

    let give_up_at = Instant::now() + Duration::from_secs(120);
    let mut finished = 0;
    while finished < 3 {
        assert!(Instant::now() < give_up_at, "the frames never came");
        if let NextSet::Set(set) = live.wait_set(Duration::from_secs(1)).unwrap() {
            set.finish();
            finished += 1;
        }
    }
    live.stop().unwrap();
    metrics.to_string()
}

/// Returns the sorted label names of a sample, which looks like
/// `name{first="value",second="value"} 1`.
fn label_names(sample: &str) -> Vec<&str> {
    let mut pieces: Vec<_> = sample.split("=\"").collect();
    pieces.pop();
    let mut names: Vec<_> =
        pieces.iter().map(|piece| piece.rsplit([',', '{']).next().unwrap()).collect();
    names.sort_unstable();
    names
}

#[test]
fn no_metric_is_missing() {
    let metrics = metrics_of_a_late_run();
    let mut found = Entries::new();
    for family in metrics.split("# TYPE ").skip(1) {
        let mut lines = family.lines();
        let name_and_type = lines.next().unwrap();
        let first_sample = lines.next().unwrap();
        found.insert(format!("{name_and_type} {}", label_names(first_sample).join(",")));
    }
    assert_all_kept("metrics.txt", |entry| found.contains(entry));
}

#[test]
fn no_cargo_feature_is_missing() {
    let manifest = std::fs::read_to_string(in_repository("Cargo.toml")).unwrap();
    let manifest = DeTable::parse(&manifest).unwrap();
    let features = manifest.get_ref()["features"].get_ref().as_table().unwrap();

    let mut found: Entries = features.keys().map(|name| name.get_ref().to_string()).collect();
    for name in features["default"].get_ref().as_array().unwrap().iter() {
        found.insert(format!("default enables {}", name.get_ref().as_str().unwrap()));
    }
    assert_all_kept("cargo-features.txt", |entry| found.contains(entry));
}

//! Runs benchmarks on the scripted driver.

use serde_json::{Value, json};

use super::{Bench, Part, Table};
use crate::backend::{Backend, Wait, open_gpu};
use crate::pipeline::{Hooks, Pipeline};
use crate::testing::cuda::{OK, Script};
use crate::{Source, TensorSpec};

fn run_bench(driver: Hooks, pipeline: Pipeline, frames: u64, parts: &[Part]) -> Table {
    let gpu = open_gpu(Backend::Cuda, Wait::Hybrid, driver.load_driver).unwrap().unwrap();
    let bench = Bench {
        pipeline: pipeline.tensor(TensorSpec::new(16, 16)).unpaced(true),
        wait: Wait::Hybrid,
        frames,
        parts: parts.into(),
        beside: None,
        multiprocessors: None,
    };
    bench.run_on(&gpu).unwrap()
}

fn count_calls(script: &Script, name: &str) -> usize {
    script.take_log().iter().filter(|call| call.starts_with(name)).count()
}

#[test]
fn every_mode_gets_its_frames_and_one_that_the_driver_lacks_is_noted() {
    let script = Script::new(|_| OK);
    let cannot_arm = script.driver_with(|symbol| !symbol.contains("WaitValue"));
    let pipeline = Pipeline::new(Source::synthetic().size(128, 48).crop(0, 0, 64, 48));
    let table = run_bench(cannot_arm, pipeline, 13, Part::ALL);

    let json: Value = serde_json::from_str(&table.to_json()).unwrap();
    let frames_of = |mode: usize| json["ways"][mode]["processing_us"]["count"].as_u64().unwrap();
    assert_eq!([0, 1, 2, 3].map(frames_of), [13, 13, 13, 0]);
    let bytes_of = |kernel: usize| json["kernels"][kernel]["bytes"].as_u64().unwrap();
    assert_eq!([0, 1, 2].map(bytes_of), [128 * 48 * 2, 64 * 48 * 2, 16 * 12 * 6]);
    assert_eq!(json["deadline_us"].as_f64().map(f64::round), Some(33_333.0));
    assert_eq!(json["ways"][0]["frames"]["total"], 13);
    assert!(table.to_string().contains("armed     this driver cannot arm"), "{table}");
    assert!(count_calls(script, "cuMemcpyHtoDAsync") >= 13);
}

#[test]
fn each_way_to_read_the_tensor_is_timed_and_only_one_has_the_driver_copy() {
    let script = Script::new(|_| OK);
    let pipeline = Pipeline::new(Source::synthetic().size(64, 48)).keep(..);
    let table = run_bench(script.driver(), pipeline, 7, &[Part::Reads]);

    let json: Value = serde_json::from_str(&table.to_json()).unwrap();
    assert_eq!(json["ways"], json!([]));
    for (index, name) in ["elements", "host", "device"].into_iter().enumerate() {
        let row = &json["reads"][index];
        assert_eq!(row["name"], name);
        assert_eq!(row["took_us"]["count"], 7);
        assert_eq!(row["bytes"], 3 * 16 * 16 * 2);
    }
    assert!(table.to_string().contains("CPU reads"), "{table}");
    assert_eq!(count_calls(script, "cuMemcpyDtoH"), 7);
}

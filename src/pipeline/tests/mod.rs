//! Whole runs. None depends on the machine's speed: most are unpaced, a delay is a jump of the
//! frame thread's clock, and a paced run is only held to what is true at any speed.
#![allow(clippy::disallowed_types)]

mod armed;
mod boards;
mod budget;
mod calls;
mod camera;
mod consumer;
mod custom;
mod custom_on_gpu;
mod gaps;
mod gpu;
mod hangs;
mod levels;
mod loans;
mod mjpeg;
mod modes;
mod overload;
mod raw;
mod recorded;
mod saved;
mod several;
mod signal;
mod simulation;
mod stamps;
mod tegra;
mod throttled;

use std::sync::Mutex;
use std::time::Duration;

use serde_json::Value;

use crate::testing::cuda::Script;
use crate::testing::{WAIT_LIMIT, eventually};
use crate::{Backend, Failure, Fates, Pipeline, Report, Source, Submit, TensorSpec};

const HOUR: Duration = Duration::from_secs(3600);
/// The tests' logger never returns from a hang in this frame.
const LOGGER_STICKS_AT: usize = 77;
const WAYS: [Submit; 2] = [Submit::Streams, Submit::Graph];

fn small(frames: u64) -> Pipeline {
    let pipeline = Pipeline::new(Source::synthetic().size(64, 48)).tensor(TensorSpec::new(16, 16));
    pipeline.frames(frames).unpaced(true).deadline(HOUR).hang_limit(HOUR)
}

fn on_cpu(frames: u64) -> Pipeline {
    small(frames).backend(Backend::Cpu)
}

/// The script's log starts with frame 0, so a step's repeat is its frame's number.
fn run_scripted(pipeline: Pipeline, script: &'static Script) -> Result<Report, Failure> {
    let ready = pipeline.prepare_with(script.driver()).unwrap();
    script.take_log();
    ready.run(|_| {})
}

fn json(report: &Report) -> Value {
    serde_json::from_str(&report.to_json()).unwrap()
}

/// The one incident that cost frames. A busy machine may add spikes.
fn the_miss(report: &Report) -> Value {
    let incidents = json(report)["incidents"].as_array().unwrap().clone();
    let misses: Vec<_> =
        incidents.into_iter().filter(|incident| incident["frames_missed"] != 0).collect();
    assert_eq!(misses.len(), 1, "{misses:?}");
    misses[0].clone()
}

#[track_caller]
fn assert_adds_up(fates: Fates) {
    let Fates { total, on_time, late, skipped, lost, corrupt, failed } = fates;
    let sum =
        [on_time, late, skipped, lost, corrupt, failed].into_iter().try_fold(0, u64::checked_add);
    assert_eq!(sum, Some(total), "{fates:?}");
}

/// Every miss has a cause, and only one whose record was dropped lacks an incident.
#[track_caller]
fn assert_causes_add_up(report: &Report) {
    let json = json(report);
    let missed_in = |field: &str| {
        let of_latency =
            json[field].as_array().unwrap().iter().filter(|it| it["against"] == "latency");
        of_latency.map(|it| it["frames_missed"].as_u64().unwrap()).sum::<u64>()
    };
    assert_eq!(missed_in("causes"), report.frames().missed(), "{report}");
    if json["records_dropped"] == 0 && json["incidents_omitted"] == 0 {
        assert_eq!(missed_in("incidents"), report.frames().missed(), "{report}");
    }
}

#[track_caller]
fn assert_says(text: impl ToString, parts: &[&str]) {
    let text = text.to_string();
    assert!(parts.iter().all(|part| text.contains(part)), "{text:?} lacks some of {parts:?}");
}

/// All that any test has logged since the first call.
fn logged() -> Vec<String> {
    struct Log(Mutex<Vec<String>>);
    impl log::Log for Log {
        fn enabled(&self, _: &log::Metadata) -> bool {
            true
        }
        fn log(&self, record: &log::Record) {
            let message = record.args().to_string();
            if message.starts_with(&format!("frame {LOGGER_STICKS_AT} has")) {
                std::thread::sleep(Duration::MAX);
            }
            self.0.lock().unwrap().push(message);
        }
        fn flush(&self) {}
    }
    static LOG: Log = Log(Mutex::new(Vec::new()));
    let _ = log::set_logger(&LOG);
    log::set_max_level(log::LevelFilter::Warn);
    LOG.0.lock().unwrap().clone()
}

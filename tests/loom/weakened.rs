//! Shows that the models can fail: each test weakens one needed ordering, and expects a model to
//! notice. The model runs in a child process, because loom may abort when it finds a fault.

use std::path::Path;
use std::process::Command;

/// Makes the one line of `file` that contains `code` relaxed, and runs the model `model`.
#[track_caller]
fn assert_noticed(file: &str, code: &str, model: &str) {
    let source = std::fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join(file)).unwrap();
    assert_eq!(source.matches(code).count(), 1, "{file} must have `{code}` once");
    let line = 1 + source.lines().position(|line| line.contains(code)).unwrap();

    let output = Command::new(std::env::current_exe().unwrap())
        .args(["--exact", "--nocapture", &format!("models::{model}")])
        .env("WEAKEN", format!("{file}:{line}"))
        .output()
        .unwrap();
    let stderr = String::from_utf8_lossy(&output.stderr);
    assert!(!output.status.success(), "{model} passes without the ordering at {file}:{line}");
    assert!(stderr.contains("Causality violation"), "{model} found no data race: {stderr}");
}

#[test]
fn the_fence_after_a_done_word() {
    let model = "done_word::results_are_whole_once_acquired";
    assert_noticed("src/sys/fence.rs", "sync::fence(", model);
}

#[test]
fn the_store_that_publishes_a_slot() {
    let model = "slots::kept_frames_come_in_order";
    assert_noticed("src/memory/slots.rs", "entry.state.store(published_state", model);
}

#[test]
fn the_store_that_ends_a_loan() {
    let model = "slots::each_frame_is_lent_whole_or_counted_as_untaken";
    assert_noticed("src/memory/loan.rs", "entry.state.store(FREE", model);
}

#[test]
fn the_store_that_releases_a_capture_buffer() {
    let model = "pool::buffers_pass_back_and_forth";
    assert_noticed("src/memory/pool.rs", "state.store(FREE", model);
}

#[test]
fn the_fence_between_a_job_and_the_opening_of_the_gate() {
    assert_noticed("src/sys/fence.rs", "sync::fence(", "gate::a_graph_waits_for_its_job");
}

#[test]
fn the_increment_of_an_event_count() {
    let model = "event_count::a_new_epoch_shows_what_the_notifier_wrote";
    assert_noticed("src/sys/event_count.rs", "notifications.fetch_add(", model);
}

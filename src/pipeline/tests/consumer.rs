//! What a consumer sees, and that it cannot disturb the frame thread.

use assert_no_alloc::{assert_no_alloc, violation_count};

use super::*;
use crate::TensorType;

#[test]
fn results_that_are_held_for_ever_never_change_and_cost_no_frame() {
    let mut live = small_on_cpu(u64::MAX).prepare().unwrap().start();
    let held = [next_frame(&mut live), next_frame(&mut live)];
    let before = held.each_ref().map(Results::of);
    assert_eq!(live.wait(WAIT_LIMIT).unwrap_err().kind(), ErrorKind::TooManyLoans);

    wait_for_fates(&live, held[1].number() + 300);
    assert_eq!(live.stop().unwrap().frames().missed(), 0);
    assert!(held.each_ref().map(Results::of) == before);
}

#[test]
fn a_late_consumer_gets_the_kept_frames_and_the_newest() {
    let mut live = small_on_cpu(50).keep(30..31).keep(4..=4).prepare().unwrap().start();
    wait_for_fates(&live, 50);
    for number in [4, 30, 49] {
        assert_eq!(next_frame(&mut live).number(), number);
    }
    assert!(matches!(next_event(&mut live), Next::End));
}

#[test]
fn an_unpaced_run_that_keeps_all_shows_every_frame_in_order() {
    let ready = small_on_cpu(200).keep(..).prepare().unwrap();
    let (numbers, report) = run_collecting(ready, Frame::number);
    assert_eq!(numbers, Vec::from_iter(0..200));
    assert_adds_up(report.frames(), 200);
}

#[test]
fn kept_frames_that_nobody_takes_cost_frames_but_block_nothing() {
    const SLOTS: u64 = 4;
    let source = Source::synthetic().size(16, 16).fps(1000.0);
    let live = Pipeline::new(source).backend(Backend::Cpu).keep(..).prepare().unwrap().start();
    eventually(|| live.progress().frames.processed() >= SLOTS);
    wait_for_fates(&live, live.progress().frames.total + 20);

    let fates = live.stop().unwrap().frames();
    assert_eq!(fates.processed(), SLOTS);
    assert!(fates.skipped + fates.lost >= 20, "{fates}");
}

#[test]
fn a_pipeline_can_be_dropped_at_any_point() {
    drop(small_on_cpu(u64::MAX).prepare().unwrap());
    drop(small_on_cpu(u64::MAX).keep(..).prepare().unwrap().start());

    let slow = Pipeline::new(Source::synthetic().size(16, 16).fps(0.001)).backend(Backend::Cpu);
    let mut live = slow.prepare().unwrap().start();
    assert_eq!(next_frame(&mut live).number(), 0);
    assert!(matches!(live.wait(Duration::from_millis(1)), Ok(Next::Timeout)));
    assert_eq!(live.stop().unwrap().frames().total, 1);
}

/// Returns a black frame of 40×33 with one white pixel at (35, 9), which lies in a partial tile. The
/// frame before it was all black.
fn frame_with_one_white_pixel() -> Frame {
    let mut frames = vec![0; 2 * 40 * 33];
    frames[40 * 33 + 40 * 9 + 35] = 255;
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, frames).unwrap();

    let source = Source::file(file.path()).size(40, 33).format(PixelFormat::Grey);
    let pipeline = cpu_pipeline(source, 2)
        .tensor(TensorSpec::new(40, 40).element(TensorType::F32))
        .unpaced(true)
        .keep(..);
    let mut live = pipeline.prepare().unwrap().start();
    wait_for_frame(&mut live, |frame| frame.number() == 1)
}

#[test]
fn results_are_typed_and_in_the_frames_own_coordinates() {
    let frame = frame_with_one_white_pixel();
    assert!(frame.is_on_time());
    assert_eq!(frame.size(), (40, 33));
    assert_eq!(frame.copy_rgb().unwrap()[3 * (40 * 9 + 35)..][..4], [255, 255, 255, 0]);

    let corners: Vec<_> = frame.corners().unwrap().map(|it| (it.x, it.y, it.score)).collect();
    assert_eq!(corners, [(35, 9, 254)]);

    let tensor = frame.tensor().unwrap();
    assert_eq!(tensor.shape(), [1, 3, 40, 40]);
    assert_eq!(tensor.letterbox().offset(), (0, 3));
    assert_eq!(tensor.as_f16_bits(), None);
    assert_eq!(tensor.as_f32().unwrap()[40 * 12 + 35], 1.0);

    let stats = frame.stats().unwrap();
    let pixels = 40.0 * 33.0;
    assert_eq!(stats.mean_luma(), 255.0 / pixels);
    assert_eq!(stats.mean_rgb(), [255.0 / pixels; 3]);
    assert_eq!(stats.clipped_dark(), 1319.0 / pixels);
    assert_eq!(stats.clipped_bright(), 1.0 / pixels);
    assert_eq!(stats.sharpness(), 4.0 * 255.0 * 255.0 / pixels);
    assert_eq!(stats.tiles(), (2, 2));
    assert_eq!(Vec::from_iter(stats.changes()), [0.0, 255.0 / (8.0 * 32.0), 0.0, 0.0]);
}

#[test]
fn a_branch_that_is_off_has_no_result() {
    let mut live = small_on_cpu(1).branches([Branch::Corners]).prepare().unwrap().start();
    let frame = next_frame(&mut live);
    assert!(frame.corners().is_some());
    assert!(frame.tensor().is_none());
    assert!(frame.stats().is_none());
}

#[test]
fn frames_and_pipelines_can_go_to_other_threads() {
    fn assert_send_and_sync(_: &(impl Send + Sync)) {}

    let ready = small_on_cpu(1).prepare().unwrap();
    assert_send_and_sync(&ready);
    let mut live = ready.start();
    assert_send_and_sync(&live);
    let frame = next_frame(&mut live);
    assert_send_and_sync(&frame);
    assert_eq!(std::thread::spawn(move || frame.number()).join().unwrap(), 0);
}

#[test]
fn waiting_for_a_frame_allocates_nothing() {
    for is_measured in [false, true] {
        let mut pipeline = small_on_cpu(20).keep(..);
        if is_measured {
            pipeline = pipeline.end_to_end_deadline(HOUR);
        }
        let mut live = pipeline.prepare().unwrap().start();
        if is_measured {
            // The first measured loan opens this thread's counters.
            drop(next_frame(&mut live));
        }
        for _ in 0..10 {
            let frame = assert_no_alloc(|| next_frame(&mut live));
            if !is_measured {
                assert_no_alloc(|| drop(frame));
            }
        }
        assert_eq!(violation_count(), 0, "measured: {is_measured}");
    }
}

//! What a consumer sees, and what it cannot do to the frame thread.

use super::*;
use crate::{Branch, ErrorKind, Frame, Live, Next, PixelFormat, TensorType};

pub(super) fn next_frame(live: &mut Live) -> Frame {
    match live.wait(WAIT_LIMIT).unwrap() {
        Next::Frame(frame) => frame,
        other => panic!("{other:?}"),
    }
}

fn wait_for_fates(live: &Live, total: u64) {
    eventually(|| live.progress().frames.total >= total);
}

pub(super) fn contents(frame: &Frame) -> impl PartialEq + use<> {
    let stats = frame.stats().unwrap();
    let corners = frame.corners().unwrap().collect::<Vec<_>>();
    let tensor = frame.tensor().unwrap().copy_bytes().unwrap();
    (
        frame.copy_rgb().unwrap(),
        tensor,
        corners,
        *stats.histogram(),
        stats.changes().collect::<Vec<_>>(),
    )
}

#[test]
fn results_kept_for_ever_never_change_and_cost_no_frame() {
    let mut live = on_cpu(u64::MAX).prepare().unwrap().start();
    let held = [next_frame(&mut live), next_frame(&mut live)];
    let before = held.each_ref().map(contents);
    assert_eq!(live.wait(WAIT_LIMIT).unwrap_err().kind(), ErrorKind::TooManyLoans);
    wait_for_fates(&live, held[1].number() + 300);
    let fates = live.stop().unwrap().frames();
    assert_eq!(fates.on_time, fates.total);
    assert!(held.each_ref().map(contents) == before);
}

#[test]
fn a_late_consumer_gets_the_kept_frames_and_the_newest() {
    let mut live = on_cpu(50).keep(30..31).keep(4..=4).prepare().unwrap().start();
    wait_for_fates(&live, 50);
    assert_eq!([(); 3].map(|()| next_frame(&mut live).number()), [4, 30, 49]);
    assert!(matches!(live.wait(WAIT_LIMIT), Ok(Next::End)));
}

#[test]
fn an_unpaced_run_that_keeps_all_shows_every_frame_in_order() {
    let mut numbers = Vec::new();
    on_cpu(200).keep(..).prepare().unwrap().run(|frame| numbers.push(frame.number())).unwrap();
    assert_eq!(numbers, Vec::from_iter(0..200));
}

#[test]
fn kept_frames_that_nobody_takes_cost_frames_but_block_nothing() {
    let source = Source::synthetic().size(16, 16).fps(1000.0);
    let live = Pipeline::new(source).backend(Backend::Cpu).keep(..).prepare().unwrap().start();
    while live.progress().frames.processed() < 4 {
        wait_for_fates(&live, live.progress().frames.total + 1);
    }
    wait_for_fates(&live, live.progress().frames.total + 20);
    let fates = live.stop().unwrap().frames();
    assert_adds_up(fates);
    assert_eq!(fates.processed(), 4);
}

#[test]
fn a_pipeline_can_be_dropped_at_any_point() {
    drop(on_cpu(u64::MAX).prepare().unwrap());
    drop(on_cpu(u64::MAX).keep(..).prepare().unwrap().start());
    let slow = Pipeline::new(Source::synthetic().size(16, 16).fps(0.001)).backend(Backend::Cpu);
    let mut live = slow.prepare().unwrap().start();
    assert_eq!(next_frame(&mut live).number(), 0);
    assert!(matches!(live.wait(Duration::from_millis(1)), Ok(Next::Timeout)));
    assert_eq!(live.stop().unwrap().frames().total, 1);
}

#[test]
fn results_are_typed_and_in_the_frames_own_coordinates() {
    // Two frames of 40×33 at level 0. The second has one bright pixel, in a partial tile.
    let mut frames = vec![0; 2 * 40 * 33];
    frames[40 * 33 + 40 * 9 + 35] = 255;
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, frames).unwrap();
    let source = Source::file(file.path()).size(40, 33).format(PixelFormat::Grey);
    let pipeline = Pipeline::new(source).tensor(TensorSpec::new(40, 40).element(TensorType::F32));
    let mut live = pipeline
        .backend(Backend::Cpu)
        .unpaced(true)
        .deadline(HOUR)
        .keep(..)
        .prepare()
        .unwrap()
        .start();
    let [_, frame] = [(); 2].map(|()| next_frame(&mut live));

    assert!(frame.is_on_time() && frame.size() == (40, 33));
    assert_eq!(
        frame
            .corners()
            .unwrap()
            .map(|corner| (corner.x, corner.y, corner.score))
            .collect::<Vec<_>>(),
        [(35, 9, 254)]
    );
    assert_eq!(frame.copy_rgb().unwrap()[3 * (40 * 9 + 35)..][..4], [255, 255, 255, 0]);
    let tensor = frame.tensor().unwrap();
    assert_eq!(
        (tensor.shape(), tensor.letterbox().offset(), tensor.as_f16_bits()),
        ([1, 3, 40, 40], (0, 3), None)
    );
    assert_eq!(tensor.as_f32().unwrap()[40 * 12 + 35], 1.0);
    let stats = frame.stats().unwrap();
    let pixels = 40.0 * 33.0;
    assert_eq!((stats.mean_luma(), stats.mean_rgb()), (255.0 / pixels, [255.0 / pixels; 3]));
    assert_eq!((stats.clipped_dark(), stats.clipped_bright()), (1319.0 / pixels, 1.0 / pixels));
    assert_eq!(stats.sharpness(), 4.0 * 255.0 * 255.0 / pixels);
    assert_eq!(
        (stats.tiles(), stats.changes().collect()),
        ((2, 2), vec![0.0, 255.0 / (8.0 * 32.0), 0.0, 0.0])
    );
}

#[test]
fn a_branch_that_is_off_has_no_result() {
    let frame = next_frame(&mut on_cpu(1).branches([Branch::Corners]).prepare().unwrap().start());
    assert!(frame.corners().is_some() && frame.tensor().is_none() && frame.stats().is_none());
}

#[test]
fn frames_and_pipelines_can_go_to_other_threads() {
    fn shared<T: Send + Sync>(value: T) -> T {
        value
    }
    let mut live = shared(shared(on_cpu(1).prepare().unwrap()).start());
    let frame = shared(next_frame(&mut live));
    assert_eq!(std::thread::spawn(move || frame.number()).join().unwrap(), 0);
}

#[test]
fn waiting_for_a_frame_allocates_nothing() {
    use assert_no_alloc::{assert_no_alloc, violation_count};

    for is_measured in [false, true] {
        let mut pipeline = on_cpu(20).keep(..);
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

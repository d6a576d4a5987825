//! Whatever goes wrong, and whenever the run is stopped, every frame has one fate.

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::*;
use crate::testing::cuda::{OK, UNKNOWN};
use crate::{Next, Wait};

proptest! {
    #![proptest_config(Config { cases: 96, rng_seed: RngSeed::Fixed(2), failure_persistence: None, ..Config::default() })]

    #[test]
    fn the_fates_add_up_under_any_overload(
        fps in prop::sample::select(&[2000.0, 10_000.0, 100_000.0][..]),
        frames in 1..120_u64,
        stalls_us in prop::collection::vec(prop_oneof![4 => 0..200_u64, 1 => 0..8000_u64], 1..12),
        deadline_us in 1..3000_u64,
        fails_at in prop::option::weighted(0.3, 0..10_usize),
        stops_after_us in prop::option::weighted(0.3, 0..10_000_u64),
        (is_kept, sleeps) in any::<(bool, bool)>(),
    ) {
        let script = Script::new(move |step| {
            if !step.text.starts_with("cuGraphLaunch") {
                return OK;
            }
            std::thread::sleep(Duration::from_micros(stalls_us[step.repeat % stalls_us.len()]));
            // The set-up's log is longer than that of ten frames before its first graph.
            if Some(step.repeat) == fails_at && step.index < 50 { UNKNOWN } else { OK }
        });
        let pipeline = Pipeline::new(Source::synthetic().size(16, 16).fps(fps))
            .tensor(TensorSpec::new(1, 1))
            .frames(frames)
            .deadline(Duration::from_micros(deadline_us))
            .hang_limit(HOUR)
            .wait(if sleeps { Wait::Hybrid } else { Wait::Spin })
            .keep(0..if is_kept { frames } else { 0 });
        let ready = pipeline.prepare_with(script.driver()).unwrap();
        script.take_log();
        let mut live = ready.start();
        match stops_after_us {
            Some(after) => std::thread::sleep(Duration::from_micros(after)),
            None => while !matches!(live.wait(HOUR).unwrap(), Next::End) {
                std::thread::sleep(Duration::from_millis(1));
            },
        }
        let ending = live.stop();
        let report = ending.as_ref().unwrap_or_else(Failure::report);

        let fates = report.frames();
        assert_adds_up(fates);
        assert_causes_add_up(report);
        let finished = script.take_log().iter().filter(|step| *step == "kernel(stats)").count() as u64;
        prop_assert_eq!((fates.processed(), report.latency().count), (finished, finished));
        prop_assert_eq!(fates.failed, u64::from(ending.is_err()));
        prop_assert!(fates.total == frames || fates.total < frames && (ending.is_err() || stops_after_us.is_some()));
        prop_assert_eq!(fates.late > 0, report.latency().max > Some(Duration::from_micros(deadline_us)));
        prop_assert!(script.state().inventory.is_empty());
    }
}

#[test]
fn a_full_record_queue_loses_detail_but_no_count() {
    use crate::backend::cpu::CpuEngine;
    use crate::image::FrameFormat;
    use crate::memory::{Allocator, Pool, Slots};
    use crate::pipeline::realtime::FrameLoop;
    use crate::plan::Layout;
    use crate::source::{Pace, Playback, Scene};
    use crate::timing::SharedCounters;

    let format = FrameFormat::new(crate::PixelFormat::Grey, (16, 16), None).unwrap();
    let layout = Layout::new(format.clone(), &[crate::Branch::Stats], TensorSpec::default(), 20);
    let layout = std::sync::Arc::new(layout.unwrap());
    let pool = Pool::new(&Allocator::Plain, 256).unwrap();
    let scene = Box::new(Scene::new(&format));
    let mut source = Playback::start(pool, Pace::Unpaced, Some(100), scene);
    let (mut records, unread) = rtrb::RingBuffer::new(8);
    let counters = SharedCounters::default();
    std::thread::scope(|scope| {
        source.helpers.into_iter().for_each(|(_, body)| _ = scope.spawn(body));
        let frame_loop = FrameLoop {
            save_queue: None,
            deadline_tracker: None,
            tuning: Default::default(),
            receiver: source.receiver.as_mut(),
            control: source.control.as_ref(),
            slots: &Slots::new(&Allocator::Plain, layout.clone(), 3, 1).unwrap(),
            engine: &mut CpuEngine::new(layout.clone(), false).unwrap(),
            records: &mut records,
            shared_counters: &counters,
            consumer: &Default::default(),
            deadline: u64::MAX,
            frame_wait: Default::default(),
            is_unpaced: true,
            kept: &[],
            meter: crate::sys::usage::Meter::new(),
        };
        frame_loop.run().unwrap();
    });
    assert_eq!(
        (counters.read().fates().on_time, unread.slots(), counters.read().records_dropped),
        (100, 8, 92)
    );
}

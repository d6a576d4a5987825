//! Named tensors, and runs without the picture. The self-test checks their values.
#![allow(unsafe_code)]

use std::sync::{Arc, Mutex};

use super::support::script::{assert_all_freed, start_blocked_in};
use super::*;
use crate::testing::cuda::Gpu;
use crate::{ChannelOrder, Fit, Flip, TensorLayout, TensorMemory, TensorType};

/// Returns a pipeline of 64×48 frames with the tensors `a` and `b`. Each reads half of the rows.
fn with_two_tensors(frames: u64) -> Pipeline {
    let bytes = TensorSpec::new(16, 12).element(TensorType::U8).layout(TensorLayout::Nhwc);
    small(frames)
        .named_tensor("a", TensorSpec::new(16, 16))
        .named_tensor("b", bytes.order(ChannelOrder::Grey))
}

/// Returns the kernels that one frame runs under `--submit streams`, and the events that they wait for.
fn frame_steps(pipeline: Pipeline, gpu: Gpu) -> Vec<String> {
    let script = Script::new(|_| OK);
    script.state().gpu = gpu;
    run_scripted(pipeline.frames(1).submit(Submit::Streams), script).unwrap();
    let mut steps = script.take_log();
    steps.retain(|step| step.starts_with("kernel") || step.starts_with("cuStreamWaitEvent"));
    assert_all_freed(script);
    steps
}

#[test]
fn named_tensors_replace_the_default_and_are_found_and_timed_by_name() {
    let ready = with_two_tensors(2).backend(Backend::Cpu).branches([Branch::Stats]).prepare();
    let (frames, report) = run_collecting(ready.unwrap(), |frame| {
        assert_eq!(frame.tensor().unwrap().name(), "a");
        assert!(frame.named_tensor("tensor").is_none());
        assert_eq!(frame.named_tensor("b").unwrap().bytes().unwrap().len(), 16 * 12);
        frame.tensors().map(|tensor| tensor.shape()).collect::<Vec<_>>()
    });
    assert_eq!(frames[0], [[1, 3, 16, 16], [1, 12, 16, 1]]);

    let json = json(&report);
    assert_eq!(json["work"]["branches"], serde_json::json!(["a", "b", "stats"]));
    assert_eq!(
        json["work"]["tensors"][0]["affine"],
        serde_json::json!([[4.0, 0.0, 0.0], [0.0, 4.0, -8.0]])
    );
    assert_says(format!("{report:#}"), &["\n  a  ", "\n  b  "]);
}

#[test]
fn a_slow_tensor_is_blamed_under_its_name() {
    let script = Script::new(|step| {
        // The frame's second tensor kernel is that of `b`.
        if step.text == "kernel(tensor)" && step.repeat == 2 * 90 + 1 {
            stall_past_deadline();
        }
        OK
    });
    let report = run_scripted(with_two_tensors(100).submit(Submit::Streams), script).unwrap();
    assert_says(only_miss(&report), &["(b)"]);
}

#[test]
fn a_tensor_is_lent_early_by_itself_while_the_rest_of_the_frame_is_unpacked() {
    let pipeline = with_two_tensors(1).submit(Submit::Streams).omit_picture(true).early("b");
    let (mut live, unblock) = start_blocked_in("cuStreamSynchronize(stream 1)", pipeline);
    let Next::Early(early) = next_event(&mut live) else { panic!("no early result") };
    assert_eq!(early.tensors().map(|tensor| tensor.name()).collect::<Vec<_>>(), ["b"]);
    // `tensor` always means the first, and never whichever is ready.
    assert!(early.tensor().is_none());
    drop(unblock);
}

#[test]
fn tensors_start_before_unpack_ends_only_where_that_gains_time() {
    let lean = || small(1).branches([Branch::Tensor, Branch::Stats]).omit_picture(true);
    let one_pass = [
        "kernel(unpack)",
        "cuStreamWaitEvent(stream 2, event 0)",
        "kernel(stats)",
        "cuStreamWaitEvent(stream 1, event 0)",
        "kernel(tensor)",
    ];
    let two_passes = [
        "kernel(unpack)",
        "kernel(unpack)",
        "cuStreamWaitEvent(stream 1, event 1)",
        "kernel(tensor)",
        "cuStreamWaitEvent(stream 2, event 0)",
        "kernel(stats)",
    ];
    let on_device = TensorSpec::new(16, 16).memory(TensorMemory::Device);
    assert_eq!(frame_steps(lean(), Gpu::XAVIER_NX), one_pass);
    assert_eq!(frame_steps(lean().early("tensor"), Gpu::XAVIER_NX), two_passes);
    assert_eq!(frame_steps(lean(), Gpu::GTX_1080), two_passes);
    assert_eq!(frame_steps(lean().tensor(on_device), Gpu::GTX_1080), one_pass);
    // An early frame lends the picture too, unless that is omitted.
    assert_eq!(frame_steps(lean().early("tensor").omit_picture(false), Gpu::GTX_1080), one_pass);
}

#[test]
fn a_stage_of_two_passes_runs_in_every_submit_mode() {
    for submit in SUBMIT_MODES {
        let source = Source::synthetic().size(64, 48).rotate(270);
        let pipeline = Pipeline::new(source).frames(5).unpaced(true).deadline(HOUR).submit(submit);
        let script = Script::new(|_| OK);
        assert_eq!(run_scripted(pipeline, script).unwrap().frames().on_time, 5);
        assert_eq!(script.take_log().iter().filter(|step| *step == "kernel(remap)").count(), 5);
    }
}

#[test]
fn an_omitted_picture_is_not_lent_and_changes_no_result() {
    let run = |omits| {
        let ready = small_on_cpu(3).keep(..).omit_picture(omits).prepare().unwrap();
        run_collecting(ready, |frame| {
            let picture = frame.device_picture();
            assert_eq!(
                [picture.luma == 0, picture.rgb == 0, frame.copy_rgb().is_err()],
                [omits; 3]
            );
            let stats = frame.stats().unwrap();
            let changes: Vec<_> = stats.changes().collect();
            (frame.tensor().unwrap().copy_bytes().unwrap(), stats.mean_rgb(), changes)
        })
    };
    let (kept, _) = run(false);
    let (omitted, report) = run(true);
    assert!(kept.len() == 3 && kept == omitted);
    assert_eq!(json(&report)["work"]["picture"], serde_json::json!(["luma"]));
}

#[test]
fn custom_code_keeps_the_picture_and_waits_for_every_tensor() {
    let given = Arc::new(Mutex::new(None));
    let noted = given.clone();
    // SAFETY: the branch enqueues nothing.
    let pipeline = unsafe {
        with_two_tensors(1).branches([]).omit_picture(true).cuda_branch("mine", 4, move |given| {
            *noted.lock().unwrap() =
                Some((given.picture.rgb, given.tensor, given.tensors().to_vec()));
            Ok(())
        })
    };
    let script = Script::new(|_| OK);
    let ready = pipeline.prepare_with(script.driver()).unwrap();
    script.take_log();
    let (frames, _) = run_collecting(ready, |frame| {
        frame.tensors().map(|tensor| tensor.device_address()).collect::<Vec<_>>()
    });

    let (rgb, first, all) = given.lock().unwrap().take().unwrap();
    assert_ne!(rgb, 0);
    assert_eq!((first, &all), (Some(frames[0][0]), &frames[0]));
    let waits = [1, 2].map(|stream| {
        format!("cuEventRecord(event 1, stream {stream}) cuStreamWaitEvent(stream 3, event 1)")
    });
    assert_says(script.take_log().join(" "), &[&waits.join(" ")]);
}

#[test]
fn a_bright_spot_in_a_tensor_maps_back_to_its_place_on_the_sensor() {
    let folder = tempfile::tempdir().unwrap();
    let calibration = folder.path().join("lens.yaml");
    let text = "image_width: 400\nimage_height: 300\nK: [300, 0, 200, 0, 300, 150, 0, 0, 1]\n\
                D: [-0.3, 0.1, 0, 0, 0]\n";
    std::fs::write(&calibration, text).unwrap();
    let saved = folder.path().join("a.frames");
    let spot = folder.path().join("spot.grey");
    let mut pixels = vec![0; 200 * 150];
    pixels[40 * 200 + 160] = 255;
    std::fs::write(&spot, pixels).unwrap();

    let brightest_on_sensor = |pipeline: Pipeline| {
        let spec = TensorSpec::new(200, 200).element(TensorType::U8).order(ChannelOrder::Grey);
        let pipeline = pipeline.named_tensor("t", spec.fit(Fit::Stretch).region(3, 5, 100, 170));
        let (points, report) = run_collecting(pipeline.prepare().unwrap(), |frame| {
            let tensor = frame.tensor().unwrap();
            let levels = tensor.bytes().unwrap();
            let index = (0..levels.len()).max_by_key(|&index| levels[index]).unwrap();
            tensor.letterbox().to_sensor((index % 200) as f32 + 0.5, (index / 200) as f32 + 0.5)
        });
        // A scale and an offset would be wrong here.
        assert!(json(&report)["sources"][0]["tensor_to_sensor"].is_null());
        points[0]
    };
    let source = Source::file(&spot).size(200, 150).undistort(&calibration).crop(9, 7, 190, 120);
    let source = source.rotate(90).flip(Flip::Horizontal);
    let (x, y) = brightest_on_sensor(cpu_pipeline(source, 1).save(&saved));
    assert!((x - 160.5).hypot(y - 40.5) < 0.75, "{x}, {y}");

    // Saved frames bring their lens and their view with them.
    std::fs::remove_file(calibration).unwrap();
    assert_eq!(brightest_on_sensor(cpu_pipeline(Source::file(&saved), 1)), (x, y));
    assert_ne!(
        brightest_on_sensor(cpu_pipeline(Source::file(&saved).keep_distortion(), 1)),
        (x, y)
    );
}

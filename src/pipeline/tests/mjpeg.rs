//! A scripted camera that sends MJPEG.

use jpeg_encoder::{ColorType, Encoder, SamplingFactor};

use super::camera::{camera, pipeline, prepare, refusal, run};
use super::*;
use crate::pipeline::Hooks;
use crate::testing::camera::{SIZE, ScriptedCamera};

fn gradient((width, height): (u32, u32)) -> Vec<u8> {
    (0..width * height)
        .flat_map(|at| [at % width / 4, at / width / 2, 90].map(|level| level as u8))
        .collect()
}

fn jpeg(size: (u32, u32), sampling: SamplingFactor) -> Vec<u8> {
    let mut jpeg = Vec::new();
    let mut encoder = Encoder::new(&mut jpeg, 95);
    encoder.set_sampling_factor(sampling);
    encoder.set_restart_interval(53);
    encoder.encode(&gradient(size), size.0 as u16, size.1 as u16, ColorType::Rgb).unwrap();
    jpeg
}

/// As a webcam sends it: no JFIF segment, no Huffman tables, and padding at the end.
fn bare(jpeg: &[u8]) -> Vec<u8> {
    let mut bare = jpeg[..2].to_vec();
    let mut rest = &jpeg[2..];
    while rest[1] != 0xda {
        let (segment, after) =
            rest.split_at(2 + usize::from(u16::from_be_bytes([rest[2], rest[3]])));
        bare.extend(segment.iter().filter(|_| ![0xe0, 0xc4].contains(&segment[1])));
        rest = after;
    }
    assert!(jpeg.len() - bare.len() - rest.len() > 400, "there were no tables to take out");
    [&bare, rest, &[0; 99]].concat()
}

#[test]
fn frames_are_decoded_with_or_without_their_tables_in_a_span_of_their_own() {
    let [wide, square] =
        [SamplingFactor::R_4_2_2, SamplingFactor::R_4_2_0].map(|sampling| jpeg(SIZE, sampling));
    for jpeg in [bare(&wide), bare(&square), wide] {
        let device = ScriptedCamera::new(|state| state.jpegs = vec![jpeg]);
        // One frame, since after a skip the span is that of the frame that was skipped.
        let ready = prepare(pipeline(camera(), 1), &device, Hooks::default()).unwrap();
        let mut worst = None;
        assert_says(ready.plan(), &["848x480 mjpeg", "1221120 bytes a frame, decoded from MJPEG"]);
        let report = ready.run(|frame| {
            let errors = frame
                .copy_rgb()
                .unwrap()
                .into_iter()
                .zip(gradient(SIZE))
                .map(|(got, wanted)| got.abs_diff(wanted));
            worst = worst.max(errors.max());
        });
        assert!(worst.unwrap() <= 5, "{worst:?}");
        let report = json(&report.unwrap());
        let decoding =
            report["spans"].as_array().unwrap().iter().find(|span| span["name"] == "decoding");
        assert!(decoding.unwrap()["took_us"]["max"].as_f64() > Some(0.0));
        assert_eq!(
            (&report["frames"]["total"], &report["frames"]["corrupt"]),
            (&1.into(), &0.into())
        );
    }
}

#[test]
fn empty_images_before_the_real_one_are_passed_over_and_their_tables_kept() {
    const EMPTY: &[u8] = b"\xff\xd8\xff\xd9";
    let good = jpeg(SIZE, SamplingFactor::R_4_2_2);
    let tables_start = good.windows(2).position(|marker| marker == b"\xff\xdb").unwrap();
    let tables_end = tables_start + 2 + usize::from(good[tables_start + 3]);
    let without_tables = [&good[..tables_start], &good[tables_end..]].concat();
    let picture = |sent: Vec<u8>| {
        let device = ScriptedCamera::new(|state| state.jpegs = vec![sent]);
        let mut rgb = None;
        let ready = prepare(pipeline(camera(), 1), &device, Hooks::default()).unwrap();
        ready.run(|frame| rgb = frame.copy_rgb().ok()).unwrap();
        rgb
    };
    let expected = picture(good.clone());
    assert!(expected.is_some() && picture(without_tables.clone()) != expected);
    for parts in [
        &[EMPTY, &good][..],
        &[EMPTY, &[0; 7], EMPTY, &[0xff; 3], &good],
        &[&EMPTY[..2], &good],
        &[&EMPTY[..2], &good[tables_start..tables_end], &EMPTY[2..], &without_tables],
    ] {
        assert!(picture(parts.concat()) == expected, "{:x?}", parts[0]);
    }
    assert!(picture(EMPTY.repeat(9)).is_none());
}

#[test]
fn frames_that_do_not_decode_are_corrupt() {
    let good = jpeg(SIZE, SamplingFactor::R_4_2_2);
    let cut = good[..good.len() / 2].to_vec();
    let other_size = jpeg((480, 848), SamplingFactor::R_4_2_2);
    let jpegs = vec![good.clone(), cut, other_size, good, vec![0xff; 999]];
    let fates = run(camera().mjpeg(), 10, |state| state.jpegs = jpegs).unwrap().frames();
    assert_eq!((fates.total, fates.corrupt, fates.on_time + fates.skipped), (10, 6, 4));
}

#[test]
fn mjpeg_is_no_zero_copy_and_not_every_camera_has_it() {
    let refusal = |source, jpegs| refusal(source, |state| state.jpegs = jpegs);
    assert_says(
        refusal(camera().strict_zero_copy(true), vec![vec![0]]),
        &["decoding is a copy", "no other mode that would do"],
    );
    assert_says(refusal(camera().mjpeg(), Vec::new()), &["does not offer mjpeg"]);
}

#[test]
fn frames_that_never_decode_are_an_outage() {
    let failure = run(camera().reconnect(false), 1000, |state| {
        state.jpegs = vec![jpeg(SIZE, SamplingFactor::R_4_2_2)[..200].to_vec()];
        state.interval = Some(crate::base::time::SECOND);
    });
    assert_says(failure.unwrap_err(), &["has sent no good frame for 3.00 s"]);
}

//! A scripted camera that sends MJPEG.

use jpeg_encoder::{ColorType, Encoder, SamplingFactor};

use super::support::camera::{camera, prepare_on, run_camera, set_up_error};
use super::*;
use crate::Ready;
use crate::base::time::SECOND;
use crate::testing::camera::{SIZE, ScriptedCamera};

// JPEG's markers.
const START_OF_IMAGE: &[u8] = b"\xff\xd8";
const END_OF_IMAGE: &[u8] = b"\xff\xd9";
const JFIF: &[u8] = b"\xff\xe0";
const HUFFMAN_TABLE: &[u8] = b"\xff\xc4";
const QUANTIZATION_TABLE: &[u8] = b"\xff\xdb";
const START_OF_SCAN: &[u8] = b"\xff\xda";

/// Returns an RGB picture whose red rises to the right, and whose green rises downwards.
fn gradient((width, height): (u32, u32)) -> Vec<u8> {
    let mut rgb = Vec::new();
    for y in 0..height {
        for x in 0..width {
            rgb.extend([(x / 4) as u8, (y / 2) as u8, 90]);
        }
    }
    rgb
}

fn jpeg(size: (u32, u32), sampling: SamplingFactor) -> Vec<u8> {
    let mut jpeg = Vec::new();
    let mut encoder = Encoder::new(&mut jpeg, 95);
    encoder.set_sampling_factor(sampling);
    encoder.set_restart_interval(53);
    encoder.encode(&gradient(size), size.0 as u16, size.1 as u16, ColorType::Rgb).unwrap();
    jpeg
}

/// Returns the length of the segment with which `bytes` begins, including its marker.
fn segment_length(bytes: &[u8]) -> usize {
    2 + usize::from(u16::from_be_bytes([bytes[2], bytes[3]]))
}

/// Returns the image as a webcam sends it: with no JFIF segment or Huffman tables, and padded.
fn as_from_webcam(jpeg: &[u8]) -> Vec<u8> {
    let mut header = START_OF_IMAGE.to_vec();
    let mut rest = &jpeg[START_OF_IMAGE.len()..];
    while !rest.starts_with(START_OF_SCAN) {
        let (segment, after) = rest.split_at(segment_length(rest));
        if !segment.starts_with(JFIF) && !segment.starts_with(HUFFMAN_TABLE) {
            header.extend(segment);
        }
        rest = after;
    }
    assert!(jpeg.len() - header.len() - rest.len() > 400, "there were no tables to take out");
    [&header, rest, &[0; 99]].concat()
}

/// Prepares a run of one frame, on a camera that sends these bytes.
fn prepare_one_frame(jpeg: Vec<u8>) -> Ready {
    let device = ScriptedCamera::new(|state| state.jpegs = vec![jpeg]);
    prepare_on(&device, cpu_pipeline(camera(), 1)).unwrap()
}

#[test]
fn frames_are_decoded_with_or_without_their_tables_in_a_span_of_their_own() {
    let yuv_422 = jpeg(SIZE, SamplingFactor::R_4_2_2);
    let yuv_420 = jpeg(SIZE, SamplingFactor::R_4_2_0);
    for jpeg in [as_from_webcam(&yuv_422), as_from_webcam(&yuv_420), yuv_422] {
        // The run has one frame, because after a skip the span is that of the skipped frame.
        let ready = prepare_one_frame(jpeg);
        assert_says(ready.plan(), &["848x480 mjpeg", "1221120 bytes a frame, decoded from MJPEG"]);
        let (pictures, report) = run_collecting(ready, |frame| frame.copy_rgb().unwrap());

        let errors = pictures[0].iter().zip(gradient(SIZE)).map(|(got, sent)| got.abs_diff(sent));
        let worst_error = errors.max().unwrap();
        assert!(worst_error <= 5, "{worst_error}");

        let report = json(&report);
        let decoding = items(&report["spans"]).find(|span| span["name"] == "decoding").unwrap();
        assert!(decoding["took_us"]["max"].as_f64() > Some(0.0));
        assert_eq!(report["frames"]["total"], 1);
        assert_eq!(report["frames"]["corrupt"], 0);
    }
}

#[test]
fn empty_images_before_the_real_one_are_passed_over_and_their_tables_kept() {
    let decode = |bytes: Vec<u8>| {
        let ready = prepare_one_frame(bytes);
        let (mut pictures, _) = run_collecting(ready, |frame| frame.copy_rgb().unwrap());
        pictures.pop()
    };
    let empty = &[START_OF_IMAGE, END_OF_IMAGE].concat()[..];
    let good = jpeg(SIZE, SamplingFactor::R_4_2_2);
    let table_start = good.windows(2).position(|marker| marker == QUANTIZATION_TABLE).unwrap();
    let table_end = table_start + segment_length(&good[table_start..]);
    let table = &good[table_start..table_end];
    let without_table = [&good[..table_start], &good[table_end..]].concat();

    let expected = decode(good.clone());
    assert!(expected.is_some());
    assert!(decode(without_table.clone()) != expected);
    for parts in [
        &[empty, &good][..],
        &[empty, &[0; 7], empty, &[0xff; 3], &good],
        &[START_OF_IMAGE, &good],
        &[START_OF_IMAGE, table, END_OF_IMAGE, &without_table],
    ] {
        assert!(decode(parts.concat()) == expected, "{:x?}", parts[0]);
    }
    assert!(decode(empty.repeat(9)).is_none());
}

#[test]
fn frames_that_do_not_decode_are_corrupt() {
    let good = jpeg(SIZE, SamplingFactor::R_4_2_2);
    let cut_off = good[..good.len() / 2].to_vec();
    let other_size = jpeg((480, 848), SamplingFactor::R_4_2_2);
    let jpegs = vec![good.clone(), cut_off, other_size, good, vec![0xff; 999]];
    let fates = run_camera(camera().mjpeg(), 10, |state| state.jpegs = jpegs).unwrap().frames();
    assert_eq!(fates.corrupt, 6);
    assert_eq!(fates.on_time + fates.skipped, 4);
}

#[test]
fn mjpeg_is_not_zero_copy_and_not_every_camera_has_it() {
    let strict = set_up_error(camera().strict_zero_copy(true), |state| state.jpegs = vec![vec![0]]);
    assert_says(strict, &["decoding is a copy", "no other mode that would do"]);
    assert_says(set_up_error(camera().mjpeg(), |_| {}), &["does not offer mjpeg"]);
}

#[test]
fn frames_that_never_decode_are_an_outage() {
    let outcome = run_camera(camera().reconnect(false), 1000, |state| {
        state.jpegs = vec![jpeg(SIZE, SamplingFactor::R_4_2_2)[..200].to_vec()];
        state.interval = Some(SECOND);
    });
    assert_says(outcome.unwrap_err(), &["has sent no good frame for 3.00 s"]);
}

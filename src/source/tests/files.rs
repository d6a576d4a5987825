//! Tests of files and pipes. Most cases are read both ways, and must come out the same.

use std::io::Write;
use std::os::fd::AsRawFd;
use std::sync::atomic::AtomicBool;

use crate::base::error::{ErrorKind, Result};
use crate::image::{FrameFormat, Matrix, PixelFormat};
use crate::source::file::sniff;
use crate::source::gstreamer::OpenContext;
use crate::source::settings::DEFAULT_FPS;
use crate::source::{Fetched, FrameReader, Opened, Source, SourceBackend};
use crate::{Padding, Range};

/// An endless source is read only this far.
const MAX_FRAMES_READ: usize = 7;

/// Everything that came out of a source.
#[derive(Debug, PartialEq)]
struct Reading {
    format: FrameFormat,
    fps: f64,
    frames: Vec<Vec<u8>>,
    last: Fetched,
    warnings: usize,
}

fn open(source: &Source) -> Result<Opened> {
    let context = OpenContext { open_gpu: &mut || Ok(None), are_frames_saved: false };
    source.open(&crate::sys::v4l2::real_opener(), "/".as_ref(), context)
}

fn reader_of(backend: SourceBackend) -> Box<dyn FrameReader> {
    let SourceBackend::Filled { frames, .. } = backend else { panic!("the source has no reader") };
    frames
}

fn read(source: &Source) -> Result<Reading> {
    let Opened { format, fps, warnings, backend, .. } = open(source)?;
    let mut reader = reader_of(backend);
    let mut frames = Vec::new();
    let mut frame = vec![0; format.frame_bytes()];
    let last = loop {
        match reader.next(Some(&mut frame), &AtomicBool::new(false))? {
            Fetched::Frame if frames.len() < MAX_FRAMES_READ => frames.push(frame.clone()),
            last => break last,
        }
    };
    Ok(Reading {
        format,
        fps,
        frames,
        last,
        warnings: warnings.len() + reader.take_warning().iter().count(),
    })
}

fn from_file(bytes: &[u8], configure: impl Fn(Source) -> Source) -> Result<Reading> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, bytes).unwrap();
    read(&configure(Source::file(file.path())))
}

/// Reads the bytes through a pipe, in small pieces that end anywhere.
fn from_pipe(bytes: &[u8], configure: impl Fn(Source) -> Source) -> Result<Reading> {
    let (reader, mut writer) = std::io::pipe().unwrap();
    let path = format!("/proc/self/fd/{}", reader.as_raw_fd());
    std::thread::scope(|scope| {
        scope.spawn(move || bytes.chunks(7).try_for_each(|piece| writer.write_all(piece)));
        let reading = read(&configure(Source::file(path)));
        drop(reader);
        reading
    })
}

#[track_caller]
fn both_ways(bytes: &[u8], configure: impl Fn(Source) -> Source) -> Reading {
    let reading = from_file(bytes, &configure).unwrap();
    assert_eq!(from_pipe(bytes, &configure).unwrap(), reading);
    reading
}

#[track_caller]
fn assert_refused(reading: Result<Reading>, words: &[&str]) {
    let message = reading.unwrap_err().to_string();
    assert!(words.iter().all(|word| message.contains(word)), "{message:?} lacks some of {words:?}");
}

/// Returns three different frames of so many `bytes`.
fn frames(bytes: usize) -> Vec<Vec<u8>> {
    (0..3).map(|frame| (0..bytes).map(|byte| (byte * 7 + frame) as u8).collect()).collect()
}

fn y4m(tags: &str, marker: &str, frames: &[Vec<u8>]) -> Vec<u8> {
    let body = frames.iter().flat_map(|frame| marker.bytes().chain(frame.iter().copied()));
    format!("YUV4MPEG2 {tags}\n").bytes().chain(body).collect()
}

fn no_options(source: Source) -> Source {
    source
}

#[test]
fn every_8_bit_chroma_tag_or_none_is_read_at_an_odd_size() {
    use PixelFormat::*;
    for (tag, pixels, bytes) in [
        ("", Yuv420, 503),
        ("C420", Yuv420, 503),
        ("C420jpeg XYSCSS=420JPEG", Yuv420, 503),
        ("C420mpeg2", Yuv420, 503),
        ("C420paldv", Yuv420, 503),
        ("C411", Yuv411, 513),
        ("XYSCSS=422", Yuv422, 665),
        ("C422", Yuv422, 665),
        ("C444", Yuv444, 969),
        ("Cmono", Grey, 323),
    ] {
        let reading = both_ways(
            &y4m(&format!("W17 H19 F25:1 Ip A1:1 {tag}"), "FRAME\n", &frames(bytes)),
            no_options,
        );
        assert_eq!(reading.format.pixels, pixels, "{tag}");
        assert_eq!(reading.fps, 25.0, "{tag}");
        assert_eq!(reading.warnings, 0, "{tag}");
        assert_eq!(reading.frames, frames(bytes), "{tag}");
        assert_eq!(reading.last, Fetched::End, "{tag}");
    }
    let with_alpha = both_ways(&y4m("W17 H19 C444alpha", "FRAME\n", &frames(1292)), no_options);
    assert_eq!(with_alpha.frames, frames(969));
}

#[test]
fn rates_extension_tags_and_frame_parameters_are_understood() {
    let read = |tags: &str, marker| {
        both_ways(&y4m(&format!("W16 H16 {tags}"), marker, &frames(384)), no_options)
    };
    let ntsc = read("F30000:1001 XCOLORRANGE=FULL XWho=knows", "FRAME Ip XTIME=3\n");
    assert_eq!(ntsc.fps, 30000.0 / 1001.0);
    assert_eq!(ntsc.format.range, Range::Full);
    assert_eq!(ntsc.frames, frames(384));
    assert_eq!(read("F0:0", "FRAME\n").fps, DEFAULT_FPS);
    assert_eq!(read("F25:1\r", "FRAME\r\n"), read("F25:1", "FRAME\n"));
    assert_eq!(read("It", "FRAME\n").warnings, 1);
}

#[test]
fn the_rows_that_gstreamer_pads_are_found() {
    // Strides and offsets as GStreamer 1.22 writes 18×17 and 20×17.
    for (tags, bytes, planes) in [
        ("C420 W18 H17", 576, [(0, 20), (360, 12), (468, 12)]),
        ("C422 W20 H17", 748, [(0, 20), (340, 12), (544, 12)]),
    ] {
        for count in [1, 3] {
            let reading = both_ways(&y4m(tags, "FRAME\n", &frames(bytes)[..count]), no_options);
            assert!(
                reading.format.planes().iter().map(|plane| (plane.offset, plane.stride)).eq(planes)
            );
            assert_eq!(reading.frames, frames(bytes)[..count]);
        }
    }
}

#[test]
fn raw_frames_from_gstreamer_are_refused_with_advice_that_works() {
    use PixelFormat::{Nv12, Rgb24, Yuv420};
    // Lengths, offsets and strides as GStreamer 1.22 writes them.
    for (pixels, (width, height), bytes, planes) in [
        (Yuv420, (426, 240), 154_560, vec![(0, 428), (102_720, 216), (128_640, 216)]),
        (Yuv420, (16, 17), 432, vec![(0, 16), (288, 8), (360, 8)]),
        (Nv12, (426, 240), 154_080, vec![(0, 428), (102_720, 428)]),
        (Nv12, (18, 17), 540, vec![(0, 20), (360, 20)]),
        (Rgb24, (17, 16), 832, vec![(0, 52)]),
    ] {
        let sized = |source: Source| source.size(width, height).format(pixels);
        let clip = frames(bytes).concat();
        assert_refused(from_file(&clip, sized), &["give --padding gstreamer"]);
        assert!(from_pipe(&clip[..99], sized).unwrap().warnings == 2, "a pipe has no length");

        let reading = both_ways(&clip, |source| sized(source).padding(Padding::GStreamer));
        let found = reading.format.planes().iter().map(|plane| (plane.offset, plane.stride));
        assert_eq!(found.collect::<Vec<_>>(), planes);
        assert_eq!(reading.frames, frames(bytes));
        assert_eq!(reading.warnings, 0);
    }
}

#[test]
fn hd_footage_gets_a_warning_unless_its_matrix_is_stated_or_needless() {
    let warnings = |tags: &str, bytes, configure: fn(Source) -> Source| {
        from_file(&y4m(tags, "FRAME\n", &frames(bytes)), configure).unwrap().warnings
    };
    assert_eq!(warnings("W1280 H16", 30720, no_options), 1);
    assert_eq!(warnings("W1280 H16", 30720, |source| source.matrix(Matrix::Bt601)), 0);
    assert_eq!(warnings("W1280 H16 Cmono", 20480, no_options), 0);
    assert_eq!(warnings("W720 H16", 17280, no_options), 0);
}

#[test]
fn a_y4m_cut_at_any_byte_gives_its_whole_frames() {
    let whole = y4m("W16 H16 Cmono", "FRAME\n", &frames(256));
    const MARKED_FRAME: usize = "FRAME\n".len() + 256;
    let header = whole.len() - 3 * MARKED_FRAME;
    for length in 0..header + MARKED_FRAME {
        assert_eq!(from_file(&whole[..length], no_options).unwrap_err().kind(), ErrorKind::Input);
    }
    for length in header + MARKED_FRAME..=whole.len() {
        let reading = both_ways(&whole[..length], no_options);
        assert_eq!(reading.frames, frames(256)[..(length - header) / MARKED_FRAME]);
        let is_cut = !(length - header).is_multiple_of(MARKED_FRAME);
        assert_eq!(reading.last == Fetched::CutOff, is_cut);
        assert_eq!(reading.warnings, usize::from(is_cut));
    }
}

#[test]
fn raw_frames_are_read_with_their_padding_and_can_loop() {
    let configure = |source: Source| source.size(16, 16).format(PixelFormat::Nv12).stride(32);
    assert_eq!(both_ways(&frames(768).concat(), configure).frames, frames(768));
    let looped = from_file(&frames(768).concat(), |source| configure(source).looped(true)).unwrap();
    assert!(looped.frames.iter().eq(frames(768).iter().cycle().take(MAX_FRAMES_READ)));
}

#[test]
fn input_that_cannot_be_used_gets_its_cause_and_a_remedy() {
    let sized = |source: Source| source.size(16, 16);
    for read in [from_file, from_pipe]
        .map(|way| move |bytes: &[u8]| way(bytes, no_options as fn(Source) -> Source))
    {
        assert_refused(read(&[9; 512]), &["no Y4M header", "--size"]);
        assert_refused(read(b"YUV4MPEG2 W16 H16 C420p10\n"), &["420p10", "8-bit", "ffmpeg"]);
        assert_refused(read(b"YUV4MPEG2 W16\n"), &["no H tag"]);
        assert_refused(read(b"YUV4MPEG2 W99999 H99999\n"), &["16 to 8192"]);
        assert_refused(
            read(&[b"YUV4MPEG2 ".as_slice(), &[b'X'; 5000]].concat()),
            &["longer than 4096"],
        );
        assert_refused(
            read(&y4m("W16 H16 Cmono", "FRAME\n", &frames(300))),
            &["no FRAME marker at byte 286"],
        );
    }
    assert_refused(from_file(b"", sized), &["is empty"]);
    assert_refused(
        from_file(&[9; 3 * 384], sized),
        &["2 × 512, and 128 over", "--size", "would fit nv12"],
    );
    assert_refused(
        from_file(&[9; 3 * 768], |source| source.size(18, 16).format(PixelFormat::Nv12)),
        &["--stride 24"],
    );
    let clip = y4m("W32 H16 Cmono", "FRAME\n", &frames(512));
    assert_refused(from_file(&clip, sized), &["says that it is 32x16 grey", "leave out --size"]);
    assert_refused(from_pipe(&clip, |source| source.looped(true)), &["leave out --loop"]);
}

#[test]
fn a_file_that_shrinks_is_an_error_and_no_crash() {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, vec![0; 4 << 16]).unwrap();
    let source = Source::file(file.path()).size(256, 256).format(PixelFormat::Grey);
    let mut frames = reader_of(open(&source).unwrap().backend);
    file.as_file().set_len(0).unwrap();
    let error = frames.next(Some(&mut [0; 1 << 16]), &AtomicBool::new(false)).unwrap_err();
    assert!(error.to_string().contains("shrank"));
}

#[test]
fn a_name_stays_one_word_in_the_suggested_command() {
    let line = sniff::ffmpeg_line("-re", Some("it's $(here).mp4".as_ref()));
    assert!(line.contains(r"-i 'it'\''s $(here).mp4' "), "{line}");
    let line = sniff::ffmpeg_line("-re", Some("it's\n\x1b.mp4".as_ref()));
    assert!(line.contains(r"-i $'it\'s\n\x1b.mp4' "), "{line}");
}

#[test]
fn the_synthetic_scene_moves_in_every_format() {
    for &pixels in PixelFormat::ALL {
        let frames = read(&Source::synthetic().size(1030, 33).format(pixels)).unwrap().frames;
        assert!(frames.windows(2).all(|pair| pair[0] != pair[1]), "{pixels}");
    }
}

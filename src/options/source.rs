//! `--source`, with the settings that one source can have for itself.

use std::ffi::{OsStr, OsString};
use std::fs::Metadata;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::{Gamma, Matrix, Padding, PixelFormat, Range, Source};
use clap::error::{ContextKind, ErrorKind};
use clap::{Args, CommandFactory, Parser};

use super::work::Builder;
use super::{file_behind, parse, printable};

#[derive(Args, Clone)]
pub struct Input {
    /// The size of a camera's frames, of raw ones, which need it, or of the synthetic scene
    /// [default: a camera's best up to 1080p, or 1280x720]
    #[arg(long, value_name = "WxH", value_parser = parse::size)]
    size: Option<(u32, u32)>,
    /// yuyv, uyvy, nv12, yuv420, yuv411, yuv422, yuv444, grey, rgb24 or bgr24; y10, y12 or y16; rggb,
    /// bggr, grbg or gbrg with 8, 10, 12, 14 or 16, as in rggb10; for a camera, mjpeg [default: a
    /// camera's best, the file's extension, or yuyv]
    #[arg(long, value_parser = format)]
    format: Option<Format>,
    /// From one row of raw frames to the next [default: no padding]
    #[arg(long, value_name = "BYTES")]
    stride: Option<u32>,
    /// none, or gstreamer for raw frames as GStreamer pads them [default: none]
    #[arg(long)]
    padding: Option<Padding>,
    /// Frames a second [default: a camera's best up to 60, the file's own, or 30]
    #[arg(long, value_name = "N", value_parser = parse::rate)]
    fps: Option<f64>,
    /// bt601 or bt709 [default: bt601]
    #[arg(long)]
    matrix: Option<Matrix>,
    /// limited or full [default: the Y4M header's; or limited, but full for grey and RGB]
    #[arg(long)]
    range: Option<Range>,
    /// Start a file again when it ends
    #[arg(long = "loop")]
    looped: bool,
    /// Set one of the camera's controls, as `steadyframe cameras` names them; can be repeated
    #[arg(long = "control", value_name = "NAME=VALUE", value_parser = parse::control)]
    controls: Vec<(String, String)>,
    /// From a camera's start-of-frame stamp to the frame's end [default: estimated]
    #[arg(long, value_name = "TIME", value_parser = parse::duration)]
    readout: Option<Duration>,
    /// The camera or the pipe's writer waits for a trigger, so a pause is no loss
    #[arg(long)]
    pub triggered: bool,
    /// Fail if the camera's frames can only be had with a copy
    #[arg(long)]
    strict_zero_copy: bool,
    /// Fail when the camera does, rather than wait for it
    #[arg(long)]
    no_reconnect: bool,
    /// Keep only this part of the frame, as in 640x480+320+120
    #[arg(long, value_name = "WxH+X+Y", value_parser = parse::crop)]
    crop: Option<[u32; 4]>,
    /// 0 or 180, after the crop
    #[arg(long, value_name = "DEGREES")]
    rotate: Option<u32>,
    /// Leave a raw camera's data as they are: no black level, level window, gamma, white balance or
    /// exposure control, unless that is asked for
    #[arg(long, help_heading = "Raw sensors")]
    neutral: bool,
    /// The bits below a sample in its 16-bit word [default: the chip's, checked against the frames]
    #[arg(long, value_name = "BITS", help_heading = "Raw sensors")]
    shift: Option<u32>,
    /// The sample that is black, after the shift [default: estimated for a Bayer camera, else 0]
    #[arg(long, value_name = "SAMPLE", help_heading = "Raw sensors")]
    black_level: Option<u32>,
    /// The samples that are black and white, as in 29315:31015; or auto, or off [default: auto for a
    /// y16 camera that uses a small part of its range, else off]
    #[arg(long, value_name = "LOW:HIGH", value_parser = window, help_heading = "Raw sensors")]
    level_window: Option<Window>,
    /// srgb or linear [default: srgb for a Bayer camera, else linear]
    #[arg(long, help_heading = "Raw sensors")]
    gamma: Option<Gamma>,
    /// auto, off, or gains as in 1.8:1:1.5 [default: auto for a Bayer camera, else off]
    #[arg(long, value_name = "R:G:B", value_parser = balance, help_heading = "Raw sensors")]
    white_balance: Option<Balance>,
    /// auto or off; to set it, use --control [default: auto for a Bayer camera, unless --control
    /// sets its exposure or gain]
    #[arg(long, value_name = "MODE", value_parser = automatic, help_heading = "Raw sensors")]
    exposure: Option<bool>,
}

#[derive(Clone, Copy)]
enum Balance {
    Automatic(bool),
    Gains([f32; 3]),
}

fn automatic(text: &str) -> Result<bool, String> {
    match text.trim().to_ascii_lowercase().as_str() {
        "auto" | "on" => Ok(true),
        "off" | "manual" => Ok(false),
        _ => Err("give auto or off; a value is set as in --control exposure=10000".into()),
    }
}

fn balance(text: &str) -> Result<Balance, String> {
    let gains = parse::channels(text)
        .map_err(|_| "give auto, off, or the gains of red, green and blue, as in 1.8:1:1.5".into());
    automatic(text).map(Balance::Automatic).or(gains.map(Balance::Gains))
}

#[derive(Clone, Copy)]
enum Window {
    Automatic(bool),
    Ends(u32, u32),
}

fn window(text: &str) -> Result<Window, String> {
    let ends = || {
        let (low, high) = [":", "..", ",", "-"].iter().find_map(|mark| text.split_once(mark))?;
        Some(Window::Ends(low.trim().parse().ok()?, high.trim().parse().ok()?))
    };
    automatic(text).map(Window::Automatic).ok().or_else(ends).ok_or_else(|| {
        "give auto, off, or the samples that are black and white, as in 29315:31015".into()
    })
}

#[derive(Clone, Copy)]
enum Format {
    Pixels(PixelFormat),
    Mjpeg,
}

fn format(text: &str) -> Result<Format, String> {
    match ["mjpeg", "mjpg", "jpeg"].iter().any(|name| text.trim().eq_ignore_ascii_case(name)) {
        true => Ok(Format::Mjpeg),
        false => text.parse().map(Format::Pixels).map_err(|error| format!("{error}, or mjpeg")),
    }
}

impl Input {
    /// Changes only what was given.
    pub fn apply(&self, source: Source) -> Source {
        let when = |is_given: bool| is_given.then_some(true);
        self.controls
            .iter()
            .fold(source, |source, (name, value)| source.control(name, value))
            .with(self.size, |source, (width, height)| source.size(width, height))
            .with(self.format, |source, format| match format {
                Format::Pixels(pixels) => source.format(pixels),
                Format::Mjpeg => source.mjpeg(),
            })
            .with(self.stride, Source::stride)
            .with(self.padding, Source::padding)
            .with(self.fps, Source::fps)
            .with(self.matrix, Source::matrix)
            .with(self.range, Source::range)
            .with(when(self.looped), Source::looped)
            .with(self.readout, Source::readout)
            .with(when(self.triggered), Source::triggered)
            .with(when(self.strict_zero_copy), Source::strict_zero_copy)
            .with(self.no_reconnect.then_some(false), Source::reconnect)
            .with(self.crop, |source, [left, top, width, height]| {
                source.crop(left, top, width, height)
            })
            .with(self.rotate, Source::rotate)
            .with(when(self.neutral), Source::neutral)
            .with(self.shift, Source::shift)
            .with(self.black_level, Source::black_level)
            .with(self.level_window, |source, window| match window {
                Window::Automatic(is_on) => source.auto_level_window(is_on),
                Window::Ends(low, high) => source.level_window(low, high),
            })
            .with(self.gamma, Source::gamma)
            .with(self.white_balance, |source, balance| match balance {
                Balance::Automatic(is_on) => source.auto_white_balance(is_on),
                Balance::Gains(gains) => source.white_balance(gains),
            })
            .with(self.exposure, Source::auto_exposure)
    }
}

/// `left=/dev/video0,fps=60,cpu=2`.
#[derive(Clone)]
pub struct Spec {
    pub name: Option<String>,
    pub path: PathBuf,
    pub own: Own,
}

/// They are read as options are, so that both take the same values.
#[derive(Clone, Parser)]
#[command(no_binary_name = true, disable_help_flag = true)]
pub struct Own {
    #[command(flatten)]
    pub input: Input,
    #[arg(long, value_parser = parse::duration)]
    pub deadline: Option<Duration>,
    #[arg(long)]
    pub cpu: Option<usize>,
    #[arg(long, value_parser = parse::path_option())]
    pub save: Option<PathBuf>,
}

impl Spec {
    /// A file's name may have a comma or an equals sign in it, so the longest that exists counts.
    pub fn parse(text: OsString) -> Result<Self, String> {
        let pieces: Vec<_> = text.as_bytes().split(|&byte| byte == b',').collect();
        let readings = |count: usize| {
            let place = pieces[..count].join(&b',');
            let named =
                split_name(&place).map(|(name, path)| (Some(name.to_owned()), path.into(), count));
            [Some((None, PathBuf::from(OsStr::from_bytes(&place)), count)), named]
                .into_iter()
                .flatten()
        };
        let exists = |path: &PathBuf| parse::path(path).is_ok_and(|path| path.exists());
        let existing =
            (1..=pieces.len().min(64)).rev().flat_map(readings).find(|(_, path, _)| exists(path));
        let (name, path, count) =
            existing.or(readings(1).last()).expect("there is always one reading");
        let path = parse::path(path)?;
        let settings = pieces[count..]
            .iter()
            .map(|piece| piece.trim_ascii())
            .filter(|piece| !piece.is_empty());
        let option = |piece: &[u8]| {
            OsStr::from_bytes(&[b"--", piece.strip_prefix(b"--").unwrap_or(piece)].concat())
                .to_owned()
        };
        let own =
            Own::try_parse_from(settings.map(option)).map_err(|error| complaint(&error, &path))?;
        Ok(Self { name, path, own })
    }

    pub fn source(&self) -> Source {
        let source = match self.path.to_str() {
            Some("synthetic") => Source::synthetic(),
            Some("-") => Source::stdin(),
            _ if is_camera(&self.path) => Source::camera(&self.path),
            _ => Source::file(&self.path),
        };
        source.with(self.name.as_ref(), Source::name)
    }

    /// Unlike a pipe.
    pub fn can_start_again(&self) -> bool {
        self.path != Path::new("-") && !self.metadata().is_some_and(|it| it.file_type().is_fifo())
    }

    pub fn metadata(&self) -> Option<Metadata> {
        match self.path == Path::new("-") {
            true => file_behind(std::io::stdin()).and_then(|file| file.metadata()).ok(),
            false => self.path.metadata().ok(),
        }
    }
}

/// A name begins with a letter, and is fit to be a file's.
pub fn is_name(name: &str) -> bool {
    name.starts_with(char::is_alphabetic)
        && name.chars().all(|c| c.is_alphanumeric() || "_-".contains(c))
}

fn split_name(place: &[u8]) -> Option<(&str, &OsStr)> {
    let at = place.iter().position(|&byte| byte == b'=')?;
    let name = str::from_utf8(&place[..at]).ok()?.trim();
    is_name(name).then(|| (name, OsStr::from_bytes(place[at + 1..].trim_ascii_start())))
}

fn complaint(error: &clap::Error, path: &Path) -> String {
    match error.get(ContextKind::InvalidArg).filter(|_| error.kind() == ErrorKind::UnknownArgument)
    {
        Some(unknown) => {
            let command = Own::command();
            let known: Vec<_> = command.get_arguments().filter_map(clap::Arg::get_long).collect();
            format!(
                "{:?} is no setting of the source {path:?}, and no file has the whole name. Write it as in left=/dev/video0,fps=60; the settings are {}",
                unknown.to_string().trim_start_matches('-'),
                known.join(", ")
            )
        }
        None => first_line(error),
    }
}

/// Of a complaint about a flag, which was given without its dashes.
pub fn first_line(error: &clap::Error) -> String {
    let text = error.to_string();
    let complaint = text.split("\n\n").next().unwrap_or_default().trim_end();
    printable(complaint.trim_start_matches("error: ").replace("'--", "'"))
}

/// By its name too, so that one which is unplugged is not taken for a missing file.
fn is_camera(path: &Path) -> bool {
    let has_its_name =
        ["/dev/video", "/dev/v4l/"].iter().any(|start| path.to_string_lossy().starts_with(start));
    has_its_name || path.metadata().is_ok_and(|it| it.file_type().is_char_device())
}

//! The options of `steadyframe run`, and the pipeline that they describe.

use std::fs::Metadata;
use std::ops::RangeInclusive;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::Args;
use steadyframe::{
    Backend, Branch, Matrix, Pipeline, PixelFormat, Range, Source, Submit, TensorMemory,
    TensorSpec, TensorType, Wait,
};

use crate::output;
use crate::parse::{self, Allowance};

/// Slots to spare, so that a range of frames can be kept while the first ones are copied out.
const LOANS_WHEN_DUMPING: usize = 6;

#[derive(Args)]
pub(crate) struct Options {
    #[command(flatten, next_help_heading = "Input")]
    pub(super) input: Input,
    #[command(flatten, next_help_heading = "Length")]
    length: Length,
    #[command(flatten, next_help_heading = "Work")]
    work: Work,
    #[command(flatten, next_help_heading = "Real time")]
    real_time: RealTime,
    #[command(flatten, next_help_heading = "Verdict")]
    pub(super) verdict: Verdict,
    #[command(flatten, next_help_heading = "Output")]
    pub(super) files: Files,
}

#[derive(Args)]
pub(super) struct Input {
    /// synthetic, a camera such as /dev/video0, a Y4M or raw file, or - for standard input
    #[arg(long, default_value = "synthetic")]
    source: PathBuf,
    /// The size of raw frames, which need it, or of the synthetic scene [default: 1280x720]
    #[arg(long, value_name = "WxH", value_parser = parse::size)]
    size: Option<(u32, u32)>,
    /// yuyv, uyvy, nv12, yuv420, yuv411, yuv422, yuv444, grey, rgb24 or bgr24 [default: the file's
    /// extension, or yuyv]
    #[arg(long)]
    format: Option<PixelFormat>,
    /// From one row of raw frames to the next [default: no padding]
    #[arg(long, value_name = "BYTES")]
    stride: Option<u32>,
    /// Frames a second [default: the Y4M header's, or 30]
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
    /// The camera waits for a trigger, so a pause is no loss
    #[arg(long)]
    triggered: bool,
    /// Fail if the camera's frames can only be had with a copy
    #[arg(long)]
    strict_zero_copy: bool,
    /// Fail when the camera does, rather than wait for it
    #[arg(long)]
    no_reconnect: bool,
}

#[derive(Args)]
struct Length {
    /// Stop after this many of the source's frames, whatever their fates
    #[arg(long, value_name = "N")]
    frames: Option<u64>,
    /// Stop after this long, as in 10s [default: at the source's end, or Ctrl-C]
    #[arg(long, value_name = "TIME", value_parser = parse::duration)]
    duration: Option<Duration>,
    /// Process every frame, as fast as possible, timed from its dequeue
    #[arg(long)]
    unpaced: bool,
}

#[derive(Args)]
struct Work {
    /// auto, cuda or cpu; auto is cuda wherever its driver is installed
    #[arg(long, default_value_t)]
    backend: Backend,
    /// auto, streams (a timed call for each step) or graph (one call a frame)
    #[arg(long, default_value_t)]
    submit: Submit,
    /// The branches to run [default: tensor,corners,stats]
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    branches: Option<Vec<Branch>>,
    /// The tensor's width and height
    #[arg(long, value_name = "WxH", value_parser = parse::size, default_value = "640x640")]
    tensor_size: (u32, u32),
    /// f16 or f32
    #[arg(long, value_name = "TYPE", default_value = "f16")]
    tensor_type: TensorType,
    /// host or device
    #[arg(long, value_name = "MEMORY", default_value = "host")]
    tensor_memory: TensorMemory,
    /// Taken from each level, on the scale of 0 to 1
    #[arg(long, value_name = "R,G,B", value_parser = parse::channels, default_value = "0", allow_hyphen_values = true)]
    tensor_mean: [f32; 3],
    /// Divides each level, after the mean
    #[arg(long, value_name = "R,G,B", value_parser = parse::channels, default_value = "1")]
    tensor_deviation: [f32; 3],
    /// FAST's threshold, 1 to 254 [default: 20]
    #[arg(long, value_name = "N")]
    corner_threshold: Option<u8>,
}

#[derive(Args)]
struct RealTime {
    /// Run the frame thread under SCHED_FIFO, and lock memory
    #[arg(long)]
    realtime: bool,
    /// Keep the frame thread on this CPU
    #[arg(long, value_name = "N")]
    cpu: Option<usize>,
    /// hybrid (spin only while the GPU works), sleep or spin
    #[arg(long, value_name = "POLICY", default_value_t)]
    wait: Wait,
    /// Fail when one call or kernel has taken this long [default: 5s]
    #[arg(long, value_name = "TIME", value_parser = parse::duration)]
    hang_limit: Option<Duration>,
}

#[derive(Args)]
pub(super) struct Verdict {
    /// The longest latency that is on time, as in 8ms [default: one frame period]
    #[arg(long, value_name = "TIME", value_parser = parse::duration)]
    deadline: Option<Duration>,
    /// Exit with 3 if more frames than this were not on time, as in 3 or 0.1%
    #[arg(long, value_name = "N", value_parser = parse::allowance)]
    pub(super) max_missed: Option<Allowance>,
    /// Exit with 3 if more frames in a row than this were not on time
    #[arg(long, value_name = "N")]
    pub(super) max_consecutive_missed: Option<u64>,
}

#[derive(Args)]
pub(super) struct Files {
    /// Write the report as JSON too; with -, to standard output, and the text to standard error
    #[arg(long, value_name = "FILE")]
    pub(super) json: Option<PathBuf>,
    /// Record every frame, for `steadyframe report`; a folder gets a new file for each run
    #[arg(long, value_name = "FILE")]
    pub(super) record: Option<PathBuf>,
    /// Keep the recording within this size, as in 500MB, by dropping calm frames first
    #[arg(long, value_name = "SIZE", value_parser = parse::bytes, requires = "record")]
    record_limit: Option<u64>,
    /// Let --record replace an earlier recording
    #[arg(long, requires = "record")]
    overwrite: bool,
    /// Write frames' pictures and results into this folder
    #[arg(long, value_name = "DIR")]
    pub(super) dump: Option<PathBuf>,
    /// The frames to write, as in 0,100..110, which includes 110 [default: the first]
    #[arg(long, value_name = "LIST", value_delimiter = ',', value_parser = parse::frame_range, requires = "dump")]
    pub(super) dump_frames: Vec<RangeInclusive<u64>>,
}

/// Calls a builder's method if its option was given.
trait Builder: Sized {
    fn with<T>(self, value: Option<T>, set: impl FnOnce(Self, T) -> Self) -> Self {
        match value {
            Some(value) => set(self, value),
            None => self,
        }
    }
}

impl Builder for Source {}
impl Builder for Pipeline {}

impl Options {
    pub(super) fn pipeline(&self) -> Pipeline {
        let Self { input, length, work, real_time, verdict, files } = self;
        let tensor = TensorSpec::new(work.tensor_size.0, work.tensor_size.1)
            .element(work.tensor_type)
            .memory(work.tensor_memory)
            .normalize(work.tensor_mean, work.tensor_deviation);
        let pipeline = Pipeline::new(input.source())
            .with(length.frames, Pipeline::frames)
            .with(length.duration, Pipeline::duration)
            .unpaced(length.unpaced)
            .backend(work.backend)
            .submit(work.submit)
            .with(work.branches.clone(), Pipeline::branches)
            .tensor(tensor)
            .with(work.corner_threshold, Pipeline::corner_threshold)
            .realtime(real_time.realtime)
            .with(real_time.cpu, Pipeline::cpu)
            .wait(real_time.wait)
            .with(real_time.hang_limit, Pipeline::hang_limit)
            .with(verdict.deadline, Pipeline::deadline)
            .with(files.record.clone(), Pipeline::record)
            .with(files.record_limit, Pipeline::record_limit)
            .overwrite(files.overwrite);
        match (&files.dump, &files.dump_frames[..]) {
            (None, _) => pipeline,
            (Some(_), []) => pipeline.keep(0..=0),
            (Some(_), ranges) => {
                ranges.iter().cloned().fold(pipeline.max_loans(LOANS_WHEN_DUMPING), Pipeline::keep)
            }
        }
    }
}

/// By its name too, so that one which is unplugged is not taken for a missing file.
fn is_camera(path: &Path) -> bool {
    let has_its_name =
        ["/dev/video", "/dev/v4l/"].iter().any(|start| path.to_string_lossy().starts_with(start));
    has_its_name || path.metadata().is_ok_and(|it| it.file_type().is_char_device())
}

impl Input {
    fn source(&self) -> Source {
        let source = match self.source.to_str() {
            Some("synthetic") => Source::synthetic(),
            Some("-") => Source::stdin(),
            _ if is_camera(&self.source) => Source::camera(&self.source),
            _ => Source::file(&self.source),
        };
        self.controls
            .iter()
            .fold(source, |source, (name, value)| source.control(name, value))
            .with(self.size, |source, (width, height)| source.size(width, height))
            .with(self.format, Source::format)
            .with(self.stride, Source::stride)
            .with(self.fps, Source::fps)
            .with(self.matrix, Source::matrix)
            .with(self.range, Source::range)
            .looped(self.looped)
            .with(self.readout, Source::readout)
            .triggered(self.triggered)
            .strict_zero_copy(self.strict_zero_copy)
            .reconnect(!self.no_reconnect)
    }

    pub(super) fn metadata(&self) -> Option<Metadata> {
        match self.source == Path::new("-") {
            true => output::file_behind(std::io::stdin()).and_then(|file| file.metadata()).ok(),
            false => self.source.metadata().ok(),
        }
    }
}

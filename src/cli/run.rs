//! `steadyframe run`.

use std::fs::Metadata;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::Args;
use steadyframe::{
    Backend, Branch, Live, Matrix, Next, Pipeline, PixelFormat, Range, Report, Source, Submit,
    TensorMemory, TensorSpec, TensorType, Wait,
};

use crate::Exit;
use crate::dump::Dump;
use crate::output::{self, Output};
use crate::parse::{self, Allowance};
use crate::signals;
use crate::terminal::StatusLine;

/// How soon a signal is noticed when no frames come.
const POLL: Duration = Duration::from_millis(50);
/// Slots to spare, so that a range of frames can be kept while the first ones are copied out.
const LOANS_WHEN_DUMPING: usize = 6;

#[derive(Args)]
pub(crate) struct Options {
    #[command(flatten, next_help_heading = "Input")]
    input: Input,
    #[command(flatten, next_help_heading = "Length")]
    length: Length,
    #[command(flatten, next_help_heading = "Work")]
    work: Work,
    #[command(flatten, next_help_heading = "Real time")]
    real_time: RealTime,
    #[command(flatten, next_help_heading = "Verdict")]
    verdict: Verdict,
    #[command(flatten, next_help_heading = "Output")]
    files: Files,
}

#[derive(Args)]
struct Input {
    /// synthetic, a Y4M or raw file, or - for standard input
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
struct Verdict {
    /// The longest latency that is on time, as in 8ms [default: one frame period]
    #[arg(long, value_name = "TIME", value_parser = parse::duration)]
    deadline: Option<Duration>,
    /// Exit with 3 if more frames than this were not on time, as in 3 or 0.1%
    #[arg(long, value_name = "N", value_parser = parse::allowance)]
    max_missed: Option<Allowance>,
    /// Exit with 3 if more frames in a row than this were not on time
    #[arg(long, value_name = "N")]
    max_consecutive_missed: Option<u64>,
}

#[derive(Args)]
struct Files {
    /// Write the report as JSON too; with -, to standard output, and the text to standard error
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
    /// Write frames' pictures and results into this folder
    #[arg(long, value_name = "DIR")]
    dump: Option<PathBuf>,
    /// The frames to write, as in 0,100..110, which includes 110 [default: the first]
    #[arg(long, value_name = "LIST", value_delimiter = ',', value_parser = parse::frame_range, requires = "dump")]
    dump_frames: Vec<RangeInclusive<u64>>,
}

pub(crate) fn run(options: &Options) -> Result<()> {
    let Files { json, dump, dump_frames } = &options.files;
    let ready = options.pipeline().prepare()?;
    let mut output = Output::open(json.as_deref(), options.input.metadata())?;
    let mut dump = dump.as_deref().map(|folder| Dump::new(folder, dump_frames)).transpose()?;
    // Until here there is nothing to report, so a signal simply ends the process.
    let interrupted = signals::catch_interruptions()?;
    output.text(ready.plan())?;

    let mut live = ready.start();
    let consumed = consume(&mut live, dump.as_mut(), &interrupted);
    let ending = live.stop();
    let report = ending.as_ref().unwrap_or_else(|failure| failure.report());
    // Each of these happens even if another fails.
    let (json, text) = (output.json(&report.to_json()), output.text(format_args!("\n{report:#}")));
    let dumped = dump.map_or(Ok(()), |dump| dump.finish(report.frames().total));
    let report = ending.map_err(steadyframe::Error::from)?;
    consumed.and(json).and(text).and(dumped)?;
    options.verdict.judge(&report)
}

fn consume(live: &mut Live, mut dump: Option<&mut Dump>, interrupted: &AtomicBool) -> Result<()> {
    let mut status = StatusLine::new();
    while !interrupted.load(Relaxed) {
        match (live.wait(POLL)?, &mut dump) {
            (Next::End, _) => break,
            (_, Some(dump)) if dump.has_failed() => break,
            (Next::Frame(frame), Some(dump)) => dump.offer(&frame)?,
            _ => {}
        }
        status.refresh(|| live.progress());
    }
    Ok(())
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
    fn pipeline(&self) -> Pipeline {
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
            .with(verdict.deadline, Pipeline::deadline);
        match (&files.dump, &files.dump_frames[..]) {
            (None, _) => pipeline,
            (Some(_), []) => pipeline.keep(0..=0),
            (Some(_), ranges) => {
                ranges.iter().cloned().fold(pipeline.max_loans(LOANS_WHEN_DUMPING), Pipeline::keep)
            }
        }
    }
}

impl Input {
    fn source(&self) -> Source {
        let source = match self.source.to_str() {
            Some("synthetic") => Source::synthetic(),
            Some("-") => Source::stdin(),
            _ => Source::file(&self.source),
        };
        source
            .with(self.size, |source, (width, height)| source.size(width, height))
            .with(self.format, Source::format)
            .with(self.stride, Source::stride)
            .with(self.fps, Source::fps)
            .with(self.matrix, Source::matrix)
            .with(self.range, Source::range)
            .looped(self.looped)
    }

    fn metadata(&self) -> Option<Metadata> {
        match self.source == Path::new("-") {
            true => output::file_behind(std::io::stdin()).and_then(|file| file.metadata()).ok(),
            false => self.source.metadata().ok(),
        }
    }
}

impl Verdict {
    fn judge(&self, report: &Report) -> Result<()> {
        let (frames, run) = (report.frames(), report.longest_miss_run());
        ensure!(
            frames.processed() > 0,
            "no frame was processed: the source ended or was stopped before its first whole one"
        );
        let (missed, total) = (frames.missed(), frames.total);
        if let Some(allowed) = self
            .max_missed
            .map(|allowance| allowance.frames_of(total))
            .filter(|&allowed| missed > allowed)
        {
            return Err(Exit::Missed(format!(
                "{missed} of {total} frames were not on time, and --max-missed allows {allowed}"
            ))
            .into());
        }
        if let Some(allowed) = self.max_consecutive_missed.filter(|&allowed| run > allowed) {
            return Err(Exit::Missed(format!("{run} frames in a row were not on time, and --max-consecutive-missed allows {allowed}")).into());
        }
        Ok(())
    }
}

//! The options of `steadyframe run`, and the pipeline that they describe.

use std::ops::RangeInclusive;

use std::path::PathBuf;
use std::time::Duration;

use clap::Args;
use clap::builder::{OsStringValueParser, TypedValueParser};
use steadyframe::{
    Backend, Branch, Pipeline, Source, Submit, TensorMemory, TensorSpec, TensorType, Wait,
};

use super::source::{Input, Spec};
use crate::parse::{self, Allowance};

/// Slots to spare, so that a range of frames can be kept while the first ones are copied out.
const LOANS_WHEN_DUMPING: usize = 6;

#[derive(Args)]
pub(crate) struct Options {
    /// synthetic, a camera such as /dev/video0, a file, or - for standard input. It can be repeated,
    /// each with a name and settings of its own: left=/dev/video0,fps=60,deadline=8ms,cpu=2
    #[arg(long = "source", value_name = "SOURCE", default_value = "synthetic", help_heading = "Input", value_parser = OsStringValueParser::new().try_map(Spec::parse))]
    pub(super) sources: Vec<Spec>,
    #[command(flatten, next_help_heading = "Input")]
    input: Input,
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
struct Length {
    /// Stop after this many of each source's frames, whatever their fates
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
    /// Save the frames as they came, with their times, for --source to play back; with several
    /// sources, a folder for a file each
    #[arg(long, value_name = "FILE")]
    pub(super) save: Option<PathBuf>,
    /// Let --record and --save replace their earlier files
    #[arg(long)]
    overwrite: bool,
    /// Write frames' pictures and results into this folder
    #[arg(long, value_name = "DIR")]
    pub(super) dump: Option<PathBuf>,
    /// The frames to write, as in 0,100..110, which includes 110 [default: the first]
    #[arg(long, value_name = "LIST", value_delimiter = ',', value_parser = parse::frame_range, requires = "dump")]
    pub(super) dump_frames: Vec<RangeInclusive<u64>>,
}

/// Calls a builder's method if its option was given.
pub(super) trait Builder: Sized {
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
        (0..self.sources.len())
            .map(|index| self.pipeline_of(index))
            .reduce(Pipeline::beside)
            .expect("--source has a default")
            .with(self.files.record.clone(), Pipeline::record)
            .with(self.files.record_limit, Pipeline::record_limit)
    }

    /// What a source's files are called, in a run that has several.
    pub(super) fn label_of(&self, index: usize) -> Option<String> {
        (self.sources.len() > 1)
            .then(|| self.sources[index].name.clone().unwrap_or(index.to_string()))
    }

    pub(super) fn saved_to(&self, index: usize) -> Option<PathBuf> {
        let shared = self.files.save.clone().map(|path| match self.label_of(index) {
            Some(label) => path.join(format!("{label}.frames")),
            None => path,
        });
        self.sources[index].own.save.clone().or(shared)
    }

    fn pipeline_of(&self, index: usize) -> Pipeline {
        let Self { sources, input, length, work, real_time, verdict, files } = self;
        let own = &sources[index].own;
        let tensor = TensorSpec::new(work.tensor_size.0, work.tensor_size.1)
            .element(work.tensor_type)
            .memory(work.tensor_memory)
            .normalize(work.tensor_mean, work.tensor_deviation);
        let pipeline = Pipeline::new(own.input.apply(input.apply(sources[index].source())))
            .with(length.frames, Pipeline::frames)
            .with(length.duration, Pipeline::duration)
            .unpaced(length.unpaced)
            .backend(work.backend)
            .submit(work.submit)
            .with(work.branches.clone(), Pipeline::branches)
            .tensor(tensor)
            .with(work.corner_threshold, Pipeline::corner_threshold)
            .realtime(real_time.realtime)
            .with(own.cpu.or(real_time.cpu), Pipeline::cpu)
            .wait(real_time.wait)
            .with(real_time.hang_limit, Pipeline::hang_limit)
            .with(own.deadline.or(verdict.deadline), Pipeline::deadline)
            .with(self.saved_to(index), Pipeline::save)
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

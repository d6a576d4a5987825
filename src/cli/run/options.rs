//! The options of `steadyframe run`, and the pipeline that they describe.

use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::time::Duration;

use clap::Args;
use clap::builder::{OsStringValueParser, TypedValueParser};
use steadyframe::flags::parse::{self, Allowance};
use steadyframe::flags::source::{Input, Spec};
use steadyframe::flags::work::{Builder, RealTime, Work};
use steadyframe::{Backend, Pipeline, Submit};

/// Slots to spare, so that a range of frames can be kept while the first ones are copied out.
const LOANS_WHEN_DUMPING: usize = 6;

#[derive(Args)]
pub(crate) struct Options {
    /// Take options from a TOML file; those given here win
    #[arg(long, value_name = "FILE")]
    pub(super) config: Option<PathBuf>,
    /// synthetic, a camera such as /dev/video0, a file, or - for standard input. It can be repeated,
    /// each with a name and settings of its own: left=/dev/video0,fps=60,deadline=8ms,cpu=2
    #[arg(long = "source", value_name = "SOURCE", default_value = "synthetic", help_heading = "Input", value_parser = OsStringValueParser::new().try_map(Spec::parse))]
    pub(super) sources: Vec<Spec>,
    #[command(flatten, next_help_heading = "Input")]
    input: Input,
    #[command(flatten, next_help_heading = "Length")]
    length: Length,
    /// auto, cuda or cpu; auto is cuda wherever its driver is installed
    #[arg(long, default_value_t, help_heading = "Work")]
    backend: Backend,
    /// auto, streams (a timed call for each step), graph (one call a frame) or armed (none between a
    /// frame and its results)
    #[arg(long, default_value_t, help_heading = "Work")]
    submit: Submit,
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
    #[arg(long, value_name = "FILE", value_parser = parse::path_option())]
    pub(super) json: Option<PathBuf>,
    /// Serve Prometheus metrics on a port of loopback, as in 9733, or an address, as in 0.0.0.0:9733
    #[arg(long, value_name = "ADDR", value_parser = super::metrics::address)]
    pub(super) metrics: Option<std::net::SocketAddr>,
    /// Offer the results to other processes over iceoryx2; with several sources, as NAME/SOURCE
    #[cfg(feature = "publish")]
    #[arg(long, value_name = "NAME")]
    publish: Option<String>,
    /// Record every frame, for `steadyframe report`; a folder gets a new file for each run
    #[arg(long, value_name = "FILE", value_parser = parse::path_option())]
    pub(super) record: Option<PathBuf>,
    /// Keep the recording within this size, as in 500MB, by dropping calm frames first
    #[arg(long, value_name = "SIZE", value_parser = parse::bytes, requires = "record")]
    record_limit: Option<u64>,
    /// Save the frames as they came, with their times, for --source to play back; with several
    /// sources, a folder for a file each
    #[arg(long, value_name = "FILE", value_parser = parse::path_option())]
    pub(super) save: Option<PathBuf>,
    /// Let --record and --save replace their earlier files
    #[arg(long)]
    pub(super) overwrite: bool,
    /// Write frames' pictures and results into this folder
    #[arg(long, value_name = "DIR", value_parser = parse::path_option())]
    pub(super) dump: Option<PathBuf>,
    /// The frames to write, as in 0,100..110, which includes 110 [default: the first]
    #[arg(long, value_name = "LIST", value_delimiter = ',', value_parser = parse::frame_range, requires = "dump")]
    pub(super) dump_frames: Vec<RangeInclusive<u64>>,
}

impl Options {
    pub(super) fn pipeline(&self) -> Pipeline {
        (0..self.sources.len())
            .map(|index| self.pipeline_of(index))
            .reduce(Pipeline::beside)
            .expect("--source has a default")
            .with(self.files.record.clone(), Pipeline::record)
            .with(self.files.record_limit, Pipeline::record_limit)
    }

    pub(super) fn has_duration(&self) -> bool {
        self.length.duration.is_some()
    }

    pub(super) fn are_all_triggered(&self) -> bool {
        self.input.triggered || self.sources.iter().all(|source| source.own.input.triggered)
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
        let Self {
            sources, input, length, backend, submit, work, real_time, verdict, files, ..
        } = self;
        let own = &sources[index].own;
        let pipeline = Pipeline::new(own.input.apply(input.apply(sources[index].source())));
        let pipeline = real_time
            .apply(crate::with_work(pipeline, work))
            .with(length.frames, Pipeline::frames)
            .with(length.duration, Pipeline::duration)
            .unpaced(length.unpaced)
            .backend(*backend)
            .submit(*submit)
            .alone_on_gpu(true)
            .with(own.cpu, Pipeline::cpu)
            .with(own.deadline.or(verdict.deadline), Pipeline::deadline)
            .with(self.saved_to(index), Pipeline::save)
            .overwrite(files.overwrite);
        #[cfg(feature = "publish")]
        let pipeline = pipeline.with(files.publish.clone(), |pipeline, name| {
            pipeline.publish(
                [name].into_iter().chain(self.label_of(index)).collect::<Vec<_>>().join("/"),
            )
        });
        match (&files.dump, &files.dump_frames[..]) {
            (None, _) => pipeline,
            (Some(_), []) => pipeline.keep(0..=0),
            (Some(_), ranges) => {
                ranges.iter().cloned().fold(pipeline.max_loans(LOANS_WHEN_DUMPING), Pipeline::keep)
            }
        }
    }
}

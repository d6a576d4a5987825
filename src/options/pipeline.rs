//! The options of a whole run, and the function that builds its pipelines from them.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use clap::Parser;
use clap::builder::{OsStringValueParser, TypedValueParser};

use super::builder::Builder;
use super::consumer::ConsumerOptions;
use super::errors::describe_flag_error;
use super::input::InputOptions;
use super::parse;
use super::real_time::RealTimeOptions;
use super::source::SourceSpec;
use super::work::WorkOptions;
use crate::{Backend, Pipeline, Submit};

/// The options that the command, the config file and the C interface all accept.
#[derive(clap::Args)]
pub struct PipelineOptions {
    /// synthetic, a camera such as /dev/video0, a file, or - for standard input. It can be repeated,
    /// each with a name and settings of its own: left=/dev/video0,fps=60,deadline=8ms,cpu=2
    #[arg(long = "source", value_name = "SOURCE", help_heading = "Input")]
    #[arg(value_parser = OsStringValueParser::new().try_map(SourceSpec::parse))]
    #[arg(default_value = "synthetic")]
    pub sources: Vec<SourceSpec>,
    #[command(flatten, next_help_heading = "Input")]
    input: InputOptions,

    /// Stop after this many of each source's frames, whatever their fates
    #[arg(long, value_name = "N", help_heading = "Length")]
    frames: Option<u64>,
    /// Stop after this long, as in 10s [default: at the source's end, or Ctrl-C]
    #[arg(long, value_name = "TIME", value_parser = parse::duration, help_heading = "Length")]
    pub duration: Option<Duration>,
    /// Process every frame, as fast as possible, timed from its dequeue
    #[arg(long, help_heading = "Length")]
    unpaced: bool,

    /// auto, cuda or cpu; auto is cuda wherever its driver is installed
    #[arg(long, default_value_t, help_heading = "Work")]
    backend: Backend,
    /// auto, streams (a timed call for each step), graph (one call a frame) or armed (none between a
    /// frame and its results)
    #[arg(long, default_value_t, help_heading = "Work")]
    submit: Submit,
    #[command(flatten, next_help_heading = "Work")]
    work: WorkOptions,

    #[command(flatten, next_help_heading = "Real time")]
    real_time: RealTimeOptions,

    /// The longest latency that is on time, as in 8ms [default: one frame period]
    #[arg(long, value_name = "TIME", value_parser = parse::duration, help_heading = "Verdict")]
    deadline: Option<Duration>,

    /// Offer the results to other processes over iceoryx2; with several sources, as NAME/SOURCE
    #[cfg(feature = "publish")]
    #[arg(long, value_name = "NAME", help_heading = "Output")]
    publish: Option<String>,
    /// Record every frame, for `steadyframe report`; a folder gets a new file for each run
    #[arg(long, value_name = "FILE", value_parser = parse::path_option(), help_heading = "Output")]
    pub record: Option<PathBuf>,
    /// Keep the recording within this size, as in 500MB, by dropping calm frames first
    #[arg(long, value_name = "SIZE", value_parser = parse::bytes, help_heading = "Output")]
    #[arg(requires = "record")]
    record_limit: Option<u64>,
    /// Let --record and --save replace their earlier files
    #[arg(long, help_heading = "Output")]
    pub overwrite: bool,
}

impl PipelineOptions {
    /// Builds one pipeline for each source, in order. There is always at least one. The caller adds
    /// any settings of its own, and joins the pipelines with [`Pipeline::beside`].
    ///
    /// `consumer` is `None` in the command. Only a program can feed frames, so without a consumer
    /// the sources `fed` and `fed-in-place` are ordinary file names.
    ///
    /// # Safety
    /// Each `--kernel` is trusted as in [`Kernel::from_file`](crate::Kernel::from_file).
    #[allow(unsafe_code)]
    pub unsafe fn build(&self, consumer: Option<&ConsumerOptions>) -> Vec<Pipeline> {
        let mut pipelines = Vec::new();
        for (index, spec) in self.sources.iter().enumerate() {
            let source = match consumer {
                Some(_) => spec.fed_source().unwrap_or_else(|| spec.source()),
                None => spec.source(),
            };
            let mut pipeline = Pipeline::new(spec.configure(source, &self.input))
                .with(self.frames, Pipeline::frames)
                .with(self.duration, Pipeline::duration)
                .unpaced(self.unpaced)
                .backend(self.backend)
                .submit(self.submit)
                .with(self.deadline, Pipeline::deadline);
            // SAFETY: the caller vouches for the kernels.
            pipeline = unsafe { self.work.apply_for(&spec.own, pipeline) };
            pipeline = self.real_time.apply(pipeline);
            pipeline = self.apply_outputs(pipeline, index);
            if let Some(consumer) = consumer {
                pipeline = consumer.apply(pipeline);
            }
            // A source's own settings come last, because they override those of the run.
            pipelines.push(spec.own.apply(pipeline));
        }
        pipelines
    }

    /// Returns the label that tells a source's outputs from the others': its name, or else its
    /// index. The only source of a run has no label.
    pub fn source_label(&self, index: usize) -> Option<String> {
        if self.sources.len() == 1 {
            return None;
        }
        Some(self.sources[index].name.clone().unwrap_or_else(|| index.to_string()))
    }

    /// Returns the files that `--undistort` names, for the run and for each source.
    pub fn calibration_files(&self) -> impl Iterator<Item = &PathBuf> {
        let inputs = self.sources.iter().map(|spec| &spec.own.input).chain([&self.input]);
        inputs.filter_map(|input| input.undistort.as_ref())
    }

    /// Returns whether every source waits for a trigger, so that a run without frames is healthy.
    pub fn are_all_sources_triggered(&self) -> bool {
        self.input.triggered || self.sources.iter().all(|spec| spec.own.input.triggered)
    }

    fn apply_outputs(&self, mut pipeline: Pipeline, index: usize) -> Pipeline {
        #[cfg(feature = "publish")]
        if let Some(service) = &self.publish {
            pipeline = match self.source_label(index) {
                Some(label) => pipeline.publish(format!("{service}/{label}")),
                None => pipeline.publish(service),
            };
        }
        // A run has one recording, which is set on its first pipeline.
        if index == 0 {
            pipeline = pipeline
                .with(self.record.clone(), Pipeline::record)
                .with(self.record_limit, Pipeline::record_limit);
        }
        pipeline.overwrite(self.overwrite)
    }
}

/// All the options of a program that embeds the pipeline, such as a user of the C interface.
#[derive(Parser)]
#[command(no_binary_name = true, disable_help_flag = true)]
pub struct LibraryOptions {
    #[command(flatten)]
    pipeline: PipelineOptions,
    #[command(flatten)]
    consumer: ConsumerOptions,
}

impl LibraryOptions {
    /// Parses a list of flags, which does not begin with a program's name.
    pub fn from_flags(flags: impl IntoIterator<Item = OsString>) -> Result<Self, String> {
        Self::try_parse_from(flags).map_err(|error| describe_flag_error(&error))
    }

    /// Builds one pipeline for each source.
    ///
    /// # Safety
    /// As for [`PipelineOptions::build`].
    #[allow(unsafe_code)]
    pub unsafe fn build(&self) -> Vec<Pipeline> {
        // SAFETY: the caller vouches for the kernels.
        unsafe { self.pipeline.build(Some(&self.consumer)) }
    }
}

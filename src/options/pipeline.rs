//! The options of a whole run, and the function that builds its pipelines from them.

use std::path::PathBuf;
use std::time::Duration;

use clap::builder::{OsStringValueParser, TypedValueParser};

use super::builder::Builder;
use super::consumer::{ConsumerOptions, Picture};
use super::input::InputOptions;
use super::parse;
use super::real_time::RealTimeOptions;
use super::record::RecordOptions;
use super::source::SourceSpec;
use super::work::WorkOptions;
use crate::{Backend, Culprits, Pipeline, Submit};

/// The options that the command, the config file and the C interface all accept.
#[derive(clap::Args)]
pub struct PipelineOptions {
    /// synthetic; a camera such as /dev/video0 or csi://0; an rtsp:// URL; a video or another file;
    /// gst:PIPELINE; or - for standard input. It can be repeated, each with a name and settings of its own: left=/dev/video0,fps=60,deadline=8ms,cpu=2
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

    /// Match the frames of all sources into sets whose stamps differ by at most this, as in 2ms
    #[arg(long, value_name = "TIME", value_parser = parse::duration, help_heading = "Frame sets")]
    sync_tolerance: Option<Duration>,
    /// Make sets without a source that has sent nothing for this long [default: 200ms]
    #[arg(long, value_name = "TIME", value_parser = parse::duration, help_heading = "Frame sets")]
    sync_timeout: Option<Duration>,
    /// How many of a source's frames can wait for their partners [default: 4]
    #[arg(long, value_name = "N", help_heading = "Frame sets")]
    sync_depth: Option<usize>,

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
    /// The longest time from a complete frame to the end of the work on it, in your program or in a
    /// reader of --publish [default: --deadline]
    #[arg(long, value_name = "TIME", value_parser = parse::duration, help_heading = "Verdict")]
    pub end_to_end_deadline: Option<Duration>,
    /// Look for who was in the way of a late frame: on, off, or calls, which also traces the CUDA
    /// calls of this process's other threads
    #[arg(long, value_name = "HOW", default_value_t, help_heading = "Verdict")]
    culprits: Culprits,

    /// Offer the results to other processes over iceoryx2; with several sources, as NAME/SOURCE
    #[cfg(feature = "publish")]
    #[arg(long, value_name = "NAME", help_heading = "Output")]
    publish: Option<String>,
    /// rgb keeps the picture for your program, and adds it to --publish; none writes only as much
    /// of it as the branches need [default: kept for a program, but not published]
    #[arg(long, value_name = "KIND", help_heading = "Output")]
    #[arg(ignore_case = true, hide_possible_values = true)]
    pub picture: Option<Picture>,
    #[command(flatten, next_help_heading = "Output")]
    pub recording: RecordOptions,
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
                .with(self.sync_tolerance, Pipeline::sync_tolerance)
                .with(self.sync_timeout, Pipeline::sync_timeout)
                .with(self.sync_depth, Pipeline::sync_depth)
                .backend(self.backend)
                .submit(self.submit)
                .culprits(self.culprits)
                .with(self.deadline, Pipeline::deadline)
                .with(self.end_to_end_deadline, Pipeline::end_to_end_deadline);
            // SAFETY: the caller vouches for the kernels.
            pipeline = unsafe { self.work.apply_for(&spec.own, pipeline) };
            pipeline = self.real_time.apply(pipeline);
            pipeline = self.apply_outputs(pipeline, index);
            #[cfg(feature = "publish")]
            if self.publish.is_some() && consumer.is_none() {
                pipeline = pipeline.measure_only_readers(true);
            }
            if let Some(consumer) = consumer {
                pipeline = consumer.apply(pipeline, self.picture);
            }
            if let Some(picture) = self.picture {
                pipeline = pipeline.omit_picture(picture == Picture::None);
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

    /// Returns whether the results are offered to other processes.
    pub fn is_published(&self) -> bool {
        #[cfg(feature = "publish")]
        return self.publish.is_some();
        #[cfg(not(feature = "publish"))]
        false
    }

    /// Returns whether any `--kernel` is given.
    pub fn has_kernels(&self) -> bool {
        !self.work.kernels.is_empty()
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
            pipeline = pipeline.publish_picture(self.picture == Some(Picture::Rgb));
        }
        // A run has one recording, which is set on its first pipeline.
        if index == 0 {
            pipeline = pipeline
                .with(self.recording.record.clone(), Pipeline::record)
                .with(self.recording.record_limit, Pipeline::record_limit)
                .with(self.recording.record_budget, Pipeline::record_budget)
                .with(self.recording.record_days, Pipeline::record_max_age);
        }
        pipeline.overwrite(self.recording.overwrite)
    }
}

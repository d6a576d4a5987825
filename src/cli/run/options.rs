//! The options of `steadyframe run`: those that every front end has, and the command's own.

use std::net::SocketAddr;
use std::ops::RangeInclusive;
use std::path::PathBuf;

use steadyframe::Pipeline;
use steadyframe::options::{Builder, PipelineOptions, parse};

use super::limits::MissLimits;
use super::metrics;

/// `--dump` needs spare slots, to keep a range of frames while the first ones are copied out.
const LOANS_WHEN_DUMPING: usize = 6;

#[derive(clap::Args)]
pub(crate) struct Options {
    /// Take options from a TOML file; those given here win
    #[arg(long, value_name = "FILE")]
    pub(super) config: Option<PathBuf>,
    #[command(flatten)]
    pub(crate) pipeline: PipelineOptions,
    #[command(flatten, next_help_heading = "Verdict")]
    pub(super) limits: MissLimits,
    #[command(flatten, next_help_heading = "Output")]
    pub(super) outputs: OutputOptions,
}

/// The outputs that only the command has. In `--help`, `display_order` puts the most used of them
/// before the shared ones.
#[derive(clap::Args)]
pub(super) struct OutputOptions {
    /// Write the report as JSON too; with -, to standard output, and the text to standard error
    #[arg(long, value_name = "FILE", value_parser = parse::path_option(), display_order = 0)]
    pub(super) json: Option<PathBuf>,
    /// Serve Prometheus metrics on a port of loopback, as in 9733, or an address, as in 0.0.0.0:9733
    #[arg(long, value_name = "ADDR", value_parser = metrics::parse_address, display_order = 1)]
    pub(super) metrics: Option<SocketAddr>,
    /// Save the frames as they came, with their times, for --source to play back; with several
    /// sources, a folder for a file each
    #[arg(long, value_name = "FILE", value_parser = parse::path_option())]
    pub(super) save: Option<PathBuf>,
    /// Write frames' pictures and results into this folder
    #[arg(long, value_name = "DIR", value_parser = parse::path_option())]
    pub(super) dump: Option<PathBuf>,
    /// The frames to write, as in 0,100..110, which includes 110 [default: the first]
    #[arg(long, value_name = "LIST", value_delimiter = ',', value_parser = parse::frame_range)]
    #[arg(requires = "dump")]
    pub(super) dump_frames: Vec<RangeInclusive<u64>>,
}

impl Options {
    /// Builds the run's pipeline from the shared options, and adds the command's own settings.
    #[allow(unsafe_code)]
    pub(super) fn build_pipeline(&self) -> Pipeline {
        // SAFETY: whoever names a kernel to the command vouches for it, as for any program they run.
        let pipelines = unsafe { self.pipeline.build(None) };
        let pipelines = pipelines.into_iter().enumerate().map(|(index, pipeline)| {
            let pipeline = pipeline.alone_on_gpu(true).with(self.save_path(index), Pipeline::save);
            // The command reads the picture only to dump it.
            self.keep_dumped_frames(pipeline.omit_picture(self.outputs.dump.is_none()))
        });
        pipelines.reduce(Pipeline::beside).expect("--source has a default")
    }

    pub(super) fn source_count(&self) -> usize {
        self.pipeline.sources.len()
    }

    /// Returns the file in which a source's frames are saved, if they are.
    pub(super) fn save_path(&self, index: usize) -> Option<PathBuf> {
        if let Some(own_path) = &self.pipeline.sources[index].own.save {
            return Some(own_path.clone());
        }
        let path = self.outputs.save.as_ref()?;
        match self.pipeline.source_label(index) {
            Some(label) => Some(path.join(format!("{label}.frames"))),
            None => Some(path.clone()),
        }
    }

    /// Stops newer results from replacing those that `--dump` has yet to copy.
    fn keep_dumped_frames(&self, mut pipeline: Pipeline) -> Pipeline {
        if self.outputs.dump.is_none() {
            return pipeline;
        }
        if self.outputs.dump_frames.is_empty() {
            return pipeline.keep(0..=0);
        }
        for range in &self.outputs.dump_frames {
            pipeline = pipeline.keep(range.clone());
        }
        pipeline.max_loans(LOANS_WHEN_DUMPING)
    }
}

//! The options of a pipeline's run, which the command, Rust, C and Python all take.

use std::fs::Metadata;
use std::ops::RangeInclusive;
use std::path::PathBuf;

use super::reporting::ReportOptions;
use crate::Pipeline;
use crate::options::{Builder, ConsumerOptions, Picture, PipelineOptions, SourceSpec, parse};
use crate::pipeline::LivePage;

/// `--dump` needs spare slots, to keep a range of frames while the first ones are copied out.
const LOANS_WHEN_DUMPING: usize = 6;

#[derive(clap::Args)]
pub struct RunOptions {
    /// Take options from a TOML file; those given here win
    #[arg(long, value_name = "FILE", value_parser = parse::path_option())]
    config: Option<PathBuf>,
    #[command(flatten)]
    pub pipeline: PipelineOptions,
    #[command(flatten)]
    pub(super) report: ReportOptions,
    /// Save the frames as they came, with their times, for --source to play back; with several
    /// sources, a folder for a file each
    #[arg(long, value_name = "FILE", value_parser = parse::path_option(), help_heading = "Output")]
    pub(super) save: Option<PathBuf>,
    /// Write frames' pictures and results into this folder
    #[arg(long, value_name = "DIR", value_parser = parse::path_option(), help_heading = "Output")]
    pub(super) dump: Option<PathBuf>,
    /// The frames to write, as in 0,100..110, which includes 110 [default: the first]
    #[arg(long, value_name = "LIST", value_delimiter = ',', value_parser = parse::frame_range)]
    #[arg(requires = "dump", help_heading = "Output")]
    pub(super) dump_frames: Vec<RangeInclusive<u64>>,
}

impl RunOptions {
    /// Builds one pipeline for each source. `consumer` is `None` in the command.
    ///
    /// # Safety
    /// As for [`PipelineOptions::build`].
    #[allow(unsafe_code)]
    pub unsafe fn build(&self, consumer: Option<&ConsumerOptions>) -> Vec<Pipeline> {
        // SAFETY: the caller vouches for the kernels.
        let built = unsafe { self.pipeline.build(consumer) };
        let mut pipelines = Vec::new();
        for (index, mut pipeline) in built.into_iter().enumerate() {
            if self.report.live_page.preview.is_some() {
                pipeline = pipeline.live_page(match self.pipeline.picture {
                    Some(Picture::None) => LivePage::AsStored,
                    Some(Picture::Rgb) | None => LivePage::InColour,
                });
            }
            if consumer.is_none() {
                // The command reads the picture only to dump it or to publish it.
                pipeline = pipeline.omit_picture(self.pipeline.picture != Some(Picture::Rgb));
            }
            if self.dump.is_some() {
                let max_loans = consumer.and_then(|consumer| consumer.max_loans);
                pipeline = self.keep_dumped_frames(pipeline.omit_picture(false), max_loans);
            }
            pipelines.push(pipeline.with(self.save_path(index), Pipeline::save));
        }
        pipelines
    }

    pub(super) fn source_count(&self) -> usize {
        self.pipeline.sources.len()
    }

    /// Returns the files that the run reads, which no output may replace.
    pub(super) fn input_files(&self) -> Vec<Metadata> {
        let mut files: Vec<_> =
            self.pipeline.sources.iter().filter_map(SourceSpec::metadata).collect();
        for path in self.config.iter().chain(self.pipeline.calibration_files()) {
            files.extend(path.metadata().ok());
        }
        files
    }

    /// Returns the file in which a source's frames are saved, if they are.
    pub(super) fn save_path(&self, index: usize) -> Option<PathBuf> {
        if let Some(own_path) = &self.pipeline.sources[index].own.save {
            return Some(own_path.clone());
        }
        let path = self.save.as_ref()?;
        match self.pipeline.source_label(index) {
            Some(label) => Some(path.join(format!("{label}.frames"))),
            None => Some(path.clone()),
        }
    }

    /// Stops newer results from replacing those that `--dump` has yet to copy.
    fn keep_dumped_frames(&self, mut pipeline: Pipeline, max_loans: Option<usize>) -> Pipeline {
        if self.dump_frames.is_empty() {
            return pipeline.keep(0..=0);
        }
        for range in &self.dump_frames {
            pipeline = pipeline.keep(range.clone());
        }
        pipeline.max_loans(max_loans.unwrap_or(LOANS_WHEN_DUMPING))
    }
}

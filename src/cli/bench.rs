//! `steadyframe bench`: compares the submit modes on this GPU, and times each kernel.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use clap::builder::{OsStringValueParser, TypedValueParser};
use steadyframe::Pipeline;
use steadyframe::bench::{Bench, Disturbance, Part};
use steadyframe::options::{
    Builder, InputOptions, RealTimeOptions, SourceSpec, WorkOptions, parse,
};
use steadyframe::run::Outputs;

use crate::exit::usage_error;

#[derive(clap::Args)]
pub(crate) struct Options {
    /// How many frames to time for each way to submit, over five rounds
    #[arg(long, value_name = "N", default_value = "300")]
    #[arg(value_parser = clap::value_parser!(u64).range(1..=1 << 40))]
    frames: u64,
    /// Measure only these [default: copy,streams,graph,armed,kernels,reads]
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    only: Option<Vec<Part>>,
    /// Run beside busy-thread, malloc, other-stream or other-process
    #[arg(long, value_name = "WHAT")]
    beside: Option<Disturbance>,
    /// Use only so many of the GPU's multiprocessors, where the driver can
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    multiprocessors: Option<u32>,
    /// The longest latency that is not late [default: one frame period]
    #[arg(long, value_name = "TIME", value_parser = parse::duration)]
    deadline: Option<Duration>,
    /// Write the results as JSON; - is standard output
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
    /// synthetic, a camera such as /dev/video0 or csi://0, an rtsp:// URL, gst:PIPELINE, or a file, which
    /// is looped
    #[arg(long, default_value = "synthetic", help_heading = "Input")]
    #[arg(value_parser = OsStringValueParser::new().try_map(SourceSpec::parse))]
    source: SourceSpec,
    #[command(flatten, next_help_heading = "Input")]
    input: InputOptions,
    #[command(flatten, next_help_heading = "Work")]
    work: WorkOptions,
    #[command(flatten, next_help_heading = "Real time")]
    real_time: RealTimeOptions,
}

impl Options {
    /// Builds the pipeline to measure. The benchmark sets its length, backend and submit mode.
    #[allow(unsafe_code)]
    fn build_pipeline(&self) -> Pipeline {
        let source = self.source.configure(self.source.source(), &self.input).looped(true);
        let pipeline =
            Pipeline::new(source).omit_picture(true).with(self.deadline, Pipeline::deadline);
        // SAFETY: whoever names a kernel to the command vouches for it, as for any program they run.
        let pipeline = unsafe { self.work.apply_for(&self.source.own, pipeline) };
        let pipeline = self.real_time.apply(pipeline);
        self.source.own.apply(pipeline)
    }
}

pub(crate) fn run(options: &Options) -> Result<()> {
    let source = &options.source;
    if !source.can_start_again() || source.own.save.is_some() {
        return Err(usage_error(
            "each round starts the source again, so it cannot be a pipe or be saved: first keep \
             its frames with `steadyframe run --save`",
        ));
    }
    let mut outputs = Outputs::open(&[("json", &options.json)], source.metadata().as_slice())?;
    let bench = Bench {
        pipeline: options.build_pipeline(),
        wait: options.real_time.wait,
        frames: options.frames,
        parts: options.only.clone().unwrap_or(Part::ALL.into()),
        beside: options.beside,
        multiprocessors: options.multiprocessors,
    };
    let table = bench.run()?;
    outputs.text(&table)?;
    Ok(outputs.json(&table.to_json())?)
}

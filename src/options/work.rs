//! The options that `run` and `bench` share, beside their source's.

use std::ffi::OsString;
use std::path::Path;
use std::time::Duration;

use crate::{Branch, Kernel, Pipeline, Source, TensorMemory, TensorSpec, TensorType, Wait};
use clap::Args;
use clap::builder::{OsStringValueParser, TypedValueParser};

use super::parse;

#[derive(Args)]
pub struct Work {
    /// The built-in branches to run, or none [default: tensor,corners,stats]
    #[arg(long, value_name = "LIST", value_delimiter = ',', value_parser = branch)]
    branches: Option<Vec<Option<Branch>>>,
    /// A kernel of your own as a branch, from a .cu or .ptx file, with any macros for it:
    /// spot.cu,THRESHOLD=200. It can be repeated
    #[arg(long = "kernel", value_name = "FILE", value_parser = OsStringValueParser::new().try_map(kernel))]
    kernels: Vec<Kernel>,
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
pub struct RealTime {
    /// Run the frame thread under SCHED_FIFO, and lock memory
    #[arg(long)]
    realtime: bool,
    /// Keep the frame thread on this CPU
    #[arg(long, value_name = "N")]
    cpu: Option<usize>,
    /// hybrid (spin only from just before a frame to its results), sleep or spin
    #[arg(long, value_name = "POLICY", default_value_t)]
    pub wait: Wait,
    /// Fail when one call or kernel has taken this long [default: 5s]
    #[arg(long, value_name = "TIME", value_parser = parse::duration)]
    hang_limit: Option<Duration>,
}

fn branch(text: &str) -> Result<Option<Branch>, crate::Error> {
    if text.trim().eq_ignore_ascii_case("none") { Ok(None) } else { text.parse().map(Some) }
}

#[allow(unsafe_code)]
fn kernel(text: OsString) -> Result<Kernel, String> {
    let text = parse::path(text)?.into_os_string();
    // SAFETY: it reaches a pipeline only through `Work::apply`, whose caller vouches for it.
    let from_file = |path: &Path| unsafe { Kernel::from_file(path) };
    let Some((path, macros)) =
        text.to_str().filter(|_| !Path::new(&text).exists()).and_then(|text| text.split_once(','))
    else {
        return Ok(from_file(text.as_ref()));
    };
    macros.split(',').try_fold(from_file(path.trim().as_ref()), |kernel, definition| {
        let (name, value) = definition
            .split_once('=')
            .ok_or("give a file and its macros, as in spot.cu,THRESHOLD=200")?;
        Ok(kernel.define(name.trim(), value.trim()))
    })
}

/// Calls a builder's method if its option was given.
pub trait Builder: Sized {
    fn with<T>(self, value: Option<T>, set: impl FnOnce(Self, T) -> Self) -> Self {
        match value {
            Some(value) => set(self, value),
            None => self,
        }
    }
}

impl Builder for Source {}
impl Builder for Pipeline {}

impl Work {
    /// # Safety
    /// Each `--kernel` is trusted as in [`Kernel::from_file`].
    #[allow(unsafe_code)]
    pub unsafe fn apply(&self, pipeline: Pipeline) -> Pipeline {
        let tensor = TensorSpec::new(self.tensor_size.0, self.tensor_size.1)
            .element(self.tensor_type)
            .memory(self.tensor_memory)
            .normalize(self.tensor_mean, self.tensor_deviation);
        self.kernels
            .iter()
            .cloned()
            .fold(pipeline, Pipeline::kernel)
            .with(self.branches.clone(), |it, branches| it.branches(branches.into_iter().flatten()))
            .tensor(tensor)
            .with(self.corner_threshold, Pipeline::corner_threshold)
    }
}

impl RealTime {
    pub fn apply(&self, pipeline: Pipeline) -> Pipeline {
        pipeline
            .realtime(self.realtime)
            .with(self.cpu, Pipeline::cpu)
            .wait(self.wait)
            .with(self.hang_limit, Pipeline::hang_limit)
    }
}

//! The options that choose what is computed from each frame.

use std::ffi::OsString;
use std::fmt;
use std::path::Path;

use clap::builder::{OsStringValueParser, TypedValueParser};

use super::builder::Builder;
use super::parse;
use super::source::SourceSettings;
use super::tensor::TensorOption;
use crate::{Branch, Kernel, Pipeline, TensorMemory, TensorSpec, TensorType};

#[derive(clap::Args)]
pub struct WorkOptions {
    /// The built-in branches to run, or none [default: tensor,corners,stats]
    #[arg(long, value_name = "LIST", value_delimiter = ',', value_parser = parse_branch)]
    branches: Option<Vec<Option<Branch>>>,
    /// A kernel of your own as a branch, from a .cu or .ptx file, with any macros for it:
    /// spot.cu,THRESHOLD=200. It can be repeated
    #[arg(long = "kernel", value_name = "FILE")]
    #[arg(value_parser = OsStringValueParser::new().try_map(parse_kernel))]
    pub(super) kernels: Vec<Kernel>,
    /// A named tensor, in place of the default one; it can be repeated, or be none. Its settings are size=WxH,
    /// type=f16|f32|u8, layout=nchw|nhwc, order=rgb|bgr|grey, fit=letterbox|stretch|crop,
    /// filter=bilinear|antialias, region=WxH+X+Y, mean=R:G:B, deviation=R:G:B, pad=114 and
    /// memory=host|device, as in detector,size=416x416,type=u8,layout=nhwc
    #[arg(long = "tensor", value_name = "NAME,SETTING...", value_parser = TensorOption::parse)]
    tensors: Vec<TensorOption>,
    /// The tensor's width and height. This and the next four are also the defaults of each --tensor
    #[arg(long, value_name = "WxH", value_parser = TensorSize::parse, default_value_t)]
    tensor_size: TensorSize,
    /// f16, f32 or u8
    #[arg(long, value_name = "TYPE", default_value_t = TensorSpec::default().element)]
    tensor_type: TensorType,
    /// host or device
    #[arg(long, value_name = "MEMORY", default_value_t = TensorSpec::default().memory)]
    tensor_memory: TensorMemory,
    /// Subtracted from each level, on the scale of 0 to 1
    #[arg(long, value_name = "R,G,B", value_parser = parse::channels, default_value = "0")]
    #[arg(allow_hyphen_values = true)]
    tensor_mean: [f32; 3],
    /// Divides each level, after the mean
    #[arg(long, value_name = "R,G,B", value_parser = parse::channels, default_value = "1")]
    tensor_deviation: [f32; 3],
    /// FAST's threshold, 1 to 254 [default: 20]
    #[arg(long, value_name = "N")]
    corner_threshold: Option<u8>,
}

impl WorkOptions {
    /// Sets the pipeline's branches and their parameters.
    ///
    /// # Safety
    /// Each `--kernel` is trusted as in [`Kernel::from_file`].
    #[allow(unsafe_code)]
    pub unsafe fn apply(&self, pipeline: Pipeline) -> Pipeline {
        // SAFETY: the caller vouches for the kernels.
        unsafe { self.apply_with_tensors(pipeline, &self.tensors) }
    }

    /// Like [`apply`](Self::apply), except that a source's own tensors replace those of the run.
    ///
    /// # Safety
    /// As for [`apply`](Self::apply).
    #[allow(unsafe_code)]
    pub unsafe fn apply_for(&self, source: &SourceSettings, pipeline: Pipeline) -> Pipeline {
        let own: Vec<_> = source.tensors.iter().map(|own| own.based_on(&self.tensors)).collect();
        let tensors = if own.is_empty() { &self.tensors } else { &own };
        // SAFETY: the caller vouches for the kernels.
        unsafe { self.apply_with_tensors(pipeline, tensors) }
    }

    /// # Safety
    /// As for [`apply`](Self::apply).
    #[allow(unsafe_code)]
    unsafe fn apply_with_tensors(
        &self,
        mut pipeline: Pipeline,
        tensors: &[TensorOption],
    ) -> Pipeline {
        for kernel in &self.kernels {
            pipeline = pipeline.kernel(kernel.clone());
        }
        let mut branches: Vec<_> = match &self.branches {
            Some(branches) => branches.iter().flatten().copied().collect(),
            None => Branch::ALL.into(),
        };
        if tensors.iter().any(TensorOption::is_none) {
            branches.retain(|&branch| branch != Branch::Tensor);
        }
        pipeline = pipeline.branches(branches);
        let tensor = TensorSpec::new(self.tensor_size.width, self.tensor_size.height)
            .element(self.tensor_type)
            .memory(self.tensor_memory)
            .normalize(self.tensor_mean, self.tensor_deviation);
        for named in tensors.iter().filter(|option| !option.is_none()) {
            pipeline = pipeline.named_tensor(named.name(), named.spec(tensor));
        }
        pipeline.tensor(tensor).with(self.corner_threshold, Pipeline::corner_threshold)
    }
}

/// The value of `--tensor-size`. It has a type so that `--help` can print the library's default.
#[derive(Clone, Copy)]
struct TensorSize {
    width: u32,
    height: u32,
}

impl TensorSize {
    fn parse(text: &str) -> Result<Self, String> {
        let (width, height) = parse::size(text)?;
        Ok(Self { width, height })
    }
}

impl Default for TensorSize {
    fn default() -> Self {
        let TensorSpec { width, height, .. } = TensorSpec::default();
        Self { width, height }
    }
}

impl fmt::Display for TensorSize {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}x{}", self.width, self.height)
    }
}

/// Parses one item of `--branches`. Returns `None` for the word `none`.
fn parse_branch(text: &str) -> Result<Option<Branch>, String> {
    if text.trim().eq_ignore_ascii_case("none") {
        return Ok(None);
    }
    let hint = "A --tensor is made without being listed here";
    text.parse().map(Some).map_err(|error| format!("{error}, or none. {hint}"))
}

/// Parses `FILE,NAME=VALUE,...`. If the whole text names a file, its commas are part of that name.
#[allow(unsafe_code)]
fn parse_kernel(text: OsString) -> Result<Kernel, String> {
    // SAFETY: the kernel reaches a pipeline only through `WorkOptions::apply`, whose caller vouches
    // for it.
    let from_file = |path: &Path| unsafe { Kernel::from_file(path) };

    let whole = parse::path(text)?;
    if whole.exists() {
        return Ok(from_file(&whole));
    }
    let Some((path, macros)) = whole.to_str().and_then(|text| text.split_once(',')) else {
        return Ok(from_file(&whole));
    };
    let mut kernel = from_file(Path::new(path.trim()));
    for definition in macros.split(',') {
        let Some((name, value)) = definition.split_once('=') else {
            return Err("give a file and its macros, as in spot.cu,THRESHOLD=200".into());
        };
        kernel = kernel.define(name.trim(), value.trim());
    }
    Ok(kernel)
}

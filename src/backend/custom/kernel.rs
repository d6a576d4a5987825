//! The public description of a custom kernel, and its compilation to PTX.

use std::ffi::{CStr, CString};
use std::path::{Path, PathBuf};

use super::plain::Plain;
use super::source_text::{self, Language};
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::printable::printable;
use crate::sys::cuda::Device;
use crate::sys::nvrtc::{Compiler, SourceFile};
use crate::sys::toolkit::Release;

/// The header is embedded, so that a kernel compiles wherever the program is installed.
const HEADER: &str = include_str!("../../../include/steadyframe.cuh");

/// A kernel of your own, to run as a branch. It is written against `steadyframe.cuh`, which
/// `docs/api/custom-branches.md` explains. Nothing is read or compiled until the pipeline is prepared.
#[derive(Clone, Debug)]
#[must_use]
pub struct Kernel {
    pub(super) name: String,
    code: Code,
    /// The name and value of each macro.
    macros: Vec<(String, String)>,
    pub(super) parameters: Option<Vec<u8>>,
}

#[derive(Clone, Debug)]
enum Code {
    File(PathBuf),
    Cuda(String),
    Ptx(String),
}

/// The outcome of [`Kernel::compile`].
pub(super) struct CompiledKernel {
    pub(super) ptx: CString,
    /// The release of NVRTC that made the PTX, or `None` if the user gave PTX.
    pub(super) compiled_by: Option<Release>,
    /// The size of the kernel's `Result`.
    pub(super) result_bytes: usize,
}

impl Kernel {
    fn new(name: String, code: Code) -> Self {
        Self { name, code, macros: Vec::new(), parameters: None }
    }

    /// Makes a kernel from a file. The file holds PTX if its name ends in `.ptx`, and otherwise
    /// CUDA C++, which needs NVRTC. The branch is named after the file, up to its first dot.
    ///
    /// # Safety
    /// A kernel can reach all of the pipeline's memory. This one must write only to its own result
    /// and state. That applies to the file as it is when the pipeline is prepared, with any macros
    /// and parameters that it is then given.
    pub unsafe fn from_file(path: impl Into<PathBuf>) -> Self {
        let path = path.into();
        let file_name = path.file_name().unwrap_or_default().to_string_lossy();
        let name = file_name.split('.').next().unwrap_or_default().to_owned();
        Self::new(name, Code::File(path))
    }

    /// Makes a kernel from CUDA C++, which needs NVRTC.
    ///
    /// # Safety
    /// The kernel must write only to its own result and state, with any macros and parameters that
    /// it is then given.
    pub unsafe fn from_cuda(name: impl Into<String>, source: impl Into<String>) -> Self {
        Self::new(name.into(), Code::Cuda(source.into()))
    }

    /// Makes a kernel from the output of `nvcc --ptx`.
    ///
    /// # Safety
    /// The kernel must write only to its own result and state, with any macros and parameters that
    /// it is then given.
    pub unsafe fn from_ptx(name: impl Into<String>, ptx: impl Into<String>) -> Self {
        Self::new(name.into(), Code::Ptx(ptx.into()))
    }

    /// Sets the branch's name in reports and for [`Frame::result`](crate::Frame::result).
    pub fn name(self, name: impl Into<String>) -> Self {
        Self { name: name.into(), ..self }
    }

    /// Defines a macro for CUDA C++.
    pub fn define(mut self, name: impl Into<String>, value: impl ToString) -> Self {
        self.macros.push((name.into(), value.to_string()));
        self
    }

    /// Replaces the defaults of the kernel's `Parameters`, which must have the same size as `T`.
    pub fn parameters<T: Plain>(self, parameters: T) -> Self {
        // SAFETY: a `Plain` has no padding, so all of its bytes are initialised.
        let bytes =
            unsafe { std::slice::from_raw_parts((&raw const parameters).cast(), size_of::<T>()) };
        self.parameter_bytes(bytes)
    }

    /// Does what [`parameters`](Self::parameters) does, for a type that is known only at run time.
    pub fn parameter_bytes(self, bytes: &[u8]) -> Self {
        Self { parameters: Some(bytes.into()), ..self }
    }

    /// Reads the kernel and, unless it is PTX already, compiles it for `device`.
    pub(super) fn compile(
        &self,
        device: &Device,
        picture_size: (u32, u32),
    ) -> Result<CompiledKernel> {
        // Messages call the kernel by this label.
        let label = match &self.code {
            Code::File(path) => printable(path),
            Code::Cuda(_) | Code::Ptx(_) => self.name.clone(),
        };
        let text = self.code.text(&label)?;

        let mut compiled_by = None;
        let ptx = match self.code.language() {
            Language::Ptx if self.macros.is_empty() => text,
            Language::Ptx => {
                return Err(Error::settings(format!(
                    "{label} is PTX, which has no macros: define them when you compile it"
                )));
            }
            Language::Cuda => {
                let compiler = find_compiler(&label, device)?;
                compiled_by = Some(compiler.release());
                let options = self.compiler_options(picture_size)?;
                compile_cuda(&compiler, &label, &text, &options)?
            }
        };

        let Some(result_bytes) = result_bytes(&ptx.to_string_lossy()) else {
            return Err(Error::input(format!(
                "{label} has no branch: include <steadyframe.cuh>, and end it with \
                 STEADYFRAME_BRANCH(YourStruct)"
            )));
        };
        Ok(CompiledKernel { ptx, compiled_by, result_bytes })
    }

    fn compiler_options(&self, (width, height): (u32, u32)) -> Result<Vec<CString>> {
        let mut options = Vec::new();
        if let Code::File(path) = &self.code
            && let Some(folder) = path.parent()
        {
            // The parent of a bare file name is empty, which the join turns into `./`.
            options.push(format!("-I{}", Path::new(".").join(folder).display()));
        }
        options.push(format!("-DSTEADYFRAME_WIDTH={width}"));
        options.push(format!("-DSTEADYFRAME_HEIGHT={height}"));
        for (name, value) in &self.macros {
            options.push(format!("-D{name}={value}"));
        }
        options.iter().map(|option| c_string(option)).collect()
    }
}

impl Code {
    fn language(&self) -> Language {
        match self {
            Self::File(path) => Language::of_file(path),
            Self::Cuda(_) => Language::Cuda,
            Self::Ptx(_) => Language::Ptx,
        }
    }

    /// Returns the code in the form that its compiler accepts.
    fn text(&self, label: &str) -> Result<CString> {
        let bytes = match self {
            Self::File(path) => source_text::read(path)?,
            Self::Cuda(text) | Self::Ptx(text) => text.clone().into_bytes(),
        };
        CString::new(source_text::normalize(&bytes, self.language())).map_err(|_| {
            Error::input(format!("{label} is not plain text: give CUDA C++ or PTX, saved as UTF-8"))
        })
    }
}

fn find_compiler(label: &str, device: &Device) -> Result<Compiler> {
    Compiler::find(device.capability, device.driver)?.ok_or_else(|| {
        let message = format!(
            "{label} needs NVRTC (libnvrtc.so), which is not installed: install cuda-nvrtc, or put \
             its folder on LD_LIBRARY_PATH; or give PTX from `nvcc --ptx`"
        );
        Error::new(ErrorKind::Cuda, message)
    })
}

fn compile_cuda(
    compiler: &Compiler,
    label: &str,
    text: &CStr,
    options: &[CString],
) -> Result<CString> {
    let source = SourceFile { name: &c_string(label)?, text };
    let header = SourceFile { name: c"steadyframe.cuh", text: &c_string(HEADER)? };
    compiler
        .compile(source, header, options)
        .map_err(|log| Error::input(format!("{label} does not compile:\n{log}")))
}

fn c_string(text: &str) -> Result<CString> {
    CString::new(text)
        .map_err(|_| Error::settings(format!("{text:?} has a zero in it: take that out")))
}

/// Returns the size of a kernel's `Result`. `STEADYFRAME_BRANCH` puts it in the PTX, in a line such
/// as `.global .align 8 .u64 steadyframe_result_bytes = 16;`.
fn result_bytes(ptx: &str) -> Option<usize> {
    ptx.split("steadyframe_result_bytes").skip(1).find_map(|after_name| {
        let initializer = after_name.trim_start().strip_prefix('=')?;
        let (value, _) = initializer.split_once(';')?;
        value.trim().parse().ok()
    })
}

//! From a user's file or text to PTX.

use std::ffi::CString;
use std::io::Read;
use std::path::{Path, PathBuf};

use super::{Built, Plain};
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::printable::printable;
use crate::sys::cuda::Device;
use crate::sys::nvrtc::{Compiler, File};

const HEADER: &str = include_str!("../../../include/steadyframe.cuh");
const LONGEST_FILE: u64 = 64 << 20;

/// A kernel of your own, to run as a branch. It is written against `steadyframe.cuh`, which
/// `docs/api/custom-branches.md` explains. Nothing is read or compiled until the pipeline is prepared.
#[derive(Clone, Debug)]
#[must_use]
pub struct Kernel {
    pub(super) name: String,
    code: Code,
    macros: Vec<(String, String)>,
    parameters: Option<Vec<u8>>,
}

#[derive(Clone, Debug)]
enum Code {
    File(PathBuf),
    Cuda(String),
    Ptx(String),
}

impl Kernel {
    fn new(name: String, code: Code) -> Self {
        Self { name, code, macros: Vec::new(), parameters: None }
    }

    /// PTX if the file's name ends in `.ptx`, and else CUDA C++, which needs NVRTC. The branch is named
    /// after the file, up to its first dot.
    ///
    /// # Safety
    /// A kernel can reach all of the pipeline's memory. This one is trusted to write only to its own
    /// result and state, as the file stands when the pipeline is prepared, and with any macros and
    /// parameters that it is then given.
    pub unsafe fn from_file(path: impl Into<PathBuf>) -> Self {
        let path = path.into();
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        Self::new(name.split('.').next().unwrap_or_default().into(), Code::File(path.clone()))
    }

    /// CUDA C++, which needs NVRTC.
    ///
    /// # Safety
    /// It is trusted to write only to its own result and state, with any macros and parameters that it is
    /// then given.
    pub unsafe fn from_cuda(name: impl Into<String>, source: impl Into<String>) -> Self {
        Self::new(name.into(), Code::Cuda(source.into()))
    }

    /// PTX that `nvcc --ptx` made.
    ///
    /// # Safety
    /// It is trusted to write only to its own result and state, with any macros and parameters that it is
    /// then given.
    pub unsafe fn from_ptx(name: impl Into<String>, ptx: impl Into<String>) -> Self {
        Self::new(name.into(), Code::Ptx(ptx.into()))
    }

    /// Sets what reports and [`Frame::result`](crate::Frame::result) call the branch.
    pub fn name(self, name: impl Into<String>) -> Self {
        Self { name: name.into(), ..self }
    }

    /// Defines a macro for CUDA C++.
    pub fn define(mut self, name: impl Into<String>, value: impl ToString) -> Self {
        self.macros.push((name.into(), value.to_string()));
        self
    }

    /// Takes the place of the defaults in its `Parameters`, which must have the same size.
    pub fn parameters<T: Plain>(self, parameters: T) -> Self {
        // SAFETY: a `Plain` has no padding, so all of its bytes are initialised.
        let bytes =
            unsafe { std::slice::from_raw_parts((&raw const parameters).cast(), size_of::<T>()) };
        self.parameter_bytes(bytes)
    }

    /// The same, for a type that is known only at run time.
    pub fn parameter_bytes(self, bytes: &[u8]) -> Self {
        Self { parameters: Some(bytes.into()), ..self }
    }

    pub(super) fn build(&self, device: &Device, size: (u32, u32)) -> Result<(Built, usize)> {
        let (text, path, is_ptx) = match &self.code {
            Code::File(path) => (
                read(path)?,
                Some(path.as_path()),
                path.extension().is_some_and(|it| it.eq_ignore_ascii_case("ptx")),
            ),
            Code::Cuda(text) => (text.clone().into(), None, false),
            Code::Ptx(text) => (text.clone().into(), None, true),
        };
        let label = path.map_or(self.name.clone(), printable);
        let text = CString::new(tidied(&text, is_ptx)).map_err(|_| {
            Error::input(format!("{label} is not plain text: give CUDA C++ or PTX, saved as UTF-8"))
        })?;
        let mut compiled_by = None;
        let ptx = match is_ptx {
            true if self.macros.is_empty() => text,
            true => {
                return Err(Error::settings(format!(
                    "{label} is PTX, which has no macros: define them when you compile it"
                )));
            }
            false => {
                let compiler = find_compiler(&label, device)?;
                compiled_by = Some(compiler.release());
                self.compile(&compiler, &label, &text, path, size)?
            }
        };
        let bytes = result_bytes(&ptx.to_string_lossy()).ok_or_else(|| Error::input(format!("{label} has no branch: include <steadyframe.cuh>, and end it with STEADYFRAME_BRANCH(YourStruct)")))?;
        Ok((Built::Kernel { ptx, compiled_by, parameters: self.parameters.clone() }, bytes))
    }

    fn compile(
        &self,
        compiler: &Compiler,
        label: &str,
        source: &CString,
        path: Option<&Path>,
        (width, height): (u32, u32),
    ) -> Result<CString> {
        let text = |text: &str| {
            CString::new(text)
                .map_err(|_| Error::settings(format!("{text:?} has a zero in it: take that out")))
        };
        let beside = path
            .and_then(Path::parent)
            .map(|folder| format!("-I{}", Path::new(".").join(folder).display()));
        let ours =
            [format!("-DSTEADYFRAME_WIDTH={width}"), format!("-DSTEADYFRAME_HEIGHT={height}")];
        let theirs = self.macros.iter().map(|(name, value)| format!("-D{name}={value}"));
        let options: Vec<_> = beside
            .into_iter()
            .chain(ours)
            .chain(theirs)
            .map(|option| text(&option))
            .collect::<Result<_>>()?;
        let source = File { name: &text(label)?, text: source };
        let header = File { name: c"steadyframe.cuh", text: &text(HEADER)? };
        compiler
            .compile(source, header, &options)
            .map_err(|log| Error::input(format!("{label} does not compile:\n{log}")))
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

fn read(path: &Path) -> Result<Vec<u8>> {
    let mut text = Vec::new();
    let file = path.metadata().and_then(|it| {
        if it.is_file() {
            std::fs::File::open(path)
        } else {
            Err(std::io::Error::other("it is not a regular file"))
        }
    });
    match file.and_then(|file| file.take(LONGEST_FILE + 1).read_to_end(&mut text)) {
        Ok(length) if length as u64 <= LONGEST_FILE => Ok(text),
        Ok(_) => Err(Error::input(format!("{path:?} is over 64 MiB: name a .cu or .ptx file"))),
        Err(error) => Err(Error::input(format!(
            "cannot read the kernel {path:?}: {error}; name a .cu or .ptx file"
        ))),
    }
}

/// As the compilers want it: they know no lone CR, and the driver no other text than ASCII, even in a comment.
fn tidied(text: &[u8], is_ptx: bool) -> Vec<u8> {
    let text = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text);
    // NVRTC ends its PTX with a zero, which may have been saved too.
    let text = text.strip_suffix(b"\0").unwrap_or(text);
    let tidy = |(at, &byte): (usize, &u8)| match byte {
        b'\r' if text.get(at + 1) != Some(&b'\n') => b'\n',
        0x80.. if is_ptx => b' ',
        _ => byte,
    };
    text.iter().enumerate().map(tidy).collect()
}

/// From `.global .align 8 .u64 steadyframe_result_bytes = 16;`.
fn result_bytes(ptx: &str) -> Option<usize> {
    ptx.split("steadyframe_result_bytes").skip(1).find_map(|rest| {
        rest.trim_start().strip_prefix('=')?.split_once(';')?.0.trim().parse().ok()
    })
}

#[cfg(test)]
mod tests {
    #[test]
    fn text_is_given_to_the_compilers_as_they_want_it() {
        let saved = "\u{feff}// é\ra;\r\nb;\0".as_bytes();
        assert_eq!(super::tidied(saved, false), "// é\na;\r\nb;".as_bytes());
        assert_eq!(super::tidied(saved, true), b"//   \na;\r\nb;");
    }
}

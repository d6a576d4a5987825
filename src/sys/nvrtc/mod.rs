//! Finds and runs NVRTC, NVIDIA's run-time compiler for CUDA C++. Only a user's `.cu` file needs it.

mod api;
#[cfg(test)]
mod tests;

use std::ffi::CString;
use std::path::{Path, PathBuf};

use api::Api;
pub(crate) use api::SourceFile;

use super::toolkit::{self, Release};
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::printable::printable;

/// The suffixes to try after `libnvrtc.so`. CUDA 11.2 to 11.8 share one name.
const SUFFIXES: [&str; 7] = ["", ".13", ".12", ".11.2", ".11.1", ".11.0", ".10.2"];
/// The targets to try if a compiler lacks the GPU's own compute capability. A GPU also runs PTX for a
/// lower one.
const FALLBACK_TARGETS: [u32; 6] = [90, 80, 75, 70, 60, 50];

/// An NVRTC that has been seen to compile for one GPU.
pub(crate) struct Compiler {
    api: Api,
    /// The options that choose the target, the C++ dialect and the toolkit's headers.
    options: Vec<CString>,
}

impl Compiler {
    /// Finds a compiler for a GPU and its driver. Returns `None` if NVRTC is not installed, and an
    /// error if it is installed but cannot compile.
    pub(crate) fn find(capability: u32, driver: Release) -> Result<Option<Self>> {
        let prefix = Path::new(toolkit::PREFIX);
        // The dynamic loader searches its own path for a bare file name.
        let bare_names = file_names().map(PathBuf::from);
        let candidates = bare_names.chain(toolkit_files(prefix, driver));
        Self::choose(candidates, prefix, capability, driver)
    }

    /// Returns the first candidate that works and is no newer than the driver, because a driver
    /// refuses PTX of a later version than it knows. A newer compiler is the last resort, since not
    /// every release raises the version of PTX.
    fn choose(
        candidates: impl Iterator<Item = PathBuf>,
        prefix: &Path,
        capability: u32,
        driver: Release,
    ) -> Result<Option<Self>> {
        let mut newer = None;
        let mut first_error = None;
        for path in candidates {
            let Some(api) = Api::load(&path) else { continue };
            match Self::set_up(api, &path, prefix, capability) {
                Ok(compiler) if compiler.release() <= driver => return Ok(Some(compiler)),
                Ok(compiler) => newer = newer.or(Some(compiler)),
                Err(error) => first_error = first_error.or(Some(error)),
            }
        }
        match (newer, first_error) {
            (None, Some(error)) => Err(error),
            (newer, _) => Ok(newer),
        }
    }

    /// Chooses the options for a loaded library, and checks that it can compile for the GPU.
    fn set_up(api: Api, path: &Path, prefix: &Path, capability: u32) -> Result<Self> {
        let release = api.release;
        let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty());
        if let Some(folder) = folder {
            // NVRTC opens its built-ins by name alone, which finds a copy that is loaded already.
            // This does not help NVRTC 10.2, which asks for a name other than the library's soname.
            api::load_library(&folder.join(format!("libnvrtc-builtins.so.{release}")));
        }
        let target = find_target(&api, capability).map_err(|log| {
            let remedy = match folder {
                _ if !log.contains("libnvrtc-builtins") => "Install the driver's cuda-nvrtc".into(),
                Some(folder) => format!("Put {} on LD_LIBRARY_PATH", printable(folder)),
                None => "Put the folder of libnvrtc-builtins on LD_LIBRARY_PATH".into(),
            };
            let message = format!(
                "NVRTC {release} ({}) cannot compile even an empty kernel for this GPU:\n{log}\n\
                 {remedy}, or give PTX from `nvcc --ptx`",
                printable(path)
            );
            Error::new(ErrorKind::Cuda, message)
        })?;
        // Without this option, the NVRTC of JetPack 4 would compile the source as C++03.
        let dialect = if release.major < 11 { c"--std=c++14" } else { c"--std=c++17" };
        let mut options = vec![target, dialect.into()];
        options.extend(include_options(prefix, release));
        Ok(Self { api, options })
    }

    pub(crate) fn release(&self) -> Release {
        self.api.release
    }

    /// Returns PTX, or the compiler's message. Folders in `options` are searched before the toolkit's.
    pub(crate) fn compile(
        &self,
        source: SourceFile,
        header: SourceFile,
        options: &[CString],
    ) -> Result<CString, String> {
        self.api.compile(source, &[header], &[options, &self.options].concat())
    }
}

fn file_names() -> impl Iterator<Item = String> {
    SUFFIXES.into_iter().map(|suffix| format!("libnvrtc.so{suffix}"))
}

/// Returns the paths at which a toolkit may have NVRTC, starting with the driver's own toolkit.
fn toolkit_files(prefix: &Path, driver: Release) -> impl Iterator<Item = PathBuf> {
    let toolkits = [driver.toolkit_in(prefix), toolkit::default_in(prefix)];
    toolkits
        .into_iter()
        .flat_map(|toolkit| file_names().map(move |name| toolkit.join("lib64").join(name)))
}

/// Returns the option for the highest target that both the compiler and the GPU support, or else the
/// compiler's message. It compiles an empty file, so that no failure here is blamed on a user's code.
fn find_target(api: &Api, capability: u32) -> Result<CString, String> {
    let empty = SourceFile { name: c"empty.cu", text: c"" };
    let lower = FALLBACK_TARGETS.into_iter().filter(|&target| target < capability);
    let mut messages = Vec::new();
    for target in std::iter::once(capability).chain(lower) {
        let option =
            CString::new(format!("--gpu-architecture=compute_{target}")).unwrap_or_default();
        match api.compile(empty, &[], std::slice::from_ref(&option)) {
            Ok(_) => return Ok(option),
            Err(message) => messages.push(message),
        }
    }
    // NVRTC reports missing built-ins only for a target that it accepts, so that message is preferred.
    let about_built_ins = messages.iter().position(|message| message.contains("libnvrtc-builtins"));
    Err(messages.swap_remove(about_built_ins.unwrap_or(0)))
}

/// Returns the `-I` options for the headers of the compiler's own release, or else for those of the
/// default toolkit.
fn include_options(prefix: &Path, release: Release) -> impl Iterator<Item = CString> {
    let mut include = release.toolkit_in(prefix).join("include");
    if !include.is_dir() {
        include = toolkit::default_in(prefix).join("include");
    }
    // CUDA 13 moved CUB, Thrust and libcu++ to `cccl`. Cooperative groups need libcu++.
    let cccl = include.join("cccl");
    [include, cccl]
        .into_iter()
        .filter_map(|folder| CString::new(format!("-I{}", folder.display())).ok())
}

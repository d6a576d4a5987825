//! CUDA's releases, and where their toolkits are installed.

use std::fmt;
use std::path::{Path, PathBuf};

/// NVIDIA's packages put each toolkit here as `cuda-11.4`, and link `cuda` to one of them.
pub(crate) const PREFIX: &str = "/usr/local";

/// The CUDA release of a driver, or of a toolkit's library.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Release {
    pub(crate) major: u32,
    pub(crate) minor: u32,
}

impl Release {
    pub(crate) const fn new(major: u32, minor: u32) -> Self {
        Self { major, minor }
    }

    /// Decodes the result of `cuDriverGetVersion`, in which 10020 means 10.2.
    pub(crate) fn of_driver(version: u32) -> Self {
        Self::new(version / 1000, version % 1000 / 10)
    }

    /// Returns the folder of this release's toolkit, whether or not that is installed.
    pub(crate) fn toolkit_in(self, prefix: &Path) -> PathBuf {
        prefix.join(format!("cuda-{self}"))
    }
}

impl fmt::Display for Release {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.major, self.minor)
    }
}

/// Returns the folder of the system's default toolkit, which can be newer than the driver.
pub(crate) fn default_in(prefix: &Path) -> PathBuf {
    prefix.join("cuda")
}

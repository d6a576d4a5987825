//! The GPUs that the scripted driver can stand for, and the answers that depend on which it is.

use cudarc::driver::sys::CUdevice_attribute;

#[derive(Clone, Copy)]
pub(crate) struct Gpu {
    /// The compute capability, times ten: 87 means 8.7.
    pub(crate) capability: u32,
    pub(crate) multiprocessors: u32,
    /// The shared memory of each multiprocessor.
    pub(crate) shared_bytes: u32,
    pub(crate) is_integrated: bool,
    /// The result of `cuDriverGetVersion`: 10020 means CUDA 10.2.
    pub(crate) driver_version: u32,
}

impl Default for Gpu {
    fn default() -> Self {
        Self::XAVIER_NX
    }
}

impl Gpu {
    pub(crate) const NANO: Self = Self {
        capability: 53,
        multiprocessors: 1,
        shared_bytes: 64 << 10,
        is_integrated: true,
        driver_version: 10020,
    };
    pub(crate) const TX2: Self = Self { capability: 62, multiprocessors: 2, ..Self::NANO };
    pub(crate) const XAVIER_NX: Self =
        Self { capability: 72, multiprocessors: 6, shared_bytes: 96 << 10, ..Self::NANO };
    pub(crate) const THOR: Self = Self {
        capability: 110,
        multiprocessors: 20,
        shared_bytes: 228 << 10,
        is_integrated: true,
        driver_version: 13000,
    };
    pub(crate) const GTX_1080: Self =
        Self { capability: 61, multiprocessors: 20, is_integrated: false, ..Self::XAVIER_NX };

    pub(super) fn attribute(&self, attribute: CUdevice_attribute) -> u32 {
        use CUdevice_attribute::*;
        match attribute {
            CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT => self.multiprocessors,
            CU_DEVICE_ATTRIBUTE_INTEGRATED => self.is_integrated.into(),
            CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR => self.capability / 10,
            CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR => self.capability % 10,
            _ => panic!("{attribute:?} is not scripted"),
        }
    }

    /// Returns whether the driver accepts this PTX's version. A driver that is not listed accepts any.
    pub(super) fn knows_version_of(&self, ptx: &str) -> bool {
        let newest = match self.driver_version {
            10020 => (6, 5),
            11040 => (7, 4),
            _ => return true,
        };
        let version = ptx.lines().find_map(|line| {
            let (major, minor) = line.strip_prefix(".version ")?.trim().split_once('.')?;
            Some((major.parse::<u32>().ok()?, minor.parse::<u32>().ok()?))
        });
        version.is_none_or(|version| version <= newest)
    }

    /// Returns how many blocks of a kernel fit on one multiprocessor, by their threads and shared memory.
    /// Registers are left out, as PTX does not fix their number.
    pub(super) fn occupancy(&self, ptx: &str, entry: &str, threads: u32) -> u32 {
        const THREADS: u32 = 2048;
        const ALLOCATION_UNIT: u32 = 256;
        let shared_bytes = shared_bytes(ptx, entry).max(1).next_multiple_of(ALLOCATION_UNIT);
        u32::min(THREADS / threads, self.shared_bytes / shared_bytes)
    }
}

/// Adds up the arrays in shared memory that a kernel names, wherever they are declared.
fn shared_bytes(ptx: &str, entry: &str) -> u32 {
    let opening = format!("{entry}(");
    let body = ptx.split(".entry ").find(|body| body.starts_with(&opening)).unwrap_or_default();
    let size_if_used = |line: &str| {
        // As in `.shared .align 8 .b8 name[64];`.
        let array = line.trim_start().strip_prefix(".shared ")?.rsplit(' ').next()?;
        let (name, size) = array.strip_suffix("];")?.split_once('[')?;
        size.parse::<u32>().ok().filter(|_| body.contains(name))
    };
    ptx.lines().filter_map(size_if_used).sum()
}

//! Finds out which kind of host memory a watched program's copy read or wrote.

use std::collections::BTreeMap;

use super::procfs::{self, Mapping};
use crate::timing::CallInfo;

/// The CUDA driver's own host allocations are shared mappings of paths that start with these.
const DRIVER_MAPPINGS: [&str; 3] = ["/dev/zero", "/dev/nv", "/dmabuf"];

#[derive(Clone)]
enum MemoryKind {
    Pageable,
    Pinned,
    /// Memory that the driver has pinned looks the same in `/proc` as other shared memory.
    PinnedOrShared,
    MappedFile(String),
}

impl MemoryKind {
    fn of(mapping: Mapping) -> Self {
        match mapping {
            Mapping::Anonymous => Self::Pageable,
            Mapping::File(path) if DRIVER_MAPPINGS.iter().any(|start| path.starts_with(start)) => {
                Self::PinnedOrShared
            }
            Mapping::File(path) => Self::MappedFile(path),
        }
    }

    fn name(&self) -> &'static str {
        match self {
            Self::Pageable => "pageable",
            Self::Pinned => "pinned",
            Self::PinnedOrShared => "pinned_or_shared",
            Self::MappedFile(_) => CallInfo::MAPPED_FILE,
        }
    }
}

/// What is known of one process's host memory.
pub(super) struct HostMemory {
    pid: u32,
    /// The start and the size of each range that the program has pinned with `cuMemHostRegister`.
    registered: BTreeMap<u64, u64>,
    /// The address that was last passed to [`Self::remember`], and the kind of its memory then.
    remembered_address: u64,
    remembered_kind: Option<MemoryKind>,
}

impl HostMemory {
    pub(super) fn new(pid: u32) -> Self {
        Self { pid, registered: BTreeMap::new(), remembered_address: 0, remembered_kind: None }
    }

    pub(super) fn register(&mut self, address: u64, bytes: u64) {
        self.registered.insert(address, bytes);
    }

    pub(super) fn unregister(&mut self, address: u64) {
        self.registered.remove(&address);
    }

    /// Looks up the memory of a long copy that is still in progress, because the program may unmap
    /// it as soon as the copy returns.
    pub(super) fn remember(&mut self, address: u64) {
        if address != self.remembered_address {
            self.remembered_kind = self.kind_at(address);
            self.remembered_address = address;
        }
    }

    /// Fills in `memory` and `memory_path` for a call. `address` is zero if the call has none.
    pub(super) fn describe(&self, call: &mut CallInfo, address: u64) {
        let Some(kind) = self.kind_at(address) else { return };
        call.memory = Some(kind.name().into());
        if let MemoryKind::MappedFile(path) = kind {
            call.memory_path = Some(path);
        }
    }

    fn kind_at(&self, address: u64) -> Option<MemoryKind> {
        if address == 0 {
            return None;
        }
        if let Some((start, &bytes)) = self.registered.range(..=address).next_back()
            && address - start < bytes
        {
            return Some(MemoryKind::Pinned);
        }
        match procfs::mapping_at(self.pid, address) {
            Some(mapping) => Some(MemoryKind::of(mapping)),
            None if address == self.remembered_address => self.remembered_kind.clone(),
            None => None,
        }
    }
}

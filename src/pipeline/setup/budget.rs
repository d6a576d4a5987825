//! Estimates the memory that a run needs, so that one that cannot fit is refused with a message
//! instead of being killed by the kernel.

use std::path::Path;

use crate::base::error::{Error, ErrorKind, Result};
use crate::board::memory::{self, Limit};
use crate::memory::{PictureCopy, Pool};
use crate::monitor::records;
use crate::pipeline::settings::Settings;
use crate::plan::Layout;
use crate::source::{Saver, Scene, camera};
use crate::sys::cuda::Context;
use crate::timing::SourceKind;

const MB: u64 = 1_000_000;
/// An allowance for the statistics, the report and all other small allocations.
const HEAP_PER_SOURCE: u64 = 8 * MB;
/// The stacks of a source's threads, and of the run's. They take address space, but few pages.
const STACKS_PER_SOURCE: u64 = 18 * MB;
const STACKS_PER_RUN: u64 = 8 * MB;

/// The memory of a run, in bytes.
#[derive(Clone, Copy, Debug)]
pub(super) struct Budget {
    host: u64,
    /// The pictures, and what passes between the stages. They are in the GPU's own memory, if it has any.
    pictures: u64,
    stacks: u64,
}

impl Budget {
    /// The memory of a run that has no sources yet.
    pub(super) const EMPTY: Self = Self { host: 0, pictures: 0, stacks: STACKS_PER_RUN };

    pub(super) fn add_source(&mut self, settings: &Settings, kind: SourceKind, layout: &Layout) {
        let frame_bytes = layout.frame.frame_bytes();
        let slots = settings.slot_count();
        let capture_pool = Pool::BUFFERS * frame_bytes;
        let source_buffers = match kind {
            SourceKind::Camera => camera::BUFFERS as usize * frame_bytes,
            // A decoder keeps more frames than this, but how many is not known.
            SourceKind::Gstreamer => 2 * frame_bytes,
            SourceKind::Fed => frame_bytes,
            SourceKind::Synthetic => Scene::bytes(&layout.frame),
            SourceKind::File | SourceKind::Pipe | SourceKind::Monitor => 0,
        };
        let save_queue =
            if settings.saved_to.is_some() { Saver::queue_bytes(frame_bytes) } else { 0 };
        let results = slots * layout.result_bytes;
        // A download of the picture takes about as much again.
        let stills =
            if settings.live_page.is_some() { 2 * PictureCopy::bytes_for(layout) } else { 0 };
        let download =
            if settings.has_pictures_on_request { layout.geometry.rgb_bytes() } else { 0 };
        let copies = save_queue + stills + download;
        let buffers = capture_pool + source_buffers + copies + results + records::RING_BYTES;
        self.host += buffers as u64 + HEAP_PER_SOURCE;
        self.pictures += (slots * layout.picture_bytes + layout.scratch_bytes()) as u64;
        self.stacks += STACKS_PER_SOURCE;
    }

    /// Fails if any limit on the process leaves too little. Call this once the GPU is open, because
    /// its driver takes memory too.
    pub(super) fn check(self, root: &Path, gpu: Option<&Context>) -> Result<()> {
        let are_pictures_on_host = gpu.is_none_or(|gpu| gpu.device.is_integrated);
        let resident = self.host + if are_pictures_on_host { self.pictures } else { 0 };
        let mapped = resident + self.stacks;
        for headroom in memory::headrooms(root) {
            let (needed, limit, remedy) = match headroom.limit {
                Limit::Machine => (resident, "on this machine", "free some"),
                Limit::Cgroup => {
                    (resident, "in its cgroup", "raise MemoryMax= or the container's limit")
                }
                Limit::AddressSpace => (mapped, "under `ulimit -v`", "raise that"),
                Limit::Data => (mapped, "under `ulimit -d`", "raise that"),
            };
            if needed > headroom.bytes {
                let message = format!(
                    "this run needs {} MB of memory, and {} MB are left {limit}: {remedy}, or use \
                     fewer sources, smaller frames or a smaller tensor",
                    needed.div_ceil(MB),
                    headroom.bytes / MB
                );
                return Err(Error::new(ErrorKind::System, message));
            }
        }
        Ok(())
    }
}

//! Works out the memory of all of a run's sources, before any of it is taken.

use std::path::Path;

use super::{Pipeline, recorder};
use crate::base::error::{Error, ErrorKind, Result};
use crate::board::memory::{self, Limit};
use crate::memory::Pool;
use crate::plan::Layout;
use crate::source::{Opened, Saver, Scene, camera};
use crate::timing::SourceKind;

const MB: u64 = 1_000_000;
/// For the statistics, the report and all other small things.
const HEAP_OF_A_SOURCE: u64 = 8 * MB;
/// The stacks of a source's threads and of the run's. They take address space, but few pages.
const STACKS_OF_A_SOURCE: u64 = 18 * MB;
const STACKS_OF_A_RUN: u64 = 8 * MB;

/// In bytes.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Budget {
    host: u64,
    /// These are in the GPU's memory, if that is apart from the host's.
    pictures: u64,
    stacks: u64,
}

impl Budget {
    pub(super) fn of_run<'a>(
        sources: impl Iterator<Item = (&'a Pipeline, &'a Opened)>,
    ) -> Result<Self> {
        let mut budget = Self { stacks: STACKS_OF_A_RUN, ..Self::default() };
        for (settings, opened) in sources {
            budget.add_source(settings, opened, &settings.layout_for(opened)?);
        }
        Ok(budget)
    }

    fn add_source(&mut self, settings: &Pipeline, opened: &Opened, layout: &Layout) {
        let frame_bytes = layout.frame.frame_bytes();
        let own_buffers = match opened.kind {
            SourceKind::Camera => camera::BUFFERS as usize * frame_bytes,
            SourceKind::Fed => frame_bytes,
            SourceKind::Synthetic => Scene::bytes(&layout.frame),
            SourceKind::File | SourceKind::Pipe => 0,
        };
        let saving = settings.saved_to.as_ref().map_or(0, |_| Saver::queue_bytes(frame_bytes));
        let slots = settings.slot_count();
        let host = Pool::BUFFERS * frame_bytes + own_buffers + saving + slots * layout.result_bytes;
        self.host += (host + recorder::RING_BYTES) as u64 + HEAP_OF_A_SOURCE;
        self.pictures += (slots * layout.picture_bytes) as u64;
        self.stacks += STACKS_OF_A_SOURCE;
    }

    /// Call this once the GPU is open, as its driver takes memory too.
    pub(super) fn check(self, root: &Path, are_pictures_on_host: bool) -> Result<()> {
        let pages = self.host + if are_pictures_on_host { self.pictures } else { 0 };
        for room in memory::rooms(root) {
            let (needed, region, remedy) = match room.limit {
                Limit::Machine => (pages, "on this machine", "free some"),
                Limit::Cgroup => {
                    (pages, "in its cgroup", "raise MemoryMax= or the container's limit")
                }
                Limit::AddressSpace => (pages + self.stacks, "under `ulimit -v`", "raise that"),
                Limit::Data => (pages + self.stacks, "under `ulimit -d`", "raise that"),
            };
            if needed > room.bytes {
                let message = format!(
                    "this run needs {} MB of memory, and {} MB are left {region}: {remedy}, or use \
                     fewer sources, smaller frames or a smaller tensor",
                    needed.div_ceil(MB),
                    room.bytes / MB
                );
                return Err(Error::new(ErrorKind::System, message));
            }
        }
        Ok(())
    }
}

//! Imports NVMM surfaces into CUDA, and keeps each import for as long as its surface lives.
// The lock is between the puller and the threads that free GStreamer's memory.
#![allow(unsafe_code, clippy::disallowed_types)]

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use crate::image::{Matrix, Range};
use crate::sys::cuda::{Context, EglRegistration};
use crate::sys::gstreamer::Sample;
use crate::sys::nvmm::{EglImage, Surface};

/// A surface that the kernels can read. The registration must end before its image does.
pub(super) struct Import {
    registration: EglRegistration,
    image: EglImage,
}

impl Import {
    fn new(gpu: &Arc<Context>, surface: &Surface) -> Result<Self, String> {
        let image = surface.egl_image()?;
        // SAFETY: the import keeps the image until the registration has ended.
        let registration = unsafe { EglRegistration::new(gpu, image.as_ptr()) };
        Ok(Self { registration: registration.map_err(|error| error.summary(&[]))?, image })
    }

    /// Returns the GPU's address of each plane, if CUDA sees the surface as its descriptor has it.
    pub(super) fn addresses(&self, surface: &Surface) -> Result<Vec<u64>, String> {
        let (addresses, pitch) =
            self.registration.pitched_planes().ok_or("CUDA maps it only as an array")?;
        if addresses.len() != surface.planes.len() || pitch != surface.planes[0].pitch {
            return Err("CUDA and its descriptor disagree on its planes".into());
        }
        Ok(addresses.into())
    }
}

#[derive(Default)]
struct Entry {
    dma_buf: u64,
    /// The import, while a frame or the cache has it.
    import: Weak<Import>,
    cached: Option<Arc<Import>>,
}

type Entries = Mutex<HashMap<usize, Entry>>;

/// The imports of a pipeline's surfaces, by their `GstMemory`.
///
/// A dma-buf's number is no key, because a new pool gets the numbers of the old one. An entry is
/// removed just before its memory is freed, so it can never stand for another surface.
pub(super) struct Imports {
    entries: Arc<Entries>,
    is_cached: bool,
}

fn lock(entries: &Entries) -> MutexGuard<'_, HashMap<usize, Entry>> {
    entries.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Imports {
    pub(super) fn new(is_cached: bool) -> Self {
        Self { entries: Arc::default(), is_cached }
    }

    /// Returns the import of a sample's surface. It must be dropped before the sample is.
    pub(super) fn import(
        &self,
        gpu: &Arc<Context>,
        sample: &Sample,
        surface: &Surface,
    ) -> Result<Arc<Import>, String> {
        let memory = sample.memory_id().ok_or("its buffer has several memories")?;
        let mut entries = lock(&self.entries);
        let entry = entries.entry(memory).or_insert_with(|| {
            let entries = Arc::downgrade(&self.entries);
            sample.before_memory_is_freed(move || {
                if let Some(entries) = entries.upgrade() {
                    lock(&entries).remove(&memory);
                }
            });
            Entry::default()
        });
        let is_current =
            |import: &Arc<Import>| entry.dma_buf == surface.dma_buf && import.image.still_exists();
        if let Some(import) = entry.import.upgrade().filter(is_current) {
            return Ok(import);
        }
        *entry = Entry::default();
        let import = Arc::new(Import::new(gpu, surface)?);
        let cached = (self.is_cached && import.image.is_ours).then(|| import.clone());
        *entry = Entry { dma_buf: surface.dma_buf, import: Arc::downgrade(&import), cached };
        Ok(import)
    }

    /// Ends the imports that no frame uses. Call it before the pipeline stops, because an element may
    /// then destroy its surfaces before it frees their `GstMemory`.
    pub(super) fn clear(&self) {
        for entry in lock(&self.entries).values_mut() {
            entry.cached = None;
        }
    }
}

/// Returns what an `NvBufSurfaceColorFormat` says of the colours. NVIDIA's elements set that, and
/// mostly leave the colorimetry out of their caps. A matrix of `None` is BT.2020.
///
/// The plain formats mean limited BT.601, but say nothing here: the converter gives them to any frame
/// that it has uploaded.
pub(super) fn colour_of(format: u32) -> Option<(Option<Matrix>, Range)> {
    use Matrix::{Bt601, Bt709};
    use Range::{Full, Limited};
    Some(match format {
        4 | 5 | 7 | 9 | 11 | 15 | 17 => (Some(Bt601), Full),
        31 | 33 => (Some(Bt709), Limited),
        32 | 34 => (Some(Bt709), Full),
        35 | 36 => (None, Limited),
        _ => return None,
    })
}

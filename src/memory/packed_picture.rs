//! Copies one of a loan's RGB planes out for the consumer, without its padding.

use std::cell::RefCell;

use super::block::{Allocator, HostBlock};
use super::loan::Loan;
use crate::base::error::{Error, Result};
use crate::plan::{Geometry, Layout};
use crate::sys::cuda::DownloadStream;

thread_local! {
    /// A plane that has been read from the GPU. It is kept, because the page faults of a new buffer
    /// would take longer than the copy.
    static DOWNLOAD: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) };
}

/// Pinned memory and a stream, through which a plane comes from the GPU faster than by a plain copy,
/// and without waiting for the user's work. It is made at the set-up, since pinning stalls the GPU.
pub(crate) struct PinnedDownload {
    block: HostBlock,
    stream: DownloadStream,
}

impl PinnedDownload {
    /// Returns `None` if there is no GPU, or if the CPU would read pinned memory without its caches.
    pub(crate) fn new(allocator: &Allocator, layout: &Layout) -> Result<Option<Self>> {
        match allocator {
            Allocator::Cuda(context) if !allocator.bypasses_cpu_caches() => Ok(Some(Self {
                block: allocator.host(layout.geometry.rgb_bytes())?,
                stream: DownloadStream::new(context)?,
            })),
            _ => Ok(None),
        }
    }
}

impl Loan {
    /// Copies the picture's RGB, with three bytes a pixel.
    pub(crate) fn copy_rgb(&self, to: &mut [u8]) -> Result<()> {
        let layout = self.layout();
        if !layout.keeps_picture {
            return Err(Error::settings(
                "this pipeline omits the picture: leave out omit_picture, or give --picture rgb",
            ));
        }
        self.copy_plane::<3>(layout.geometry.rgb_offset, None, to)
    }

    /// Copies a picture that is written on request, and returns whether this frame has it. A grey copy
    /// has only the red byte of each pixel.
    pub(crate) fn copy_requested(
        &self,
        is_distorted: bool,
        is_grey: bool,
        pinned: Option<&mut PinnedDownload>,
        to: &mut [u8],
    ) -> Result<bool> {
        let layout = self.layout();
        let offset = if is_distorted {
            self.slot().distorted_offset(layout)
        } else {
            self.slot().has_rgb(layout).then_some(layout.geometry.rgb_offset)
        };
        match offset.filter(|_| self.is_whole()) {
            None => return Ok(false),
            Some(offset) if is_grey => self.copy_plane::<1>(offset, pinned, to)?,
            Some(offset) => self.copy_plane::<3>(offset, pinned, to)?,
        }
        Ok(true)
    }

    /// `offset` must be that of a plane which `unpack` has written for this frame.
    fn copy_plane<const CHANNELS: usize>(
        &self,
        offset: u32,
        pinned: Option<&mut PinnedDownload>,
        to: &mut [u8],
    ) -> Result<()> {
        let geometry = self.layout().geometry;
        let bytes = CHANNELS * geometry.width as usize * geometry.height as usize;
        if to.len() != bytes {
            let given = to.len();
            return Err(Error::settings(format!("the picture needs {bytes} bytes, not {given}")));
        }
        let slot = self.slot();
        let offset = offset as usize;
        // SAFETY: a plane that is kept is complete before any branch starts, and one that is requested
        // before a loan is whole. The slot is not claimed again during the loan.
        if let Some(words) = unsafe { slot.picture_in_place(offset, geometry.rgb_bytes()) } {
            pack::<CHANNELS>(words, geometry, to);
            return Ok(());
        }
        let mut download = |stream, words: &mut [u8]| {
            // SAFETY: as above.
            unsafe { slot.picture.read_on(stream, offset, words) }?;
            pack::<CHANNELS>(words, geometry, to);
            Ok(())
        };
        match pinned {
            Some(PinnedDownload { block, stream }) => {
                download(Some(&*stream), &mut block.bytes_mut()[..geometry.rgb_bytes()])
            }
            None => DOWNLOAD.with_borrow_mut(|words| {
                words.resize(geometry.rgb_bytes(), 0);
                download(None, words)
            }),
        }
    }
}

fn pack<const CHANNELS: usize>(words: &[u8], geometry: Geometry, to: &mut [u8]) {
    let rows = words.chunks(4 * geometry.pitch as usize);
    for (to_row, from_row) in to.chunks_mut(CHANNELS * geometry.width as usize).zip(rows) {
        let done = if CHANNELS == 3 { pack_quads(from_row, to_row) } else { 0 };
        let pixels =
            to_row.as_chunks_mut::<CHANNELS>().0.iter_mut().zip(from_row.as_chunks::<4>().0);
        for (to, from) in pixels.skip(done) {
            to.copy_from_slice(&from[..CHANNELS]);
        }
    }
}

/// Packs four pixels at a time, which takes a third of the stores. Returns how many pixels it packed.
fn pack_quads(from: &[u8], to: &mut [u8]) -> usize {
    let quads = to.as_chunks_mut::<12>().0;
    for (to, from) in quads.iter_mut().zip(from.as_chunks::<16>().0) {
        let [first, second]: [u64; 2] = bytemuck::cast(*from);
        let pair = |words: u64| words & 0xff_ffff | words >> 8 & 0xffff_ff00_0000;
        to[..8].copy_from_slice(&(pair(first) | pair(second) << 48).to_le_bytes());
        to[8..].copy_from_slice(&((pair(second) >> 16) as u32).to_le_bytes());
    }
    4 * quads.len()
}

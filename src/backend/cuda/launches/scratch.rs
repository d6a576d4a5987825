//! The memory that the launches' arguments point to. It belongs to the engine and not to a slot,
//! because only one job runs at a time.

use std::mem::offset_of;

use bytemuck::{Pod, Zeroable};

use crate::backend::cuda::mailbox::JobMailbox;
use crate::backend::cuda::params;
use crate::base::error::Result;
use crate::base::span::MAX_STAGES;
use crate::image::Tones;
use crate::memory::{Allocator, DeviceBlock};
use crate::plan::{Gather, Intermediate, Layout, Preset, Steps, Totals};

/// A counter that is padded to a cache line of the GPU.
type PaddedCounter = [u32; 32];

/// The layout of the device memory that every plan needs.
#[repr(C)]
struct Workspace {
    /// This comes first for alignment: it is read sixteen bytes at a time.
    tones: Tones,
    relay: params::Relay,
    blocks_done: [PaddedCounter; MAX_STAGES],
    totals: Totals,
}

pub(in crate::backend::cuda) struct Scratch {
    pub(in crate::backend::cuda) mailbox: JobMailbox,
    allocator: Allocator,
    workspace: DeviceBlock,
    /// The tables, and the buffers between the stages.
    blocks: Vec<DeviceBlock>,
    /// The address of the copy of the frame's rows, or zero if none are kept.
    pub(super) kept_frame: u64,
    /// How to read the intermediate picture. It is all zeros if there is none.
    pub(super) intermediate: params::Reading,
}

impl Scratch {
    pub(in crate::backend::cuda) fn new(allocator: &Allocator, layout: &Layout) -> Result<Self> {
        let mut workspace = allocator.device(size_of::<Workspace>())?;
        workspace.write(offset_of!(Workspace, tones), &layout.frame.gamma.tones())?;
        let mut scratch = Self {
            mailbox: JobMailbox::new(allocator)?,
            allocator: allocator.clone(),
            workspace,
            blocks: Vec::new(),
            kept_frame: 0,
            intermediate: params::Reading::zeroed(),
        };
        if layout.keeps_rows() {
            // Rows are copied in aligned chunks of 16 bytes, which can overhang the frame at both ends.
            // The kernels also leave one chunk free after each plane but the last.
            let spare_chunks = 2 + layout.frame.planes().len() - 1;
            let block = allocator.device(layout.frame.frame_bytes() + 16 * spare_chunks)?;
            scratch.kept_frame = block.address();
            scratch.blocks.push(block);
        }
        if let Some(intermediate) = &layout.intermediate {
            scratch.intermediate = scratch.add_intermediate(intermediate)?;
        }
        Ok(scratch)
    }

    fn add_intermediate(&mut self, intermediate: &Intermediate) -> Result<params::Reading> {
        let count = intermediate.word_count();
        let mut block = self.allocator.device(size_of::<u32>() * count)?;
        let pattern = intermediate.black().to_ne_bytes().into();
        let all_black = Preset { on_device: true, offset: 0, pattern, count };
        all_black.write_with(|offset, bytes| block.write(offset, bytes))?;
        let words = block.address();
        self.blocks.push(block);
        let reading = params::Reading { words, ..Zeroable::zeroed() };
        Ok(match &intermediate.gather {
            &Gather::Turn(Steps { origin, step_x, step_y }) => {
                params::Reading { origin, step_x, step_y, ..reading }
            }
            Gather::Lens { map, origins } => params::Reading {
                origins: self.upload(origins)?,
                offsets: self.upload(&map.offsets())?,
                map_pitch: map.pitch(),
                step_y: intermediate.geometry.pitch as i32,
                ..reading
            },
        })
    }

    /// Copies a table that is not empty to device memory, and returns its address there.
    pub(super) fn upload<T: Pod>(&mut self, table: &[T]) -> Result<u64> {
        let mut block = self.allocator.device(size_of_val(table))?;
        block.write(0, bytemuck::cast_slice(table))?;
        let address = block.address();
        self.blocks.push(block);
        Ok(address)
    }

    /// Returns the GPU's address of an offset into the workspace.
    fn address_of(&self, offset: usize) -> u64 {
        self.workspace.address() + offset as u64
    }

    pub(super) fn tones(&self) -> u64 {
        self.address_of(offset_of!(Workspace, tones))
    }

    pub(super) fn relay(&self) -> u64 {
        self.address_of(offset_of!(Workspace, relay))
    }

    pub(super) fn totals(&self) -> u64 {
        self.address_of(offset_of!(Workspace, totals))
    }

    /// Returns the part of the argument that every stage's kernel takes.
    pub(in crate::backend::cuda) fn stage(
        &self,
        index: usize,
        result_offset: usize,
    ) -> params::Stage {
        let counter = offset_of!(Workspace, blocks_done) + index * size_of::<PaddedCounter>();
        params::Stage {
            job: self.relay(),
            blocks_done: self.address_of(counter),
            index: index as u32,
            result_offset: result_offset as u32,
        }
    }
}

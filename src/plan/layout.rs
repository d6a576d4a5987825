//! Where each stage's output lies in a slot.
//!
//! A slot has two blocks of memory. Parts in brackets are there only if the options ask for them.
//!
//! ```text
//! picture block, in device memory:       [luma | [RGB] | [distorted RGB]] | [tensor]...
//! results block, in mapped host memory:  signals | [tensor]... | [corners] | [stats] | [custom]...
//! each custom result:                    guard | result | guard
//! ```
//!
//! Each tensor is in one block or the other, as its `memory` chooses. There are always
//! [`MAX_STAGES`] signals, however many stages run.

use std::ops::Range;

use super::intermediate::Intermediate;
use super::outputs::{Geometry, Signal, Totals};
use super::preset::Preset;
use super::routing::{Routing, TensorInput};
use super::stages::{self, Branch};
use super::tensors::{NamedTensor, TensorPlan};
use crate::base::error::Result;
use crate::base::span::MAX_STAGES;
use crate::image::{CELL, FrameFormat, TensorMemory, TensorSpec};

/// Every output starts at a multiple of this. It therefore shares no cache line with the output
/// before it, and is aligned for the widest store.
const ALIGNMENT: usize = 256;

/// The bytes on both sides of a custom branch's result. If they change, the branch has written
/// outside its result.
pub(crate) const GUARD: [u8; ALIGNMENT] = [0xa5; ALIGNMENT];

/// The part of a slot that holds one branch's result.
#[derive(Clone, Debug)]
pub(crate) struct OutputRegion {
    /// The branch's name.
    pub(crate) name: String,
    /// Which built-in branch this is, or `None` for a custom branch.
    pub(crate) branch: Option<Branch>,
    /// Whether the consumer wants this result as soon as it is ready, before the others.
    pub(crate) is_early: bool,
    /// Whether the region is in the slot's picture block, and not in its results block.
    pub(crate) on_device: bool,
    /// The offsets within that block.
    pub(crate) bytes: Range<usize>,
}

impl OutputRegion {
    pub(crate) fn is_custom(&self) -> bool {
        self.branch.is_none()
    }

    /// Returns the offset of each [`GUARD`]: two for a custom branch, and none for a built-in one.
    /// It does not allocate, as the guards are checked after every frame.
    pub(crate) fn guards(&self) -> impl Iterator<Item = usize> + use<> {
        let offsets = if self.is_custom() {
            Some([self.bytes.start - GUARD.len(), self.bytes.end])
        } else {
            None
        };
        offsets.into_iter().flatten()
    }
}

/// The built-in work that is asked for.
#[derive(Clone, Debug)]
pub(crate) struct Work {
    /// Says whether `corners` and `stats` are on.
    pub(crate) branches: Vec<Branch>,
    pub(crate) tensors: Vec<NamedTensor>,
    pub(crate) corner_threshold: u8,
    /// Whether anything but the built-in branches may read the picture.
    pub(crate) keeps_picture: bool,
    /// Whether the live page or the ROS node may ask for a frame's RGB.
    pub(crate) shows_picture: bool,
    /// Whether that request also gives the picture with the lens's distortion still in it.
    pub(crate) shows_distorted: bool,
}

/// The stages of one source's frames, with their settings and the places of their outputs.
#[derive(Clone, Debug)]
pub(crate) struct Layout {
    /// The format of the capture buffers.
    pub(crate) frame: FrameFormat,
    pub(crate) geometry: Geometry,
    pub(crate) intermediate: Option<Intermediate>,
    pub(crate) routing: Routing,
    /// Whether the consumer may read the picture.
    pub(crate) keeps_picture: bool,
    /// The tensors are the first branches, so tensor `i` has region `i`.
    pub(crate) tensors: Vec<TensorPlan>,
    pub(crate) corner_threshold: u8,
    /// One region for each branch, in the order of their stages: region `i` belongs to stage `i + 1`.
    pub(crate) regions: Vec<OutputRegion>,
    /// The size of a slot's picture block.
    pub(crate) picture_bytes: usize,
    /// The size of a slot's results block.
    pub(crate) result_bytes: usize,
}

impl Layout {
    /// Lays out the whole picture and the given built-in branches, with at most one tensor.
    pub(crate) fn new(
        frame: FrameFormat,
        branches: &[Branch],
        tensor: TensorSpec,
        corner_threshold: u8,
    ) -> Result<Self> {
        let tensor = branches.contains(&Branch::Tensor).then(|| NamedTensor::unnamed(tensor));
        let tensors = tensor.into_iter().collect();
        let work = Work {
            branches: branches.into(),
            tensors,
            corner_threshold,
            keeps_picture: true,
            shows_picture: false,
            shows_distorted: false,
        };
        Self::for_work(frame, &work)
    }

    /// Lays out `unpack` and the built-in branches. Fails if a setting is out of range.
    pub(crate) fn for_work(frame: FrameFormat, work: &Work) -> Result<Self> {
        stages::check_corner_threshold(work.corner_threshold)?;
        let tensors = work.tensors.iter().map(|tensor| TensorPlan::new(tensor, &frame));
        let tensors = tensors.collect::<Result<Vec<_>>>()?;
        let intermediate = Intermediate::of(&frame, work.shows_picture && work.shows_distorted)?;
        let routing = if work.keeps_picture {
            Routing::WHOLE_PICTURE
        } else if work.shows_picture {
            Routing::least_with_rgb_on_request(&frame, intermediate.as_ref(), &tensors)
        } else {
            let needs_luma = stages::luma_readers(&work.branches).next().is_some();
            Routing::least(&frame, intermediate.as_ref(), &tensors, needs_luma)
        };

        let geometry = picture_geometry(&frame);
        let has_distorted = intermediate.as_ref().is_some_and(|it| it.distorted.is_some());
        let picture_bytes = match routing {
            _ if has_distorted => geometry.total_bytes() + geometry.rgb_bytes(),
            Routing { writes_rgb: true, .. } => geometry.total_bytes(),
            Routing { writes_luma: true, .. } => geometry.luma_bytes_with_margin(),
            // A block cannot be empty.
            _ => ALIGNMENT,
        };
        let mut layout = Self {
            frame,
            geometry,
            intermediate,
            routing,
            keeps_picture: work.keeps_picture,
            tensors,
            corner_threshold: work.corner_threshold,
            regions: Vec::new(),
            picture_bytes,
            result_bytes: MAX_STAGES * size_of::<Signal>(),
        };
        for NamedTensor { name, spec } in &work.tensors {
            let on_device = spec.memory == TensorMemory::Device;
            layout.add_built_in_region(name, Branch::Tensor, spec.bytes(), on_device);
        }
        for branch in stages::luma_readers(&work.branches) {
            let word_per_cell = size_of::<u32>() * geometry.cell_count();
            let totals = if branch == Branch::Stats { size_of::<Totals>() } else { 0 };
            layout.add_built_in_region(branch.name(), branch, totals + word_per_cell, false);
        }
        Ok(layout)
    }

    fn add_built_in_region(&mut self, name: &str, branch: Branch, length: usize, on_device: bool) {
        let block_bytes = if on_device { &mut self.picture_bytes } else { &mut self.result_bytes };
        let start = block_bytes.next_multiple_of(ALIGNMENT);
        *block_bytes = start + length;
        self.regions.push(OutputRegion {
            name: name.into(),
            branch: Some(branch),
            is_early: false,
            on_device,
            bytes: start..start + length,
        });
    }

    /// Returns the part of the frame that `unpack` converts, as a frame of its own.
    pub(crate) fn unpacked_part(&self) -> FrameFormat {
        match &self.intermediate {
            Some(intermediate) => intermediate.frame.part_in_view(),
            None => self.frame.part_in_view(),
        }
    }

    /// Returns where in the picture block the distorted picture is, if a job can ask for one. Its
    /// shape is that of the RGB plane.
    pub(crate) fn distorted_offset(&self) -> Option<u32> {
        self.intermediate.as_ref()?.distorted.map(|_| self.geometry.total_bytes() as u32)
    }

    /// Returns whether any plane is written only for the jobs that ask for it.
    pub(crate) fn has_planes_on_request(&self) -> bool {
        self.routing.is_rgb_on_request || self.distorted_offset().is_some()
    }

    /// Returns whether `unpack` copies some of the frame's rows for the tensors.
    pub(crate) fn keeps_rows(&self) -> bool {
        self.routing.tensor_input == TensorInput::KeptRows && !self.tensors.is_empty()
    }

    /// Returns the most memory that a backend needs beside the slots, for what passes between stages.
    pub(crate) fn scratch_bytes(&self) -> usize {
        let intermediate = self.intermediate.as_ref().map_or(0, Intermediate::bytes);
        let kept_rows = if self.keeps_rows() { self.frame.frame_bytes() } else { 0 };
        // The CPU backend has planes of its own in place of those that a slot lacks.
        let planes = if self.keeps_picture { 0 } else { self.geometry.total_bytes() };
        intermediate + kept_rows.max(planes)
    }

    /// Adds a custom branch as the last stage. Its result lies between two guards.
    pub(crate) fn add_region(&mut self, name: &str, bytes: usize) {
        let start = self.result_bytes.next_multiple_of(ALIGNMENT) + GUARD.len();
        self.result_bytes = start + bytes + GUARD.len();
        self.regions.push(OutputRegion {
            name: name.into(),
            branch: None,
            is_early: false,
            on_device: false,
            bytes: start..start + bytes,
        });
    }

    /// Returns what a new slot must hold besides zeros: the tensors' padding, and the guards.
    pub(crate) fn presets(&self) -> Vec<Preset> {
        let mut presets = Vec::new();
        for (tensor, region) in self.tensors.iter().zip(&self.regions) {
            let mut offset = region.bytes.start;
            for (pattern, count) in tensor.spec.padding() {
                let preset = Preset { on_device: region.on_device, offset, pattern, count };
                offset += preset.pattern.len() * count;
                presets.push(preset);
            }
        }
        for offset in self.regions.iter().flat_map(OutputRegion::guards) {
            presets.push(Preset { on_device: false, offset, pattern: GUARD.into(), count: 1 });
        }
        presets
    }

    /// Returns the region of a built-in branch, or `None` if that branch is off. Of several
    /// tensors it returns the first.
    pub(crate) fn region_of(&self, branch: Branch) -> Option<&OutputRegion> {
        self.regions.iter().find(|region| region.branch == Some(branch))
    }

    /// Returns the region of a stage, or `None` for `unpack`, whose output is the picture.
    pub(crate) fn region_of_stage(&self, stage: usize) -> Option<&OutputRegion> {
        self.regions.get(stages::branch_of_stage(stage)?)
    }

    /// Returns the number of stages, including `unpack`.
    pub(crate) fn stage_count(&self) -> usize {
        1 + self.regions.len()
    }

    /// Returns the name of each stage, by its index.
    pub(crate) fn stage_names(&self) -> Vec<&str> {
        let mut names = vec![stages::UNPACK_NAME];
        names.extend(self.regions.iter().map(|region| region.name.as_str()));
        names
    }
}

fn picture_geometry(frame: &FrameFormat) -> Geometry {
    let (width, height) = frame.view.picture_size();
    let pitch = width.next_multiple_of(CELL);
    let rgb_offset = (pitch * height).next_multiple_of(ALIGNMENT as u32);
    Geometry { width, height, pitch, rgb_offset }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::image::PixelFormat;

    /// The picture is 70 by 50, which is three cells by two. The tensor has 600 bytes.
    fn layout(branches: &[Branch], memory: TensorMemory) -> Layout {
        let frame = FrameFormat::new(PixelFormat::Yuyv, (70, 50), None).unwrap();
        Layout::new(frame, branches, TensorSpec::new(10, 10).memory(memory), 20).unwrap()
    }

    fn ranges(layout: &Layout) -> Vec<Range<usize>> {
        layout.regions.iter().map(|region| region.bytes.clone()).collect()
    }

    #[test]
    fn stages_have_a_fixed_order_and_custom_ones_come_last() {
        let wanted = [Branch::Stats, Branch::Tensor, Branch::Stats];
        let mut layout = layout(&wanted, TensorMemory::Host);
        layout.add_region("mine", 4);

        assert_eq!(layout.stage_names(), ["unpack", "tensor", "stats", "mine"]);
        assert!(layout.region_of_stage(0).is_none());
        assert_eq!(layout.region_of_stage(2).unwrap().branch, Some(Branch::Stats));
    }

    #[test]
    fn results_follow_the_signals_and_a_custom_one_lies_between_guards() {
        let mut layout = layout(Branch::ALL, TensorMemory::Host);
        layout.add_region("mine", 4);

        assert_eq!(ranges(&layout), [512..1112, 1280..1304, 1536..2616, 3072..3076]);
        assert_eq!(layout.result_bytes, 3332);
        assert_eq!(layout.geometry.rgb_offset, 4864);
        assert_eq!(layout.picture_bytes, 24_064);
        let presets: Vec<_> = layout.presets().iter().map(|preset| preset.offset).collect();
        assert_eq!(presets, [512, 712, 912, 2816, 3076]);
    }

    #[test]
    fn a_tensor_in_device_memory_follows_the_picture() {
        let layout = layout(&[Branch::Tensor, Branch::Corners], TensorMemory::Device);

        assert_eq!(ranges(&layout), [24_064..24_664, 512..536]);
        assert_eq!(layout.picture_bytes, 24_664);
        assert!(layout.presets()[0].on_device);
    }
}

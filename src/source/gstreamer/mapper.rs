//! Finds a sample's format and planes: in the GPU's memory if the kernels can read them there, and
//! otherwise in the CPU's.
#![allow(unsafe_code)]

use std::ptr::with_exposed_provenance;
use std::sync::Arc;

use super::formats;
use super::nvmm::{self, Import, Imports};
use super::recipe::{Converter, Recipe};
use crate::image::{FrameFormat, MAX_PLANES, Matrix, PixelFormat, Plane, Range};
use crate::memory::ExternalFrame;
use crate::source::location::GpuImport;
use crate::source::settings::Source;
use crate::sys::cuda::Context;
use crate::sys::gstreamer::{Caps, ColourMatrix, Mapping, MemoryKind, PlaneView, Sample};
use crate::sys::nvmm::Surface;

/// Why a sample cannot be read.
pub(super) enum Rejection {
    /// The buffer does not hold the frame that its caps describe.
    Damaged,
    /// No frame of this kind can be read. The converter may change that.
    Unreadable(String, Option<Converter>),
}

fn needs(converter: Converter, reason: impl Into<String>) -> Rejection {
    Rejection::Unreadable(reason.into(), Some(converter))
}

/// A frame whose planes stay as they are while this lives.
pub(super) struct MappedFrame {
    /// The format has the buffer's strides, with each plane directly after the one before.
    pub(super) format: FrameFormat,
    pub(super) memory: MemoryKind,
    /// `None` if the planes are in the CPU's memory, from where they must be copied.
    pub(super) in_place: Option<ExternalFrame>,
    planes: Vec<PlaneView>,
    // The fields are dropped in this order, as each needs those after it.
    _import: Option<Arc<Import>>,
    _mapping: Mapping,
    _gpu: Option<Arc<Context>>,
}

impl MappedFrame {
    /// Checks that the mapped `planes` hold a frame of `format`, and gives that their strides.
    fn new(
        mut planes: Vec<PlaneView>,
        format: FrameFormat,
        caps: &Caps,
        mapping: Mapping,
    ) -> Result<Self, Rejection> {
        if planes.len() != format.planes().len() {
            return Err(Rejection::Damaged);
        }
        if caps.format == formats::WITH_V_FIRST {
            planes.swap(1, 2);
        }
        let mut strides = [0; MAX_PLANES];
        for (stride, plane) in strides.iter_mut().zip(&planes) {
            *stride = plane.stride;
        }
        let format = format
            .with_strides(strides)
            .map_err(|error| Rejection::Unreadable(error.to_string(), None))?;
        for (plane, view) in format.planes().iter().zip(&planes) {
            if view.address == 0 || plane.extent() > view.bytes {
                return Err(Rejection::Damaged);
            }
        }
        let memory = MemoryKind::System;
        Ok(Self {
            format,
            memory,
            in_place: None,
            planes,
            _import: None,
            _mapping: mapping,
            _gpu: None,
        })
    }

    /// Marks the planes as the GPU's. Returns `None` if the kernels cannot read them as they lie.
    fn on_gpu(self, memory: MemoryKind, gpu: &Arc<Context>) -> Option<Self> {
        let addresses = Vec::from_iter(self.planes.iter().map(|plane| plane.address));
        let in_place = ExternalFrame::of_planes(&addresses, self.format.planes()).ok()?;
        Some(Self { memory, in_place: Some(in_place), _gpu: Some(gpu.clone()), ..self })
    }

    /// Returns the rows and the stride of each plane, for a frame that is not read in place.
    pub(super) fn planes_to_copy(&self) -> Vec<(&[u8], usize)> {
        assert!(self.in_place.is_none(), "the CPU cannot read the GPU's memory");
        let rows_of = |(plane, view): (&Plane, &PlaneView)| {
            let start = with_exposed_provenance(view.address as usize);
            // SAFETY: the plane is mapped for the CPU, and `new` has checked its length.
            (unsafe { std::slice::from_raw_parts(start, plane.extent()) }, plane.stride)
        };
        self.format.planes().iter().zip(&self.planes).map(rows_of).collect()
    }
}

pub(super) struct Mapper {
    wanted: Source,
    has_hardware_converter: bool,
    /// `None` if every frame is to be copied.
    pub(super) gpu: Option<Arc<Context>>,
    pub(super) imports: Imports,
}

impl Mapper {
    pub(super) fn new(recipe: &Recipe) -> Self {
        let imports = Imports::new(recipe.wanted.gpu_import == GpuImport::Cached);
        Self {
            wanted: recipe.wanted.clone(),
            has_hardware_converter: recipe.has_hardware_converter(),
            gpu: recipe.gpu.clone(),
            imports,
        }
    }

    pub(super) fn map(&self, sample: &Sample) -> Result<MappedFrame, Rejection> {
        let caps =
            sample.caps().ok_or(Rejection::Unreadable("its frames have no caps".into(), None))?;
        if caps.memory == MemoryKind::Nvmm {
            return self.map_nvmm(sample, &caps);
        }
        let format = self.format_of(&caps, self.colour_of(&caps))?;
        if caps.memory == MemoryKind::Cuda
            && let Some(frame) = self.map_cuda(sample, &caps, &format)
        {
            return Ok(frame);
        }
        let is_bayer = format.pixels.is_bayer();
        let map = if is_bayer { Mapping::bytes } else { Mapping::video };
        let mapping = map(sample.clone()).ok_or(Rejection::Damaged)?;
        let mut planes = mapping.planes();
        if is_bayer {
            // Bayer has no video meta. Some sources pad its rows to four bytes, and some do not.
            planes[0].stride = planes[0].bytes / format.height as usize;
            if planes[0].stride < format.width as usize {
                return Err(Rejection::Damaged);
            }
        }
        MappedFrame::new(planes, format, &caps, mapping)
    }

    /// Returns `None` if the frame has to be copied, as it must if it is in another context.
    fn map_cuda(&self, sample: &Sample, caps: &Caps, format: &FrameFormat) -> Option<MappedFrame> {
        let gpu = self.gpu.as_ref()?;
        let mapping = Mapping::video_on_gpu(sample.clone())?;
        let frame = MappedFrame::new(mapping.planes(), format.clone(), caps, mapping).ok()?;
        frame.on_gpu(MemoryKind::Cuda, gpu).filter(|frame| gpu.can_read(frame.planes[0].address))
    }

    fn map_nvmm(&self, sample: &Sample, caps: &Caps) -> Result<MappedFrame, Rejection> {
        let Some(gpu) = &self.gpu else {
            return Err(needs(
                Converter::SystemMemory,
                "its frames are in NVMM, and are to be copied",
            ));
        };
        let not_importable = |reason: String| {
            needs(Converter::SystemMemory, format!("its NVMM cannot be imported: {reason}"))
        };
        let mapping = Mapping::bytes(sample.clone()).ok_or(Rejection::Damaged)?;
        let descriptor = mapping.planes()[0];
        // On JetPack 4, each look at a decoder's buffer opens a dma-buf that must be closed again.
        if Surface::is_of_jetpack_4(descriptor.bytes) && !sample.has_memory_type(c"nvfilter") {
            return Err(needs(
                Converter::PitchLinear,
                "only nvvidconv's NVMM is imported on JetPack 4",
            ));
        }
        // SAFETY: the descriptor is an NVMM buffer's, and the frame keeps that until its import ends.
        let surface = unsafe { Surface::read(descriptor.address, descriptor.bytes) }
            .map_err(not_importable)?;
        if !surface.is_pitch_linear {
            return Err(needs(Converter::PitchLinear, "its NVMM is block-linear"));
        }
        let colour = match surface.colour_format.and_then(nvmm::colour_of) {
            Some((matrix, range)) => Colour { matrix, range, is_stated: true },
            None => self.colour_of(caps),
        };
        let format = self.format_of(caps, colour).map_err(|rejection| match rejection {
            Rejection::Unreadable(reason, Some(_)) => needs(Converter::PitchLinear, reason),
            other => other,
        })?;
        let (width, height) = surface.size;
        if width < format.width
            || height < format.height
            || surface.planes.len() != format.planes().len()
        {
            return Err(not_importable("its descriptor and its caps disagree".into()));
        }

        let mut import = None;
        let addresses = match surface.cuda_address {
            Some(address) if gpu.can_read(address) => {
                surface.planes.iter().map(|plane| address + u64::from(plane.offset)).collect()
            }
            Some(_) => return Err(not_importable("it is in another CUDA context".into())),
            None => {
                let imported =
                    self.imports.import(gpu, sample, &surface).map_err(not_importable)?;
                import.insert(imported).addresses(&surface).map_err(not_importable)?
            }
        };
        let views = addresses.into_iter().zip(&surface.planes).map(|(address, plane)| PlaneView {
            address,
            stride: plane.pitch as usize,
            bytes: plane.bytes as usize,
        });
        let frame = MappedFrame::new(views.collect(), format, caps, mapping).ok();
        let frame = frame.and_then(|frame| frame.on_gpu(MemoryKind::Nvmm, gpu));
        let frame =
            frame.ok_or_else(|| not_importable("its planes are short or misaligned".into()))?;
        Ok(MappedFrame { _import: import, ..frame })
    }

    fn colour_of(&self, caps: &Caps) -> Colour {
        // NVIDIA's converter writes BT.601 at every size, and leaves the colorimetry out of its caps.
        let is_nvidias = self.has_hardware_converter || caps.memory == MemoryKind::Nvmm;
        let matrix = match caps.matrix {
            _ if is_nvidias && !caps.has_colorimetry => Some(Matrix::Bt601),
            ColourMatrix::Bt709 => Some(Matrix::Bt709),
            ColourMatrix::Bt601 | ColourMatrix::None => Some(Matrix::Bt601),
            ColourMatrix::Other => None,
        };
        let range = if caps.is_full_range { Range::Full } else { Range::Limited };
        Colour { matrix, range, is_stated: caps.has_colorimetry }
    }

    /// Returns the format of a frame with these caps, with no padding.
    fn format_of(&self, caps: &Caps, colour: Colour) -> Result<FrameFormat, Rejection> {
        let Caps { media, format: name, .. } = caps;
        let matrix = self.wanted.matrix.or(colour.matrix);
        let converter = if matrix.is_some() { Converter::Format } else { Converter::Matrix };
        let converter = (media == "video/x-raw").then_some(converter);
        let Some(pixels) = formats::pixel_format(caps) else {
            return Err(Rejection::Unreadable(
                format!("the kernels do not read {media} {name}"),
                converter,
            ));
        };
        if let Some(wanted) = self.wanted.format.filter(|&wanted| wanted != pixels) {
            let reason = format!("it sends {pixels}, and --format asks for {wanted}");
            return Err(Rejection::Unreadable(
                reason,
                converter.filter(|_| formats::raw_name(wanted).is_some()),
            ));
        }
        // Grey has any size within the limits, which no converter changes.
        FrameFormat::new(PixelFormat::Grey, caps.size, None)
            .map_err(|error| Rejection::Unreadable(error.to_string(), None))?;
        let mut format = FrameFormat::new(pixels, caps.size, None)
            .map_err(|_| needs(Converter::Format, format!("{name} has an odd width")))?;

        if pixels.has_chroma() {
            format.matrix = matrix
                .ok_or(needs(Converter::Matrix, "its matrix is neither BT.601 nor BT.709"))?;
        }
        if !pixels.is_always_full_range() {
            format.range = colour.range;
        }
        let stated_matrix = self.wanted.matrix.or(colour.is_stated.then_some(format.matrix));
        let stated_range = self.wanted.range.or(colour.is_stated.then_some(format.range));
        format
            .with_colour(stated_matrix, stated_range)
            .map_err(|error| Rejection::Unreadable(error.to_string(), None))
    }
}

struct Colour {
    /// `None` for a matrix that the kernels lack.
    matrix: Option<Matrix>,
    range: Range,
    /// If not, the values are defaults.
    is_stated: bool,
}

//! NVMM, the memory of a Jetson's camera, decoders and converter. Mapping such a buffer gives a
//! descriptor of a *surface* instead of pixels.
//!
//! From JetPack 5 on, the descriptor is an `NvBufSurface`. On JetPack 4 it is opaque, and
//! `nvbuf_utils` reads it. The structs follow NVIDIA's headers, and end after the last field that is
//! read, because later releases add to them. None of this has run on a Jetson.

use std::ffi::{c_int, c_void};
use std::ptr::null_mut;
use std::sync::OnceLock;

use libloading::Library;

type Pointer = *mut c_void;

/// `NVBUF_MAX_PLANES`.
const MAX_PLANES: usize = 4;
/// The value of a pitch-linear layout, in both libraries.
const PITCH_LINEAR: u32 = 0;
/// The sizes that an `NvBufSurface` can have. JetPack 4's descriptor has several hundred bytes.
const SURFACE_BYTES: std::ops::RangeInclusive<usize> = 64..=128;

#[repr(C)]
struct NvBufSurface {
    gpu: u32,
    batch_size: u32,
    filled: u32,
    is_contiguous: u8,
    memory_type: u32,
    list: *mut NvBufSurfaceParams,
}

#[repr(C)]
struct NvBufSurfaceParams {
    width: u32,
    height: u32,
    pitch: u32,
    colour_format: u32,
    layout: u32,
    dma_buf: u64,
    data_bytes: u32,
    data: Pointer,
    plane_count: u32,
    plane_widths_and_heights: [u32; 2 * MAX_PLANES],
    pitches: [u32; MAX_PLANES],
    offsets: [u32; MAX_PLANES],
    plane_bytes: [u32; MAX_PLANES],
    bytes_per_pixel: [u32; MAX_PLANES],
    reserved: [Pointer; 4 * MAX_PLANES],
    cpu_addresses: [Pointer; MAX_PLANES],
    egl_image: Pointer,
}

const _: () = assert!(std::mem::offset_of!(NvBufSurfaceParams, egl_image) == 312);

#[repr(C)]
struct NvBufferParams {
    dma_buf: u32,
    buffer: Pointer,
    payload_type_and_sizes: [u32; 3],
    pixel_format: u32,
    plane_count: u32,
    widths: [u32; MAX_PLANES],
    heights: [u32; MAX_PLANES],
    pitches: [u32; MAX_PLANES],
    offsets: [u32; MAX_PLANES],
    plane_bytes: [u32; MAX_PLANES],
    layouts: [u32; MAX_PLANES],
    /// The library writes this struct, so it has room for fields that a release may have added.
    spare: [u64; 64],
}

/// The functions of `libnvbufsurface`.
struct SurfaceApi {
    map_egl_image: unsafe extern "C" fn(*mut NvBufSurface, c_int) -> c_int,
    unmap_egl_image: unsafe extern "C" fn(*mut NvBufSurface, c_int) -> c_int,
}

/// The functions of JetPack 4's `libnvbuf_utils`.
struct BufferApi {
    descriptor_bytes: unsafe extern "C" fn() -> c_int,
    extract_fd: unsafe extern "C" fn(Pointer, &mut c_int) -> c_int,
    get_params: unsafe extern "C" fn(c_int, &mut NvBufferParams) -> c_int,
    create_egl_image: unsafe extern "C" fn(Pointer, c_int) -> Pointer,
    destroy_egl_image: unsafe extern "C" fn(Pointer, Pointer) -> c_int,
}

/// Loads one of NVIDIA's libraries for good.
fn load(name: &str) -> Option<&'static Library> {
    // SAFETY: NVIDIA's plug-ins, which made the buffer, have loaded the library already.
    let library = unsafe {
        Library::new(format!("{name}.so.1.0.0")).or_else(|_| Library::new(format!("{name}.so")))
    };
    Some(Box::leak(Box::new(library.ok()?)))
}

fn surface_api() -> Result<&'static SurfaceApi, String> {
    static API: OnceLock<Option<SurfaceApi>> = OnceLock::new();
    // SAFETY: the functions have these signatures in `nvbufsurface.h`, and are never unloaded.
    let resolve = || unsafe {
        let library = load("libnvbufsurface")?;
        Some(SurfaceApi {
            map_egl_image: *library.get("NvBufSurfaceMapEglImage").ok()?,
            unmap_egl_image: *library.get("NvBufSurfaceUnMapEglImage").ok()?,
        })
    };
    API.get_or_init(resolve).as_ref().ok_or_else(|| "libnvbufsurface cannot be loaded".into())
}

fn buffer_api() -> Result<&'static BufferApi, String> {
    static API: OnceLock<Option<BufferApi>> = OnceLock::new();
    // SAFETY: the functions have these signatures in `nvbuf_utils.h`, and are never unloaded.
    let resolve = || unsafe {
        let library = load("libnvbuf_utils")?;
        Some(BufferApi {
            descriptor_bytes: *library.get("NvBufferGetSize").ok()?,
            extract_fd: *library.get("ExtractFdFromNvBuffer").ok()?,
            get_params: *library.get("NvBufferGetParams").ok()?,
            create_egl_image: *library.get("NvEGLImageFromFd").ok()?,
            destroy_egl_image: *library.get("NvDestroyEGLImage").ok()?,
        })
    };
    API.get_or_init(resolve).as_ref().ok_or_else(|| "libnvbuf_utils cannot be loaded".into())
}

/// What a descriptor says of its surface.
pub(crate) struct Surface {
    pub(crate) size: (u32, u32),
    pub(crate) is_pitch_linear: bool,
    pub(crate) planes: Vec<SurfacePlane>,
    /// The `NvBufSurfaceColorFormat`. JetPack 4's numbers vary by release, so it has none here.
    pub(crate) colour_format: Option<u32>,
    pub(crate) dma_buf: u64,
    /// The GPU's address, if the surface is in CUDA's own memory and so needs no import.
    pub(crate) cuda_address: Option<u64>,
    /// Null on JetPack 4.
    descriptor: *mut NvBufSurface,
}

#[derive(Clone, Copy)]
pub(crate) struct SurfacePlane {
    pub(crate) offset: u32,
    pub(crate) pitch: u32,
    pub(crate) bytes: u32,
}

fn planes_of(
    count: u32,
    offsets: [u32; MAX_PLANES],
    pitches: [u32; MAX_PLANES],
    bytes: [u32; MAX_PLANES],
) -> Vec<SurfacePlane> {
    let plane = |index: usize| SurfacePlane {
        offset: offsets[index],
        pitch: pitches[index],
        bytes: bytes[index],
    };
    (0..MAX_PLANES.min(count as usize)).map(plane).collect()
}

impl Surface {
    /// Returns whether a descriptor of this size is JetPack 4's.
    pub(crate) fn is_of_jetpack_4(descriptor_bytes: usize) -> bool {
        !SURFACE_BYTES.contains(&descriptor_bytes)
    }

    /// Reads a descriptor.
    ///
    /// # Safety
    /// `address` must be that of the `bytes` which mapping an NVMM buffer gave. The buffer's memory
    /// must outlive the surface and its [`EglImage`].
    pub(crate) unsafe fn read(address: u64, bytes: usize) -> Result<Self, String> {
        let descriptor = std::ptr::with_exposed_provenance_mut::<c_void>(address as usize);
        // SAFETY: the caller vouches for the descriptor, whose size tells its kind.
        unsafe {
            if Self::is_of_jetpack_4(bytes) {
                Self::read_buffer(descriptor, bytes)
            } else {
                Self::read_surface(descriptor.cast())
            }
        }
    }

    unsafe fn read_surface(descriptor: *mut NvBufSurface) -> Result<Self, String> {
        /// `NVBUF_MEM_CUDA_PINNED`, `NVBUF_MEM_CUDA_DEVICE` and `NVBUF_MEM_CUDA_UNIFIED`.
        const CUDA_MEMORY: std::ops::RangeInclusive<u32> = 1..=3;
        // SAFETY: the caller vouches for the descriptor. Only the list's first entry is read, because
        // the entries' size varies by release.
        let (surface, params) = unsafe { (&*descriptor, (*descriptor).list.as_ref()) };
        let Some(params) = params.filter(|_| surface.batch_size == 1) else {
            return Err(format!("it is a batch of {} surfaces", surface.batch_size));
        };
        // The default type is CUDA's memory on a discrete GPU. Only that has an address here.
        let is_in_cuda = CUDA_MEMORY.contains(&surface.memory_type)
            || (surface.memory_type == 0 && params.dma_buf == 0);
        Ok(Self {
            size: (params.width, params.height),
            is_pitch_linear: params.layout == PITCH_LINEAR,
            planes: planes_of(
                params.plane_count,
                params.offsets,
                params.pitches,
                params.plane_bytes,
            ),
            colour_format: Some(params.colour_format),
            dma_buf: params.dma_buf,
            cuda_address: is_in_cuda.then_some(params.data.addr() as u64),
            descriptor,
        })
    }

    unsafe fn read_buffer(descriptor: Pointer, bytes: usize) -> Result<Self, String> {
        let api = buffer_api()?;
        let mut dma_buf = -1;
        // SAFETY: the descriptor is checked to have the library's size, and zeros are valid params.
        let params = unsafe {
            if (api.descriptor_bytes)() as usize != bytes {
                return Err(format!("its descriptor has {bytes} bytes, which no known one has"));
            }
            let mut params: NvBufferParams = std::mem::zeroed();
            if (api.extract_fd)(descriptor, &mut dma_buf) != 0
                || (api.get_params)(dma_buf, &mut params) != 0
            {
                return Err("nvbuf_utils cannot describe it".into());
            }
            params
        };
        Ok(Self {
            size: (params.widths[0], params.heights[0]),
            is_pitch_linear: params.layouts[0] == PITCH_LINEAR,
            planes: planes_of(
                params.plane_count,
                params.offsets,
                params.pitches,
                params.plane_bytes,
            ),
            colour_format: None,
            dma_buf: dma_buf as u64,
            cuda_address: None,
            descriptor: null_mut(),
        })
    }

    /// Returns an EGL image of the surface, which CUDA can register.
    pub(crate) fn egl_image(&self) -> Result<EglImage, String> {
        const REFUSED: &str = "no EGL image can be made of it; over SSH, unset DISPLAY";
        let descriptor = self.descriptor;
        if descriptor.is_null() {
            // SAFETY: the dma-buf is open. With no display, the library uses its own.
            let image =
                unsafe { (buffer_api()?.create_egl_image)(null_mut(), self.dma_buf as c_int) };
            if image.is_null() {
                return Err(REFUSED.into());
            }
            return Ok(EglImage { image, descriptor, is_ours: true });
        }
        // SAFETY: the descriptor outlives the surface, and `read_surface` has checked its list.
        unsafe {
            let mapped = || (*(*descriptor).list).egl_image;
            let is_ours = mapped().is_null();
            if is_ours && ((surface_api()?.map_egl_image)(descriptor, 0) != 0 || mapped().is_null())
            {
                return Err(REFUSED.into());
            }
            Ok(EglImage { image: mapped(), descriptor, is_ours })
        }
    }
}

/// An `EGLImageKHR` of a surface.
pub(crate) struct EglImage {
    image: Pointer,
    /// Null on JetPack 4.
    descriptor: *mut NvBufSurface,
    /// If not, another element has made the image, and will destroy it.
    pub(crate) is_ours: bool,
}

// SAFETY: an EGL image belongs to a display, and to no thread.
unsafe impl Send for EglImage {}
// SAFETY: as for `Send`.
unsafe impl Sync for EglImage {}

impl EglImage {
    pub(crate) fn as_ptr(&self) -> Pointer {
        self.image
    }

    /// Returns false if an element has destroyed the image, which it can do through the descriptor.
    pub(crate) fn still_exists(&self) -> bool {
        // SAFETY: the descriptor outlives the image, and `read_surface` has checked its list.
        self.descriptor.is_null() || unsafe { (*(*self.descriptor).list).egl_image == self.image }
    }
}

impl Drop for EglImage {
    fn drop(&mut self) {
        if !self.is_ours || !self.still_exists() {
            return;
        }
        // SAFETY: each call undoes the one that made the image, whose surface is still alive.
        let _ = unsafe {
            if self.descriptor.is_null() {
                buffer_api().map(|api| (api.destroy_egl_image)(null_mut(), self.image))
            } else {
                surface_api().map(|api| (api.unmap_egl_image)(self.descriptor, 0))
            }
        };
    }
}

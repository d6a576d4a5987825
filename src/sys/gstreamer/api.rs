//! Loads GStreamer once for the process, and holds the addresses of its functions.

use std::ffi::{CStr, CString, c_char, c_int};
use std::ptr::null_mut;
use std::sync::OnceLock;

use libloading::Library;

use super::abi::{
    Bool, Buffer, GError, GValue, MapInfo, Message, PadProbeInfo, Pointer, VideoFrame, VideoInfo,
};

/// GLib's functions are found through these too, since they depend on it.
const LIBRARIES: [&str; 3] =
    ["libgstreamer-1.0.so.0", "libgstapp-1.0.so.0", "libgstvideo-1.0.so.0"];
/// The major and minor version of JetPack 4's GStreamer.
const OLDEST_VERSION: [u32; 2] = [1, 14];

type Text = *const c_char;

macro_rules! functions {
    ($($name:ident: $type:ty,)+) => {
        /// Each field is the C function of its name.
        pub(super) struct Api {
            $(pub(super) $name: $type,)+
        }

        impl Api {
            /// # Safety
            /// The libraries must be GStreamer's, and must never be unloaded.
            unsafe fn resolve(libraries: &[Library]) -> Result<Self, LoadError> {
                Ok(Self {
                    // SAFETY: the function has this signature in every 1.x release.
                    $($name: unsafe { symbol(libraries, stringify!($name)) }?,)+
                })
            }
        }
    };
}

functions! {
    g_error_free: unsafe extern "C" fn(*mut GError),
    g_free: unsafe extern "C" fn(*mut c_char),
    g_object_class_find_property: unsafe extern "C" fn(Pointer, Text) -> Pointer,
    g_object_get_property: unsafe extern "C" fn(Pointer, Text, &mut GValue),
    g_object_set: unsafe extern "C" fn(Pointer, Text, ...),
    g_quark_to_string: unsafe extern "C" fn(u32) -> Text,
    g_signal_connect_data: unsafe extern "C" fn(Pointer, Text, Pointer, Pointer, Pointer, u32) -> usize,
    g_strfreev: unsafe extern "C" fn(*mut *mut c_char),
    g_value_get_object: unsafe extern "C" fn(&GValue) -> Pointer,
    g_value_unset: unsafe extern "C" fn(&mut GValue),
    gst_app_sink_is_eos: unsafe extern "C" fn(Pointer) -> Bool,
    gst_app_sink_try_pull_sample: unsafe extern "C" fn(Pointer, u64) -> Pointer,
    gst_bin_iterate_recurse: unsafe extern "C" fn(Pointer) -> Pointer,
    gst_buffer_map: unsafe extern "C" fn(*mut Buffer, *mut MapInfo, u32) -> Bool,
    gst_buffer_n_memory: unsafe extern "C" fn(*mut Buffer) -> u32,
    gst_buffer_peek_memory: unsafe extern "C" fn(*mut Buffer, u32) -> Pointer,
    gst_buffer_unmap: unsafe extern "C" fn(*mut Buffer, *mut MapInfo),
    gst_bus_timed_pop: unsafe extern "C" fn(Pointer, u64) -> *mut Message,
    gst_caps_features_contains: unsafe extern "C" fn(Pointer, Text) -> Bool,
    gst_caps_get_features: unsafe extern "C" fn(Pointer, u32) -> Pointer,
    gst_caps_get_size: unsafe extern "C" fn(Pointer) -> u32,
    gst_caps_get_structure: unsafe extern "C" fn(Pointer, u32) -> Pointer,
    gst_clock_get_time: unsafe extern "C" fn(Pointer) -> u64,
    gst_element_factory_find: unsafe extern "C" fn(Text) -> Pointer,
    gst_element_factory_get_metadata: unsafe extern "C" fn(Pointer, Text) -> Text,
    gst_element_get_base_time: unsafe extern "C" fn(Pointer) -> u64,
    gst_element_get_bus: unsafe extern "C" fn(Pointer) -> Pointer,
    gst_element_get_clock: unsafe extern "C" fn(Pointer) -> Pointer,
    gst_element_get_factory: unsafe extern "C" fn(Pointer) -> Pointer,
    gst_element_get_static_pad: unsafe extern "C" fn(Pointer, Text) -> Pointer,
    gst_element_query_duration: unsafe extern "C" fn(Pointer, c_int, &mut i64) -> Bool,
    gst_element_seek_simple: unsafe extern "C" fn(Pointer, c_int, u32, i64) -> Bool,
    gst_element_set_context: unsafe extern "C" fn(Pointer, Pointer),
    gst_element_set_state: unsafe extern "C" fn(Pointer, c_int) -> c_int,
    gst_init_check: unsafe extern "C" fn(Pointer, Pointer, &mut *mut GError) -> Bool,
    gst_iterator_free: unsafe extern "C" fn(Pointer),
    gst_iterator_next: unsafe extern "C" fn(Pointer, &mut GValue) -> c_int,
    gst_iterator_resync: unsafe extern "C" fn(Pointer),
    gst_memory_is_type: unsafe extern "C" fn(Pointer, Text) -> Bool,
    gst_message_get_structure: unsafe extern "C" fn(*mut Message) -> Pointer,
    gst_message_parse_error: unsafe extern "C" fn(*mut Message, &mut *mut GError, &mut *mut c_char),
    gst_message_parse_tag: unsafe extern "C" fn(*mut Message, &mut Pointer),
    gst_message_parse_warning: unsafe extern "C" fn(*mut Message, &mut *mut GError, &mut *mut c_char),
    gst_mini_object_ref: unsafe extern "C" fn(Pointer) -> Pointer,
    gst_mini_object_unref: unsafe extern "C" fn(Pointer),
    gst_mini_object_weak_ref: unsafe extern "C" fn(Pointer, unsafe extern "C" fn(Pointer, Pointer), Pointer),
    gst_object_get_name: unsafe extern "C" fn(Pointer) -> *mut c_char,
    gst_object_ref_sink: unsafe extern "C" fn(Pointer) -> Pointer,
    gst_object_ref: unsafe extern "C" fn(Pointer) -> Pointer,
    gst_object_unref: unsafe extern "C" fn(Pointer),
    gst_pad_add_probe: unsafe extern "C" fn(
        Pointer, u32, unsafe extern "C" fn(Pointer, &PadProbeInfo, Pointer) -> c_int, Pointer, Pointer,
    ) -> usize,
    gst_pad_peer_query: unsafe extern "C" fn(Pointer, Pointer) -> Bool,
    gst_parse_context_free: unsafe extern "C" fn(Pointer),
    gst_parse_context_get_missing_elements: unsafe extern "C" fn(Pointer) -> *mut *mut c_char,
    gst_parse_context_new: unsafe extern "C" fn() -> Pointer,
    gst_parse_launch_full: unsafe extern "C" fn(Text, Pointer, u32, &mut *mut GError) -> Pointer,
    gst_query_add_allocation_meta: unsafe extern "C" fn(Pointer, usize, Pointer),
    gst_query_new_latency: unsafe extern "C" fn() -> Pointer,
    gst_query_parse_latency: unsafe extern "C" fn(Pointer, &mut Bool, *mut u64, *mut u64),
    gst_sample_get_buffer: unsafe extern "C" fn(Pointer) -> *mut Buffer,
    gst_sample_get_caps: unsafe extern "C" fn(Pointer) -> Pointer,
    gst_sample_get_segment: unsafe extern "C" fn(Pointer) -> Pointer,
    gst_segment_to_running_time: unsafe extern "C" fn(Pointer, c_int, u64) -> u64,
    gst_structure_get_fraction: unsafe extern "C" fn(Pointer, Text, &mut c_int, &mut c_int) -> Bool,
    gst_structure_get_int: unsafe extern "C" fn(Pointer, Text, &mut c_int) -> Bool,
    gst_structure_get_name: unsafe extern "C" fn(Pointer) -> Text,
    gst_structure_get_string: unsafe extern "C" fn(Pointer, Text) -> Text,
    gst_tag_list_get_string: unsafe extern "C" fn(Pointer, Text, &mut *mut c_char) -> Bool,
    gst_util_set_object_arg: unsafe extern "C" fn(Pointer, Text, Text),
    gst_version: unsafe extern "C" fn(&mut u32, &mut u32, &mut u32, &mut u32),
    gst_video_frame_map: unsafe extern "C" fn(*mut VideoFrame, &VideoInfo, *mut Buffer, u32) -> Bool,
    gst_video_frame_unmap: unsafe extern "C" fn(*mut VideoFrame),
    gst_video_info_from_caps: unsafe extern "C" fn(*mut VideoInfo, Pointer) -> Bool,
    gst_video_meta_api_get_type: unsafe extern "C" fn() -> usize,
}

/// Why GStreamer cannot be used.
#[derive(Clone, Debug, thiserror::Error)]
pub(crate) enum LoadError {
    #[error("{0} cannot be loaded")]
    Missing(&'static str),
    #[error("{0}, and 1.14 or later is needed")]
    TooOld(String),
    #[error("it does not start: {0}")]
    Broken(String),
}

/// # Safety
/// `T` must be the type of the function, and the libraries must never be unloaded.
unsafe fn symbol<T: Copy>(libraries: &[Library], name: &str) -> Result<T, LoadError> {
    // SAFETY: the caller vouches for the type and the lifetime.
    let found = libraries.iter().find_map(|library| unsafe { library.get::<T>(name) }.ok());
    found.map(|symbol| *symbol).ok_or_else(|| LoadError::TooOld(format!("it lacks {name}")))
}

impl Api {
    fn load() -> Result<Self, LoadError> {
        let mut libraries = Vec::new();
        for name in LIBRARIES {
            // SAFETY: loading runs GStreamer's initialisers, which any of its users has to trust.
            libraries.push(unsafe { Library::new(name) }.map_err(|_| LoadError::Missing(name))?);
        }
        // SAFETY: the libraries are leaked, so they stay loaded.
        let api = unsafe { Self::resolve(libraries.leak()) }?;
        let [major, minor, _] = api.version();
        if [major, minor] < OLDEST_VERSION {
            return Err(LoadError::TooOld(format!("it is version {major}.{minor}")));
        }
        let mut error = null_mut();
        // SAFETY: the call takes null for its arguments, and may follow the program's own.
        if unsafe { (api.gst_init_check)(null_mut(), null_mut(), &mut error) } == 0 {
            // SAFETY: a failed call has stored an error, or left the pointer null.
            let reason = unsafe { error.as_ref().and_then(|error| text(error.message)) };
            return Err(LoadError::Broken(reason.unwrap_or_default()));
        }
        Ok(api)
    }

    fn version(&self) -> [u32; 3] {
        let [mut major, mut minor, mut micro, mut nano] = [0; 4];
        // SAFETY: the call only writes the four numbers.
        unsafe { (self.gst_version)(&mut major, &mut minor, &mut micro, &mut nano) };
        [major, minor, micro]
    }
}

/// Loads and initialises GStreamer, on the first call.
pub(super) fn load() -> Result<&'static Api, LoadError> {
    static API: OnceLock<Result<Api, LoadError>> = OnceLock::new();
    API.get_or_init(Api::load).as_ref().map_err(Clone::clone)
}

/// Returns the functions, for code that has an object of GStreamer's and so knows that it is loaded.
pub(super) fn api() -> &'static Api {
    load().expect("GStreamer was loaded before its objects were made")
}

/// Loads GStreamer, and returns its version, as in `1.22.0`.
pub(crate) fn version() -> Result<String, LoadError> {
    let [major, minor, micro] = load()?.version();
    Ok(format!("{major}.{minor}.{micro}"))
}

/// Returns whether GStreamer is installed, with an element of this name.
pub(crate) fn has_element(name: &str) -> bool {
    let Ok(api) = load() else { return false };
    // SAFETY: the name outlives the call, and the reference that it returns is ours to give up.
    unsafe {
        let factory = (api.gst_element_factory_find)(c_string(name).as_ptr());
        if !factory.is_null() {
            (api.gst_object_unref)(factory);
        }
        !factory.is_null()
    }
}

/// Returns `bytes` for C, up to any zero byte.
pub(super) fn c_string(bytes: impl AsRef<[u8]>) -> CString {
    let before_zero = bytes.as_ref().split(|&byte| byte == 0).next().unwrap_or_default();
    CString::new(before_zero).unwrap_or_default()
}

/// Copies a string that GStreamer keeps.
///
/// # Safety
/// `pointer` must be null, or point to a C string.
pub(super) unsafe fn text(pointer: Text) -> Option<String> {
    // SAFETY: the caller vouches for the string.
    (!pointer.is_null()).then(|| unsafe { CStr::from_ptr(pointer) }.to_string_lossy().into_owned())
}

/// Copies a string that GStreamer has given away, and frees it.
///
/// # Safety
/// `pointer` must be null, or point to a C string from GLib's allocator that nothing else uses.
pub(super) unsafe fn owned_text(pointer: *mut c_char) -> Option<String> {
    // SAFETY: the caller vouches for the string, and `g_free` takes null.
    unsafe {
        let copy = text(pointer);
        (api().g_free)(pointer);
        copy
    }
}

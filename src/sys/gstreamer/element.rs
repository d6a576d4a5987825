//! Owned references to GStreamer's objects, and the properties of an element.

use std::ffi::c_char;
use std::ptr::{NonNull, null};

use super::abi::{GValue, Pointer};
use super::api::{api, c_string, owned_text, text};

/// One reference to a `GstObject`.
pub(super) struct Object(NonNull<std::ffi::c_void>);

// SAFETY: GStreamer's objects lock themselves, and count their references atomically.
unsafe impl Send for Object {}
// SAFETY: as for `Send`.
unsafe impl Sync for Object {}

impl Object {
    /// # Safety
    /// `pointer` must be null, or a reference to a `GstObject` that the caller gives up.
    pub(super) unsafe fn adopt(pointer: Pointer) -> Option<Self> {
        NonNull::new(pointer).map(Self)
    }

    /// # Safety
    /// `pointer` must be null, or a live `GstObject`.
    pub(super) unsafe fn share(pointer: Pointer) -> Option<Self> {
        let pointer = NonNull::new(pointer)?;
        // SAFETY: the object is live, and the new reference is ours.
        unsafe { Self::adopt((api().gst_object_ref)(pointer.as_ptr())) }
    }

    pub(super) fn as_ptr(&self) -> Pointer {
        self.0.as_ptr()
    }

    pub(super) fn name(&self) -> String {
        // SAFETY: the object is live, and the call returns a copy of its name.
        unsafe { owned_text((api().gst_object_get_name)(self.as_ptr())) }.unwrap_or_default()
    }
}

impl Drop for Object {
    fn drop(&mut self) {
        // SAFETY: this reference is ours.
        unsafe { (api().gst_object_unref)(self.as_ptr()) }
    }
}

/// An element of a pipeline. Setting a property that it lacks does nothing.
pub(crate) struct Element(pub(super) Object);

impl Element {
    /// Returns its name in the pipeline, such as `queue0`.
    pub(crate) fn name(&self) -> String {
        self.0.name()
    }

    fn factory(&self) -> Option<Object> {
        // SAFETY: the element is live, and keeps its factory alive.
        unsafe { Object::share((api().gst_element_get_factory)(self.0.as_ptr())) }
    }

    /// Returns the name that a pipeline's text gives it, such as `queue`.
    pub(crate) fn factory_name(&self) -> String {
        self.factory().map(|factory| factory.name()).unwrap_or_default()
    }

    /// Returns whether its class, such as `Codec/Decoder/Video`, has this word.
    pub(crate) fn is(&self, word: &str) -> bool {
        let Some(factory) = self.factory() else { return false };
        // SAFETY: the factory is live, and owns the string.
        let class = unsafe {
            text((api().gst_element_factory_get_metadata)(factory.as_ptr(), c"klass".as_ptr()))
        };
        class.is_some_and(|class| class.split('/').any(|part| part == word))
    }

    fn has(&self, property: &str) -> bool {
        // SAFETY: a GObject begins with the pointer to its class, and the name outlives the call.
        unsafe {
            let class = *self.0.as_ptr().cast::<Pointer>();
            !(api().g_object_class_find_property)(class, c_string(property).as_ptr()).is_null()
        }
    }

    /// Sets a property of any type but text, from a value as a pipeline's text would give it.
    pub(crate) fn set(&self, property: &str, value: &str) {
        if self.has(property) {
            let set = api().gst_util_set_object_arg;
            // SAFETY: the element is live, and both strings outlive the call.
            unsafe { set(self.0.as_ptr(), c_string(property).as_ptr(), c_string(value).as_ptr()) }
        }
    }

    /// Sets a text property to exactly these bytes, with no parsing of quotes or escapes.
    pub(crate) fn set_text(&self, property: &str, value: impl AsRef<[u8]>) {
        if self.has(property) {
            let property = c_string(property);
            let value = c_string(value);
            let end = null::<c_char>();
            // SAFETY: the element is live, and the arguments are one name and value, and the end.
            unsafe { (api().g_object_set)(self.0.as_ptr(), property.as_ptr(), value.as_ptr(), end) }
        }
    }

    /// Returns a property of any integer type, if the element has it.
    pub(crate) fn number(&self, property: &str) -> Option<i64> {
        /// `G_TYPE_INT64`. GLib converts the property to it.
        const INT64: usize = 40;
        if !self.has(property) {
            return None;
        }
        let mut value = GValue { value_type: INT64, ..GValue::default() };
        // SAFETY: the element is live, and a zeroed value of this type is initialised.
        unsafe {
            (api().g_object_get_property)(self.0.as_ptr(), c_string(property).as_ptr(), &mut value)
        };
        Some(value.data[0])
    }
}

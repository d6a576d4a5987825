//! The few functions of Python's stable interface that the library calls. They are looked up in
//! the running process, so one build serves every version of Python.

use std::cell::Cell;
use std::ffi::{CStr, c_char, c_int, c_long, c_void};
use std::ptr::{null, null_mut};
use std::sync::LazyLock;
use std::time::Instant;

use libloading::os::unix::Library;
use steadyframe::options::support::note_garbage_collection;

use crate::boundary::{Result, Status, catch_errors};

/// A `PyObject *`.
pub(super) type Object = *mut c_void;
type Destructor = unsafe extern "C" fn(Object);

struct Api {
    capsule_new: unsafe extern "C" fn(*mut c_void, *const c_char, Destructor) -> Object,
    capsule_is_valid: unsafe extern "C" fn(Object, *const c_char) -> c_int,
    capsule_pointer: unsafe extern "C" fn(Object, *const c_char) -> *mut c_void,
    new_bool: unsafe extern "C" fn(c_long) -> Object,
    compare_text: unsafe extern "C" fn(Object, *const c_char) -> c_int,
}

static API: LazyLock<Option<Api>> = LazyLock::new(|| {
    let process = Library::this();
    // SAFETY: each field's type is the signature of the function that it is given.
    unsafe {
        Some(Api {
            capsule_new: *process.get("PyCapsule_New").ok()?,
            capsule_is_valid: *process.get("PyCapsule_IsValid").ok()?,
            capsule_pointer: *process.get("PyCapsule_GetPointer").ok()?,
            new_bool: *process.get("PyBool_FromLong").ok()?,
            compare_text: *process.get("PyUnicode_CompareWithASCIIString").ok()?,
        })
    }
});

fn api() -> Result<&'static Api> {
    API.as_ref().ok_or_else(|| "this interpreter lacks CPython's functions: use CPython".into())
}

/// What a capsule can own.
pub(super) trait Encapsulated: Sized {
    /// A consumer that takes the contents over renames the capsule, as DLPack's do.
    const NAME: Option<&'static CStr> = None;
}

/// Returns a capsule that owns `contents`, and their address.
///
/// # Safety
/// The thread must hold the GIL.
pub(super) unsafe fn encapsulate<T: Encapsulated>(contents: Box<T>) -> Result<(Object, *const T)> {
    unsafe extern "C" fn destroy<T: Encapsulated>(capsule: Object) {
        catch_errors(|| {
            let api = api()?;
            let name = T::NAME.map_or(null(), CStr::as_ptr);
            // SAFETY: Python calls this once, with the GIL. A capsule that still has its name
            // still owns the box from below. Neither call can raise an exception.
            unsafe {
                if (api.capsule_is_valid)(capsule, name) != 0 {
                    drop(Box::from_raw((api.capsule_pointer)(capsule, name).cast::<T>()));
                }
            }
            Ok(Status::Ok)
        });
    }

    let api = api()?;
    let address = Box::into_raw(contents);
    let name = T::NAME.map_or(null(), CStr::as_ptr);
    // SAFETY: the caller holds the GIL, the name is static, and the destructor expects this box.
    Ok((unsafe { (api.capsule_new)(address.cast(), name, destroy::<T>) }, address))
}

/// Runs the body of a function that returns an object. After an error the object is `False`,
/// because the ctypes of Python 3.6 crashes on a null one.
///
/// # Safety
/// The thread must hold the GIL.
pub(super) unsafe fn object_or_false(body: impl FnOnce() -> Result<Object>) -> Object {
    let mut object = None;
    catch_errors(|| {
        object = Some(body()?);
        Ok(Status::Ok)
    });
    // SAFETY: the caller holds the GIL.
    let new_false = || api().map_or(null_mut(), |api| unsafe { (api.new_bool)(0) });
    object.unwrap_or_else(new_false)
}

/// An entry of `gc.callbacks`. One that is written in Python would swallow a Ctrl-C.
///
/// # Safety
/// With the GIL. `phase` must be a `str`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn steadyframe_python_on_collection(phase: Object, _info: Object) {
    thread_local!(static STARTED_AT: Cell<Option<Instant>> = const { Cell::new(None) });
    let Ok(api) = api() else { return };
    // SAFETY: the caller holds the GIL and vouches for the object. The call raises no exception.
    if unsafe { (api.compare_text)(phase, c"start".as_ptr()) } == 0 {
        STARTED_AT.set(Some(Instant::now()));
    } else if let Some(started_at) = STARTED_AT.take() {
        note_garbage_collection(started_at.elapsed());
    }
}

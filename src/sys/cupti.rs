//! Where CUPTI, NVIDIA's tracing library, may be, and whether it can be used.

use std::ffi::c_void;
use std::path::{Path, PathBuf};

const NAMES: [&str; 8] = [
    "libcupti.so.13",
    "libcupti.so.12",
    "libcupti.so.11.8",
    "libcupti.so.11.7",
    "libcupti.so.11.6",
    "libcupti.so.11.4",
    "libcupti.so.10.2",
    "libcupti.so",
];
const FOLDERS: [&str; 2] = ["/usr/local/cuda/extras/CUPTI/lib64", "/usr/local/cuda/lib64"];
pub(crate) const MISSING: &str =
    "CUPTI (libcupti.so) was not found: install cuda-cupti, or name the file with --cupti";

/// Names for the loader to search for, and then the toolkit's files.
pub(crate) fn candidates() -> Vec<PathBuf> {
    let files = FOLDERS.iter().flat_map(|folder| NAMES.map(|name| Path::new(folder).join(name)));
    NAMES.iter().map(PathBuf::from).chain(files.filter(|file| file.exists())).collect()
}

/// Of subscribing.
pub(crate) fn explain(code: u32) -> String {
    match code {
        35 | 40 => "CUPTI needs more rights here: run this as root".into(),
        39 => "another tool has CUPTI, and there can be only one: run without Nsight or the program's own profiler".into(),
        _ => format!("CUPTI refused with error {code}: name the one that goes with this driver, with --cupti"),
    }
}

/// Subscribes and lets go again, and returns the name under which it was found.
pub(crate) fn probe() -> Result<String, String> {
    extern "C" fn ignore(_: *mut c_void, _: u32, _: u32, _: *const c_void) {}
    // SAFETY: loading runs the library's initialisers, and it is never unloaded. Both symbols have these
    // signatures in every `cupti_callbacks.h`.
    unsafe {
        let open = |path: PathBuf| {
            Some((std::mem::ManuallyDrop::new(libloading::Library::new(&path).ok()?), path))
        };
        let (cupti, path) = candidates().into_iter().find_map(open).ok_or(MISSING)?;
        let subscribe = cupti
            .get::<unsafe extern "C" fn(&mut usize, *const (), usize) -> u32>("cuptiSubscribe")
            .map_err(|_| MISSING)?;
        let unsubscribe = cupti
            .get::<unsafe extern "C" fn(usize) -> u32>("cuptiUnsubscribe")
            .map_err(|_| MISSING)?;
        let mut subscriber = 0;
        match subscribe(&mut subscriber, ignore as *const (), 0) {
            0 => Ok(path.display().to_string()).inspect(|_| _ = unsubscribe(subscriber)),
            code => Err(explain(code)),
        }
    }
}

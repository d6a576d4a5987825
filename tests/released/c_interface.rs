//! The C header, the symbols of the shared library, and the flags of `steadyframe_pipeline_new`.
#![allow(unsafe_code)]

use std::ffi::{CStr, CString, c_char, c_void};
use std::path::Path;
use std::ptr::{null, null_mut};

use libloading::Library;

use crate::{Entries, assert_all_kept, in_repository};

/// Returns the header's functions, opaque types, enum values and struct fields. A field's entry has
/// its position, because the order of the fields is their layout.
fn declarations_in_header() -> Entries {
    let header = std::fs::read_to_string(in_repository("include/steadyframe.h")).unwrap();
    let mut lines = header.lines().map(str::trim).filter(|line| !line.starts_with(['/', '#']));
    let mut found = Entries::new();

    while let Some(line) = lines.next() {
        if let Some(name) = line.strip_suffix(" {").and_then(|it| it.strip_prefix("typedef ")) {
            let members = lines.by_ref().take_while(|line| !line.starts_with('}'));
            for (position, member) in members.enumerate() {
                found.insert(format!("{name} field {position}: {member}"));
            }
        } else if line.contains('(') {
            let mut function = line.to_owned();
            while !function.ends_with(';') {
                function = format!("{function} {}", lines.next().unwrap());
            }
            found.insert(function);
        } else if line.starts_with("typedef ") || line.starts_with("STEADYFRAME_") {
            found.insert(line.trim_end_matches(',').to_owned());
        }
    }
    found
}

#[test]
fn no_declaration_is_missing_from_the_header() {
    let found = declarations_in_header();
    assert_all_kept("c-header.txt", |entry| found.contains(entry));
}

/// Loads what is installed as `libsteadyframe.so`. `make test` builds it, but `cargo test` does not.
fn shared_library() -> Library {
    let path = Path::new(env!("CARGO_BIN_EXE_steadyframe")).with_file_name("libsteadyframe_c.so");
    // SAFETY: the library is ours, and runs no code of its own when it is loaded.
    unsafe { Library::new(path) }.unwrap()
}

/// Returns the name of the function that an entry of `c-header.txt` declares, if it declares one.
fn function_name(entry: &str) -> Option<&str> {
    let (type_and_name, _) = entry.split_once('(')?;
    type_and_name.rsplit([' ', '*']).next().filter(|name| name.starts_with("steadyframe_"))
}

#[test]
#[ignore = "needs the shared library: `make test`"]
fn no_function_is_missing_from_the_library() {
    let library = shared_library();
    // SAFETY: the symbol is only looked up, and its address is never used.
    let is_exported = |name: &str| unsafe { library.get::<*const c_void>(name) }.is_ok();
    assert_all_kept("c-header.txt", |entry| function_name(entry).is_none_or(is_exported));
}

/// Returns the first line of the error from `steadyframe_pipeline_new` for one flag, given without
/// a value. The line is empty if the flag was accepted.
fn error_for(library: &Library, flag: &str) -> String {
    type New = unsafe extern "C" fn(*const *const c_char, *mut *mut c_void) -> i32;
    type Free = unsafe extern "C" fn(*mut c_void);
    type LastError = unsafe extern "C" fn() -> *const c_char;

    let flag = CString::new(flag).unwrap();
    let flags = [flag.as_ptr(), null()];
    let mut pipeline = null_mut();
    // SAFETY: the three types are the header's signatures. The list of flags ends in null and names
    // no kernel, and the error's text is copied before the next call can replace it.
    unsafe {
        let new = library.get::<New>("steadyframe_pipeline_new").unwrap();
        let free = library.get::<Free>("steadyframe_pipeline_free").unwrap();
        let last_error = library.get::<LastError>("steadyframe_error").unwrap();
        if new(flags.as_ptr(), &mut pipeline) == 0 {
            free(pipeline);
            return String::new();
        }
        CStr::from_ptr(last_error()).to_str().unwrap().lines().next().unwrap().to_owned()
    }
}

#[test]
#[ignore = "needs the shared library: `make test`"]
fn no_flag_of_the_pipeline_is_missing() {
    let library = shared_library();
    let unknown_flag_error = error_for(&library, "--nonsense");
    assert_all_kept("c-flags.txt", |entry| match entry.strip_suffix(" VALUE") {
        Some(flag) => error_for(&library, flag).contains("a value is required"),
        None => {
            let error = error_for(&library, entry);
            let is_unknown = error == unknown_flag_error.replace("--nonsense", entry);
            !is_unknown && !error.contains("a value is required")
        }
    });
}

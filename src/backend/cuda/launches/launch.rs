//! A kernel with its grid and its argument, before it is loaded.

use std::ffi::{CStr, CString};

use bytemuck::Pod;

/// Embeds `kernels/ptx/<name>.ptx`.
macro_rules! ptx {
    ($name:literal) => {
        const {
            let text = concat!(
                include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/kernels/ptx/", $name, ".ptx")),
                "\0"
            );
            // SAFETY: one zero was just added, and `kernels/compile.py` cuts the text at its first.
            unsafe { std::ffi::CStr::from_bytes_with_nul_unchecked(text.as_bytes()) }
        }
    };
}
pub(crate) use ptx;

/// One kernel launch, before its kernel is loaded.
pub(crate) struct Launch {
    pub(crate) ptx: &'static CStr,
    pub(crate) entry: CString,
    /// The engine launches fewer blocks if the GPU cannot run so many at once.
    pub(crate) blocks: u32,
    pub(crate) argument: Vec<u64>,
    /// The kernel that follows this one in the same stage. Only `unpack` can have one.
    pub(crate) second_pass: Option<Box<Launch>>,
}

impl Launch {
    pub(crate) fn new(ptx: &'static CStr, entry: &str, blocks: u32, argument: impl Pod) -> Self {
        let argument = bytemuck::cast_slice(std::slice::from_ref(&argument)).to_vec();
        let entry = CString::new(entry).unwrap_or_default();
        Self { ptx, entry, blocks, argument, second_pass: None }
    }

    pub(super) fn followed_by(self, second_pass: Self) -> Self {
        Self { second_pass: Some(Box::new(second_pass)), ..self }
    }
}

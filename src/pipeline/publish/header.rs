//! The header of a sample, and the entries of its table of arrays.

use bytemuck::{Pod, Zeroable};

pub(super) const MAGIC: [u8; 4] = *b"SFRM";
pub(super) const VERSION: u32 = 1;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Header {
    pub(super) magic: [u8; 4],
    pub(super) version: u32,
    /// Where the table starts, and how far apart its entries are, so that both can grow.
    pub(super) header_bytes: u32,
    pub(super) entry_bytes: u32,
    pub(super) entries: u32,
    pub(super) is_on_time: u32,
    pub(super) size: [u32; 2],
    pub(super) number: u64,
    pub(super) sequence: u64,
    pub(super) captured_at_monotonic: u64,
    pub(super) captured_at_unix: u64,
    pub(super) latency: u64,
    /// Release 1's header ends before this field.
    pub(super) complete_at: u64,
    /// How many earlier frames of the run had results.
    pub(super) results_before: u64,
    /// Differs from one run to the next, and is never zero.
    pub(super) run: u64,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct TableEntry {
    pub(super) name: [u8; 32],
    /// The element type, as a NumPy type string.
    pub(super) element: [u8; 8],
    pub(super) offset: u64,
    pub(super) rank: u32,
    pub(super) shape: [u32; 5],
}

//! The file that `--record` writes. `docs/reference/recording-format.md` describes it byte for byte.
//!
//! An [`Entry`] becomes a payload in `wire`, and gets its length and checksum in `framing`. The
//! [`Writer`] gathers entries into blocks and queues them for `disk_thread`, which appends them to
//! the file through `store` and `disk`. The [`Reader`] undoes the framing and the encoding, and a
//! [`Replay`] diagnoses its entries.
//!
//! Under a budget, `parts` splits a run into files and `retention` deletes the oldest. `seek` and
//! `excerpt` let a report read only the period that it is about.

mod destination;
mod disk;
mod disk_thread;
mod entry;
mod excerpt;
mod framing;
mod kind;
mod parts;
mod reader;
mod replay;
mod retention;
mod seek;
mod store;
#[cfg(test)]
mod tests;
mod thinning;
mod wire;
mod writer;

pub(crate) use destination::Destination;
pub(crate) use entry::{CrashRecord, End, Entry, Header};
pub(crate) use excerpt::{Excerpt, Period};
#[cfg(test)]
pub(crate) use framing::MARKER;
pub(crate) use reader::{Reader, is_recording};
pub(crate) use replay::{Replay, ReplayedSource};
#[cfg(any(feature = "flags", feature = "bench", test))]
pub(crate) use retention::Budget;
#[cfg(feature = "publish")]
pub(crate) use wire::{decode_loan, encode_loan};
pub(crate) use writer::Writer;

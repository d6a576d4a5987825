//! The file that `--record` writes. `docs/reference/recording-format.md` describes it byte for byte.
//!
//! An [`Entry`] becomes a payload in `wire`, and gets its length and checksum in `framing`. The
//! [`Writer`] gathers entries into blocks and queues them for `disk_thread`, which appends them to
//! the file through `disk`. The [`Reader`] undoes the framing and the encoding.

mod destination;
mod disk;
mod disk_thread;
mod entry;
mod framing;
mod kind;
mod reader;
#[cfg(test)]
mod tests;
mod thinning;
mod wire;
mod writer;

pub(crate) use destination::Destination;
pub(crate) use entry::{CrashRecord, End, Entry, Header};
pub(crate) use reader::{Reader, is_recording};
#[cfg(feature = "publish")]
pub(crate) use wire::{decode_loan, encode_loan};
pub(crate) use writer::Writer;

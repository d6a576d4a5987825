//! `--dump`: writes the results of chosen frames as files.

mod snapshot;
mod writer;

pub(super) use writer::Dump;

//! `--dump`: writes the results of chosen frames as files.

mod snapshot;
mod writer;

pub(crate) use writer::Dump;

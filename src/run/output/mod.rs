//! Where the text and the files of a run or a subcommand go. `docs/reference/outputs.md` has the
//! rules.

mod file;
mod identity;
mod outputs;
mod overwrite;
mod spool;
pub mod stderr;

pub use outputs::Outputs;

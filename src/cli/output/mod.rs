//! Where a subcommand's text and files go. `docs/reference/outputs.md` has the rules.

mod file;
mod identity;
mod outputs;
mod overwrite;

pub(crate) use outputs::Outputs;

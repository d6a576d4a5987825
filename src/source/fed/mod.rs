//! Fed sources, whose frames the program has already. The program hands over one frame at a time,
//! and either waits until the pipeline has read it, or is called back then.

mod feeder;
mod handoff;
mod receiver;
mod releaser;

pub use feeder::Feeder;
pub(crate) use receiver::start;

//! Fed sources, whose frames the program has already. The program hands over one frame at a time,
//! and waits until the pipeline has read it.

mod feeder;
mod handoff;
mod receiver;

pub use feeder::Feeder;
pub(crate) use receiver::start;

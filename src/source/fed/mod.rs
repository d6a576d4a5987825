//! Fed sources: the program hands over one frame at a time, and waits until that has been read.

mod feeder;
mod receiver;

pub use feeder::Feeder;
pub(crate) use receiver::start;

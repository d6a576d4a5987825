//! Drills: tests of the diagnosis by fault injection. They provoke real stalls in real runs, and
//! score the diagnosis, which is told nothing of them.
//!
//! Each round is a process of its own, since one drill stops its process and another leaves CUDA
//! unusable. That ties this module to the command, so it is no part of the library's API.

mod child;
mod drill;
mod injector;
mod readers;
mod round;
mod runner;
mod score;

pub use child::HELPER;
pub use drill::Drill;
pub(crate) use injector::FaultInjector;
pub use runner::{helper, run};
pub use score::{Row, Table};

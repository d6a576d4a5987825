//! Proves on this machine what the pipeline relies on: that the kernels compute what the CPU does,
//! and that a result is whole once its done word says so.
//!
//! ```
//! use steadyframe::selftest::{SelfTest, Verdict};
//!
//! let checks = SelfTest::new().only(["cpu"]).run(|check| println!("{check}"))?;
//! assert!(checks.iter().all(|check| check.verdict() != Verdict::Failed));
//! # Ok::<(), steadyframe::Error>(())
//! ```

pub(crate) mod cases;
mod check;
#[doc(hidden)]
pub mod drills;
pub(crate) mod faulty;
mod fences;
mod formats;
mod harness;
mod reference;
pub(crate) mod routes;
mod runner;
mod skip_job;
mod timer;

pub use check::{Check, Verdict};
#[cfg(test)]
pub(crate) use harness::totals_of;
pub use runner::SelfTest;

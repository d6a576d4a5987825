//! Checks and measurements for the user's own machine and programs. Each is a subcommand.

#[doc(hidden)]
pub mod bench;
#[doc(hidden)]
pub mod doctor;
#[cfg(feature = "bench")]
pub(crate) mod prolong;
pub mod selftest;
#[cfg(feature = "watch")]
#[doc(hidden)]
pub mod watch;

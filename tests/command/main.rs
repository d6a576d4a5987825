//! Tests of the command, as its users run it. No test depends on the machine's speed or on a GPU,
//! and every wait has a time limit.

mod bench;
mod board;
#[path = "../boards/mod.rs"]
mod boards;
mod config;
mod culprits;
mod dump;
mod fleet;
mod gstreamer;
mod harness;
mod history;
mod input;
mod memory;
mod outputs;
mod page;
mod preview;
mod recording;
mod report;
mod selftest;
mod service;
mod sources;
mod tensors;
mod watch;

//! The C interface: a thin layer over the library's public API. `include/steadyframe.h` is generated
//! from it, comments and all.
#![allow(unsafe_code, unreachable_pub)]

mod boundary;
mod feeder;
mod flags;
mod frame;
mod pipeline;
mod run;

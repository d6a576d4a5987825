//! The GPU backend. `unpack` runs on one stream, and each branch on a stream of its own, which
//! waits for `unpack`'s event.
//!
//! | File | Contents |
//! |---|---|
//! | `engine`, `stage` | The streams, kernels and graph, and their set-up |
//! | `launches`, `params` | Each kernel's grid and argument |
//! | `process` | One frame: submitting its job, and waiting for the results |
//! | `mailbox` | The job in mapped memory |
//! | `arming`, `gate` | `--submit armed` |
//! | `custom` | Custom branches |
//! | `probe` | The check at start-up that done words can be trusted |
//! | `staging` | The copying pipeline that `bench` compares with |

mod arming;
mod custom;
mod engine;
mod gate;
mod launches;
mod mailbox;
pub(crate) mod params;
mod probe;
mod process;
mod stage;
mod staging;
#[cfg(test)]
mod tests;

pub(crate) use engine::CudaEngine;
#[cfg(test)]
pub(crate) use engine::real_gpu;
pub(crate) use launches::{Launch, ptx};

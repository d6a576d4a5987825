//! Model checks of the lock-free protocols. `docs/dev/ordering.md` says what they show.
//!
//! This crate compiles the library's own protocol files, by `#[path]`. The other names in this file
//! are the library's too, so that those files' imports resolve here: to each other, to loom's
//! atomics, and to stand-ins for memory and for the operating system.

// On aarch64 the fence with the GPU is an instruction that loom cannot see. The models do not
// depend on the machine that runs them, so nothing is lost.
#![cfg(not(target_arch = "aarch64"))]
#![allow(unsafe_code)]
#![allow(dead_code, reason = "the models do not call every function of the protocol files")]

mod models;
mod stand_ins;
mod weakened;

#[path = "../../src/sys/event_count.rs"]
mod event_count;
#[path = "../../src/sys/fence.rs"]
mod fence;
#[path = "../../src/backend/cuda/gate.rs"]
mod gate;
#[path = "../../src/memory/loan.rs"]
mod loan;
#[path = "../../src/backend/cuda/mailbox.rs"]
mod mailbox;
#[path = "../../src/memory/pool.rs"]
mod pool;
#[path = "../../src/memory/slots.rs"]
mod slots;
#[path = "../../src/memory/ticket.rs"]
mod ticket;

// What those files import through `super`.
use stand_ins::memory::{self as block, self as slot};
use stand_ins::os::futex;
use stand_ins::sync;
use stand_ins::types::params;

// What they import through `crate`.
use stand_ins::memory;
use stand_ins::types::{image, plan};

mod base {
    pub(crate) use crate::stand_ins::os::time;
    pub(crate) use crate::stand_ins::types::{error, span};
}

mod sys {
    pub(crate) use crate::stand_ins::os::{sched, signals};
    pub(crate) use crate::{event_count, fence, sync};
}

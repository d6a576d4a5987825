//! Everything foreign, behind safe owning types.
#![allow(unsafe_code)]

pub(crate) mod bell;
pub(crate) mod cuda;
pub(crate) mod fence;
pub(crate) mod io;
pub(crate) mod paging;
pub(crate) mod sched;
pub(crate) mod signals;
pub(crate) mod usage;

//! What the tests of whole runs share.

pub(super) mod camera;
pub(super) mod gpu;
pub(super) mod pipelines;
pub(super) mod script;
pub(super) mod waiting;

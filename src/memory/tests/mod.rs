//! Tests of the pool and the slots on one thread. `tests/loom` has those with several.

mod pool;
mod slots;

//! The models. Each is a small scenario, which loom runs in every order that it can tell apart.

mod done_word;
mod event_count;
mod gate;
mod pool;
mod slots;

use crate::stand_ins::os;

/// Runs `model` in every interleaving with at most `preemptions` forced switches between threads,
/// and with every stale value that each load may return. `LOOM_MAX_PREEMPTIONS` overrides the bound.
fn check(preemptions: usize, model: fn()) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound.get_or_insert(preemptions);
    builder.max_branches = 5_000;
    builder.check(move || {
        os::reset();
        model();
    });
}

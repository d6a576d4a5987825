//! Weakens the orderings on one line of a protocol file, to find out whether a model needs them.
//!
//! `WEAKEN=slots.rs:123` makes that line's atomic operation relaxed, or leaves out its fence.
//! `WEAKEN=slots.rs:123:acqrel` only takes away sequential consistency.

use std::panic::Location;
use std::sync::LazyLock;
use std::sync::atomic::Ordering::{self, Relaxed, SeqCst};

struct Weakening {
    file: String,
    line: u32,
    keeps_acquire_release: bool,
}

static WEAKENING: LazyLock<Option<Weakening>> = LazyLock::new(|| {
    let setting = std::env::var("WEAKEN").ok()?;
    let (file, line, keeps_acquire_release) = match setting.split(':').collect::<Vec<_>>()[..] {
        [file, line] => (file, line, false),
        [file, line, "acqrel"] => (file, line, true),
        _ => panic!("WEAKEN must be FILE:LINE or FILE:LINE:acqrel"),
    };
    let line = line.parse().expect("the line in WEAKEN must be a number");
    Some(Weakening { file: file.into(), line, keeps_acquire_release })
});

/// Returns the ordering to use for the caller's operation. `without_seq_cst` is what `SeqCst`
/// amounts to for that operation, apart from sequential consistency.
#[track_caller]
pub(super) fn apply(ordering: Ordering, without_seq_cst: Ordering) -> Ordering {
    let Some(weakening) = &*WEAKENING else { return ordering };
    let caller = Location::caller();
    let is_named = caller.line() == weakening.line
        && caller.file().contains("src/")
        && caller.file().ends_with(&weakening.file);
    match ordering {
        _ if !is_named => ordering,
        _ if !weakening.keeps_acquire_release => Relaxed,
        SeqCst => without_seq_cst,
        _ => ordering,
    }
}

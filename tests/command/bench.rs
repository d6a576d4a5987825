//! `steadyframe bench`, as far as it goes without a GPU.

use crate::harness::*;

#[test]
fn a_source_that_cannot_start_again_is_wrong_usage() {
    run("bench --source -").exits(2).says(&["cannot be a pipe", "run --save"]);
}

#[test]
fn an_unknown_part_or_disturbance_gets_the_choices() {
    run("bench --only arm").exits(2).says(&["armed", "kernels"]);
    run("bench --beside hog").exits(2).says(&["other-process"]);
}

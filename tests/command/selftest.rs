//! `steadyframe selftest`.

use crate::harness::*;

#[test]
fn checks_that_cannot_run_are_shown_as_skipped() {
    let finished = run("selftest --backend cpu --json -").exits(0);
    let results = finished.says(&["1 passed, 0 failed, 10 skipped"]).json();
    for (index, name, verdict) in [(0, "cpu", "passed"), (2, "formats", "skipped")] {
        assert_eq!(results["checks"][index]["name"], name);
        assert_eq!(results["checks"][index]["verdict"], verdict);
    }
}

#[test]
fn an_unknown_check_is_wrong_usage() {
    run("selftest --only fence").exits(2).says(&["use one of cpu, driver"]);
}

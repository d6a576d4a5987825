//! `steadyframe selftest`.

use super::*;

#[test]
fn checks_that_cannot_run_are_shown_as_skipped() {
    let ran =
        run("selftest --backend cpu --json -").exits(0).says(&["1 passed, 0 failed, 9 skipped"]);
    let results: Value = serde_json::from_str(&ran.stdout).unwrap();
    let [cpu, formats] = [0, 2].map(|index| &results["checks"][index]);
    assert_eq!((&cpu["name"], &cpu["verdict"]), (&"cpu".into(), &"passed".into()));
    assert_eq!((&formats["name"], &formats["verdict"]), (&"formats".into(), &"skipped".into()));
}

#[test]
fn an_unknown_check_is_wrong_usage() {
    run("selftest --only fence").exits(2).says(&["use one of cpu, driver"]);
}

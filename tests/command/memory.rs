//! Runs under `ulimit -v`.

use crate::harness::*;

#[test]
#[cfg_attr(not(target_arch = "x86_64"), ignore = "an emulator would take the limit for itself")]
fn under_any_limit_a_run_either_works_or_is_refused_with_its_remedy() {
    let mut statuses = Vec::new();
    for limit_mb in (60..=300).step_by(12) {
        let script = format!(
            "ulimit -v {}; exec \"$0\" {SMALL} --size 1920x1080 --unpaced --frames 2",
            limit_mb * 1024
        );
        let finished = execute(shell(".", &script).arg(STEADYFRAME));
        statuses.push(finished.status);
        if finished.status != Some(0) {
            finished.exits(1).says(&["this run needs", "under `ulimit -v`: raise that"]);
        }
    }
    statuses.dedup();
    assert_eq!(statuses, [Some(1), Some(0)]);
}

//! Runs under `ulimit -v`.

use super::*;

#[test]
#[cfg_attr(not(target_arch = "x86_64"), ignore = "an emulator would take the limit for itself")]
fn under_any_limit_a_run_either_works_or_is_refused_with_its_remedy() {
    let mut statuses = Vec::new();
    for limit_mb in (60..=300).step_by(12) {
        let script = format!(
            "ulimit -v {}; exec \"$0\" {SMALL} --size 1920x1080 --unpaced --frames 2",
            limit_mb * 1024
        );
        let mut command = Command::new("sh");
        command.args(["-c", &script, env!("CARGO_BIN_EXE_steadyframe")]);
        let ran = finish(command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap());
        statuses.push(ran.status);
        if ran.status != Some(0) {
            ran.exits(1).says(&["this run needs", "under `ulimit -v`: raise that"]);
        }
    }
    statuses.dedup();
    assert_eq!(statuses, [Some(1), Some(0)]);
}

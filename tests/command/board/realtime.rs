//! What stands between real-time priority and `doctor`'s own process, or the service.

use super::*;
use crate::boards::XAVIER;

const THROTTLING: &str = "proc/sys/kernel/sched_rt_runtime_us";
const MEMBERSHIP: &str = "proc/self/cgroup";
const SLICE: &str = "sys/fs/cgroup/cpu/system.slice/cpu.rt_runtime_us";
const SERVICE: &str = "sys/fs/cgroup/cpu/system.slice/steadyframe.service/cpu.rt_runtime_us";

fn xavier_with(changes: &[(&str, &str)]) -> TempDir {
    let tree = lay_out(XAVIER);
    for (file, value) in changes {
        write(tree.path(), file, value);
    }
    tree
}

fn board_field(changes: &[(&str, &str)], field: &str) -> Value {
    let tree = xavier_with(changes);
    run_in(&tree, "doctor --root . --json -").exits(0).json()["board"][field].take()
}

#[test]
fn the_limit_is_told_apart_from_the_cgroups_budget() {
    let limit = |changes| board_field(changes, "has_realtime_limit");
    assert_eq!(limit(&[]), false);
    assert_eq!(limit(&[("proc/self/limits", "Max realtime priority  44  99")]), false);
    assert_eq!(limit(&[("proc/self/limits", "Max realtime priority  45  45")]), true);
    assert_eq!(limit(&[("proc/self/limits", "Max realtime priority  unlimited  unlimited")]), true);
    assert_eq!(limit(&[("proc/self/status", "CapEff: 0000000000800000")]), true);

    let budget = |changes| board_field(changes, "has_realtime_budget");
    assert_eq!(budget(&[]), false);
    assert_eq!(budget(&[(THROTTLING, "-1")]), true);
    assert_eq!(budget(&[(MEMBERSHIP, "4:cpu,cpuacct:/")]), true);
    assert_eq!(budget(&[(MEMBERSHIP, "0::/user.slice")]), json!(null));
    let in_a_container =
        [(MEMBERSHIP, "4:cpu,cpuacct:/docker/1f"), ("sys/fs/cgroup/cpu/cpu.rt_runtime_us", "0")];
    assert_eq!(budget(&in_a_container), false);
}

#[test]
fn the_service_is_judged_by_its_own_cgroup_and_not_by_doctors() {
    for (changes, status) in [
        (vec![(MEMBERSHIP, "4:cpu,cpuacct:/")], "warning"),
        (vec![(SLICE, "500000"), (SERVICE, "0")], "warning"),
        (vec![(SLICE, "500000"), (SERVICE, "400000")], "fine"),
        (vec![(SLICE, "500000")], "unknown"),
        (vec![(SERVICE, "0"), (THROTTLING, "-1")], "fine"),
    ] {
        let finding = &doctor(xavier_with(&changes).path())["service"];
        assert_eq!(finding["status"], status, "{changes:?}");
        let ends_throttling = finding["fix"].to_string().contains("sched_rt_runtime_us=-1");
        assert_eq!(ends_throttling, status == "warning");
    }

    let without_slices = xavier_with(&[]);
    fs::remove_dir_all(without_slices.path().join(SLICE).parent().unwrap()).unwrap();
    assert_eq!(doctor(without_slices.path())["service"]["status"], "fine");
    assert!(!doctor(lay_out(ORIN).path()).contains_key("service"));
}

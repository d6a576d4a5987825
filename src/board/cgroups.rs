//! Real-time budgets. A kernel built with `RT_GROUP_SCHED` refuses real-time priority to every
//! thread, even root's, whose CPU cgroup has no budget; and a new cgroup has none.

use std::path::Path;

use super::files::{read_i64, read_text};

/// Only the first version of cgroups shows the budgets.
const CPU_CONTROLLER: &str = "sys/fs/cgroup/cpu";
const BUDGET: &str = "cpu.rt_runtime_us";
const SLICE: &str = "system.slice";
const SERVICE: &str = "system.slice/steadyframe.service";

/// Returns whether the kernel has real-time budgets, and shows them.
pub(crate) fn shows_realtime_budgets(root: &Path) -> bool {
    root.join(CPU_CONTROLLER).join(BUDGET).exists()
}

/// Returns whether this process's cgroup allows real-time priority.
pub(super) fn has_realtime_budget(root: &Path) -> Option<bool> {
    if !is_throttling_on(root)? {
        return Some(true);
    }
    let memberships = read_text(root.join("proc/self/cgroup"))?;
    let cgroup = memberships.lines().find_map(cpu_cgroup)?;
    if cgroup_exists(root, cgroup) {
        has_budget(root, cgroup)
    } else {
        // A container has its own cgroup mounted as the top one.
        has_budget(root, "")
    }
}

/// Returns whether the service's cgroup allows real-time priority, or will once the service
/// is started. Returns `None` if that cannot be known yet.
pub(crate) fn service_has_realtime_budget(root: &Path) -> Option<bool> {
    if !is_throttling_on(root)? {
        return Some(true);
    }
    if cgroup_exists(root, SERVICE) {
        return has_budget(root, SERVICE);
    }
    if !cgroup_exists(root, SLICE) {
        // systemd leaves all services in the top cgroup until some unit uses the CPU controller.
        return has_budget(root, "");
    }
    // The service can have no more than its slice, but it may get a new cgroup with nothing.
    if has_budget(root, SLICE)? { None } else { Some(false) }
}

/// With real-time throttling switched off, by a value of -1, no budget applies.
fn is_throttling_on(root: &Path) -> Option<bool> {
    read_i64(root.join("proc/sys/kernel/sched_rt_runtime_us")).map(|runtime_us| runtime_us >= 0)
}

/// Returns the cgroup in a line such as `4:cpu,cpuacct:/user.slice`, if the line is the CPU
/// controller's.
fn cpu_cgroup(line: &str) -> Option<&str> {
    let (_, rest) = line.split_once(':')?;
    let (controllers, path) = rest.split_once(':')?;
    let is_cpu = controllers.split(',').any(|name| name == "cpu");
    is_cpu.then_some(path.trim_start_matches('/'))
}

fn cgroup_exists(root: &Path, cgroup: &str) -> bool {
    root.join(CPU_CONTROLLER).join(cgroup).is_dir()
}

fn has_budget(root: &Path, cgroup: &str) -> Option<bool> {
    read_i64(root.join(CPU_CONTROLLER).join(cgroup).join(BUDGET)).map(|runtime_us| runtime_us != 0)
}

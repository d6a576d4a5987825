//! What this process is allowed, and which others have the GPU open.

use std::path::Path;

use super::{entries, text};
use crate::sys::sched;
use crate::timing::Process;

const CAP_IPC_LOCK: u64 = 1 << 14;
const CAP_SYS_NICE: u64 = 1 << 23;

/// By trying it on a thread of its own: a cgroup can refuse what limits and capabilities allow.
pub(super) fn may_run_realtime() -> Option<bool> {
    sched::spawn("probe", || sched::run_first().is_ok()).ok()?.join().ok()
}

pub(super) fn has_realtime_limit(root: &Path) -> Option<bool> {
    if has_capability(root, CAP_SYS_NICE)? {
        return Some(true);
    }
    let limit = own_value(root, "limits", "Max realtime priority")?;
    Some(limit == "unlimited" || limit.parse::<i32>().ok()? >= sched::PRIORITY)
}

pub(super) fn may_lock_memory(root: &Path) -> Option<bool> {
    if has_capability(root, CAP_IPC_LOCK)? {
        return Some(true);
    }
    Some(own_value(root, "limits", "Max locked memory")? == "unlimited")
}

fn has_capability(root: &Path, capability: u64) -> Option<bool> {
    let effective = u64::from_str_radix(&own_value(root, "status", "CapEff:")?, 16).ok()?;
    Some(effective & capability != 0)
}

/// The first word after `key` in one of this process's files in `/proc`.
fn own_value(root: &Path, file: &str, key: &str) -> Option<String> {
    let text = text(root.join("proc/self").join(file))?;
    let rest = text.lines().find_map(|line| line.strip_prefix(key))?;
    rest.split_whitespace().next().map(String::from)
}

/// The other processes that have it open, and how many could not be looked into.
pub(crate) fn gpu_users(root: &Path) -> (Vec<Process>, Option<u64>) {
    let processes = entries(root.join("proc"), |name| name.parse::<u32>().is_ok());
    let ours = root.join("proc/self").read_link().ok();
    let mut users = Vec::new();
    let mut unread = 0;
    for folder in
        processes.iter().filter(|folder| folder.file_name() != ours.as_deref().map(Path::as_os_str))
    {
        let targets = |files: std::fs::ReadDir| files.flatten().map(|file| file.path().read_link());
        let is_denied = |error: &std::io::Error| error.kind() != std::io::ErrorKind::NotFound;
        let is_telling = |target: &std::io::Result<std::path::PathBuf>| {
            target.as_ref().map_or_else(is_denied, |path| is_gpu(path))
        };
        match folder
            .join("fd")
            .read_dir()
            .and_then(|files| targets(files).find(is_telling).transpose())
        {
            Ok(Some(_)) => users.extend(process_in(folder)),
            Ok(None) => {}
            Err(error) => unread += u64::from(is_denied(&error)),
        }
    }
    users.sort_by_key(|user| user.pid);
    (users, (!processes.is_empty()).then_some(unread))
}

fn process_in(folder: &Path) -> Option<Process> {
    Some(Process {
        pid: folder.file_name()?.to_str()?.parse().ok()?,
        name: text(folder.join("comm")),
    })
}

fn is_gpu(device: &Path) -> bool {
    let Some(name) = device.to_str().and_then(|path| path.strip_prefix("/dev/")) else {
        return false;
    };
    name.strip_prefix("nvidia").is_some_and(|number| number.parse::<u32>().is_ok())
        || name.starts_with("nvgpu/")
        || name.starts_with("nvhost-") && name.ends_with("gpu")
}

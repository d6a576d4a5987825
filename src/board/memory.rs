//! How much more memory this process can have, under each limit that it has.

use std::path::Path;

use super::{count, text};

const KIB: u64 = 1024;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Room {
    pub(crate) bytes: u64,
    pub(crate) limit: Limit,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Limit {
    Machine,
    Cgroup,
    /// `RLIMIT_AS`.
    AddressSpace,
    /// `RLIMIT_DATA`.
    Data,
}

/// A limit that cannot be read is left out.
pub(crate) fn rooms(root: &Path) -> Vec<Room> {
    let each = [
        (of_machine(root), Limit::Machine),
        (of_cgroups(root), Limit::Cgroup),
        (under_rlimit(root, "Max address space", "VmSize:"), Limit::AddressSpace),
        (under_rlimit(root, "Max data size", "VmData:"), Limit::Data),
    ];
    each.into_iter().filter_map(|(bytes, limit)| Some(Room { bytes: bytes?, limit })).collect()
}

/// The first number of the line that begins with `key`.
fn field(path: impl AsRef<Path>, key: &str) -> Option<u64> {
    let text = text(path)?;
    let rest = text.lines().find_map(|line| line.strip_prefix(key))?;
    rest.split_whitespace().next()?.parse().ok()
}

/// With the swap, as other programs' pages can go there.
fn of_machine(root: &Path) -> Option<u64> {
    let kib = |key| field(root.join("proc/meminfo"), key);
    Some(KIB * (kib("MemAvailable:")? + kib("SwapFree:").unwrap_or(0)))
}

fn under_rlimit(root: &Path, limit: &str, usage: &str) -> Option<u64> {
    let limit = field(root.join("proc/self/limits"), limit)?;
    Some(limit.saturating_sub(KIB * field(root.join("proc/self/status"), usage)?))
}

/// The least of this process's cgroup and of those above it. Cached files count as free.
fn of_cgroups(root: &Path) -> Option<u64> {
    let memberships = text(root.join("proc/self/cgroup"))?;
    let mut rooms = Vec::new();
    for line in memberships.lines() {
        let (mount, limit, usage, cgroup) = match line.splitn(3, ':').collect::<Vec<_>>()[..] {
            [_, "", cgroup] => ("sys/fs/cgroup", "memory.max", "anon ", cgroup),
            [_, "memory", cgroup] => {
                ("sys/fs/cgroup/memory", "memory.limit_in_bytes", "total_rss ", cgroup)
            }
            _ => continue,
        };
        // In a container only the top one exists, and is the container's own.
        for ancestor in Path::new(cgroup.trim_start_matches('/')).ancestors() {
            let folder = root.join(mount).join(ancestor);
            let used = field(folder.join("memory.stat"), usage).unwrap_or(0);
            rooms.extend(count(folder.join(limit)).map(|limit| limit.saturating_sub(used)));
        }
    }
    rooms.into_iter().min()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rooms_in(files: &[(&str, &str)]) -> Vec<(Limit, u64)> {
        let root = tempfile::tempdir().unwrap();
        crate::board::lay_out(root.path(), files);
        rooms(root.path()).into_iter().map(|room| (room.limit, room.bytes)).collect()
    }

    #[test]
    fn each_limit_that_is_set_gives_what_is_left_under_it() {
        let limits = "Max data size             unlimited            unlimited            bytes\n\
                      Max address space         5000                 unlimited            bytes";
        let found = rooms_in(&[
            ("proc/meminfo", "MemTotal: 99 kB\nMemAvailable:    7 kB\nSwapFree: 1 kB"),
            ("proc/self/limits", limits),
            ("proc/self/status", "VmSize:\t       2 kB\nVmData:\t       1 kB"),
            ("proc/self/cgroup", "0::/system.slice/a.service"),
            ("sys/fs/cgroup/system.slice/a.service/memory.max", "max"),
            ("sys/fs/cgroup/system.slice/memory.max", "900"),
            ("sys/fs/cgroup/system.slice/memory.stat", "anon 200\nfile 650\nanon_thp 0"),
        ]);
        assert_eq!(
            found,
            [(Limit::Machine, 8192), (Limit::Cgroup, 700), (Limit::AddressSpace, 2952)]
        );
    }

    #[test]
    fn a_container_under_the_first_version_of_cgroups_has_its_limit_at_the_top() {
        let found = rooms_in(&[
            ("proc/self/cgroup", "5:cpu,cpuacct:/docker/1\n4:memory:/docker/1"),
            ("sys/fs/cgroup/memory/memory.limit_in_bytes", "900"),
            ("sys/fs/cgroup/memory/memory.stat", "total_rss_huge 0\ntotal_rss 100"),
        ]);
        assert_eq!(found, [(Limit::Cgroup, 800)]);
    }
}

//! What `/proc` says of another process.

use std::fs::read_to_string;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use crate::sys::stat::Stat;
use crate::timing::CallInfo;

/// What lies at an address.
#[derive(Clone)]
pub(super) enum Memory {
    Pageable,
    Pinned,
    PinnedOrShared,
    MappedFile(String),
}

impl Memory {
    /// Its kind and its path, as a call has them.
    pub(super) fn describe(self) -> (String, Option<String>) {
        let (kind, path) = match self {
            Self::Pageable => ("pageable", None),
            Self::Pinned => ("pinned", None),
            Self::PinnedOrShared => ("pinned_or_shared", None),
            Self::MappedFile(path) => (CallInfo::MAPPED_FILE, Some(path)),
        };
        (kind.into(), path)
    }
}

pub(super) enum State {
    Running,
    Stopped,
    /// The status can be read only until its parent has asked for it.
    Ended(Option<ExitStatus>),
}

pub(super) fn name(process: u32, thread: u32) -> Option<String> {
    Some(
        read_to_string(format!("/proc/{process}/task/{thread}/comm"))
            .ok()?
            .trim_end()
            .replace(char::is_control, " "),
    )
}

/// Its name, and those of its program and its first argument, which may be a script.
pub(super) fn names(process: u32) -> Vec<String> {
    let command = read_to_string(format!("/proc/{process}/cmdline")).unwrap_or_default();
    name(process, process)
        .into_iter()
        .chain(
            command
                .split('\0')
                .filter(|word| !word.starts_with('-'))
                .take(2)
                .filter_map(|word| word.rsplit('/').next())
                .map(String::from),
        )
        .collect()
}

pub(super) fn state(process: u32) -> State {
    let text = read_to_string(format!("/proc/{process}/stat")).unwrap_or_default();
    let stat = Stat::parse(&text);
    let field = |number| stat.as_ref()?.field(number);
    match (field(3), field(20)) {
        (None, _) => State::Ended(None),
        // Other threads can outlive the first.
        (Some("Z"), Some("1")) => {
            State::Ended(field(52).and_then(|code| code.parse().ok()).map(ExitStatus::from_raw))
        }
        (Some("T" | "t"), _) => State::Stopped,
        _ => State::Running,
    }
}

/// `None` if it is no longer mapped.
pub(super) fn memory_at(process: u32, address: u64) -> Option<Memory> {
    let maps = read_to_string(format!("/proc/{process}/maps")).ok()?;
    let holds_it = |line: &&str| {
        let bounds = line.split(' ').next().and_then(|range| range.split_once('-'));
        bounds
            .and_then(|(start, end)| {
                u64::from_str_radix(start, 16).ok().zip(u64::from_str_radix(end, 16).ok())
            })
            .is_some_and(|(start, end)| (start..end).contains(&address))
    };
    let line = maps.lines().find(holds_it)?;
    Some(match line.find('/').map(|at| &line[at..]) {
        // The driver's own allocations are shared mappings of these.
        Some(path)
            if path.starts_with("/dev/zero")
                || path.starts_with("/dev/nv")
                || path.starts_with("/dmabuf") =>
        {
            Memory::PinnedOrShared
        }
        Some(path) => Memory::MappedFile(path.replace(char::is_control, " ")),
        None => Memory::Pageable,
    })
}

//! The findings on real-time priority and locked memory.

use super::{Finding, Reading, finding};
use crate::sys::sched::PRIORITY;
use crate::timing::Board;

/// The kernel checks a cgroup's budget only while real-time throttling is on.
const END_THROTTLING: &str = "sudo sysctl -w kernel.sched_rt_runtime_us=-1";
const WITHOUT_REALTIME: &str = "Without it, any busy thread can hold a frame up for milliseconds";
const NO_BUDGET: &str = "refused: its cgroup has no real-time budget";

fn right(is_allowed: Option<bool>) -> Reading {
    is_allowed
        .map(|is_allowed| (if is_allowed { "allowed" } else { "refused" }.into(), Some(is_allowed)))
}

pub(super) fn realtime(board: &Board) -> Finding {
    let raise_limit = format!("sudo prlimit --pid $$ --rtprio={PRIORITY}");
    if board.may_run_realtime != Some(false) {
        return finding("realtime", right(board.may_run_realtime), WITHOUT_REALTIME, raise_limit);
    }
    let (found, fix) = match (board.has_realtime_limit, board.has_realtime_budget) {
        (Some(true), Some(false)) => (NO_BUDGET, END_THROTTLING.into()),
        (_, Some(false)) => (NO_BUDGET, format!("{END_THROTTLING} && {raise_limit}")),
        (Some(true), None) => {
            ("refused although the limits allow it, probably by its cgroup", END_THROTTLING.into())
        }
        (Some(true), Some(true)) => (
            "refused although the limits and the cgroup allow it, perhaps by a container",
            format!("chrt --fifo {PRIORITY} true  # outside the container"),
        ),
        _ => ("refused", raise_limit),
    };
    finding("realtime", Some((found.into(), Some(false))), WITHOUT_REALTIME, fix)
}

/// Only `doctor` looks. The service's unit sets the limit, so only its cgroup can refuse.
pub(crate) fn service_realtime(has_budget: Option<bool>) -> Finding {
    let found = match has_budget {
        Some(true) => "the service's cgroup allows real-time priority",
        Some(false) => "the service's cgroup has no real-time budget",
        None => "the real-time budget of the service's cgroup is not known",
    };
    finding("service", Some((found.into(), has_budget)), WITHOUT_REALTIME, END_THROTTLING)
        .if_unknown("journalctl -u steadyframe | grep SCHED_FIFO")
}

pub(super) fn memory_lock(board: &Board) -> Finding {
    finding(
        "memory_lock",
        right(board.may_lock_memory),
        "Without it, a frame can wait for code that was paged out",
        "sudo prlimit --pid $$ --memlock=unlimited",
    )
    .if_unknown("ulimit -l")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_refusal_gets_the_fix_for_what_refused() {
        for (has_realtime_limit, has_realtime_budget, commands, is_a_guess) in [
            (Some(false), Some(true), vec!["prlimit"], false),
            (Some(false), None, vec!["prlimit"], false),
            (None, None, vec!["prlimit"], false),
            (Some(true), Some(false), vec!["sysctl"], false),
            (Some(false), Some(false), vec!["prlimit", "sysctl"], false),
            (Some(true), None, vec!["sysctl"], true),
            (Some(true), Some(true), vec![], true),
        ] {
            let board = Board {
                may_run_realtime: Some(false),
                has_realtime_limit,
                has_realtime_budget,
                ..Board::default()
            };
            let Finding { found, fix, .. } = realtime(&board);
            let fix = fix.unwrap();
            let advised = ["prlimit", "sysctl"].into_iter().filter(|command| fix.contains(command));
            assert_eq!(Vec::from_iter(advised), commands, "{found}");
            assert_eq!(found.contains("probably") || found.contains("perhaps"), is_a_guess);
            assert_eq!(realtime(&Board { may_run_realtime: Some(true), ..board }).fix, None);
        }
    }
}

//! The memory's clock: its lock, Orin's bandwidth manager, and the power mode's cap.

use super::*;

const LOCK: &str = "sys/kernel/debug/bpmp/debug/clk/emc/mrq_rate_locked";
const HALT: &str = "sys/kernel/debug/bpmp/debug/bwmgr/bwmgr_halt";
const RATE: &str = "sys/kernel/debug/bpmp/debug/clk/emc/rate";
const JETPACK_5_CAP: &str = "sys/kernel/nvpmodel_emc_cap/emc_iso_cap";
const JETPACK_6_CAP: &str = "sys/kernel/nvpmodel_clk_cap/emc";

/// Returns the memory clock's files that the script wrote, in order.
fn written(finished: &Finished) -> Vec<&str> {
    let files =
        finished.stdout.lines().filter_map(|line| line.strip_prefix('/')?.split(':').next());
    files.filter(|file| file.contains("bpmp")).collect()
}

#[test]
fn the_clock_is_held_only_if_it_is_locked_and_the_bandwidth_manager_is_halted() {
    for (lock, halt, expected) in [
        ("1", Some("1"), "fine: 3199 of 3199 MHz, held"),
        ("1", None, "fine: 3199 of 3199 MHz, held"),
        ("1", Some("0"), "warning: 3199 of 3199 MHz, follows the load"),
        ("0", Some("1"), "warning: 3199 of 3199 MHz, follows the load"),
        ("0", Some("?"), "warning: 3199 of 3199 MHz, follows the load"),
        ("1", Some("?"), "unknown: 3199 of 3199 MHz"),
    ] {
        let tree = lay_out(ORIN);
        let root = tree.path();
        write(root, RATE, "3199000000");
        write(root, LOCK, lock);
        match halt {
            Some(halt) => write(root, HALT, halt),
            None => fs::remove_file(root.join(HALT)).unwrap(),
        }
        assert_eq!(finding(root, "memory_clock"), expected, "lock {lock}, halt {halt:?}");
    }
}

#[test]
fn a_clock_that_is_held_far_below_its_top_is_a_warning() {
    let tree = lay_out(ORIN);
    write(tree.path(), LOCK, "1");
    write(tree.path(), HALT, "1");
    assert_eq!(finding(tree.path(), "memory_clock"), "warning: 2133 of 3199 MHz, held");
}

#[test]
fn tuning_writes_the_rate_last_and_restores_it_first() {
    let tree = lay_out(ORIN);
    assert_eq!(written(&tune(tree.path(), "apply").exits(0)), [LOCK, HALT, RATE]);
    assert!(tune(tree.path(), "apply").exits(0).stdout.contains("Nothing to change"));
    assert_eq!(written(&tune(tree.path(), "restore").exits(0)), [RATE, HALT, LOCK]);
}

#[test]
fn the_top_is_the_lowest_cap_of_any_release() {
    for (old_cap, new_cap, mhz) in [
        (None, Some("2133000000"), 2133),
        (Some("0"), Some("2133000000"), 2133),
        (Some("1600000000"), None, 1600),
        (Some("1600000000"), Some("2133000000"), 1600),
        (None, Some("9223372036854775807"), 3199),
        (None, Some("?"), 3199),
        (None, None, 3199),
    ] {
        let tree = lay_out(ORIN);
        let root = tree.path();
        fs::remove_file(root.join(JETPACK_6_CAP)).unwrap();
        for (file, cap) in [(JETPACK_5_CAP, old_cap), (JETPACK_6_CAP, new_cap)] {
            if let Some(cap) = cap {
                write(root, file, cap);
            }
        }
        tune(root, "apply").exits(0);
        assert_eq!(read(root, RATE), format!("{mhz}000000"));
        assert_eq!(finding(root, "memory_clock"), format!("fine: {mhz} of {mhz} MHz, held"));
    }
}

/// Release 1 knew nothing of the halt, and a package can be upgraded while its settings are applied.
#[test]
fn what_release_1_applied_is_completed_and_restored() {
    const RAIL: &str = "sys/class/devfreq/17000000.gpu/device/railgate_enable";
    for is_applied_again in [false, true] {
        let tree = lay_out(ORIN);
        let root = tree.path();
        let before = files(root);
        write(root, RAIL, "0");
        write(root, LOCK, "1");
        write(root, RATE, "3199000000");
        let saved = format!("1 /{RAIL}\n0 /{LOCK}\n2133000000 /{RATE}");
        write(root, "run/steadyframe-tune/saved", &saved);

        if is_applied_again {
            // The rate's file shows the top, but the bandwidth manager may have moved the clock.
            assert_eq!(written(&tune(root, "apply").exits(0)), [HALT, RATE]);
        }
        tune(root, "restore").exits(0);
        fs::remove_dir_all(root.join("run")).unwrap();
        assert_eq!(files(root), before);
    }
}

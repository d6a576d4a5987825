//! A GPU that has not been powered on since the boot, and so has no folder in `devfreq`.

use super::*;
use crate::boards::{DEVFREQ, DEVFREQ_TO_COME, THOR, XAVIER, hide_devfreq};

const ORINS_GPU: &str = "sys/devices/platform/bus@0/17000000.gpu";

/// Applies the settings. The script's `sleep` takes no time, and runs `driver` in the tree instead.
fn apply_while(root: &Path, driver: &str) -> Finished {
    let mut command = script("steadyframe-tune");
    command.arg("--root").arg(root).arg("apply").current_dir(root);
    StandIns::new(&[("sleep", driver)]).run(&mut command)
}

fn driver_of(device: &str) -> String {
    format!("if grep -qsx on {device}/power/control; then mv {DEVFREQ_TO_COME} {DEVFREQ}; fi")
}

#[test]
fn tuning_powers_the_gpu_on_and_then_holds_its_clock() {
    for (board, device, has_links) in [
        (NANO, "sys/devices/57000000.gpu", true),
        (XAVIER, "sys/devices/platform/17000000.gv11b", true),
        (XAVIER, "sys/devices/platform/17000000.gv11b", false),
        (ORIN, ORINS_GPU, true),
        (ORIN, ORINS_GPU, false),
    ] {
        let tree = lay_out(board);
        let root = tree.path();
        if !has_links {
            fs::remove_dir_all(root.join("sys/bus")).unwrap();
        }
        write(root, "sys/bus/platform/devices/0.gpu-alert/power/control", "auto");
        let before = files(root);
        hide_devfreq(root);
        assert_eq!(finding(root, "rail_gating"), "warning: on", "{device}");
        assert_eq!(finding(root, "gpu_clock"), "unknown: cannot be read");

        let applied = apply_while(root, &driver_of(device)).exits(0).stdout;
        assert!(!applied.contains("alert"), "{applied}");
        assert_eq!(finding(root, "rail_gating"), "fine: off");
        assert_eq!(doctor(root)["gpu_clock"]["status"], "fine");
        assert_eq!(read(root, &format!("{device}/power/control")), "auto");

        tune(root, "restore").exits(0);
        fs::remove_dir_all(root.join("run")).unwrap();
        assert_eq!(files(root), before);
    }
}

#[test]
fn tuning_waits_for_a_driver_that_loads_late() {
    let orin = lay_out(ORIN);
    hide_devfreq(orin.path());
    let switch = format!("{ORINS_GPU}/railgate_enable");
    fs::remove_file(orin.path().join(&switch)).unwrap();
    let driver = format!("{}; [ -e {switch} ] || echo 1 >{switch}", driver_of(ORINS_GPU));
    apply_while(orin.path(), &driver).exits(0);

    let thor = lay_out(THOR);
    hide_devfreq(thor.path());
    apply_while(thor.path(), &format!("mv {DEVFREQ_TO_COME} {DEVFREQ}")).exits(0);

    for root in [orin.path(), thor.path()] {
        assert_eq!(finding(root, "rail_gating"), "fine: off");
        assert_eq!(doctor(root)["gpu_clock"]["status"], "fine");
    }
}

#[test]
fn tuning_fails_if_the_gpus_clock_never_comes_and_applies_the_rest() {
    for (name, board) in BOARDS {
        let tree = lay_out(board);
        let root = tree.path();
        hide_devfreq(root);
        let before = files(root);
        assert!(tune(root, "--dry-run").exits(0).stdout.contains("apply would wait"), "{name}");
        assert_eq!(files(root), before);

        apply_while(root, "true").exits(1).says(&["the GPU's clock is not held", "apply again"]);
        assert_eq!(doctor(root)["cpu_clock"]["status"], "fine");
        tune(root, "restore").exits(0);
        fs::remove_dir_all(root.join("run")).unwrap();
        assert_eq!(files(root), before);
    }
}

//! Identifies the machine: its name, model, kernel, release and power mode.

use std::path::Path;

use super::files::read_text;
use crate::timing::Machine;

/// Describes the machine. Whatever cannot be read is left as `None`.
pub(crate) fn describe(root: &Path) -> Machine {
    let cpuinfo = read_text(root.join("proc/cpuinfo")).unwrap_or_default();
    let cpu_model = cpuinfo_values(&cpuinfo, "model name").next().map(String::from);
    Machine {
        host: read_text(root.join("proc/sys/kernel/hostname")),
        model: read_text(root.join("sys/firmware/devicetree/base/model")).or(cpu_model),
        cpus: cpuinfo_values(&cpuinfo, "processor").count() as u32,
        architecture: std::env::consts::ARCH.into(),
        kernel: read_text(root.join("proc/sys/kernel/osrelease")),
        l4t: l4t_release(root),
        power_mode: power_mode(root),
    }
}

/// Returns the random id that Linux gives each boot.
pub(crate) fn boot_id(root: &Path) -> Option<String> {
    read_text(root.join("proc/sys/kernel/random/boot_id"))
}

/// Iterates over the values of one `key`, which `/proc/cpuinfo` repeats for each CPU.
fn cpuinfo_values<'a>(cpuinfo: &'a str, key: &'a str) -> impl Iterator<Item = &'a str> {
    cpuinfo
        .lines()
        .filter(move |line| line.starts_with(key))
        .filter_map(|line| line.split_once(':'))
        .map(|(_, value)| value.trim())
}

/// Returns the release of Linux for Tegra, such as `R36 (release), REVISION: 4.3, …`.
fn l4t_release(root: &Path) -> Option<String> {
    let text = read_text(root.join("etc/nv_tegra_release"))?;
    Some(text.lines().next()?.trim_start_matches("# ").into())
}

/// Returns the number of the power mode, from a status such as `pmode:0002 fmode:quiet`.
fn power_mode(root: &Path) -> Option<u32> {
    let status = read_text(root.join("var/lib/nvpmodel/status"))?;
    status.strip_prefix("pmode:")?.split_whitespace().next()?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_jetson_is_described_and_what_is_missing_is_unknown() {
        let root = tempfile::tempdir().unwrap();
        assert_eq!(describe(root.path()).model, None);
        crate::board::lay_out(
            root.path(),
            &[
                ("proc/cpuinfo", "processor\t: 0\nmodel name\t: ARMv8\n\nprocessor\t: 1\n"),
                ("sys/firmware/devicetree/base/model", "Jetson AGX Orin\0"),
                ("etc/nv_tegra_release", "# R36 (release), REVISION: 4.3\n# KERNEL_VARIANT: oot\n"),
                ("var/lib/nvpmodel/status", "pmode:0002 fmode:quiet"),
            ],
        );
        let machine = describe(root.path());
        assert_eq!(machine.model.unwrap(), "Jetson AGX Orin");
        assert_eq!(machine.cpus, 2);
        assert_eq!(machine.l4t.unwrap(), "R36 (release), REVISION: 4.3");
        assert_eq!(machine.power_mode, Some(2));
    }
}

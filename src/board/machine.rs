//! The facts that hold for a whole run.

use std::path::Path;

use super::text;
use crate::timing::Machine;

pub(crate) fn describe(root: &Path) -> Machine {
    let read = |path| text(root.join(path));
    let cpus = read("proc/cpuinfo").unwrap_or_default();
    let values_of = |key| {
        cpus.lines()
            .filter(move |line| line.starts_with(key))
            .filter_map(|line| line.split_once(':'))
    };
    let cpu_model = values_of("model name").next().map(|(_, model)| model.trim().into());
    let first_line =
        |text: String| text.lines().next().map(|line| line.trim_start_matches("# ").into());
    Machine {
        host: read("proc/sys/kernel/hostname"),
        model: read("sys/firmware/devicetree/base/model").or(cpu_model),
        cpus: values_of("processor").count() as u32,
        architecture: std::env::consts::ARCH.into(),
        kernel: read("proc/sys/kernel/osrelease"),
        l4t: read("etc/nv_tegra_release").and_then(first_line),
        power_mode: read("var/lib/nvpmodel/status").and_then(|status| {
            status.strip_prefix("pmode:")?.split_whitespace().next()?.parse().ok()
        }),
    }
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
        assert_eq!((machine.model.unwrap(), machine.cpus), ("Jetson AGX Orin".into(), 2));
        assert_eq!(
            (machine.l4t.unwrap(), machine.power_mode),
            ("R36 (release), REVISION: 4.3".into(), Some(2))
        );
    }
}

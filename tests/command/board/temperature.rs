//! Which thermal zone `doctor` reports, and against which limit.

use super::*;

/// Returns the finding after some zones' files were changed. `None` makes a file unreadable.
fn finding_after(board: &str, changes: &[(&str, &str, Option<&str>)]) -> String {
    let tree = lay_out(board);
    let zones = tree.path().join("sys/class/thermal");
    for (name, file, value) in changes {
        let mut folders = zones.read_dir().unwrap().map(|entry| entry.unwrap().path());
        let zone = folders.find(|zone| read(zone, "type") == *name).unwrap();
        match value {
            Some(value) => write(&zone, file, value),
            None => make_unreadable(&zone.join(file)),
        }
    }
    finding(tree.path(), "temperature")
}

#[test]
fn a_gpu_that_is_powered_off_leaves_the_verdict_to_the_other_zones() {
    for gpu in [None, Some("-256000")] {
        for (cpu, expected) in [
            ("96000", "warning: 96 °C at cpu-thermal, throttles at 99"),
            ("65000", "fine: 65 °C at cpu-thermal, throttles at 99"),
        ] {
            let changes = [("gpu-thermal", "temp", gpu), ("cpu-thermal", "temp", Some(cpu))];
            assert_eq!(finding_after(ORIN, &changes), expected);
        }
    }
}

#[test]
fn an_unreadable_cpu_zone_is_never_fine_but_hides_no_warning() {
    let cpu = ("cpu-thermal", "temp", None);
    assert_eq!(finding_after(ORIN, &[cpu]), "warning: 93 °C at gpu-thermal, throttles at 99");
    let cool_gpu = ("gpu-thermal", "temp", Some("40000"));
    assert_eq!(finding_after(ORIN, &[cpu, cool_gpu]), "unknown: cannot be read");
}

#[test]
fn a_cool_zone_of_another_part_does_not_stand_for_the_processors() {
    let changes = [
        ("cv0-thermal", "temp", Some("40000")),
        ("gpu-thermal", "temp", None),
        ("cpu-thermal", "type", Some("soc0-thermal")),
    ];
    assert_eq!(finding_after(ORIN, &changes), "unknown: cannot be read");
}

#[test]
fn a_zone_without_a_limit_takes_the_processors_and_the_drams_trip_is_no_limit() {
    for (zone, millidegrees, expected) in [
        ("AO-therm", "66000", "fine: 66 °C at AO-therm, throttles at 97"),
        ("AO-therm", "90000", "warning: 90 °C at AO-therm, throttles at 97"),
        ("PLL-therm", "66000", "fine: 66 °C at PLL-therm, throttles at 97"),
    ] {
        assert_eq!(finding_after(NANO, &[(zone, "temp", Some(millidegrees))]), expected);
    }
    let with_a_radio =
        [("PLL-therm", "type", Some("iwlwifi")), ("AO-therm", "temp", Some("66000"))];
    assert_eq!(finding_after(NANO, &with_a_radio), "fine: 66 °C at AO-therm, throttles at 97");
}

#[test]
fn a_processor_whose_limit_is_unreadable_gets_the_others_or_is_unknown() {
    let gpu = ("gpu-thermal", "trip_point_0_temp", None);
    assert_eq!(finding_after(ORIN, &[gpu]), "warning: 93 °C at gpu-thermal, throttles at 99");
    let changes = [
        gpu,
        ("cpu-thermal", "trip_point_0_temp", None),
        ("cpu-thermal", "trip_point_1_temp", None),
        ("cv0-thermal", "temp", Some("40000")),
    ];
    assert_eq!(
        finding_after(ORIN, &changes),
        "unknown: 93 °C at gpu-thermal, its limit is not told"
    );
}

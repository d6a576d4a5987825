//! Tests that recordings of earlier and of later releases can be read.

use serde_json::Value;

use super::{fixture, json, json_of_run, raw_entries, read, report_of, small_recording};
use crate::Recording;
use crate::recording::framing::{self, MAGIC};
use crate::recording::{kind, wire};

const VERSION_1_FIXTURES: [&str; 7] =
    ["h200", "thinned", "crashed", "loans", "watched", "sets", "monitored"];
/// Sentences may be reworded between releases, and the path depends on the checkout.
const FIELDS_THAT_MAY_DIFFER: [&str; 4] = ["verdict", "explanation", "remedy", "path"];
const JSON_KINDS: [u8; 7] = [
    kind::HEADER,
    kind::CRASH_RECORD,
    kind::AGGREGATES,
    kind::END,
    kind::STALL,
    kind::CONTENTION,
    kind::DIGEST,
];

#[test]
fn what_a_later_release_may_add_is_ignored_and_a_later_version_is_named() {
    let bytes = small_recording(2);
    let mut later = framing::preamble();
    for (index, mut entry) in raw_entries(&bytes).into_iter().enumerate() {
        if JSON_KINDS.contains(&entry.kind) {
            entry.payload.splice(1..1, *br#""new":1,"#);
        } else {
            entry.payload.extend([1, 2, 3]);
        }
        framing::append_entry(&mut later, entry.kind, &entry.payload);
        if index > 0 {
            framing::append_entry(&mut later, 200, b"unknown");
        }
    }
    assert_eq!(json_of_run(&report_of(&later)), json_of_run(&report_of(&bytes)));

    later[MAGIC.len()] = 2;
    assert!(read(&later).unwrap_err().to_string().contains("format version 2"));
}

/// These files, and the reports that they gave, must never be changed.
#[test]
fn recordings_of_version_1_give_the_figures_that_they_always_gave() {
    for name in VERSION_1_FIXTURES {
        let expected = std::fs::read(fixture(&format!("{name}.json"))).unwrap();
        let expected = serde_json::from_slice(&expected).unwrap();
        let recording = Recording::open(fixture(&format!("{name}.sfr"))).unwrap();
        assert_contains(&json(recording.report()), &expected, name);
    }
}

/// Asserts that `actual` has every value of `expected`. It may have further fields.
fn assert_contains(actual: &Value, expected: &Value, path: &str) {
    match expected {
        Value::Object(fields) => {
            for (name, value) in fields {
                if !FIELDS_THAT_MAY_DIFFER.contains(&name.as_str()) {
                    assert_contains(&actual[name], value, &format!("{path}.{name}"));
                }
            }
        }
        Value::Array(items) => {
            for (index, item) in items.iter().enumerate() {
                assert_contains(&actual[index], item, &format!("{path}[{index}]"));
            }
        }
        _ => assert_eq!(actual, expected, "{path}"),
    }
}

#[test]
fn binary_entries_are_encoded_as_version_1_encoded_them() {
    for name in VERSION_1_FIXTURES {
        let bytes = std::fs::read(fixture(&format!("{name}.sfr"))).unwrap();
        for old in raw_entries(&bytes) {
            if JSON_KINDS.contains(&old.kind) {
                continue;
            }
            let (source, entry) = wire::decode(old.kind, &old.payload).unwrap();
            let mut encoded = framing::preamble();
            wire::append(&mut encoded, source, &entry);
            let new = &raw_entries(&encoded)[0];
            assert_eq!(new.kind, old.kind);
            // Later releases may append fields.
            assert!(new.payload.starts_with(&old.payload), "{name}, before byte {}", old.end);
        }
    }
}

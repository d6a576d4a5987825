//! One named value in two runs.

use std::collections::BTreeSet;

use serde::Serialize;

use crate::report::model::{Summaries, Summary};

/// The values of one run, each with the name by which it is matched with the other run's.
pub(super) type NamedValues<T> = Vec<(String, T)>;

#[derive(Clone, Debug, Serialize)]
pub(super) struct Change<T> {
    pub(super) name: String,
    pub(super) before: T,
    pub(super) after: T,
}

impl<T> Change<T> {
    pub(super) fn new(name: &str, before: T, after: T) -> Self {
        Self { name: name.into(), before, after }
    }
}

/// Matches two runs' values by name, in the order in which the names first appear. A value that one
/// run lacks gets its type's default.
pub(super) fn pair_by_name<T: Clone + Default>(
    before: NamedValues<T>,
    after: NamedValues<T>,
) -> Vec<Change<T>> {
    let lookup = |values: &[(String, T)], name: &str| {
        let found = values.iter().find(|(other, _)| other == name);
        found.map(|(_, value)| value.clone()).unwrap_or_default()
    };
    let mut seen = BTreeSet::new();
    let mut changes = Vec::new();
    for (name, _) in before.iter().chain(&after) {
        if seen.insert(name) {
            changes.push(Change::new(name, lookup(&before, name), lookup(&after, name)));
        }
    }
    changes
}

/// Returns the values of every source. If there are several, each name starts with its source's index.
pub(super) fn of_each_source<T>(
    run: &Summaries,
    values_of: fn(&Summary) -> NamedValues<T>,
) -> NamedValues<T> {
    if !run.has_several_sources() {
        return values_of(&run.combined);
    }
    let mut values = Vec::new();
    for (index, source) in run.sources().iter().enumerate() {
        for (name, value) in values_of(source) {
            values.push((format!("source {index}: {name}"), value));
        }
    }
    values
}

//! The command's subcommands and flags, and the keys of its config file.

use std::path::Path;
use std::process::{Command, Output};

use crate::{Entries, assert_all_kept};

fn steadyframe(folder: &Path, arguments: &[&str]) -> Output {
    let mut command = Command::new(env!("CARGO_BIN_EXE_steadyframe"));
    command.args(arguments).current_dir(folder).output().unwrap()
}

/// Returns the command's subcommands and flags. They are read from the completions for the fish
/// shell, because `--help` leaves out what is hidden.
fn subcommands_and_flags() -> Entries {
    let folder = tempfile::tempdir().unwrap();
    let output = steadyframe(folder.path(), &["write-manual", "."]);
    assert!(output.status.success(), "{output:?}");
    let path = folder.path().join("fish/vendor_completions.d/steadyframe.fish");
    std::fs::read_to_string(path).unwrap().lines().flat_map(entries_of_completion).collect()
}

/// A line looks like `complete -c steadyframe -n "CONDITION" -s h -l help -d 'DESCRIPTION' -r`.
fn entries_of_completion(line: &str) -> Vec<String> {
    let Some(line) = line.strip_prefix("complete -c steadyframe -n \"__fish_steadyframe_") else {
        return Vec::new();
    };
    let (condition, options) = line.split_once("\" ").unwrap();
    let command = match condition.strip_prefix("using_subcommand ") {
        None => "steadyframe".to_owned(),
        // `steadyframe help` only repeats the names of the subcommands.
        Some(subcommand) if subcommand.starts_with("help;") => return Vec::new(),
        Some(subcommand) => format!("steadyframe {subcommand}"),
    };

    let before_description = options.split(" -d '").next().unwrap();
    let before_values = options.split(" -a \"").next().unwrap();
    let after_description = before_values.rsplit('\'').next().unwrap();
    let takes_value = after_description.split(' ').any(|word| word == "-r");
    let value = if takes_value { " VALUE" } else { "" };

    let words: Vec<_> = before_description.split(' ').collect();
    let entry = |pair: &[&str]| match pair {
        ["-s", short] => Some(format!("{command} -{short}{value}")),
        ["-l", long] => Some(format!("{command} --{long}{value}")),
        ["-a", subcommand] if !takes_value => {
            Some(format!("{command} {}", subcommand.trim_matches('"')))
        }
        _ => None,
    };
    words.windows(2).filter_map(entry).collect()
}

#[test]
fn no_subcommand_or_flag_is_missing() {
    let found = subcommands_and_flags();
    assert_all_kept("command-flags.txt", |entry| found.contains(entry));
}

/// Returns whether the config file takes `entry`, which is `KEY` or `[[source]] KEY`.
fn is_config_key(entry: &str) -> bool {
    let (table, key) = entry.split_once(' ').unwrap_or(("", entry));
    let folder = tempfile::tempdir().unwrap();
    // No key takes a date, so no run starts, and the message blames either the key or its value.
    let config = format!("{table}\n{key} = 2000-01-01\n");
    std::fs::write(folder.path().join("probe.toml"), config).unwrap();

    let output = steadyframe(folder.path(), &["run", "--config", "probe.toml"]);
    assert_eq!(output.status.code(), Some(2), "{output:?}");
    let message = String::from_utf8(output.stderr).unwrap();
    !message.contains("unknown key") && !message.contains("above the first [[source]]")
}

#[test]
fn no_config_key_is_missing() {
    // These show that the messages which `is_config_key` looks for are still the command's.
    assert!(!is_config_key("nonsense"));
    assert!(!is_config_key("[[source]] nonsense"));
    assert!(!is_config_key("[[source]] json"));

    assert_all_kept("config-keys.txt", is_config_key);
}

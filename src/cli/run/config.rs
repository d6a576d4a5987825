//! `--config`: a TOML file's keys become flags, so that both take the same values.

use std::ffi::OsString;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Error, Result};
use clap::error::ErrorKind;
use clap::parser::ValueSource;
use clap::{Arg, ArgAction, ArgMatches, Args, CommandFactory, Parser};
use steadyframe::flags::source::{Own, Spec, is_name};
use steadyframe::flags::{parse, printable};
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::Options;
use crate::Exit;

const LONGEST_FILE: u64 = 1 << 20;
const NOT_IN_A_FILE: [&str; 2] = ["config", "help"];

/// What a file says, less all that the command line overrules.
#[derive(Default)]
pub(crate) struct Config {
    pub(crate) flags: Vec<OsString>,
    sources: Vec<Spec>,
}

/// A key with its dashes, its value, and where it stands.
struct Setting<'a> {
    key: String,
    value: &'a DeValue<'a>,
    at: usize,
}

struct File<'a> {
    path: &'a Path,
    text: &'a str,
    given: &'a ArgMatches,
}

impl Config {
    /// `given` is the command line of `run`.
    pub(crate) fn named_in(given: &ArgMatches) -> Result<Self> {
        let Some(path) = given.get_one::<PathBuf>("config") else { return Ok(Self::default()) };
        File { path, text: &read(path)?, given }.parse()
    }

    pub(crate) fn complete(self, options: &mut Options) {
        if !self.sources.is_empty() {
            options.sources = self.sources;
        }
    }
}

fn read(path: &Path) -> Result<String> {
    let mut bytes = Vec::new();
    let fault = match std::fs::File::open(path)
        .and_then(|file| file.take(LONGEST_FILE + 1).read_to_end(&mut bytes))
    {
        Err(error) => format!("cannot be read: {error}"),
        Ok(length) if length as u64 > LONGEST_FILE => "is over 1 MiB".into(),
        // It follows a byte order mark, to UTF-16 too.
        Ok(_) => return Ok(encoding_rs::UTF_8.decode(&bytes).0.into()),
    };
    Err(Exit::Usage(format!("--config needs a TOML file, but {path:?} {fault}")).into())
}

fn flags_of_run() -> clap::Command {
    Options::augment_args(clap::Command::new("run").no_binary_name(true))
}

fn flag<'a>(command: &'a clap::Command, key: &str) -> Option<&'a Arg> {
    command
        .get_arguments()
        .find(|flag| flag.get_long() == Some(key) && !NOT_IN_A_FILE.contains(&key))
}

fn unknown_key(key: &str, command: &clap::Command, other_keys: &[&str]) -> String {
    let typed: String = key.chars().take(64).collect();
    let lower_case = typed.to_lowercase();
    if other_keys.contains(&lower_case.as_str()) || flag(&flags_of_run(), &lower_case).is_some() {
        return format!("keys are in lower case: write {typed:?} as {lower_case:?}");
    }
    let flags = command.get_arguments().filter_map(Arg::get_long);
    let known = flags.filter(|key| !NOT_IN_A_FILE.contains(key)).chain(other_keys.iter().copied());
    let likeness = |name: &&str| (1e6 * strsim::jaro_winkler(&lower_case, name)) as u32;
    let nearest = known.max_by_key(likeness).unwrap_or_default();
    format!(
        "unknown key {typed:?}. The nearest is {nearest:?}; `steadyframe run --help` has them all"
    )
}

impl<'a> File<'a> {
    fn fault(&self, at: usize, message: impl std::fmt::Display) -> Error {
        let line = 1 + self.text.bytes().take(at).filter(|&byte| byte == b'\n').count();
        Exit::Usage(format!("{}, line {line}: {message}", printable(self.path))).into()
    }

    fn parse(&self) -> Result<Config> {
        let table = DeTable::parse(self.text).map_err(|error| {
            let advice = if self.text.replace("\r\n", "").contains('\r') {
                "A line of TOML cannot end in a bare carriage return: save the file with LF or CRLF line ends"
            } else {
                r#"Write it as in deadline = "8ms", with its quotes, each key once, and a camera under [[source]]"#
            };
            self.fault(
                error.span().map_or(0, |span| span.start),
                format!("{}. {advice}", error.message()),
            )
        })?;

        let mut config = Config::default();
        let command = flags_of_run();
        for setting in self.settings(table.get_ref())? {
            if setting.key == "source" {
                config.sources = self.sources(&setting)?;
            } else {
                config.flags.extend(self.flags(&setting, &command, &[])?);
            }
        }
        if self.is_given("source") {
            config.sources.clear();
        } else if config.sources.is_empty() {
            // As in a file that was cut off. The synthetic scene would pass for a healthy camera.
            return Err(self.fault(
                self.text.trim_end().len(),
                r#"there is no source: add a [[source]] with a path, or source = "synthetic""#,
            ));
        }
        Ok(config)
    }

    /// In the file's order.
    fn settings(&self, table: &'a DeTable<'a>) -> Result<Vec<Setting<'a>>> {
        let setting =
            |(key, value): (&Spanned<std::borrow::Cow<str>>, &'a Spanned<DeValue<'a>>)| Setting {
                key: key.get_ref().replace('_', "-"),
                value: value.get_ref(),
                at: key.span().start,
            };
        let mut settings: Vec<_> = table.iter().map(setting).collect();
        settings.sort_by_key(|setting| setting.at);
        let mut seen = std::collections::HashSet::new();
        match settings.iter().find(|setting| !seen.insert(setting.key.clone())) {
            Some(again) => {
                Err(self.fault(again.at, format!("{:?} is set twice: keep one", again.key)))
            }
            None => Ok(settings),
        }
    }

    fn is_given(&self, key: &str) -> bool {
        thread_local!(static FLAGS: clap::Command = flags_of_run());
        let source =
            FLAGS.with(|flags| self.given.value_source(flag(flags, key)?.get_id().as_str()));
        source == Some(ValueSource::CommandLine)
    }

    fn sources(&self, setting: &Setting<'a>) -> Result<Vec<Spec>> {
        let each = match setting.value {
            DeValue::Array(items) => {
                items.iter().map(|item| (item.get_ref(), item.span().start)).collect()
            }
            only => vec![(only, setting.at)],
        };
        if let Some(&(_, at)) = each.get(steadyframe::Pipeline::MAX_SOURCES) {
            return Err(self.fault(
                at,
                format!(
                    "a run takes up to {} sources: start another for the rest",
                    steadyframe::Pipeline::MAX_SOURCES
                ),
            ));
        }
        let source = |(value, at): (&'a DeValue<'a>, usize)| match value {
            DeValue::Table(table) => self.source(table, at),
            _ => Spec::parse(self.word(value, at)?.into()).map_err(|why| self.fault(at, why)),
        };
        each.into_iter().map(source).collect()
    }

    fn source(&self, table: &'a DeTable<'a>, at: usize) -> Result<Spec> {
        let mut name = None;
        let mut path = None;
        let mut flags = Vec::new();
        let command = Own::command();
        for setting in self.settings(table)? {
            match setting.key.as_str() {
                "path" => {
                    let typed = self.word(setting.value, setting.at)?;
                    path = Some(parse::path(typed).map_err(|why| self.fault(setting.at, why))?);
                }
                "name" => {
                    let wrong = || {
                        self.fault(
                            setting.at,
                            "a name begins with a letter, and has only letters, digits, - and _",
                        )
                    };
                    name = Some(
                        Some(self.word(setting.value, setting.at)?)
                            .filter(|name| is_name(name))
                            .ok_or_else(wrong)?,
                    );
                }
                key if flag(&command, key).is_none()
                    && flag(&flags_of_run(), key).is_some()
                    && key != "source" =>
                {
                    return Err(self.fault(
                        setting.at,
                        format!(
                            "{key:?} holds for the whole run: move it above the first [[source]]"
                        ),
                    ));
                }
                _ => flags.extend(self.flags(&setting, &command, &["name", "path"])?),
            }
        }
        let path = path.ok_or_else(|| {
            self.fault(at, r#"this source has no path: add one, as in path = "/dev/video0""#)
        })?;
        // A source's controls are set after the run's, so those of the command line come again.
        let controls = self.given.get_raw("controls").into_iter().flatten();
        flags.extend(controls.flat_map(|control| ["--control".into(), control.to_owned()]));
        Ok(Spec {
            name,
            path,
            own: Own::try_parse_from(flags).map_err(|error| self.fault(at, error))?,
        })
    }

    /// None if the command line has that flag. `other_keys` are known here too.
    fn flags(
        &self,
        Setting { key, value, at }: &Setting<'a>,
        command: &clap::Command,
        other_keys: &[&str],
    ) -> Result<Vec<OsString>> {
        let Some(flag) = flag(command, key) else {
            return Err(self.fault(*at, unknown_key(key, command, other_keys)));
        };
        let is_repeated =
            matches!(flag.get_action(), ArgAction::Append) && flag.get_value_delimiter().is_none();
        let flags: Vec<OsString> = match (value, flag.get_action()) {
            (DeValue::Boolean(is_on), ArgAction::SetTrue) => {
                is_on.then(|| format!("--{key}").into()).into_iter().collect()
            }
            (_, ArgAction::SetTrue) => {
                return Err(self.fault(*at, format!("{key} is true or false, without quotes")));
            }
            (DeValue::Boolean(_), _)
                if !["exposure", "white-balance", "level-window"].contains(&key.as_str()) =>
            {
                return Err(self.fault(
                    *at,
                    format!("{key} takes a value, not true or false: leave it out to have none"),
                ));
            }
            _ if is_repeated => self
                .words(value, *at)?
                .iter()
                .map(|word| format!("--{key}={word}").into())
                .collect(),
            _ => vec![format!("--{key}={}", self.words(value, *at)?.join(",")).into()],
        };
        match command.clone().try_get_matches_from(&flags) {
            Err(error) if error.kind() != ErrorKind::MissingRequiredArgument => {
                Err(self.fault(*at, steadyframe::flags::source::first_line(&error)))
            }
            _ if self.is_given(key) && key != "control" => Ok(Vec::new()),
            _ => Ok(flags),
        }
    }

    fn words(&self, value: &'a DeValue<'a>, at: usize) -> Result<Vec<String>> {
        match value {
            DeValue::Array(items) => {
                items.iter().map(|item| self.word(item.get_ref(), at)).collect()
            }
            DeValue::Table(table) => self
                .settings(table)?
                .iter()
                .map(|it| Ok(format!("{}={}", it.key, self.word(it.value, it.at)?)))
                .collect(),
            _ => Ok(vec![self.word(value, at)?]),
        }
    }

    fn word(&self, value: &DeValue, at: usize) -> Result<String> {
        match value {
            DeValue::String(text) if text.contains(char::REPLACEMENT_CHARACTER) => {
                Err(self.fault(at, "this is not UTF-8: save the file as that"))
            }
            DeValue::String(text) => Ok(text.to_string()),
            DeValue::Integer(number) => Ok(i128::from_str_radix(number.as_str(), number.radix())
                .map_or(number.to_string(), |number| number.to_string())),
            DeValue::Float(number) => Ok(number.as_str().into()),
            DeValue::Boolean(is_on) => Ok(if *is_on { "on" } else { "off" }.into()),
            _ => Err(self.fault(at, "give text in quotes, a number, or a list of those")),
        }
    }
}

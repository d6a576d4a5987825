//! Where a subcommand's text and files go.

mod earlier;
mod file;

use std::fmt::Display;
use std::fs::{File, Metadata};
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail};
use file::{Output, identity, is_standard_stream};
use steadyframe::flags::{create_at_or_near, file_behind};
use steadyframe::{Recording, Source};

use crate::spool::Spool;
use crate::{Exit, NO_THREAD, terminal};

pub(crate) struct Outputs {
    files: Vec<Output>,
    /// For the text, once standard output must not block.
    stdout: Option<Spool>,
}

impl Outputs {
    /// Takes each option's name and file, and fails now, not after a long run, if one cannot be
    /// written. Only an earlier report is ever replaced, and it keeps its contents until there are
    /// new ones.
    pub(crate) fn open(
        wanted: &[(&'static str, &Option<PathBuf>)],
        inputs: &[Metadata],
    ) -> Result<Self> {
        let mut files: Vec<Output> = Vec::new();
        for (option, path) in wanted {
            let Some(path) = path else { continue };
            let refuse = |what: &str| {
                Exit::Usage(format!(
                    "--{option} {path:?} would overwrite {what}: name another file"
                ))
            };
            if let Some(what) = what_must_stay(path, inputs) {
                bail!(refuse(what));
            }
            let output = Output::open(option, path)?;
            let is_same = |other: &&Output| {
                identity(other.file.metadata()) == identity(output.file.metadata())
            };
            if let Some(other) = files.iter().find(is_same) {
                bail!(refuse(&format!("that of --{}", other.option)));
            }
            files.push(output);
        }
        Ok(Self { files, stdout: None })
    }

    /// For a file that the library writes.
    pub(crate) fn check_apart(&self, option: &str, path: &Path) -> Result<()> {
        let is_ours =
            |output: &Output| identity(output.file.metadata()) == identity(path.metadata());
        if path == Path::new("-") || self.files.iter().any(is_ours) {
            bail!(Exit::Usage(format!("--{option} needs a file of its own: name another")));
        }
        Ok(())
    }

    /// From now on, text waits for no reader. Call `last_text` at the end.
    pub(crate) fn stop_blocking(&mut self) -> Result<()> {
        let spool = file_behind(io::stdout()).and_then(Spool::new);
        self.stdout = Some(spool.context(NO_THREAD)?);
        terminal::stop_blocking()
    }

    /// On standard output, unless a file is.
    pub(crate) fn text(&self, text: impl Display) -> Result<()> {
        let text = text.to_string();
        if self.files.iter().any(|output| output.is_stdout) {
            terminal::say(&text);
            return Ok(());
        }
        let written = match &self.stdout {
            Some(spool) => spool.write(text.as_bytes()),
            None => io::stdout().write_all(text.as_bytes()),
        };
        unless_unread(written).context("cannot write to standard output")
    }

    /// Waits for all text. A reader that has stalled is an error only if no file has the report.
    pub(crate) fn last_text(&self, text: &str) -> Result<()> {
        self.text(text)?;
        let drained = self.stdout.as_ref().map_or(Ok(()), |spool| spool.drain(|| true));
        match unless_unread(drained) {
            Err(error) if error.kind() == io::ErrorKind::TimedOut && !self.files.is_empty() => {
                terminal::warn("nobody reads standard output, so the report is only in its JSON");
                Ok(())
            }
            Err(error) => Err(rescue(&error, "to standard output", "txt", text)),
            Ok(()) => Ok(()),
        }
    }

    pub(crate) fn json(&mut self, json: &str) -> Result<()> {
        self.json_unless_blocked(json, || false)
    }

    /// A pipe or a device is waited for until it is blocked and `may_give_up` says so.
    pub(crate) fn json_unless_blocked(
        &mut self,
        json: &str,
        may_give_up: impl FnMut() -> bool,
    ) -> Result<()> {
        let Some(output) = self.files.iter_mut().find(|output| output.option == "json") else {
            return Ok(());
        };
        let json = format!("{json}\n");
        let is_own_file = output.is_own_file();
        let written = output.write(|file| {
            if is_own_file {
                return file.write_all(json.as_bytes());
            }
            let spool = Spool::new(file.try_clone()?)?;
            spool.write(json.as_bytes()).and_then(|()| spool.drain(may_give_up))
        });
        written
            .map_err(|error| rescue(&error, &format!("--json to {:?}", output.path), "json", &json))
    }

    /// Does nothing if the option was not given.
    pub(crate) fn write(
        &mut self,
        option: &str,
        contents: impl FnOnce(&mut File) -> io::Result<()>,
    ) -> Result<()> {
        let Some(output) = self.files.iter_mut().find(|output| output.option == option) else {
            return Ok(());
        };
        let written = output.write(contents);
        written.with_context(|| format!("cannot write --{option} to {:?}", output.path))
    }
}

/// `None` if an output may go there.
fn what_must_stay(path: &Path, inputs: &[Metadata]) -> Option<&'static str> {
    let there = path.metadata().ok().filter(|it| it.is_file() && path != Path::new("-"))?;
    if inputs.iter().any(|input| (input.dev(), input.ino()) == (there.dev(), there.ino())) {
        Some("the source or the config file")
    } else if Recording::is_at(path) {
        Some("a recording")
    } else if Source::is_saved_at(path) {
        Some("saved frames")
    } else if there.len() == 0 || is_standard_stream(path).contains(&true) {
        None
    } else {
        match earlier::is_report(path) {
            Ok(true) => None,
            Ok(false) => Some("a file that is no report of steadyframe's"),
            Err(_) => Some("a file that cannot be read, and may be no report"),
        }
    }
}

/// Keeps a report that could not be written in a temporary file, and returns the error that says so.
fn rescue(error: &io::Error, destination: &str, extension: &str, report: &str) -> anyhow::Error {
    let name = format!("steadyframe-{}.{extension}", std::process::id());
    let keep = |(path, mut file): (PathBuf, File)| file.write_all(report.as_bytes()).map(|()| path);
    match create_at_or_near(&std::env::temp_dir().join(name)).and_then(keep) {
        Ok(path) => {
            anyhow!("cannot write {destination}: {error}. The report is kept in {path:?}")
        }
        Err(_) => anyhow!("cannot write {destination}: {error}"),
    }
}

/// A reader that has left, such as `head`, is no error.
fn unless_unread(result: io::Result<()>) -> io::Result<()> {
    let is_broken_pipe = |error: &io::Error| error.kind() == io::ErrorKind::BrokenPipe;
    result.or_else(|error| if is_broken_pipe(&error) { Ok(()) } else { Err(error) })
}

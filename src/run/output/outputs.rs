//! All the outputs of one subcommand or run: its text, and the files that its options name.

use std::fmt::Display;
use std::fs::{File, Metadata};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use crate::base::error::{Error, Result};
use crate::options::support::create_at_or_near;

use super::file::{ReportFile, ignore_broken_pipe};
use super::overwrite::describe_if_protected;
use super::spool::Spool;
use super::stderr;

pub struct Outputs {
    files: Vec<ReportFile>,
    /// Carries the text to standard output after `stop_blocking`.
    stdout: Option<Spool>,
}

impl Outputs {
    /// Opens the file of each option that was given, so that a bad path fails now and not after a
    /// long run. An earlier report keeps its contents until there are new ones. `inputs` are the
    /// files that the subcommand reads.
    pub fn open(options: &[(&'static str, &Option<PathBuf>)], inputs: &[Metadata]) -> Result<Self> {
        let mut files: Vec<ReportFile> = Vec::new();
        for (option, path) in options {
            let Some(path) = path else { continue };
            let refuse = |what: &str| {
                Error::settings(format!(
                    "--{option} {path:?} would overwrite {what}: name another file"
                ))
            };
            if let Some(what) = describe_if_protected(path, inputs) {
                return Err(refuse(what));
            }
            let file = ReportFile::open(option, path)?;
            if let Some(other) = files.iter().find(|other| other.id() == file.id()) {
                return Err(refuse(&format!("that of --{}", other.option)));
            }
            files.push(file);
        }
        Ok(Self { files, stdout: None })
    }

    /// Checks that a file which the library will write is neither one of these nor `-`.
    pub fn check_distinct(&self, option: &str, path: &Path) -> Result<()> {
        if path == Path::new("-") || self.files.iter().any(|file| file.is_at(path)) {
            return Err(Error::settings(format!(
                "--{option} needs a file of its own: name another"
            )));
        }
        Ok(())
    }

    /// Stops text and the log from waiting for their readers. Call `last_text` at the end.
    pub fn stop_blocking(&mut self) -> Result<()> {
        self.stdout = Some(Spool::behind(io::stdout())?);
        stderr::stop_blocking()
    }

    /// Prints text on standard output, or on standard error if a file goes to standard output.
    pub fn text(&self, text: impl Display) -> Result<()> {
        let text = text.to_string();
        if self.files.iter().any(|file| file.is_stdout) {
            stderr::print(&text);
            return Ok(());
        }
        let written = match &self.stdout {
            Some(spool) => spool.write(text.as_bytes()),
            None => io::stdout().write_all(text.as_bytes()),
        };
        ignore_broken_pipe(written)
            .map_err(|error| Error::system("cannot write to standard output", error))
    }

    /// Prints the report's text, and waits until all text is written. A stalled reader is an error
    /// only if no file has the report.
    pub fn last_text(&self, text: &str) -> Result<()> {
        self.text(text)?;
        let Some(spool) = &self.stdout else { return Ok(()) };
        match ignore_broken_pipe(spool.drain(|| true)) {
            Ok(()) => Ok(()),
            Err(error) if error.kind() == io::ErrorKind::TimedOut && !self.files.is_empty() => {
                stderr::warn("nobody reads standard output, so the report is only in its JSON");
                Ok(())
            }
            Err(error) => Err(rescue_report(&error, "to standard output", "txt", text)),
        }
    }

    /// Writes the file of `--json`, if there is one, however long its reader takes.
    pub fn json(&mut self, json: &str) -> Result<()> {
        self.json_unless_blocked(json, || false)
    }

    /// Like `json`, but gives up on a pipe or a device once it is blocked and `may_give_up` is true.
    pub fn json_unless_blocked(
        &mut self,
        json: &str,
        may_give_up: impl FnMut() -> bool,
    ) -> Result<()> {
        let Some(output) = self.file_of("json") else { return Ok(()) };
        let json = format!("{json}\n");
        let written = if output.is_stream() {
            output.write(|stream| {
                let spool = Spool::new(stream.try_clone()?)?;
                spool.write(json.as_bytes())?;
                spool.drain(may_give_up)
            })
        } else {
            output.write(|file| file.write_all(json.as_bytes()))
        };
        written.map_err(|error| {
            rescue_report(&error, &format!("--json to {:?}", output.path), "json", &json)
        })
    }

    /// Writes the file of `option`. Does nothing if the option was not given.
    pub fn write(
        &mut self,
        option: &str,
        write_contents: impl FnOnce(&mut File) -> io::Result<()>,
    ) -> Result<()> {
        let Some(output) = self.file_of(option) else { return Ok(()) };
        let written = output.write(write_contents);
        written.map_err(|error| {
            Error::system(format!("cannot write --{option} to {:?}", output.path), error)
        })
    }

    fn file_of(&mut self, option: &str) -> Option<&mut ReportFile> {
        self.files.iter_mut().find(|file| file.option == option)
    }
}

/// Saves a report that could not be written to a temporary file, and returns the error to show.
fn rescue_report(error: &io::Error, destination: &str, extension: &str, report: &str) -> Error {
    let cause = match write_temporary_file(extension, report) {
        Ok(path) => format!("{error}. The report is kept in {path:?}"),
        Err(_) => error.to_string(),
    };
    Error::system(format_args!("cannot write {destination}"), cause)
}

fn write_temporary_file(extension: &str, contents: &str) -> io::Result<PathBuf> {
    let name = format!("steadyframe-{}.{extension}", std::process::id());
    let (path, mut file) = create_at_or_near(&std::env::temp_dir().join(name))?;
    file.write_all(contents.as_bytes())?;
    Ok(path)
}

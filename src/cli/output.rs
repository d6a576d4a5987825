//! Where a subcommand's text and JSON go.

use std::fmt::Display;
use std::fs::{File, Metadata, OpenOptions};
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::{Exit, terminal};

pub(crate) struct Output {
    json: Option<(PathBuf, File)>,
    json_is_on_stdout: bool,
}

pub(crate) fn file_behind(stream: impl AsFd) -> io::Result<File> {
    stream.as_fd().try_clone_to_owned().map(File::from)
}

fn is_same_file(a: &Metadata, b: &Metadata) -> bool {
    (a.dev(), a.ino()) == (b.dev(), b.ino())
}

impl Output {
    /// Fails now, and not after a long run, if the JSON cannot be written. An earlier file keeps
    /// its contents until there are new ones. `input` must not be overwritten.
    pub(crate) fn open(json: Option<&Path>, input: Option<Metadata>) -> Result<Self> {
        let Some(path) = json else { return Ok(Self { json: None, json_is_on_stdout: false }) };
        let stdout = file_behind(io::stdout()).context("cannot use standard output")?;
        let target = path.metadata().ok();
        if target
            .as_ref()
            .zip(input)
            .is_some_and(|(target, input)| target.is_file() && is_same_file(target, &input))
        {
            return Err(Exit::Usage(format!(
                "--json {path:?} would overwrite the source: name another file"
            ))
            .into());
        }
        let json_is_on_stdout = path == Path::new("-")
            || target
                .zip(stdout.metadata().ok())
                .is_some_and(|(target, stdout)| is_same_file(&target, &stdout));
        let file = match json_is_on_stdout {
            true => stdout,
            false => OpenOptions::new().append(true).create(true).open(path).with_context(|| {
                format!("--json needs a file in a folder that you can write to, which {path:?} is not")
            })?,
        };
        Ok(Self { json: Some((path.into(), file)), json_is_on_stdout })
    }

    /// On standard output, unless the JSON is. A reader that has left, such as `head`, is no error.
    pub(crate) fn text(&self, text: impl Display) -> Result<()> {
        if self.json_is_on_stdout {
            terminal::say(&text.to_string());
            return Ok(());
        }
        match io::stdout().write_all(text.to_string().as_bytes()) {
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
            result => result.context("cannot write to standard output"),
        }
    }

    pub(crate) fn json(&mut self, json: &str) -> Result<()> {
        let Some((path, file)) = &mut self.json else { return Ok(()) };
        let mut write = || {
            if !self.json_is_on_stdout && file.metadata()?.is_file() {
                file.set_len(0)?;
            }
            file.write_all(format!("{json}\n").as_bytes())
        };
        write().with_context(|| format!("cannot write the JSON to {path:?}"))
    }
}

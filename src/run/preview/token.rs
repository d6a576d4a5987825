//! The live page's token. It is kept in a file, so that an open page still works after a restart.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use crate::base::error::{Error, Result};

const FILE_NAME: &str = "preview-token";
const LENGTHS: std::ops::RangeInclusive<usize> = 16..=256;

/// Returns 128 random bits, in hexadecimal.
pub(super) fn random() -> Result<String> {
    let mut bytes = [0; 16];
    let read = File::open("/dev/urandom").and_then(|mut file| file.read_exact(&mut bytes));
    read.map_err(|error| Error::system("--preview needs /dev/urandom", error))?;
    Ok(format!("{:032x}", u128::from_le_bytes(bytes)))
}

pub(super) fn load_or_create() -> Result<String> {
    let new_token = random()?;
    let stored = state_folder().and_then(|folder| {
        let path = folder.join(FILE_NAME);
        Ok((read_or_write(&path, &new_token)?, path))
    });
    match stored {
        Ok((text, path)) => token_in(&text).ok_or_else(|| {
            Error::settings(format!(
                "{path:?} must hold a token of {} to {} letters, digits, - and _: delete it to get \
                 a new one",
                LENGTHS.start(),
                LENGTHS.end()
            ))
        }),
        Err(error) => {
            log::warn!(
                "the token of --preview cannot be kept, and will change at each start: {error}; \
                 set XDG_STATE_HOME to a folder that you can write to"
            );
            Ok(new_token)
        }
    }
}

/// Returns the service's folder under systemd, and otherwise the user's.
fn state_folder() -> io::Result<PathBuf> {
    let folder_in = |variable| {
        let value = std::env::var_os(variable)?;
        std::env::split_paths(&value).next().filter(|path| path.is_absolute())
    };
    let of_user = || {
        let base = folder_in("XDG_STATE_HOME")
            .or_else(|| Some(std::env::home_dir()?.join(".local/state")));
        Some(base?.join("steadyframe"))
    };
    folder_in("STATE_DIRECTORY")
        .or_else(of_user)
        .ok_or_else(|| io::Error::other("there is no HOME"))
}

/// Returns what the file holds. If there is none, it is first created with `token`, for its owner alone.
fn read_or_write(path: &Path, token: &str) -> io::Result<Vec<u8>> {
    if let Some(folder) = path.parent().filter(|_| !path.exists()) {
        fs::create_dir_all(folder)?;
        let mut file = tempfile::NamedTempFile::new_in(folder)?;
        writeln!(file, "{token}")?;
        // A power cut must not leave an empty file, which would keep the service from starting.
        file.as_file().sync_all()?;
        // If another run was first, its token is the one that is read.
        let _ = file.persist_noclobber(path);
    }
    if !path.metadata()?.is_file() {
        return Ok(Vec::new());
    }
    let mut bytes = Vec::new();
    File::open(path)?.take(4096).read_to_end(&mut bytes)?;
    Ok(bytes)
}

fn token_in(bytes: &[u8]) -> Option<String> {
    let (text, _, _) = encoding_rs::UTF_8.decode(bytes);
    let token = text.trim();
    let is_allowed =
        |character: char| character.is_ascii_alphanumeric() || "-_".contains(character);
    (LENGTHS.contains(&token.len()) && token.chars().all(is_allowed)).then(|| token.into())
}

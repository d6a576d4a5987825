//! Generates the manual pages and the shells' completions, for a package.

use std::path::Path;
use std::{fs, io};

use anyhow::{Context, Result};
use clap_complete::Shell;

/// Where each shell looks for the command's completions, under a folder such as `/usr/share`.
const COMPLETIONS: [(Shell, &str); 3] = [
    (Shell::Bash, "bash-completion/completions/steadyframe"),
    (Shell::Zsh, "zsh/vendor-completions/_steadyframe"),
    (Shell::Fish, "fish/vendor_completions.d/steadyframe.fish"),
];

/// Writes the pages and the completions under `share`, which is a folder such as `/usr/share`.
pub(crate) fn write(command: clap::Command, share: &Path) -> Result<()> {
    write_files(command, share).with_context(|| {
        format!("the manual needs a folder that you can write to, which {share:?} is not")
    })
}

fn write_files(mut command: clap::Command, share: &Path) -> io::Result<()> {
    let pages = share.join("man/man1");
    fs::create_dir_all(&pages)?;
    clap_mangen::generate_to(command.clone(), pages)?;

    for (shell, file) in COMPLETIONS {
        let mut script = Vec::new();
        clap_complete::generate(shell, &mut command, "steadyframe", &mut script);
        let path = share.join(file);
        fs::create_dir_all(path.parent().unwrap_or(share))?;
        fs::write(path, script)?;
    }
    Ok(())
}

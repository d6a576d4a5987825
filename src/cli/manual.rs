//! The manual pages and the shells' completions, for a package.

use std::fs::create_dir_all;
use std::path::Path;

use anyhow::{Context, Result};
use clap_complete::Shell;

const COMPLETIONS: [(Shell, &str, &str); 3] = [
    (Shell::Bash, "bash-completion/completions", "steadyframe"),
    (Shell::Zsh, "zsh/vendor-completions", "_steadyframe"),
    (Shell::Fish, "fish/vendor_completions.d", "steadyframe.fish"),
];

/// `share` is a folder such as `/usr/share`.
pub(crate) fn write(mut command: clap::Command, share: &Path) -> Result<()> {
    let mut write_all = || {
        create_dir_all(share.join("man/man1"))?;
        clap_mangen::generate_to(command.clone(), share.join("man/man1"))?;
        COMPLETIONS.iter().try_for_each(|&(shell, folder, name)| {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut command, "steadyframe", &mut script);
            create_dir_all(share.join(folder))?;
            std::fs::write(share.join(folder).join(name), script)
        })
    };
    write_all().with_context(|| {
        format!("the manual needs a folder that you can write to, which {share:?} is not")
    })
}

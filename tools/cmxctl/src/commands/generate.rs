// SPDX-License-Identifier: GPL-2.0

//! Shell completions and manual pages, made from the same text as `--help`.

use crate::{
    error::{Error, Result},
    output,
};
use std::{fs, path::PathBuf};

/// Print completions for a shell
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  cmxctl completions bash > /etc/bash_completion.d/cmxctl")]
pub struct Completions {
    /// The shell
    shell: clap_complete::Shell,
}

impl Completions {
    pub fn run(self, mut cli: clap::Command) -> Result {
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut cli, "cmxctl", &mut script);
        output::print(&script)
    }
}

/// Write the manual pages
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  cmxctl manual /usr/local/share/man/man1")]
pub struct Manual {
    /// Where to write cmxctl.1 and a page for each command
    dir: PathBuf,
}

impl Manual {
    pub fn run(self, cli: clap::Command) -> Result {
        fs::create_dir_all(&self.dir)
            .and_then(|()| clap_mangen::generate_to(cli, &self.dir))
            .map_err(|error| Error::io("write", &self.dir, &error))
    }
}

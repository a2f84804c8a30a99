// SPDX-License-Identifier: GPL-2.0

//! `cmxctl target`.

mod adapter_added;
mod load;
mod switch;

use crate::{error::Result, output::Output, sysfs::Sysfs};

/// Choose the module that serves the SRP targets
#[derive(clap::Subcommand)]
pub enum TargetCommand {
    Switch(switch::Switch),
    Load(load::LoadModule),
    AdapterAdded(adapter_added::AdapterAdded),
}

impl TargetCommand {
    pub fn run(self, sysfs: &Sysfs, output: Output) -> Result {
        match self {
            Self::Switch(command) => command.run(sysfs, output),
            Self::Load(command) => command.run(sysfs, output),
            Self::AdapterAdded(command) => command.run(sysfs, output),
        }
    }
}

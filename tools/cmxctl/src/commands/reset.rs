// SPDX-License-Identifier: GPL-2.0

//! `cmxctl reset`.

use crate::{cm, error::Result, lock, output::Output, report, settings::Cm, sysfs::Sysfs};
use serde_json::json;

/// Remove every rule, and give the host-wide settings their defaults
///
/// Later connections behave as on the stock kernel. The SRP target and the settings files are not
/// touched, so `cmxctl restore` or a reboot brings back what was saved.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  cmxctl reset --dry-run
  cmxctl reset && cmxctl save")]
pub struct Reset {
    /// Only print what would change
    #[arg(long)]
    dry_run: bool,
}

impl Reset {
    pub fn run(self, sysfs: &Sysfs, output: Output) -> Result {
        sysfs.require_settings()?;
        let lock = (!self.dry_run).then(lock::acquire).transpose()?;
        let defaults = Cm::defaults();
        let changes = cm::changes(sysfs, &defaults)?;
        if !self.dry_run {
            cm::apply(sysfs, &defaults, &changes)?;
            report::journal(sysfs, "reset", &changes);
        }
        drop(lock);
        output.show(
            &report::with_changes(json!({}), &changes),
            report::lines(&changes),
        )
    }
}

// SPDX-License-Identifier: GPL-2.0

//! `cmxctl record`.

use crate::{
    cm,
    error::Result,
    lock,
    output::Output,
    record::ring::Ring,
    report,
    settings::{Setting, Values},
    sysfs::{self, Sysfs},
    units::counted,
};
use serde_json::json;

/// Start or stop recording every program's connection attempts
///
/// The entries go to a ring of about 4 MiB, in which new ones overwrite the oldest. `cmxctl events`
/// prints them, `cmxctl status` sums them up by peer, and `cmxctl save` keeps the choice.
#[derive(Clone, Copy, clap::Subcommand)]
#[command(after_help = "\
Examples:
  cmxctl record on
  cmxctl events --failed")]
pub enum Record {
    /// Record the attempts that begin from now on
    On,
    /// Stop, and keep what has been recorded
    Off,
    /// Say whether the record is on, and how many entries it has made
    Status,
}

impl Record {
    pub fn run(self, sysfs: &Sysfs, output: Output) -> Result {
        sysfs.require_settings()?;
        let (is_on, text) = match self {
            Self::On => (true, "The record is on; `cmxctl events` prints it.\n"),
            Self::Off => (false, "The record is off, and keeps its entries.\n"),
            Self::Status => return status(sysfs, output),
        };
        let lock = lock::acquire()?;
        let changes = cm::set_host(sysfs, &Values::one(Setting::Record, is_on.into()))?;
        report::journal(sysfs, "record", &changes);
        drop(lock);
        output.show(
            &report::with_changes(json!({"record": is_on}), &changes),
            text,
        )
    }
}

fn status(sysfs: &Sysfs, output: Output) -> Result {
    let ring = Ring::new(sysfs);
    let count = |name| sysfs::number(&sysfs.statistics().join(name));
    let (entries, missed) = (count("record_entries")?, count("record_missed")?);
    let is_on = cm::host(sysfs)?.is_on(Setting::Record);
    let state = ring.inactive_reason().unwrap_or("the record is on");
    output.show(
        &json!({
            "record": is_on,
            "keeps_entries": is_on && ring.is_listening()?,
            "entries": entries,
            "missed": missed,
        }),
        format!(
            "T{}.\nIt has made {} since the module was loaded, and missed {missed}.\n",
            state.trim_start_matches('t'),
            counted(entries, "entry", "entries")
        ),
    )
}

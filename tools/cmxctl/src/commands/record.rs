// SPDX-License-Identifier: GPL-2.0

//! `cmxctl record`.

use crate::{
    cm,
    error::Result,
    lock,
    output::Output,
    settings::{field, Values},
    sysfs::Sysfs,
    transaction,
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
}

impl Record {
    pub fn run(self, sysfs: &Sysfs, output: Output) -> Result {
        sysfs.require_settings()?;
        let (is_on, text) = match self {
            Self::On => (true, "The record is on; `cmxctl events` prints it.\n"),
            Self::Off => (false, "The record is off, and keeps its entries.\n"),
        };
        let values = Values::from([(field::RECORD, u8::from(is_on).to_string().into())]);
        let lock = lock::acquire()?;
        transaction::atomically(|transaction| cm::set_host(transaction, sysfs, &values))?;
        drop(lock);
        output.show(&json!({"record": is_on}), text)
    }
}

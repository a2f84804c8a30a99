// SPDX-License-Identifier: GPL-2.0

//! `cmxctl restore`.

use super::save::report;
use crate::{
    cm,
    error::{Error, Kind, Result},
    kmod, lock,
    output::Output,
    settings::{
        field::{IB_SRPT, SRPT_RS},
        writer, Cm, Values,
    },
    srpt::{
        fallback::{self, Fallback},
        module, saveconfig,
    },
    store,
    sysfs::Sysfs,
    transaction,
};
use serde_json::json;
use std::path::PathBuf;

/// Apply a settings file
///
/// The CM settings and the target are each applied whole or not at all, and a fault in one does not
/// stop the other. Rules that the file does not name are removed; other values that it leaves out
/// stay as they are. It loads the modules, so it can run at boot. If srpt_rs cannot be loaded,
/// ib_srpt stands in, unless that would let any host do more.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  cmxctl restore
  cmxctl restore --check edited.toml")]
pub struct Restore {
    /// The settings file, or - for standard input
    #[arg(default_value = store::DEFAULT_FILE)]
    file: PathBuf,
    /// Only check the file and print it as it is understood; needs no module and no privilege
    #[arg(long)]
    check: bool,
}

impl Restore {
    pub fn run(self, sysfs: &Sysfs, output: Output) -> Result {
        let sections = store::read(&self.file)?;
        let has_target = !sections.target.as_ref().is_ok_and(Values::is_empty);
        let nothing_valid = sections.cm.is_err() && (!has_target || sections.target.is_err());
        if self.check || nothing_valid {
            let text = writer::format(&sections.into_settings()?);
            let name = self.file.display().to_string();
            return output.show(&json!({"file": name, "toml": text}), text);
        }

        let lock = lock::acquire()?;
        let cm = (sections.cm.as_ref().map_err(Error::clone)).and_then(|cm| restore_cm(sysfs, cm));
        let target = (sections.target.as_ref().map_err(Error::clone))
            .and_then(|values| restore_target(sysfs, values));
        drop(lock);

        const NO_CM: &str = "the CM settings were not applied";
        const NO_TARGET: &str = "the target was not applied";
        Err(match (cm, target) {
            (Ok(()), Ok(None)) => {
                return report(output, "Restored", &self.file, &sections.into_settings()?)
            }
            (Err(cm), Ok(None)) if !has_target => cm.at(NO_CM),
            (Err(cm), Ok(None)) => {
                Kind::OnlyTarget.because(cm.at(NO_CM).and("the target was applied").message)
            }
            (Ok(()), Err(target)) => {
                let error = target.at(NO_TARGET).and("the CM settings were applied");
                Kind::OnlyCm.because(error.message)
            }
            (Err(cm), Err(target)) => cm.at(NO_CM).and(target.at(NO_TARGET).message),
            (cm, Ok(Some(fallback))) => Kind::Missing.because(fallback.message).and(match cm {
                Ok(()) => "the CM settings were applied".into(),
                Err(cm) => cm.at(NO_CM).message,
            }),
        })
    }
}

fn restore_cm(sysfs: &Sysfs, wanted: &Cm) -> Result {
    if !sysfs.module("rdma_cmx").exists() {
        let loaded = kmod::load(sysfs, "rdma_cmx", &[]);
        if loaded.is_err() && wanted.host.is_empty() && wanted.rules.is_empty() {
            return Ok(());
        }
        loaded?;
    }
    sysfs.require_settings()?;
    transaction::atomically(|transaction| cm::restore(transaction, sysfs, wanted))
}

fn restore_target(sysfs: &Sysfs, wanted: &Values) -> Result<Option<Fallback>> {
    if wanted.is_empty() {
        return Ok(None);
    }
    let (loaded, was_withheld) = (sysfs.target_module(), Fallback::targets_withheld());
    let by_choice = loaded.filter(|_| Fallback::current(sysfs).is_none());
    let chosen = module::named(wanted).or(by_choice).unwrap_or(SRPT_RS);
    let fallback = fallback::restore(sysfs, chosen, wanted)?;
    // `targetctl restore` may have met no module, or an ib_srpt that refused absent ports.
    let replaced = loaded == Some(IB_SRPT) && sysfs.target_module() == Some(SRPT_RS);
    if replaced || was_withheld && !Fallback::targets_withheld() {
        let built = saveconfig::build_skipped(sysfs, |_| true);
        built.map_err(|error| error.and("the module serves the others"))?;
    }
    Ok(fallback)
}

// SPDX-License-Identifier: GPL-2.0

//! `cmxctl restore`.

use super::save::summary;
use crate::{
    cm,
    error::{Error, Kind, Result},
    kmod, lock,
    output::Output,
    report,
    settings::{
        changes::{self, Change, Subject},
        names::{IB_SRPT, SRPT_RS},
        writer, Cm, Values,
    },
    srpt::{
        fallback::{self, Fallback},
        module, saveconfig,
    },
    store,
    sysfs::Sysfs,
};
use serde_json::json;
use std::path::PathBuf;

/// Apply the settings file and its drop-ins
///
/// The drop-ins of settings.toml are settings.d/*.toml, in the order of their names. Rules that the
/// files do not name are removed, and other values that they leave out get their defaults. The CM
/// settings and the target are each applied whole or not at all, and a fault in one does not stop
/// the other. It loads the modules, so it can run at boot. If srpt_rs cannot be loaded, ib_srpt
/// stands in, unless that would let any host do more.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  cmxctl restore
  cmxctl restore --dry-run
  cmxctl restore --check edited.toml")]
pub struct Restore {
    /// The settings file, or - for standard input
    #[arg(default_value = store::DEFAULT_FILE)]
    file: PathBuf,
    /// Only check the files and print them as they are understood; needs no module and no privilege
    #[arg(long)]
    check: bool,
    /// Only print what would change
    #[arg(long, conflicts_with = "check")]
    dry_run: bool,
}

impl Restore {
    pub fn run(self, sysfs: &Sysfs, output: Output) -> Result {
        let layers = store::read(&self.file)?;
        let sections = layers.merged();
        let has_target = !sections.target.as_ref().is_ok_and(Values::is_empty);
        let nothing_valid = sections.cm.is_err() && (!has_target || sections.target.is_err());
        if self.check || nothing_valid {
            let text = writer::format(&sections.into_settings()?, layers.version());
            let name = self.file.display().to_string();
            return output.show(&json!({"file": name, "toml": text}), text);
        }
        if self.dry_run {
            let settings = sections.into_settings()?;
            let mut changes = preview_cm(sysfs, &settings.cm)?;
            changes.extend(preview_target(sysfs, &settings.target)?);
            let (json, _) = summary("Checked", &self.file, &settings);
            return output.show(
                &report::with_changes(json, &changes),
                report::lines(&changes),
            );
        }

        let (lock, mut changes) = (lock::acquire()?, Vec::new());
        let cm = (sections.cm.as_ref().map_err(Error::clone))
            .and_then(|cm| restore_cm(sysfs, cm, &mut changes));
        let target = (sections.target.as_ref().map_err(Error::clone))
            .and_then(|values| restore_target(sysfs, values, &mut changes));
        report::journal(sysfs, &format!("restore {}", self.file.display()), &changes);
        drop(lock);

        const NO_CM: &str = "the CM settings were not applied";
        const NO_TARGET: &str = "the target was not applied";
        Err(match (cm, target) {
            (Ok(()), Ok(None)) => {
                let (json, text) = summary("Restored", &self.file, &sections.into_settings()?);
                let json = report::with_changes(json, &changes);
                return output.show(&json, report::lines(&changes) + &text);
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

/// Runs `load` if `rdma_cmx` is not loaded. A host that wants only the defaults can do without it.
fn load_cm(sysfs: &Sysfs, wanted: &Cm, load: impl FnOnce() -> Result) -> Result<Option<Change>> {
    if sysfs.module("rdma_cmx").exists() {
        return Ok(None);
    }
    match load() {
        Err(_) if changes::of_cm(&Cm::defaults(), wanted).is_empty() => Ok(None),
        loaded => loaded.map(|()| Some(Subject::Host.other("load rdma_cmx"))),
    }
}

fn preview_cm(sysfs: &Sysfs, wanted: &Cm) -> Result<Vec<Change>> {
    if sysfs.module("rdma_cmx").exists() {
        sysfs.require_settings()?;
        return cm::changes(sysfs, wanted);
    }
    let load = load_cm(sysfs, wanted, || kmod::find("rdma_cmx"))?;
    Ok([
        Vec::from_iter(load),
        changes::of_cm(&Cm::defaults(), wanted),
    ]
    .concat())
}

fn restore_cm(sysfs: &Sysfs, wanted: &Cm, done: &mut Vec<Change>) -> Result {
    done.extend(load_cm(sysfs, wanted, || {
        kmod::load(sysfs, "rdma_cmx", &[])
    })?);
    if !sysfs.module("rdma_cmx").exists() {
        return Ok(());
    }
    sysfs.require_settings()?;
    let changes = cm::changes(sysfs, wanted)?;
    cm::apply(sysfs, wanted, &changes)?;
    done.extend(changes);
    Ok(())
}

fn chosen_module(sysfs: &Sysfs, wanted: &Values) -> &'static str {
    let by_choice = (sysfs.target_module()).filter(|_| Fallback::current(sysfs).is_none());
    wanted.module().or(by_choice).unwrap_or(SRPT_RS)
}

fn preview_target(sysfs: &Sysfs, wanted: &Values) -> Result<Vec<Change>> {
    if wanted.is_empty() {
        return Ok(Vec::new());
    }
    let chosen = chosen_module(sysfs, wanted);
    module::must_replace(sysfs, chosen, wanted)?;
    module::changes(sysfs, chosen, wanted)
}

fn restore_target(
    sysfs: &Sysfs,
    wanted: &Values,
    done: &mut Vec<Change>,
) -> Result<Option<Fallback>> {
    if wanted.is_empty() {
        return Ok(None);
    }
    let (loaded, was_withheld) = (sysfs.target_module(), Fallback::targets_withheld());
    let chosen = chosen_module(sysfs, wanted);
    let changes = module::changes(sysfs, chosen, wanted)?;
    let fallback = fallback::restore(sysfs, chosen, wanted)?;
    if fallback.is_none() {
        done.extend(changes);
    }
    // `targetctl restore` may have met no module, or an ib_srpt that refused absent ports.
    let replaced = loaded == Some(IB_SRPT) && sysfs.target_module() == Some(SRPT_RS);
    if replaced || was_withheld && !Fallback::targets_withheld() {
        let built = saveconfig::build_skipped(sysfs, |_| true);
        let built = built.map_err(|error| error.and("the module serves the others"))?;
        done.extend((built.iter()).map(|name| Subject::Target.other(format!("create {name}"))));
    }
    Ok(fallback)
}

// SPDX-License-Identifier: GPL-2.0

//! `cmxctl save`.

use crate::{
    cm,
    error::{Error, Kind, Result},
    lock,
    output::{self, Output},
    settings::{reader::Sections, writer, Settings},
    srpt::saved,
    store::{self, Staged},
    sysfs::Sysfs,
};
use serde_json::json;
use std::{
    fs,
    path::{Path, PathBuf},
};

/// Write the settings, the rules and what targetcli forgets to a file
///
/// The file is TOML. What it says about a module that is not loaded stays in it. An earlier file is
/// kept under the same name plus ".old".
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  cmxctl save
  cmxctl save - | ssh other-host cmxctl restore -")]
pub struct Save {
    /// The settings file, or - for standard output
    #[arg(default_value = store::DEFAULT_FILE)]
    file: PathBuf,
}

impl Save {
    pub fn run(self, sysfs: &Sysfs, output: Output) -> Result {
        let path = self.file.as_path();
        let cm_loaded = sysfs.module("rdma_cmx").exists();
        if cm_loaded || sysfs.target_module().is_none() {
            sysfs.require_settings()?;
        }
        // Any user may save, but only root can take the lock.
        let lock = match lock::acquire() {
            Err(error) if error.kind == Kind::Permission => None,
            lock => Some(lock?),
        };

        let to_stdout = path == Path::new("-");
        let old = if to_stdout {
            Sections::default()
        } else {
            store::previous(path)
        };
        let kept = |error: Error| error.and("saving would lose that part; mend or remove the file");
        let (cm, remarks) = match cm_loaded {
            true => cm::current(sysfs)?,
            false => (old.cm.map_err(kept)?, Vec::new()),
        };
        remarks.iter().for_each(|remark| output.remark(remark));
        let settings = Settings {
            cm,
            target: saved::to_save(sysfs, old.target.map_err(kept))?,
        };
        let text = writer::format(&settings);

        if to_stdout {
            drop(lock);
            return output::print(text.as_bytes());
        } else if path.exists() && !path.is_file() {
            drop(lock);
            fs::write(path, text).map_err(|error| Error::io("write", path, &error))?;
        } else {
            Staged::new(path, &text)?.commit()?;
        }
        report(output, "Saved", path, &settings)
    }
}

pub fn report(output: Output, verb: &str, file: &Path, settings: &Settings) -> Result {
    let file = file.display().to_string();
    let (host, rules) = (settings.cm.host.len(), settings.cm.rules.len());
    let (target, name) = (settings.target.len(), output::printable(&file));
    output.show(
        &json!({"file": file, "host": host, "rules": rules, "target": target}),
        format!("{verb} {name} (host-wide values: {host}, rules: {rules}, target: {target}).\n"),
    )
}

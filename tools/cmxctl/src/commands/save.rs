// SPDX-License-Identifier: GPL-2.0

//! `cmxctl save`.

use crate::{
    cm,
    error::{Error, Kind, Result},
    lock,
    output::{self, Output},
    settings::{
        field::{self, SRPT_RS},
        reader::Parts,
        writer, Settings, Values,
    },
    srpt::{access, fallback::Fallback, lio, module},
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
        // Anyone may read the settings, but only root can make a change wait.
        let lock = match lock::acquire() {
            Err(error) if error.kind == Kind::Permission => None,
            lock => Some(lock?),
        };

        let to_stdout = path == Path::new("-");
        let old = if to_stdout {
            Parts::default()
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
            target: target(sysfs, old.target.map_err(kept))?,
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

/// Returns the target's settings, with those of the `old` file where the host cannot tell.
pub fn target(sysfs: &Sysfs, old: Result<Values>) -> Result<Values> {
    let fallback = Fallback::current(sysfs);
    let Some(loaded) = sysfs.target_module() else {
        return old;
    };
    let (mut values, targets) = (old.unwrap_or_default(), lio::read(sysfs)?);
    let is_closed = Fallback::left_closed() && (fallback.is_some() || targets.is_empty());
    match fallback {
        // A stand-in is nobody's choice, and one that was left closed has nothing to tell.
        _ if is_closed && !values.is_empty() => return Ok(values),
        Some(Fallback { serving: true, .. }) => {
            values.extend(module::chosen(sysfs, loaded)?);
            values.insert(field::MODULE, SRPT_RS.into());
        }
        _ => values.extend(module::chosen(sysfs, loaded)?),
    }
    if module::named(&values) != Some(SRPT_RS) {
        values.remove(field::NO_FALLBACK);
    } else if !targets.is_empty() {
        values.remove(field::NO_FALLBACK);
        let why = access::widening(&targets, &values)?;
        values.extend(why.map(|why| (field::NO_FALLBACK, why.into())));
    }
    Ok(values)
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

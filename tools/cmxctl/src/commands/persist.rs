// SPDX-License-Identifier: GPL-2.0

//! `cmxctl save` and `cmxctl restore`.

use crate::{
    error::{Error, Kind, Result},
    output::{self, Output},
    settings::{change, file, Settings},
    sysfs::{self, Sysfs},
};
use serde_json::json;
use std::{
    fs,
    io::{self, Read, Write},
    path::{Path, PathBuf},
    process,
};

const DEFAULT_FILE: &str = "/etc/rdma-cmx/settings.toml";

/// Far more than the most rules that the kernel holds can fill.
const MAX_BYTES: u64 = 1 << 20;

/// Write the settings, the rules and what targetcli forgets to a file
///
/// The file is TOML. An earlier file is kept under the same name plus ".old".
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  cmxctl save
  cmxctl save - | ssh other-host cmxctl restore -")]
pub struct Save {
    /// The settings file, or - for standard output
    #[arg(default_value = DEFAULT_FILE)]
    file: PathBuf,
}

impl Save {
    pub fn run(self, sysfs: &Sysfs, output: Output) -> Result {
        sysfs.require_settings()?;
        let settings = Settings::current(sysfs)?;
        let text = file::format(&settings);
        if self.file == Path::new("-") {
            return output::print(text.as_bytes());
        }
        replace(&self.file, &text).map_err(|error| Error::io("write", &self.file, &error))?;
        report(output, "Saved", &self.file, &settings)
    }
}

/// Replaces a file so that a crash leaves either the old text or the new.
fn replace(path: &Path, text: &str) -> io::Result<()> {
    let old = fs::metadata(path).ok();
    if old.as_ref().is_some_and(|old| !old.is_file()) {
        return fs::write(path, text);
    }
    let path = fs::canonicalize(path).unwrap_or_else(|_| path.into());
    let sibling = |suffix: &str| {
        let mut name = path.clone().into_os_string();
        name.push(suffix);
        name
    };
    if let Some(parent) = path.parent() {
        fs::create_dir_all(parent)?;
    }
    let new = sibling(&format!(".{}.new", process::id()));
    let mut file = fs::File::create_new(&new)?;
    let mut finish = || {
        if let Some(old) = &old {
            file.set_permissions(old.permissions())?;
            fs::copy(&path, sibling(".old"))?;
        }
        file.write_all(text.as_bytes())?;
        file.sync_all()?;
        fs::rename(&new, &path)
    };
    finish().inspect_err(|_| drop(fs::remove_file(&new)))
}

/// Apply a settings file, all or nothing
///
/// The whole file is checked first. If the kernel then refuses a value, the earlier ones are taken
/// back. Rules that the file does not name are removed; host-wide values that it leaves out stay as
/// they are. It loads rdma_cmx, and srpt_rs if the file has a target table, so it can run at boot.
/// If rdma_cmx cannot be loaded, the target table alone is applied, to the stock ib_srpt.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  cmxctl restore
  cmxctl restore --check edited.toml")]
pub struct Restore {
    /// The settings file, or - for standard input
    #[arg(default_value = DEFAULT_FILE)]
    file: PathBuf,
    /// Only check the file and print it as it is understood; needs no module and no privilege
    #[arg(long)]
    check: bool,
}

impl Restore {
    pub fn run(self, sysfs: &Sysfs, output: Output) -> Result {
        let name = self.file.display().to_string();
        let bytes = read(&self.file).map_err(|error| Error::io("read", &self.file, &error))?;
        if bytes.len() as u64 > MAX_BYTES {
            return Err(Kind::Invalid.because(format!("{name} is too large to be a settings file")));
        }
        let settings = file::parse(&name, &bytes)?;
        if self.check {
            let text = file::format(&settings);
            return output.show(&json!({"file": name, "toml": text}), text);
        }

        if let Err(absent) = sysfs.require_module("rdma_cmx") {
            if let Err(error) = sysfs::modprobe(&["rdma_cmx"]) {
                return Err(keep_storage(sysfs, &settings, absent.and(error.message)));
            }
        }
        sysfs.require_settings()?;
        change::atomically(sysfs, |change| change.restore(&settings))?;
        report(output, "Restored", &self.file, &settings)
    }
}

/// Sets the stock target up in our place, as after a kernel update on which our modules did not
/// build. Returns `cause` with what came of that.
fn keep_storage(sysfs: &Sysfs, settings: &Settings, cause: Error) -> Error {
    if settings.target.is_empty() {
        return cause;
    }
    match change::atomically(sysfs, |change| change.target("ib_srpt", &settings.target)) {
        Ok(()) => cause.and("only [target] was applied, to the stock ib_srpt"),
        Err(error) => cause.and(format!("the stock ib_srpt failed too: {}", error.message)),
    }
}

fn read(path: &Path) -> io::Result<Vec<u8>> {
    let source: Box<dyn Read> = if path == Path::new("-") {
        Box::new(io::stdin())
    } else {
        Box::new(fs::File::open(path)?)
    };
    let mut bytes = Vec::new();
    source.take(MAX_BYTES + 1).read_to_end(&mut bytes)?;
    Ok(bytes)
}

fn report(output: Output, verb: &str, file: &Path, settings: &Settings) -> Result {
    let file = file.display().to_string();
    let (host, rules) = (settings.host.len(), settings.rules.len());
    let target = settings.target.len();
    output.show(
        &json!({"file": file, "host": host, "rules": rules, "target": target}),
        format!("{verb} {file} (host-wide values: {host}, rules: {rules}, target: {target}).\n"),
    )
}

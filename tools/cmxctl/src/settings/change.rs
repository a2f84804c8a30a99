// SPDX-License-Identifier: GPL-2.0

//! Changes the kernel's settings, all or nothing.

use super::{field, guid_file, port_file, Settings, Value, Values};
use crate::{
    error::{Error, Kind, Result},
    sysfs::{self, Sysfs},
};
use std::{
    fs,
    path::{Path, PathBuf},
};

enum Undo {
    Write(PathBuf, String),
    MakeDir(PathBuf),
    RemoveDir(PathBuf),
    Unload(&'static str),
}

impl Undo {
    fn run(&self) -> Result {
        match self {
            Self::Write(path, value) => sysfs::write(path, value),
            Self::MakeDir(path) => make_dir(path),
            Self::RemoveDir(path) => remove_dir(path),
            Self::Unload(module) => sysfs::modprobe(&["-r", module]),
        }
    }
}

fn make_dir(path: &Path) -> Result {
    fs::create_dir(path).map_err(|error| Error::io("create", path, &error))
}

fn remove_dir(path: &Path) -> Result {
    fs::remove_dir(path).map_err(|error| Error::io("remove", path, &error))
}

/// Names the line that `value` came from in any error.
fn blame<T>(value: Option<&Value>, result: Result<T>) -> Result<T> {
    result.map_err(
        |error| match value.and_then(|value| value.origin.as_ref()) {
            Some(origin) => error.at(origin),
            None => error,
        },
    )
}

pub struct Change<'a> {
    sysfs: &'a Sysfs,
    undo: Vec<Undo>,
}

/// Runs `steps`, and takes back what they did if they fail.
pub fn atomically(sysfs: &Sysfs, steps: impl FnOnce(&mut Change<'_>) -> Result) -> Result {
    let undo = Vec::new();
    let mut change = Change { sysfs, undo };
    let Err(error) = steps(&mut change) else {
        return Ok(());
    };
    let undone = change.undo.iter().rev().map(Undo::run);
    let failures: Vec<_> = undone.filter_map(|r| Some(r.err()?.message)).collect();
    Err(if failures.is_empty() {
        error.and("nothing was changed")
    } else {
        error.and(format!("undoing also failed: {}", failures.join("; ")))
    })
}

impl Change<'_> {
    fn write(&mut self, path: PathBuf, value: &Value) -> Result {
        let old = sysfs::read(&path)?;
        if old != value.text {
            blame(Some(value), sysfs::write(&path, &value.text))?;
            self.undo.push(Undo::Write(path, old));
        }
        Ok(())
    }

    fn make_dir(&mut self, path: PathBuf) -> Result {
        make_dir(&path)?;
        self.undo.push(Undo::RemoveDir(path));
        Ok(())
    }

    /// Sets the host-wide values that are given.
    pub fn host(&mut self, values: &Values) -> Result {
        let dir = self.sysfs.knobs();
        // One write, so that no request leaves with half of the new pair.
        if let (Some(timeout), Some(retries)) =
            (values.get(field::TIMEOUT), values.get(field::RETRIES))
        {
            let mut pair = timeout.clone();
            pair.text = format!("{} {}", timeout.text, retries.text);
            self.write(dir.join("cm_timers"), &pair)?;
        }
        for (name, value) in values {
            self.write(dir.join(name), value)?;
        }
        Ok(())
    }

    /// Creates or edits a rule. Its `enable` comes last, which applies the rest.
    pub fn rule(&mut self, name: &str, values: &Values) -> Result {
        let dir = self.sysfs.rules().join(name);
        let (enable, switch) = (values.get(field::ENABLE), dir.join(field::ENABLE));
        if !dir.exists() {
            blame(enable, self.make_dir(dir.clone()))?;
        }
        // Undone after the draft, but only once the switch has been written.
        let (mark, was) = (self.undo.len(), sysfs::read(&switch)?);
        for (&name, value) in values.iter().filter(|(&name, _)| name != field::ENABLE) {
            self.write(dir.join(name), value)?;
        }
        if let Some(value) = enable {
            blame(enable, sysfs::write(&switch, &value.text))?;
            self.undo.insert(mark, Undo::Write(switch, was));
        }
        Ok(())
    }

    pub fn remove_rule(&mut self, name: &str) -> Result {
        let dir = self.sysfs.rules().join(name);
        let old = super::read(&dir, field::RULE)?;
        remove_dir(&dir)?;
        for field in field::RULE.iter().rev() {
            let text = old[field.name].text.clone();
            self.undo.push(Undo::Write(dir.join(field.name), text));
        }
        self.undo.push(Undo::MakeDir(dir));
        Ok(())
    }

    /// Sets what targetcli forgets, after loading `module` if no target is loaded.
    pub fn target(&mut self, module: &'static str, values: &Values) -> Result {
        let guid = values.get(field::SERVICE_GUID);
        match self.sysfs.target_module() {
            _ if values.is_empty() => return Ok(()),
            Some(loaded) => blame(guid, self.check_guid(loaded, guid))?,
            None => {
                let parameter = guid.map(|guid| format!("srpt_service_guid={}", guid.text));
                // An install rule may send a request for ib_srpt on to srpt_rs.
                let forced = (module == "ib_srpt").then_some("--ignore-install");
                let arguments = [forced, Some(module), parameter.as_deref()];
                let arguments: Vec<_> = arguments.into_iter().flatten().collect();
                blame(guid.or(values.values().next()), sysfs::modprobe(&arguments))?;
                self.undo.push(Undo::Unload(module));
            }
        }
        if let Some(port) = values.get(field::RDMA_CM_PORT) {
            if !self.sysfs.fabric().exists() {
                blame(Some(port), self.make_dir(self.sysfs.fabric()))?;
            }
            self.write(port_file(self.sysfs), port)?;
        }
        Ok(())
    }

    fn check_guid(&self, module: &str, wanted: Option<&Value>) -> Result {
        let current = sysfs::read(&guid_file(self.sysfs, module))?;
        if wanted.is_none_or(|wanted| wanted.text == current) {
            return Ok(());
        }
        Err(Kind::Refused.because(format!(
            "{module} is loaded with service GUID {current}, which is fixed at load time; \
             unload it and restore again"
        )))
    }

    /// Applies a whole file.
    pub fn restore(&mut self, settings: &Settings) -> Result {
        let before = Settings::current(self.sysfs)?;
        self.host(&settings.host)?;
        for (name, rule) in &settings.rules {
            self.rule(name, rule)?;
        }
        self.target("srpt_rs", &settings.target)?;
        // Last, since no undoing brings back a rule's count of hits.
        let mut others = (before.rules.keys()).filter(|&name| !settings.rules.contains_key(name));
        others.try_for_each(|name| self.remove_rule(name))
    }
}

// SPDX-License-Identifier: GPL-2.0

//! Checks that the next boot will bring back what is in force.

use super::finding::{
    Finding, Host,
    Severity::{Problem, Warning},
};
use crate::{
    cm,
    error::{Kind, Result},
    settings::{
        field::{self, Field, DEFAULT},
        Cm, Values,
    },
    srpt::{module, parameters},
    sysfs::Sysfs,
};

const UNIT: &str = "etc/systemd/system/sysinit.target.wants/rdma-cmx.service";

/// The message names no more differences than this.
const MAX_NAMED: usize = 8;

pub fn saved(host: &Host<'_>) -> Result<Vec<Finding>> {
    let (mut findings, mut differences) = (Vec::new(), Vec::new());
    let mut faults = Vec::new();
    match &host.saved.cm {
        Ok(saved) => differences.extend(cm_differences(host.sysfs, saved)?),
        Err(error) => faults.push(error),
    }
    match &host.saved.target {
        Ok(saved) => differences.extend(target_differences(host.sysfs, saved)?),
        Err(error) => faults.push(error),
    }
    faults.dedup_by_key(|error| &error.message);
    for error in faults {
        if error.kind == Kind::Permission {
            return Err(error.clone());
        }
        findings.push(Problem.that(
            format!("The saved settings cannot be restored: {}.", error.message),
            "Mend the file until `cmxctl restore --check` takes it.",
        ));
    }

    let (file, is_saved) = (host.file.display(), host.file.exists());
    if let more @ 1.. = differences.len().saturating_sub(MAX_NAMED) {
        differences.truncate(MAX_NAMED);
        differences.push(format!("and {more} more"));
    }
    match (differences.join("; "), is_saved) {
        (list, _) if list.is_empty() => {}
        (list, true) => findings.push(Warning.that(
            format!("The settings differ from {file}: {list}."),
            "Keep them with `cmxctl save`, or go back with `cmxctl restore`.",
        )),
        (list, false) => findings.push(Warning.that(
            format!("Nothing is saved, so a reboot loses settings: {list}."),
            "Run `cmxctl save`.",
        )),
    }
    let has_systemd = host.root.join("run/systemd/system").exists();
    if is_saved && has_systemd && !host.root.join(UNIT).is_symlink() {
        findings.push(Warning.that(
            format!("Nothing restores {file} at boot."),
            "Run `systemctl enable rdma-cmx`.",
        ));
    }
    Ok(findings)
}

fn text<'a>(values: &'a Values, name: &str) -> Option<&'a str> {
    values.get(name).map(|value| value.text.as_str())
}

fn difference(name: &str, now: Option<&str>, then: Option<&str>) -> Option<String> {
    let (now, then) = now.zip(then).filter(|(now, then)| now != then)?;
    Some(format!("{name} is {now}, not {then}"))
}

fn cm_differences(sysfs: &Sysfs, saved: &Cm) -> Result<Vec<String>> {
    // Other checks report what keeps the settings from being read.
    let Ok((current, _)) = sysfs.require_settings().and_then(|()| cm::current(sysfs)) else {
        return Ok(Vec::new());
    };
    let mut found = Vec::new();
    for &Field { name, .. } in field::HOST {
        let default = field::host_default(name);
        let then = text(&saved.host, name).unwrap_or(&default);
        found.extend(difference(name, text(&current.host, name), Some(then)));
    }
    for (rule, now) in &current.rules {
        let Some(then) = saved.rules.get(rule) else {
            found.push(format!("rule {rule:?} is new"));
            continue;
        };
        let one =
            |field: &Field| difference(field.name, text(now, field.name), text(then, field.name));
        let fields = field::RULE.iter().filter_map(one);
        found.extend(fields.map(|what| format!("in rule {rule:?}, {what}")));
    }
    let gone = (saved.rules.keys()).filter(|rule| !current.rules.contains_key(*rule));
    found.extend(gone.map(|rule| format!("rule {rule:?} is missing")));
    Ok(found)
}

fn target_differences(sysfs: &Sysfs, saved: &Values) -> Result<Vec<String>> {
    let Some(loaded) = sysfs.target_module() else {
        return Ok(Vec::new());
    };
    let (saved, current) = (
        parameters::resolve(loaded, saved)?,
        module::current(sysfs, loaded)?,
    );
    let mut found = Vec::new();
    for (name, chosen) in module::chosen(sysfs, loaded)? {
        let unsaved = if name == field::RDMA_CM_PORT {
            "0"
        } else {
            DEFAULT
        };
        let then = text(&saved, name).unwrap_or(unsaved);
        // A value may be saved as a number or as "default". Another check covers `module`.
        if name != field::MODULE && chosen.text != then {
            found.extend(difference(name, text(&current, name), Some(then)));
        }
    }
    Ok(found)
}

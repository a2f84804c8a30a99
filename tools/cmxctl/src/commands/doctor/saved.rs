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
        changes::{self, Change, Subject},
        Place, Setting, Values,
    },
    srpt::{module, parameters},
};

const UNIT: &str = "etc/systemd/system/sysinit.target.wants/rdma-cmx.service";

/// The message names no more differences than this.
const MAX_NAMED: usize = 8;

/// Compares the host with the files, as `cmxctl restore --dry-run` does.
pub fn saved(host: &Host<'_>) -> Result<Vec<Finding>> {
    let (sysfs, mut findings, mut differences) = (host.sysfs, Vec::new(), Vec::new());
    let mut faults = Vec::new();
    match &host.saved.cm {
        // Other checks report what keeps the settings from being read.
        Ok(_) if sysfs.require_settings().is_err() => {}
        Ok(saved) => differences.extend(cm::changes(sysfs, saved)?),
        Err(error) => faults.push(error),
    }
    match (&host.saved.target, sysfs.target_module()) {
        // Another check covers `module`.
        (Ok(saved), Some(loaded)) => differences.extend(module::changes(sysfs, loaded, saved)?),
        (Ok(_), None) => {}
        (Err(error), _) => faults.push(error),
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

    let file = host.file.display();
    if !host.is_saved {
        differences.extend(left_out(host)?);
    }
    match (changes::summary(&differences, MAX_NAMED), host.is_saved) {
        (list, _) if list.is_empty() => {}
        (list, true) => findings.push(Warning.that(
            format!("The settings differ from {file}, and restoring it would do this: {list}."),
            "Keep them with `cmxctl save`, or go back with `cmxctl restore`.",
        )),
        (list, false) => findings.push(Warning.that(
            format!("Nothing is saved, so a reboot will do this: {list}."),
            "Run `cmxctl save`.",
        )),
    }
    let has_systemd = host.root.join("run/systemd/system").exists();
    if host.is_saved && has_systemd && !host.root.join(UNIT).is_symlink() {
        findings.push(Warning.that(
            format!("Nothing restores {file} at boot."),
            "Run `systemctl enable rdma-cmx`.",
        ));
    }
    Ok(findings)
}

/// Looks for values that the files leave alone, so that a restore keeps them and a reboot does not.
pub fn reboot(host: &Host<'_>) -> Result<Vec<Finding>> {
    let lost = left_out(host)?;
    if lost.is_empty() || !host.is_saved {
        return Ok(Vec::new());
    }
    Ok(vec![Warning.that(
        format!(
            "{} leaves some settings as they are, so a reboot will do this: {}.",
            host.file.display(),
            changes::summary(&lost, MAX_NAMED)
        ),
        "Run `cmxctl save`.",
    )])
}

/// What a reboot does to the values that a file of version 1, or one without `[target]`, leaves out.
fn left_out(host: &Host<'_>) -> Result<Vec<Change>> {
    let (sysfs, mut lost) = (host.sysfs, Vec::new());
    let defaults = |saved: &Values, place| {
        let mut defaults = Values::default().completed(place);
        defaults.retain(|setting| !saved.has(setting));
        defaults
    };
    if let (Ok(saved), Ok(())) = (&host.saved.cm, sysfs.require_settings()) {
        lost.extend(Subject::Host.compare(&cm::host(sysfs)?, &defaults(&saved.host, Place::Host)));
    }
    if let (Ok(saved), Some(loaded)) = (&host.saved.target, sysfs.target_module()) {
        lost.extend(module::changes(
            sysfs,
            loaded,
            &defaults(saved, Place::Target),
        )?);
        let has_guid = parameters::resolve(loaded, saved)?.has(Setting::ServiceGuid);
        if !has_guid && parameters::read(sysfs, loaded)?.has(Setting::ServiceGuid) {
            lost.push(
                Subject::Target.other("take service_guid from whichever adapter comes first"),
            );
        }
    }
    Ok(lost)
}

// SPDX-License-Identifier: GPL-2.0

//! Checks of the rules that are enabled, and of what they do to other programs.

use super::finding::{
    Finding, Host,
    Severity::{Problem, Warning},
};
use crate::{
    adapter, cm,
    error::Result,
    nvme,
    settings::{Setting, Value},
    sysfs::{self, Sysfs},
};
use std::path::Path;

pub fn rules(host: &Host<'_>) -> Result<Vec<Finding>> {
    let found = sysfs::each(&host.sysfs.rules(), |dir, name| rule(host.sysfs, dir, name))?;
    Ok(found.into_iter().flatten().collect())
}

pub fn nvme(host: &Host<'_>) -> Result<Vec<Finding>> {
    // The `module` check names a missing module.
    if host.sysfs.require_settings().is_err() {
        return Ok(Vec::new());
    }
    let found = nvme::at_risk(host.sysfs)?.into_iter();
    Ok(found
        .map(|one| Warning.that(one.message, one.remedy))
        .collect())
}

fn rule(sysfs: &Sysfs, dir: &Path, name: &str) -> Result<Option<Finding>> {
    let values = cm::rule(sysfs, name)?;
    if !values.is_on(Setting::Enable) {
        return Ok(None);
    }
    let device = values.text(Setting::Device).unwrap_or_default();
    let adapters = cm::adapters(sysfs, name)?;
    let is_iwarp = |name: &String| adapter::is_iwarp(sysfs, name);
    let only_iwarp = values.get(Setting::Device) != Some(&Value::Any)
        && !adapters.is_empty()
        && adapters.iter().all(is_iwarp);

    Ok(Some(if cm::is_pending(sysfs, name)? {
        Warning.that(
            format!("Rule {name:?} has edits that are not in force, and cannot be saved."),
            "Apply them with `cmxctl rule enable`.",
        )
    } else if let Some(device) = cm::absent_devices(sysfs, &values, &adapters) {
        Problem.that(
            format!("Rule {name:?} matches nothing, as no adapter or netdev is called {device}."),
            "Give it a --device that `cmxctl devices` lists, or bring that one up.",
        )
    } else if only_iwarp && values.get(Setting::Tos) == Some(&Value::Inherit) {
        Warning.that(
            format!("Rule {name:?} does nothing, as {device} is iWARP, where only tos applies."),
            "Tune TCP instead, and remove the rule.",
        )
    } else if sysfs::number(&dir.join("hits"))? == 0 {
        Warning.that(
            format!("Rule {name:?} has never matched a connection, or higher rules hide it."),
            "It applies only to new ones, and its timers only where this host connects. See \
             `cmxctl rule match` for a peer and a port.",
        )
    } else {
        return Ok(None);
    }))
}

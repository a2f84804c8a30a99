// SPDX-License-Identifier: GPL-2.0

//! What the names in a rule's `device` mean now.

use crate::{
    adapter,
    error::Result,
    settings::{Place, Setting, Value, Values},
    sysfs::{self, Sysfs},
};

fn names(rule: &Values) -> Vec<String> {
    match rule.get(Setting::Device) {
        Some(Value::Devices(list)) => list.iter().map(ToString::to_string).collect(),
        _ => Vec::new(),
    }
}

/// Returns the present names of the adapters that a rule's `device` means, or `any`.
pub fn adapters(sysfs: &Sysfs, rule: &str) -> Result<Vec<String>> {
    let names = sysfs::read(&sysfs.rules().join(rule).join("adapter"))?;
    Ok(names.split_terminator(',').map(Into::into).collect())
}

/// Returns a rule's `device` if it has neither an adapter nor a netdev. A VLAN has no `adapters`.
pub fn absent_devices(sysfs: &Sysfs, rule: &Values, adapters: &[String]) -> Option<String> {
    let names = names(rule);
    let is_netdev = |name: &String| sysfs.class("net").join(name).exists();
    let is_absent = adapters.is_empty() && !names.is_empty() && !names.iter().any(is_netdev);
    is_absent.then(|| names.join(" or "))
}

/// Gives a rule whose adapter was renamed the present name, and returns a note for the operator.
pub fn follow_rename(sysfs: &Sysfs, name: &str, rule: &mut Values) -> Result<Option<String>> {
    let mut names = names(rule);
    if names.is_empty() {
        return Ok(None);
    }
    let all = adapters(sysfs, name)?;
    let has = |adapter: &String, name: &String| adapter::has_name(sysfs, adapter, name);
    let is_renamed = |adapter: &&String| !names.iter().any(|name| has(adapter, name));
    let renamed: Vec<_> = all.iter().filter(is_renamed).collect();
    let Some(&present) = renamed.first() else {
        return Ok(None);
    };
    let is_lost = |&at: &usize| !all.iter().any(|adapter| has(adapter, &names[at]));
    let lost: Vec<_> = (0..names.len()).filter(is_lost).collect();
    let ([at], 1) = (lost.as_slice(), renamed.len()) else {
        return Ok(Some(format!(
            "Rule {name:?} also covers {present}, which was called {}. After a reboot it will \
             not; add {present} to its devices.",
            names.join(" or ")
        )));
    };
    let old = std::mem::replace(&mut names[*at], present.clone());
    if let Ok(devices) = Place::Rule.parse(Setting::Device, &names.join(",")) {
        rule.set(Setting::Device, devices);
    }

    let wider = match adapter::ports(sysfs, present).len() {
        0 | 1 => "",
        _ => " That is all of its ports; for one, give the rule that port's netdev.",
    };
    Ok(Some(format!(
        "Rule {name:?} names {old}, which has been renamed, so it is saved with the adapter's \
         present name, {present}.{wider}"
    )))
}

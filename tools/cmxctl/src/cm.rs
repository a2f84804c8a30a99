// SPDX-License-Identifier: GPL-2.0

//! Reads and changes the settings of `rdma_cmx`: the host-wide values and the rules.

use crate::{
    adapter,
    error::{Kind, Result},
    record::ring::Ring,
    settings::{
        field::{self, Field},
        Cm, Values,
    },
    sysfs::{self, Sysfs},
    transaction::Transaction,
};
use logic::{limits::MAX_RULES, rules::ANY};
use std::path::Path;

/// Reads `fields` from the files of the same names in `dir`.
pub fn read(dir: &Path, fields: &[Field]) -> Result<Values> {
    let one = |field: &Field| Ok((field.name, sysfs::read(&dir.join(field.name))?.into()));
    fields.iter().map(one).collect()
}

/// Whether the rule in `dir` has edits that are not in force.
pub fn is_pending(dir: &Path) -> Result<bool> {
    Ok(sysfs::read(&dir.join("pending"))? == "1")
}

/// Reads a rule. Fails if it has pending edits, since the kernel shows only those.
pub fn rule(sysfs: &Sysfs, name: &str) -> Result<Values> {
    let dir = sysfs.rules().join(name);
    if is_pending(&dir)? {
        return Err(Kind::Refused.because(format!(
            "rule {name:?} has edits that are not in force; \
             apply them with `cmxctl rule enable`, or remove the rule"
        )));
    }
    read(&dir, field::RULE)
}

/// Returns the present names of the adapters that a rule's `device` means.
pub fn adapters(sysfs: &Sysfs, rule: &str) -> Result<Vec<String>> {
    let names = sysfs::read(&sysfs.rules().join(rule).join("adapter"))?;
    Ok(names.split_terminator(',').map(Into::into).collect())
}

/// Whether a rule's `device` is neither an adapter nor a netdev. A VLAN has no `adapters`.
pub fn is_absent(sysfs: &Sysfs, device: &str, adapters: &[String]) -> bool {
    adapters.is_empty() && !sysfs.class("net").join(device).exists()
}

/// Updates a rule whose adapter was renamed, and returns a note for the operator.
fn follow_rename(sysfs: &Sysfs, name: &str, rule: &mut Values) -> Result<Option<String>> {
    let device = rule[field::DEVICE].text.clone();
    let all = adapters(sysfs, name)?;
    let mut renamed = all
        .iter()
        .filter(|one| !adapter::has_name(sysfs, one, &device));
    let Some(present) = renamed.next() else {
        return Ok(None);
    };
    if all.len() > 1 {
        return Ok(Some(format!(
            "Rule {name:?} also covers {present}, which was called {device}. After a reboot it \
             will not; give {present} a rule of its own."
        )));
    }
    rule.insert(field::DEVICE, present.into());

    let wider = match adapter::ports(sysfs, present).len() {
        0 | 1 => "",
        _ => " That is all of its ports; for one, give the rule that port's netdev.",
    };
    Ok(Some(format!(
        "Rule {name:?} names {device}, which has been renamed, so it is saved with the adapter's \
         present name, {present}.{wider}"
    )))
}

/// Reads the settings in force for saving, with a note on each adapter that was renamed.
pub fn current(sysfs: &Sysfs) -> Result<(Cm, Vec<String>)> {
    let host = read(&sysfs.host_settings(), field::HOST)?;
    let (mut cm, mut remarks) = (
        Cm {
            host,
            ..Cm::default()
        },
        Vec::new(),
    );
    for name in sysfs::list(&sysfs.rules())? {
        let mut values = rule(sysfs, &name)?;
        if values[field::DEVICE].text != ANY {
            remarks.extend(follow_rename(sysfs, &name, &mut values)?);
        }
        cm.rules.insert(name, values);
    }
    Ok((cm, remarks))
}

/// Sets the host-wide values that are given.
pub fn set_host(transaction: &mut Transaction<'_>, sysfs: &Sysfs, values: &Values) -> Result {
    let dir = sysfs.host_settings();
    // One write, so that no request gets the new timeout with the old retries.
    if let (Some(timeout), Some(retries)) = (values.get(field::TIMEOUT), values.get(field::RETRIES))
    {
        let mut pair = timeout.clone();
        pair.text = format!("{} {}", timeout.text, retries.text);
        transaction.write(dir.join("cm_timers"), &pair)?;
    }
    for field in field::HOST {
        let Some(value) = values.get(field.name) else {
            continue;
        };
        // The ring comes first, so that it misses no entry.
        if field.name == field::RECORD && value.text == "1" {
            value.with_origin(Ring::new(sysfs).prepare(transaction))?;
        }
        transaction.write(dir.join(field.name), value)?;
    }
    Ok(())
}

/// Creates or edits a rule. `values` holds its `enable`, which comes last and applies the rest.
pub fn set_rule(
    transaction: &mut Transaction<'_>,
    sysfs: &Sysfs,
    name: &str,
    values: &Values,
) -> Result {
    let (dir, enable) = (sysfs.rules().join(name), &values[field::ENABLE]);
    if dir.exists() {
        let (dir, old) = (dir.clone(), read(&dir, field::RULE)?);
        transaction.on_failure(move || write_rule(&dir, &old));
    } else {
        enable.with_origin(transaction.make_dir(dir.clone()))?;
    }
    write_rule(&dir, values)
}

fn write_rule(dir: &Path, values: &Values) -> Result {
    for field in field::RULE {
        let Some(value) = values.get(field.name) else {
            continue;
        };
        let file = dir.join(field.name);
        if sysfs::read(&file)? != value.text || field.name == field::ENABLE && is_pending(dir)? {
            value.with_origin(sysfs::write(&file, &value.text))?;
        }
    }
    Ok(())
}

fn remove_rule(transaction: &mut Transaction<'_>, sysfs: &Sysfs, name: &str) -> Result {
    let dir = sysfs.rules().join(name);
    let old = read(&dir, field::RULE)?;
    sysfs::remove_dir(&dir)?;
    transaction.on_failure(move || sysfs::make_dir(&dir).and_then(|()| write_rule(&dir, &old)));
    Ok(())
}

/// Applies `wanted`, and removes the rules that it does not name.
pub fn restore(transaction: &mut Transaction<'_>, sysfs: &Sysfs, wanted: &Cm) -> Result {
    let mut others = sysfs::list(&sysfs.rules())?;
    others.retain(|name| !wanted.rules.contains_key(name));
    // A rollback cannot restore a rule's hit count, so remove early only to make room.
    let (last, first) = others.split_at(others.len().min(MAX_RULES - wanted.rules.len()));

    set_host(transaction, sysfs, &wanted.host)?;
    (first.iter()).try_for_each(|name| remove_rule(transaction, sysfs, name))?;
    for (name, rule) in &wanted.rules {
        set_rule(transaction, sysfs, name, rule)?;
    }
    (last.iter()).try_for_each(|name| remove_rule(transaction, sysfs, name))
}

// SPDX-License-Identifier: GPL-2.0

//! Reads and changes the settings of `rdma_cmx`: the host-wide values and the rules.

use crate::{
    change::Change,
    error::{Kind, Result},
    settings::{
        field::{self, Field},
        Cm, Values, MAX_RULES,
    },
    sysfs::{self, Sysfs},
};
use std::path::Path;

/// Reads `fields` from the files of the same names in `dir`.
pub fn read(dir: &Path, fields: &[Field]) -> Result<Values> {
    let one = |field: &Field| Ok((field.name, sysfs::read(&dir.join(field.name))?.into()));
    fields.iter().map(one).collect()
}

fn is_pending(dir: &Path) -> Result<bool> {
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

/// Reads what is in force.
pub fn current(sysfs: &Sysfs) -> Result<Cm> {
    let named = |name: String| rule(sysfs, &name).map(|rule| (name, rule));
    let rules = sysfs::list(&sysfs.rules())?.into_iter().map(named);
    Ok(Cm {
        host: read(&sysfs.knobs(), field::HOST)?,
        rules: rules.collect::<Result<_>>()?,
    })
}

/// Sets the host-wide values that are given.
pub fn set_host(change: &mut Change<'_>, sysfs: &Sysfs, values: &Values) -> Result {
    let dir = sysfs.knobs();
    // One write, so that no request leaves with half of the new pair.
    if let (Some(timeout), Some(retries)) = (values.get(field::TIMEOUT), values.get(field::RETRIES))
    {
        let mut pair = timeout.clone();
        pair.text = format!("{} {}", timeout.text, retries.text);
        change.write(dir.join("cm_timers"), &pair)?;
    }
    (values.iter()).try_for_each(|(name, value)| change.write(dir.join(name), value))
}

/// Creates or edits a rule. `values` holds its `enable`, which comes last and applies the rest.
pub fn set_rule(change: &mut Change<'_>, sysfs: &Sysfs, name: &str, values: &Values) -> Result {
    let (dir, enable) = (sysfs.rules().join(name), &values[field::ENABLE]);
    if dir.exists() {
        let (dir, old) = (dir.clone(), read(&dir, field::RULE)?);
        change.on_failure(move || write_rule(&dir, &old));
    } else {
        enable.blame(change.make_dir(dir.clone()))?;
    }
    write_rule(&dir, values)
}

fn write_rule(dir: &Path, values: &Values) -> Result {
    for Field { name, .. } in field::RULE {
        let Some(value) = values.get(name) else {
            continue;
        };
        let file = dir.join(name);
        if sysfs::read(&file)? != value.text || *name == field::ENABLE && is_pending(dir)? {
            value.blame(sysfs::write(&file, &value.text))?;
        }
    }
    Ok(())
}

fn remove_rule(change: &mut Change<'_>, sysfs: &Sysfs, name: &str) -> Result {
    let dir = sysfs.rules().join(name);
    let old = read(&dir, field::RULE)?;
    sysfs::remove_dir(&dir)?;
    change.on_failure(move || sysfs::make_dir(&dir).and_then(|()| write_rule(&dir, &old)));
    Ok(())
}

/// Applies `wanted`, and removes the rules that it does not name.
pub fn restore(change: &mut Change<'_>, sysfs: &Sysfs, wanted: &Cm) -> Result {
    let mut others = sysfs::list(&sysfs.rules())?;
    others.retain(|name| !wanted.rules.contains_key(name));
    // As many as there is room for go last, since no undoing brings back a rule's count of hits.
    let (last, first) = others.split_at(others.len().min(MAX_RULES - wanted.rules.len()));

    set_host(change, sysfs, &wanted.host)?;
    (first.iter()).try_for_each(|name| remove_rule(change, sysfs, name))?;
    for (name, rule) in &wanted.rules {
        set_rule(change, sysfs, name, rule)?;
    }
    (last.iter()).try_for_each(|name| remove_rule(change, sysfs, name))
}

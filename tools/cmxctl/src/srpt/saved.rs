// SPDX-License-Identifier: GPL-2.0

//! The `[target]` table that `save` and `target switch` write.

use super::{access, fallback::Fallback, lio, module, parameters};
use crate::{
    error::Result,
    settings::{changes::Step, names::SRPT_RS, Setting, Value, Values},
    sysfs::Sysfs,
};

/// Returns the target's settings. Those that the loaded module lacks come from the `old` file.
pub fn to_save(sysfs: &Sysfs, old: Result<Values>) -> Result<Values> {
    let fallback = Fallback::current(sysfs);
    let Some(loaded) = sysfs.target_module() else {
        return old;
    };
    let (mut values, targets) = (old.unwrap_or_default(), lio::read(sysfs)?);
    let is_closed = Fallback::targets_withheld() && (fallback.is_some() || targets.is_empty());
    match fallback {
        // A fallback is not the operator's choice, so it must not replace what was saved.
        _ if is_closed && !values.is_empty() => return Ok(values),
        Some(Fallback { serving: true, .. }) => {
            values.extend(module::chosen(sysfs, loaded)?);
            values.set_module(SRPT_RS);
        }
        _ => values.extend(module::chosen(sysfs, loaded)?),
    }
    if values.module() != Some(SRPT_RS) {
        values.remove(Setting::NoFallback);
    } else if !targets.is_empty() {
        values.remove(Setting::NoFallback);
        values.extend(no_fallback(&targets, &values)?);
    }
    Ok(values)
}

/// Returns the parameters in `saved` that a restore would not change, whether as a number or as
/// `default`.
pub fn still_in_force(sysfs: &Sysfs, mut saved: Values) -> Result<Values> {
    let Some(loaded) = sysfs.target_module() else {
        return Ok(Values::default());
    };
    for change in module::changes(sysfs, loaded, &saved)? {
        if let Step::Set { setting, .. } = change.step {
            saved.remove(setting);
        }
    }
    saved.retain(|setting| parameters::of(loaded).any(|own| own == setting));
    Ok(saved)
}

/// Returns `no_fallback` with its reason if `ib_srpt` would allow more on `targets`, or nothing.
pub fn no_fallback(targets: &[lio::Target], parameters: &Values) -> Result<Values> {
    let why = access::extra_access(targets, parameters)?;
    Ok(Values::from_iter(
        why.map(|why| (Setting::NoFallback, Value::Text(why))),
    ))
}

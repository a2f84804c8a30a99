// SPDX-License-Identifier: GPL-2.0

//! The `[target]` table that `save` and `target switch` write.

use super::{access, fallback::Fallback, lio, module};
use crate::{
    error::Result,
    settings::{
        self,
        field::{self, SRPT_RS},
        Values,
    },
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
            values.insert(field::MODULE, SRPT_RS.into());
        }
        _ => values.extend(module::chosen(sysfs, loaded)?),
    }
    if module::named(&values) != Some(SRPT_RS) {
        values.remove(field::NO_FALLBACK);
    } else if !targets.is_empty() {
        values.remove(field::NO_FALLBACK);
        values.extend(no_fallback(&targets, &values)?);
    }
    Ok(values)
}

/// Returns `no_fallback` with its reason if `ib_srpt` would allow more on `targets`, or nothing.
pub fn no_fallback(targets: &[lio::Target], parameters: &Values) -> Result<Values> {
    let why = access::extra_access(targets, parameters)?;
    Ok(settings::given([(field::NO_FALLBACK, why)]))
}

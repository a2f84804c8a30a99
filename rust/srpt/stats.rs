// SPDX-License-Identifier: GPL-2.0

//! `/sys/module/srpt_rs/stats/` and `refusals/`: the whole target, since the module was loaded.

use crate::{refusal, registry};
use kernel::{prelude::*, sync::Arc};
use support::{
    counter::Counter,
    files,
    sysfs::{Directory, File},
};

/// Logins that were accepted.
pub(crate) static LOGINS: Counter = Counter::new();

static FILES: &[File<()>] = files! {
    sessions: |_s| registry::sessions(),
    channels: |_s| registry::with_channels(<[_]>::len),
    logins: |_s| LOGINS.get(),
    in_flight: |_s| registry::total(|counts| &counts.in_flight),
    waiting: |_s| registry::total(|counts| &counts.waiting),
    commands: |_s| registry::total(|counts| &counts.commands),
    read_bytes: |_s| registry::total(|counts| &counts.read_bytes),
    write_bytes: |_s| registry::total(|counts| &counts.write_bytes),
    aborted: |_s| registry::total(|counts| &counts.aborted),
    errors: |_s| registry::total(|counts| &counts.errors),
    busy: |_s| registry::total(|counts| &counts.busy),
    declined: |_s| registry::total(|counts| &counts.declined),
};

pub(crate) fn directories(module: &'static ThisModule) -> Result<[Directory; 2]> {
    let nothing = Arc::new((), GFP_KERNEL)?;
    Ok([
        Directory::new(module, c"stats", nothing.clone(), FILES)?,
        Directory::new(module, c"refusals", nothing, refusal::FILES)?,
    ])
}

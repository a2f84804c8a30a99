// SPDX-License-Identifier: GPL-2.0

//! `cmxctl target adapter-added`.

use crate::{
    error::Result,
    lock,
    output::Output,
    settings::names::{self, IB_SRPT},
    srpt::{fallback::Fallback, ports, saveconfig},
    store,
    sysfs::Sysfs,
};
use serde_json::json;

/// Create the saved targets that ib_srpt refused while an adapter was absent; udev has this run
///
/// It does nothing for srpt_rs, which takes a target before its adapter, or on a host whose
/// settings file has no target table.
#[derive(clap::Args)]
pub struct AdapterAdded {
    /// The adapter's node GUID, which a rename does not change
    #[arg(value_parser = names::guid)]
    guid: u64,
}

impl AdapterAdded {
    pub fn run(self, sysfs: &Sysfs, output: Output) -> Result {
        let _lock = lock::acquire()?;
        let saved = store::saved_target()?;
        let serving = sysfs.target_module() == Some(IB_SRPT) && sysfs.fabric().exists();
        let mut created = Vec::new();
        if serving && !saved.is_empty() && !Fallback::targets_withheld() {
            let mut ports = ports::present(sysfs)?;
            ports.retain(|port| port.adapter == Some(self.guid));
            created = saveconfig::build_skipped(sysfs, |target| ports::include(&ports, target))?;
        }
        let lines = created.iter().map(|name| format!("Created {name}.\n"));
        output.show(&json!({"created": created}), lines.collect::<String>())
    }
}

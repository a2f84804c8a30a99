// SPDX-License-Identifier: GPL-2.0

//! The RDMA ports that are present, which are the only ones that `ib_srpt` takes targets for.

use super::lio::Target;
use crate::{
    error::Result,
    settings::names,
    sysfs::{self, Sysfs},
};

pub struct Port {
    /// The adapter's node GUID, if it has one.
    pub adapter: Option<u64>,
    /// GID 0, as sysfs shows it.
    gid: String,
}

impl Port {
    /// Returns whether `target` is this port's GID, or the low half of it.
    fn is_named(&self, target: &str) -> bool {
        match target.strip_prefix("0x") {
            Some(digits) => digits == self.gid.replace(':', ""),
            None => self.gid.ends_with(target),
        }
    }
}

pub fn present(sysfs: &Sysfs) -> Result<Vec<Port>> {
    let (class, mut ports) = (sysfs.adapters(), Vec::new());
    for device in sysfs::list(&class)?.iter().map(|name| class.join(name)) {
        let adapter = names::guid(&sysfs::read(&device.join("node_guid"))?).ok();
        for number in sysfs::list(&device.join("ports"))? {
            ports.push(Port {
                adapter,
                gid: sysfs::read(&device.join("ports").join(number).join("gids/0"))?,
            });
        }
    }
    Ok(ports)
}

/// Returns whether `target` is the name of one of `ports`.
pub fn include(ports: &[Port], target: &Target) -> bool {
    ports.iter().any(|port| port.is_named(&target.name))
}

/// Returns those of `targets` that are named after no port that is present.
pub fn targets_without<'a>(sysfs: &Sysfs, targets: &'a [Target]) -> Result<Vec<&'a Target>> {
    let ports = present(sysfs)?;
    Ok(targets.iter().filter(|t| !include(&ports, t)).collect())
}

// SPDX-License-Identifier: GPL-2.0

//! What sysfs says about an RDMA adapter's ports.

use crate::sysfs::{self, optional, Sysfs};
use std::path::Path;

/// Reads a file such as "4: ACTIVE".
pub fn label(path: &Path) -> Option<String> {
    Some(optional(path)?.rsplit(": ").next()?.to_owned())
}

pub fn ports(sysfs: &Sysfs, adapter: &str) -> Vec<String> {
    sysfs::list(&sysfs.adapters().join(adapter).join("ports")).unwrap_or_default()
}

pub fn is_iwarp(sysfs: &Sysfs, adapter: &str) -> bool {
    label(&sysfs.adapters().join(adapter).join("node_type")).as_deref() == Some("RNIC")
}

/// Returns InfiniBand, RoCE or iWARP.
pub fn transport(sysfs: &Sysfs, adapter: &str, port: &str) -> Option<String> {
    if is_iwarp(sysfs, adapter) {
        return Some("iWARP".into());
    }
    let dir = sysfs.adapters().join(adapter).join("ports");
    optional(&dir.join(port).join("link_layer")).map(|layer| layer.replace("Ethernet", "RoCE"))
}

pub fn netdev(sysfs: &Sysfs, adapter: &str, port: &str) -> Option<String> {
    let dir = sysfs.adapters().join(adapter);
    // InfiniBand ports have no netdev in their GID table, but IPoIB shares their PCI device.
    let ipoib = || {
        let index = port.parse::<u32>().ok()?.checked_sub(1)?.to_string();
        let mut names = sysfs::list(&dir.join("device/net")).ok()?.into_iter();
        let dev_port = |name: &String| optional(&sysfs.class("net").join(name).join("dev_port"));
        names.find(|name| dev_port(name).as_ref() == Some(&index))
    };
    optional(&dir.join("ports").join(port).join("gid_attrs/ndevs/0")).or_else(ipoib)
}

/// Whether `name` is that of the adapter or of a port's netdev.
pub fn has_name(sysfs: &Sysfs, adapter: &str, name: &str) -> bool {
    let is_its_netdev = |port: &String| match netdev(sysfs, adapter, port) {
        Some(netdev) => netdev == name,
        // A port that is down may show none.
        None => sysfs.class("net").join(name).exists(),
    };
    adapter == name || ports(sysfs, adapter).iter().any(is_its_netdev)
}

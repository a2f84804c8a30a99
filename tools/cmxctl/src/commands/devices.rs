// SPDX-License-Identifier: GPL-2.0

//! `cmxctl devices`.

use crate::{
    adapter::{self, label},
    error::{Kind, Result},
    output::{cell, scalar, Output, Table},
    record::counters::{self, DeviceId},
    sysfs::{self, optional, Sysfs},
};
use serde_json::{json, Map, Value};
use std::{collections::BTreeMap, fs, os::unix::fs::MetadataExt, path::PathBuf};

/// Show each adapter's type, firmware, netdev, MTU and limits
///
/// The limits and the RDMA MTU come from rdma_cmx, and are left out while it is not loaded.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  cmxctl devices
  cmxctl devices eth0 --json")]
pub struct Devices {
    /// An RDMA adapter, or a netdev that one uses
    name: Option<String>,
}

impl Devices {
    pub fn run(self, sysfs: &Sysfs, output: Output) -> Result {
        let names = sysfs::list(&sysfs.adapters())?;
        let dirs = module_dirs(sysfs)?;
        let all = names.iter().map(|name| describe_with(sysfs, name, &dirs));
        let mut devices = all.collect::<Result<Vec<_>>>()?;
        if let Some(name) = self.name {
            devices.retain(|device| {
                device["name"] == name || ports(device).any(|port| port["netdev"] == name)
            });
            if devices.is_empty() {
                return Err(Kind::Missing.because(format!(
                    "no RDMA adapter is called {name:?} or uses such a netdev; \
                     see `cmxctl devices`"
                )));
            }
        }
        let mut text = devices.iter().map(table).collect::<Vec<_>>().join("\n");
        if devices.is_empty() {
            text = "No RDMA adapters.\n".into();
        } else if let Err(error) = sysfs.require_module("rdma_cmx") {
            text += &format!("\nLimits are not shown: {}.\n", error.message);
        }
        output.show(&devices.into(), text)
    }
}

fn ports(device: &Value) -> impl Iterator<Item = &Value> {
    device["ports"].as_array().into_iter().flatten()
}

/// Finds the directory that `rdma_cmx` has for each adapter of our network namespace.
fn module_dirs(sysfs: &Sysfs) -> Result<BTreeMap<String, PathBuf>> {
    let own = fs::metadata("/proc/self/ns/net")
        .ok()
        .map(|file| file.ino().to_string());
    let mut all = sysfs::each(&sysfs.module("rdma_cmx").join("devices"), |dir, _| {
        Ok((DeviceId::read(dir)?, dir.to_owned()))
    })?;
    all.retain(|(id, _)| id.netns.is_none() || id.netns == own);
    // In a container, its own adapters hide the host's.
    all.sort_by_key(|(id, _)| id.netns.is_some());
    Ok(all.into_iter().map(|(id, dir)| (id.name, dir)).collect())
}

/// Describes the adapter called `name`.
pub fn describe(sysfs: &Sysfs, name: &str) -> Result<Value> {
    describe_with(sysfs, name, &module_dirs(sysfs)?)
}

fn describe_with(sysfs: &Sysfs, name: &str, dirs: &BTreeMap<String, PathBuf>) -> Result<Value> {
    let dir = sysfs.adapters().join(name);
    let mut limits = dirs
        .get(name)
        .map_or(Ok(Map::new()), |dir| sysfs::attributes(dir))?;
    limits
        .retain(|name, _| !["name", "netns"].contains(&name.as_str()) && !counters::is_file(name));
    let mtus = limits.remove("active_mtu").map(|mtus| cell(&mtus));
    let mut mtus = mtus.iter().flat_map(|mtus| mtus.split(' '));

    let mut ports = Vec::new();
    for number in sysfs::list(&dir.join("ports"))? {
        let port = dir.join("ports").join(&number);
        let netdev = adapter::netdev(sysfs, name, &number);
        let netdev_mtu = (netdev.as_ref())
            .and_then(|netdev| optional(&sysfs.class("net").join(netdev).join("mtu")));
        ports.push(json!({
            "port": scalar(&number),
            "transport": adapter::transport(sysfs, name, &number),
            "state": label(&port.join("state")),
            "rate": optional(&port.join("rate")),
            "netdev": netdev,
            "netdev_mtu": netdev_mtu.as_deref().map(scalar),
            "rdma_mtu": mtus.next().map(scalar),
        }));
    }

    let driver = fs::read_link(dir.join("device/driver")).ok();
    let driver = driver.and_then(|link| Some(link.file_name()?.to_str()?.to_owned()));
    Ok(json!({
        "name": name,
        "type": optional(&dir.join("hca_type")).or_else(|| optional(&dir.join("node_desc"))),
        "driver": driver,
        "firmware": optional(&dir.join("fw_ver")),
        "node_guid": optional(&dir.join("node_guid")),
        "ports": ports,
        "limits": limits,
    }))
}

fn table(device: &Value) -> String {
    let mut table = Table::new(&["ADAPTER", &cell(&device["name"])]);
    for name in ["type", "driver", "firmware", "node_guid"] {
        table.row([name, &cell(&device[name])]);
    }
    for port in ports(device) {
        let get = |name| cell(&port[name]);
        let summary = format!(
            "{}, {}, RDMA MTU {}, netdev {} (MTU {})",
            get("transport"),
            get("state"),
            get("rdma_mtu"),
            get("netdev"),
            get("netdev_mtu")
        );
        table.row([format!("port {}", get("port")), summary]);
    }
    for (name, value) in device["limits"].as_object().into_iter().flatten() {
        table.row([name, &cell(value)]);
    }
    table.to_string()
}

// SPDX-License-Identifier: GPL-2.0

//! NVMe over RDMA controllers that a quicker failure of their reconnects removes sooner.
//!
//! The host divides `ctrl_loss_tmo` by `reconnect_delay` and counts that many reconnects
//! (`nvmf_should_reconnect`), so how long it rides out an outage depends on how long each takes.

use crate::{
    adapter,
    cm::{self, Resolver},
    error::Result,
    output::Output,
    sysfs::{self, optional, Sysfs},
    units::human,
};
use logic::{rules::RuleQuery, timers::Timers};
use std::{net::IpAddr, path::Path, time::Duration};

/// `NVME_RDMA_IP_PORT`, which a controller without `trsvcid` uses.
const DEFAULT_PORT: u16 = 4420;

struct Controller {
    peer: IpAddr,
    port: u16,
    local: Option<IpAddr>,
    reconnects: u32,
    reconnect_delay: Duration,
}

impl Controller {
    /// `None` unless it is on RDMA, and is removed after some number of reconnects.
    fn read(dir: &Path) -> Option<Self> {
        optional(&dir.join("transport")).filter(|transport| transport == "rdma")?;
        let seconds = |name| optional(&dir.join(name))?.parse::<u32>().ok();
        let (loss_s, delay_s) = (seconds("ctrl_loss_tmo")?, seconds("reconnect_delay")?);
        let address = optional(&dir.join("address"))?;
        let field = |name: &str| address.split(',').find_map(|one| one.strip_prefix(name));
        // An IPv6 address may name its netdev after a percent sign.
        let ip = |name| field(name)?.split('%').next()?.parse::<IpAddr>().ok();
        Some(Self {
            peer: ip("traddr=")?.to_canonical(),
            port: field("trsvcid=").map_or(Some(DEFAULT_PORT), |port| port.parse().ok())?,
            local: ip("host_traddr="),
            reconnects: loss_s.checked_div(delay_s).filter(|&count| count > 0)?,
            reconnect_delay: Duration::from_secs(delay_s.into()),
        })
    }

    /// The names by which a rule can match the device that it connects through.
    fn device_names(&self, sysfs: &Sysfs) -> Vec<String> {
        let netdev = || match self.local {
            Some(local) => adapter::netdev_with(local),
            None => adapter::netdev_to(self.peer),
        };
        let netdev = sysfs.is_live().then(netdev).flatten();
        netdev.map_or(Vec::new(), |netdev| adapter::all_names(sysfs, &netdev))
    }

    /// The silence that it outlasts, if each reconnect fails after `give_up_ms`.
    fn outlasts(&self, give_up_ms: u32) -> Duration {
        let each = self.reconnect_delay + Duration::from_millis(give_up_ms.into());
        each.saturating_mul(self.reconnects)
    }
}

/// A controller that an outage would remove sooner than on the stock kernel.
pub struct AtRisk {
    /// The rules that match its connections.
    pub rules: Vec<String>,
    pub message: String,
    pub remedy: String,
}

/// Looks at each controller of this host, under the settings in force.
pub fn at_risk(sysfs: &Sysfs) -> Result<Vec<AtRisk>> {
    let class = sysfs.class("nvme");
    let names = sysfs::list(&class).unwrap_or_default().into_iter();
    let read = |name: String| Some((Controller::read(&class.join(&name))?, name));
    let controllers = Vec::from_iter(names.filter_map(read));
    if controllers.is_empty() {
        return Ok(Vec::new());
    }
    // A rule with edits that are not in force is judged by them, since the kernel shows no other.
    let resolver = Resolver::new(sysfs, cm::rule)?;
    let (mut found, stock_ms) = (Vec::new(), Timers::KERNEL.give_up_ms());
    for (controller, name) in controllers {
        let Controller { peer, port, .. } = controller;
        let devices = controller.device_names(sysfs);
        let request = RuleQuery {
            port,
            peer: Some(peer),
        };
        let resolved = resolver.resolve(&request, &devices)?;
        let give_up_ms = resolved.policy.give_up_ms();
        if give_up_ms >= stock_ms || devices.iter().any(|one| adapter::is_iwarp(sysfs, one)) {
            continue;
        }
        found.push(AtRisk {
            rules: resolved.matched.iter().map(|&rule| rule.into()).collect(),
            message: format!(
                "NVMe controller {name} ({peer} port {port}) is removed after {} failed \
                 reconnects. That is now {} of silence, where the stock kernel takes {}.",
                controller.reconnects,
                human(controller.outlasts(give_up_ms)),
                human(controller.outlasts(stock_ms)),
            ),
            remedy: format!(
                "To keep it, connect with --ctrl-loss-tmo -1. For now, write -1 to \
                 /sys/class/nvme/{name}/ctrl_loss_tmo."
            ),
        });
    }
    Ok(found)
}

/// Names the controllers at risk that `rule` matches, or all of them, after a change has been made.
pub fn warn(sysfs: &Sysfs, output: Output, rule: Option<&str>) {
    let is_meant = |one: &&AtRisk| rule.is_none_or(|rule| one.rules.iter().any(|own| own == rule));
    match at_risk(sysfs) {
        Ok(found) => {
            for one in found.iter().filter(is_meant) {
                output.remark(&format!("{} {}", one.message, one.remedy));
            }
        }
        Err(error) => output.remark(&format!(
            "cannot check the NVMe controllers: {}",
            error.message
        )),
    }
}

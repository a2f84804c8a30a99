// SPDX-License-Identifier: GPL-2.0

//! What the operator has set up: target ports, and their portal groups.

use crate::{
    command::Payload,
    nexus::GroupId,
    ports::{Ports, Wwn},
};
use core::net::IpAddr;
use kernel::{prelude::*, sync::MutexGuard};
use lio::PortalGroup;
use rdma::Port;
use srp::names::{Gid, PortName};
use support::global::Global;

pub(crate) struct Group {
    pub(crate) id: GroupId,
    pub(crate) wwn: Wwn,
    pub(crate) handle: PortalGroup<Payload>,
    enabled: bool,
    /// The writes of 0 to its `enable` that have yet to return.
    disabling: u32,
    /// The `Nexus::host` of the last login under the ACL for port ID zero, if there has been one.
    pub(crate) nameless_host: Option<Option<IpAddr>>,
}

// LIO does not serialise writes to `enable`, and skips those that agree with its own flag.
impl Group {
    pub(crate) fn is_enabled(&self) -> bool {
        self.enabled && self.handle.is_enabled()
    }

    pub(crate) fn enable(&mut self) -> Result {
        self.enabled = self.disabling == 0;
        self.enabled.then_some(()).ok_or(EBUSY)
    }

    pub(crate) fn begin_disabling(&mut self) {
        self.enabled = false;
        self.disabling += 1;
    }

    pub(crate) fn end_disabling(&mut self) {
        self.disabling -= 1;
    }
}

#[derive(Default)]
pub(crate) struct Config {
    pub(crate) ports: Ports,
    groups: KVec<Group>,
    last_id: u64,
}

static CONFIG: Global<Config> = Global::new(Config::default);

pub(crate) fn lock() -> MutexGuard<'static, Config> {
    CONFIG.lock()
}

/// Frees everything, for the module's exit.
pub(crate) fn forget() {
    *lock() = Config::default();
}

impl Config {
    pub(crate) fn add_wwn(&mut self, name: PortName) -> Result<Wwn> {
        let is_in_use = |key| self.groups.iter().any(|group| group.wwn.key == key);
        self.ports.name(name, is_in_use)
    }

    /// Whether a portal group is under a name that fits `gid`.
    pub(crate) fn has_group_named(&self, gid: Gid) -> bool {
        let mut groups = self.groups.iter();
        groups.any(|group| PortName::of(group.wwn.gid) == PortName::of(gid))
    }

    pub(crate) fn add_group(&mut self, wwn: Wwn, handle: PortalGroup<Payload>) -> Result<GroupId> {
        self.last_id += 1;
        let id = GroupId(self.last_id);
        let group = Group {
            id,
            wwn,
            handle,
            enabled: false,
            disabling: 0,
            nameless_host: None,
        };
        self.groups.push(group, GFP_KERNEL)?;
        Ok(id)
    }

    pub(crate) fn remove_group(&mut self, id: GroupId) {
        self.groups.retain(|group| group.id != id);
    }

    pub(crate) fn group_mut(&mut self, id: GroupId) -> Option<&mut Group> {
        self.groups.iter_mut().find(|group| group.id == id)
    }

    /// The portal groups under all names of `port`, oldest first.
    pub(crate) fn groups<'a>(&'a self, port: &'a Port) -> impl Iterator<Item = &'a Group> {
        let groups = self.groups.iter();
        groups.filter(move |group| self.ports.port(group.wwn.key) == Some(port))
    }
}

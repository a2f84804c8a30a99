// SPDX-License-Identifier: GPL-2.0

//! What the operator has set up: target ports, and their portal groups.

use crate::{
    command::Payload,
    ports::{Ports, Wwn},
};
use core::net::IpAddr;
use kernel::{prelude::*, sync::MutexGuard};
use lio::PortalGroup;
use rdma::Port;
use support::global::Global;

/// Tells portal groups apart, even one that is removed and made again.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct GroupId(u64);

pub(crate) struct Group {
    pub(crate) id: GroupId,
    pub(crate) wwn: Wwn,
    pub(crate) handle: PortalGroup<Payload>,
    pub(crate) enabled: bool,
    /// The host that last logged in under the ACL for port ID zero.
    pub(crate) nameless_host: Option<IpAddr>,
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
    pub(crate) fn add_group(&mut self, wwn: Wwn, handle: PortalGroup<Payload>) -> Result<GroupId> {
        self.last_id += 1;
        let id = GroupId(self.last_id);
        let group = Group {
            id,
            wwn,
            handle,
            enabled: false,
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

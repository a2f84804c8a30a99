// SPDX-License-Identifier: GPL-2.0

//! What the operator has set up: each port's settings, and its portal groups.
//!
//! All of it is kept under the port's name and not its device, so it outlasts hot-plug.

use crate::fabric::Srpt;
use kernel::{prelude::*, sync::MutexGuard};
use lio::PortalGroup;
use support::global::Global;

/// What makes a port the same port when it comes back.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct PortKey([u8; 16]);

impl PortKey {
    /// A subnet manager may change the first half of a GID, so the GUID in the second half is the
    /// key. iWARP ports have none, and their address in the first half.
    pub(crate) fn of(mut gid: [u8; 16]) -> Self {
        if gid[8..] != [0; 8] {
            gid[..8].fill(0);
        }
        Self(gid)
    }
}

/// The files in `attrib`, which all portal groups of a port share.
#[derive(Clone, Copy)]
pub(crate) struct Settings {
    pub(crate) max_rdma_size: u32,
    pub(crate) max_response_size: u32,
    pub(crate) send_queue_size: u32,
    pub(crate) use_srq: u32,
}

impl Settings {
    const DEFAULT: Self = Self {
        max_rdma_size: 65536,
        max_response_size: 256,
        send_queue_size: 4096,
        use_srq: 0,
    };
}

/// How a port's directory is named, which decides what its ACLs are matched against.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Form {
    /// As a GUID: against the initiator's GUID or an IP address.
    Guid,
    /// As a GID: against the initiator port identifier.
    Gid,
}

/// A target port's directory.
#[derive(Clone, Copy)]
pub(crate) struct Wwn {
    pub(crate) key: PortKey,
    pub(crate) form: Form,
    /// The port's GID when the directory was made.
    pub(crate) gid: [u8; 16],
}

/// Tells portal groups apart, even one that is removed and made again.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct GroupId(u64);

pub(crate) struct Group {
    pub(crate) id: GroupId,
    pub(crate) wwn: Wwn,
    pub(crate) handle: PortalGroup<Srpt>,
    /// `None` until its `enable` changes.
    pub(crate) enabled: Option<bool>,
}

#[derive(Default)]
pub(crate) struct Config {
    /// Only ports that were present when they were configured, so the list is short.
    ports: KVec<(PortKey, Settings)>,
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
    pub(crate) fn settings(&self, key: PortKey) -> Settings {
        let found = self.ports.iter().find(|port| port.0 == key);
        found.map_or(Settings::DEFAULT, |port| port.1)
    }

    pub(crate) fn settings_mut(&mut self, key: PortKey) -> Result<&mut Settings> {
        if !self.ports.iter().any(|port| port.0 == key) {
            self.ports.push((key, Settings::DEFAULT), GFP_KERNEL)?;
        }
        let found = self.ports.iter_mut().find(|port| port.0 == key);
        found.map(|port| &mut port.1).ok_or(ENOENT)
    }

    pub(crate) fn add_group(&mut self, wwn: Wwn, handle: PortalGroup<Srpt>) -> Result<GroupId> {
        self.last_id += 1;
        let id = GroupId(self.last_id);
        let group = Group {
            id,
            wwn,
            handle,
            enabled: None,
        };
        self.groups.push(group, GFP_KERNEL)?;
        Ok(id)
    }

    pub(crate) fn remove_group(&mut self, id: GroupId) {
        self.groups.retain(|group| group.id != id);
    }

    pub(crate) fn enable_group(&mut self, id: GroupId, enable: bool) {
        for group in self.groups.iter_mut().filter(|group| group.id == id) {
            group.enabled = Some(enable);
        }
    }

    /// The port's portal groups, oldest first.
    pub(crate) fn groups(&self, key: PortKey) -> impl Iterator<Item = &Group> {
        self.groups.iter().filter(move |group| group.wwn.key == key)
    }

    /// Whether any portal group of the port is enabled.
    pub(crate) fn is_enabled(&self, key: PortKey) -> bool {
        self.groups(key).any(|group| group.enabled == Some(true))
    }

    /// Whether the portal group takes logins.
    ///
    /// In `ib_srpt`, enabling one group of a port enables them all. Set-ups may rely on that, so a
    /// group follows its port until it is enabled or disabled itself.
    pub(crate) fn is_open(&self, id: GroupId) -> bool {
        let group = self.groups.iter().find(|group| group.id == id);
        group.is_some_and(|group| {
            group
                .enabled
                .unwrap_or_else(|| self.is_enabled(group.wwn.key))
        })
    }
}

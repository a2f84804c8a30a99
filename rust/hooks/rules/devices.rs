// SPDX-License-Identifier: GPL-2.0

//! What the names in a rule's `device` stand for. They are those of the host's network namespace.

use crate::id::{until_nul, Id};
use kernel::sync::atomic::{Atomic, Relaxed};
use logic::rules::DeviceName;

/// An RDMA device, or one of its ports, under whatever name it has now.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Adapter {
    /// The device's index.
    pub index: u32,
    /// The port, or `None` for all.
    pub port: Option<u32>,
}

/// The adapters that one name stands for.
#[derive(Clone, Copy, Default)]
pub struct Named {
    /// The first that had the name. A rule stays with it, since udev renames adapters as they come.
    pub tied: Option<Adapter>,
    /// The one that has the name now.
    pub current: Option<Adapter>,
}

const NO_ADAPTER: u64 = u64::MAX;

/// An optional [`Adapter`] that a hook can read while it changes.
pub(crate) struct AdapterCell(Atomic<u64>);

impl AdapterCell {
    fn pack(adapter: Option<Adapter>) -> u64 {
        adapter.map_or(NO_ADAPTER, |one| {
            (u64::from(one.index) << 32) | u64::from(one.port.unwrap_or(0))
        })
    }

    #[inline]
    pub(crate) fn get(&self) -> Option<Adapter> {
        let bits = self.0.load(Relaxed);
        (bits != NO_ADAPTER).then(|| Adapter {
            index: (bits >> 32) as u32,
            port: Some(bits as u32).filter(|&port| port != 0),
        })
    }

    fn set(&self, adapter: Option<Adapter>) {
        self.0.store(Self::pack(adapter), Relaxed);
    }

    fn clear_if(&self, is_stale: impl FnOnce(Adapter) -> bool) {
        if self.get().is_some_and(is_stale) {
            self.set(None);
        }
    }
}

/// A [`Named`] of a rule in force. Those who change it hold `rules::WRITER`.
pub(crate) struct NamedCell {
    pub(crate) tied: AdapterCell,
    current: AdapterCell,
}

impl NamedCell {
    pub(super) fn new(named: Named) -> Self {
        let cell = |adapter| AdapterCell(Atomic::new(AdapterCell::pack(adapter)));
        Self {
            tied: cell(named.tied),
            current: cell(named.current),
        }
    }

    /// Takes note that `adapter` is called `name`, or is not in the host's namespace if that is empty.
    pub(super) fn update(&self, own: &DeviceName, adapter: Adapter, name: &[u8]) {
        if own.as_bytes() == name {
            self.tied.set(self.tied.get().or(Some(adapter)));
            self.current.set(Some(adapter));
            return;
        }
        self.current.clear_if(|old| old == adapter);
        self.tied.clear_if(|old| old == adapter && name.is_empty());
    }

    pub(super) fn forget(&self, index: u32) {
        self.tied.clear_if(|old| old.index == index);
        self.current.clear_if(|old| old.index == index);
    }
}

/// What a rule's devices are compared with.
pub(super) struct LocalPort {
    index: u32,
    port: u32,
    /// The netdev that has the local address, which may be a VLAN or IPoIB.
    netdev: [u8; 16],
    netdev_len: usize,
}

impl LocalPort {
    pub(super) fn of(id: Id<'_>) -> Option<Self> {
        let netdev = id.host_netdev_name();
        Some(Self {
            index: id.device()?.index(),
            port: id.port_number(),
            netdev,
            netdev_len: until_nul(&netdev).len(),
        })
    }

    #[inline]
    pub(super) fn is(&self, name: &DeviceName, named: &NamedCell) -> bool {
        let is_here = |cell: &AdapterCell| {
            cell.get().is_some_and(|Adapter { index, port }| {
                // A wildcard listener is on every port, and says 0.
                index == self.index && port.is_none_or(|port| [0, port].contains(&self.port))
            })
        };
        let is_netdev = || self.netdev.get(..self.netdev_len) == Some(name.as_bytes());
        is_here(&named.tied) || is_here(&named.current) || is_netdev()
    }
}

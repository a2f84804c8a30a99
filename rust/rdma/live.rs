// SPDX-License-Identifier: GPL-2.0

//! Describing and ending the connections of any program, whatever their age.
//!
//! User space finds them through RDMA netlink, since the core exports no way to walk its ids.
//!
//! Lock order: the pin of an id, then either its `handler_mutex` or the pin of a QP, never both.
//! `rdma_disconnect` is not for an id of another's: it follows `id->qp`, which may dangle.

mod foreign;
mod layout;
mod pinned;

use crate::Device;
use foreign::ForeignConnection;
use hooks::live::{RuleName, ShortDreqs};
use kernel::{bindings, prelude::*};
use layout::IdLayout;
use logic::{
    policy::Policy,
    record::{ConnectionState, Side},
    settings::{Setting, SettingSet},
};
use pinned::{PinnedId, PinnedQp};
use support::{net::Net, text::Text};

/// A connection as netlink has shown it. None of it is trusted.
#[derive(Clone, Copy)]
pub struct ConnectionKey {
    /// The index of its device.
    pub device: u32,
    /// The number of its id on that device.
    pub id: u32,
    /// The number of its QP.
    pub qpn: u32,
    /// The side that it seems to be on. This counts only on iWARP, whose ids do not tell.
    pub side: Side,
}

/// What netlink does not say about a connection.
pub struct ConnectionDetails {
    /// The side that it is on.
    pub side: Side,
    /// Its state, if that can be told.
    pub state: Option<ConnectionState>,
    /// The inode number of its network namespace, unless that is the host's.
    pub netns: Option<u32>,
    /// The module that has allocated its PD. An id of our API bears the name of this one instead.
    pub pd_owner: Option<Text<64>>,
    /// Whether this kernel lets another program's QP be queried.
    pub can_query_qp: bool,
    /// The MTU of its QP in bytes, if it has one that the driver reports.
    pub path_mtu: Option<u32>,
    /// Those settings of its QP that the driver reports.
    pub actual: Policy,
    /// Those that a new QP would get.
    pub wanted: Policy,
    /// The highest rule that matches it.
    pub rule: Option<RuleName>,
}

/// The transport settings in the attributes of a QP on InfiniBand or RoCE.
fn settings_in(attr: &sys::ib_qp_attr, device: &Device) -> Policy {
    let mut actual = Policy::KERNEL;
    // The transition to RTS brings the last of them.
    if attr.qp_state < sys::IB_QPS_RTS {
        return actual;
    }
    actual.set(Setting::RetryCount, Some(attr.retry_cnt.into()));
    actual.set(Setting::RnrRetry, Some(attr.rnr_retry.into()));
    actual.set(Setting::MinRnrTimer, Some(attr.min_rnr_timer.into()));
    // SAFETY: `device` is alive.
    let driver = unsafe { sys::ib_driver_id(device.as_raw()) };
    // `irdma_query_qp` leaves the others at 0.
    if driver != sys::RDMA_DRIVER_IRDMA {
        let has_grh = u32::from(attr.ah_attr.ah_flags) & sys::IB_AH_GRH != 0;
        let tos = has_grh.then_some(attr.ah_attr.grh.traffic_class.into());
        actual.set(Setting::AckTimeout, Some(attr.timeout.into()));
        actual.set(Setting::Tos, tos);
    }
    actual
}

fn details_of(connection: &ForeignConnection<'_>, device: &Device) -> ConnectionDetails {
    // SAFETY: `connection.id` is pinned.
    let (wanted, rule) =
        unsafe { hooks::live::settings_of(connection.id.as_raw(), connection.side) };
    let own = connection.own_qp();
    let pd_owner = match &own {
        Some(own) => own.qp.pd_owner(),
        None => connection.unconfirmed_qp().and_then(|qp| qp.pd_owner()),
    };
    let mut details = ConnectionDetails {
        side: connection.side,
        state: connection.state(own.as_ref()),
        netns: connection.id.netns(),
        pd_owner,
        can_query_qp: PinnedQp::reaches_driver(),
        path_mtu: None,
        actual: Policy::KERNEL,
        wanted,
        rule,
    };
    if connection.is_iwarp {
        // TCP has its own timers and MTU, and no iWARP driver reports the type of service.
        for setting in SettingSet::QUEUE_PAIR.iter().filter(|&s| s != Setting::Tos) {
            details.wanted.set(setting, None);
        }
    } else if let Some(own) = own {
        // SAFETY: `ib_mtu_enum_to_int` takes any value, and gives -1 for a bad one.
        let mtu = unsafe { sys::ib_mtu_enum_to_int(own.attr.path_mtu) };
        details.path_mtu = mtu.try_into().ok();
        details.actual = settings_in(&own.attr, device);
    }
    details
}

/// The device with this index, if the namespace `net` has it.
fn find_device(index: u32, net: &Net) -> Result<Device> {
    let mut found = None;
    crate::each_device(|device| {
        // SAFETY: `device` and `net` are alive.
        let is_visible = || unsafe { sys::rdma_dev_access_netns(device.as_raw(), net.as_raw()) };
        if device.index() == index && is_visible() {
            found = Some(device.clone());
        }
    });
    found.ok_or(ENODEV)
}

fn require_net_admin() -> Result {
    // SAFETY: `capable` only needs a valid capability.
    let is_capable = unsafe { bindings::capable(bindings::CAP_NET_ADMIN as c_int) };
    is_capable.then_some(()).ok_or(EPERM)
}

/// Reaches the connections of every user of the RDMA CM.
///
/// Each method sleeps, and is not for a [`Watcher`](crate::Watcher) or a CM handler to call. It
/// fails with `ENODEV` if the device has gone, and with `ENOENT` if the id has. A task outside the
/// host's network namespace reaches only the ids of its own.
#[derive(Clone, Copy)]
pub struct LiveConnections(IdLayout);

impl LiveConnections {
    /// Fails with `EOPNOTSUPP` if this kernel's `struct rdma_id_private` cannot be measured.
    pub fn new() -> Result<Self> {
        IdLayout::measure().map(Self)
    }

    /// Calls `work` with the connection pinned.
    fn with<R>(
        self,
        key: ConnectionKey,
        work: impl FnOnce(&mut ForeignConnection<'_>, &Device) -> Result<R>,
    ) -> Result<R> {
        let net = Net::current();
        let device = find_device(key.device, &net)?;
        let id = PinnedId::get(&device, key.id, self.0)?;
        if !id.is_visible_in(&net) {
            return Err(ENOENT);
        }
        let mut connection = ForeignConnection::new(&device, id, key.qpn, key.side)?;
        work(&mut connection, &device)
    }

    /// Describes a connection, and changes nothing.
    pub fn describe(self, key: ConnectionKey) -> Result<ConnectionDetails> {
        self.with(key, |connection, device| Ok(details_of(connection, device)))
    }

    /// Has the record follow a connection that is older than it, if it is on.
    ///
    /// Fails with `EPERM` unless the calling task has `CAP_NET_ADMIN`, and with `ENOTCONN` if the
    /// connection is not established. Where no QP can be queried, one on iWARP that is still
    /// connecting passes for established.
    pub fn follow(self, key: ConnectionKey) -> Result {
        require_net_admin()?;
        self.with(key, |connection, _| connection.follow())
    }

    /// Ends a connection so that the programs at both ends notice. Fails as [`Self::follow`] does,
    /// and on iWARP with `EOPNOTSUPP` if this kernel lets no QP be queried.
    ///
    /// It arms `dreqs` if it needs to. Keep that for the next call: arming patches the kernel.
    pub fn disconnect(self, key: ConnectionKey, dreqs: &mut Option<ShortDreqs>) -> Result {
        require_net_admin()?;
        let dreqs = match dreqs {
            Some(armed) => armed,
            None => dreqs.insert(ShortDreqs::arm()?),
        };
        self.with(key, |connection, _| connection.disconnect(dreqs))
    }
}

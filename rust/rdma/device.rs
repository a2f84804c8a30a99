// SPDX-License-Identifier: GPL-2.0

//! RDMA devices and their ports.
//!
//! Lock order: a device's `users`, then a connection's events.

use crate::quirks::Quirks;
use kernel::{
    error::to_result,
    new_mutex,
    page::PAGE_SIZE,
    prelude::*,
    rbtree::RBTree,
    sync::{
        atomic::{Atomic, Relaxed},
        Arc, Mutex,
    },
};
use logic::{
    depth::{self, Depths},
    sizing::{Limits, Registration},
};
use support::{
    text::{Escaped, Text},
    wait_group::Member,
};

/// The most pages that `rdma_rw` puts in an MR, whatever the device allows.
const RW_MAX_PAGES_PER_MR: u32 = 256;

/// Something that holds a device, and lets go of it once told.
pub(crate) trait DeviceUser: Send + Sync {
    fn device_removed(&self);
}

fn key_of(user: &dyn DeviceUser) -> usize {
    core::ptr::from_ref(user).addr()
}

/// # Invariants
///
/// `raw` stays usable while this exists, because its removal waits for `_member`.
#[pin_data]
struct Inner {
    raw: *mut sys::ib_device,
    quirks: Quirks,
    virtual_dma: bool,
    /// 0 unless it bounces.
    bounce_size: u64,
    /// Whether it reports `IB_EVENT_QP_LAST_WQE_REACHED`: 0 until that is known, then 1 or -1.
    last_receive: Atomic<i32>,
    /// The pacer's DREQs that wait for a DREP.
    disconnects: Atomic<u32>,
    /// Who to tell of the removal, by address. `None` once it has begun.
    #[pin]
    users: Mutex<Option<RBTree<usize, Arc<dyn DeviceUser>>>>,
    _member: Member,
}

// SAFETY: The verbs may be called on a device from any thread.
unsafe impl Send for Inner {}
// SAFETY: The verbs do their own locking on an `ib_device`, and the other fields are `Sync`.
unsafe impl Sync for Inner {}

/// A handle to an RDMA device.
///
/// The device's removal waits until every handle, and everything made from one, is dropped. Keep a
/// handle only in a connection, which is told of the removal, or under a [`Watch`](crate::Watch).
#[derive(Clone)]
pub struct Device(Arc<Inner>);

impl PartialEq for Device {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Device {
    /// # Safety
    ///
    /// `raw` must be a device that stays usable until `member` is dropped.
    pub(crate) unsafe fn new(raw: *mut sys::ib_device, member: Member) -> Result<Self> {
        // SAFETY: `raw` stays usable while we hold `member`.
        let (driver, virtual_dma, bounce_size) = unsafe {
            (
                sys::ib_driver_id(raw),
                sys::ib_uses_virt_dma(raw),
                sys::ib_dma_bounce_size(raw),
            )
        };
        // INVARIANT: `raw` stays usable until `member` is dropped, which `Inner` keeps.
        let inner = pin_init!(Inner {
            raw,
            quirks: Quirks::of(driver),
            virtual_dma,
            bounce_size,
            last_receive: Atomic::new(0),
            disconnects: Atomic::new(0),
            users <- new_mutex!(Some(RBTree::new())),
            _member: member,
        });
        Ok(Self(Arc::pin_init(inner, GFP_KERNEL)?))
    }

    /// The NUMA node that it is attached to, or `NUMA_NO_NODE`.
    pub(crate) fn node(&self) -> c_int {
        // SAFETY: By the invariants, `raw` is usable.
        unsafe { sys::ibdev_to_node(self.0.raw) }
    }

    /// The C device, usable while `self` exists.
    #[inline]
    pub fn as_raw(&self) -> *mut sys::ib_device {
        self.0.raw
    }

    /// What the device advertises.
    pub fn attributes(&self) -> &sys::ib_device_attr {
        // SAFETY: The device is alive, and its attributes do not change once it is registered.
        unsafe { &(*self.as_raw()).attrs }
    }

    /// The device's name.
    pub fn name(&self) -> Text<68> {
        // SAFETY: The device is alive. A rename may change the array, so it is copied first.
        let name = unsafe { (&raw const (*self.as_raw()).name).read_volatile() };
        Text::new(Escaped(name.split(|&byte| byte == 0).next().unwrap_or(&[])))
    }

    /// The inode number of its network namespace, or `None` if the host's namespace has it.
    ///
    /// Names are unique only within a namespace.
    pub fn foreign_namespace(&self) -> Option<u32> {
        // SAFETY: The device is alive. `rdma_dev_change_netns` removes it from its clients, and so
        // waits for this handle, before it leaves its namespace.
        unsafe {
            (!sys::ib_device_is_on_host(self.as_raw())).then(|| sys::ib_device_netns(self.as_raw()))
        }
    }

    /// The number that `rdma dev` shows, which outlasts a change of name.
    pub fn index(&self) -> u32 {
        // SAFETY: The device is alive, and its index never changes.
        unsafe { (*self.as_raw()).index }
    }

    /// The device's GUID.
    pub fn node_guid(&self) -> u64 {
        // SAFETY: By the invariant of `Inner`, the device is usable while `self` exists.
        u64::from_be(unsafe { (*self.as_raw()).node_guid })
    }

    /// The port with this number, counted from 1.
    pub fn port(&self, number: u32) -> Result<Port> {
        // SAFETY: By the invariant of `Inner`, the device is usable while `self` exists.
        if !unsafe { sys::rdma_is_port_valid(self.as_raw(), number) } {
            return Err(EINVAL);
        }
        let device = self.clone();
        // INVARIANT: `rdma_is_port_valid` has accepted `number`.
        Ok(Port { device, number })
    }

    /// All ports.
    pub fn ports(&self) -> impl Iterator<Item = Port> + '_ {
        (1..).map_while(|number| self.port(number).ok())
    }

    /// Whether this is a software device, whose DMA addresses are kernel addresses.
    #[inline]
    pub(crate) fn has_virtual_dma(&self) -> bool {
        self.0.virtual_dma
    }

    /// The longest entry of a scatterlist: whole pages, and at least one.
    pub(crate) fn max_segment(&self) -> u32 {
        // SAFETY: By the invariant of `Inner`, the device is usable while `self` exists.
        let size = unsafe { sys::ib_dma_max_seg_size(self.as_raw()) };
        (size / PAGE_SIZE as u32).max(1) * PAGE_SIZE as u32
    }

    /// Whether its DMA may go through the host's bounce buffers, which are few and shared.
    #[inline]
    pub fn bounces(&self) -> bool {
        self.bounce_size().is_some()
    }

    /// The bytes in all of those buffers, if it bounces.
    #[inline]
    pub(crate) fn bounce_size(&self) -> Option<u64> {
        Some(self.0.bounce_size).filter(|&size| size > 0)
    }

    /// Whether it may report that a QP will take no more from an SRQ.
    pub(crate) fn may_report_last_receive(&self) -> bool {
        !self.quirks().lacks_last_wqe_event && self.0.last_receive.load(Relaxed) >= 0
    }

    /// Notes whether such a report has come. A device that has made one is always waited for.
    pub(crate) fn note_last_receive(&self, came: bool) {
        match came {
            true => self.0.last_receive.store(1, Relaxed),
            false => _ = self.0.last_receive.cmpxchg(0, -1, Relaxed),
        }
    }

    pub(crate) fn quirks(&self) -> Quirks {
        self.0.quirks
    }

    pub(crate) fn disconnects(&self) -> &Atomic<u32> {
        &self.0.disconnects
    }

    /// Has `user` told of the device's removal, until [`Self::detach`].
    pub(crate) fn attach(&self, user: Arc<dyn DeviceUser>) -> Result {
        let mut users = self.0.users.lock();
        let users = Option::as_mut(&mut users).ok_or(ENODEV)?;
        users.try_create_and_insert(key_of(&*user), user, GFP_KERNEL)?;
        Ok(())
    }

    pub(crate) fn detach(&self, user: &dyn DeviceUser) {
        if let Some(users) = &mut *self.0.users.lock() {
            users.remove(&key_of(user));
        }
    }

    /// Tells the users that the device is going, and refuses new ones.
    pub(crate) fn announce_removal(&self) {
        let users = self.0.users.lock().take();
        for user in users.iter().flat_map(RBTree::values) {
            user.device_removed();
        }
    }
}

/// How a port carries RDMA.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Transport {
    /// Native InfiniBand.
    InfiniBand,
    /// InfiniBand's transport and CM over Ethernet.
    Roce,
    /// RDMA over TCP.
    Iwarp,
}

/// A port of a [`Device`], and a handle to that device.
///
/// # Invariants
///
/// `number` is valid for `device`.
#[derive(Clone, PartialEq)]
pub struct Port {
    device: Device,
    number: u32,
}

impl Port {
    /// The port's device.
    #[inline]
    pub fn device(&self) -> &Device {
        &self.device
    }

    /// The port's number, counted from 1.
    #[inline]
    pub fn number(&self) -> u32 {
        self.number
    }

    /// The name of the port's netdev, which is empty if the host's namespace has none.
    pub fn netdev_name(&self) -> Text<17> {
        let mut name = [0; 16];
        // SAFETY: The device is alive and has this port, and the name has `IFNAMSIZ` bytes.
        unsafe {
            sys::ib_port_host_netdev_name(self.device().as_raw(), self.number(), name.as_mut_ptr())
        };
        Text::from_bytes(&name)
    }

    /// How the port carries RDMA.
    pub fn transport(&self) -> Transport {
        let raw = self.device.as_raw();
        // SAFETY: The device is alive, and the port is valid.
        unsafe {
            if sys::rdma_protocol_iwarp(raw, self.number) {
                Transport::Iwarp
            } else if sys::rdma_protocol_ib(raw, self.number) {
                Transport::InfiniBand
            } else {
                Transport::Roce
            }
        }
    }

    /// The port's first GID.
    pub fn gid(&self) -> Result<[u8; 16]> {
        self.gid_at(0)
    }

    pub(crate) fn gid_at(&self, index: u16) -> Result<[u8; 16]> {
        let mut gid = sys::ib_gid::default();
        // SAFETY: The device is alive, and `gid` is writable.
        to_result(unsafe {
            sys::rdma_query_gid(self.device.as_raw(), self.number, index.into(), &mut gid)
        })?;
        // SAFETY: Every member of the union is the same 16 bytes.
        Ok(unsafe { gid.raw })
    }

    /// The most bytes of payload in one packet.
    pub fn mtu(&self) -> Result<u32> {
        let mut attributes = sys::ib_port_attr::default();
        // SAFETY: The device is alive, the port is valid, and the attributes are writable.
        to_result(unsafe {
            sys::ib_query_port(self.device.as_raw(), self.number, &mut attributes)
        })?;
        // SAFETY: The shim only maps numbers.
        Ok(limit(unsafe {
            sys::ib_mtu_enum_to_int(attributes.active_mtu)
        }))
    }

    /// The limits that queues on this port are sized by.
    pub fn limits(&self) -> Limits {
        // SAFETY: The device is alive, and the port is valid.
        unsafe { limits_of(self.device.as_raw(), self.number) }
    }

    pub(crate) fn depth_events(&self) -> depth::Events {
        // SAFETY: The device is alive, and the port is valid.
        unsafe { depth_events_of(self.device.as_raw(), self.number) }
    }

    /// The read depths that a QP with `send_wr` slots can have here.
    pub fn read_capacity(&self, send_wr: u32) -> Depths {
        read_capacity_of(self.device.attributes(), send_wr)
    }
}

/// The attributes' integer types differ between kernel versions. A negative limit counts as 0.
pub(crate) fn limit(value: impl TryInto<u32>) -> u32 {
    value.try_into().unwrap_or(0)
}

/// [`Port::read_capacity`] for a device that the caller holds by other means.
pub fn read_capacity_of(attributes: &sys::ib_device_attr, send_wr: u32) -> Depths {
    let (issue, serve) = (attributes.max_qp_init_rd_atom, attributes.max_qp_rd_atom);
    Depths::capacity(limit(issue), limit(serve), send_wr)
}

/// What the CM's events on a port say about read depths.
///
/// # Safety
///
/// As for [`limits_of`].
pub unsafe fn depth_events_of(device: *mut sys::ib_device, port: u32) -> depth::Events {
    // SAFETY: `device` is registered, and `port` is one of its ports.
    match unsafe {
        (
            sys::rdma_protocol_iwarp(device, port),
            sys::ib_driver_id(device),
        )
    } {
        (false, _) => depth::Events::Exact,
        (true, sys::RDMA_DRIVER_SIW) => depth::Events::ReplySwapped,
        (true, sys::RDMA_DRIVER_IRDMA) => depth::Events::Neither,
        (true, _) => depth::Events::RequestOnly,
    }
}

/// [`Port::limits`] for a device that the caller holds by other means.
///
/// # Safety
///
/// `device` must be a registered device, and `port` one of its ports.
pub unsafe fn limits_of(device: *mut sys::ib_device, port: u32) -> Limits {
    // SAFETY: `device` is registered, so `attrs` is constant, and `port` is one of its ports.
    let (attributes, iwarp, slots_per_context) = unsafe {
        (
            &(*device).attrs,
            sys::rdma_protocol_iwarp(device, port),
            sys::rdma_rw_max_send_wr(device, port, 1, 0),
        )
    };
    Limits {
        max_qp_wr: limit(attributes.max_qp_wr),
        max_cqe: limit(attributes.max_cqe),
        max_send_sge: limit(attributes.max_send_sge),
        max_read_sge: limit(attributes.max_sge_rd),
        pages_per_mr: attributes
            .max_fast_reg_page_list_len
            .min(RW_MAX_PAGES_PER_MR),
        page_size: PAGE_SIZE as u32,
        registration: if iwarp {
            // Even with `force_mr`: `rdma_rw` would leave the source of a WRITE open to the peer
            // until its MR is used again, which can be after the pages are freed.
            Registration::Reads
        } else if attributes.max_sgl_rd > 0 {
            Registration::Optional
        } else if slots_per_context > 1 {
            // Nothing but `force_mr` is left to explain the slots for registering.
            Registration::Always
        } else {
            Registration::Never
        },
    }
}

// SPDX-License-Identifier: GPL-2.0

//! RDMA devices and their ports, and learning when they come and go.
//!
//! Lock order: `WATCHERS`, then `DEVICES` or a device's `connections`, then a connection's events.

use crate::cm::events::Events;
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
    types::Opaque,
};
use logic::{
    depth::{self, Depths},
    sizing::{Limits, Registration},
};
use support::{
    global::Global,
    text::{Escaped, Text},
    wait_group::{Member, WaitGroup},
};

/// The most pages that `rdma_rw` puts in an MR, whatever the device allows.
const RW_MAX_PAGES_PER_MR: u32 = 256;

static DEVICES: Global<KVec<(Device, WaitGroup)>> = Global::new(KVec::new);
static WATCHERS: Global<KVec<Arc<dyn Watcher>>> = Global::new(KVec::new);

/// # Invariants
///
/// `raw` stays usable while this exists, because its removal waits for `_member`.
#[pin_data]
struct Inner {
    raw: *mut sys::ib_device,
    virtual_dma: bool,
    /// 0 unless it bounces.
    bounce_size: u64,
    /// Whether it reports the last receive of a queue pair: 0 until that is known, then 1 or -1.
    last_receive: Atomic<i32>,
    /// Unanswered disconnect requests.
    disconnects: Atomic<u32>,
    /// Who to tell of the removal, by address. `None` once it has begun.
    #[pin]
    connections: Mutex<Option<RBTree<usize, Arc<Events>>>>,
    _member: Member,
}

// SAFETY: The verbs may be called on a device from any thread.
unsafe impl Send for Inner {}
// SAFETY: And from several at once.
unsafe impl Sync for Inner {}

/// A handle to an RDMA device.
///
/// The device's removal waits until every handle, and everything made from one, is dropped. Keep a
/// handle only in a connection, which is told of the removal, or under a [`Watch`].
#[derive(Clone)]
pub struct Device(Arc<Inner>);

impl PartialEq for Device {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Device {
    /// The handle for `raw`, unless its removal has begun.
    pub(crate) fn find(raw: *mut sys::ib_device) -> Result<Self> {
        let devices = DEVICES.lock();
        let found = devices.iter().find(|(device, _)| device.as_raw() == raw);
        found.map(|(device, _)| device.clone()).ok_or(ENODEV)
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

    /// The number that `rdma dev` shows, which outlasts a change of name.
    pub fn index(&self) -> u32 {
        // SAFETY: The device is alive, and its index never changes.
        unsafe { (*self.as_raw()).index }
    }

    /// The device's GUID.
    pub fn node_guid(&self) -> u64 {
        // SAFETY: The device is alive.
        u64::from_be(unsafe { (*self.as_raw()).node_guid })
    }

    /// The port with this number, counted from 1.
    pub fn port(&self, number: u32) -> Result<Port> {
        // SAFETY: The device is alive.
        if !unsafe { sys::rdma_is_port_valid(self.as_raw(), number) } {
            return Err(EINVAL);
        }
        let device = self.clone();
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

    /// Whether it may report that a queue pair will take no more from a shared receive queue.
    pub(crate) fn may_report_last_receive(&self) -> bool {
        // SAFETY: The device is alive.
        let driver = unsafe { sys::ib_driver_id(self.as_raw()) };
        !matches!(driver, sys::RDMA_DRIVER_QEDR | sys::RDMA_DRIVER_IRDMA)
            && self.0.last_receive.load(Relaxed) >= 0
    }

    /// Notes whether such a report has come. A device that has made one is always waited for.
    pub(crate) fn note_last_receive(&self, came: bool) {
        match came {
            true => self.0.last_receive.store(1, Relaxed),
            false => _ = self.0.last_receive.cmpxchg(0, -1, Relaxed),
        }
    }

    pub(crate) fn is_siw(&self) -> bool {
        // SAFETY: The device is alive.
        unsafe { sys::ib_driver_id(self.as_raw()) == sys::RDMA_DRIVER_SIW }
    }

    pub(crate) fn is_rxe(&self) -> bool {
        // SAFETY: The device is alive.
        unsafe { sys::ib_driver_id(self.as_raw()) == sys::RDMA_DRIVER_RXE }
    }

    pub(crate) fn disconnects(&self) -> &Atomic<u32> {
        &self.0.disconnects
    }

    /// Has `events` told of the device's removal, until [`Self::detach`].
    pub(crate) fn attach(&self, events: &Arc<Events>) -> Result {
        let mut connections = self.0.connections.lock();
        let connections = connections.as_mut().get_mut().as_mut().ok_or(ENODEV)?;
        connections.try_create_and_insert(
            Arc::as_ptr(events).addr(),
            events.clone(),
            GFP_KERNEL,
        )?;
        Ok(())
    }

    pub(crate) fn detach(&self, events: &Arc<Events>) {
        if let Some(connections) = &mut *self.0.connections.lock() {
            connections.remove(&Arc::as_ptr(events).addr());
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

    /// The name of the port's netdev, which is empty if it has none.
    pub fn netdev_name(&self) -> Text<17> {
        let mut name = [0; 16];
        // SAFETY: The device is alive and has this port, and the name has `IFNAMSIZ` bytes.
        unsafe {
            sys::ib_port_netdev_name(self.device().as_raw(), self.number(), name.as_mut_ptr())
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

    /// The read depths that a queue pair with `send_wr` slots can have here.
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
    // SAFETY: By the caller's promise.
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
    // SAFETY: By the caller's promise.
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

/// Learns of devices. Calls never overlap and may sleep, but must not make or drop a [`Watch`].
pub trait Watcher: Send + Sync + 'static {
    /// `device` is ready for use.
    fn added(&self, device: &Device);

    /// `device` is going, or the watch is. Let go of everything made from it.
    fn removed(&self, device: &Device);
}

/// Keeps a [`Watcher`] informed, starting with the devices that are there.
pub struct Watch(Arc<dyn Watcher>);

impl Watch {
    /// Starts to inform `watcher`.
    pub fn new(watcher: Arc<dyn Watcher>) -> Result<Self> {
        let mut watchers = WATCHERS.lock();
        watchers.push(watcher.clone(), GFP_KERNEL)?;
        for_each_device(|device| watcher.added(device));
        Ok(Self(watcher))
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        let mut watchers = WATCHERS.lock();
        if let Some(index) = watchers.iter().position(|w| Arc::ptr_eq(w, &self.0)) {
            let _ = watchers.remove(index);
        }
        for_each_device(|device| self.0.removed(device));
    }
}

/// Whether any device is an iWARP one.
pub(crate) fn any_is_iwarp() -> bool {
    let is_iwarp = |device: &Device| {
        device
            .ports()
            .any(|port| port.transport() == Transport::Iwarp)
    };
    DEVICES.lock().iter().any(|(device, _)| is_iwarp(device))
}

/// Calls `visit` with each device. None comes or goes meanwhile. Not for a [`Watcher`] to call.
pub fn each(visit: impl FnMut(&Device)) {
    let _watchers = WATCHERS.lock();
    for_each_device(visit);
}

/// The caller holds `WATCHERS`, which keeps the list still while `DEVICES` is free for lookups.
fn for_each_device(mut visit: impl FnMut(&Device)) {
    (0..)
        .map_while(|index| {
            DEVICES
                .lock()
                .get(index)
                .map(|entry: &(Device, _)| entry.0.clone())
        })
        .for_each(|device| visit(&device));
}

/// Our registration with the RDMA core, which reports devices through it.
pub(crate) struct Client(Pin<KBox<Opaque<sys::ib_client>>>);

// SAFETY: A client may be unregistered from any thread.
unsafe impl Send for Client {}
// SAFETY: There are no operations on a shared reference.
unsafe impl Sync for Client {}

impl Client {
    pub(crate) fn register() -> Result<Self> {
        let client = sys::ib_client {
            name: c"rdma_cmx".as_char_ptr(),
            add: Some(Self::add),
            remove: Some(Self::remove),
            ..Default::default()
        };
        let client = KBox::pin(Opaque::new(client), GFP_KERNEL)?;
        // SAFETY: The client stays in place until `drop` has unregistered it.
        to_result(unsafe { sys::ib_register_client(client.get()) })?;
        Ok(Self(client))
    }

    /// # Safety
    ///
    /// Only for the RDMA core to call, which later calls [`Self::remove`].
    unsafe extern "C" fn add(raw: *mut sys::ib_device) -> c_int {
        kernel::error::from_result(|| {
            let users = WaitGroup::new()?;
            let member = users.join();
            // SAFETY: The core passes a live device.
            let (virtual_dma, bounce_size) =
                unsafe { (sys::ib_uses_virt_dma(raw), sys::ib_dma_bounce_size(raw)) };
            // INVARIANT: The core calls `remove` before the device goes, and that drops `users`.
            let inner = pin_init!(Inner {
                raw,
                virtual_dma,
                bounce_size,
                last_receive: Atomic::new(0),
                disconnects: Atomic::new(0),
                connections <- new_mutex!(Some(RBTree::new())),
                _member: member,
            });
            let device = Device(Arc::pin_init(inner, GFP_KERNEL)?);
            let watchers = WATCHERS.lock();
            {
                let mut devices = DEVICES.lock();
                // Reserved first: a failed push would drop `users`, which waits for `device`.
                devices.reserve(1, GFP_KERNEL)?;
                let _ = devices.push_within_capacity((device.clone(), users));
            }
            watchers.iter().for_each(|watcher| watcher.added(&device));
            Ok(0)
        })
    }

    /// # Safety
    ///
    /// Only for the RDMA core to call.
    unsafe extern "C" fn remove(raw: *mut sys::ib_device, _data: *mut c_void) {
        let watchers = WATCHERS.lock();
        let entry = {
            let mut devices = DEVICES.lock();
            let index = devices.iter().position(|entry| entry.0.as_raw() == raw);
            index.and_then(|index| devices.remove(index).ok())
        };
        let Some((device, users)) = entry else {
            return;
        };
        // The CM reports the removal only after we return, which is too late for our users.
        let connections = device.0.connections.lock().take();
        for events in connections.iter().flat_map(RBTree::values) {
            events.device_removed();
        }
        watchers.iter().for_each(|watcher| watcher.removed(&device));
        drop((watchers, device));
        drop(users);
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        // SAFETY: The client is registered.
        unsafe { sys::ib_unregister_client(self.0.get()) };
        // Statics are never dropped, so free what the emptied lists have allocated.
        let (mut watchers, mut devices) = (WATCHERS.lock(), DEVICES.lock());
        if watchers.is_empty() && devices.is_empty() {
            (*watchers, *devices) = (KVec::new(), KVec::new());
        }
    }
}

// SPDX-License-Identifier: GPL-2.0

//! A listening id of the RDMA CM.

use super::backlog::Backlog;
use crate::{
    cm::{
        events::{Events, PrivateData},
        id::{self, Raw},
        request::{Contents, Origin},
    },
    hotplug,
    quirks::MIN_KERNEL_BACKLOG,
    Port, Transport,
};
use core::{
    net::{Ipv6Addr, SocketAddr},
    ptr,
};
use kernel::{
    error::{from_result, to_result},
    prelude::*,
    sync::{
        atomic::{Acquire, Atomic, AtomicFlag, Full, Release},
        Arc,
    },
};
use logic::depth::Depths;
use support::{
    net::{to_sockaddr, Net},
    text::Text,
    work::Waker,
};

/// The devices that an id may listen on.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Devices {
    Any,
    /// InfiniBand and RoCE.
    Ib,
    Iwarp,
}

/// A listening id.
pub(super) struct Listening {
    socket: Arc<ListenContext>,
    gid: Option<GidEntry>,
}

/// The entry of a GID table that an id was bound by. It does not hold the device.
#[derive(Clone, Copy)]
struct GidEntry {
    device: usize,
    port: u32,
    index: u16,
    gid: [u8; 16],
}

impl GidEntry {
    /// # Safety
    ///
    /// `id` must be alive, and bound.
    unsafe fn of(id: *mut sys::rdma_cm_id) -> Option<Self> {
        // SAFETY: The id holds its entry, which never changes. A GID is any 16 bytes.
        let (entry, gid) = unsafe {
            let entry = (*id).route.addr.dev_addr.sgid_attr.as_ref()?;
            (entry, entry.gid.raw)
        };
        Some(Self {
            device: entry.device.addr(),
            port: entry.port_num,
            index: entry.index,
            gid,
        })
    }

    fn is_there(&self) -> bool {
        let device = hotplug::find(ptr::without_provenance_mut(self.device));
        let gid = device.and_then(|device| device.port(self.port)?.gid_at(self.index));
        gid == Ok(self.gid)
    }
}

impl Listening {
    /// Listens on `address`. `keeper` is woken if the id [goes stale](Self::is_stale).
    pub(super) fn new(
        net: &Net,
        address: SocketAddr,
        devices: Devices,
        backlog: &Arc<Backlog>,
        keeper: Option<&Waker>,
    ) -> Result<Self> {
        let socket = ListenContext {
            id: Atomic::new(ptr::null_mut()),
            is_stale: AtomicFlag::new(false),
            keeper: keeper.cloned(),
            backlog: backlog.clone(),
        };
        let socket = Arc::new(socket, GFP_KERNEL)?;
        // The CM lets no address share its port with a wildcard, whatever their devices. iWARP has
        // no port spaces on the wire, so its ids can keep out of the way in another.
        let (port_space, node_type) = match devices {
            Devices::Any => (sys::RDMA_PS_TCP, sys::RDMA_NODE_UNSPECIFIED),
            Devices::Ib => (sys::RDMA_PS_TCP, sys::RDMA_NODE_IB_CA),
            Devices::Iwarp => (sys::RDMA_PS_IB, sys::RDMA_NODE_RNIC),
        };
        // SAFETY: The socket is kept until the id is destroyed, here or by the result.
        let id = unsafe {
            id::create(
                net,
                port_space,
                ListenContext::handler,
                Arc::as_ptr(&socket).cast(),
            )
        }?;
        let mut address = to_sockaddr(address);
        let queued = backlog.limit().max(MIN_KERNEL_BACKLOG);
        let mut listen = || {
            // SAFETY: The id is ours until it is published, and the address outlives the call.
            unsafe {
                to_result(sys::rdma_restrict_node_type(id, node_type as u8))?;
                to_result(sys::rdma_set_afonly(id, 1))?;
                to_result(sys::rdma_bind_addr(id, (&raw mut address).cast()))?;
                to_result(sys::rdma_listen(id, queued as c_int))?;
            }
            // SAFETY: `rdma_bind_addr()` has bound `id`, which is ours until it is published.
            let gid = unsafe { GidEntry::of(id) };
            let published = socket.id.cmpxchg(ptr::null_mut(), id, Full);
            published.map(|_| gid).or(Err(ENODEV))
        };
        // SAFETY: The id was not published, so it is still ours.
        let gid = listen().inspect_err(|_| unsafe { sys::rdma_destroy_id(id) })?;
        let gid = gid.filter(|_| devices == Devices::Any);
        Ok(Self { socket, gid })
    }

    /// Whether its device has gone, or its address has failed over to another.
    pub(super) fn is_stale(&self) -> bool {
        // The CM reports a failover only if that changes the MAC address.
        self.socket.is_stale.load(Acquire) || self.gid.is_some_and(|gid| !gid.is_there())
    }
}

impl Drop for Listening {
    fn drop(&mut self) {
        let id = self.socket.id.xchg(ListenContext::REMOVED, Full);
        if id == ListenContext::REMOVED {
            // The handler has taken the id at `DEVICE_REMOVAL`, and may still be running. It must
            // have left our code before an unload.
            // SAFETY: This thread may sleep.
            unsafe { sys::wait_for_preempted_tasks() };
        } else {
            // SAFETY: The swap made the id ours. Our handler does not run afterwards.
            unsafe { sys::rdma_destroy_id(id) };
        }
    }
}

/// The context of a listening id's handler.
struct ListenContext {
    /// The id once it listens. Whoever swaps it out destroys it.
    id: Atomic<*mut sys::rdma_cm_id>,
    is_stale: AtomicFlag,
    keeper: Option<Waker>,
    backlog: Arc<Backlog>,
}

impl ListenContext {
    /// Stands in `id` once the device of a bound address has gone.
    const REMOVED: *mut sys::rdma_cm_id = ptr::dangling_mut();

    fn go_stale(&self) {
        self.is_stale.store(true, Release);
        if let Some(keeper) = &self.keeper {
            keeper.wake();
        }
    }

    /// # Safety
    ///
    /// Only for the CM to call, for an id whose context is a `ListenContext`.
    unsafe extern "C" fn handler(
        id: *mut sys::rdma_cm_id,
        event: *mut sys::rdma_cm_event,
    ) -> c_int {
        // SAFETY: A listening id has its socket as the context, and hands that down to new ids.
        let (socket, event) = unsafe { (&*(*id).context.cast::<Self>(), &*event) };
        match event.event {
            sys::RDMA_CM_EVENT_CONNECT_REQUEST => {
                // SAFETY: This is a request's new id, with its event.
                from_result(|| unsafe { socket.request(id, &event.param.conn).map(|()| 0) })
            }
            sys::RDMA_CM_EVENT_ADDR_CHANGE => {
                socket.go_stale();
                0
            }
            sys::RDMA_CM_EVENT_DEVICE_REMOVAL => {
                socket.go_stale();
                // Anything but 0 has the CM destroy the id. The socket may be freed after the swap.
                (socket.id.xchg(Self::REMOVED, Full) == id).into()
            }
            _ => 0,
        }
    }

    /// # Safety
    ///
    /// `id` and `param` must be those of the connect request that is being handled.
    unsafe fn request(&self, id: *mut sys::rdma_cm_id, param: &sys::rdma_conn_param) -> Result {
        // SAFETY: The CM holds `id` and its `handler_mutex` during the handler, and has set
        // `device` and `port_num`.
        let port = unsafe { hotplug::find((*id).device)?.port((*id).port_num) }?;
        // SAFETY: `id` is the new id of this request, on `port`, and `param.private_data` has
        // `private_data_len` bytes.
        let (origin, netdev, data) = unsafe {
            let data = PrivateData::copy(param.private_data, param.private_data_len);
            (origin(id, &port)?, netdev_name(id), data)
        };
        let reported = Depths {
            initiator: param.initiator_depth,
            responder: param.responder_resources,
        };
        let offer = (port.depth_events()).offer(reported, port.read_capacity(u32::MAX));
        let contents = Contents {
            port,
            origin,
            netdev,
            data,
            offer,
            // SAFETY: The id of a request owns its `path_rec`, which is null on iWARP.
            path_mtu: unsafe { (*id).route.path_rec.as_ref() }.map_or(0, |path| path.mtu),
        };
        // SAFETY: `id` is the new id of this request, and `rdma_cm_handler` expects an `Events` as
        // its `context`.
        unsafe {
            self.backlog.admit(Raw::Rdma(id), contents, |events| {
                (*id).context = events.cast_mut().cast();
                (*id).event_handler = Some(Events::rdma_cm_handler);
            })
        }
    }
}

/// Where the request of `id` came from.
///
/// # Safety
///
/// `id` must be the new id of the request that is being handled, on `port`.
unsafe fn origin(id: *mut sys::rdma_cm_id, port: &Port) -> Result<Origin> {
    // SAFETY: The CM holds `id` during the handler, and set its addresses before it.
    let (mut local, mut peer) = unsafe { id::addresses(id) }.ok_or(EAFNOSUPPORT)?;
    if port.transport() == Transport::Roce {
        // Those are only what the sender wrote into the private data of its REQ. Packets go between
        // the GIDs of the path.
        // SAFETY: The CM gives the id of every request on RoCE a path. A GID is any 16 bytes.
        let (ours, theirs) = unsafe {
            let path = (*id).route.path_rec;
            ((*path).sgid.raw, (*path).dgid.raw)
        };
        local.set_ip(Ipv6Addr::from(ours).to_canonical());
        peer.set_ip(Ipv6Addr::from(theirs).to_canonical());
    }
    Ok(Origin::Ip { local, peer })
}

/// # Safety
///
/// `id` must be alive.
unsafe fn netdev_name(id: *mut sys::rdma_cm_id) -> Text<17> {
    let mut name = [0; 16];
    // SAFETY: The id holds its namespace, and the name has `IFNAMSIZ` bytes.
    unsafe { sys::rdma_bound_netdev_name(&raw const (*id).route.addr.dev_addr, name.as_mut_ptr()) };
    Text::from_bytes(&name)
}

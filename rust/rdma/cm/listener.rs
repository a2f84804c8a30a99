// SPDX-License-Identifier: GPL-2.0

//! Listening, with a backlog that works on every transport.

use super::{
    events::{Events, PrivateData},
    id::{self, Id, Raw},
    request::{Contents, Origin, Pending, Request},
};
use crate::{settings, stats, Device, Port, Transport};
use core::{
    net::{Ipv4Addr, Ipv6Addr, SocketAddr},
    ptr,
};
use kernel::{
    error::{from_err_ptr, from_result, to_result},
    prelude::*,
    sync::{
        atomic::{Atomic, Full},
        Arc,
    },
};
use logic::depth::Depths;
use support::{
    net::{to_sockaddr, Net},
    quota::Quota,
    work::Queue,
};

/// How many requests of one listener are worked on at once.
const CONCURRENT_ACCEPTS: u8 = 32;

/// The least that iWARP's own queue in front of our backlog holds. siw leaves a connection that
/// overflows it unanswered, and takes that connection's close for the listener's.
const MIN_KERNEL_BACKLOG: u32 = 1024;

/// Answers a [`Listener`]'s requests.
pub trait Acceptor: Send + Sync + 'static {
    /// Handles one request. It runs beside up to 31 others, outside the CM's handler, and may
    /// sleep. It must not drop the listener.
    fn request(&self, request: Request);
}

struct Backlog {
    // Dropped first, which waits for the requests that are being worked on.
    queue: Queue,
    acceptor: Arc<dyn Acceptor>,
    places: Quota,
    limit: Option<u32>,
}

impl Backlog {
    fn new(acceptor: Arc<dyn Acceptor>, limit: Option<u32>) -> Result<Arc<Self>> {
        if limit.is_some_and(|limit| !settings::LISTEN_BACKLOG.range().contains(&limit)) {
            return Err(EINVAL);
        }
        let backlog = Self {
            queue: Queue::unbound(c"rdma_cmx_accept", CONCURRENT_ACCEPTS)?,
            acceptor,
            places: Quota::new()?,
            limit,
        };
        Ok(Arc::new(backlog, GFP_KERNEL)?)
    }

    fn limit(&self) -> u32 {
        self.limit.unwrap_or_else(|| settings::LISTEN_BACKLOG.get())
    }

    /// Queues a request for the acceptor.
    ///
    /// On an error, the handler must return it, and the CM destroys the id. `ENOMEM` makes
    /// InfiniBand and RoCE do that without a reject, so that the peer tries again.
    ///
    /// # Safety
    ///
    /// `raw` must be the new id of the request that is being handled, on the port in `contents`.
    /// `redirect` must make it report to the events that it is given.
    unsafe fn admit(
        &self,
        raw: Raw,
        contents: Contents,
        redirect: impl FnOnce(*const Events),
    ) -> Result {
        let Some(place) = self.places.take(self.limit()) else {
            stats::BACKLOG_OVERFLOWS.increment();
            return Err(ENOMEM);
        };
        let pending = Pending::new(contents.offer, place);
        let (device, events) = (contents.port.device().clone(), Events::new()?);
        let contents = KBox::new(contents, GFP_KERNEL)?;
        device.attach(&events)?;
        redirect(Arc::as_ptr(&events));
        let (acceptor, moved) = (self.acceptor.clone(), events.clone());
        // The id has no owner until the work runs, so dropping the work does not destroy it.
        let work = move || {
            // SAFETY: The work was queued, so the handler returns 0 and leaves the id to us.
            let id = unsafe { Id::adopt(raw, moved, contents.port.clone()) };
            acceptor.request(Request::new(id, pending, contents));
        };
        // No event follows a request that the handler refuses, so the id may lose its context.
        self.queue
            .spawn(work)
            .inspect_err(|_| device.detach(&events))
    }
}

/// A listening RDMA CM id, and its handler's context.
struct Socket {
    /// The id once it listens. Whoever swaps it out destroys it.
    id: Atomic<*mut sys::rdma_cm_id>,
    backlog: Arc<Backlog>,
}

impl Socket {
    /// Stands in `id` once the device of a bound address has gone.
    const REMOVED: *mut sys::rdma_cm_id = ptr::dangling_mut();

    fn listen(net: &Net, address: SocketAddr, backlog: &Arc<Backlog>) -> Result<Listening> {
        let socket = Self {
            id: Atomic::new(ptr::null_mut()),
            backlog: backlog.clone(),
        };
        let socket = Arc::new(socket, GFP_KERNEL)?;
        // SAFETY: The socket is kept until the id is destroyed, here or by `Listening`.
        let id = unsafe { id::create(net, Self::handler, Arc::as_ptr(&socket).cast()) }?;
        let mut address = to_sockaddr(address);
        let queued = backlog.limit().max(MIN_KERNEL_BACKLOG);
        let mut listen = || {
            // SAFETY: The id is ours until it is published, and the address outlives the call.
            unsafe {
                // siw resets IPv4 connections to a dual-stack listener, so each family has its own.
                to_result(sys::rdma_set_afonly(id, 1))?;
                to_result(sys::rdma_bind_addr(id, (&raw mut address).cast()))?;
                to_result(sys::rdma_listen(id, queued as c_int))?;
            }
            socket
                .id
                .cmpxchg(ptr::null_mut(), id, Full)
                .map_err(|_| ENODEV)
        };
        if let Err(error) = listen() {
            // SAFETY: The id was not published, so it is still ours.
            unsafe { sys::rdma_destroy_id(id) };
            return Err(error);
        }
        Ok(Listening::Rdma(socket))
    }

    /// # Safety
    ///
    /// Only for the CM to call, for an id whose context is a `Socket`.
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
            // Anything but 0 has the CM destroy the id. The socket may be freed after the swap.
            sys::RDMA_CM_EVENT_DEVICE_REMOVAL => (socket.id.xchg(Self::REMOVED, Full) == id).into(),
            _ => 0,
        }
    }

    /// # Safety
    ///
    /// `id` and `param` must be those of the connect request that is being handled.
    unsafe fn request(&self, id: *mut sys::rdma_cm_id, param: &sys::rdma_conn_param) -> Result {
        // SAFETY: By the caller's promise. The handler has the id to itself.
        unsafe {
            let port = Device::find((*id).device)?.port((*id).port_num)?;
            let reported = Depths {
                initiator: param.initiator_depth,
                responder: param.responder_resources,
            };
            let contents = Contents {
                origin: origin(id, &port)?,
                data: PrivateData::copy(param.private_data, param.private_data_len),
                offer: port
                    .depth_events()
                    .offer(reported, port.read_capacity(u32::MAX)),
                port,
            };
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
    // SAFETY: By the caller's promise.
    let (mut local, mut peer) = unsafe { id::addresses(id) }.ok_or(EAFNOSUPPORT)?;
    if port.transport() == Transport::Roce {
        // The sender wrote those into its private data. Packets go between the GIDs of the path.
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

/// The handler of a listening IB CM id, whose context is a [`Backlog`].
///
/// # Safety
///
/// Only for the CM to call, for such an id.
unsafe extern "C" fn ib_cm_handler(
    id: *mut sys::ib_cm_id,
    event: *const sys::ib_cm_event,
) -> c_int {
    // SAFETY: A new id inherits the context, and destroying the listening id waits for this call.
    // The event's kind says which member of its union holds, and that its pointers are valid.
    from_result(|| unsafe {
        let (backlog, event) = (&*(*id).context.cast::<Backlog>(), &*event);
        if event.event != sys::IB_CM_REQ_RECEIVED {
            return Err(EINVAL);
        }
        let param = &event.param.req_rcvd;
        if param.qp_type != sys::IB_QPT_RC {
            return Err(EINVAL);
        }
        let contents = Contents {
            port: Device::find((*id).device)?.port(param.port.into())?,
            origin: Origin::Gid((*param.primary_path).dgid.raw),
            data: PrivateData::copy(event.private_data, sys::IB_CM_REQ_PRIVATE_DATA_SIZE as u8),
            offer: Depths {
                initiator: param.initiator_depth,
                responder: param.responder_resources,
            },
        };
        backlog.admit(Raw::Ib(id), contents, |events| {
            (*id).context = events.cast_mut().cast();
            (*id).cm_handler = Some(Events::ib_cm_handler);
        })?;
        // Lets the CM ask a peer that repeats its request for patience. The id outlives this call
        // even if the acceptor has dropped it, as that waits for running handlers.
        sys::ib_prepare_cm_mra(id);
        Ok(0)
    })
}

enum Listening {
    Rdma(Arc<Socket>),
    Ib {
        id: *mut sys::ib_cm_id,
        _backlog: Arc<Backlog>,
        _device: Device,
    },
}

// SAFETY: An id may be destroyed from any thread.
unsafe impl Send for Listening {}
// SAFETY: There are no operations on a shared reference.
unsafe impl Sync for Listening {}

impl Drop for Listening {
    fn drop(&mut self) {
        match self {
            Self::Rdma(socket) => {
                let id = socket.id.xchg(Socket::REMOVED, Full);
                if id == Socket::REMOVED {
                    // The handler has won the swap, and must leave our code before an unload.
                    // SAFETY: This thread may sleep.
                    unsafe { sys::wait_for_preempted_tasks() };
                } else {
                    // SAFETY: The swap made the id ours. Our handler does not run afterwards.
                    unsafe { sys::rdma_destroy_id(id) };
                }
            }
            // SAFETY: The id is ours. No handler runs afterwards.
            Self::Ib { id, .. } => unsafe { sys::ib_destroy_cm_id(*id) },
        }
    }
}

/// Takes requests from the CM and hands them to an [`Acceptor`].
///
/// The backlog counts the requests that have been taken and not yet answered. Its limit is the
/// one given, or else the current `listen_backlog`. Past it, a request is dropped on InfiniBand
/// and RoCE, so that the peer sends it again, and rejected on iWARP.
///
/// Dropping the listener waits for the acceptor's calls, queued ones included.
pub struct Listener {
    _ids: [Option<Listening>; 2],
}

impl Listener {
    /// Listens on one address. Unless that is a wildcard, it stops when the address's device goes.
    pub fn bind(
        net: &Net,
        address: SocketAddr,
        backlog: Option<u32>,
        acceptor: Arc<dyn Acceptor>,
    ) -> Result<Self> {
        let id = Socket::listen(net, address, &Backlog::new(acceptor, backlog)?)?;
        Ok(Self {
            _ids: [Some(id), None],
        })
    }

    /// Listens on `port` of every IPv4 and IPv6 address, on present and future devices.
    pub fn bind_any(
        net: &Net,
        port: u16,
        backlog: Option<u32>,
        acceptor: Arc<dyn Acceptor>,
    ) -> Result<Self> {
        let backlog = Backlog::new(acceptor, backlog)?;
        // The two share one IB CM id, and the kernel waits for requests under way only when the
        // last of them is destroyed. That is to be the busier one, here and when a device goes.
        let v6 = match Socket::listen(net, (Ipv6Addr::UNSPECIFIED, port).into(), &backlog) {
            Err(error) if error == EAFNOSUPPORT => None,
            other => Some(other?),
        };
        let v4 = Socket::listen(net, (Ipv4Addr::UNSPECIFIED, port).into(), &backlog)?;
        Ok(Self {
            _ids: [v6, Some(v4)],
        })
    }

    /// Listens on `service_id` with the IB CM. Drop the listener when `device` is removed.
    pub fn bind_service(
        device: &Device,
        service_id: u64,
        backlog: Option<u32>,
        acceptor: Arc<dyn Acceptor>,
    ) -> Result<Self> {
        let backlog = Backlog::new(acceptor, backlog)?;
        let context = Arc::as_ptr(&backlog).cast_mut().cast();
        // SAFETY: `Listening` keeps the device and the context until it has destroyed the id.
        let id = from_err_ptr(unsafe {
            sys::ib_create_cm_id(device.as_raw(), Some(ib_cm_handler), context)
        })?;
        let listening = Listening::Ib {
            id,
            _backlog: backlog,
            _device: device.clone(),
        };
        // SAFETY: The id is alive.
        to_result(unsafe { sys::ib_cm_listen(id, service_id.to_be()) })?;
        Ok(Self {
            _ids: [Some(listening), None],
        })
    }
}

// SPDX-License-Identifier: GPL-2.0

//! An owned id of the RDMA CM or the IB CM, with the operations that both offer.

use super::events::Events;
use crate::{hotplug, qp::QpFactory, quirks::Socket, Pd, Port, Transport};
use core::{net::SocketAddr, ptr};
use kernel::{
    error::{from_err_ptr, to_result},
    prelude::*,
    sync::Arc,
};
use logic::depth::Depths;
use support::net::{from_sockaddr, Net};

/// `rnr_retry_count`, for which 7 means without end, and `retry_count`, for which it is the most.
const RETRIES: u8 = 7;

/// `min_rnr_timer`: 0.64 ms. The CM's own 655 ms would stall a peer that finds an SRQ empty.
const RNR_TIMER: u8 = 12;

#[derive(Clone, Copy)]
pub(super) enum Raw {
    Rdma(*mut sys::rdma_cm_id),
    Ib(*mut sys::ib_cm_id),
}

// SAFETY: The CM's functions may be called from any thread.
unsafe impl Send for Raw {}

/// # Invariants
///
/// We own `raw`, and its handler reports to `events`. An IB CM id has a `port`.
pub(crate) struct Id {
    raw: Raw,
    events: Arc<Events>,
    /// Once known. Its device tells `events` of its removal.
    port: Option<Port>,
}

/// The parameters of a REQ or a REP.
pub(super) fn parameters(data: &[u8], depths: Depths) -> Result<sys::rdma_conn_param> {
    Ok(sys::rdma_conn_param {
        private_data: data.as_ptr().cast(),
        private_data_len: u8::try_from(data.len())?,
        responder_resources: depths.responder,
        initiator_depth: depths.initiator,
        flow_control: 1,
        retry_count: RETRIES,
        rnr_retry_count: RETRIES,
        ..Default::default()
    })
}

/// Creates an RDMA CM id for connected QPs.
///
/// # Safety
///
/// `context` must be what `handler` expects, until the id is destroyed.
pub(super) unsafe fn create(
    net: &Net,
    port_space: sys::rdma_ucm_port_space,
    handler: unsafe extern "C" fn(*mut sys::rdma_cm_id, *mut sys::rdma_cm_event) -> c_int,
    context: *const c_void,
) -> Result<*mut sys::rdma_cm_id> {
    // SAFETY: The namespace is alive, the name is static, and the caller answers for the context.
    from_err_ptr(unsafe {
        sys::__rdma_create_kernel_id(
            net.as_raw(),
            Some(handler),
            context.cast_mut(),
            port_space,
            sys::IB_QPT_RC,
            c"rdma_cmx".as_char_ptr(),
        )
    })
}

/// The local and the remote address of `id`.
///
/// # Safety
///
/// `id` must be alive, and its addresses must not be changing.
pub(super) unsafe fn addresses(id: *mut sys::rdma_cm_id) -> Option<(SocketAddr, SocketAddr)> {
    // SAFETY: `id` is alive, and the caller has seen to it that nothing writes `route.addr`.
    let (local, peer) = unsafe { (&(*id).route.addr.src_addr, &(*id).route.addr.dst_addr) };
    from_sockaddr(local).zip(from_sockaddr(peer))
}

impl Id {
    /// An id to connect with.
    pub(super) fn new(net: &Net) -> Result<Self> {
        let events = Events::new()?;
        // SAFETY: The result holds the events until it has destroyed the id.
        let raw = unsafe {
            create(
                net,
                sys::RDMA_PS_TCP,
                Events::rdma_cm_handler,
                Arc::as_ptr(&events).cast(),
            )
        }?;
        // INVARIANT: `raw` is new, and has `events` as its `context`.
        Ok(Self {
            raw: Raw::Rdma(raw),
            events,
            port: None,
        })
    }

    /// Takes over the id of a request.
    ///
    /// # Safety
    ///
    /// `raw` must be the caller's to destroy, report to `events`, and be on `port`, whose device
    /// has `events` attached.
    pub(super) unsafe fn adopt(raw: Raw, events: Arc<Events>, port: Port) -> Self {
        let port = Some(port);
        // INVARIANT: The caller hands over `raw`, which reports to `events`, and `port` is set.
        Self { raw, events, port }
    }

    /// Looks up the port that address resolution has chosen.
    pub(super) fn find_port(&mut self) -> Result<Port> {
        let id = self.as_rdma_cm()?;
        // SAFETY: The id is alive, and these fields are fixed once its address is resolved.
        let (device, number) = unsafe { ((*id).device, (*id).port_num) };
        let port = hotplug::find(device)?.port(number)?;
        port.device().attach(self.events.clone())?;
        Ok(self.port.insert(port).clone())
    }

    #[inline]
    pub(super) fn events(&self) -> &Events {
        &self.events
    }

    pub(super) fn as_raw(&self) -> Raw {
        self.raw
    }

    pub(super) fn as_rdma_cm(&self) -> Result<*mut sys::rdma_cm_id> {
        match self.raw {
            Raw::Rdma(id) => Ok(id),
            Raw::Ib(_) => Err(EINVAL),
        }
    }

    /// The connection's TCP socket, if this host has one for it.
    ///
    /// # Safety
    ///
    /// The id must have come with a request, or have been established.
    pub(super) unsafe fn socket(&self) -> Option<Socket> {
        self.port
            .as_ref()
            .filter(|port| port.device().quirks().has_socket)?;
        // SAFETY: `self` owns the id, whose addresses are final once it has a request or is
        // established.
        unsafe { Socket::of(self.as_rdma_cm().ok()?) }
    }

    /// Accepts the request that this id came with.
    ///
    /// # Safety
    ///
    /// `qp` must be the id's QP.
    pub(super) unsafe fn accept(&self, qp: *mut sys::ib_qp, data: &[u8], depths: Depths) -> Result {
        let mut parameters = parameters(data, depths)?;
        match self.raw {
            Raw::Rdma(id) => {
                // SAFETY: The id is alive, and we are not in its handler, which holds this lock.
                to_result(unsafe {
                    sys::rdma_lock_handler(id);
                    let status = sys::rdma_accept(id, &mut parameters);
                    sys::rdma_unlock_handler(id);
                    status
                })?;
                // SAFETY: `rdma_accept()` has succeeded, so the id came with a request.
                if let Some(socket) = unsafe { self.socket() } {
                    socket.announce_unread();
                }
                Ok(())
            }
            Raw::Ib(id) => {
                // SAFETY: `self` owns `id`, and the caller promises that `qp` is its QP.
                let (qp_num, srq) = unsafe {
                    move_qp(id, qp, sys::IB_QPS_RTR, depths)?;
                    move_qp(id, qp, sys::IB_QPS_RTS, depths)?;
                    ((*qp).qp_num, (*qp).srq)
                };
                let mut reply = sys::ib_cm_rep_param {
                    qp_num,
                    private_data: parameters.private_data,
                    private_data_len: parameters.private_data_len,
                    responder_resources: depths.responder,
                    initiator_depth: depths.initiator,
                    flow_control: 1,
                    rnr_retry_count: RETRIES,
                    srq: u8::from(!srq.is_null()),
                    ..Default::default()
                };
                // SAFETY: The id is alive, and the data outlives the call.
                to_result(unsafe { sys::ib_send_cm_rep(id, &mut reply) })
            }
        }
    }

    /// Sends a REJ for the REQ that this id came with. If that fails, the drop sends one.
    pub(super) fn reject(&self, data: &[u8]) {
        let (reason, Ok(len)) = (sys::IB_CM_REJ_CONSUMER_DEFINED, u8::try_from(data.len())) else {
            return;
        };
        let data = data.as_ptr().cast();
        // SAFETY: The id is alive, and the data outlives the call.
        unsafe {
            match self.raw {
                Raw::Rdma(id) => sys::rdma_reject(id, data, len, reason as u8),
                Raw::Ib(id) => sys::ib_send_cm_rej(id, reason, ptr::null_mut(), 0, data, len),
            }
        };
    }

    /// Gives the record the `reason` of a [`Self::reject`] with `data` that is about to follow.
    pub(super) fn explain_reject(&self, data: &[u8], reason: &str) {
        if let Raw::Rdma(id) = self.raw {
            hooks::record::note_refusal(id, data, reason);
        }
    }

    /// Tells the CM that a message has arrived, so that it stops waiting for the RTU.
    pub(super) fn establish(&self) {
        if (self.port.as_ref()).is_none_or(|port| port.transport() == Transport::Iwarp) {
            return;
        }
        // SAFETY: `self` owns the id, which is not an iWARP one. Unless it waits for the RTU,
        // `cm_establish` fails and does nothing.
        unsafe {
            match self.raw {
                Raw::Rdma(id) => sys::rdma_notify(id, sys::IB_EVENT_COMM_EST),
                Raw::Ib(id) => sys::ib_cm_notify(id, sys::IB_EVENT_COMM_EST),
            }
        };
    }

    /// Sends a DREQ, which the CM repeats until the DREP. iWARP closes TCP.
    pub(super) fn disconnect(&self) -> Result {
        // SAFETY: The id is alive, and so is its QP, which outlives it.
        to_result(unsafe {
            match self.raw {
                Raw::Rdma(id) => sys::rdma_disconnect(id),
                Raw::Ib(id) => sys::ib_send_cm_dreq(id, ptr::null(), 0),
            }
        })
    }
}

impl QpFactory for Id {
    unsafe fn create(
        &self,
        pd: &Pd,
        attributes: &mut sys::ib_qp_init_attr,
    ) -> Result<*mut sys::ib_qp> {
        match self.raw {
            // SAFETY: `self` owns `id`, which the caller knows to have no QP, and `attributes` are
            // valid for `pd`.
            Raw::Rdma(id) => unsafe {
                to_result(sys::rdma_create_qp(id, pd.as_raw(), attributes))?;
                sys::rdma_set_min_rnr_timer(id, RNR_TIMER);
                Ok((*id).qp)
            },
            // SAFETY: `self` owns `id`, `attributes` are valid for `pd`, and `pd.owner()` outlives
            // the QP.
            Raw::Ib(id) => unsafe {
                attributes.port_num = self.port.as_ref().ok_or(EINVAL)?.number();
                let owner = pd.owner().as_char_ptr();
                let qp = from_err_ptr(sys::ib_create_qp_kernel(pd.as_raw(), attributes, owner))?;
                move_qp(id, qp, sys::IB_QPS_INIT, Depths::default()).inspect_err(|_| {
                    sys::ib_destroy_qp(qp);
                })?;
                Ok(qp)
            },
        }
    }
}

/// Moves the QP of an IB CM id to `state`, which the RDMA CM does for its own ids.
///
/// # Safety
///
/// Both must be alive.
unsafe fn move_qp(
    id: *mut sys::ib_cm_id,
    qp: *mut sys::ib_qp,
    state: sys::ib_qp_state,
    depths: Depths,
) -> Result {
    let mut mask = 0;
    let mut attributes = sys::ib_qp_attr {
        qp_state: state,
        ..Default::default()
    };
    // SAFETY: `id` is alive, and `attributes` and `mask` are ours to write.
    to_result(unsafe { sys::ib_cm_init_qp_attr(id, &mut attributes, &mut mask) })?;
    // The mask picks those that belong to this transition.
    attributes.max_dest_rd_atomic = depths.responder;
    attributes.max_rd_atomic = depths.initiator;
    attributes.min_rnr_timer = RNR_TIMER;
    // SAFETY: `qp` is alive, and `mask` names only what has been set in `attributes`.
    to_result(unsafe { sys::ib_modify_qp(qp, &mut attributes, mask) })
}

impl Drop for Id {
    /// `cm_destroy_id` sends what is still owed, once: a REJ, a DREQ or a DREP.
    fn drop(&mut self) {
        // SAFETY: The id is ours, and we are not in its handler. None runs afterwards.
        unsafe {
            match self.raw {
                Raw::Rdma(id) => sys::rdma_destroy_id(id),
                Raw::Ib(id) => sys::ib_destroy_cm_id(id),
            }
        }
        if let Some(port) = &self.port {
            port.device().detach(&*self.events);
        }
    }
}

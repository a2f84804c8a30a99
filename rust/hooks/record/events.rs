// SPDX-License-Identifier: GPL-2.0

//! The hooks that tell the record what the CM tells programs, and what it keeps from them.

use super::{
    entry::{Rejection, Subject},
    qp_errors::find_function,
    table::{note, ConnectionTable},
};
use crate::{
    id::{Device, Id},
    probe::{handler, Fprobe, Observer},
};
use core::{mem::transmute, ptr::null_mut};
use kernel::{error::from_err_ptr, prelude::*};
use logic::{
    record::{Attempt, Cause, CmaHeader, Diagnosis, Event, Failure, Side, PING_PORT},
    rules::RuleQuery,
};

static TRACEPOINTS: sys::cmx_observer = sys::cmx_observer {
    event: Some(event),
    event_done: Some(event_done),
    destroy: Some(destroy),
    no_listener: Some(no_listener),
};

pub(super) struct EventProbes {
    _tracepoints: Observer,
    _iwarp: Fprobe,
    /// `None` on a kernel that does not name `cma_ib_req_handler`.
    _requests: Option<Fprobe>,
}

impl EventProbes {
    /// # Safety
    ///
    /// No other may exist.
    pub(super) unsafe fn arm() -> Result<Self> {
        // SAFETY: Each handler is on the tracepoint that its contract names, and none sleeps. The
        // caller has no other observer.
        let _tracepoints = unsafe { Observer::attach(&TRACEPOINTS) }?;
        let upcall = iwarp_upcall()?.ok_or(ENOENT)?;
        // SAFETY: `upcall` is in iw_cm. `iwarp_event` is sound for it, and does not sleep.
        let _iwarp = unsafe { Fprobe::arm(handler!(iwarp_event as fn(_, _)), upcall) }?;
        let found = find_function(Some(c"rdma_cm"), c"cma_ib_req_handler");
        let _requests = found.and_then(|address| {
            let handlers = handler!(want_result, request_handled as fn(_, _));
            // SAFETY: `cma_ib_listen` passes this function of rdma_cm as an `ib_cm_handler`, so it
            // has that type. `request_handled` is sound for it, and does not sleep.
            unsafe {
                let function = transmute::<usize, sys::ib_cm_handler>(address)?;
                Fprobe::arm_with_exit(handlers, function).ok()
            }
        });
        Ok(Self {
            _tracepoints,
            _iwarp,
            _requests,
        })
    }
}

/// The function to which iWARP drivers report. It is not exported, but each id points to it.
fn iwarp_upcall() -> Result<sys::iw_event_handler> {
    // SAFETY: An idle `iw_cm_id` uses neither its device nor its handler, and this one is ours.
    unsafe {
        let id = from_err_ptr(sys::iw_create_cm_id(null_mut(), None, null_mut()))?;
        let upcall = (*id).event_handler;
        sys::iw_destroy_cm_id(id);
        Ok(upcall)
    }
}

/// # Safety
///
/// `data` must be null, or point to `len` bytes that do not change during `'a`.
pub(super) unsafe fn private_data<'a>(data: *const c_void, len: u8) -> &'a [u8] {
    if data.is_null() {
        return &[];
    }
    // SAFETY: `data` is not null, so it points to `len` bytes.
    unsafe { core::slice::from_raw_parts(data.cast(), len.into()) }
}

/// The RDMA CM is told that an iWARP connection has closed, but not by whom.
///
/// # Safety
///
/// Only at the entry of the [`iwarp_upcall`].
unsafe fn iwarp_event(id: *mut sys::iw_cm_id, event: *mut sys::iw_cm_event) {
    // SAFETY: The driver lends `event` to the call.
    if unsafe { (*event).event } == sys::IW_CM_EVENT_DISCONNECT {
        // SAFETY: The driver holds `id`. Its `context` may be gone, and is only a key.
        let key = unsafe { (*id).context }.addr();
        note(|table| table.step(key, Event::PeerCloses));
    }
}

/// # Safety
///
/// Only for the tracepoint `cm_event_handler`.
unsafe extern "C" fn event(id: *const sys::rdma_cm_id, event: *const sys::rdma_cm_event) {
    // SAFETY: `cma_cm_event_handler` holds both until the program's handler has returned.
    let (id, event) = unsafe { (Id::new(id), &*event) };
    let failed = |failure| Event::Failed(failure, event.status);
    let mut rejection = Rejection::default();
    let step = match event.event {
        sys::RDMA_CM_EVENT_CONNECT_REQUEST => {
            // SAFETY: The id of a request has its final `path_rec`, if it has one.
            return note(|table| requested(table, id, unsafe { id.path_mtu() }));
        }
        sys::RDMA_CM_EVENT_ADDR_RESOLVED => Event::AddressResolved,
        sys::RDMA_CM_EVENT_ADDR_ERROR => failed(Failure::Address),
        sys::RDMA_CM_EVENT_ROUTE_RESOLVED => Event::RouteResolved,
        sys::RDMA_CM_EVENT_ROUTE_ERROR => failed(Failure::Route),
        // A process that has its own QP gets only the first.
        sys::RDMA_CM_EVENT_CONNECT_RESPONSE | sys::RDMA_CM_EVENT_ESTABLISHED => Event::Established,
        sys::RDMA_CM_EVENT_CONNECT_ERROR => failed(Failure::Connect),
        sys::RDMA_CM_EVENT_UNREACHABLE => failed(Failure::Unreachable),
        sys::RDMA_CM_EVENT_REJECTED => {
            // SAFETY: This event has `param.conn`, whose private data lasts as long as it does.
            rejection.private_data = unsafe {
                let param = &event.param.conn;
                private_data(param.private_data, param.private_data_len)
            };
            if rejection.private_data.iter().all(|&byte| byte == 0) {
                failed(Failure::RejectedWithoutData)
            } else {
                failed(Failure::Rejected)
            }
        }
        sys::RDMA_CM_EVENT_DISCONNECTED => Event::Disconnected(event.status),
        sys::RDMA_CM_EVENT_DEVICE_REMOVAL => Event::DeviceRemoved,
        sys::RDMA_CM_EVENT_ADDR_CHANGE => return note(|table| table.bond_failed_over(id.key())),
        _ => return,
    };
    note(|table| {
        match step {
            Event::AddressResolved => table.get(id.key()).map(|connection| {
                connection.attempt.wire = id.wire();
                connection.subject.locate(id, Side::Connect);
            }),
            Event::RouteResolved => table.get(id.key()).map(|connection| {
                // SAFETY: The route is resolved, so `path_rec` is final.
                connection.subject.path_mtu = unsafe { id.path_mtu() };
            }),
            _ => None,
        };
        table.step_with(id.key(), step, &rejection);
    });
}

fn requested(table: &mut ConnectionTable, id: Id<'_>, path_mtu: u8) {
    // A wildcard listener, which has no device, reports the request a second time as its own.
    if id.device().is_none() || id.is_datagram() && id.local().port() == PING_PORT {
        return;
    }
    table.end_stale(id.key());
    let attempt = Attempt::ready(Side::Accept, id.is_datagram(), table.now_us);
    if let Some(connection) = table.follow(id, attempt) {
        connection.attempt.wire = id.wire();
        connection.subject.path_mtu = path_mtu;
        connection.subject.locate(id, Side::Accept);
        connection.subject.find_rules(id, Side::Accept);
    }
}

/// # Safety
///
/// Only for the tracepoint `cm_event_done`.
unsafe extern "C" fn event_done(
    id: *const sys::rdma_cm_id,
    event: *const sys::rdma_cm_event,
    result: c_int,
) {
    // SAFETY: The CM still holds the `handler_mutex` of `id`, and `event` is its own.
    let (id, event) = unsafe { (Id::new(id), (*event).event) };
    if event == sys::RDMA_CM_EVENT_CONNECT_REQUEST {
        note(|table| {
            // Only now does the request of a wildcard listener have its program's handler.
            table.name_program(id, false);
            if result != 0 {
                table.step(id.key(), Event::Failed(Failure::Handler, result));
            }
        });
    }
}

/// # Safety
///
/// Only for the tracepoint `cm_id_destroy`.
unsafe extern "C" fn destroy(id: *const sys::rdma_cm_id) {
    note(|table| table.step(id.addr(), Event::Destroyed));
}

/// The subject of a REQ that has no RDMA CM id, unless it is not for a port of the RDMA CM.
///
/// # Safety
///
/// `id` must be the IB CM id of a REQ or a SIDR REQ that is being handled.
unsafe fn subject_of_request(id: *const sys::ib_cm_id) -> Option<Subject> {
    // SAFETY: `id` is alive and holds its `device`. The request has set its `service_id`.
    let (service_id, device) = unsafe { ((*id).service_id, Device::new((*id).device)) };
    let mut subject = Subject::default();
    subject.port = RuleQuery::new(u64::from_be(service_id), None)?.port;
    subject.set_device(device);
    Some(subject)
}

/// # Safety
///
/// Only for the tracepoint `icm_no_listener_err`.
unsafe extern "C" fn no_listener(id: *const sys::ib_cm_id) {
    // SAFETY: `cm_req_handler` has made `id` for the REQ that it is handling.
    let (Some(subject), remote_id) = (unsafe { (subject_of_request(id), (*id).remote_id) }) else {
        return;
    };
    note(|table| {
        // The tracepoint also fires for a duplicate or a stale REQ.
        let rejected = table.no_listener_reject(remote_id);
        if rejected.take_if(|noted| *noted == remote_id).is_some() {
            let why = Diagnosis::certain(Cause::NoListener, 0);
            table.emit_failure(&subject, Side::Accept, why);
        }
    });
}

fn want_result(_id: *mut sys::ib_cm_id, _event: *const sys::ib_cm_event) -> bool {
    true
}

/// # Safety
///
/// Only at the return of `cma_ib_req_handler`.
unsafe fn request_handled(id: *mut sys::ib_cm_id, event: *const sys::ib_cm_event, result: c_int) {
    if result != 0 {
        // SAFETY: After an error, `cm_process_work` has yet to free `event` and to destroy `id`.
        unsafe { request_refused(id, &*event, result) };
    }
}

/// Makes the entry of a request that the RDMA CM has refused without calling any program.
///
/// # Safety
///
/// `id` and `event` must be the arguments of a call of `cma_ib_req_handler` that is returning.
#[cold]
unsafe fn request_refused(id: *mut sys::ib_cm_id, event: &sys::ib_cm_event, errno: c_int) {
    let (listener, gid, is_datagram) = match event.event {
        // SAFETY: `event.event` tells which member of `param` is set.
        sys::IB_CM_REQ_RECEIVED => unsafe {
            let param = &event.param.req_rcvd;
            (param.listen_id, param.ppath_sgid_attr, false)
        },
        // SAFETY: `event.event` tells which member of `param` is set.
        sys::IB_CM_SIDR_REQ_RECEIVED => unsafe {
            let param = &event.param.sidr_req_rcvd;
            (param.listen_id, param.sgid_attr, true)
        },
        _ => return,
    };
    // The handler points the `context` that `id` has from `listener` at the id that it makes.
    // SAFETY: The IB CM holds `listener` until the handler has returned, and `id` is its request's.
    let subject =
        unsafe { subject_of_request(id).filter(|_| (*id).context == (*listener).context) };
    let Some(mut subject) = subject.filter(|one| !is_datagram || one.port != PING_PORT) else {
        return;
    };
    // SAFETY: The private data of a REQ has 92 bytes, and that of a SIDR REQ has more.
    let header = unsafe { private_data(event.private_data, CmaHeader::LEN as u8) };
    if let Some(header) = CmaHeader::decode(header) {
        subject.set_requester(header);
    }
    if !gid.is_null() {
        // SAFETY: The address vector of `id` holds `gid`.
        unsafe { sys::describe_gid_netdev(gid, &mut subject.netdev) };
    }
    note(|table| table.emit_failure(&subject, Side::Accept, Diagnosis::of_kernel_refusal(errno)));
}

// SPDX-License-Identifier: GPL-2.0

//! The hooks that tell the record what programs do with their ids.
//!
//! An id may be gone by the time that a successful call returns, as its handler may have run. After
//! a failed call it is still the caller's.

use super::{
    entry::{Rejection, Subject},
    events::private_data,
    table::{note, ConnectionTable},
};
use crate::{
    id::{End, Id},
    probe::{handler, Fprobe, Tap},
};
use kernel::prelude::*;
use logic::record::{Attempt, Call, Cause, Detail, Diagnosis, Event, Side, PING_PORT};

pub(super) struct CallProbes {
    _with_results: [Fprobe; 7],
    _entries: [Tap; 2],
}

impl CallProbes {
    pub(super) fn arm() -> Result<Self> {
        // SAFETY: Each handler is on the function that its contract names, and none sleeps.
        let _with_results = unsafe {
            [
                Fprobe::arm_with_exit(
                    handler!(resolve_addr, resolve_addr_returned as fn(_, _, _, _)),
                    sys::rdma_resolve_addr,
                )?,
                Fprobe::arm_with_exit(
                    handler!(want_result::<c_ulong>, resolve_route_returned as fn(_, _)),
                    sys::rdma_resolve_route,
                )?,
                Fprobe::arm_with_exit(
                    handler!(create_qp, create_qp_returned as fn(_, _, _)),
                    sys::rdma_create_qp,
                )?,
                Fprobe::arm_with_exit(
                    handler!(connect, connect_returned as fn(_, _)),
                    sys::rdma_connect_locked,
                )?,
                Fprobe::arm_with_exit(
                    handler!(accept, accept_returned as fn(_, _)),
                    sys::rdma_accept,
                )?,
                Fprobe::arm_with_exit(
                    handler!(
                        want_result::<*mut sys::sockaddr>,
                        bind_addr_returned as fn(_, _)
                    ),
                    sys::rdma_bind_addr,
                )?,
                Fprobe::arm_with_exit(
                    handler!(want_result::<c_int>, listen_returned as fn(_, _)),
                    sys::rdma_listen,
                )?,
            ]
        };
        // SAFETY: Each handler is on the function that its contract names. None sleeps, or calls a
        // tapped function.
        let _entries = unsafe {
            [
                Tap::arm(handler!(reject as fn(_, _, _, _)), sys::rdma_reject)?,
                Tap::arm(handler!(disconnect as fn(_)), sys::rdma_disconnect)?,
            ]
        };
        Ok(Self {
            _with_results,
            _entries,
        })
    }
}

fn want_result<T>(_id: *mut sys::rdma_cm_id, _second: T) -> bool {
    true
}

#[inline]
fn returned(id: *mut sys::rdma_cm_id, call: Call, result: c_int) {
    if result != 0 {
        note(|table| table.step(id.addr(), Event::CallFailed(call, result)));
    }
}

/// # Safety
///
/// Only at the entry of `rdma_resolve_addr`.
unsafe fn resolve_addr(
    id: *mut sys::rdma_cm_id,
    source: *mut sys::sockaddr,
    destination: *const sys::sockaddr,
    _timeout_ms: c_ulong,
) -> bool {
    // SAFETY: The caller of `rdma_resolve_addr` holds `id`.
    let id = unsafe { Id::new(id) };
    // SAFETY: `rdma_resolve_addr` reads each address by its family, as we do.
    let read = |address| unsafe { End::read(address, id.port_space()) };
    let destination = read(destination);
    if id.is_datagram() && destination.port() == PING_PORT {
        return false;
    }
    // `cma_bind_addr` ignores a source without a family, and the id may be bound already.
    let source = (!source.is_null()).then(|| read(source));
    let source = source.filter(End::is_set).unwrap_or_else(|| id.local());
    note(|table| {
        table.end_stale(id.key());
        let program = table.program_of(id, true);
        let Some(connection) = table.follow(id, Attempt::resolving(id.is_datagram(), table.now_us))
        else {
            return false;
        };
        let subject = &mut connection.subject;
        subject.set_ends(Side::Connect, source, destination);
        (subject.program, subject.netdev) = (program, id.netdev());
        true
    })
}

fn resolve_addr_returned(
    id: *mut sys::rdma_cm_id,
    _source: *mut sys::sockaddr,
    _destination: *const sys::sockaddr,
    _timeout_ms: c_ulong,
    result: c_int,
) {
    returned(id, Call::ResolveAddr, result);
}

fn resolve_route_returned(id: *mut sys::rdma_cm_id, _timeout_ms: c_ulong, result: c_int) {
    returned(id, Call::ResolveRoute, result);
}

fn create_qp(_: *mut sys::rdma_cm_id, _: *mut sys::ib_pd, _: *mut sys::ib_qp_init_attr) -> bool {
    true
}

fn create_qp_returned(
    id: *mut sys::rdma_cm_id,
    _pd: *mut sys::ib_pd,
    _attr: *mut sys::ib_qp_init_attr,
    result: c_int,
) {
    if result != 0 {
        returned(id, Call::CreateQp, result);
    } else {
        note(|table| {
            table
                .get(id.addr())
                .map(|one| one.attempt.forget_failed_call())
        });
    }
}

/// The number of the QP that the REQ or the REP of `id` will name.
///
/// # Safety
///
/// Both must be the arguments of a call of `rdma_connect_locked` or `rdma_accept` that has begun.
unsafe fn qp_num(id: *mut sys::rdma_cm_id, param: *mut sys::rdma_conn_param) -> Option<u32> {
    // SAFETY: The caller holds `id` and its `qp`, and lends `param`. Both may be null.
    unsafe {
        match ((*id).qp, param) {
            (qp, _) if !qp.is_null() => Some((*qp).qp_num),
            (_, param) if !param.is_null() => Some((*param).qp_num),
            _ => None,
        }
    }
}

/// Returns whether the result of the call matters, as it does until the handshake has begun.
fn shake_hands(table: &mut ConnectionTable, id: Id<'_>, side: Side, qpn: Option<u32>) -> bool {
    let Some(connection) = table.get(id.key()) else {
        return false;
    };
    if !connection.attempt.can_shake_hands(side) {
        return connection.attempt.is_before_handshake();
    }
    if side == Side::Connect {
        connection.subject.find_rules(id, side);
    }
    if !connection.subject.program.is_known {
        table.name_program(id, true);
    }
    if let Some(qpn) = qpn {
        table.attach_qp(id, qpn);
    }
    table.step(id.key(), Event::Handshake(side));
    true
}

/// # Safety
///
/// Only at the entry of `rdma_connect_locked`.
unsafe fn connect(id: *mut sys::rdma_cm_id, param: *mut sys::rdma_conn_param) -> bool {
    // SAFETY: The caller of `rdma_connect_locked` holds `id`, and these are its arguments.
    let (id, qpn) = unsafe { (Id::new(id), qp_num(id, param)) };
    if id.is_datagram() && id.remote().port() == PING_PORT {
        return false;
    }
    note(|table| {
        // Its address may have been resolved before the record began.
        let attempt = Attempt::ready(Side::Connect, id.is_datagram(), table.now_us);
        if let Some(connection) = table.follow(id, attempt) {
            connection.attempt.wire = id.wire();
            connection.subject.locate(id, Side::Connect);
        }
        shake_hands(table, id, Side::Connect, qpn)
    })
}

fn connect_returned(id: *mut sys::rdma_cm_id, _param: *mut sys::rdma_conn_param, result: c_int) {
    returned(id, Call::Connect, result);
}

/// # Safety
///
/// Only at the entry of `rdma_accept`.
unsafe fn accept(id: *mut sys::rdma_cm_id, param: *mut sys::rdma_conn_param) -> bool {
    // SAFETY: The caller of `rdma_accept` holds `id`, and these are its arguments.
    let (id, qpn) = unsafe { (Id::new(id), qp_num(id, param)) };
    note(|table| shake_hands(table, id, Side::Accept, qpn))
}

fn accept_returned(id: *mut sys::rdma_cm_id, _param: *mut sys::rdma_conn_param, result: c_int) {
    returned(id, Call::Accept, result);
}

/// Makes the entry of a bind or a listen that has failed with `errno`.
#[cold]
fn listener_failed(id: Id<'_>, address: End, call: Detail, errno: c_int) {
    // Nobody listens on a port that the CM chooses, unless the call itself shows it.
    let is_listener = address.port() != 0 || call == Detail::Listen;
    let side = if is_listener {
        Side::Accept
    } else {
        Side::Connect
    };
    let mut subject = Subject::default();
    subject.set_ends(side, address, End::default());
    subject.netdev = id.netdev();
    if call == Detail::Listen {
        subject.set_device(id.device());
    }
    note(|table| {
        subject.program = table.program_of(id, true);
        let is_expected = match subject.program.name() {
            // `cma_listen_on_dev` listens with an id of its own, and passes the error on.
            b"rdma_cm" | b"cma_listen_handler" => true,
            // Our listeners try every address, to find those of iWARP devices.
            b"rdma_cmx" => call == Detail::BindAddr && errno != EADDRINUSE.to_errno(),
            // `rds_ib_laddr_check` binds only to ask whether an address is RDMA's.
            b"rds_rdma" => !is_listener,
            _ => false,
        };
        if !is_expected {
            let why = Diagnosis::certain(Cause::LocalError, errno).with(call);
            table.emit_failure(&subject, side, why);
        }
    });
}

/// # Safety
///
/// Only at the return of `rdma_bind_addr`.
unsafe fn bind_addr_returned(id: *mut sys::rdma_cm_id, addr: *mut sys::sockaddr, result: c_int) {
    if result != 0 {
        // SAFETY: The call has failed, so its caller still holds `id`.
        let id = unsafe { Id::new(id) };
        // SAFETY: The caller has not resumed, and `rdma_bind_addr` reads `addr` by its family too.
        let address = unsafe { End::read(addr, id.port_space()) };
        listener_failed(id, address, Detail::BindAddr, result);
    }
}

/// # Safety
///
/// Only at the return of `rdma_listen`.
unsafe fn listen_returned(id: *mut sys::rdma_cm_id, _backlog: c_int, result: c_int) {
    if result != 0 {
        // SAFETY: The call has failed, so its caller still holds `id`.
        let id = unsafe { Id::new(id) };
        listener_failed(id, id.local(), Detail::Listen, result);
    }
}

/// # Safety
///
/// Only at the entry of `rdma_reject`.
unsafe fn reject(id: *mut sys::rdma_cm_id, data: *const c_void, len: u8, _reason: u8) {
    // SAFETY: The caller of `rdma_reject` holds `id`, and lends it `len` bytes at `data`.
    let (id, private_data) = unsafe { (Id::new(id), private_data(data, len)) };
    let rejection = Rejection {
        private_data,
        reason: None,
    };
    note(|table| {
        table.name_program(id, true);
        table.step_with(id.key(), Event::Reject, &rejection);
    });
}

/// At the entry of `rdma_disconnect`.
fn disconnect(id: *mut sys::rdma_cm_id) {
    note(|table| table.disconnect(id.addr()));
}

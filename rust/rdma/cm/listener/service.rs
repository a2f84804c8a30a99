// SPDX-License-Identifier: GPL-2.0

//! A listening id of the IB CM.

use super::backlog::Backlog;
use crate::{
    cm::{
        events::{Events, PrivateData},
        id::Raw,
        request::{Contents, Origin},
    },
    hotplug, Device,
};
use kernel::{
    error::{from_err_ptr, from_result, to_result},
    prelude::*,
    sync::Arc,
};
use logic::depth::Depths;
use support::text::Text;

/// # Invariants
///
/// We own `id`, whose context is `_backlog`.
pub(super) struct Service {
    id: *mut sys::ib_cm_id,
    _backlog: Arc<Backlog>,
    _device: Device,
}

// SAFETY: An id may be destroyed from any thread.
unsafe impl Send for Service {}
// SAFETY: There are no operations on a shared reference.
unsafe impl Sync for Service {}

impl Service {
    pub(super) fn listen(device: &Device, service_id: u64, backlog: Arc<Backlog>) -> Result<Self> {
        let context = Arc::as_ptr(&backlog).cast_mut().cast();
        // SAFETY: The result keeps the device and the context until it has destroyed the id.
        let id = from_err_ptr(unsafe {
            sys::ib_create_cm_id(device.as_raw(), Some(ib_cm_handler), context)
        })?;
        // INVARIANT: `id` is new, and has `backlog` as its `context`.
        let this = Self {
            id,
            _backlog: backlog,
            _device: device.clone(),
        };
        // SAFETY: `this` owns `id`, and destroys it only when dropped.
        to_result(unsafe { sys::ib_cm_listen(id, service_id.to_be()) })?;
        Ok(this)
    }
}

impl Drop for Service {
    fn drop(&mut self) {
        // SAFETY: The id is ours. No handler runs afterwards.
        unsafe { sys::ib_destroy_cm_id(self.id) };
    }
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
    let (backlog, event) = unsafe { (&*(*id).context.cast::<Backlog>(), &*event) };
    from_result(|| {
        // SAFETY: The CM is calling this handler with `event` for `id`.
        let contents = unsafe { contents(id, event) }?;
        // SAFETY: This is the request's new id, and the new handler expects such a context.
        unsafe {
            backlog.admit(Raw::Ib(id), contents, |events| {
                (*id).context = events.cast_mut().cast();
                (*id).cm_handler = Some(Events::ib_cm_handler);
            })
        }?;
        // Has the CM answer a duplicate REQ with an MRA.
        // SAFETY: Even if the acceptor has dropped the id, that waits for running handlers.
        unsafe { sys::ib_prepare_cm_mra(id) };
        Ok(0)
    })
}

/// What `event` says, if it is a REQ for an RC QP.
///
/// # Safety
///
/// The CM must be reporting `event` for `id`.
unsafe fn contents(id: *mut sys::ib_cm_id, event: &sys::ib_cm_event) -> Result<Contents> {
    if event.event != sys::IB_CM_REQ_RECEIVED {
        return Err(EINVAL);
    }
    // SAFETY: The event's kind says which member of its union holds, and that its pointers are valid.
    let (device, param, gid, data) = unsafe {
        let param = &event.param.req_rcvd;
        let data = PrivateData::copy(event.private_data, sys::IB_CM_REQ_PRIVATE_DATA_SIZE as u8);
        ((*id).device, param, (*param.primary_path).dgid.raw, data)
    };
    if param.qp_type != sys::IB_QPT_RC {
        return Err(EINVAL);
    }
    Ok(Contents {
        port: hotplug::find(device)?.port(param.port.into())?,
        origin: Origin::Gid(gid),
        netdev: Text::from_bytes(&[]),
        data,
        // SAFETY: The event of a REQ has a `primary_path`.
        path_mtu: unsafe { (*param.primary_path).mtu },
        offer: Depths {
            initiator: param.initiator_depth,
            responder: param.responder_resources,
        },
    })
}

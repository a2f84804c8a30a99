// SPDX-License-Identifier: GPL-2.0

//! The probes, which rewrite a request's parameters before the IB CM reads them.

use super::{calls, host, rules};
use crate::stats;
use kernel::{prelude::*, sync::rcu};
use logic::{rules::Request, timers::Timers};
use support::probe::Probe;

pub(super) struct Probes {
    _connected: Probe<sys::ib_cm_id, sys::ib_cm_req_param>,
    _datagram: Probe<sys::ib_cm_id, sys::ib_cm_sidr_req_param>,
}

impl Probes {
    pub(super) fn arm() -> Result<Self> {
        // SAFETY: Each handler asks only for the arguments of its function, and is lock-free.
        unsafe {
            Ok(Self {
                _connected: Probe::arm(sys::ib_send_cm_req, tune_req)?,
                _datagram: Probe::arm(sys::ib_send_cm_sidr_req, tune_sidr_req)?,
            })
        }
    }
}

/// # Safety
///
/// The arguments must be those of a call of `ib_send_cm_req` that has just begun.
unsafe fn tune_req(id: *mut sys::ib_cm_id, param: *mut sys::ib_cm_req_param) {
    // SAFETY: The caller of the probed function lends it the parameters, which are not `const`.
    let param = unsafe { &mut *param };
    // SAFETY: The id and the private data are valid for the probed call.
    let chosen = unsafe {
        let private_data = bytes(param.private_data, param.private_data_len);
        choose(id, param.service_id, private_data)
    };
    if let Some(timers) = chosen {
        param.remote_cm_response_timeout = timers.timeout.get();
        // The accepting side waits this long for us, and adds no packet lifetime.
        param.local_cm_response_timeout = timers.floored_timeout().get();
        param.max_cm_retries = timers.retries.get();
    }
}

/// # Safety
///
/// The arguments must be those of a call of `ib_send_cm_sidr_req` that has just begun.
unsafe fn tune_sidr_req(id: *mut sys::ib_cm_id, param: *mut sys::ib_cm_sidr_req_param) {
    // SAFETY: The caller of the probed function lends it the parameters, which are not `const`.
    let param = unsafe { &mut *param };
    // SAFETY: The id and the private data are valid for the probed call.
    let chosen = unsafe {
        let private_data = bytes(param.private_data, param.private_data_len);
        choose(id, param.service_id, private_data)
    };
    if let Some(timers) = chosen {
        param.timeout_ms = timers.floored_timeout().millis() as c_ulong;
        param.max_cm_retries = timers.retries.get();
    }
}

/// # Safety
///
/// `data` must be null, or point to `len` bytes that do not change during `'a`.
unsafe fn bytes<'a>(data: *const c_void, len: u8) -> &'a [u8] {
    if data.is_null() {
        return &[];
    }
    // SAFETY: By the caller's promise.
    unsafe { core::slice::from_raw_parts(data.cast(), len.into()) }
}

/// Returns the timers for a request, or `None` to leave it as it is.
///
/// # Safety
///
/// `id` must be a live IB CM id.
unsafe fn choose(
    id: *mut sys::ib_cm_id,
    service_id: sys::__be64,
    private_data: &[u8],
) -> Option<Timers> {
    // SAFETY: An id's context and device are set when it is created, and the device outlives it.
    // The name is copied because a rename may rewrite it at any time.
    let (context, name) = unsafe {
        let name = (&raw const (*(*id).device).name).read_volatile();
        ((*id).context, name)
    };
    let timers = calls::timers_for(context).or_else(|| {
        let device = name.split(|&byte| byte == 0).next()?;
        let request = Request::new(device, u64::from_be(service_id), private_data)?;
        let guard = rcu::read_lock();
        let host = host();
        Some(rules::select(&request, &guard).map_or(host, |rule| rule.timers(host)))
    })?;
    (timers != Timers::KERNEL).then(|| {
        stats::REQUESTS_TUNED.increment();
        timers
    })
}

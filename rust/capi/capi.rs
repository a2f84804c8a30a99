// SPDX-License-Identifier: GPL-2.0

//! The functions behind `include/rdma_cmx.h`, which documents them.
//!
//! They only translate: each decision is made by `logic` or `rdma`, as it is for the Rust API.

mod connect;
mod depths;
mod sizing;

use kernel::prelude::*;

const __LOG_PREFIX: &[u8] = b"rdma_cmx\0";

/// The device and the port that `id` is bound to, or `EINVAL` if it has none yet.
///
/// # Safety
///
/// `id` must be alive, and not being bound or resolved.
unsafe fn port_of(id: *mut sys::rdma_cm_id) -> Result<(*mut sys::ib_device, u32)> {
    // SAFETY: By the caller's promise.
    let (device, port) = unsafe { ((*id).device, (*id).port_num) };
    (!device.is_null()).then_some((device, port)).ok_or(EINVAL)
}

/// Fails the build unless each function has the signature that the header declares.
macro_rules! declared_in_header {
    ($($module:ident::$function:ident),* $(,)?) => {
        $(const _: () = {
            let _ = [sys::$function, $module::$function];
        };)*
    };
}

declared_in_header!(
    connect::rdma_cmx_connect,
    connect::rdma_cmx_connect_locked,
    depths::rdma_cmx_confirm_depths,
    depths::rdma_cmx_reply_depths,
    depths::rdma_cmx_request_depths,
    sizing::rdma_cmx_count_wrs,
    sizing::rdma_cmx_create_qp,
    sizing::rdma_cmx_get_payload,
    sizing::rdma_cmx_size_queues,
);

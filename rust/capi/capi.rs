// SPDX-License-Identifier: GPL-2.0

//! The functions behind `include/rdma_cmx.h`, which documents them.
//!
//! They only translate: each decision is made by `logic` or `rdma`, as it is for the Rust API.

mod connect;
mod depths;
mod id;
mod sizing;

const __LOG_PREFIX: &[u8] = b"rdma_cmx\0";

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

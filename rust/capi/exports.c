// SPDX-License-Identifier: GPL-2.0
/* Rust cannot export a symbol to other modules by itself. */

#include <linux/export.h>

#include "../../include/rdma_cmx.h"

/* The definitions are in Rust, so no export can follow its function. */
#define CMX_EXPORT(function) EXPORT_SYMBOL_GPL(function)

CMX_EXPORT(rdma_cmx_get_payload);
CMX_EXPORT(rdma_cmx_count_wrs);
CMX_EXPORT(rdma_cmx_size_queues);
CMX_EXPORT(rdma_cmx_create_qp);
CMX_EXPORT(rdma_cmx_request_depths);
CMX_EXPORT(rdma_cmx_reply_depths);
CMX_EXPORT(rdma_cmx_confirm_depths);
CMX_EXPORT(rdma_cmx_connect);
CMX_EXPORT(rdma_cmx_connect_locked);

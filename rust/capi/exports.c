// SPDX-License-Identifier: GPL-2.0
/* Rust cannot export a symbol to other modules by itself. */

#include <linux/export.h>

#include "../../include/rdma_cmx.h"

EXPORT_SYMBOL_GPL(rdma_cmx_get_payload);
EXPORT_SYMBOL_GPL(rdma_cmx_count_wrs);
EXPORT_SYMBOL_GPL(rdma_cmx_size_queues);
EXPORT_SYMBOL_GPL(rdma_cmx_create_qp);
EXPORT_SYMBOL_GPL(rdma_cmx_request_depths);
EXPORT_SYMBOL_GPL(rdma_cmx_reply_depths);
EXPORT_SYMBOL_GPL(rdma_cmx_confirm_depths);
EXPORT_SYMBOL_GPL(rdma_cmx_connect);
EXPORT_SYMBOL_GPL(rdma_cmx_connect_locked);

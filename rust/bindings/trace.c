// SPDX-License-Identifier: GPL-2.0

#define CREATE_TRACE_POINTS
#include "trace.h"

void cmx_shim_trace_connection(const struct cmx_record *record)
{
	trace_rdma_cmx_connection(record);
}

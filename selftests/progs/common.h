/* SPDX-License-Identifier: GPL-2.0 */
/* What the librdmacm programs share. */
#include <err.h>
#include <rdma/rdma_cma.h>

static inline void check(int failed, const char *what)
{
	if (failed)
		err(1, "%s", what);
}

/* The first call for a device makes the completion queue for all that follow on it. */
static inline void create_smallest_qp(struct rdma_cm_id *id, int cq_entries)
{
	static struct ibv_cq *cq;
	struct ibv_qp_init_attr attr = {
		.cap = { .max_send_wr = 1, .max_recv_wr = 1, .max_send_sge = 1, .max_recv_sge = 1 },
		.qp_type = IBV_QPT_RC,
	};

	if (!cq || cq->context != id->verbs)
		cq = ibv_create_cq(id->verbs, cq_entries, NULL, NULL, 0);
	attr.send_cq = cq;
	attr.recv_cq = cq;
	check(!cq || rdma_create_qp(id, NULL, &attr), "creating a queue pair");
}

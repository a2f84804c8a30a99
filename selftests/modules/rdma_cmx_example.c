// SPDX-License-Identifier: GPL-2.0
/*
 * The example for rdma_cmx.h, and its test. Loading it makes one connection, or
 * listens for one, and logs what was granted and negotiated. Unloading closes it.
 *
 * A real driver also frees its resources at RDMA_CM_EVENT_DEVICE_REMOVAL. Here
 * the device waits for the unload.
 */
#define pr_fmt(fmt) KBUILD_MODNAME ": " fmt

#include <linux/inet.h>
#include <linux/module.h>
#include <linux/nsproxy.h>
#include <rdma/ib_cm.h>
#include <rdma/rdma_cm.h>
#include <rdma_cmx.h>

#define RESOLVE_MS 60000

static char *address = "0.0.0.0", *port = "7471";
static bool listen, own_timers;
static struct rdma_cmx_timers timers;
static struct rdma_cmx_depths wish = { RDMA_CMX_DEPTH_MAX, RDMA_CMX_DEPTH_MAX };
static const struct rdma_cmx_demand demand = {
	.commands = 128,
	.max_transfer = SZ_64K,
	.receives = 128,
};

module_param(address, charp, 0444);
module_param(port, charp, 0444);
module_param(listen, bool, 0444);
module_param(own_timers, bool, 0444);
module_param_named(cm_response_timeout, timers.cm_response_timeout, uint, 0444);
module_param_named(max_cm_retries, timers.max_cm_retries, uint, 0444);
module_param_named(initiator_depth, wish.initiator_depth, int, 0444);

static struct rdma_cm_id *listener, *connection;
static struct rdma_conn_param param = { .retry_count = 7, .rnr_retry_count = 7 };
static struct rdma_cmx_sizes granted;
static struct ib_pd *pd;
static struct ib_cq *cq;
static struct ib_qp *qp;

static int create_queues(struct rdma_cm_id *id)
{
	struct ib_qp_init_attr attr = { .qp_type = IB_QPT_RC, .sq_sig_type = IB_SIGNAL_REQ_WR };
	struct rdma_cmx_sizes planned;
	int ret;

	ret = rdma_cmx_size_queues(id->device, id->port_num, &demand, &planned);
	if (ret)
		return ret;
	pd = ib_alloc_pd(id->device, 0);
	if (IS_ERR(pd))
		return PTR_ERR(pd);
	cq = ib_alloc_cq_any(id->device, NULL, planned.cqe, IB_POLL_WORKQUEUE);
	if (IS_ERR(cq))
		return PTR_ERR(cq);
	attr.send_cq = cq;
	attr.recv_cq = cq;
	ret = rdma_cmx_create_qp(id, pd, &attr, &demand, &granted);
	if (ret)
		return ret;
	qp = id->qp;
	pr_info("send queue of %u, planned %u, for %u commands\n",
		granted.send_wr, planned.send_wr, granted.commands);
	return 0;
}

static int send_request(struct rdma_cm_id *id)
{
	return create_queues(id) ?:
	       rdma_cmx_request_depths(id, granted.send_wr, &wish, &param) ?:
	       rdma_cmx_connect_locked(id, &param, own_timers ? &timers : NULL);
}

static int send_reply(struct rdma_cm_id *id, const struct rdma_conn_param *request)
{
	return create_queues(id) ?:
	       rdma_cmx_reply_depths(id, granted.send_wr, &wish, request, &param) ?:
	       rdma_accept(id, &param);
}

static int handle_event(struct rdma_cm_id *id, struct rdma_cm_event *event)
{
	int ret = 0;

	switch (event->event) {
	case RDMA_CM_EVENT_ADDR_RESOLVED:
		ret = rdma_resolve_route(id, RESOLVE_MS);
		break;
	case RDMA_CM_EVENT_ROUTE_RESOLVED:
		ret = send_request(id);
		break;
	case RDMA_CM_EVENT_CONNECT_REQUEST:
		/* An error makes the CM reject the request and destroy its id. */
		if (cmpxchg(&connection, NULL, id))
			return -EBUSY;
		ret = send_reply(id, &event->param.conn);
		if (ret)
			rdma_reject(id, NULL, 0, IB_CM_REJ_CONSUMER_DEFINED);
		break;
	case RDMA_CM_EVENT_ESTABLISHED:
		if (!listen)
			ret = rdma_cmx_confirm_depths(id, &event->param.conn, &param);
		if (ret)
			rdma_disconnect(id);
		else
			pr_info("established: issues %u READs, serves %u\n",
				param.initiator_depth, param.responder_resources);
		break;
	default:
		pr_info("%s\n", rdma_event_msg(event->event));
	}
	if (ret)
		pr_info("failed with %d after: %s\n", ret, rdma_event_msg(event->event));
	return 0;
}

static int __init example_init(void)
{
	struct net *net = current->nsproxy->net_ns;
	struct sockaddr_storage storage = {};
	struct sockaddr *addr = (struct sockaddr *)&storage;
	struct rdma_cm_id *id;
	int ret;

	ret = inet_pton_with_scope(net, AF_UNSPEC, address, port, &storage);
	if (ret)
		return ret;
	id = rdma_create_id(net, handle_event, NULL, RDMA_PS_TCP, IB_QPT_RC);
	if (IS_ERR(id))
		return PTR_ERR(id);
	if (listen) {
		listener = id;
		ret = rdma_bind_addr(id, addr) ?: rdma_listen(id, 1);
	} else {
		connection = id;
		ret = rdma_resolve_addr(id, NULL, addr, RESOLVE_MS);
	}
	if (ret)
		rdma_destroy_id(id);
	return ret;
}
module_init(example_init);

static void __exit example_exit(void)
{
	if (listener)
		rdma_destroy_id(listener);
	if (connection)
		rdma_destroy_id(connection);
	/* No handler runs any more. */
	if (qp)
		ib_destroy_qp(qp);
	if (!IS_ERR_OR_NULL(cq))
		ib_free_cq(cq);
	if (!IS_ERR_OR_NULL(pd))
		ib_dealloc_pd(pd);
}
module_exit(example_exit);

MODULE_DESCRIPTION("Example user of the C API of rdma_cmx");
MODULE_LICENSE("GPL");

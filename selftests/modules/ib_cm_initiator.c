// SPDX-License-Identifier: GPL-2.0
/*
 * Speaks to an SRP target on the same rxe port as a native InfiniBand initiator would: it queries
 * the device-management agent and logs in over the IB CM. ib_srp cannot do that on rxe, which has
 * no subnet administrator to ask for a path.
 *
 * Write one of these to the parameter "action", then read the outcome from it:
 *
 *	query METHOD ATTRIBUTE MODIFIER		(hexadecimal)
 *	login SERVICE_GUID INITIATOR_PORT_ID	(hexadecimal)
 *	io					write block 0 of LUN 0 and read it back
 *	logout
 *	closed					wait for the target to disconnect
 */
#include <linux/hex.h>
#include <linux/inet.h>
#include <linux/module.h>
#include <linux/netdevice.h>
#include <linux/nsproxy.h>
#include <linux/random.h>
#include <rdma/ib_cache.h>
#include <rdma/ib_cm.h>
#include <rdma/ib_mad.h>
#include <scsi/srp.h>

#define PORT		1
#define BLOCK_BYTES	512

static char *netdev = "";
module_param(netdev, charp, 0444);
MODULE_PARM_DESC(netdev, "The network device under the rxe device");

/* The MAD layer matches an answer by its GIDs, which an IPv4 header does not hold. */
static char *address = "";
module_param(address, charp, 0444);
MODULE_PARM_DESC(address, "Its IPv6 address");

static unsigned int patience_ms = 30000;
module_param(patience_ms, uint, 0444);
MODULE_PARM_DESC(patience_ms, "How long to wait for an answer");

/* rxe takes kernel addresses for DMA addresses, so nothing here is mapped. */
static struct exchange {
	union {
		struct srp_cmd command;
		u8 request[sizeof(struct srp_cmd) + sizeof(struct srp_direct_buf)];
	};
	u8 response[256];
	u8 written[BLOCK_BYTES], read[BLOCK_BYTES];
} *exchange;

static struct ib_device *device;
static const struct ib_gid_attr *gid;
static struct sa_path_rec path;
static struct ib_pd *pd;
static struct ib_cq *cq;
static struct ib_qp *qp;
static struct ib_cm_id *cm_id;
static bool established;

static DECLARE_COMPLETION(answered);
static DECLARE_COMPLETION(disconnected);
static char outcome[512];

#define report(...) snprintf(outcome, sizeof(outcome), __VA_ARGS__)

static int await(struct completion *event)
{
	return wait_for_completion_timeout(event, msecs_to_jiffies(patience_ms)) ? 0 : -ETIMEDOUT;
}

static void mad_sent(struct ib_mad_agent *agent, struct ib_mad_send_wc *wc)
{
	if (wc->status != IB_WC_SUCCESS)
		report("unanswered");
	complete(&answered);
}

static void mad_received(struct ib_mad_agent *agent, struct ib_mad_send_buf *request,
			 struct ib_mad_recv_wc *wc)
{
	const u8 *data = (u8 *)wc->recv_buf.mad + IB_MGMT_DEVICE_HDR;

	report("status=%04x data=%64phN%64phN%64phN",
	       be16_to_cpu(wc->recv_buf.mad->mad_hdr.status), data, data + 64, data + 128);
	ib_free_recv_mad(wc);
}

static int send_query(struct ib_mad_agent *agent, struct ib_ah *ah, const struct ib_mad_hdr *header)
{
	struct ib_mad_send_buf *request;
	int err;

	request = ib_create_send_mad(agent, 1, 0, 0, IB_MGMT_DEVICE_HDR, IB_MGMT_DEVICE_DATA,
				     GFP_KERNEL, IB_MGMT_BASE_VERSION);
	if (IS_ERR(request))
		return PTR_ERR(request);
	memcpy(request->mad, header, sizeof(*header));
	request->ah = ah;
	request->timeout_ms = patience_ms;
	err = ib_post_send_mad(request, NULL);
	if (!err)
		wait_for_completion(&answered);
	ib_free_send_mad(request);
	return err;
}

static struct ib_ah *create_ah(struct ib_pd *domain)
{
	struct rdma_ah_attr attr;
	struct ib_ah *ah;
	int err;

	err = ib_init_ah_attr_from_path(device, PORT, &path, &attr, gid);
	if (err)
		return ERR_PTR(err);
	ah = rdma_create_ah(domain, &attr, RDMA_CREATE_AH_SLEEPABLE);
	rdma_destroy_ah_attr(&attr);
	return ah;
}

static int query(u8 method, u16 attribute, u32 modifier)
{
	struct ib_mad_hdr header = {
		.base_version = IB_MGMT_BASE_VERSION,
		.mgmt_class = IB_MGMT_CLASS_DEVICE_MGMT,
		.class_version = 1,
		.method = method,
		.attr_id = cpu_to_be16(attribute),
		.attr_mod = cpu_to_be32(modifier),
	};
	struct ib_mad_agent *agent;
	struct ib_ah *ah;
	int err;

	agent = ib_register_mad_agent(device, PORT, IB_QPT_GSI, NULL, 0, mad_sent, mad_received,
				      NULL, 0);
	if (IS_ERR(agent))
		return PTR_ERR(agent);
	header.tid = cpu_to_be64((u64)agent->hi_tid << 32 | get_random_u32());

	ah = create_ah(agent->qp->pd);
	err = PTR_ERR_OR_ZERO(ah);
	if (!err) {
		err = send_query(agent, ah, &header);
		rdma_destroy_ah(ah, RDMA_DESTROY_AH_SLEEPABLE);
	}
	ib_unregister_mad_agent(agent);
	return err;
}

static int move_qp(enum ib_qp_state state)
{
	struct ib_qp_attr attr = { .qp_state = state };
	int mask;

	return ib_cm_init_qp_attr(cm_id, &attr, &mask) ?: ib_modify_qp(qp, &attr, mask);
}

static void take_answer(const struct srp_login_rsp *response, u8 target_reads)
{
	int err = move_qp(IB_QPS_INIT) ?: move_qp(IB_QPS_RTR) ?: move_qp(IB_QPS_RTS) ?:
		  ib_send_cm_rtu(cm_id, NULL, 0);

	established = !err && response->opcode == SRP_LOGIN_RSP;
	if (established)
		report("accepted credits=%u reads=%u", be32_to_cpu(response->req_lim_delta),
		       target_reads);
	else
		report("failed error=%d type=%#x", err, response->opcode);
}

static int cm_event(struct ib_cm_id *id, const struct ib_cm_event *event)
{
	const struct srp_login_rej *reject = event->private_data;

	switch (event->event) {
	case IB_CM_REP_RECEIVED:
		take_answer(event->private_data, event->param.rep_rcvd.responder_resources);
		complete(&answered);
		break;
	case IB_CM_REJ_RECEIVED:
		if (event->param.rej_rcvd.reason == IB_CM_REJ_CONSUMER_DEFINED &&
		    reject->opcode == SRP_LOGIN_REJ)
			report("rejected reason=%#x", be32_to_cpu(reject->reason));
		else
			report("rejected cm_reason=%d", event->param.rej_rcvd.reason);
		complete(&answered);
		/* So a target ends a connection whose RTU it has not seen yet. */
		complete(&disconnected);
		break;
	case IB_CM_DREQ_RECEIVED:
		ib_send_cm_drep(id, NULL, 0);
		fallthrough;
	case IB_CM_DREP_RECEIVED:
		complete(&disconnected);
		break;
	default:
		break;
	}
	return 0;
}

static void release_channel(void)
{
	if (!IS_ERR_OR_NULL(cm_id))
		ib_destroy_cm_id(cm_id);
	if (!IS_ERR_OR_NULL(qp)) {
		if (established)
			ib_drain_qp(qp);
		ib_destroy_qp(qp);
	}
	cm_id = NULL;
	qp = NULL;
	established = false;
}

static int login(u64 guid, const char *initiator)
{
	struct ib_qp_init_attr qp_attr = {
		.send_cq = cq,
		.recv_cq = cq,
		.qp_type = IB_QPT_RC,
		.sq_sig_type = IB_SIGNAL_ALL_WR,
		.cap = { .max_send_wr = 4, .max_recv_wr = 4, .max_send_sge = 1, .max_recv_sge = 1 },
	};
	struct srp_login_req request = {
		.opcode = SRP_LOGIN_REQ,
		.req_it_iu_len = cpu_to_be32(sizeof(exchange->response)),
		.req_buf_fmt = cpu_to_be16(SRP_BUF_FORMAT_DIRECT),
	};
	struct ib_cm_req_param param = {
		.primary_path = &path,
		.ppath_sgid_attr = gid,
		.service_id = cpu_to_be64(guid),
		.qp_type = IB_QPT_RC,
		.starting_psn = get_random_u32() & 0xffffff,
		.private_data = &request,
		.private_data_len = sizeof(request),
		.responder_resources = 4,
		.remote_cm_response_timeout = 20,
		.local_cm_response_timeout = 20,
		.retry_count = 7,
		.rnr_retry_count = 7,
		.max_cm_retries = 15,
	};

	if (hex2bin(request.initiator_port_id, initiator, sizeof(request.initiator_port_id)))
		return -EINVAL;
	memcpy(request.target_port_id, &param.service_id, 8);
	memcpy(request.target_port_id + 8, &param.service_id, 8);

	release_channel();
	reinit_completion(&disconnected);
	qp = ib_create_qp(pd, &qp_attr);
	if (IS_ERR(qp))
		return PTR_ERR(qp);
	cm_id = ib_create_cm_id(device, cm_event, NULL);
	if (IS_ERR(cm_id))
		return PTR_ERR(cm_id);
	param.qp_num = qp->qp_num;
	return ib_send_cm_req(cm_id, &param) ?: await(&answered);
}

static void sent(struct ib_cq *cq, struct ib_wc *wc)
{
}

static void received(struct ib_cq *cq, struct ib_wc *wc)
{
	if (wc->status == IB_WC_SUCCESS)
		complete(&answered);
}

static struct ib_cqe send_cqe = { .done = sent }, receive_cqe = { .done = received };

static int transfer(u8 opcode, u8 format, void *block)
{
	struct srp_direct_buf *descriptor = (void *)(exchange->request + sizeof(struct srp_cmd));
	const struct srp_rsp *response = (void *)exchange->response;
	struct ib_sge out = {
		(uintptr_t)exchange->request, sizeof(exchange->request), pd->local_dma_lkey
	};
	struct ib_sge in = {
		(uintptr_t)exchange->response, sizeof(exchange->response), pd->local_dma_lkey
	};
	struct ib_send_wr send = {
		.wr_cqe = &send_cqe, .sg_list = &out, .num_sge = 1, .opcode = IB_WR_SEND
	};
	struct ib_recv_wr receive = { .wr_cqe = &receive_cqe, .sg_list = &in, .num_sge = 1 };
	int err;

	exchange->command.opcode = SRP_CMD;
	exchange->command.buf_fmt = format;
	exchange->command.tag++;
	exchange->command.cdb[0] = opcode;
	exchange->command.cdb[8] = 1;
	descriptor->va = cpu_to_be64((uintptr_t)block);
	descriptor->key = cpu_to_be32(pd->unsafe_global_rkey);
	descriptor->len = cpu_to_be32(BLOCK_BYTES);

	err = ib_post_recv(qp, &receive, NULL) ?: ib_post_send(qp, &send, NULL) ?: await(&answered);
	if (!err && (response->opcode != SRP_RSP || response->tag != exchange->command.tag ||
		     response->status))
		err = -EIO;
	return err;
}

static int write_and_read(void)
{
	int err;

	get_random_bytes(exchange->written, BLOCK_BYTES);
	err = transfer(WRITE_10, SRP_DATA_DESC_DIRECT << 4, exchange->written) ?:
	      transfer(READ_10, SRP_DATA_DESC_DIRECT, exchange->read);
	report("data=%s", memcmp(exchange->written, exchange->read, BLOCK_BYTES) ? "wrong" : "right");
	return err;
}

static int await_disconnect(void)
{
	int err = await(&disconnected);

	release_channel();
	report("closed");
	return err;
}

static int act(const char *action, const struct kernel_param *kp)
{
	char initiator[33];
	u16 attribute;
	u32 modifier;
	u8 method;
	u64 guid;

	if (!exchange)
		return -ENODEV;
	report("none");
	reinit_completion(&answered);

	if (sscanf(action, "query %hhx %hx %x", &method, &attribute, &modifier) == 3)
		return query(method, attribute, modifier);
	if (sscanf(action, "login %llx %32s", &guid, initiator) == 2)
		return login(guid, initiator);
	if (!established)
		return -ENOTCONN;
	if (sysfs_streq(action, "io"))
		return write_and_read();
	if (sysfs_streq(action, "logout"))
		return ib_send_cm_dreq(cm_id, NULL, 0) ?: await_disconnect();
	if (sysfs_streq(action, "closed"))
		return await_disconnect();
	return -EINVAL;
}

static int show_outcome(char *buffer, const struct kernel_param *kp)
{
	return sysfs_emit(buffer, "%s\n", outcome);
}

module_param_call(action, act, show_outcome, NULL, 0600);

/* What a subnet administrator would answer for a path from the port to itself. */
static int build_path(struct net_device *ndev)
{
	path = (struct sa_path_rec){
		.rec_type = SA_PATH_REC_TYPE_ROCE_V2,
		.pkey = cpu_to_be16(IB_DEFAULT_PKEY_FULL),
		.hop_limit = 64,
		.reversible = 1,
		.numb_path = 1,
		.mtu = IB_MTU_1024,
		.rate = IB_RATE_10_GBPS,
		.packet_life_time = 18,
	};
	if (!in6_pton(address, -1, path.sgid.raw, -1, NULL))
		return -EINVAL;
	path.dgid = path.sgid;
	sa_path_set_dmac(&path, (u8 *)ndev->dev_addr);

	gid = rdma_find_gid_by_port(device, &path.sgid, IB_GID_TYPE_ROCE_UDP_ENCAP, PORT, ndev);
	return PTR_ERR_OR_ZERO(gid);
}

static void release_device(void)
{
	if (!IS_ERR_OR_NULL(cq))
		ib_free_cq(cq);
	if (!IS_ERR_OR_NULL(pd))
		ib_dealloc_pd(pd);
	if (!IS_ERR_OR_NULL(gid))
		rdma_put_gid_attr(gid);
	if (device)
		ib_device_put(device);
}

static int __init ib_cm_initiator_init(void)
{
	struct net_device *ndev = dev_get_by_name(current->nsproxy->net_ns, netdev);
	int err;

	if (!ndev)
		return -ENODEV;
	device = ib_device_get_by_netdev(ndev, RDMA_DRIVER_RXE);
	err = device ? build_path(ndev) : -ENODEV;
	dev_put(ndev);

	if (!err) {
		pd = ib_alloc_pd(device, IB_PD_UNSAFE_GLOBAL_RKEY);
		err = PTR_ERR_OR_ZERO(pd);
	}
	if (!err) {
		cq = ib_alloc_cq(device, NULL, 16, 0, IB_POLL_WORKQUEUE);
		err = PTR_ERR_OR_ZERO(cq);
	}
	if (!err) {
		exchange = kzalloc_obj(*exchange);
		err = exchange ? 0 : -ENOMEM;
	}
	if (err)
		release_device();
	return err;
}

static void __exit ib_cm_initiator_exit(void)
{
	kernel_param_lock(THIS_MODULE);
	release_channel();
	release_device();
	kfree(exchange);
	exchange = NULL;
	kernel_param_unlock(THIS_MODULE);
}

module_init(ib_cm_initiator_init);
module_exit(ib_cm_initiator_exit);

MODULE_DESCRIPTION("Test initiator for SRP discovery and logins over the IB CM");
MODULE_LICENSE("GPL");

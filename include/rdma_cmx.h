/* SPDX-License-Identifier: GPL-2.0 */
/*
 * Queue sizing, read-depth negotiation and CM timers for modules that keep their
 * own rdma_cm_id. All of it is exported by rdma_cmx.ko.
 */
#ifndef RDMA_CMX_H
#define RDMA_CMX_H

#include <linux/dma-direction.h>
#include <linux/types.h>

struct ib_device;
struct ib_pd;
struct ib_qp_init_attr;
struct rdma_cm_id;
struct rdma_conn_param;

/**
 * struct rdma_cmx_payload - bytes that one MR or work request of rdma_rw carries
 * @mr: for each MR, or 0 if the port uses none
 * @read: for each RDMA READ
 * @write: for each RDMA WRITE
 *
 * The figures are for memory in single, whole pages.
 */
struct rdma_cmx_payload {
	u32 mr;
	u32 read;
	u32 write;
};

/**
 * rdma_cmx_get_payload() - find out how much an MR or a work request carries
 * @device: the RDMA device
 * @port: its port
 * @max_send_sge: the SGEs of the queue pair; U32_MAX for the device's limit
 * @payload: the result
 *
 * Context: Any.
 * Return: 0, or -EINVAL if there is no such port.
 */
int rdma_cmx_get_payload(struct ib_device *device, u32 port, u32 max_send_sge,
			 struct rdma_cmx_payload *payload);

/**
 * rdma_cmx_count_wrs() - count the send slots to reserve for a transfer
 * @device: the RDMA device
 * @port: its port
 * @max_send_sge: the SGEs of the queue pair
 * @nents: the entries of the scatterlist
 * @dir: DMA_TO_DEVICE for an RDMA WRITE, DMA_FROM_DEVICE for an RDMA READ
 *
 * Context: Any.
 * Return: a count that rdma_rw_ctx_init() never exceeds for such a list, or
 * -EINVAL for a bad port or direction, or a count above INT_MAX.
 */
int rdma_cmx_count_wrs(struct ib_device *device, u32 port, u32 max_send_sge, u32 nents,
		       enum dma_data_direction dir);

/**
 * struct rdma_cmx_demand - what a protocol wants of a queue pair
 * @commands: commands in flight, each with one rdma_rw transfer and one SEND
 * @max_transfer: bytes in a command's transfer, which may start anywhere in a page
 * @receives: receives to keep posted; 0 with a shared receive queue
 * @max_send_wr: the deepest send queue to ask for; 0 for the device's limit
 * @min_send_wr: the depth at which halving stops; 0 for 16
 */
struct rdma_cmx_demand {
	u32 commands;
	u32 max_transfer;
	u32 receives;
	u32 max_send_wr;
	u32 min_send_wr;
};

/**
 * struct rdma_cmx_sizes - the sizes of a queue pair, as planned or as granted
 * @send_wr: send slots, with those for rdma_rw and one for ib_drain_qp()
 * @recv_wr: receive slots, with one for ib_drain_qp() unless there are none
 * @cqe: completion queue entries for both queues
 * @mrs: MRs in the queue pair's pool
 * @send_sge: SGEs that a send work request may use
 * @commands: commands that can hold their send slots and MRs at once; 0 means
 *	that even one transfer of the largest size has to go in pieces
 */
struct rdma_cmx_sizes {
	u32 send_wr;
	u32 recv_wr;
	u32 cqe;
	u32 mrs;
	u32 send_sge;
	u32 commands;
};

/**
 * rdma_cmx_size_queues() - plan the queues for a demand, within a port's limits
 * @device: the RDMA device
 * @port: its port
 * @demand: what is wanted
 * @sizes: the result, from which to size the completion queue
 *
 * Context: Any.
 * Return: 0, or -EINVAL if there is no such port or no command is asked for.
 */
int rdma_cmx_size_queues(struct ib_device *device, u32 port, const struct rdma_cmx_demand *demand,
			 struct rdma_cmx_sizes *sizes);

/**
 * rdma_cmx_create_qp() - create a queue pair, halving it until it is accepted
 * @id: an id that has a device and no queue pair
 * @pd: a protection domain on that device
 * @attr: as for rdma_create_qp(). The depths and max_rdma_ctxs in its cap are
 *	ignored, its two SGE counts are minimums, and max_inline_data is kept.
 * @demand: what is wanted
 * @granted: what may be used. Derive credits and buffers from this alone.
 *
 * Each depth is tried again with fewer SGEs before it is halved. Destroy the
 * queue pair with rdma_destroy_qp().
 *
 * Context: Process context, also the id's event handler. Sleeps.
 * Return: 0; -EINVAL for a bad id or demand; or the driver's error for the
 * smallest size.
 */
int rdma_cmx_create_qp(struct rdma_cm_id *id, struct ib_pd *pd, const struct ib_qp_init_attr *attr,
		       const struct rdma_cmx_demand *demand, struct rdma_cmx_sizes *granted);

/* As many READs as the device, the send queue and the peer allow. */
#define RDMA_CMX_DEPTH_MAX (-1)

/**
 * struct rdma_cmx_depths - the RDMA READs at a time that one side asks for
 * @initiator_depth: READs to issue, 0..255 or RDMA_CMX_DEPTH_MAX
 * @responder_resources: READs to serve, 0..255 or RDMA_CMX_DEPTH_MAX
 */
struct rdma_cmx_depths {
	int initiator_depth;
	int responder_resources;
};

/**
 * rdma_cmx_request_depths() - choose the read depths of a connection request
 * @id: an id that has a device
 * @send_wr: the granted depth of its send queue
 * @wish: what to ask for; NULL for the maximum of both
 * @param: the parameters for the connect, whose two depths are set
 *
 * Context: Any.
 * Return: 0, or -EINVAL for an id without a device or a depth out of range.
 */
int rdma_cmx_request_depths(struct rdma_cm_id *id, u32 send_wr, const struct rdma_cmx_depths *wish,
			    struct rdma_conn_param *param);

/**
 * rdma_cmx_reply_depths() - choose the read depths with which to accept
 * @id: the id of the request
 * @send_wr: the granted depth of its send queue
 * @wish: what to ask for; NULL for the maximum of both
 * @request: param.conn of the RDMA_CM_EVENT_CONNECT_REQUEST, as it came
 * @param: the parameters for rdma_accept(), whose two depths are set
 *
 * Never post a READ if the resulting initiator_depth is 0: it would not complete.
 *
 * Context: Any.
 * Return: 0, or -EINVAL as for rdma_cmx_request_depths() and for a number in
 * @wish that is above the request's.
 */
int rdma_cmx_reply_depths(struct rdma_cm_id *id, u32 send_wr, const struct rdma_cmx_depths *wish,
			  const struct rdma_conn_param *request, struct rdma_conn_param *param);

/**
 * rdma_cmx_confirm_depths() - learn the read depths that a connect settled on
 * @id: the id that connected
 * @reply: param.conn of its RDMA_CM_EVENT_ESTABLISHED, as it came
 * @param: the parameters of the connect, whose two depths are lowered to the reply's
 *
 * Never post a READ if the resulting initiator_depth is 0: it would not complete.
 *
 * Context: Any.
 * Return: 0; -EINVAL for an id without a device; or -EPROTO if the peer means to
 * issue more READs than it was offered, in which case disconnect.
 */
int rdma_cmx_confirm_depths(struct rdma_cm_id *id, const struct rdma_conn_param *reply,
			    struct rdma_conn_param *param);

/**
 * struct rdma_cmx_timers - the CM timers of one connection
 * @cm_response_timeout: the wait for an answer, 2^(value - 8) ms; 0..31
 * @max_cm_retries: resends of an unanswered message; 0..15
 */
struct rdma_cmx_timers {
	unsigned int cm_response_timeout;
	unsigned int max_cm_retries;
};

/**
 * rdma_cmx_connect() - rdma_connect() with timers for this connection alone
 * @id: as for rdma_connect()
 * @param: as for rdma_connect()
 * @timers: values that win over every rule and the host's; NULL for those
 *
 * iWARP has no CM timers. There the connect goes ahead, and the log says so.
 *
 * Context: Process context, but not the id's event handler. Sleeps.
 * Return: 0; -ERANGE for a timer out of range; -EOPNOTSUPP for timers on a kernel
 * without kprobes; or the error of rdma_connect().
 */
int rdma_cmx_connect(struct rdma_cm_id *id, struct rdma_conn_param *param,
		     const struct rdma_cmx_timers *timers);

/**
 * rdma_cmx_connect_locked() - rdma_cmx_connect() for the id's event handler
 * @id: as for rdma_connect_locked()
 * @param: as for rdma_connect_locked()
 * @timers: as for rdma_cmx_connect()
 *
 * Context: The handler of RDMA_CM_EVENT_ROUTE_RESOLVED. Sleeps.
 * Return: as for rdma_cmx_connect().
 */
int rdma_cmx_connect_locked(struct rdma_cm_id *id, struct rdma_conn_param *param,
			    const struct rdma_cmx_timers *timers);

#endif /* RDMA_CMX_H */

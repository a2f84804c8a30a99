// SPDX-License-Identifier: GPL-2.0
/* One reliable connection that carries messages. */
#include <arpa/inet.h>
#include <err.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>

#include "srp_peer.h"

#define SEND_DEPTH	255
#define SEND_AREA	(2 * MAX_IU)
#define SEND_ID		UINT64_MAX

int patience_ms = 60000;

static struct ibv_mr *register_new(struct link *link, size_t size)
{
	return must(ibv_reg_mr(link->id->pd, must(calloc(1, size), "calloc"), size,
			       IBV_ACCESS_LOCAL_WRITE), "ibv_reg_mr");
}

static void deregister(struct ibv_mr *mr)
{
	void *memory;

	if (!mr)
		return;
	memory = mr->addr;
	ibv_dereg_mr(mr);
	free(memory);
}

static uint8_t *receive_buffer(struct link *link, uint64_t index)
{
	return (uint8_t *)link->receives->addr + index * MAX_REPLY;
}

static void post_receive(struct link *link, uint64_t index)
{
	struct ibv_sge sge = {
		.addr = (uintptr_t)receive_buffer(link, index),
		.length = MAX_REPLY,
		.lkey = link->receives->lkey,
	};
	struct ibv_recv_wr wr = { .wr_id = index, .sg_list = &sge, .num_sge = 1 }, *bad;

	if (ibv_post_recv(link->id->qp, &wr, &bad))
		link->closed = true;
}

/* Returns the next connection event, which the caller acknowledges, or NULL if none comes. */
struct rdma_cm_event *link_event(struct link *link)
{
	struct pollfd fd = { .fd = link->events->fd, .events = POLLIN };
	struct rdma_cm_event *event;

	if (poll(&fd, 1, patience_ms) != 1 || rdma_get_cm_event(link->events, &event))
		return NULL;
	return event;
}

static void expect_event(struct link *link, enum rdma_cm_event_type type)
{
	struct rdma_cm_event *event = link_event(link);

	if (!event || event->event != type)
		errx(2, "no %s", rdma_event_str(type));
	rdma_ack_cm_event(event);
}

static void resolve(struct link *link, const char *host, const char *port)
{
	struct rdma_addrinfo hints = { .ai_port_space = RDMA_PS_TCP, .ai_flags = RAI_NOROUTE };
	struct sockaddr_in source = { .sin_family = AF_INET };
	const char *from = arg_string("source", NULL);
	struct rdma_addrinfo *address;

	if (rdma_getaddrinfo(host, port, &hints, &address))
		errx(2, "%s, port %s is not an address", host, port);
	if (from && !inet_pton(AF_INET, from, &source.sin_addr))
		errx(2, "%s is not an IPv4 address", from);
	if (rdma_resolve_addr(link->id, from ? (struct sockaddr *)&source : NULL,
			      address->ai_dst_addr, patience_ms))
		err(2, "rdma_resolve_addr");
	rdma_freeaddrinfo(address);
	expect_event(link, RDMA_CM_EVENT_ADDR_RESOLVED);
	if (rdma_resolve_route(link->id, patience_ms))
		err(2, "rdma_resolve_route");
	expect_event(link, RDMA_CM_EVENT_ROUTE_RESOLVED);
}

/* Does everything that precedes rdma_connect(). */
void link_open(struct link *link, const char *host, const char *port, unsigned int receives)
{
	struct ibv_qp_init_attr attr = {
		.qp_type = IBV_QPT_RC,
		.sq_sig_all = 1,
		.cap = { SEND_DEPTH, receives, 1, 1 },
	};

	link->events = must(rdma_create_event_channel(), "rdma_create_event_channel");
	if (rdma_create_id(link->events, &link->id, NULL, RDMA_PS_TCP))
		err(2, "rdma_create_id");
	resolve(link, host, port);

	link->completions = must(ibv_create_comp_channel(link->id->verbs), "completion channel");
	link->cq = must(ibv_create_cq(link->id->verbs, SEND_DEPTH + receives, NULL,
				      link->completions, 0), "ibv_create_cq");
	attr.send_cq = link->cq;
	attr.recv_cq = link->cq;
	if (rdma_create_qp(link->id, NULL, &attr))
		err(2, "rdma_create_qp");

	link->receives = register_new(link, receives * MAX_REPLY);
	for (unsigned int i = 0; i < receives; i++)
		post_receive(link, i);
}

static bool reap(struct link *link)
{
	struct ibv_wc wc;
	bool any = false;

	for (; ibv_poll_cq(link->cq, 1, &wc) == 1; any = true) {
		uint8_t message[MAX_REPLY];

		if (wc.status != IBV_WC_SUCCESS) {
			link->closed = true;
		} else if (wc.wr_id == SEND_ID) {
			link->sends_posted--;
		} else {
			memcpy(message, receive_buffer(link, wc.wr_id), wc.byte_len);
			if (!link->stalled)
				post_receive(link, wc.wr_id);
			link->received(link, message, wc.byte_len);
		}
	}
	return any;
}

/* Handles what has happened, waiting for something if need be. False if nothing will. */
bool link_progress(struct link *link, int timeout_ms)
{
	struct pollfd fds[] = {
		{ .fd = link->completions->fd, .events = POLLIN },
		{ .fd = link->events->fd, .events = POLLIN },
	};
	struct ibv_cq *cq;
	void *context;

	ibv_req_notify_cq(link->cq, 0);
	if (reap(link))
		return true;
	if (link->closed || poll(fds, 2, timeout_ms) <= 0)
		return false;

	if (fds[0].revents && !ibv_get_cq_event(link->completions, &cq, &context)) {
		ibv_ack_cq_events(cq, 1);
	} else {
		/* Whatever follows ESTABLISHED ends the connection. */
		rdma_ack_cm_event(link_event(link));
		rdma_disconnect(link->id);
		link->closed = true;
	}
	reap(link);
	return true;
}

void link_send(struct link *link, const uint8_t *message, size_t length)
{
	struct ibv_sge sge = { .length = length };
	struct ibv_send_wr *bad, wr = {
		.wr_id = SEND_ID,
		.sg_list = &sge,
		.num_sge = length > 0,
		.opcode = arg_number("as_write", 0) ? IBV_WR_RDMA_WRITE_WITH_IMM : IBV_WR_SEND,
	};

	if (!link->sends)
		link->sends = register_new(link, SEND_AREA);
	if (link->send_offset + length > SEND_AREA || link->sends_posted == SEND_DEPTH) {
		while (link->sends_posted)
			if (!link_progress(link, patience_ms))
				return;
		link->send_offset = 0;
	}

	sge.addr = (uintptr_t)memcpy((uint8_t *)link->sends->addr + link->send_offset, message,
				     length);
	sge.lkey = link->sends->lkey;
	link->send_offset += length;
	link->sends_posted++;
	if (ibv_post_send(link->id->qp, &wr, &bad))
		link->closed = true;
}

void link_close(struct link *link)
{
	rdma_disconnect(link->id);
	rdma_destroy_qp(link->id);
	deregister(link->sends);
	deregister(link->receives);
	ibv_destroy_cq(link->cq);
	ibv_destroy_comp_channel(link->completions);
	rdma_destroy_id(link->id);
	rdma_destroy_event_channel(link->events);
}

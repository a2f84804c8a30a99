// SPDX-License-Identifier: GPL-2.0
/* Logging in, counting credits, and matching replies to requests. */
#include <err.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "srp_peer.h"

enum { LOGIN_RSP = 0xc0, RSP = 0xc1, LOGIN_REJ = 0xc2 };
enum { ABORT_TASK = 0x01, LUN_RESET = 0x08 };

#define LOGIN_TAG 0x0123456789abcdef

static void retire(struct request **place)
{
	struct request *request = *place;

	*place = request->next;
	buffer_put(request->buffer);
	free(request);
}

/*
 * Like ib_srp, take any answer to ABORT TASK as leave to reuse the victim's tag and memory. A
 * response that comes later is then printed as stray, and late data breaks the connection.
 */
static void retire_victims(struct channel *channel, const struct request *task, bool succeeded)
{
	struct request **place = &channel->requests;

	while (*place != task) {
		const struct request *request = *place;
		bool ended = task->function == ABORT_TASK ? request->tag == task->victim :
			     task->function == LUN_RESET && succeeded;

		if (ended && request->kind != REQUEST_TASK && request->lun == task->lun)
			retire(place);
		else
			place = &(*place)->next;
	}
}

static struct request **find(struct channel *channel, uint64_t tag)
{
	struct request **place = &channel->requests;

	while (*place && (*place)->tag != tag)
		place = &(*place)->next;
	return place;
}

static void received(struct link *link, const uint8_t *iu, size_t length)
{
	struct channel *channel = (struct channel *)link;
	struct request *request;
	uint64_t tag;
	bool good;

	if (length < 36 || iu[0] != RSP || length > channel->max_reply ||
	    length != 36 + get_be(iu + 28, 4) + get_be(iu + 32, 4)) {
		printf("malformed type=%#x length=%zu\n", length ? iu[0] : 0, length);
		channel->failures++;
		return;
	}

	channel->credits += (int32_t)get_be(iu + 4, 4);
	tag = get_be(iu + 8, 8);
	request = *find(channel, tag);
	if (!request) {
		printf("stray tag=%" PRIu64 "\n", tag);
		channel->failures++;
		return;
	}

	good = reply_is_good(request, iu);
	channel->failures += !good;
	if (!good || !request->quiet)
		reply_print(request, iu, length);
	if (request->kind == REQUEST_TASK)
		retire_victims(channel, request, good);
	retire(find(channel, tag));
}

static void take_answer(struct channel *channel, const struct rdma_conn_param *answer, bool quiet)
{
	const uint8_t *iu = answer->private_data;

	channel->credits = get_be(iu + 4, 4);
	channel->max_reply = get_be(iu + 20, 4);
	if (!quiet)
		printf("accepted credits=%d max_it_iu=%" PRIu64
		       " max_ti_iu=%zu formats=%#x flags=0x%02x\n", channel->credits,
		       get_be(iu + 16, 4), channel->max_reply, iu[25], iu[26]);
}

static bool is_answer(const struct rdma_conn_param *answer, uint8_t type, size_t length)
{
	const uint8_t *iu = answer->private_data;

	if (answer->private_data_len < length || iu[0] != type)
		return false;
	/* A spoiled login may have no tag to echo. */
	return get_be(iu + 8, 8) == LOGIN_TAG || (type == LOGIN_REJ && !get_be(iu + 8, 8));
}

static bool await_answer(struct channel *channel, bool quiet)
{
	struct rdma_cm_event *event = link_event(&channel->link);
	const struct rdma_conn_param *answer;
	bool live = false;

	if (!event) {
		puts("timeout");
		return false;
	}

	answer = &event->param.conn;
	if (event->event == RDMA_CM_EVENT_ESTABLISHED && is_answer(answer, LOGIN_RSP, 52)) {
		take_answer(channel, answer, quiet);
		live = true;
	} else if (event->event == RDMA_CM_EVENT_REJECTED && is_answer(answer, LOGIN_REJ, 32)) {
		printf("rejected reason=%#" PRIx64 "\n",
		       get_be((const uint8_t *)answer->private_data + 4, 4));
	} else {
		printf("failed event=%s\n", rdma_event_str(event->event));
	}
	rdma_ack_cm_event(event);
	return live;
}

/* Returns whether the channel is worth keeping. */
bool channel_login(struct channel *channel, const char *host, const char *port)
{
	uint8_t iu[56] = {};
	struct rdma_conn_param param = {
		.private_data = iu,
		.private_data_len = arg_number("length", sizeof(iu)),
		.responder_resources = arg_number("reads", 4),
		.retry_count = arg_number("retries", 7),
		.rnr_retry_count = 7,
	};
	bool quiet = arg_number("quiet", 0);

	if (param.private_data_len > sizeof(iu))
		errx(2, "a login holds at most %zu bytes", sizeof(iu));
	*channel = (struct channel){
		.link.received = received,
		.immediate_offset = arg_number("immediate", 0),
		.next_tag = 1,
	};

	put_be(iu, 8, LOGIN_TAG);
	put_be(iu + 8, 2, arg_number("formats", 0x6));
	iu[10] = arg_number("multi", 0) | (channel->immediate_offset ? 0x80 : 0);
	put_be(iu + 12, 4, arg_number("iu", 8260));
	arg_bytes("initiator", iu + 16, 16);
	arg_bytes("target", iu + 32, 16);
	put_be(iu + 48, 2, channel->immediate_offset);
	arg_patch("set", iu, sizeof(iu));

	link_open(&channel->link, host, port, arg_number("receives", 255));
	if (rdma_connect(channel->link.id, &param))
		err(2, "rdma_connect");
	/* librdmacm confirms a connection only when it is asked for the event. */
	return !arg_number("wait", 1) || await_answer(channel, quiet);
}

/* Sends @iu and remembers a copy of @request, if there is one. */
void channel_submit(struct channel *channel, const struct request *request, const uint8_t *iu,
		    size_t length)
{
	struct request **last = &channel->requests;

	if (!arg_number("overdraw", 0))
		while (channel->credits <= 0 && link_progress(&channel->link, patience_ms))
			;

	if (request) {
		while (*last)
			last = &(*last)->next;
		*last = must(malloc(sizeof(**last)), "malloc");
		**last = *request;
		if (request->buffer)
			request->buffer->users++;
	}
	channel->credits--;
	link_send(&channel->link, iu, length);
}

static bool expects_answer(const struct channel *channel, bool all)
{
	for (const struct request *request = channel->requests; request; request = request->next)
		if (all || !request->aside)
			return true;
	return false;
}

/* Waits until every request has its answer, and says so if one will get none. */
void channel_wait(struct channel *channel)
{
	bool all = arg_number("all", 0);

	while (expects_answer(channel, all) && link_progress(&channel->link, patience_ms))
		;
	if (expects_answer(channel, all)) {
		puts(channel->link.closed ? "closed" : "timeout");
		channel->failures++;
	}
}

void channel_close(struct channel *channel)
{
	rdma_disconnect(channel->link.id);
	while (channel->requests)
		retire(&channel->requests);
	link_close(&channel->link);
}

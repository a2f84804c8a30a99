// SPDX-License-Identifier: GPL-2.0
/*
 * Connects to itself through librdmacm and closes again, one connection at a time,
 * for the benchmark. It does no more than it must, so that nothing hides what the
 * kernel adds. It prints "ready" after a warm-up, and at last the count since then.
 * With several peers it goes round consecutive IPv4 addresses, which it must have.
 */
#include <err.h>
#include <netdb.h>
#include <rdma/rdma_cma.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "common.h"

#define RESOLVE_MS 60000
#define WARM_UP 20

static struct rdma_event_channel *channel;
static struct addrinfo *address;
static int peers;

/* Returns the id that the next event is for. */
static struct rdma_cm_id *expect(enum rdma_cm_event_type type)
{
	struct rdma_cm_event *event;
	struct rdma_cm_id *id;

	check(rdma_get_cm_event(channel, &event), "waiting for an event");
	if (event->event != type)
		errx(1, "got %s (%d) in place of %s", rdma_event_str(event->event), event->status,
		     rdma_event_str(type));
	id = event->id;
	rdma_ack_cm_event(event);
	return id;
}

static void destroy(struct rdma_cm_id *id)
{
	rdma_destroy_qp(id);
	check(rdma_destroy_id(id), "destroying an id");
}

static struct sockaddr *next_peer(void)
{
	static struct sockaddr_in peer;
	static int turn;

	if (peers == 1)
		return address->ai_addr;
	peer = *(struct sockaddr_in *)address->ai_addr;
	peer.sin_addr.s_addr = htonl(ntohl(peer.sin_addr.s_addr) + turn++ % peers);
	return (struct sockaddr *)&peer;
}

static void connect_and_close(void)
{
	struct rdma_conn_param offer = { .retry_count = 7, .rnr_retry_count = 7 };
	struct rdma_cm_id *client, *server;

	check(rdma_create_id(channel, &client, NULL, RDMA_PS_TCP) ||
	      rdma_resolve_addr(client, NULL, next_peer(), RESOLVE_MS), "resolving");
	expect(RDMA_CM_EVENT_ADDR_RESOLVED);
	check(rdma_resolve_route(client, RESOLVE_MS), "routing");
	expect(RDMA_CM_EVENT_ROUTE_RESOLVED);
	create_smallest_qp(client, 4);
	check(rdma_connect(client, &offer), "connecting");

	server = expect(RDMA_CM_EVENT_CONNECT_REQUEST);
	create_smallest_qp(server, 4);
	check(rdma_accept(server, &offer), "accepting");
	expect(RDMA_CM_EVENT_ESTABLISHED);
	expect(RDMA_CM_EVENT_ESTABLISHED);

	check(rdma_disconnect(client), "disconnecting");
	expect(RDMA_CM_EVENT_DISCONNECTED);
	check(rdma_disconnect(server), "answering the disconnect");
	expect(RDMA_CM_EVENT_DISCONNECTED);
	destroy(server);
	destroy(client);
}

static double now(void)
{
	struct timespec time;

	clock_gettime(CLOCK_MONOTONIC, &time);
	return time.tv_sec + time.tv_nsec / 1e9;
}

int main(int argc, char **argv)
{
	struct addrinfo numeric = { .ai_flags = AI_NUMERICHOST | AI_NUMERICSERV };
	struct sockaddr_in any = { .sin_family = AF_INET };
	struct rdma_cm_id *listener;
	struct sockaddr *local;
	long count = 0;
	double end;

	peers = argc == 5 ? atoi(argv[4]) : 0;
	if (peers < 1 || getaddrinfo(argv[1], argv[2], &numeric, &address) ||
	    (peers > 1 && address->ai_family != AF_INET))
		errx(2, "usage: connect_loop ADDRESS PORT SECONDS PEERS");
	any.sin_port = htons(atoi(argv[2]));
	local = peers > 1 ? (struct sockaddr *)&any : address->ai_addr;
	channel = rdma_create_event_channel();
	check(!channel, "opening the RDMA CM");
	check(rdma_create_id(channel, &listener, NULL, RDMA_PS_TCP) ||
	      rdma_bind_addr(listener, local) || rdma_listen(listener, 0), "listening");
	setlinebuf(stdout);

	for (int i = 0; i < WARM_UP; i++)
		connect_and_close();
	puts("ready");
	end = now() + atof(argv[3]);
	do {
		connect_and_close();
		count++;
	} while (now() < end);
	printf("%ld\n", count);
	return 0;
}

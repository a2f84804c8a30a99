// SPDX-License-Identifier: GPL-2.0
/*
 * An ordinary librdmacm program that times a burst of connects, and then a burst
 * of disconnects. It prints a line of JSON for each.
 */
#include <err.h>
#include <netdb.h>
#include <rdma/rdma_cma.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

static const char usage[] =
	"usage: cm_burst [-b BACKLOG] [-d MS] listen ADDRESS PORT\n"
	"       cm_burst [-n COUNT] connect ADDRESS PORT\n"
	"  listen   accept every request, and take MS for each\n"
	"  connect  request COUNT connections at once, and close them when the input ends";

#define RESOLVE_MS 60000

static struct rdma_event_channel *channel;
static struct rdma_conn_param offer = { .retry_count = 7, .rnr_retry_count = 7 };

static void must(int status, const char *what)
{
	if (status)
		err(1, "%s", what);
}

static double seconds(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec + now.tv_nsec / 1e9;
}

static struct rdma_cm_event take_event(void)
{
	struct rdma_cm_event *event, taken;

	must(rdma_get_cm_event(channel, &event), "rdma_get_cm_event");
	taken = *event;
	rdma_ack_cm_event(event);
	return taken;
}

static void expect(enum rdma_cm_event_type wanted)
{
	enum rdma_cm_event_type got = take_event().event;

	if (got != wanted)
		errx(1, "got %s, wanted %s", rdma_event_str(got), rdma_event_str(wanted));
}

static void add_qp(struct rdma_cm_id *id)
{
	static struct ibv_qp_init_attr attr = {
		.cap = { .max_send_wr = 1, .max_recv_wr = 1 },
		.qp_type = IBV_QPT_RC,
	};

	if (!attr.send_cq) {
		attr.send_cq = ibv_create_cq(id->verbs, 1, NULL, NULL, 0);
		attr.recv_cq = attr.send_cq;
		must(!attr.send_cq, "ibv_create_cq");
	}
	must(rdma_create_qp(id, NULL, &attr), "rdma_create_qp");
}

static void run_listener(struct sockaddr *address, int backlog, int delay_ms)
{
	struct rdma_cm_id *listener;

	must(rdma_create_id(channel, &listener, NULL, RDMA_PS_TCP), "rdma_create_id");
	must(rdma_bind_addr(listener, address), "rdma_bind_addr");
	must(rdma_listen(listener, backlog), "rdma_listen");
	puts("listening");
	for (;;) {
		struct rdma_cm_event event = take_event();

		if (event.event == RDMA_CM_EVENT_CONNECT_REQUEST) {
			if (delay_ms)
				usleep(delay_ms * 1000);
			add_qp(event.id);
			/* This fails if the peer has given up meanwhile. */
			if (rdma_accept(event.id, &offer))
				warn("rdma_accept");
		} else if (event.event == RDMA_CM_EVENT_DISCONNECTED) {
			rdma_disconnect(event.id);
		}
	}
}

/* Waits for the outcome of @count requests, and leaves those that succeeded in @ids. */
static int finish(const char *step, double start, struct rdma_cm_id **ids, int count,
		  enum rdma_cm_event_type success)
{
	int succeeded = 0;

	for (int ended = 0; ended < count;) {
		struct rdma_cm_event event = take_event();

		if (event.event == RDMA_CM_EVENT_TIMEWAIT_EXIT)
			continue;
		if (event.event == success && !event.status)
			ids[succeeded++] = event.id;
		ended++;
	}
	printf("{\"step\": \"%s\", \"count\": %d, \"failed\": %d, \"seconds\": %.3f}\n",
	       step, count, count - succeeded, seconds() - start);
	return succeeded;
}

static void run_client(struct sockaddr *address, int count)
{
	struct rdma_cm_id **ids = calloc(count, sizeof(*ids));
	double start;

	must(!ids, "calloc");
	for (int i = 0; i < count; i++) {
		must(rdma_create_id(channel, &ids[i], NULL, RDMA_PS_TCP), "rdma_create_id");
		must(rdma_resolve_addr(ids[i], NULL, address, RESOLVE_MS), "rdma_resolve_addr");
		expect(RDMA_CM_EVENT_ADDR_RESOLVED);
		must(rdma_resolve_route(ids[i], RESOLVE_MS), "rdma_resolve_route");
		expect(RDMA_CM_EVENT_ROUTE_RESOLVED);
		add_qp(ids[i]);
	}

	start = seconds();
	for (int i = 0; i < count; i++)
		must(rdma_connect(ids[i], &offer), "rdma_connect");
	count = finish("connect", start, ids, count, RDMA_CM_EVENT_ESTABLISHED);

	while (getchar() != EOF)
		;
	start = seconds();
	for (int i = 0; i < count; i++)
		must(rdma_disconnect(ids[i]), "rdma_disconnect");
	finish("close", start, ids, count, RDMA_CM_EVENT_DISCONNECTED);
	free(ids);
}

int main(int argc, char **argv)
{
	struct addrinfo *found, hints = { .ai_flags = AI_NUMERICHOST | AI_NUMERICSERV };
	int option, backlog = 0, delay_ms = 0, count = 1;

	while ((option = getopt(argc, argv, "b:d:n:")) != -1) {
		if (option == 'b')
			backlog = atoi(optarg);
		else if (option == 'd')
			delay_ms = atoi(optarg);
		else if (option == 'n')
			count = atoi(optarg);
		else
			errx(2, "%s", usage);
	}
	argv += optind;
	if (argc - optind != 3 || count < 1 || getaddrinfo(argv[1], argv[2], &hints, &found))
		errx(2, "%s", usage);
	channel = rdma_create_event_channel();
	must(!channel, "rdma_create_event_channel");
	setlinebuf(stdout);

	if (!strcmp(argv[0], "listen"))
		run_listener(found->ai_addr, backlog, delay_ms);
	else if (!strcmp(argv[0], "connect"))
		run_client(found->ai_addr, count);
	else
		errx(2, "%s", usage);
	return 0;
}

// SPDX-License-Identifier: GPL-2.0
/*
 * An ordinary librdmacm program to stand at the other end of a test. It makes or
 * accepts many connections and prints one line for each CM event.
 */
#include <err.h>
#include <netdb.h>
#include <rdma/rdma_cma.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static const char usage[] =
	"usage: cm_peer [-n COUNT] [-s SERVES] [-i ISSUES] listen|connect|churn ADDRESS PORT\n"
	"  listen   accept every request\n"
	"  connect  prepare COUNT connections, then request them all at once\n"
	"  churn    send a request, abandon it, and start again\n"
	"SERVES and ISSUES are the RDMA READs at a time that it offers and asks for.";

#define RESOLVE_MS 60000

static struct rdma_event_channel *channel;
static struct rdma_conn_param offer = { .retry_count = 7, .rnr_retry_count = 7 };
static struct addrinfo *address;

static void check(int failed, const char *what)
{
	if (failed)
		err(1, "%s", what);
}

/* Offers the other end some memory, in which each word holds its own offset. */
static void expose_memory(struct ibv_pd *pd)
{
	static uint32_t words[4096];
	static struct {
		uint64_t address;
		uint32_t key, len;
	} description = { .len = sizeof(words) };
	int access = IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_LOCAL_WRITE;
	struct ibv_mr *mr = ibv_reg_mr(pd, words, sizeof(words), access);

	check(!mr, "registering memory");
	for (size_t offset = 0; offset < sizeof(words); offset += sizeof(*words))
		words[offset / sizeof(*words)] = offset;
	description.address = (uintptr_t)words;
	description.key = mr->rkey;
	offer.private_data = &description;
	offer.private_data_len = sizeof(description);
}

static void create_qp(struct rdma_cm_id *id)
{
	static struct ibv_cq *cq;
	struct ibv_qp_init_attr attr = {
		.cap = { .max_send_wr = 1, .max_recv_wr = 1, .max_send_sge = 1, .max_recv_sge = 1 },
		.qp_type = IBV_QPT_RC,
	};

	/*
	 * siw takes a queue whose mapping starts at SIW_INVAL_UOBJ_KEY, page 144, for
	 * invalid. A completion queue that spans that page keeps the others off it.
	 */
	if (!cq)
		cq = ibv_create_cq(id->verbs, 32767, NULL, NULL, 0);
	attr.send_cq = cq;
	attr.recv_cq = cq;
	check(!cq || rdma_create_qp(id, NULL, &attr), "creating a queue pair");
	if (!offer.private_data)
		expose_memory(id->pd);
}

static struct rdma_cm_event next_event(void)
{
	struct rdma_cm_event *event, copy;

	check(rdma_get_cm_event(channel, &event), "waiting for an event");
	copy = *event;
	rdma_ack_cm_event(event);
	return copy;
}

/* Returns an id that is ready to connect. */
static struct rdma_cm_id *prepare(void)
{
	struct rdma_cm_id *id;

	check(rdma_create_id(channel, &id, NULL, RDMA_PS_TCP) ||
	      rdma_resolve_addr(id, NULL, address->ai_addr, RESOLVE_MS) ||
	      next_event().event != RDMA_CM_EVENT_ADDR_RESOLVED ||
	      rdma_resolve_route(id, RESOLVE_MS) ||
	      next_event().event != RDMA_CM_EVENT_ROUTE_RESOLVED, "resolving");
	create_qp(id);
	return id;
}

static void destroy(struct rdma_cm_id *id)
{
	rdma_destroy_qp(id);
	rdma_destroy_id(id);
}

/* Handles events until @count connections have ended, or for ever if it is negative. */
static void serve(long count)
{
	while (count) {
		struct rdma_cm_event event = next_event();

		puts(rdma_event_str(event.event) + strlen("RDMA_CM_EVENT_"));
		switch (event.event) {
		case RDMA_CM_EVENT_CONNECT_REQUEST:
			create_qp(event.id);
			check(rdma_accept(event.id, &offer), "accepting");
			break;
		case RDMA_CM_EVENT_ESTABLISHED:
			break;
		case RDMA_CM_EVENT_DISCONNECTED:
			rdma_disconnect(event.id);
			/* fallthrough */
		default:
			destroy(event.id);
			count--;
		}
	}
}

static void run_listen(void)
{
	struct rdma_cm_id *id;

	check(rdma_create_id(channel, &id, NULL, RDMA_PS_TCP) ||
	      rdma_bind_addr(id, address->ai_addr) || rdma_listen(id, 0), "listening");
	puts("ready");
	serve(-1);
}

static void run_connect(long count)
{
	struct rdma_cm_id **ids = calloc(count, sizeof(*ids));

	check(!ids, "allocating");
	for (long i = 0; i < count; i++)
		ids[i] = prepare();
	for (long i = 0; i < count; i++)
		check(rdma_connect(ids[i], &offer), "connecting");
	free(ids);
	puts("ready");
	serve(count);
}

static void run_churn(void)
{
	for (;;) {
		struct rdma_cm_id *id = prepare();

		check(rdma_connect(id, &offer), "connecting");
		destroy(id);
	}
}

int main(int argc, char **argv)
{
	struct addrinfo numeric = { .ai_flags = AI_NUMERICHOST | AI_NUMERICSERV };
	long count = 1;
	int option;

	while ((option = getopt(argc, argv, "n:s:i:")) != -1) {
		if (option == 'n')
			count = atol(optarg);
		else if (option == 's')
			offer.responder_resources = atoi(optarg);
		else if (option == 'i')
			offer.initiator_depth = atoi(optarg);
		else
			errx(2, "%s", usage);
	}
	argv += optind;
	if (argc - optind != 3 || getaddrinfo(argv[1], argv[2], &numeric, &address))
		errx(2, "%s", usage);
	channel = rdma_create_event_channel();
	check(!channel, "opening the RDMA CM");
	setlinebuf(stdout);

	if (!strcmp(argv[0], "listen"))
		run_listen();
	else if (!strcmp(argv[0], "connect"))
		run_connect(count);
	else if (!strcmp(argv[0], "churn"))
		run_churn();
	else
		errx(2, "%s", usage);
	return 0;
}

// SPDX-License-Identifier: GPL-2.0
/*
 * Keeps RDMA WRITEs and READs of several packets in flight to a listening cm_peer,
 * until the connection breaks. Prints how that ended: "broken", or "torn" if a READ
 * succeeded without all of its data.
 */
#include <err.h>
#include <rdma/rdma_verbs.h>
#include <stdio.h>
#include <string.h>

#define WORDS 4096
#define DEPTH 4

/* cm_peer's private data. Each word of that memory holds its own offset. */
static struct {
	uint64_t address;
	uint32_t key, len;
} remote;

static uint32_t buffers[DEPTH][WORDS];
static struct rdma_cm_id *id;
static struct ibv_mr *mr;

static void connect_to(const char *address, const char *port)
{
	struct rdma_addrinfo hints = { .ai_flags = RAI_NUMERICHOST, .ai_port_space = RDMA_PS_TCP };
	struct ibv_qp_init_attr attr = {
		.cap = { .max_send_wr = 4 * DEPTH, .max_recv_wr = 1, .max_send_sge = 1 },
	};
	struct rdma_conn_param param = { .initiator_depth = DEPTH, .retry_count = 7 };
	struct rdma_addrinfo *info;

	if (rdma_getaddrinfo(address, port, &hints, &info) ||
	    rdma_create_ep(&id, info, NULL, &attr) || rdma_connect(id, &param))
		err(1, "connecting");
	memcpy(&remote, id->event->param.conn.private_data, sizeof(remote));
	mr = rdma_reg_msgs(id, buffers, sizeof(buffers));
	if (!mr)
		err(1, "registering memory");
}

/*
 * The WRITE changes nothing. It is there for its ACK, which can land among the READ's packets.
 * An empty one would trip another warning, in rxe_mr_copy().
 */
static int post(uint32_t *buffer)
{
	memset(buffer, 0, sizeof(*buffers));
	return rdma_post_write(id, NULL, buffer, sizeof(*buffer), mr, 0, remote.address,
			       remote.key) ||
	       rdma_post_read(id, NULL, buffer, sizeof(*buffers), mr, IBV_SEND_SIGNALED,
			      remote.address, remote.key);
}

static const char *mix(void)
{
	struct ibv_wc wc;

	for (int i = 0; i < DEPTH; i++)
		if (post(buffers[i]))
			return "broken";
	for (int i = 0;; i = (i + 1) % DEPTH) {
		if (rdma_get_send_comp(id, &wc) != 1 || wc.status != IBV_WC_SUCCESS)
			return "broken";
		if (buffers[i][WORDS - 1] != sizeof(*buffers) - sizeof(**buffers))
			return "torn";
		if (post(buffers[i]))
			return "broken";
	}
}

int main(int argc, char **argv)
{
	if (argc != 3)
		errx(2, "usage: read_mixer ADDRESS PORT");
	connect_to(argv[1], argv[2]);
	puts(mix());
	return 0;
}

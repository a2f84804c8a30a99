/* SPDX-License-Identifier: GPL-2.0 */
#ifndef SRP_PEER_H
#define SRP_PEER_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <rdma/rdma_cma.h>

#define MAX_IU		65536
#define MAX_REPLY	256
#define DESCRIPTOR_SIZE	16

/* What a buffer holds before the target writes to it. */
#define UNTOUCHED	0xee

static inline void put_be(uint8_t *field, size_t size, uint64_t value)
{
	for (; size; value >>= 8)
		field[--size] = value;
}

static inline uint64_t get_be(const uint8_t *field, size_t size)
{
	uint64_t value = 0;

	while (size--)
		value = value << 8 | *field++;
	return value;
}

/* args.c: the KEY=VALUE words of the current line. */
char *args_parse(char *line);
void args_check_all_used(void);
const char *arg_string(const char *key, const char *fallback);
uint64_t arg_number(const char *key, uint64_t fallback);
size_t arg_bytes(const char *key, uint8_t *bytes, size_t room);
void arg_patch(const char *key, uint8_t *bytes, size_t room);
void *must(void *result, const char *what);

/* buffer.c: a command's data, in pieces that are neither adjacent nor in order. */
struct buffer {
	struct ibv_mr *mr;
	uint8_t *table;
	size_t length, pieces, stride;
	unsigned int users;
};

struct buffer *buffer_new(struct ibv_pd *pd, size_t length, size_t pieces);
void buffer_put(struct buffer *buffer);
void buffer_write(struct buffer *buffer, const uint8_t *data);
uint8_t *buffer_read(const struct buffer *buffer);
bool buffer_gaps_intact(const struct buffer *buffer);
uint8_t *pattern_new(size_t length, uint64_t seed);

/* link.c: one RDMA connection, with no knowledge of SRP. */
struct link {
	struct rdma_event_channel *events;
	struct rdma_cm_id *id;
	struct ibv_comp_channel *completions;
	struct ibv_cq *cq;
	struct ibv_mr *receives, *sends;
	size_t send_offset;
	unsigned int sends_posted;
	bool closed;
	/* Leave used receive buffers unposted. */
	bool stalled;
	void (*received)(struct link *link, const uint8_t *message, size_t length);
};

extern int patience_ms;

void link_open(struct link *link, const char *host, const char *port, unsigned int receives);
struct rdma_cm_event *link_event(struct link *link);
bool link_progress(struct link *link, int timeout_ms);
void link_send(struct link *link, const uint8_t *message, size_t length);
void link_close(struct link *link);

/* channel.c: an SRP channel and the requests that await an answer. */
enum request_kind { REQUEST_COMMAND, REQUEST_READ, REQUEST_TASK };

struct request {
	struct request *next;
	enum request_kind kind;
	uint64_t tag, lun;
	struct buffer *buffer;
	/* A read is compared with this pattern, or printed if it is 0. */
	uint64_t seed;
	uint8_t function;
	uint64_t victim;
	bool quiet;
	/* Only "wait all=1" waits for it. */
	bool aside;
};

struct channel {
	struct link link;
	struct request *requests;
	int credits;
	size_t max_reply, immediate_offset;
	uint64_t next_tag;
	/* Replies other than GOOD with the expected data. */
	unsigned int failures;
};

bool channel_login(struct channel *channel, const char *host, const char *port);
void channel_submit(struct channel *channel, const struct request *request, const uint8_t *iu,
		    size_t length);
void channel_wait(struct channel *channel);
void channel_close(struct channel *channel);

/* reply.c */
bool reply_is_good(const struct request *request, const uint8_t *iu);
void reply_print(const struct request *request, const uint8_t *iu, size_t length);

/* request.c */
void send_command(struct channel *channel);
void send_task_management(struct channel *channel);
void send_raw(struct channel *channel);

#endif

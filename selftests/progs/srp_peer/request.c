// SPDX-License-Identifier: GPL-2.0
/* Builds a correct information unit from a script line, and then spoils it as the line asks. */
#include <err.h>
#include <stdlib.h>
#include <string.h>

#include "srp_peer.h"

enum { TSK_MGMT = 0x01, CMD = 0x02 };
enum { DIRECT = 1, INDIRECT = 2, IMMEDIATE = 3 };

#define HEADER_SIZE	48
#define MAX_CDB		(16 + 252)

static uint8_t iu[MAX_IU];

static size_t spoil(size_t length)
{
	arg_patch("set", iu, sizeof(iu));
	length = arg_number("length", length);
	if (length > sizeof(iu))
		errx(2, "an information unit holds at most %zu bytes", sizeof(iu));
	return length;
}

static void begin(uint8_t type, struct request *request)
{
	memset(iu, 0, sizeof(iu));
	iu[0] = type;
	request->lun = arg_number("lun", 0);
	request->quiet = arg_number("quiet", 0);
	request->aside = arg_number("aside", 0);
	put_be(iu + 20, 2, request->lun);
}

static void finish(struct channel *channel, struct request *request, size_t length)
{
	length = spoil(length);
	for (uint64_t count = arg_number("count", 1); count; count--) {
		request->tag = arg_number("tag", channel->next_tag++);
		put_be(iu + 8, 8, request->tag);
		channel_submit(channel, request, iu, length);
	}
	buffer_put(request->buffer);
	if (arg_number("wait", 1))
		channel_wait(channel);
}

/* The data to write: a pattern, or the given bytes followed by a filler. */
static uint8_t *payload_new(size_t length, uint64_t seed)
{
	uint8_t *data = pattern_new(length, seed);

	if (!seed) {
		memset(data, arg_number("fill", 0), length);
		arg_bytes("data", data, length);
	}
	return data;
}

static size_t describe_immediate(const struct channel *channel, size_t at, size_t length,
				 uint64_t seed)
{
	uint8_t *data = payload_new(length, seed);

	if (channel->immediate_offset + length > sizeof(iu))
		errx(2, "too much immediate data");
	iu[5] = IMMEDIATE << 4;
	memcpy(iu + channel->immediate_offset, data, length);
	put_be(iu + at, 4, length);
	free(data);
	return channel->immediate_offset + length;
}

static size_t describe_indirect(const struct buffer *buffer, size_t at, bool read)
{
	size_t listed = arg_number("listed", buffer->pieces);

	if (listed > UINT8_MAX || listed > buffer->pieces)
		errx(2, "cannot list %zu descriptors in a command", listed);
	iu[read ? 7 : 6] = listed;
	put_be(iu + at, 8, (uintptr_t)buffer->table);
	put_be(iu + at + 8, 4, buffer->mr->rkey);
	put_be(iu + at + 12, 4, buffer->pieces * DESCRIPTOR_SIZE);
	put_be(iu + at + 16, 4, buffer->length);
	memcpy(iu + at + 20, buffer->table, listed * DESCRIPTOR_SIZE);
	return at + 20 + listed * DESCRIPTOR_SIZE;
}

/* Adds the data descriptor at offset @at, and returns the length of the whole unit. */
static size_t describe(struct channel *channel, struct request *request, size_t at)
{
	bool read = request->kind == REQUEST_READ;
	size_t length = arg_number(read ? "in" : "out", 0);
	size_t pieces = arg_number("pieces", 0);
	struct buffer *buffer;

	request->seed = arg_number("seed", 0);
	if (!read && arg_number("immediate", 0))
		return describe_immediate(channel, at, length, request->seed);

	buffer = buffer_new(channel->link.id->pd, length, pieces ?: 1);
	request->buffer = buffer;
	arg_patch("set_table", buffer->table, buffer->pieces * DESCRIPTOR_SIZE);
	if (!read) {
		uint8_t *data = payload_new(length, request->seed);

		buffer_write(buffer, data);
		free(data);
	}

	iu[5] = (pieces ? INDIRECT : DIRECT) << (read ? 0 : 4);
	if (pieces)
		return describe_indirect(buffer, at, read);
	memcpy(iu + at, buffer->table, DESCRIPTOR_SIZE);
	return at + DESCRIPTOR_SIZE;
}

void send_command(struct channel *channel)
{
	struct request request = {
		.kind = arg_string("in", NULL) ? REQUEST_READ : REQUEST_COMMAND,
	};
	size_t length = HEADER_SIZE, cdb_length;

	begin(CMD, &request);
	iu[29] = arg_number("attribute", 0);
	cdb_length = arg_bytes("cdb", iu + 32, MAX_CDB);
	if (cdb_length > 16) {
		/* The upper six bits count words, so the whole byte counts bytes. */
		iu[31] = (cdb_length - 16 + 3) & ~3;
		length += iu[31];
	}
	if (request.kind == REQUEST_READ || arg_string("out", NULL))
		length = describe(channel, &request, length);
	finish(channel, &request, length);
}

void send_task_management(struct channel *channel)
{
	struct request request = {
		.kind = REQUEST_TASK,
		.function = arg_number("function", 1),
		.victim = arg_number("victim", 0),
	};

	begin(TSK_MGMT, &request);
	iu[30] = request.function;
	put_be(iu + 32, 8, request.victim);
	finish(channel, &request, HEADER_SIZE);
}

void send_raw(struct channel *channel)
{
	memset(iu, 0, sizeof(iu));
	channel_submit(channel, NULL, iu, spoil(arg_bytes("bytes", iu, sizeof(iu))));
}

// SPDX-License-Identifier: GPL-2.0
/*
 * Registered memory for one command: its pieces, last first and each followed by a gap, and then
 * the table that describes them. A target that merges, reorders or overruns descriptors shows.
 */
#include <stdlib.h>
#include <string.h>

#include "srp_peer.h"

#define GAP 24

static uint8_t *piece_start(const struct buffer *buffer, size_t i)
{
	return buffer->table - (i + 1) * buffer->stride;
}

static size_t piece_offset(const struct buffer *buffer, size_t i)
{
	return buffer->length * i / buffer->pieces;
}

static size_t piece_length(const struct buffer *buffer, size_t i)
{
	return piece_offset(buffer, i + 1) - piece_offset(buffer, i);
}

struct buffer *buffer_new(struct ibv_pd *pd, size_t length, size_t pieces)
{
	struct buffer *buffer = must(malloc(sizeof(*buffer)), "malloc");
	size_t stride = length / pieces + 1 + GAP;
	size_t size = pieces * (stride + DESCRIPTOR_SIZE);
	uint8_t *memory = must(malloc(size), "malloc");

	memset(memory, UNTOUCHED, size);
	*buffer = (struct buffer){
		.mr = ibv_reg_mr(pd, memory, size, IBV_ACCESS_LOCAL_WRITE |
				 IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE),
		.table = memory + pieces * stride,
		.length = length,
		.pieces = pieces,
		.stride = stride,
		.users = 1,
	};
	must(buffer->mr, "ibv_reg_mr");

	for (size_t i = 0; i < pieces; i++) {
		uint8_t *descriptor = buffer->table + i * DESCRIPTOR_SIZE;

		put_be(descriptor, 8, (uintptr_t)piece_start(buffer, i));
		put_be(descriptor + 8, 4, buffer->mr->rkey);
		put_be(descriptor + 12, 4, piece_length(buffer, i));
	}
	return buffer;
}

/* The last put revokes the key, so any later access by the target breaks the connection. */
void buffer_put(struct buffer *buffer)
{
	void *memory;

	if (!buffer || --buffer->users)
		return;
	memory = buffer->mr->addr;
	ibv_dereg_mr(buffer->mr);
	free(memory);
	free(buffer);
}

void buffer_write(struct buffer *buffer, const uint8_t *data)
{
	for (size_t i = 0; i < buffer->pieces; i++)
		memcpy(piece_start(buffer, i), data + piece_offset(buffer, i),
		       piece_length(buffer, i));
}

/* The caller frees the result. */
uint8_t *buffer_read(const struct buffer *buffer)
{
	uint8_t *data = must(malloc(buffer->length + 1), "malloc");

	for (size_t i = 0; i < buffer->pieces; i++)
		memcpy(data + piece_offset(buffer, i), piece_start(buffer, i),
		       piece_length(buffer, i));
	return data;
}

bool buffer_gaps_intact(const struct buffer *buffer)
{
	for (size_t i = 0; i < buffer->pieces; i++)
		for (size_t at = piece_length(buffer, i); at < buffer->stride; at++)
			if (piece_start(buffer, i)[at] != UNTOUCHED)
				return false;
	return true;
}

/* Bytes in which no word repeats. The caller frees the result. */
uint8_t *pattern_new(size_t length, uint64_t seed)
{
	size_t words = length / 8 + 1;
	uint64_t *data = must(malloc(words * 8), "malloc");

	for (size_t i = 0; i < words; i++)
		data[i] = ((seed << 32) + i) * 0x9e3779b97f4a7c15 + seed;
	return (uint8_t *)data;
}

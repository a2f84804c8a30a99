// SPDX-License-Identifier: GPL-2.0
/* Judging and printing an SRP_RSP whose length has been checked. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "srp_peer.h"

enum { RESPONSE_VALID = 0x01, SENSE_VALID = 0x02, IN_UNDER = 0x20 };

#define MIN_RUN 8

static bool data_matches(const struct request *request)
{
	const struct buffer *buffer = request->buffer;
	uint8_t *expected = pattern_new(buffer->length, request->seed);
	uint8_t *data = buffer_read(buffer);
	bool same = !memcmp(data, expected, buffer->length);

	free(data);
	free(expected);
	return same;
}

/* Returns -1 if the reply has no response data. */
static int response_code(const uint8_t *iu)
{
	return iu[18] & RESPONSE_VALID && get_be(iu + 32, 4) >= 4 ? iu[39] : -1;
}

bool reply_is_good(const struct request *request, const uint8_t *iu)
{
	if (request->kind == REQUEST_TASK)
		return response_code(iu) == 0;
	if (iu[18] || iu[19] || (request->buffer && !buffer_gaps_intact(request->buffer)))
		return false;
	return request->kind != REQUEST_READ || !request->seed || data_matches(request);
}

/* Hexadecimal, with a run of one value as (VALUE*COUNT). */
static void print_bytes(const char *name, const uint8_t *bytes, size_t length)
{
	printf(" %s=", name);
	for (size_t at = 0, run; at < length; at += run) {
		for (run = 1; at + run < length && bytes[at + run] == bytes[at]; run++)
			;
		if (run < MIN_RUN) {
			run = 1;
			printf("%02x", bytes[at]);
		} else {
			printf("(%02x*%zu)", bytes[at], run);
		}
	}
}

static void print_residuals(const uint8_t *iu)
{
	static const char *const names[] = { "out_over", "out_under", "in_over", "in_under" };

	for (int i = 0; i < 4; i++)
		if (iu[18] & 0x04 << i)
			printf(" %s=%" PRIu64, names[i], get_be(iu + (i < 2 ? 20 : 24), 4));
}

static void print_sense(const uint8_t *sense, size_t length)
{
	if (length >= 14 && (sense[0] & 0x7e) == 0x70)
		printf(" sense=%x/%02x/%02x", sense[2] & 0xf, sense[12], sense[13]);
	else if (length >= 4 && (sense[0] & 0x7e) == 0x72)
		printf(" sense=%x/%02x/%02x", sense[1] & 0xf, sense[2], sense[3]);
	if (getenv("SRP_PEER_RAW_SENSE"))
		print_bytes("raw_sense", sense, length);
}

/* Prints what the target says it has sent, and "excess" if it has written more. */
static void print_data(const struct request *request, const uint8_t *iu)
{
	size_t length = request->buffer->length;
	size_t unused = iu[18] & IN_UNDER ? get_be(iu + 24, 4) : 0;
	size_t at = unused < length ? length - unused : 0;
	uint8_t *data;

	if (request->seed) {
		printf(" data=%s", data_matches(request) ? "right" : "wrong");
		return;
	}
	data = buffer_read(request->buffer);
	print_bytes("data", data, at);
	while (at < length && data[at] == UNTOUCHED)
		at++;
	if (at < length)
		printf(" excess");
	free(data);
}

void reply_print(const struct request *request, const uint8_t *iu, size_t length)
{
	size_t sense_length = get_be(iu + 28, 4);

	if (request->kind == REQUEST_TASK)
		printf("task");
	else
		printf("status=%02x", iu[19]);
	if (response_code(iu) >= 0)
		printf(" code=%d", response_code(iu));
	if (iu[18] & SENSE_VALID)
		print_sense(iu + length - sense_length, sense_length);
	print_residuals(iu);
	if (request->kind == REQUEST_READ)
		print_data(request, iu);
	if (request->buffer && !buffer_gaps_intact(request->buffer))
		printf(" overrun");
	putchar('\n');
}

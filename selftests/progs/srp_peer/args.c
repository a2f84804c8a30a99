// SPDX-License-Identifier: GPL-2.0
/* The KEY=VALUE words of a script line. A mistake in a script ends the program. */
#include <err.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "srp_peer.h"

#define MAX_ARGS 24

static struct {
	const char *key, *value;
	bool used;
} args[MAX_ARGS];
static size_t count;

void *must(void *result, const char *what)
{
	if (!result)
		err(2, "%s", what);
	return result;
}

/* Returns the line's verb, or NULL if it is empty. The words point into @line. */
char *args_parse(char *line)
{
	char *verb = strtok(line, " \t\n");
	char *word;

	for (count = 0; verb && (word = strtok(NULL, " \t\n")); count++) {
		if (count == MAX_ARGS || !strchr(word, '='))
			errx(2, "%s: unexpected '%s'", verb, word);
		args[count].key = strsep(&word, "=");
		args[count].value = word;
		args[count].used = false;
	}
	return verb;
}

void args_check_all_used(void)
{
	for (size_t i = 0; i < count; i++)
		if (!args[i].used)
			errx(2, "'%s' has no meaning here", args[i].key);
}

/* The last word with this key wins, so that a script can override its own defaults. */
const char *arg_string(const char *key, const char *fallback)
{
	for (size_t i = 0; i < count; i++) {
		if (!strcmp(args[i].key, key)) {
			args[i].used = true;
			fallback = args[i].value;
		}
	}
	return fallback;
}

uint64_t arg_number(const char *key, uint64_t fallback)
{
	const char *text = arg_string(key, NULL);
	uint64_t value;
	char *end;

	if (!text)
		return fallback;
	value = strtoull(text, &end, 0);
	if (end == text || *end)
		errx(2, "%s: '%s' is not a number", key, text);
	return value;
}

/* Pairs of hexadecimal digits, which dots may group. */
static size_t decode(const char *text, uint8_t *bytes, size_t room)
{
	size_t length = 0;
	int digits;

	if (!strncmp(text, "0x", 2))
		text += 2;
	for (; *(text += strspn(text, ".")); text += 2, length++)
		if (length == room || sscanf(text, "%2hhx%n", &bytes[length], &digits) != 1 ||
		    digits != 2)
			errx(2, "cannot use the bytes '%s'", text);
	return length;
}

size_t arg_bytes(const char *key, uint8_t *bytes, size_t room)
{
	return decode(arg_string(key, ""), bytes, room);
}

/* Applies every KEY=OFFSET:BYTES. */
void arg_patch(const char *key, uint8_t *bytes, size_t room)
{
	for (size_t i = 0; i < count; i++) {
		size_t offset;
		char *end;

		if (strcmp(args[i].key, key))
			continue;
		args[i].used = true;
		offset = strtoul(args[i].value, &end, 0);
		if (*end != ':' || offset > room)
			errx(2, "%s: '%s' is not OFFSET:BYTES", key, args[i].value);
		decode(end + 1, bytes + offset, room - offset);
	}
}

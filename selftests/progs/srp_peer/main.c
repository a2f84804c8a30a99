// SPDX-License-Identifier: GPL-2.0
/*
 * srp_peer ADDRESS PORT: an SRP initiator that follows a script, and misbehaves on request.
 *
 * It reads one action a line from standard input and prints one line for each answer. It shares no
 * code with the target, so the two cannot agree on a mistake. BYTES are hexadecimal.
 *
 * login initiator=BYTES target=BYTES [iu=N] [immediate=OFFSET] [multi=1] [formats=N] [reads=N]
 *       [receives=N] [retries=N] [source=IPV4_ADDRESS]
 *	Opens a channel, which becomes the current one. Prints "accepted", "rejected" or "failed".
 * command cdb=BYTES [lun=N] [tag=N] [attribute=N] [in=N | out=N] [seed=N | fill=N data=BYTES]
 *         [pieces=N [listed=N] | immediate=1] [set_table=OFFSET:BYTES] [overdraw=1]
 *	"pieces" asks for an indirect table, of which the command carries "listed" entries. "seed"
 *	names a pattern to write, or to compare a read with. Bytes that the target has not written
 *	read as ee. Prints "status=...", or "closed" or "timeout" if there is no answer.
 * task function=N [victim=TAG] [lun=N] [tag=N]
 *	Task management. Prints "task code=N".
 * raw bytes=BYTES [as_write=1]
 *	Sends any message, or an RDMA WRITE with immediate data, and waits for nothing.
 *
 * These take set=OFFSET:BYTES and length=N, which alter the finished message. All but "raw" take
 * count=N to repeat it, wait=0 to go on without the answer, and quiet=1 to print only failures.
 * With aside=1, later lines do not wait for the answer either.
 *
 * wait [all=1]		Waits for the outstanding answers; with "all", also for those set aside.
 * closed		Waits for the target to close the channel. Prints "closed" or "open".
 * idle ms=N		Handles whatever arrives until there has been nothing for so long.
 * credits		Prints how many requests the target would take now.
 * stall		Stops posting receive buffers.
 * mute			Stops answering packets, without telling the target.
 * use channel=N	Makes the Nth open channel current, counting from 0.
 * disconnect		Closes the current channel.
 * verify [lun=N] [lba=N]
 *	Writes, reads and compares, a few times a second, until there is more input. Prints
 *	"verified rounds=N", or what went wrong.
 * echo text=WORD	Prints WORD, so that a caller can tell how far the script has run.
 */
#include <err.h>
#include <inttypes.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "srp_peer.h"

#define MAX_CHANNELS	2048
#define VERIFY_PAUSE_MS	100

static const char *host, *port;
static struct channel *channels[MAX_CHANNELS];
static size_t open_channels, current;

static void run(char *line);

static void login(void)
{
	for (uint64_t count = arg_number("count", 1); count; count--) {
		struct channel *channel = must(malloc(sizeof(*channel)), "malloc");

		if (open_channels == MAX_CHANNELS)
			errx(2, "too many channels");
		if (channel_login(channel, host, port)) {
			current = open_channels++;
			channels[current] = channel;
		} else {
			channel_close(channel);
			free(channel);
		}
	}
}

static void disconnect(struct channel *channel)
{
	channel_close(channel);
	free(channel);
	open_channels--;
	memmove(channels + current, channels + current + 1,
		(open_channels - current) * sizeof(*channels));
	current = open_channels - 1;
}

static void await_close(struct channel *channel)
{
	while (link_progress(&channel->link, patience_ms))
		;
	puts(channel->link.closed ? "closed" : "open");
}

static void idle(struct channel *channel)
{
	int ms = arg_number("ms", 0);

	while (link_progress(&channel->link, ms))
		;
}

static void print_credits(struct channel *channel)
{
	printf("credits=%d\n", channel->credits);
}

static void stall(struct channel *channel)
{
	channel->link.stalled = true;
}

static void mute(struct channel *channel)
{
	struct ibv_qp_attr attr = { .qp_state = IBV_QPS_ERR };

	while (channel->link.sends_posted && link_progress(&channel->link, patience_ms))
		;
	if (ibv_modify_qp(channel->link.id->qp, &attr, IBV_QP_STATE))
		err(2, "ibv_modify_qp");
}

static void transfer(const char *opcode, const char *direction, uint64_t lun, uint64_t lba,
		     unsigned int round)
{
	unsigned int blocks = 1 + round * 7 % 32;
	char line[160];

	snprintf(line, sizeof(line), "command quiet=1 lun=%" PRIu64 " cdb=%s00%08" PRIx64
		 "00%04x00 %s=%u pieces=%u seed=%u", lun, opcode, lba, blocks, direction,
		 blocks * 512, round % 4, round);
	run(line);
}

static void verify(struct channel *channel)
{
	struct pollfd input = { .fd = STDIN_FILENO, .events = POLLIN };
	uint64_t lun = arg_number("lun", 0), lba = arg_number("lba", 0);
	unsigned int failures = channel->failures, round = 0;

	args_check_all_used();
	do {
		round++;
		transfer("2a", "out", lun, lba, round);
		transfer("28", "in", lun, lba, round);
		if (channel->failures != failures)
			return;
	} while (!poll(&input, 1, VERIFY_PAUSE_MS));
	printf("verified rounds=%u\n", round);
}

static const struct {
	const char *verb;
	void (*act)(struct channel *channel);
} actions[] = {
	{ "command", send_command },
	{ "task", send_task_management },
	{ "raw", send_raw },
	{ "wait", channel_wait },
	{ "closed", await_close },
	{ "idle", idle },
	{ "credits", print_credits },
	{ "stall", stall },
	{ "mute", mute },
	{ "disconnect", disconnect },
	{ "verify", verify },
};

static void act_on_channel(const char *verb)
{
	for (size_t i = 0; i < sizeof(actions) / sizeof(*actions); i++) {
		if (strcmp(verb, actions[i].verb))
			continue;
		if (current < open_channels) {
			actions[i].act(channels[current]);
			args_check_all_used();
		} else {
			puts("no channel");
		}
		return;
	}
	errx(2, "unknown action '%s'", verb);
}

static void run(char *line)
{
	const char *verb = args_parse(line);

	if (!verb)
		return;
	if (!strcmp(verb, "login")) {
		login();
	} else if (!strcmp(verb, "use")) {
		current = arg_number("channel", 0);
	} else if (!strcmp(verb, "echo")) {
		puts(arg_string("text", ""));
	} else {
		act_on_channel(verb);
		return;
	}
	args_check_all_used();
}

int main(int argc, char **argv)
{
	const char *patience = getenv("CMX_PATIENCE");
	char *line = NULL;
	size_t size;

	if (patience && atoi(patience) > 1)
		patience_ms *= atoi(patience);
	if (argc != 3)
		errx(2, "usage: srp_peer ADDRESS PORT <SCRIPT");
	host = argv[1];
	port = argv[2];
	/* Unbuffered, so that "verify" can see whether a line is waiting. */
	setvbuf(stdin, NULL, _IONBF, 0);
	setvbuf(stdout, NULL, _IOLBF, 0);

	while (getline(&line, &size, stdin) > 0)
		run(line);
	free(line);
	return 0;
}

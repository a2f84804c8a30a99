// SPDX-License-Identifier: GPL-2.0
/*
 * tcmu_daemon UIO_DEVICE: a disk of a few blocks for a tcmu backstore, which answers out of order.
 *
 * It holds a write that begins with the byte ff until a line comes on standard input, and serves
 * other commands meanwhile. It holds a read of the last block until the next, or for half a second.
 * It knows READ(10) and WRITE(10) of one block, and calls the rest GOOD.
 */
#include <err.h>
#include <fcntl.h>
#include <poll.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

/* The C library has defined struct iovec already. */
#define __LINUX_UIO_H
#include <linux/target_core_user.h>

#define BLOCK		512
#define BLOCKS		256
#define LINGER_MS	500
#define READ_10		0x28
#define WRITE_10	0x2a

/* A copy of an entry, which the answer to another command may overwrite. */
struct command {
	uint16_t id;
	uint8_t opcode, lba;
	uint8_t *data;
};

static uint8_t disk[BLOCKS][BLOCK];
static struct tcmu_mailbox *mailbox;
static int uio;

static void *at(uintptr_t offset)
{
	return (char *)mailbox + offset;
}

/* Returns the entry at @position, and moves that on. */
static struct tcmu_cmd_entry *next_entry(uint32_t *position)
{
	struct tcmu_cmd_entry *entry = at(mailbox->cmdr_off + *position);

	*position = (*position + tcmu_hdr_get_len(entry->hdr.len_op)) % mailbox->cmdr_size;
	return entry;
}

/* The answer goes in the oldest entry, whichever command that was for. */
static void run(const struct command *command)
{
	uint32_t tail = mailbox->cmd_tail, event = 1;
	struct tcmu_cmd_entry *entry;

	if (command->opcode == WRITE_10)
		memcpy(disk[command->lba], command->data, BLOCK);
	else if (command->opcode == READ_10)
		memcpy(command->data, disk[command->lba], BLOCK);
	do {
		entry = next_entry(&tail);
	} while (tcmu_hdr_get_op(entry->hdr.len_op) != TCMU_OP_CMD);
	entry->hdr.cmd_id = command->id;
	entry->rsp.scsi_status = 0;
	__sync_synchronize();
	mailbox->cmd_tail = tail;
	if (write(uio, &event, sizeof(event)) < 0)
		err(1, "write");
}

static void release(struct command *command)
{
	if (command->data)
		run(command);
	command->data = NULL;
}

static void map(const char *device)
{
	char path[64];
	size_t size;
	FILE *file;

	snprintf(path, sizeof(path), "/sys/class/uio%s/maps/map0/size", strrchr(device, '/'));
	file = fopen(path, "r");
	if (!file || fscanf(file, "%zx", &size) != 1)
		err(1, "%s", path);
	fclose(file);
	uio = open(device, O_RDWR);
	mailbox = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, uio, 0);
	if (mailbox == MAP_FAILED)
		err(1, "%s", device);
}

int main(int argc, char **argv)
{
	struct command held = {}, lingering = {};
	uint32_t position, event;

	if (argc != 2 || !strchr(argv[1], '/'))
		errx(2, "usage: tcmu_daemon UIO_DEVICE");
	map(argv[1]);
	position = mailbox->cmd_tail;
	for (;;) {
		struct pollfd fds[] = { { uio, POLLIN, 0 }, { STDIN_FILENO, POLLIN, 0 } };

		while (position != mailbox->cmd_head) {
			struct tcmu_cmd_entry *entry = next_entry(&position);
			struct command command = { .id = entry->hdr.cmd_id };
			const uint8_t *cdb;

			if (tcmu_hdr_get_op(entry->hdr.len_op) != TCMU_OP_CMD)
				continue;
			cdb = at(entry->req.cdb_off);
			command.opcode = cdb[0];
			command.lba = cdb[5];
			command.data = at((uintptr_t)entry->req.iov[0].iov_base);
			if (command.opcode == WRITE_10 && command.data[0] == 0xff) {
				held = command;
			} else if (command.opcode == READ_10 && command.lba == BLOCKS - 1) {
				release(&lingering);
				lingering = command;
			} else {
				run(&command);
			}
		}
		if (!poll(fds, 2, LINGER_MS))
			release(&lingering);
		if (fds[0].revents && read(uio, &event, sizeof(event)) < 0)
			err(1, "%s", argv[1]);
		if (fds[1].revents && read(STDIN_FILENO, &event, 1) < 1)
			return 0;
		if (fds[1].revents)
			release(&held);
	}
}

// SPDX-License-Identifier: GPL-2.0
/*
 * Keeps the stock initiator from crashing before Linux 7.3. For tests only.
 *
 * If its connection is down, srp_remove_target() there has srp_terminate_io() walk the
 * tag set that scsi_remove_host() has just freed. This skips that walk, which has no
 * command to find.
 */

#include <linux/kprobes.h>
#include <linux/module.h>
#include <scsi/scsi_host.h>

static void walk_nothing(struct Scsi_Host *host, bool (*fn)(struct scsi_cmnd *, void *), void *priv)
{
}

static int walking(struct kprobe *probe, struct pt_regs *regs)
{
	struct Scsi_Host *host = (void *)regs_get_kernel_argument(regs, 0);

	if (kref_read(&host->tagset_refcnt))
		return 0;
	instruction_pointer_set(regs, (unsigned long)walk_nothing);
	return 1;
}

/* Only a probe that has one may change the instruction pointer. */
static void walked(struct kprobe *probe, struct pt_regs *regs, unsigned long flags)
{
}

static struct kprobe probe = {
	.symbol_name = "scsi_host_busy_iter",
	.pre_handler = walking,
	.post_handler = walked,
};

module_driver(probe, register_kprobe, unregister_kprobe);
MODULE_DESCRIPTION("A guard against a crash of an older ib_srp, for tests");
MODULE_LICENSE("GPL");

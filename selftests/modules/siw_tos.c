// SPDX-License-Identifier: GPL-2.0
/*
 * Shows the type of service that siw is given, since it puts none on the wire.
 * For tests only.
 */

#include <linux/kprobes.h>
#include <linux/module.h>
#include <rdma/iw_cm.h>

static int connect = -2;
module_param(connect, int, 0444);
MODULE_PARM_DESC(connect, "That of the latest connect: -1 if it had none, -2 before the first");

static int listen = -2;
module_param(listen, int, 0444);
MODULE_PARM_DESC(listen, "The same for the latest listener");

static int tos_of(struct pt_regs *regs)
{
	struct iw_cm_id *id = (void *)regs_get_kernel_argument(regs, 0);

	return id->tos_set ? id->tos : -1;
}

static int connecting(struct kprobe *probe, struct pt_regs *regs)
{
	WRITE_ONCE(connect, tos_of(regs));
	return 0;
}

static int listening(struct kprobe *probe, struct pt_regs *regs)
{
	WRITE_ONCE(listen, tos_of(regs));
	return 0;
}

static struct kprobe *probes[] = {
	&(struct kprobe){ .symbol_name = "siw_connect", .pre_handler = connecting },
	&(struct kprobe){ .symbol_name = "siw_create_listen", .pre_handler = listening },
};

static int __init siw_tos_init(void)
{
	return register_kprobes(probes, ARRAY_SIZE(probes));
}
module_init(siw_tos_init);

static void __exit siw_tos_exit(void)
{
	unregister_kprobes(probes, ARRAY_SIZE(probes));
}
module_exit(siw_tos_exit);

MODULE_DESCRIPTION("Shows the type of service that siw is given");
MODULE_LICENSE("GPL");

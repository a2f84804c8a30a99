// SPDX-License-Identifier: GPL-2.0
/*
 * Makes rxe complete one RDMA READ of a kernel user without the end of its data.
 *
 * rxe does that by itself when packets are reordered, but seldom and with a
 * warning: see slow/rxe_reordering.sh. For tests only.
 */

#include <linux/kprobes.h>
#include <linux/module.h>
#include <rdma/ib_verbs.h>

static unsigned int missing;
module_param(missing, uint, 0644);
MODULE_PARM_DESC(missing, "Bytes to leave out of the next signalled READ; 0 once that is done");

static int shorten(struct kprobe *probe, struct pt_regs *regs)
{
	struct ib_send_wr *wr = (struct ib_send_wr *)regs_get_kernel_argument(regs, 1);

	for (; wr; wr = wr->next) {
		struct ib_sge *last;

		if (wr->opcode != IB_WR_RDMA_READ || !(wr->send_flags & IB_SEND_SIGNALED))
			continue;
		last = &wr->sg_list[wr->num_sge - 1];
		if (last->length > READ_ONCE(missing))
			last->length -= xchg(&missing, 0);
	}
	return 0;
}

static struct kprobe probe = {
	.symbol_name = "rxe_post_send",
	.pre_handler = shorten,
};

static int __init short_read_init(void)
{
	return register_kprobe(&probe);
}
module_init(short_read_init);

static void __exit short_read_exit(void)
{
	unregister_kprobe(&probe);
}
module_exit(short_read_exit);

MODULE_DESCRIPTION("Cuts an RDMA READ on rxe short");
MODULE_LICENSE("GPL");

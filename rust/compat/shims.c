// SPDX-License-Identifier: GPL-2.0
/* The shims that differ between kernels. compat.mk sets the macros. */

#include <linux/bug.h>
#include <linux/delay.h>
#include <linux/fprobe.h>
#include <rdma/rdma_cm.h>
#include <target/target_core_base.h>
#include <target/target_core_fabric.h>

/* Without it, LIO completes every command from its workqueue. */
void cmx_shim_prefer_direct_completion(struct target_core_fabric_ops *ops)
{
#ifndef CMX_LACKS_DIRECT_COMPL
	ops->direct_compl_supp = 1;
	ops->default_compl_type = TARGET_DIRECT_COMPL;
#endif
}

/*
 * Whether @cmd could deadlock if it completed in an interrupt. target_do_delayed_work()
 * takes delayed_cmd_lock with interrupts on, once another fabric has sent an ORDERED command.
 */
bool cmx_shim_direct_completion_may_deadlock(const struct se_cmd *cmd)
{
#if defined(CMX_LACKS_DELAYED_CMD_LOCK_IRQ) && !defined(CMX_LACKS_DIRECT_COMPL)
	struct se_device *dev = cmd->se_dev;
	struct se_lun *lun;

	if (READ_ONCE(dev->export_count) < 2)
		return false;
	guard(spinlock)(&dev->se_port_lock);
	list_for_each_entry(lun, &dev->dev_sep_list, lun_dev_link)
		if (lun->lun_tpg->se_tpg_tfo != cmd->se_tfo)
			return true;
#endif
	return false;
}

/* unregister_fprobe(), which cannot fail and waits for running handlers. */
static inline void cmx_unregister_fprobe(struct fprobe *probe)
{
#ifdef CMX_LACKS_FPROBE_SYNC
	while (unregister_fprobe(probe) == -ENOMEM)
		msleep(20);
	synchronize_rcu();
#else
	unregister_fprobe(probe);
#endif
}

#ifdef CMX_LACKS_RESTRICT_NODE_TYPE
/*
 * A wildcard that is meant for InfiniBand and RoCE then covers iWARP too, so no
 * id is needed for iWARP alone. Listeners take -ENODEV to mean that.
 */
int cmx_shim_rdma_restrict_node_type(struct rdma_cm_id *id, u8 node_type)
{
	return node_type == RDMA_NODE_RNIC ? -ENODEV : 0;
}
#endif

/* Whether ib_destroy_qp() waits for a restrack reference before it calls the driver. */
bool cmx_shim_restrack_pins_qps(void)
{
	return !__is_defined(CMX_LACKS_RESTRACK_BEGIN_DEL);
}

/* For warn_on!, where the kernel's own cannot be compiled. */
void cmx_shim_warn_at(const char *file, unsigned int file_len, unsigned int line)
{
	WARN(1, "at %.*s:%u\n", file_len, file, line);
}

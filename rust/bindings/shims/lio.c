// SPDX-License-Identifier: GPL-2.0

#include <linux/blkdev.h>
#include <linux/rculist.h>
#include <target/target_core_base.h>

/* The LUNs that an ACL maps, under rcu_read_lock(). NULL follows the last. */
struct se_dev_entry *cmx_shim_first_dev_entry(struct se_node_acl *acl)
{
	return hlist_entry_safe(rcu_dereference(hlist_first_rcu(&acl->lun_entry_hlist)),
				struct se_dev_entry, link);
}

struct se_dev_entry *cmx_shim_next_dev_entry(struct se_dev_entry *entry)
{
	return hlist_entry_safe(rcu_dereference(hlist_next_rcu(&entry->link)),
				struct se_dev_entry, link);
}

bool cmx_shim_dev_entry_is_registered(const struct se_dev_entry *entry)
{
	return test_bit(DEF_PR_REG_ACTIVE, &entry->deve_flags);
}

/* NULL while the LUN is being removed. */
struct se_device *cmx_shim_dev_entry_device(const struct se_dev_entry *entry)
{
	return rcu_dereference(entry->se_lun->lun_se_dev);
}

/* blk_start_plug() and blk_check_plugged(), with the caller's memory for the callback. */
void cmx_shim_start_plug(struct blk_plug *plug, struct blk_plug_cb *cb, blk_plug_cb_fn unplug)
{
	/* A nested plug is not initialised, and its callback never runs. */
	INIT_LIST_HEAD(&plug->cb_list);
	blk_start_plug(plug);
	*cb = (struct blk_plug_cb){ .callback = unplug };
	list_add(&cb->list, &plug->cb_list);
}

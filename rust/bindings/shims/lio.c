// SPDX-License-Identifier: GPL-2.0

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

// SPDX-License-Identifier: GPL-2.0

#include <linux/mutex.h>
#include <target/target_core_base.h>

void cmx_shim_lock_node_acls(struct se_portal_group *tpg)
{
	mutex_lock(&tpg->acl_node_mutex);
}

void cmx_shim_unlock_node_acls(struct se_portal_group *tpg)
{
	mutex_unlock(&tpg->acl_node_mutex);
}

/* The first ACL follows NULL, and NULL follows the last. */
struct se_node_acl *cmx_shim_next_node_acl(struct se_portal_group *tpg, struct se_node_acl *acl)
{
	struct list_head *next = acl ? acl->acl_list.next : tpg->acl_node_list.next;

	lockdep_assert_held(&tpg->acl_node_mutex);
	return next == &tpg->acl_node_list ? NULL : list_entry(next, struct se_node_acl, acl_list);
}

// SPDX-License-Identifier: GPL-2.0
/*
 * Takes one rwsem of another module out of lockdep's order checks. A false report
 * would switch lockdep off for all other locks too. Nobody may hold the rwsem now.
 */
#include <linux/lockdep.h>
#include <linux/module.h>
#include <linux/rwsem.h>

static unsigned long rwsem;
module_param(rwsem, ulong, 0);
MODULE_PARM_DESC(rwsem, "Its address, from /proc/kallsyms");

static int __init lockdep_exempt_init(void)
{
	struct rw_semaphore *lock = (struct rw_semaphore *)rwsem;

	if (!lock)
		return -EINVAL;
	lockdep_set_novalidate_class(lock);
	return 0;
}
module_init(lockdep_exempt_init);

static void __exit lockdep_exempt_exit(void)
{
}
module_exit(lockdep_exempt_exit);

MODULE_DESCRIPTION("Exempts an rwsem from lockdep");
MODULE_LICENSE("GPL");

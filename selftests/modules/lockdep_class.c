// SPDX-License-Identifier: GPL-2.0
/*
 * Gives an rwsem of another module a lock class of its own while this one is loaded.
 * lockdep checks the orders of that class too, but does not join them to the earlier ones.
 */
#include <linux/lockdep.h>
#include <linux/module.h>
#include <linux/rwsem.h>

static unsigned long rwsem;
module_param(rwsem, ulong, 0);
MODULE_PARM_DESC(rwsem, "Its address, from /proc/kallsyms");

#ifdef CONFIG_DEBUG_LOCK_ALLOC
static struct lock_class_key key, *old_key;
static const char *old_name;

static int __init lockdep_class_init(void)
{
	struct rw_semaphore *lock = (struct rw_semaphore *)rwsem;

	if (!lock)
		return -EINVAL;
	guard(rwsem_write)(lock);
	old_key = lock->dep_map.key;
	old_name = lock->dep_map.name;
	lockdep_set_class_and_name(lock, &key, KBUILD_MODNAME);
	return 0;
}
module_init(lockdep_class_init);

static void __exit lockdep_class_exit(void)
{
	struct rw_semaphore *lock = (struct rw_semaphore *)rwsem;

	lockdep_set_class_and_name(lock, old_key, old_name);
	/* Waits for whoever holds it under @key, which goes with this module. */
	guard(rwsem_write)(lock);
}
module_exit(lockdep_class_exit);
#endif

MODULE_DESCRIPTION("Gives an rwsem a lock class of its own");
MODULE_LICENSE("GPL");

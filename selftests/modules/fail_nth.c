// SPDX-License-Identifier: GPL-2.0
/*
 * Fails the Nth call that rdma_cmx or srpt_rs makes to any of a set of functions.
 *
 * The kernel's fail-nth follows one task, and our modules work in many. failslab cannot tell their
 * allocations from those of the drivers below them, and neither reaches a verb. So this probes the
 * functions themselves, and goes by who calls. Load it before the modules.
 */
#include <linux/kprobes.h>
#include <linux/module.h>
#include <linux/slab.h>

static const char * const victim_names[] = { "rdma_cmx", "srpt_rs" };
static struct module *victims[ARRAY_SIZE(victim_names)];

struct site {
	struct kprobe probe;
	struct list_head link;
	long (*failure)(void);
	bool reallocates;
	char symbol[64];
};

static LIST_HEAD(sites);
static atomic_t countdown;
static const char *failed = "";

/* These stand in for a probed function, and return to its caller. */
static long return_null(void)
{
	return 0;
}

/* As an int or as an error pointer. */
static long return_enomem(void)
{
	return -ENOMEM;
}

static bool called_by_victim(struct pt_regs *regs)
{
#ifdef CONFIG_X86
	unsigned long caller = regs_get_kernel_stack_nth(regs, 0);

	guard(rcu)();
	for (int i = 0; i < ARRAY_SIZE(victims); i++) {
		struct module *victim = READ_ONCE(victims[i]);

		if (victim && within_module(caller, victim))
			return true;
	}
#endif
	return false;
}

static int on_call(struct kprobe *probe, struct pt_regs *regs)
{
	struct site *site = container_of(probe, struct site, probe);

	/* Rust frees by reallocating to a size of zero, which cannot fail. */
	if (site->reallocates && !regs_get_kernel_argument(regs, 1))
		return 0;
	if (!called_by_victim(regs) || atomic_dec_if_positive(&countdown))
		return 0;
	WRITE_ONCE(failed, site->symbol);
	instruction_pointer_set(regs, (unsigned long)site->failure);
	return 1;
}

/* Its presence keeps the probe from being optimised, which would ignore a new address. */
static void after_call(struct kprobe *probe, struct pt_regs *regs, unsigned long flags)
{
}

static int add_site(const char *text, const struct kernel_param *kp)
{
	struct site *site __free(kfree) = kzalloc_obj(*site);
	int err;

	if (!site)
		return -ENOMEM;
	if (sscanf(text, "%63s", site->symbol) != 1)
		return -EINVAL;
	site->failure = kp->arg;
	site->reallocates = strstr(site->symbol, "realloc");
	site->probe.symbol_name = site->symbol;
	site->probe.pre_handler = on_call;
	site->probe.post_handler = after_call;
	err = register_kprobe(&site->probe);
	if (!err)
		list_add(&no_free_ptr(site)->link, &sites);
	return err;
}

module_param_call(null, add_site, NULL, return_null, 0200);
MODULE_PARM_DESC(null, "Add a function that fails by returning NULL");
module_param_call(error, add_site, NULL, return_enomem, 0200);
MODULE_PARM_DESC(error, "Add a function that fails by returning an errno");

static int arm(const char *text, const struct kernel_param *kp)
{
	int calls, err = kstrtoint(text, 0, &calls);

	if (err)
		return err;
	WRITE_ONCE(failed, "");
	atomic_set(&countdown, calls);
	return 0;
}

static int show_failed(char *buffer, const struct kernel_param *kp)
{
	return sysfs_emit(buffer, "%s\n", READ_ONCE(failed));
}

module_param_call(nth, arm, show_failed, NULL, 0600);
MODULE_PARM_DESC(nth, "Write N, or 0 for none; read which function has failed since");

static int on_module(struct notifier_block *block, unsigned long state, void *data)
{
	struct module *module = data;
	int i = match_string(victim_names, ARRAY_SIZE(victim_names), module->name);

	if (i >= 0)
		WRITE_ONCE(victims[i], state == MODULE_STATE_GOING ? NULL : module);
	return NOTIFY_DONE;
}

static struct notifier_block notifier = { .notifier_call = on_module };

static int __init fail_nth_init(void)
{
	return IS_ENABLED(CONFIG_X86) ? register_module_notifier(&notifier) : -EOPNOTSUPP;
}

static void __exit fail_nth_exit(void)
{
	struct site *site, *next;

	atomic_set(&countdown, 0);
	WRITE_ONCE(failed, "");
	list_for_each_entry_safe(site, next, &sites, link) {
		unregister_kprobe(&site->probe);
		kfree(site);
	}
	unregister_module_notifier(&notifier);
}

module_init(fail_nth_init);
module_exit(fail_nth_exit);

MODULE_DESCRIPTION("Fails the Nth allocation or verb of rdma_cmx and srpt_rs, for tests");
MODULE_LICENSE("GPL");

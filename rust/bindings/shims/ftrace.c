// SPDX-License-Identifier: GPL-2.0
/*
 * Hooks that run in the caller's own context. Each gets an array of the
 * first four arguments and the return address.
 */

#include <linux/err.h>
#include <linux/fprobe.h>
#include <linux/ftrace.h>
#include <linux/module.h>
#include <linux/random.h>
#include <linux/slab.h>

#define CMX_ARGUMENTS 5

typedef bool (*cmx_entry_fn)(const unsigned long *arguments);
typedef void (*cmx_exit_fn)(const unsigned long *arguments, int result);

/* LTO may inline a built-in function into its callers, and on RT a hook cannot take a lock. */
#if defined(CONFIG_FPROBE) && !defined(CONFIG_PREEMPT_RT) && \
	!(defined(CONFIG_LTO) && defined(CONFIG_INFINIBAND))

struct cmx_ftrace {
	struct ftrace_ops ops;
	cmx_entry_fn entry;
};

struct cmx_fprobe {
	struct fprobe probe;
	cmx_entry_fn entry;
	cmx_exit_fn exit;
	u64 cookie;
};

struct cmx_call {
	unsigned long arguments[CMX_ARGUMENTS];
	u64 cookie;
};

static void cmx_get_arguments(struct ftrace_regs *regs, unsigned long caller,
			      unsigned long *arguments)
{
	arguments[0] = ftrace_regs_get_argument(regs, 0);
	arguments[1] = ftrace_regs_get_argument(regs, 1);
	arguments[2] = ftrace_regs_get_argument(regs, 2);
	arguments[3] = ftrace_regs_get_argument(regs, 3);
	arguments[4] = caller;
}

static void cmx_ftrace_entry(unsigned long ip, unsigned long parent_ip, struct ftrace_ops *ops,
			     struct ftrace_regs *regs)
{
	cmx_entry_fn entry = READ_ONCE(container_of(ops, struct cmx_ftrace, ops)->entry);
	unsigned long arguments[CMX_ARGUMENTS];

	cmx_get_arguments(regs, parent_ip, arguments);
	if (entry)
		entry(arguments);
}

void *cmx_shim_ftrace_register(unsigned long function, cmx_entry_fn entry)
{
	struct cmx_ftrace *hook = kzalloc_obj(*hook);
	int err;

	if (!hook)
		return ERR_PTR(-ENOMEM);
	hook->entry = entry;
	hook->ops.func = cmx_ftrace_entry;
	hook->ops.flags = FTRACE_OPS_FL_PERMANENT | FTRACE_OPS_FL_SAVE_ARGS;

	err = ftrace_set_filter_ip(&hook->ops, function, 0, 1) ?:
	      register_ftrace_function(&hook->ops);
	if (err) {
		ftrace_free_filter(&hook->ops);
		kfree(hook);
		return ERR_PTR(err);
	}
	return hook;
}

void cmx_shim_ftrace_unregister(void *handle)
{
	struct cmx_ftrace *hook = handle;

	/* After an anomaly ftrace changes nothing more, so the callback must stay for good. */
	if (unregister_ftrace_function(&hook->ops)) {
		WRITE_ONCE(hook->entry, NULL);
		synchronize_rcu_tasks();
		if (try_module_get(THIS_MODULE))
			return;
		/* No reference stops an unload that has begun. */
		pr_err("rdma_cmx: cannot unload, because ftrace has shut down; reboot\n");
		for (;;)
			schedule_timeout_idle(MAX_SCHEDULE_TIMEOUT);
	}
	ftrace_free_filter(&hook->ops);
	kfree(hook);
}

static int cmx_fprobe_entry(struct fprobe *probe, unsigned long ip, unsigned long ret_ip,
			    struct ftrace_regs *regs, void *data)
{
	struct cmx_fprobe *hook = container_of(probe, struct cmx_fprobe, probe);
	struct cmx_call *call = data;

	cmx_get_arguments(regs, ret_ip, call->arguments);
	call->cookie = hook->cookie;
	return !hook->entry(call->arguments) || !hook->exit;
}

static void cmx_fprobe_exit(struct fprobe *probe, unsigned long ip, unsigned long ret_ip,
			    struct ftrace_regs *regs, void *data)
{
	struct cmx_fprobe *hook = container_of(probe, struct cmx_fprobe, probe);
	struct cmx_call *call = data;

	if (call && call->cookie == hook->cookie)
		hook->exit(call->arguments, ftrace_regs_get_return_value(regs));
}

void *cmx_shim_fprobe_register(unsigned long function, cmx_entry_fn entry, cmx_exit_fn exit)
{
	struct cmx_fprobe *hook = kzalloc_obj(*hook);
	int err;

	if (!hook)
		return ERR_PTR(-ENOMEM);
	hook->entry = entry;
	hook->exit = exit;
	hook->cookie = get_random_u64();
	hook->probe.entry_handler = cmx_fprobe_entry;
	/*
	 * A sleeping call can outlast its probe, and the kernel then calls the exit handler of
	 * whichever is at that address. So each has one, and the cookie tells whose call it is.
	 */
	hook->probe.exit_handler = cmx_fprobe_exit;
	hook->probe.entry_data_size = sizeof(struct cmx_call);

	err = register_fprobe_ips(&hook->probe, &function, 1);
	if (err) {
		kfree(hook);
		return ERR_PTR(err);
	}
	return hook;
}

void cmx_shim_fprobe_unregister(void *handle)
{
	struct cmx_fprobe *hook = handle;

	cmx_unregister_fprobe(&hook->probe);
	kfree(hook);
}

#else

void *cmx_shim_ftrace_register(unsigned long function, cmx_entry_fn entry)
{
	return ERR_PTR(-EOPNOTSUPP);
}

void cmx_shim_ftrace_unregister(void *handle)
{
}

void *cmx_shim_fprobe_register(unsigned long function, cmx_entry_fn entry, cmx_exit_fn exit)
{
	return ERR_PTR(-EOPNOTSUPP);
}

void cmx_shim_fprobe_unregister(void *handle)
{
}

#endif
